// Package web runs a broker's HTTP listener: the health checks, the metrics and
// the status page. Package status has the diagnosis that the page shows, and package
// metrics the metrics' names. This one feeds them from the broker.
//
// The listener opens before the broker's other parts exist, so that the health
// checks answer during log recovery.
//
// Server.viewMu, the only lock, is held while the page's data is gathered. Nothing
// else in the broker takes it.
package web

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
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/net/netutil"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/observe/metrics"
	"github.com/klamm-mq/klamm/internal/observe/status"
	"github.com/klamm-mq/klamm/internal/sys/network"
	"github.com/klamm-mq/klamm/logstore"
)

const (
	maxConnections = 256
	maxHeaderBytes = 64 << 10
	readTimeout    = 10 * time.Second
	writeTimeout   = time.Minute
	idleTimeout    = 30 * time.Second
)

// Server is the HTTP side of one broker.
type Server struct {
	Metadata *metadata.Cache
	Traffic  metrics.Traffic
	// Store must be set before the stage is Loading, and Broker before it is Registered.
	Store  *logstore.Store
	Broker Broker

	stage   atomic.Int32
	history status.History
	url     string
	log     *slog.Logger
	cancel  context.CancelFunc
	running sync.WaitGroup

	viewMu      sync.Mutex
	view        []byte // /status.json
	viewExpires time.Time
}

// URL is the address of the status page, or empty if there is no listener.
func (s *Server) URL() string { return s.url }

// Start opens klamm.http.listener, if there is one. ctx bounds only the opening.
func (s *Server) Start(ctx context.Context, static *config.Broker, host network.Network, log *slog.Logger) error {
	s.log = log
	socket, err := s.listen(ctx, static, host)
	if socket == nil {
		return err
	}
	bound, err := netip.ParseAddrPort(socket.Addr().String())
	if err != nil {
		return errors.Join(err, socket.Close())
	}
	name := bound.Addr().String()
	if bound.Addr().IsUnspecified() {
		name = "localhost"
	}
	s.url = "http://" + net.JoinHostPort(name, strconv.Itoa(int(bound.Port()))) + "/"

	ctx, s.cancel = context.WithCancel(context.Background())
	routes := s.routes(ctx, bound.Addr().IsLoopback())
	s.running.Go(func() { s.history.Record(ctx, s.Metadata) })
	s.running.Go(func() { s.serve(ctx, netutil.LimitListener(socket, maxConnections), routes) })
	return nil
}

// Close ends the listener and every connection, and waits.
func (s *Server) Close() {
	if s.cancel != nil {
		s.cancel()
	}
	s.running.Wait()
}

// listen returns nil if there is to be no listener. The default listener never
// keeps a broker from starting.
func (s *Server) listen(ctx context.Context, static *config.Broker, host network.Network) (socket net.Listener, err error) {
	address := static.HTTPListener
	if address == "" {
		return nil, nil
	}
	name, port, _ := net.SplitHostPort(address)
	// The Kafka listeners are not bound yet, so the kernel would not report the clash.
	if port != "0" && slices.ContainsFunc(static.Listeners, func(l config.Listener) bool { return strconv.Itoa(int(l.Port)) == port }) {
		err = errors.New("its port is also in listeners")
	} else {
		socket, err = host.Listen(ctx, address)
	}
	switch {
	case err == nil:
		return socket, nil
	case static.HTTPListenerIsDefault:
		if socket, err = host.Listen(ctx, net.JoinHostPort(name, "0")); err == nil {
			return socket, nil
		}
		s.log.Warn("running without metrics and the status page", "error", err)
		return nil, nil
	case errors.Is(err, syscall.EADDRINUSE):
		err = fmt.Errorf("the address is already in use; stop what uses port %s, or choose another", port)
	}
	return nil, fmt.Errorf("cannot listen on klamm.http.listener=%s: %w", address, err)
}

func (s *Server) serve(ctx context.Context, socket net.Listener, handler http.Handler) {
	server := &http.Server{
		Handler:        handler,
		ReadTimeout:    readTimeout,
		WriteTimeout:   writeTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				s.running.Add(1)
			case http.StateClosed:
				s.running.Done()
			default:
			}
		},
	}
	s.running.Go(func() {
		<-ctx.Done()
		server.Close()
	})
	if err := server.Serve(socket); ctx.Err() == nil {
		s.log.Error("klamm.http.listener has failed", "error", err)
	}
}
