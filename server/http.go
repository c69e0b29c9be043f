package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/netutil"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/observe/metrics"
	"github.com/klamm-mq/klamm/internal/observe/status"
)

const (
	maxHTTPConnections = 256
	maxHTTPHeaderBytes = 64 << 10
	httpReadTimeout    = 10 * time.Second
	httpWriteTimeout   = time.Minute
	httpIdleTimeout    = 30 * time.Second
)

// StatusURL is the address of the status page, below which lie /metrics, /livez
// and /readyz. It is empty if there is no klamm.http.listener.
func (s *Server) StatusURL() string { return s.statusURL }

// serveHTTP comes early in start-up, so that the health checks answer during
// recovery.
func (s *Server) serveHTTP(ctx context.Context) error {
	socket, err := s.listenHTTP(ctx)
	if socket == nil {
		return err
	}
	s.onStop(func() { socket.Close() })
	bound, err := netip.ParseAddrPort(socket.Addr().String())
	if err != nil {
		return err
	}
	host := bound.Addr().String()
	if bound.Addr().IsUnspecified() {
		host = "localhost"
	}
	s.statusURL = "http://" + net.JoinHostPort(host, strconv.Itoa(int(bound.Port()))) + "/"

	s.background(func(ctx context.Context) { s.journal.Record(ctx, s.metadata) })
	s.background(func(ctx context.Context) {
		site := &status.Endpoints{
			Health:    s.health,
			Metrics:   metrics.Handler(ctx, metrics.Options{Traffic: &s.traffic, Read: s.readMetrics, Logger: s.log}),
			Describe:  s.look,
			LocalOnly: bound.Addr().IsLoopback(),
		}
		s.runHTTP(ctx, netutil.LimitListener(socket, maxHTTPConnections), site.Handler(ctx))
	})
	return nil
}

// listenHTTP returns nil if there is to be no listener. One that nobody asked
// for never keeps a broker from starting.
func (s *Server) listenHTTP(ctx context.Context) (net.Listener, error) {
	static := s.settings.Broker()
	address := static.HTTPListener
	if address == "" {
		return nil, nil
	}
	host, port, _ := net.SplitHostPort(address)
	var socket net.Listener
	var err error
	// The listeners are still closed, so the kernel would not object.
	if port != "0" && slices.ContainsFunc(static.Listeners, func(l config.Listener) bool { return strconv.Itoa(int(l.Port)) == port }) {
		err = errors.New("its port is also in listeners")
	} else {
		socket, err = s.env.Network.Listen(ctx, address)
	}
	switch {
	case err == nil:
		return socket, nil
	case static.HTTPListenerIsDefault:
		if socket, err = s.env.Network.Listen(ctx, net.JoinHostPort(host, "0")); err == nil {
			return socket, nil
		}
		s.log.Warn("running without metrics and the status page", "error", err)
		return nil, nil
	case errors.Is(err, syscall.EADDRINUSE):
		err = fmt.Errorf("the address is already in use; stop what uses port %s, or choose another", port)
	}
	return nil, fmt.Errorf("cannot listen on klamm.http.listener=%s: %w", address, err)
}

// runHTTP returns once ctx has ended, and every connection with it.
func (s *Server) runHTTP(ctx context.Context, socket net.Listener, handler http.Handler) {
	var connections sync.WaitGroup
	defer connections.Wait()
	server := &http.Server{
		Handler:        handler,
		ReadTimeout:    httpReadTimeout,
		WriteTimeout:   httpWriteTimeout,
		IdleTimeout:    httpIdleTimeout,
		MaxHeaderBytes: maxHTTPHeaderBytes,
		ErrorLog:       slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				connections.Add(1)
			case http.StateClosed:
				connections.Done()
			default:
			}
		},
	}
	connections.Go(func() {
		<-ctx.Done()
		server.Close()
	})
	if err := server.Serve(socket); ctx.Err() == nil {
		s.log.Error("klamm.http.listener has failed", "error", err)
	}
}
