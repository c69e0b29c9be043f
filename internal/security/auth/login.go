package auth

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm-mq/klamm/internal/security/auth/jaas"
)

// The SASL mechanisms, and the login modules that go with them.
const (
	mechanismPlain  = "PLAIN"
	mechanismSHA256 = "SCRAM-SHA-256"
	mechanismSHA512 = "SCRAM-SHA-512"
	// kafkaDefaultMechanism is not supported, so a configuration that relies on it is rejected.
	kafkaDefaultMechanism = "GSSAPI"

	plainModule = "org.apache.kafka.common.security.plain.PlainLoginModule"
	scramModule = "org.apache.kafka.common.security.scram.ScramLoginModule"
)

func checkMechanism(setting, mechanism string) error {
	if !slices.Contains([]string{mechanismPlain, mechanismSHA256, mechanismSHA512}, mechanism) {
		return fmt.Errorf("%s: Klamm does not support the SASL mechanism %q; use %s, %s or %s",
			setting, mechanism, mechanismPlain, mechanismSHA256, mechanismSHA512)
	}
	return nil
}

// jaasFile is the JAAS file, which is read only if something needs it.
type jaasFile func() (jaas.File, error)

// newJAASFile prefers path to the file that properties name.
func newJAASFile(path string, properties jaas.Properties) jaasFile {
	path = cmp.Or(path, properties.FilePath())
	return sync.OnceValues(func() (jaas.File, error) {
		if path == "" {
			return nil, nil
		}
		data, err := readFile(path)
		if err != nil {
			return nil, fmt.Errorf("the JAAS file: %w", err)
		}
		file, err := jaas.ParseFile(string(data), properties)
		if err != nil {
			return nil, fmt.Errorf("the JAAS file %q: %w", path, err)
		}
		return file, nil
	})
}

// section returns the modules of the first of these sections that has any.
func (read jaasFile) section(names ...string) ([]jaas.Module, error) {
	file, err := read()
	for _, name := range names {
		if modules := file[name]; modules != nil {
			return modules, nil
		}
	}
	return nil, err
}

func inlineModules(text string) ([]jaas.Module, error) {
	if text == "" {
		return nil, nil
	}
	module, err := jaas.ParseModule(text)
	if err != nil {
		return nil, fmt.Errorf("sasl.jaas.config: %w", err)
	}
	return []jaas.Module{module}, nil
}

func checkModules(modules []jaas.Module) error {
	for _, module := range modules {
		if module.Class != plainModule && module.Class != scramModule {
			return fmt.Errorf("the login module %q is not supported; use %s or %s", module.Class, plainModule, scramModule)
		}
		if strings.EqualFold(module.Options["tokenauth"], "true") {
			return errors.New("tokenauth=true: Klamm does not support delegation tokens")
		}
	}
	return nil
}

// Account is a client's SASL mechanism and credentials.
type Account struct{ Mechanism, User, Password string }

// String leaves out the password.
func (a Account) String() string { return a.User + " with " + a.Mechanism }

// findAccount takes the name and password from the mechanism's own module, or
// failing that from another.
func findAccount(mechanism string, modules []jaas.Module) (Account, error) {
	if err := checkModules(modules); err != nil {
		return Account{}, err
	}
	var a Account
	for _, module := range slices.Backward(modules) {
		isOwn := (module.Class == plainModule) == (mechanism == mechanismPlain)
		if user := module.Options["username"]; user != "" && (isOwn || a.User == "") {
			a = Account{mechanism, user, module.Options["password"]}
		}
	}
	if a.Password == "" {
		return Account{}, fmt.Errorf("logging in with %s needs a username and a password, in sasl.jaas.config or in the JAAS file that KAFKA_OPTS names", mechanism)
	}
	return a, nil
}

// saslMechanism returns the client's side of the mechanism, or nil for the zero Account.
func (a Account) saslMechanism() sasl.Mechanism {
	switch a.Mechanism {
	case mechanismPlain:
		return plain.Auth{User: a.User, Pass: a.Password}.AsMechanism()
	case mechanismSHA256:
		return scram.Auth{User: a.User, Pass: a.Password}.AsSha256Mechanism()
	case mechanismSHA512:
		return scram.Auth{User: a.User, Pass: a.Password}.AsSha512Mechanism()
	default:
		return nil
	}
}
