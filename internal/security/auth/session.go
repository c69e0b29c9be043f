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

// maxSessionLifetime stands for any longer one, which a time could not hold.
const maxSessionLifetime = 100 * 365 * 24 * time.Hour

// Session is a broker's side of SASL on one connection: a login, and then any
// number of renewals. After an error the connection must be closed. The errors
// have Kafka's codes, and may be shown to the client.
type Session struct {
	// exchange is nil between logins.
	exchange *saslExchange

	mechanism, principal string
	lifetime             time.Duration
	expires              time.Time
}

type saslExchange struct {
	mechanism string
	lifetime  time.Duration
	// step returns a user once there is proof.
	step func(message []byte) (reply []byte, user string, err error)
}

// Mechanisms returns what the listener offers.
func (l *Listener) Mechanisms() []string { return l.mechanisms }

// Handshake starts a login, or a renewal, with the mechanism that a client chose.
func (s *Session) Handshake(l *Listener, mechanism string, credentials scram.Lookup) error {
	if s.exchange != nil {
		return apierr.New(kerr.IllegalSaslState, "a SASL handshake arrived in the middle of a login")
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

// Authenticate answers the client's next message.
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

// Authenticating reports whether a login or a renewal is under way.
func (s *Session) Authenticating() bool { return s.exchange != nil }

// Principal is empty until the first login has succeeded.
func (s *Session) Principal() string { return s.principal }

// Lifetime is how long the last login lasts, or 0 for ever.
func (s *Session) Lifetime() time.Duration { return s.lifetime }

// CheckExpiry says why the client may make no more requests.
func (s *Session) CheckExpiry() error {
	if s.lifetime > 0 && time.Now().After(s.expires) {
		return fmt.Errorf("%q did not authenticate again within connections.max.reauth.ms", s.principal)
	}
	return nil
}

// authenticatePlain judges the one message of RFC 4616.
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
