package replica

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica/internal/fetcher"
	"github.com/klamm-mq/klamm/replica/internal/fetchsession"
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

	mu sync.Mutex
	// fetchState is set while a follower fetches. Either mu or
	// Manager.stateChangeMu allows a read.
	fetchState *fetcher.Partition
	watchers   fetchsession.Watchers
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
	p.notifyLocked(fetchsession.StateChanged)
}

func (p *partition) configure(settings *config.Topic) {
	if before := p.settings.Swap(settings); before != nil && before != settings {
		p.Notify(fetchsession.StateChanged)
	}
}

// FollowerThrottled implements fetcher.Replica.
func (p *partition) FollowerThrottled() bool {
	return p.settings.Load().FollowerThrottled.Contains(p.id.Index, p.m.opts.BrokerID)
}

func (p *partition) maybeAdvanceHighWatermark() bool {
	view := p.view()
	highWatermark := p.tracker.HighWatermark(view)
	return highWatermark > view.HighWatermark && p.log.SetHighWatermark(highWatermark)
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

// maybeShrinkISR proposes the ISR change that the passage of time calls for.
func (p *partition) maybeShrinkISR() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state != leading || len(p.tracker.Followers()) == 0 {
		return
	}
	view := p.view()
	p.submitAlterPartition(p.tracker.ProposeShrink(view))
	if p.log.DirState() == logstore.DirFull {
		p.submitAlterPartition(p.tracker.ProposeHandOver(view.Now))
	}
	// A follower outside the ISR may have died, and with it the need to wait
	// for its end offset or for its start offset.
	p.notifyLocked(0)
	p.wakeDelayed()
}
