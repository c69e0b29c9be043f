package auth

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/klamm-mq/klamm/protocol"
)

const (
	// Every broker since Kafka 2.2 has these versions, which allow renewal.
	handshakeVersion, authenticateVersion = 1, 1
	// reauthTimeout bounds a renewal that nobody interrupts.
	reauthTimeout = 30 * time.Second
)

// Secure encrypts a new connection to the broker at address, and logs in. It
// closes conn on failure. The result suits a protocol.Conn: a login that
// expires is renewed before a Write, when no response is awaited.
func (c Client) Secure(ctx context.Context, conn net.Conn, address string) (net.Conn, error) {
	conn, err := c.TLS.Handshake(ctx, conn, address)
	if err != nil || c.SASL == nil {
		return conn, err
	}
	r := &saslConn{Conn: conn, mechanism: c.SASL, address: address}
	if err := r.authenticate(ctx); err != nil {
		return nil, err
	}
	return r, nil
}

type saslConn struct {
	net.Conn
	mechanism sasl.Mechanism
	address   string
	// reauthAt is zero if the login lasts for ever.
	reauthAt time.Time
}

// NetConn returns the connection underneath, as a tls.Conn does.
func (r *saslConn) NetConn() net.Conn { return r.Conn }

func (r *saslConn) Write(request []byte) (int, error) {
	if !r.reauthAt.IsZero() && time.Now().After(r.reauthAt) {
		ctx, cancel := context.WithTimeout(context.Background(), reauthTimeout)
		defer cancel()
		if err := r.authenticate(ctx); err != nil {
			return 0, err
		}
	}
	return r.Conn.Write(request)
}

func (r *saslConn) authenticate(ctx context.Context) error {
	began := time.Now()
	lifetime, err := r.exchangeTokens(ctx)
	if err != nil {
		r.Close()
		return fmt.Errorf("logging in to %s with %s: %w", r.address, r.mechanism.Name(), err)
	}
	if r.reauthAt = (time.Time{}); lifetime > 0 {
		r.reauthAt = began.Add(lifetime / 4 * 3)
	}
	return nil
}

func (r *saslConn) exchangeTokens(ctx context.Context) (lifetime time.Duration, err error) {
	broker, err := protocol.Dial(ctx, r.address, protocol.DialOptions{
		Dial:             func(context.Context, string) (net.Conn, error) { return r.Conn, nil },
		MaxResponseBytes: maxSASLReceiveBytes,
	})
	if err != nil {
		return 0, err
	}
	if err := r.handshake(ctx, broker); err != nil {
		return 0, err
	}
	exchange, message, err := r.mechanism.Authenticate(ctx, r.address)
	for done := false; !done && err == nil; {
		var resp *kmsg.SASLAuthenticateResponse
		req := kmsg.NewPtrSASLAuthenticateRequest()
		req.Version, req.SASLAuthBytes = authenticateVersion, message
		if resp, err = req.RequestWith(ctx, broker); err != nil {
			return 0, err
		}
		if brokerErr := kerr.TypedErrorForCode(resp.ErrorCode); brokerErr != nil {
			return 0, fmt.Errorf("%w Check the username and password of this broker's JAAS configuration", brokerErr)
		}
		lifetime = time.Duration(min(resp.SessionLifetimeMillis, maxSessionLifetime.Milliseconds())) * time.Millisecond
		done, message, err = exchange.Challenge(resp.SASLAuthBytes)
	}
	return lifetime, err
}

func (r *saslConn) handshake(ctx context.Context, broker *protocol.Conn) error {
	req := kmsg.NewPtrSASLHandshakeRequest()
	req.Version, req.Mechanism = handshakeVersion, r.mechanism.Name()
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return err
	}
	if brokerErr := kerr.TypedErrorForCode(resp.ErrorCode); brokerErr != nil {
		return fmt.Errorf("%s: the listener offers the mechanisms %q", brokerErr.Message, resp.SupportedMechanisms)
	}
	return nil
}
