package fetcher

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/backoff"
	"github.com/klamm-mq/klamm/internal/sys/stat"
	"github.com/klamm-mq/klamm/internal/sys/wake"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica/internal/fetchsession"
)

// InterruptAfter is how long a new partition waits for a fetch that the leader
// is delaying. Waiting for the response would hold up the first acks=all write
// after every election by up to replica.fetch.wait.max.ms.
const InterruptAfter = 10 * time.Millisecond

// firstBackoff is short because most errors between brokers are races with the
// controller's requests, which are over in milliseconds.
const firstBackoff = 5 * time.Millisecond

// scanInterval spaces out the steps that visit all of a fetcher's partitions,
// so that they take a fixed share of its time however many it has.
func scanInterval(partitions int) time.Duration {
	const perPartition = 25 * time.Microsecond
	return (time.Duration(partitions) * perPartition).Truncate(time.Millisecond)
}

// fetcher copies some partitions from one leader.
type fetcher struct {
	m        *Manager
	leader   int32
	id       int
	fetches  *stat.Rate // that were answered
	assigned int        // its partitions; belongs to the Manager's caller
	cancel   context.CancelFunc
	wake     wake.Signal
	// lastError is that of the latest fetch as a whole.
	lastError atomic.Pointer[error]
	reports   syncReports

	mu sync.Mutex
	// pending holds the assignments that the goroutine has yet to see. Nil
	// removes a partition.
	pending        map[topic.Partition]*Partition
	unmendable     map[*Partition]logstore.Damage
	interrupt      context.CancelCauseFunc // cancels the fetch in flight, if any
	interruptTimer *time.Timer             // runs once a new partition is waiting

	// The rest belongs to the goroutine.
	conn       *connection
	partitions map[topic.Partition]*Partition
	delayed    map[*Partition]time.Time // left out of requests until then
	nextScan   time.Time                // of delayed
	syncing    map[*Partition]time.Time // left out of requests since then, for an fsync
	session    sessionHandler
	// interrupted is set after an interrupted fetch. The next one is left to
	// finish, or a stream of new partitions would starve the old ones.
	interrupted bool
}

func (m *Manager) startFetcher(key Key) *fetcher {
	ctx, cancel := context.WithCancel(context.Background())
	f := &fetcher{
		m: m, leader: key.Leader, id: key.ID, fetches: stat.NewRate(), cancel: cancel, conn: newConnection(ctx),
		wake:       wake.NewSignal(),
		pending:    make(map[topic.Partition]*Partition),
		partitions: make(map[topic.Partition]*Partition),
		delayed:    make(map[*Partition]time.Time),
		syncing:    make(map[*Partition]time.Time),
		reports:    syncReports{ready: wake.NewSignal()},
	}
	f.restartSession()
	m.running.Go(func() { f.run(ctx) })
	m.running.Go(func() { f.runSyncReports(ctx) })
	return f
}

func (f *fetcher) add(p *Partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pending[p.id] = p
	f.assigned++
	f.wake.Send()
	// An interrupt closes the connection, and the next fetch is a full one. So
	// partitions that are added together share one, after the last of them.
	switch delay, interrupt := InterruptAfter+scanInterval(f.assigned), f.interrupt; {
	case f.interruptTimer != nil:
		f.interruptTimer.Reset(delay)
	case interrupt != nil:
		f.interruptTimer = time.AfterFunc(delay, func() { interrupt(errInterrupted) })
	}
}

func (f *fetcher) remove(id topic.Partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pending[id] = nil
	f.assigned--
}

func (f *fetcher) run(ctx context.Context) {
	defer func() { f.conn.close() }()
	var failures int
	var failingSince time.Time
	for ctx.Err() == nil {
		err := f.fetchOnce(ctx)
		f.interrupted = errors.Is(err, errInterrupted)
		if err == nil {
			failures, failingSince = 0, time.Time{}
			f.lastError.Store(nil)
			continue
		}
		if f.conn.greeted { // Otherwise no fetch has used the session, and restarting it visits every partition.
			f.restartSession()
		}
		f.conn.close()
		f.conn = newConnection(ctx)
		if f.interrupted {
			continue
		}
		f.lastError.Store(new(err))
		// A leader that shuts down cleanly is replaced within the second.
		if failures == 0 {
			failingSince = time.Now()
		} else if !failingSince.IsZero() && time.Since(failingSince) > time.Second {
			f.m.Logger.Warn("cannot fetch from a leader; trying again", "leader", f.leader, "partitions", len(f.partitions), "error", err)
			failingSince = time.Time{}
		}
		f.backoff().Wait(ctx, failures, f.wake)
		failures++
	}
}

// fetchOnce sends one Fetch and applies the response.
func (f *fetcher) fetchOnce(ctx context.Context) error {
	settings := f.m.Settings()
	wait, interrupt := settings.ReplicaFetchWaitMax, f.conn.cancel
	if f.interrupted {
		wait, interrupt = min(wait, InterruptAfter), nil
	}
	f.applyPending(interrupt)
	f.emptyUnmendable()
	wait = f.resumeDelayed(wait)
	if len(f.delayed) < len(f.partitions) {
		if err := f.greet(); err != nil {
			f.disableInterrupt()
			return err
		}
	}
	f.includeSyncReports()
	fetchWait := f.withholdUnsynced(wait)
	if len(f.delayed)+len(f.syncing) == len(f.partitions) {
		f.disableInterrupt()
		wake.On(ctx, f.wake, max(wait, time.Millisecond))
		return nil
	}

	if f.awaitsFirstResponse() {
		fetchWait = 0
	}
	req := f.fetchRequest(settings, fetchWait)
	response, err := f.send(req, wait+settings.ReplicaSocketTimeout)
	f.disableInterrupt()
	if err != nil {
		return err
	}
	f.fetches.Add(1)
	resp := response.(*kmsg.FetchResponse)
	if resp.ErrorCode != 0 {
		// A leader may evict a session at any time.
		f.restartSession()
		if fetchsession.IsFull(req) {
			return kerr.ErrorForCode(resp.ErrorCode)
		}
		return nil
	}
	f.session.id, f.session.epoch = resp.SessionID, fetchsession.NextEpoch(f.session.epoch)
	if resp.SessionID == 0 {
		f.restartSession() // the leader keeps no session
	}
	return f.processResponse(resp)
}

// awaitsFirstResponse reports whether the next request has a replica with a loss that has not
// heard from its leader. That request may admit it to the ISR, and so to an election, but
// only the response tells it that it has caught up.
func (f *fetcher) awaitsFirstResponse() bool {
	for _, p := range f.session.changes {
		if p != nil && !p.agrees && p.log.Info().Loss != 0 {
			return true
		}
	}
	return false
}

// backoff never waits for 0, which would spin.
func (f *fetcher) backoff() backoff.Exponential {
	return backoff.Exponential{First: firstBackoff, Max: max(f.m.Settings().ReplicaFetchBackoff, time.Millisecond)}
}

// applyPending takes in the partitions added and removed so far. Those added
// later call interrupt, unless it is nil.
func (f *fetcher) applyPending(interrupt context.CancelCauseFunc) {
	f.mu.Lock()
	pending := f.pending
	if len(pending) > 0 {
		f.pending = make(map[topic.Partition]*Partition)
	} else {
		pending = nil
	}
	f.interrupt = interrupt
	f.mu.Unlock()

	for id, p := range pending {
		delete(f.delayed, f.partitions[id])
		delete(f.syncing, f.partitions[id])
		delete(f.partitions, id)
		f.session.forget(id)
		if p != nil {
			f.partitions[id] = p
			f.schedule(p)
		}
	}
}

// disableInterrupt runs after each fetch. An interrupt that has already fired
// only costs a new session.
func (f *fetcher) disableInterrupt() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.interruptTimer != nil {
		f.interruptTimer.Stop()
	}
	f.interrupt, f.interruptTimer = nil, nil
}

// isFetching reports whether requests name a partition of this fetcher.
func (f *fetcher) isFetching(p *Partition) bool {
	_, delayed := f.delayed[p]
	return !delayed && !p.awaitsSync.Load()
}

// schedule puts a partition into the next request, or delays it if it must wait.
func (f *fetcher) schedule(p *Partition) {
	if !p.initialized {
		if err := p.truncateWithoutEpochs(); err != nil {
			f.handleError(p, err)
			return
		}
		p.initialized = true
	}
	if p.lastBatchDue {
		if _, err := p.checkLastBatch(p.leaderStart); err != nil {
			f.handleError(p, err)
			return
		}
	}
	if d := p.fetchDelay(); d > 0 {
		f.delayPartition(p, d)
		return
	}
	f.session.include(p)
}

// handleError backs a partition off. Errors are routine while leadership
// moves, so only one that lasts is logged.
func (f *fetcher) handleError(p *Partition, err error) {
	if p.failures == 0 {
		p.failingSince = time.Now()
	}
	if !p.logged && time.Since(p.failingSince) > f.m.Settings().ReplicaLagTimeMax/4 {
		p.logged = true
		f.m.Logger.Warn("cannot replicate a partition; trying again", "partition", p.id, "leader", f.leader, "error", err)
	}
	f.delayPartition(p, f.backoff().Delay(p.failures))
	p.failures++
	p.lastError.Store(new(err))
}

// delayPartition leaves a partition out of requests for d, so that its error or
// its throttle holds up no other.
func (f *fetcher) delayPartition(p *Partition, d time.Duration) {
	until := time.Now().Add(d)
	if scan := until.Add(scanInterval(len(f.delayed))); len(f.delayed) == 0 || scan.Before(f.nextScan) {
		f.nextScan = scan
	}
	f.delayed[p] = until
	f.session.forget(p.id)
}

// resumeDelayed schedules the partitions whose delay is over. It returns
// maxWait, shortened so that the fetch returns when the next delay ends.
func (f *fetcher) resumeDelayed(maxWait time.Duration) time.Duration {
	if len(f.delayed) == 0 {
		return maxWait
	}
	now := time.Now()
	if now.Before(f.nextScan) {
		return min(maxWait, f.nextScan.Sub(now))
	}
	for p, until := range f.delayed {
		if !until.After(now) {
			delete(f.delayed, p)
			f.schedule(p)
		}
	}
	for _, until := range f.delayed {
		maxWait = min(maxWait, max(until.Sub(now), scanInterval(len(f.delayed))))
	}
	f.nextScan = now.Add(maxWait)
	return maxWait
}
