package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/config/dynconfig"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/endpoint"
	"github.com/klamm-mq/klamm/internal/security/auth"
	"github.com/klamm-mq/klamm/internal/security/auth/scram"
	"github.com/klamm-mq/klamm/internal/security/auth/users"
	"github.com/klamm-mq/klamm/internal/zk/znode"
	"github.com/klamm-mq/klamm/server/internal/transport"
)

// javaOptions may name a JAAS file, as they do for Kafka's start script.
func javaOptions() string { return os.Getenv("KAFKA_OPTS") }

// followSecurity keeps the SCRAM users and the certificates up to date.
func (s *Server) followSecurity() []dynconfig.Subscriber {
	s.users = users.New(users.Options{
		Session: s.member.Session,
		Reread:  func(ctx context.Context, paths ...string) error { return s.configs.Reread(ctx, paths...) },
		Timeout: s.settings.Broker().RequestTimeout,
		Logger:  s.log,
	})
	return []dynconfig.Subscriber{
		{Root: znode.UserConfigsPath, Apply: s.users.Apply},
		// Even a write that changes no setting asks for the stores to be read again.
		{Root: znode.BrokerConfigPath(s.id), Apply: func(string, map[string]string) { s.reloadSecurity() }},
	}
}

// startSecurity needs the stored settings, which may hold the key stores.
func (s *Server) startSecurity(ctx context.Context) error {
	listeners, err := auth.NewListeners(s.settings.Broker(), javaOptions())
	if err != nil {
		return err
	}
	s.security.Store(&listeners)
	s.settings.SetSecurityValidator(func(next *config.Broker) error {
		_, err := s.nextSecurity(next)
		return err
	})
	account := listeners[s.settings.Broker().InterBrokerListener].Client.Account()
	return s.member.WhileAnswering(ctx, func(ctx context.Context, _ znode.Session) error {
		if err := s.configs.Reseal(ctx); err != nil {
			return err
		}
		if mechanism, ok := scram.ParseMechanism(account.Mechanism); ok {
			if err := s.users.AddFirst(ctx, account.User, mechanism, account.Password); err != nil {
				return fmt.Errorf("storing the brokers' own SCRAM credential: %w", err)
			}
		}
		return nil
	})
}

func (s *Server) nextSecurity(settings *config.Broker) (auth.Listeners, error) {
	next, err := auth.NewListeners(settings, javaOptions())
	if err != nil {
		return nil, err
	}
	return next, s.security.Load().ValidateReconfiguration(next)
}

// reloadSecurity leaves open connections as they are.
func (s *Server) reloadSecurity() {
	if s.security.Load() == nil {
		return // still starting
	}
	next, err := s.nextSecurity(s.settings.Broker())
	if err != nil {
		s.log.Error("cannot use the new security settings; keeping those in force", "error", err)
		return
	}
	s.security.Store(&next)
}

func (s *Server) securityOf(listener string) *auth.Listener { return (*s.security.Load())[listener] }

// secure takes a new connection through TLS and SASL, as its listener demands.
// Until it succeeds, nothing that the client sends reaches the broker's APIs.
func (s *Server) secure(ctx context.Context, conn *transport.Conn, socket net.Conn) (net.Conn, transport.Handler, error) {
	listener := s.securityOf(conn.Listener)
	if listener.Protocol == endpoint.Plaintext {
		return socket, s.handle, nil
	}
	err := socket.SetDeadline(time.Now().Add(s.settings.Broker().AuthenticationTimeout))
	if err == nil && listener.TLS != nil {
		socket, err = s.acceptTLS(ctx, conn, socket, listener)
	}
	handle := s.handle
	if err == nil && listener.Protocol.UsesSASL() {
		login := &login{server: s, conn: conn}
		handle, err = login.handle, login.await(ctx, socket, min(listener.MaxSASLReceiveBytes, s.limits.largestLogin))
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, nil, errors.New("the client did not authenticate within klamm.authentication.timeout.ms")
	case err != nil:
		return nil, nil, err
	}
	return socket, handle, socket.SetDeadline(time.Time{})
}

func (s *Server) acceptTLS(ctx context.Context, conn *transport.Conn, socket net.Conn, listener *auth.Listener) (net.Conn, error) {
	encrypted := transport.NewTLSConn(socket, listener.TLS)
	var principal string
	err := encrypted.Handshake() // ctx closes the socket
	if err == nil && !listener.Protocol.UsesSASL() {
		principal, err = listener.Principal(encrypted.ConnectionState())
	}
	if err != nil {
		s.delayFailure(ctx)
		return nil, fmt.Errorf("TLS handshake on listener %s: %w", conn.Listener, err)
	}
	if principal != "" {
		conn.Principal = principal
	}
	return encrypted, nil
}

// delayFailure slows down a client that guesses, or retries in a tight loop.
func (s *Server) delayFailure(ctx context.Context) {
	select {
	case <-time.After(s.settings.Broker().FailedAuthenticationDelay):
	case <-ctx.Done():
	}
}

// dialer connects to one listener of other brokers, as this broker.
func (s *Server) dialer(listener string) func(ctx context.Context, address string) (net.Conn, error) {
	return func(ctx context.Context, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, s.settings.Broker().ConnectionSetupTimeout)
		defer cancel()
		conn, err := s.env.Network.Dial(ctx, address)
		if err != nil {
			return nil, err
		}
		return s.securityOf(listener).Client.Secure(ctx, conn, address)
	}
}

func (s *Server) alterUserSCRAMCredentials(ctx context.Context, req *kmsg.AlterUserSCRAMCredentialsRequest) *kmsg.AlterUserSCRAMCredentialsResponse {
	if s.metadata.Snapshot().ControllerID() != s.id {
		return users.Refuse(req, apierr.New(kerr.NotController, "broker %d is not the controller", s.id))
	}
	return s.users.Alter(ctx, req)
}
