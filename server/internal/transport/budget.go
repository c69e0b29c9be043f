package transport

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/internal/memlimit"
)

const (
	// While others wait for a budget, a holder that has kept the broker waiting
	// loses its connection: after longGrace, or sooner the longer the queue is.
	longGrace, shortGrace = time.Second, 250 * time.Millisecond
	evictionInterval      = 50 * time.Millisecond
)

var (
	errEvicted  = errors.New("it held memory that other clients were waiting for, and was not using it")
	errNoMemory = errors.New("no memory came free for its request within request.timeout.ms")
)

// budget shares out bytes of memory among connections. A client can hold some
// for as long as it likes only while nobody else needs it.
type budget struct {
	capacity int64
	used     atomic.Int64 // changes under mu

	mu      sync.Mutex
	holders map[*Conn]int64
	waiters []*waiter // in order of arrival
	// next is the waiter whose turn it is. Smaller ones do not pass it.
	next      *waiter
	bySenior  bool // how the next turn is given
	patrolled bool
}

type waiter struct {
	conn    *Conn
	bytes   int64
	granted chan struct{}
}

func newBudget(capacity int64) *budget {
	return &budget{capacity: capacity, holders: make(map[*Conn]int64)}
}

// acquire waits for bytes, and returns the charge to release later. A need
// beyond the budget is met by taking most of it, so only one is met at a time.
func (b *budget) acquire(c *Conn, bytes int64) (charge int64, err error) {
	charge = min(bytes, b.capacity/4*3)
	w := b.takeOrQueue(c, charge)
	if w != nil {
		if err := b.await(w); err != nil {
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
	if !b.withdraw(w) {
		b.release(c, w.bytes)
	}
	return err
}

func (b *budget) takeOrQueue(c *Conn, charge int64) *waiter {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiters) == 0 && b.used.Load()+charge <= b.capacity {
		b.charge(c, charge)
		return nil
	}
	w := &waiter{c, charge, make(chan struct{})}
	b.waiters = append(b.waiters, w)
	b.grant()
	if !b.patrolled {
		b.patrolled = true
		time.AfterFunc(evictionInterval, b.patrol)
	}
	return w
}

// withdraw reports whether w was still waiting.
func (b *budget) withdraw(w *waiter) bool {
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
	return i >= 0
}

// overdraw accounts for memory that is already in use. Past twice the budget,
// the holders that have kept the broker waiting longest get no grace.
func (b *budget) overdraw(c *Conn, bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.charge(c, bytes)
	if b.used.Load() <= 2*b.capacity {
		return
	}
	var slowest *Conn
	var longest time.Duration
	for holder := range b.holders {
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
	b.mu.Lock()
	defer b.mu.Unlock()
	b.charge(c, -charge)
	b.grant()
}

func (b *budget) charge(c *Conn, bytes int64) {
	b.used.Add(bytes)
	if b.holders[c] += bytes; b.holders[c] == 0 {
		delete(b.holders, c)
	}
}

func (b *budget) grant() {
	for len(b.waiters) > 0 {
		if b.next == nil {
			b.next = b.choose()
		}
		w := b.next
		if b.used.Load()+w.bytes > b.capacity {
			return
		}
		b.dequeue(w)
		b.charge(w.conn, w.bytes)
		close(w.granted)
	}
}

// choose gives every other turn to whoever has waited longest, so that nobody
// starves. The rest go to the connection that has had the most requests served,
// or else to the newest, so that a crowd that never finishes one is passed.
func (b *budget) choose() *waiter {
	chosen := b.waiters[0]
	if b.bySenior = !b.bySenior; b.bySenior {
		for _, w := range b.waiters {
			if w.conn.served.Load() >= chosen.conn.served.Load() {
				chosen = w
			}
		}
	}
	return chosen
}

// patrol runs for as long as anyone waits.
func (b *budget) patrol() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.patrolled = len(b.waiters) > 0; !b.patrolled {
		return
	}
	grace := max(longGrace/time.Duration(1+len(b.waiters)/16), shortGrace)
	for holder := range b.holders {
		if holder.stalledFor() >= grace {
			holder.abort(errEvicted)
		}
	}
	time.AfterFunc(evictionInterval, b.patrol)
}
