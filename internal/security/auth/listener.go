package auth

import (
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/endpoint"
	"github.com/klamm-mq/klamm/internal/security/auth/jaas"
	"github.com/klamm-mq/klamm/internal/security/auth/principal"
)

// userPrefix begins every principal.
const userPrefix = "User:"

// maxSASLReceiveBytes is large enough for any client id, user name and password in real use.
const maxSASLReceiveBytes = 64 << 10

// Listener is the TLS and SASL configuration of one of a broker's listeners.
type Listener struct {
	Protocol endpoint.SecurityProtocol
	// TLS is the server's configuration, or nil without encryption.
	TLS *tls.Config
	// MaxSASLReceiveBytes bounds each request until the client has authenticated.
	MaxSASLReceiveBytes int
	// Client connects to this listener of other brokers. It is set only for
	// the inter-broker and control-plane listeners.
	Client Client

	ssl         *TLS
	interBroker bool
	// These let a new certificate change the distinguished name, or drop subject
	// alternative names.
	allowDNChanges, allowSANChanges bool
	rules                           principal.Rules

	mechanisms []string
	// sessionLifetimes has connections.max.reauth.ms, by mechanism.
	sessionLifetimes map[string]time.Duration
	// plainUsers has each PLAIN user's password as a digest, so that comparing takes
	// constant time whatever the password's length.
	plainUsers map[string][sha256.Size]byte
}

// Listeners are a broker's listeners, by name.
type Listeners map[string]*Listener

// NewListeners loads the key stores, trust stores and JAAS configuration that a
// broker's settings name. javaOptions comes from BrokerJavaOptions.
func NewListeners(b *config.Broker, javaOptions string) (Listeners, error) {
	properties := jaas.ParseProperties(javaOptions)
	file := newJAASFile(b.JAASFile, properties)
	listeners := Listeners{}
	var errs []error
	for _, address := range b.Listeners {
		l := &Listener{
			Protocol:    address.Protocol,
			interBroker: address.Listener == b.InterBrokerListener || address.Listener == b.ControlPlaneListener,
		}
		scope := listenerScope{b.Security.Lookup, strings.ToLower(address.Listener)}
		var errTLS, errSASL error
		if l.Protocol.UsesTLS() {
			errTLS = l.readTLS(scope, properties)
		}
		if l.Protocol.UsesSASL() {
			errSASL = l.readSASL(scope, file)
		}
		if err := errors.Join(errTLS, errSASL); err != nil {
			errs = append(errs, fmt.Errorf("listener %s: %w", address.Listener, err))
		}
		listeners[address.Listener] = l
	}
	return listeners, errors.Join(errs...)
}

// listenerScope finds the settings of one listener among the broker's.
type listenerScope struct {
	broker Settings
	name   string // in lower case
}

func (s listenerScope) prefixed(name string) (string, bool) {
	return s.broker("listener.name." + s.name + "." + name)
}

func (s listenerScope) lookup(name string) (string, bool) {
	if value, ok := s.prefixed(name); ok {
		return value, true
	}
	return s.broker(name)
}

// mechanism gives precedence to the listener's settings for one mechanism.
func (s listenerScope) mechanism(mechanism string) Settings {
	return func(name string) (string, bool) {
		if value, ok := s.prefixed(strings.ToLower(mechanism) + "." + name); ok {
			return value, true
		}
		return s.lookup(name)
	}
}

// modules returns a mechanism's login modules from the first of: the listener's
// sasl.jaas.config for that mechanism, the JAAS file, and a sasl.jaas.config without
// the mechanism prefix. Kafka looks only at the first two.
func (s listenerScope) modules(mechanism string, file jaasFile) ([]jaas.Module, error) {
	const setting = "sasl.jaas.config"
	modules, err := inlineModules(Settings(s.prefixed).text(strings.ToLower(mechanism) + "." + setting))
	if err == nil && modules == nil {
		modules, err = file.section(s.name+".KafkaServer", "KafkaServer")
	}
	if err == nil && modules == nil {
		modules, err = inlineModules(Settings(s.lookup).text(setting))
	}
	if err != nil {
		return nil, err
	}
	return modules, checkModules(modules)
}

func (l *Listener) readTLS(scope listenerScope, properties jaas.Properties) (err error) {
	settings := Settings(scope.lookup)
	if l.ssl, err = loadTLS(settings, properties); err != nil {
		return err
	}
	if l.ssl.keyPairs == nil {
		return fmt.Errorf("%s needs a key and its certificate: set ssl.keystore.location", l.Protocol)
	}
	if l.rules, err = principal.ParseRules(settings.textOr("ssl.principal.mapping.rules", "DEFAULT")); err != nil {
		return fmt.Errorf("ssl.principal.mapping.rules: %w", err)
	}
	l.allowDNChanges, l.allowSANChanges = settings.text("ssl.allow.dn.changes") == "true", settings.text("ssl.allow.san.changes") == "true"

	if l.Protocol.UsesSASL() {
		settings = scope.prefixed // as in Kafka, an unprefixed ssl.client.auth applies only to SSL listeners
	}
	l.TLS = l.ssl.config()
	l.TLS.ClientCAs = l.ssl.trusted
	switch settings.text("ssl.client.auth") {
	case "required":
		l.TLS.ClientAuth = tls.RequireAndVerifyClientCert
	case "requested":
		l.TLS.ClientAuth = tls.VerifyClientCertIfGiven
	}
	if !l.interBroker {
		return nil
	}
	l.Client.TLS = l.ssl
	if err := l.checkTrustedBy(l); err != nil {
		return fmt.Errorf("brokers connect to it, so its trust store must accept its own certificate: %w", err)
	}
	return nil
}

func (l *Listener) readSASL(scope listenerScope, file jaasFile) error {
	settings := Settings(scope.lookup)
	l.MaxSASLReceiveBytes = maxSASLReceiveBytes
	if limit, err := strconv.Atoi(settings.text("sasl.server.max.receive.size")); err == nil && limit > 0 {
		l.MaxSASLReceiveBytes = min(limit, maxSASLReceiveBytes)
	}
	if l.mechanisms = settings.list("sasl.enabled.mechanisms"); len(l.mechanisms) == 0 {
		l.mechanisms = []string{kafkaDefaultMechanism}
	}
	l.sessionLifetimes = map[string]time.Duration{}
	for _, mechanism := range l.mechanisms {
		if err := checkMechanism("sasl.enabled.mechanisms", mechanism); err != nil {
			return err
		}
		modules, err := scope.modules(mechanism, file)
		if err == nil && mechanism == mechanismPlain {
			err = l.readPlainUsers(modules, scope)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", mechanism, err)
		}
		millis, _ := strconv.ParseInt(scope.mechanism(mechanism).text("connections.max.reauth.ms"), 10, 64) // config has checked it
		l.sessionLifetimes[mechanism] = time.Duration(min(max(millis, 0), maxSessionLifetime.Milliseconds())) * time.Millisecond
	}
	if !l.interBroker {
		return nil
	}

	const setting = "sasl.mechanism.inter.broker.protocol"
	mechanism := scope.broker.textOr(setting, kafkaDefaultMechanism)
	if err := checkMechanism(setting, mechanism); err != nil {
		return err
	}
	if !slices.Contains(l.mechanisms, mechanism) {
		return fmt.Errorf("brokers connect to it, so sasl.enabled.mechanisms must include %s (%s)", mechanism, setting)
	}
	modules, err := scope.modules(mechanism, file)
	if err == nil {
		l.Client.account, err = findAccount(mechanism, modules)
	}
	l.Client.SASL = l.Client.account.saslMechanism()
	return err
}

func (l *Listener) readPlainUsers(modules []jaas.Module, scope listenerScope) error {
	if modules == nil {
		return fmt.Errorf("its users must be in listener.name.%s.plain.sasl.jaas.config, or in the KafkaServer section of the JAAS file that KAFKA_OPTS names", scope.name)
	}
	l.plainUsers = map[string][sha256.Size]byte{}
	for _, module := range slices.Backward(modules) { // so that the first wins
		for option, password := range module.Options {
			if user, ok := strings.CutPrefix(option, "user_"); ok && module.Class == plainModule {
				l.plainUsers[user] = sha256.Sum256([]byte(password))
			}
		}
	}
	return nil
}

// Principal returns the principal of the client's certificate after a TLS handshake,
// or "" if it presented none.
func (l *Listener) Principal(state tls.ConnectionState) (string, error) {
	if len(state.VerifiedChains) == 0 {
		return "", nil
	}
	name, err := principal.DistinguishedName(state.PeerCertificates[0].RawSubject)
	if err != nil {
		return "", err
	}
	user, err := l.rules.Apply(name)
	if err != nil {
		return "", err
	}
	return userPrefix + user, nil
}
