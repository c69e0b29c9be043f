package transport

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// disconnectCheckInterval is how often long waits are checked for clients that have
// left, and what counts as long.
const disconnectCheckInterval = 3 * time.Second

var errDisconnected = errors.New("the client left while its request was waiting")

// stopwatch times a wait, for other goroutines to read.
type stopwatch struct {
	since atomic.Int64 // on the server's clock, or 0
}

func (w *stopwatch) start(s *Server, now time.Time) { w.since.Store(int64(now.Sub(s.began)) + 1) }
func (w *stopwatch) stop()                          { w.since.Store(0) }

func (w *stopwatch) elapsed(s *Server) time.Duration {
	if since := w.since.Load(); since != 0 {
		return time.Since(s.began) - time.Duration(since-1)
	}
	return 0
}

// stalledFor is how long the broker has been waiting on the client's behalf
// without getting anywhere.
func (c *Conn) stalledFor() time.Duration {
	return max(c.reading.elapsed(c.server), c.out.writing.elapsed(c.server), c.parked.elapsed(c.server))
}

// Park says that the request may now wait for as long as its client has asked.
// Until Unpark, the connection is closed if the client leaves, or if others
// need memory that it holds.
func (c *Conn) Park() { c.parked.start(c.server, time.Now()) }

// Unpark ends what Park began.
func (c *Conn) Unpark() { c.parked.stop() }

// Mute puts off the connection's next request. Responses still go out.
func (c *Conn) Mute(duration time.Duration) { c.mute = max(c.mute, duration) }

func (c *Conn) waitWhileMuted() error {
	duration, outcome := c.mute, error(nil)
	if idle := c.server.opts.IdleTimeout; idle > 0 && duration > idle {
		duration, outcome = idle, errIdle
	}
	c.mute = 0
	if err := c.flushBeforeWaiting(); err != nil {
		return err
	}
	timer := time.NewTimer(duration)
	defer timer.Stop()
	// A client that expects no responses may have left requests behind.
	select {
	case <-timer.C:
		return outcome
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	}
}

// reservation is the memory that serving one request takes, beyond its frame.
type reservation struct {
	bytes int64
	// charged is the part that was taken from the budget.
	charged int64
}

// Reserve is called before serving the request takes so many more bytes. They
// are given back when its response is sent. Beyond the connection's allowance,
// it may wait.
func (c *Conn) Reserve(bytes int64) (err error) {
	s := c.server
	c.reserved.bytes += bytes
	switch {
	case c.reserved.charged > 0:
		// Nothing waits for a budget while it holds a part of it.
		c.reserved.charged += bytes
		s.work.forceAcquire(c, bytes)
	case c.reserved.bytes+c.pipelinedBytes.Load() > 2*int64(s.opts.AllowanceBytes):
		if err = c.flushBeforeWaiting(); err == nil {
			c.reserved.charged, err = s.work.acquire(c, c.reserved.bytes)
		}
	}
	return err
}

// takeReservation leaves the caller to release the current request's claim.
func (c *Conn) takeReservation() reservation {
	taken := c.reserved
	c.reserved = reservation{}
	return taken
}

// closeDisconnected ends the parked requests of clients that have left, whose
// sockets nobody is reading.
func (s *Server) closeDisconnected() {
	ticker := time.NewTicker(disconnectCheckInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-ticker.C:
		}
		for _, c := range s.connsWhere(func(c *Conn) bool { return c.parked.elapsed(s) >= disconnectCheckInterval }) {
			if peerClosed(c.raw) {
				c.abort(errDisconnected)
			}
		}
	}
}
