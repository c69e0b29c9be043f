package replica

import (
	"context"
	"errors"
	"hash/crc32"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/logstore"
)

// interruptAfter is how long a new partition waits behind a fetch that is
// parked at the leader. Waiting that fetch out would delay the first acks=all
// write after every election by up to replica.fetch.wait.max.ms.
const interruptAfter = 10 * time.Millisecond

// pacePerPartition spaces out the steps that visit all of a fetcher's partitions,
// so that they take a fixed share of its time however many it has.
const pacePerPartition = 25 * time.Microsecond

func paceFor(partitions int) time.Duration {
	return (time.Duration(partitions) * pacePerPartition).Truncate(time.Millisecond)
}

type fetcherKey struct {
	leader int32
	lane   int
}

// fetcher copies some partitions from one leader, over one connection.
type fetcher struct {
	m      *Manager
	leader int32
	stop   context.CancelFunc
	wake   chan struct{}
	// lastError is that of the latest round, which concerns every partition.
	lastError atomic.Pointer[error]

	mu sync.Mutex
	// incoming holds the assignments that the goroutine has yet to see. Nil
	// removes a partition.
	incoming  map[logstore.TopicPartition]*follow
	assigned  int
	interrupt context.CancelCauseFunc // of the fetch under way, if any
	countdown *time.Timer             // to that interrupt, once a partition waits

	// The rest belongs to the goroutine.
	line    *line
	follows map[logstore.TopicPartition]*follow
	resting map[*follow]time.Time // left out of requests until then
	// nextReview is when resting is next looked through.
	nextReview time.Time
	session    leaderSession
	// interrupted says that the last round was. The next one then runs to its
	// end, or a stream of new partitions would starve the old ones.
	interrupted bool
}

// fetcherFor needs Manager.control.
func (m *Manager) fetcherFor(leader int32, id logstore.TopicPartition) *fetcher {
	spread := int(crc32.ChecksumIEEE([]byte(id.Topic))>>1) + int(id.Index)
	key := fetcherKey{leader, spread % max(m.settings.Load().NumReplicaFetchers, 1)}
	if f, ok := m.fetchers[key]; ok {
		return f
	}
	ctx, stop := context.WithCancel(m.ctx)
	f := &fetcher{
		m: m, leader: leader, stop: stop,
		wake:     make(chan struct{}, 1),
		incoming: make(map[logstore.TopicPartition]*follow),
		follows:  make(map[logstore.TopicPartition]*follow),
		resting:  make(map[*follow]time.Time),
	}
	f.session.restart(nil)
	m.fetchers[key] = f
	m.workers.Go(func() { f.run(ctx) })
	return f
}

// shutdownIdleFetchers needs Manager.control.
func (m *Manager) shutdownIdleFetchers() {
	for key, f := range m.fetchers {
		f.mu.Lock()
		idle := f.assigned == 0
		f.mu.Unlock()
		if idle {
			f.stop()
			delete(m.fetchers, key)
		}
	}
}

// add starts to follow p under its present leader epoch.
func (f *fetcher) add(p *partition, inISR bool) *follow {
	w := &follow{partition: p, fetcher: f, leaderEpoch: p.role.LeaderEpoch, topicID: p.role.TopicID}
	if w.inISR.Store(inISR); inISR {
		w.tail.stage = tailTrusted
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.incoming[p.id] = w
	f.assigned++
	signal(f.wake)
	// The session is lost with the connection, and the next one names every partition.
	// So wait for the last of the partitions that come together.
	switch delay, interrupt := interruptAfter+paceFor(f.assigned), f.interrupt; {
	case f.countdown != nil:
		f.countdown.Reset(delay)
	case interrupt != nil:
		f.countdown = time.AfterFunc(delay, func() { interrupt(errInterrupted) })
	}
	return w
}

// remove does not wait for the goroutine: a response that is on its way finds
// that its follow is no longer the partition's, and is dropped.
func (f *fetcher) remove(id logstore.TopicPartition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.incoming[id] = nil
	f.assigned--
}

func (f *fetcher) run(ctx context.Context) {
	defer f.disconnect()
	var failures int
	var failingSince time.Time
	for ctx.Err() == nil {
		err := f.round(ctx)
		f.interrupted = errors.Is(err, errInterrupted)
		if err == nil {
			failures, failingSince = 0, time.Time{}
			f.lastError.Store(nil)
			continue
		}
		f.disconnect()
		f.session.restart(f.active())
		if f.interrupted {
			continue
		}
		f.lastError.Store(new(err))
		limit := f.m.settings.Load().ReplicaFetchBackoff
		// A leader that stops cleanly is replaced before this comes to pass.
		if failures == 0 {
			failingSince = time.Now()
		} else if !failingSince.IsZero() && time.Since(failingSince) > time.Second {
			f.m.log.Warn("cannot fetch from a leader; trying again", "leader", f.leader, "partitions", len(f.follows), "error", err)
			failingSince = time.Time{}
		}
		f.idle(ctx, retryDelay(failures, limit))
		failures++
	}
}

// round sends one Fetch and stores what it brings.
func (f *fetcher) round(ctx context.Context) error {
	settings := f.m.settings.Load()
	if f.line == nil {
		f.line = newLine(ctx)
	}
	wait, interrupt := settings.ReplicaFetchWaitMax, f.line.cut
	if f.interrupted {
		wait, interrupt = min(wait, interruptAfter), nil
	}
	f.absorb(interrupt)
	wait = f.endRests(wait)
	if len(f.resting) == len(f.follows) {
		f.forbidInterrupt()
		f.idle(ctx, max(wait, time.Millisecond))
		return nil
	}

	req := f.session.request(f, settings, wait)
	answer, err := f.send(req, wait+settings.ReplicaSocketTimeout)
	f.forbidInterrupt()
	if err != nil {
		return err
	}
	resp := answer.(*kmsg.FetchResponse)
	if resp.ErrorCode != 0 {
		// Leaders evict sessions as they please.
		f.session.restart(f.active())
		if isFullFetch(req) {
			return kerr.ErrorForCode(resp.ErrorCode)
		}
		return nil
	}
	if !f.session.advance(resp.SessionID) {
		f.session.restart(f.active())
	}
	return f.store(ctx, resp, settings)
}

// idle waits for d, or for a new assignment.
func (f *fetcher) idle(ctx context.Context, d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-f.wake:
	case <-timer.C:
	}
}

// absorb takes over the new assignments, and lets later ones call interrupt, unless it is nil.
func (f *fetcher) absorb(interrupt context.CancelCauseFunc) {
	f.mu.Lock()
	incoming := f.incoming
	if len(incoming) > 0 {
		f.incoming = make(map[logstore.TopicPartition]*follow)
	} else {
		incoming = nil
	}
	f.interrupt = interrupt
	f.mu.Unlock()

	for id, w := range incoming {
		delete(f.resting, f.follows[id])
		delete(f.follows, id)
		f.session.forget(id)
		if w != nil {
			f.follows[id] = w
			f.begin(w)
		}
	}
}

// forbidInterrupt follows a fetch. One that slips through only costs a new session.
func (f *fetcher) forbidInterrupt() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.countdown != nil {
		f.countdown.Stop()
	}
	f.interrupt, f.countdown = nil, nil
}

// rest leaves a partition out of requests for d, so that its trouble or its
// throttle holds up no other.
func (f *fetcher) rest(w *follow, d time.Duration) {
	until := time.Now().Add(d)
	if soonest := until.Add(paceFor(len(f.resting))); len(f.resting) == 0 || soonest.Before(f.nextReview) {
		f.nextReview = soonest
	}
	f.resting[w] = until
	f.session.forget(w.partition.id)
}

// endRests returns how long a fetch may be parked before the next rest ends.
func (f *fetcher) endRests(limit time.Duration) time.Duration {
	if len(f.resting) == 0 {
		return limit
	}
	now := time.Now()
	if now.Before(f.nextReview) {
		return min(limit, f.nextReview.Sub(now))
	}
	for w, until := range f.resting {
		if !until.After(now) {
			delete(f.resting, w)
			f.begin(w)
		}
	}
	for _, until := range f.resting {
		limit = min(limit, max(until.Sub(now), paceFor(len(f.resting))))
	}
	f.nextReview = now.Add(limit)
	return limit
}

// active lists the partitions that are not resting.
func (f *fetcher) active() []*follow {
	active := make([]*follow, 0, len(f.follows))
	for _, w := range f.follows {
		if _, resting := f.resting[w]; !resting {
			active = append(active, w)
		}
	}
	return active
}
