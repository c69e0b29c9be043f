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
	// renewalTimeout bounds a renewal that nobody interrupts.
	renewalTimeout = 30 * time.Second
)

// Secure encrypts a new connection to the broker at address, and logs in. It
// closes conn on failure. The result suits a protocol.Conn: a login that
// expires is renewed before a Write, when no response is awaited.
func (c Client) Secure(ctx context.Context, conn net.Conn, address string) (net.Conn, error) {
	conn, err := c.TLS.Handshake(ctx, conn, address)
	if err != nil || c.SASL == nil {
		return conn, err
	}
	r := &renewingConn{Conn: conn, mechanism: c.SASL, address: address}
	if err := r.logIn(ctx); err != nil {
		return nil, err
	}
	return r, nil
}

type renewingConn struct {
	net.Conn
	mechanism sasl.Mechanism
	address   string
	// renewAt is zero if the login lasts for ever.
	renewAt time.Time
}

// NetConn returns the connection underneath, as a tls.Conn does.
func (r *renewingConn) NetConn() net.Conn { return r.Conn }

func (r *renewingConn) Write(request []byte) (int, error) {
	if !r.renewAt.IsZero() && time.Now().After(r.renewAt) {
		ctx, cancel := context.WithTimeout(context.Background(), renewalTimeout)
		defer cancel()
		if err := r.logIn(ctx); err != nil {
			return 0, err
		}
	}
	return r.Conn.Write(request)
}

func (r *renewingConn) logIn(ctx context.Context) error {
	began := time.Now()
	lifetime, err := r.converse(ctx)
	if err != nil {
		r.Close()
		return fmt.Errorf("logging in to %s with %s: %w", r.address, r.mechanism.Name(), err)
	}
	if r.renewAt = (time.Time{}); lifetime > 0 {
		r.renewAt = began.Add(lifetime / 4 * 3)
	}
	return nil
}

func (r *renewingConn) converse(ctx context.Context) (lifetime time.Duration, err error) {
	broker, err := protocol.Dial(ctx, r.address, protocol.DialOptions{
		Dial:             func(context.Context, string) (net.Conn, error) { return r.Conn, nil },
		MaxResponseBytes: maxLoginFrameBytes,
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
		if refusal := kerr.TypedErrorForCode(resp.ErrorCode); refusal != nil {
			return 0, fmt.Errorf("%w Check the username and password of this broker's JAAS configuration", refusal)
		}
		lifetime = time.Duration(min(resp.SessionLifetimeMillis, maxLifetime.Milliseconds())) * time.Millisecond
		done, message, err = exchange.Challenge(resp.SASLAuthBytes)
	}
	return lifetime, err
}

func (r *renewingConn) handshake(ctx context.Context, broker *protocol.Conn) error {
	req := kmsg.NewPtrSASLHandshakeRequest()
	req.Version, req.Mechanism = handshakeVersion, r.mechanism.Name()
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return err
	}
	if refusal := kerr.TypedErrorForCode(resp.ErrorCode); refusal != nil {
		return fmt.Errorf("%s: the listener offers the mechanisms %q", refusal.Message, resp.SupportedMechanisms)
	}
	return nil
}
