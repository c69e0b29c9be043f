package transport

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/internal/coordinator/late"
	"github.com/klamm-mq/klamm/internal/kafka/feature"
	"github.com/klamm-mq/klamm/internal/observe/metrics"
	"github.com/klamm-mq/klamm/internal/observe/top"
	"github.com/klamm-mq/klamm/internal/sys/tick"
)

// Anonymous is the principal of a client that has not authenticated.
const Anonymous = "User:ANONYMOUS"

// Conn is one client's connection. Only its handler may call its methods.
type Conn struct {
	// Listener names the listener that accepted the connection.
	Listener string
	// From is the client's address.
	From netip.Addr
	// Principal is the authenticated client, as "User:name".
	Principal string
	// TokenLogin means that the client logged in with a delegation token, which Principal owns.
	TokenLogin bool
	// Number is higher for a connection that was accepted later.
	Number uint64
	// Timing tells the coordinators whether the present request may have been delayed.
	// It is also in the handler's context.
	Timing *late.Conn
	// Advertised is the feature levels at which ApiVersions was last answered, or nil.
	Advertised *feature.Finalized
	// Traffic is counted for "klamm top".
	Traffic top.Connection

	server   *Server
	listener *listener
	raw      net.Conn // beneath TLS
	socket   net.Conn
	handle   Handler
	ctx      context.Context
	abort    context.CancelCauseFunc
	in       input
	reserved reservation
	mute     time.Duration

	// These are read by other goroutines, to decide who gets memory.
	served          atomic.Int64
	pipelinedBytes  atomic.Int64
	held            [budgetKinds]atomic.Int64
	reading, parked stopwatch

	// These are read by StopAccepting. To a client, ApiVersions is a part of connecting, and no answer.
	acceptedAt time.Time
	answered   atomic.Bool

	// These are read for Stats. key is the API of the latest request.
	key      atomic.Int32
	software atomic.Pointer[metrics.Software]

	// out belongs to the sender goroutine while pending is above zero, and
	// otherwise to the goroutine that reads.
	out     Output
	queue   chan queued
	pending atomic.Int32
	drained sync.WaitGroup
	sender  sync.WaitGroup
}

func newConn(s *Server, l *listener, from netip.Addr, socket net.Conn) *Conn {
	c := &Conn{Listener: l.name, listener: l, From: from, Principal: Anonymous, server: s, raw: socket, socket: socket}
	c.out.conn = c
	c.in.lastRead = tick.Now()
	c.Timing = &late.Conn{Opened: c.in.lastRead, Closed: func() bool { return peerClosed(socket) }}
	c.ctx, c.abort = context.WithCancelCause(late.NewContext(s.ctx, c.Timing))
	return c
}

// serve returns the reason why the connection ended.
func (c *Conn) serve() error {
	context.AfterFunc(c.ctx, func() { c.raw.Close() })
	socket, handle, err := c.server.opts.Authenticate(c.ctx, c, c.socket)
	c.listener.countAuthentication(err)
	if err == nil {
		c.socket, c.handle = socket, handle
		err = c.handleFrames()
	}
	// What came before a bad frame, or before a half-close, is still answered.
	c.drained.Wait()
	_ = c.out.Flush() // err is the one to report
	c.socket.Close()  // sends the TLS close alert
	c.abort(err)
	if c.queue != nil {
		close(c.queue)
		c.sender.Wait()
	}
	c.in.release()
	return context.Cause(c.ctx)
}

func (c *Conn) handleFrames() error {
	for {
		frame, err := c.nextFrame()
		if err != nil {
			return err
		}
		c.key.Store(int32(binary.BigEndian.Uint16(frame.bytes)))
		err = c.handle(c.ctx, c, frame.bytes)
		c.server.work.release(c, c.takeReservation().charged)
		frame.release(c)
		c.served.Add(1)
		if err == nil && c.mute > 0 {
			err = c.waitWhileMuted()
		}
		if err != nil {
			return err
		}
	}
}
