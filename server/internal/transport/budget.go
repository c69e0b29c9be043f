package transport

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/memlimit"
)

const (
	// While others wait for a budget, a holder that is stalled is evicted: its
	// connection is closed. The longer the queue, the shorter the grace period.
	maxEvictionGrace, minEvictionGrace = time.Second, 250 * time.Millisecond
	evictionInterval                   = 50 * time.Millisecond
)

var (
	errEvicted  = errors.New("it held memory that other clients were waiting for, and was not using it")
	errNoMemory = errors.New("no memory came free for its request within request.timeout.ms")
)

// budgetKind names one of a Server's budgets.
type budgetKind int

const (
	forFrames budgetKind = iota
	forHugeFrames
	forWork
	budgetKinds
)

// budget is a memory pool that connections share. It counts bytes, and allocates
// nothing. While there is enough for all, it takes no lock.
type budget struct {
	server   *Server
	kind     budgetKind
	capacity int64
	used     atomic.Int64
	// contended is set while anyone waits. A waiter sets it before it reads used, and
	// a holder reads it after it lowers used, so one of them sees the other.
	contended atomic.Bool

	mu      sync.Mutex
	waiters []*waiter // in order of arrival
	// next is granted first, even if a smaller request would fit sooner.
	next         *waiter
	preferActive bool // alternates; see nextWaiter
	evicting     bool
}

type waiter struct {
	conn    *Conn
	bytes   int64
	granted chan struct{}
}

// acquire waits for bytes, and returns the charge to release later. A request
// larger than the budget is charged most of it, so only one such runs at a time.
func (b *budget) acquire(c *Conn, bytes int64) (charge int64, err error) {
	charge = min(bytes, b.capacity/4*3)
	if b.contended.Load() || !b.tryAcquire(c, charge) {
		if err := b.await(b.enqueue(c, charge)); err != nil {
			return 0, err
		}
	}
	// What the last holder released may not have been garbage collected yet.
	memlimit.MakeRoom(bytes)
	return charge, nil
}

func (b *budget) await(w *waiter) (err error) {
	c := w.conn
	select {
	case <-w.granted:
		return nil
	case <-time.After(c.server.opts.StallTimeout):
		err = errNoMemory
	case <-c.ctx.Done():
		err = c.ctx.Err()
	}
	if !b.cancelWait(w) {
		b.release(c, w.bytes)
	}
	return err
}

// tryAcquire charges bytes to c, if that many are free.
func (b *budget) tryAcquire(c *Conn, bytes int64) bool {
	for {
		used := b.used.Load()
		if used+bytes > b.capacity {
			return false
		}
		if b.used.CompareAndSwap(used, used+bytes) {
			c.held[b.kind].Add(bytes)
			return true
		}
	}
}

func (b *budget) enqueue(c *Conn, charge int64) *waiter {
	b.mu.Lock()
	defer b.mu.Unlock()
	w := &waiter{c, charge, make(chan struct{})}
	b.waiters = append(b.waiters, w)
	b.contended.Store(true)
	b.grant()
	if !b.evicting {
		b.evicting = true
		time.AfterFunc(evictionInterval, b.evictStalled)
	}
	return w
}

// cancelWait reports whether w was still waiting.
func (b *budget) cancelWait(w *waiter) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	waiting := b.dequeue(w)
	b.grant()
	return waiting
}

func (b *budget) dequeue(w *waiter) bool {
	if b.next == w {
		b.next = nil
	}
	i := slices.Index(b.waiters, w)
	if i >= 0 {
		b.waiters = slices.Delete(b.waiters, i, i+1)
	}
	b.contended.Store(len(b.waiters) > 0)
	return i >= 0
}

// forceAcquire accounts for memory that is already in use. Beyond twice the
// budget, it evicts the holder that has been stalled longest, with no grace period.
func (b *budget) forceAcquire(c *Conn, bytes int64) {
	c.held[b.kind].Add(bytes)
	if b.used.Add(bytes) <= 2*b.capacity {
		return
	}
	// One at a time, so that two callers do not evict the same holder.
	b.mu.Lock()
	defer b.mu.Unlock()
	var slowest *Conn
	var longest time.Duration
	for _, holder := range b.holders() {
		if stalled := holder.stalledFor(); holder != c && stalled > longest && holder.ctx.Err() == nil {
			slowest, longest = holder, stalled
		}
	}
	if slowest != nil {
		slowest.abort(errEvicted)
	}
}

func (b *budget) release(c *Conn, charge int64) {
	if charge == 0 {
		return
	}
	c.held[b.kind].Add(-charge)
	b.used.Add(-charge)
	if b.contended.Load() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.grant()
	}
}

func (b *budget) holders() []*Conn {
	return b.server.connsWhere(func(c *Conn) bool { return c.held[b.kind].Load() > 0 })
}

func (b *budget) grant() {
	for len(b.waiters) > 0 {
		if b.next == nil {
			b.next = b.nextWaiter()
		}
		w := b.next
		if !b.tryAcquire(w.conn, w.bytes) {
			return
		}
		b.dequeue(w)
		close(w.granted)
	}
}

// nextWaiter alternates between two choices. One is the oldest waiter, so that
// nobody starves. The other is the connection with the most requests served, the
// newest among equals, so that many clients that never finish a request cannot
// block those that do.
func (b *budget) nextWaiter() *waiter {
	chosen := b.waiters[0]
	if b.preferActive = !b.preferActive; b.preferActive {
		for _, w := range b.waiters {
			if w.conn.served.Load() >= chosen.conn.served.Load() {
				chosen = w
			}
		}
	}
	return chosen
}

// evictStalled runs for as long as anyone waits.
func (b *budget) evictStalled() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.evicting = len(b.waiters) > 0; !b.evicting {
		return
	}
	grace := max(maxEvictionGrace/time.Duration(1+len(b.waiters)/16), minEvictionGrace)
	for _, holder := range b.holders() {
		if holder.stalledFor() >= grace {
			holder.abort(errEvicted)
		}
	}
	time.AfterFunc(evictionInterval, b.evictStalled)
}

// reservation is the memory that serving one request takes, beyond its frame.
type reservation struct {
	bytes int64
	// charged is the part that was taken from the budget.
	charged int64
}

// Reserve takes memory from the work budget for the current request, until its
// response is sent. It may wait, unless the request is within the connection's allowance.
func (c *Conn) Reserve(bytes int64) (err error) {
	s := c.server
	c.reserved.bytes += bytes
	switch {
	case c.reserved.charged > 0:
		// Waiting for a budget while holding part of it could deadlock.
		c.reserved.charged += bytes
		s.work.forceAcquire(c, bytes)
	case c.reserved.bytes+c.pipelinedBytes.Load() > 2*int64(s.opts.AllowanceBytes):
		if err = c.flushBeforeWaiting(); err == nil {
			c.reserved.charged, err = s.work.acquire(c, c.reserved.bytes)
		}
	}
	return err
}

// takeReservation leaves the caller to release the current request's reservation.
func (c *Conn) takeReservation() reservation {
	taken := c.reserved
	c.reserved = reservation{}
	return taken
}
