package transport

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// departureInterval is how often long waits are checked for clients that have
// left, and what counts as long.
const departureInterval = 3 * time.Second

var errLeft = errors.New("the client left while its request was waiting")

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
func (c *Conn) Mute(span time.Duration) { c.mute = max(c.mute, span) }

func (c *Conn) sitOutMute() error {
	span, outcome := c.mute, error(nil)
	if idle := c.server.opts.IdleTimeout; idle > 0 && span > idle {
		span, outcome = idle, errIdle
	}
	c.mute = 0
	if err := c.flushBeforeWaiting(); err != nil {
		return err
	}
	timer := time.NewTimer(span)
	defer timer.Stop()
	// A client that expects no responses may have left requests behind.
	select {
	case <-timer.C:
		return outcome
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	}
}

// claim is the memory that serving one request takes, beyond its frame.
type claim struct {
	bytes int64
	// charged is the part that was taken from the budget.
	charged int64
}

// Reserve is called before serving the request takes so many more bytes. They
// are given back when its response is sent. Beyond the connection's allowance,
// it may wait.
func (c *Conn) Reserve(bytes int64) (err error) {
	s := c.server
	c.claim.bytes += bytes
	switch {
	case c.claim.charged > 0:
		// Nothing waits for a budget while it holds a part of it.
		c.claim.charged += bytes
		s.work.overdraw(c, bytes)
	case c.claim.bytes+c.pipelinedBytes.Load() > 2*int64(s.opts.AllowanceBytes):
		if err = c.flushBeforeWaiting(); err == nil {
			c.claim.charged, err = s.work.acquire(c, c.claim.bytes)
		}
	}
	return err
}

// takeClaim leaves the caller to release the current request's claim.
func (c *Conn) takeClaim() claim {
	taken := c.claim
	c.claim = claim{}
	return taken
}

// noticeDepartures ends the parked requests of clients that have left, whose
// sockets nobody is reading.
func (s *Server) noticeDepartures() {
	ticker := time.NewTicker(departureInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-ticker.C:
		}
		for _, c := range s.connsWhere(func(c *Conn) bool { return c.parked.elapsed(s) >= departureInterval }) {
			if hungUp(c.raw) {
				c.abort(errLeft)
			}
		}
	}
}
