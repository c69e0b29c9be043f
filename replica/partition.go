package replica

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica/internal/isr"
)

// partition is the local replica of one partition.
type partition struct {
	m        *Manager
	id       logstore.TopicPartition
	log      *logstore.Log
	settings atomic.Pointer[config.Topic]

	// roleMu is read-locked around each use of the log, so that no write lands
	// under a role that has ended. The fields below change under
	// Manager.control, role and mu together, so any one of them allows a read.
	roleMu     sync.RWMutex
	state      state
	role       metadata.Role // the latest that was applied
	leadership *leadership   // while leading
	tracker    *isr.Tracker  // while leading; its contents are under mu
	fetchState *follow       // while fetching

	mu       sync.Mutex
	watchers []*sessionEntry
	// progress is closed when something that a write waits for has moved.
	// It exists only while someone waits.
	progress chan struct{}
}

type state int

const (
	stopped state = iota
	leading
	following
	offline // its disk has failed
)

// leadership is an unbroken stretch of leadership, which may span several leader
// epochs. Within it the log only grows.
type leadership struct {
	// Set under partition.mu when the term ends.
	ended bool
	final logstore.Offsets
}

// replicaScope says which replicas may answer a request.
type replicaScope bool

const (
	leaderOnly replicaScope = true
	anyReplica replicaScope = false
)

// anyEpoch is how a request declines the leader epoch check.
const anyEpoch int32 = -1

// check says why the partition cannot serve a request made under leaderEpoch.
func (p *partition) check(leaderEpoch int32, scope replicaScope) error {
	switch {
	case p.state == offline:
		return apierr.New(kerr.KafkaStorageError, "the log directory of %s is offline", p.id)
	case leaderEpoch != anyEpoch && leaderEpoch < p.role.LeaderEpoch:
		return apierr.New(kerr.FencedLeaderEpoch, "%s is at leader epoch %d, past %d", p.id, p.role.LeaderEpoch, leaderEpoch)
	case leaderEpoch > p.role.LeaderEpoch:
		return apierr.New(kerr.UnknownLeaderEpoch, "%s is at leader epoch %d, not yet %d", p.id, p.role.LeaderEpoch, leaderEpoch)
	case p.state == stopped, p.state == following && scope == leaderOnly:
		return p.errNotLeader()
	}
	return nil
}

func (p *partition) errNotLeader() error {
	return apierr.New(kerr.NotLeaderForPartition, "broker %d does not lead %s", p.m.opts.BrokerID, p.id)
}

// changeRole runs change with the log at rest, then wakes everyone who waits.
func (p *partition) changeRole(change func()) {
	p.roleMu.Lock()
	defer p.roleMu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()

	change()
	if p.state != leading && p.leadership != nil {
		p.leadership.ended, p.leadership.final = true, p.log.Offsets()
		p.leadership, p.tracker = nil, nil
	}
	p.notifyLocked(roleChanged)
}

func (p *partition) configure(settings *config.Topic) {
	if before := p.settings.Swap(settings); before != nil && before != settings {
		p.notify(roleChanged)
	}
}

// change is a set of things that have happened to a partition.
type change uint8

const (
	logGrew change = 1 << iota
	logSynced
	committedGrew
	startMoved
	// roleChanged also covers the ISR and the settings.
	roleChanged
)

// notify is publish for a caller that does not hold mu.
func (p *partition) notify(what change) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.notifyLocked(what)
}

// notifyLocked moves a leader's high watermark as far as it may now go, and wakes
// the requests that care about it or about what.
func (p *partition) notifyLocked(what change) {
	if p.state == leading {
		view := p.view()
		if committed := p.tracker.HighWatermark(view); committed > view.HighWatermark && p.log.SetHighWatermark(committed) {
			what |= committedGrew
		}
	}
	if what == 0 {
		return
	}
	for _, entry := range p.watchers {
		entry.notify(what)
	}
	if what != logGrew {
		p.wakeDelayed()
	}
}

func (p *partition) wakeDelayed() {
	if p.progress != nil {
		close(p.progress)
		p.progress = nil
	}
}

func (p *partition) view() isr.View {
	offsets := p.log.Offsets()
	return isr.View{
		End:           offsets.Ackable,
		HighWatermark: offsets.HighWatermark,
		Now:           time.Now(),
		MaxLag:        p.m.settings.Load().ReplicaLagTimeMax,
		MinISR:        p.settings.Load().MinInSyncReplicas,
		Alive:         p.m.alive,
	}
}

// await returns once done, which runs under mu, reports true, or ctx ends.
func (p *partition) await(ctx context.Context, done func() bool) bool {
	for {
		p.mu.Lock()
		if done() {
			p.mu.Unlock()
			return true
		}
		if ctx.Err() != nil {
			p.mu.Unlock()
			return false
		}
		if p.progress == nil {
			p.progress = make(chan struct{})
		}
		progress := p.progress
		p.mu.Unlock()

		select {
		case <-progress:
		case <-ctx.Done():
		}
	}
}

// maybeShrinkISR proposes the ISR change that the passage of time calls for.
func (p *partition) maybeShrinkISR() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state != leading || len(p.tracker.Followers()) == 0 {
		return
	}
	view := p.view()
	p.submitAlterPartition(p.tracker.ProposeShrink(view))
	if p.dirFull() {
		p.submitAlterPartition(p.tracker.ProposeHandOver(view.Now))
	}
	// A follower outside the ISR may have died, and with it the need to wait
	// for its end offset or for its start offset.
	p.notifyLocked(0)
	p.wakeDelayed()
}
