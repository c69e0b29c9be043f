package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/config/passwordenc"
	"github.com/klamm-mq/klamm/internal/kafka/endpoint"
)

// Security is the security settings that have been given a value, those for
// one listener included. It holds passwords, so it prints only names.
type Security struct{ values map[string]string }

// Lookup returns a value in the form that Kafka prints.
func (s Security) Lookup(name string) (string, bool) {
	value, ok := s.values[name]
	return value, ok
}

func (s Security) String() string { return strings.Join(slices.Sorted(maps.Keys(s.values)), ",") }

// isSecured reports whether some clients are kept from seeing the cluster.
func (b *Broker) isSecured() bool {
	return b.AuthorizerEnabled || slices.ContainsFunc(b.Listeners, func(l Listener) bool { return l.Protocol != endpoint.Plaintext })
}

func isSecuritySetting(name string) bool {
	s := cmp.Or(brokerTable.byName[name], listenerBase(name))
	return slices.Contains(securitySettings, s)
}

func readSecurity(v *view, b *Broker) *fault {
	b.Security = Security{map[string]string{}}
	for _, layer := range slices.Backward(v.layers) {
		for name, text := range layer.values {
			if isSecuritySetting(name) {
				b.Security.values[name], _ = findBrokerSetting(name).kind.canonical(text)
			}
		}
	}
	if err := sealingScheme(v).Check(); err != nil && v.isSet(sealingSecret) {
		return v.faultf(sealingSecret, "cannot be used with the other password.encoder settings: %w", err)
	}
	return nil
}

// SetSecurityValidator has check judge the settings that a client's change to the
// security settings would give. Call it before serving clients.
func (l *Live) SetSecurityValidator(check func(next *Broker) error) { l.securityCheck = check }

// checkSecurity also judges settings that stay: storing a key store's path
// again is how a client asks for its file to be read again.
func (l *Live) checkSecurity(before, after dynamic, next *Broker) error {
	names := slices.AppendSeq(slices.Collect(maps.Keys(before.values)), maps.Keys(after.values))
	if l.securityCheck == nil || !slices.ContainsFunc(names, isSecuritySetting) {
		return nil
	}
	return l.securityCheck(next)
}

const sealingSecret, oldSealingSecret = "password.encoder.secret", "password.encoder.old.secret"

var errPassword = errors.New("cannot be stored, because " + sealingSecret + " is not set in the broker's file")

func sealingScheme(v *view) passwordenc.Scheme {
	return passwordenc.Scheme{
		KeyFactory: cmp.Or(v.text("password.encoder.keyfactory.algorithm"), passwordenc.DefaultKeyFactory),
		Cipher:     v.text("password.encoder.cipher.algorithm"),
		KeyBits:    int(v.number("password.encoder.key.length")),
		Iterations: int(v.number("password.encoder.iterations")),
	}
}

func isPassword(name string) bool {
	s := findBrokerSetting(name)
	return s != nil && s.kind == passwordKind
}

// EncodePassword returns a broker setting's value as it is to be stored: encrypted, if it
// is a password. Without a secret it does nothing, and CheckChange refuses.
func (l *Live) EncodePassword(name, value string) (string, error) {
	v := l.static.view
	if !isPassword(name) || !v.isSet(sealingSecret) {
		return value, nil
	}
	return sealingScheme(v).Seal(v.text(sealingSecret), value)
}

// unseal undoes Seal, and reports whether that took the old secret.
func (l *Live) unseal(name, stored string) (value string, stale bool, err error) {
	if !isPassword(name) {
		return stored, false, nil
	}
	err = errors.New(sealingSecret + " is not set")
	for _, secret := range []string{sealingSecret, oldSealingSecret} {
		if v := l.static.view; v.isSet(secret) && v.isSet(sealingSecret) {
			if value, err = passwordenc.Open(v.text(secret), stored); err == nil {
				return value, secret == oldSealingSecret, nil
			}
		}
	}
	return "", false, fmt.Errorf("cannot be decrypted: %w", err)
}

// PasswordsUnderOldSecret returns, decrypted, those of a broker's stored passwords that
// are still under password.encoder.old.secret.
func (l *Live) PasswordsUnderOldSecret(stored map[string]string) map[string]string {
	passwords := map[string]string{}
	for name, sealed := range stored {
		if value, stale, _ := l.unseal(name, sealed); stale {
			passwords[name] = value
		}
	}
	return passwords
}
