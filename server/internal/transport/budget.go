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
	// While others wait for a budget, a holder that has kept the broker waiting
	// loses its connection: after maxEvictionGrace, or sooner the longer the queue is.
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

// budget shares out bytes of memory among connections. A client can hold some
// for as long as it likes only while nobody else needs it. While there is enough
// for all, it takes no lock.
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
	// next is the waiter whose turn it is. Smaller ones do not pass it.
	next         *waiter
	preferActive bool // how the next turn is given
	evicting     bool
}

type waiter struct {
	conn    *Conn
	bytes   int64
	granted chan struct{}
}

// acquire waits for bytes, and returns the charge to release later. A need
// beyond the budget is met by taking most of it, so only one is met at a time.
func (b *budget) acquire(c *Conn, bytes int64) (charge int64, err error) {
	charge = min(bytes, b.capacity/4*3)
	if b.contended.Load() || !b.tryAcquire(c, charge) {
		if err := b.await(b.enqueue(c, charge)); err != nil {
			return 0, err
		}
	}
	// What the last holder gave back may not have been collected yet.
	memlimit.MakeRoom(bytes)
	return charge, nil
}

func (b *budget) await(w *waiter) (err error) {
	c := w.conn
	timeout := time.NewTimer(c.server.opts.StallTimeout)
	defer timeout.Stop()
	select {
	case <-w.granted:
		return nil
	case <-timeout.C:
		err = errNoMemory
	case <-c.ctx.Done():
		err = c.ctx.Err()
	}
	if !b.cancelWait(w) {
		b.release(c, w.bytes)
	}
	return err
}

// tryAcquire charges bytes to c, if so many are free.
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

// forceAcquire accounts for memory that is already in use. Past twice the budget,
// the holders that have kept the broker waiting longest get no grace.
func (b *budget) forceAcquire(c *Conn, bytes int64) {
	c.held[b.kind].Add(bytes)
	if b.used.Add(bytes) <= 2*b.capacity {
		return
	}
	// One at a time, so that two do not choose the same holder.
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

// nextWaiter gives every other turn to whoever has waited longest, so that nobody
// starves. The rest go to the connection that has had the most requests served,
// or else to the newest, so that a crowd that never finishes one is passed.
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
