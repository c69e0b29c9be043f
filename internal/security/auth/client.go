package auth

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/klamm-mq/klamm/internal/kafka/endpoint"
	"github.com/klamm-mq/klamm/internal/security/auth/jaas"
)

// Client holds TLS and SASL for connections to brokers. The zero value is PLAINTEXT.
type Client struct {
	// TLS is nil without encryption.
	TLS *TLS
	// SASL is nil without SASL authentication.
	SASL sasl.Mechanism

	account Account
}

// NewClient reads the settings of a Java client: security.protocol, ssl.* and
// sasl.*. Without sasl.jaas.config, it logs in as the KafkaClient section of
// the JAAS file that javaOptions, the value of KAFKA_OPTS, names.
func NewClient(settings Settings, javaOptions string) (Client, error) {
	protocol, err := endpoint.ParseSecurityProtocol(settings.textOr("security.protocol", "PLAINTEXT"))
	if err != nil {
		return Client{}, fmt.Errorf("security.protocol: %w", err)
	}
	var client Client
	var errTLS, errSASL error
	if protocol.UsesTLS() {
		client.TLS, errTLS = loadTLS(settings)
	}
	if protocol.UsesSASL() {
		client.account, errSASL = clientAccount(settings, newJAASFile("", jaas.ParseProperties(javaOptions)))
		client.SASL = client.account.saslMechanism()
	}
	return client, errors.Join(errTLS, errSASL)
}

// Account returns the client's SASL credentials. It is zero without SASL.
func (c Client) Account() Account { return c.account }

func clientAccount(settings Settings, file jaasFile) (Account, error) {
	mechanism := settings.textOr("sasl.mechanism", kafkaDefaultMechanism)
	if err := checkMechanism("sasl.mechanism", mechanism); err != nil {
		return Account{}, err
	}
	if err := settings.refusePlugIns("sasl.client.callback.handler.class", "sasl.login.callback.handler.class", "sasl.login.class"); err != nil {
		return Account{}, err
	}
	modules, err := inlineModules(settings.text("sasl.jaas.config"))
	if err == nil && modules == nil {
		modules, err = file.section("KafkaClient")
	}
	if err != nil {
		return Account{}, err
	}
	return findAccount(mechanism, modules)
}
