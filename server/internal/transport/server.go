// Package transport owns client connections: it accepts them, cuts their bytes
// into frames within a memory budget, and sends responses in request order.
// What a frame means is its handler's business.
//
// A connection has one goroutine, which reads and handles. A second one starts
// when a response first has to wait, and then sends while the first reads on.
// Server.mu is taken when a connection opens or closes, and batcher.mu for
// each TLS record. Both are leaf locks.
package transport

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"
)

// Handler serves one frame, given without its length prefix and valid only
// during the call. An error closes the connection.
type Handler func(ctx context.Context, conn *Conn, frame []byte) error

// Options are what NewServer needs.
type Options struct {
	Handle Handler
	// Secure, if set, has each new connection to itself before any frame is
	// read. It returns the socket and the handler to use from then on.
	Secure func(ctx context.Context, conn *Conn, socket net.Conn) (net.Conn, Handler, error)
	// MaxAnyFrameBytes refuses a frame by its length alone.
	MaxAnyFrameBytes int
	// MaxFrameBytes bounds a request of the given API. Zero refuses the API.
	MaxFrameBytes func(key int16) int
	// BudgetBytes is shared by all the frames too large for their connection's
	// own buffer.
	BudgetBytes int64
	// PipelineDepth bounds the responses that one connection may have waiting.
	PipelineDepth int
	// A connection is closed when it makes no progress for IdleTimeout, or for
	// StallTimeout in the middle of a frame.
	IdleTimeout, StallTimeout time.Duration
	// Admit is asked about each new connection, with the numbers already open.
	Admit  func(listener string, from netip.Addr, open, openFromAddr int) error
	Logger *slog.Logger
}

// Server serves any number of listeners.
type Server struct {
	opts   Options
	budget *semaphore.Weighted

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu       sync.Mutex
	open     int
	openFrom map[netip.Addr]int
}

// NewServer returns a Server with no listener yet.
func NewServer(opts Options) *Server {
	s := &Server{opts: opts, budget: semaphore.NewWeighted(opts.BudgetBytes), openFrom: make(map[netip.Addr]int)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Serve accepts from listener in the background, and closes it at Close.
// Each socket passes through prepare first.
func (s *Server) Serve(name string, listener net.Listener, prepare func(net.Conn)) {
	s.workers.Go(func() {
		<-s.ctx.Done()
		listener.Close()
	})
	s.workers.Go(func() {
		for {
			socket, err := listener.Accept()
			if err == nil {
				prepare(socket)
				s.start(name, socket)
			} else if !s.recoverFrom(name, err) {
				return
			}
		}
	})
}

// acceptPause is the wait for descriptors to come free.
const acceptPause = time.Second

func (s *Server) recoverFrom(listener string, err error) bool {
	if errors.Is(err, net.ErrClosed) || s.ctx.Err() != nil {
		return false
	}
	s.opts.Logger.Error("cannot accept a connection", "listener", listener, "error", err)
	select {
	case <-s.ctx.Done():
		return false
	case <-time.After(acceptPause):
		return true
	}
}

// Close ends every connection and the context of every handler, and waits.
func (s *Server) Close() {
	s.cancel()
	s.workers.Wait()
}

func (s *Server) start(listener string, socket net.Conn) {
	peer, _ := netip.ParseAddrPort(socket.RemoteAddr().String())
	from := peer.Addr().Unmap()
	if err := s.admit(listener, from); err != nil {
		s.opts.Logger.Warn("refused a connection", "client", peer, "error", err)
		socket.Close()
		return
	}
	s.workers.Go(func() {
		defer s.leave(from)
		if err := newConn(s, listener, from, socket).serve(); !isDeparture(err) && s.ctx.Err() == nil {
			s.opts.Logger.Warn("closed a connection", "client", peer, "error", err)
		}
	})
}

func (s *Server) admit(listener string, from netip.Addr) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.opts.Admit(listener, from, s.open, s.openFrom[from]); err != nil {
		return err
	}
	s.open++
	s.openFrom[from]++
	return nil
}

func (s *Server) leave(from netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open--
	if s.openFrom[from]--; s.openFrom[from] == 0 {
		delete(s.openFrom, from)
	}
}

// isDeparture tells the ordinary ends of a connection from those worth a line
// in the log.
func isDeparture(err error) bool {
	for _, ordinary := range []error{io.EOF, errIdle, net.ErrClosed, io.ErrClosedPipe, syscall.ECONNRESET, syscall.EPIPE} {
		if errors.Is(err, ordinary) {
			return true
		}
	}
	return false
}
