// Package checker puts work on a cluster, remembers what its clients were told,
// and holds the cluster to that. It reaches brokers only by the wire protocol and
// the znodes only through a session, so one checker serves the simulation and real
// processes alike.
//
// Judge.mu and ledger.mu are never held across a request. Lock order: ledger.mu,
// then Judge.mu.
package checker

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/vfs"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Broker is where clients reach one broker.
type Broker struct {
	ID      int32
	Address string
}

// Options describe the cluster to be judged.
type Options struct {
	T testing.TB
	// Seed chooses the work.
	Seed uint64
	// Brokers are three or more, and run with Settings.
	Brokers []Broker
	// Dial connects the named client. The default is plain TCP.
	Dial func(ctx context.Context, client, address string) (net.Conn, error)
	// Store holds the cluster's znodes. The judge opens its own sessions, and only reads.
	Store znode.Store
	// Disks returns a broker's file system and log directories. Without it, files are not checked.
	Disks func(id int32) (vfs.FS, []string)
	// Patience is how long a healed cluster has for each step of progress. The default is 90 s.
	Patience time.Duration
	// Pace is a client's longest pause between two requests. The default is 400 ms.
	Pace time.Duration
	// AllWork runs every kind of work, where the seed would choose some.
	AllWork bool
}

// Settings returns the broker settings on which the work and its checks rely.
func Settings() map[string]string {
	return map[string]string{
		"auto.create.topics.enable":            "false",
		"offsets.topic.num.partitions":         "1",
		"transaction.state.log.num.partitions": "1",
		"group.min.session.timeout.ms":         "1000",
		"group.initial.rebalance.delay.ms":     "100",
		"log.cleaner.backoff.ms":               "3000",

		"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
		"transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
	}
}

// Judge is one run's checker. Call Prepare, then Work while faults are brought,
// then Audit once they have passed, and Close. Prepare, Audit and Eventually end
// the test if the cluster makes no progress, so they belong on its goroutine.
type Judge struct {
	opts   Options
	began  time.Time
	book   *ledger
	admin  *client
	chosen []workload

	mu       sync.Mutex
	story    []string
	tally    Tally
	failures int
	session  znode.Session
	clients  []*client
}

// Tally counts what a run has exercised, by kind.
type Tally map[string]int

// Add counts other in too.
func (t Tally) Add(other Tally) {
	for kind, n := range other {
		t[kind] += n
	}
}

// Missing returns the kinds of work that never succeeded. Runs in which one is
// missing prove nothing about it.
func (t Tally) Missing() []string {
	return slices.DeleteFunc(kindsOfWork(), func(kind string) bool { return t[kind] > 0 })
}

// New returns a judge that has not yet touched the cluster.
func New(opts Options) *Judge {
	if opts.Patience == 0 {
		opts.Patience = 90 * time.Second
	}
	if opts.Pace == 0 {
		opts.Pace = 400 * time.Millisecond
	}
	if opts.Dial == nil {
		opts.Dial = func(ctx context.Context, _, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	j := &Judge{opts: opts, began: time.Now(), tally: make(Tally)}
	j.book = newLedger(j)
	j.admin = j.newClient("admin")
	j.chosen = j.choose()
	return j
}

// Close hangs up.
func (j *Judge) Close() {
	j.mu.Lock()
	clients, session := j.clients, j.session
	j.mu.Unlock()
	for _, c := range clients {
		c.hangUp()
	}
	if session != nil {
		session.Close()
	}
}

// Note adds a line to the story.
func (j *Judge) Note(format string, args ...any) {
	line := fmt.Sprintf("%7.3fs %s", time.Since(j.began).Seconds(), fmt.Sprintf(format, args...))
	j.mu.Lock()
	defer j.mu.Unlock()
	j.story = append(j.story, strings.TrimSpace(line))
}

// Failf fails the test, and tells why in the story.
func (j *Judge) Failf(format string, args ...any) {
	j.opts.T.Helper()
	j.mu.Lock()
	j.failures++
	told := j.failures <= maxFailures
	j.mu.Unlock()
	if told {
		j.Note("FAILURE: "+format, args...)
		j.opts.T.Errorf("VIOLATION: "+format, args...)
	}
}

// maxFailures keeps the echoes of one fault from burying it.
const maxFailures = 8

// Eventually waits for check to pass.
func (j *Judge) Eventually(what string, check func() error) {
	j.opts.T.Helper()
	for began := time.Now(); ; time.Sleep(500 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(began) > j.opts.Patience {
			j.Failf("waited %v for %s: %v", j.opts.Patience, what, err)
			j.opts.T.FailNow()
		}
	}
}

// Story returns all that was noted, a line each.
func (j *Judge) Story() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Join(j.story, "\n")
}

// Forget drops the story so far.
func (j *Judge) Forget() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.story, j.clients = nil, nil
}

// Count adds n to the tally of a kind.
func (j *Judge) Count(kind string, n int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.tally[kind] += n
}

// Tally returns the counts so far.
func (j *Judge) Tally() Tally {
	j.mu.Lock()
	defer j.mu.Unlock()
	return maps.Clone(j.tally)
}

func pick[T comparable](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func within(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit)))
}

// Sleep reports whether ctx outlasted d.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-timer.C:
		return true
	}
}
