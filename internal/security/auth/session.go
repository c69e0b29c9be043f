package auth

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/security/auth/scram"
)

// maxSessionLifetime caps connections.max.reauth.ms, so that time arithmetic cannot overflow.
const maxSessionLifetime = 100 * 365 * 24 * time.Hour

// Session is the broker's side of SASL on one connection: the first authentication,
// and any number of re-authentications (KIP-368). After an error the connection must
// be closed. The errors have Kafka's codes, and may be shown to the client.
type Session struct {
	// exchange is nil unless an authentication is in progress.
	exchange *saslExchange

	mechanism, principal string
	lifetime             time.Duration
	expires              time.Time
}

type saslExchange struct {
	mechanism string
	lifetime  time.Duration
	// step returns the user once the client has authenticated.
	step func(message []byte) (reply []byte, user string, err error)
}

// Mechanisms returns the listener's enabled SASL mechanisms.
func (l *Listener) Mechanisms() []string { return l.mechanisms }

// Handshake handles SaslHandshake: it starts an authentication with the client's mechanism.
func (s *Session) Handshake(l *Listener, mechanism string, credentials scram.Lookup) error {
	if s.exchange != nil {
		return apierr.New(kerr.IllegalSaslState, "a SASL handshake arrived in the middle of an authentication")
	}
	if !slices.Contains(l.mechanisms, mechanism) {
		return apierr.New(kerr.UnsupportedSaslMechanism, "the client asks for the SASL mechanism %.40q, and the listener offers %s", mechanism, strings.Join(l.mechanisms, ", "))
	}
	s.exchange = &saslExchange{mechanism, l.sessionLifetimes[mechanism], l.authenticatePlain}
	if m, ok := scram.ParseMechanism(mechanism); ok {
		s.exchange.step = scram.NewExchange(m, credentials).Step
	}
	return nil
}

// Authenticate handles SaslAuthenticate: it returns the reply to the client's next message.
func (s *Session) Authenticate(message []byte) ([]byte, error) {
	a := s.exchange
	if a == nil {
		return nil, apierr.New(kerr.IllegalSaslState, "a SASL handshake must come first")
	}
	reply, user, err := a.step(message)
	if user != "" && s.principal != "" && (userPrefix+user != s.principal || a.mechanism != s.mechanism) {
		err = errors.New("a connection cannot change its user or its mechanism")
	}
	if err != nil {
		return nil, apierr.New(kerr.SaslAuthenticationFailed, "authentication with %s failed: %w", a.mechanism, err)
	}
	if user != "" {
		*s = Session{mechanism: a.mechanism, principal: userPrefix + user, lifetime: a.lifetime, expires: time.Now().Add(a.lifetime)}
	}
	return reply, nil
}

// Authenticating reports whether an authentication or a re-authentication is in progress.
func (s *Session) Authenticating() bool { return s.exchange != nil }

// Principal is empty until the first authentication has succeeded.
func (s *Session) Principal() string { return s.principal }

// Lifetime returns the session lifetime, or 0 if the session never expires.
func (s *Session) Lifetime() time.Duration { return s.lifetime }

// CheckExpiry returns an error if the session has expired without re-authentication.
func (s *Session) CheckExpiry() error {
	if s.lifetime > 0 && time.Now().After(s.expires) {
		return fmt.Errorf("%q did not authenticate again within connections.max.reauth.ms", s.principal)
	}
	return nil
}

// authenticatePlain verifies the single message of SASL/PLAIN (RFC 4616).
func (l *Listener) authenticatePlain(message []byte) (reply []byte, user string, err error) {
	fields := strings.SplitN(string(message), "\x00", 4)
	if len(fields) != 3 || fields[1] == "" || fields[2] == "" {
		return nil, "", errors.New("the message must have a user name and a password")
	}
	authzID, user, given := fields[0], fields[1], sha256.Sum256([]byte(fields[2]))
	wanted, known := l.plainUsers[user]
	if subtle.ConstantTimeCompare(given[:], wanted[:]) != 1 || !known {
		return nil, "", scram.ErrInvalidCredentials
	}
	if authzID != "" && authzID != user {
		return nil, "", errors.New("the authorization id differs from the user name")
	}
	return nil, user, nil
}
