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

func readSecurity(v *view, b *Broker) *settingError {
	b.Security = Security{map[string]string{}}
	for _, layer := range slices.Backward(v.layers) {
		for name, text := range layer.values {
			if isSecuritySetting(name) {
				b.Security.values[name], _ = findBrokerSetting(name).kind.canonical(text)
			}
		}
	}
	if err := encoderScheme(v).Check(); err != nil && v.isSet(encoderSecret) {
		return v.errorf(encoderSecret, "cannot be used with the other password.encoder settings: %w", err)
	}
	return nil
}

// SetSecurityValidator has check judge the settings that a client's change to the
// security settings would give. Call it before serving clients.
func (l *Live) SetSecurityValidator(check func(next *Broker) error) { l.validateSecurity = check }

// checkSecurity also judges settings that stay: storing a key store's path
// again is how a client asks for its file to be read again.
func (l *Live) checkSecurity(before, after dynamic, next *Broker) error {
	names := slices.AppendSeq(slices.Collect(maps.Keys(before.values)), maps.Keys(after.values))
	if l.validateSecurity == nil || !slices.ContainsFunc(names, isSecuritySetting) {
		return nil
	}
	return l.validateSecurity(next)
}

const encoderSecret, oldEncoderSecret = "password.encoder.secret", "password.encoder.old.secret"

var errNoEncoderSecret = errors.New("cannot be stored, because " + encoderSecret + " is not set in the broker's file")

func encoderScheme(v *view) passwordenc.Scheme {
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
	if !isPassword(name) || !v.isSet(encoderSecret) {
		return value, nil
	}
	return encoderScheme(v).Encode(v.text(encoderSecret), value)
}

// decodePassword undoes Seal, and reports whether that took the old secret.
func (l *Live) decodePassword(name, stored string) (value string, usedOldSecret bool, err error) {
	if !isPassword(name) {
		return stored, false, nil
	}
	err = errors.New(encoderSecret + " is not set")
	for _, secret := range []string{encoderSecret, oldEncoderSecret} {
		if v := l.static.view; v.isSet(secret) && v.isSet(encoderSecret) {
			if value, err = passwordenc.Decode(v.text(secret), stored); err == nil {
				return value, secret == oldEncoderSecret, nil
			}
		}
	}
	return "", false, fmt.Errorf("cannot be decrypted: %w", err)
}

// PasswordsUnderOldSecret returns, decrypted, those of a broker's stored passwords that
// are still under password.encoder.old.secret.
func (l *Live) PasswordsUnderOldSecret(stored map[string]string) map[string]string {
	passwords := map[string]string{}
	for name, encoded := range stored {
		if value, usedOldSecret, _ := l.decodePassword(name, encoded); usedOldSecret {
			passwords[name] = value
		}
	}
	return passwords
}
