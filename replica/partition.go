package replica

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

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

	// role is read-locked around each use of the log, so that no write lands
	// under a role that has ended. The fields below change under
	// Manager.control, role and mu together, so any one of them allows a read.
	role        sync.RWMutex
	state       state
	leader      int32
	leaderEpoch int32
	topicID     logstore.TopicID // as the controller named it; may be zero
	term        *term            // while leading
	tracker     *isr.Tracker     // while leading; its contents are under mu
	adding      int              // while leading: the replicas that a reassignment adds
	following   *follow          // while fetching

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

// term is an unbroken stretch of leadership, which may span several leader
// epochs. Within it the log only grows.
type term struct {
	// Set under partition.mu when the term ends.
	over  bool
	final logstore.Offsets
}

// audience says which replicas may answer a request.
type audience bool

const (
	leaderOnly audience = true
	anyReplica audience = false
)

// anyEpoch is how a request declines the leader epoch check.
const anyEpoch int32 = -1

// check says why the partition cannot serve a request made under leaderEpoch.
func (p *partition) check(leaderEpoch int32, who audience) error {
	switch {
	case p.state == offline:
		return apierr.New(kerr.KafkaStorageError, "the log directory of %s is offline", p.id)
	case leaderEpoch != anyEpoch && leaderEpoch < p.leaderEpoch:
		return apierr.New(kerr.FencedLeaderEpoch, "%s is at leader epoch %d, past %d", p.id, p.leaderEpoch, leaderEpoch)
	case leaderEpoch > p.leaderEpoch:
		return apierr.New(kerr.UnknownLeaderEpoch, "%s is at leader epoch %d, not yet %d", p.id, p.leaderEpoch, leaderEpoch)
	case p.state == stopped, p.state == following && who == leaderOnly:
		return p.errNotLeader()
	}
	return nil
}

func (p *partition) errNotLeader() error {
	return apierr.New(kerr.NotLeaderForPartition, "broker %d does not lead %s", p.m.opts.BrokerID, p.id)
}

// changeRole runs change with the log at rest, then wakes everyone who waits.
func (p *partition) changeRole(change func()) {
	p.role.Lock()
	defer p.role.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()

	change()
	if p.state != leading && p.term != nil {
		p.term.over, p.term.final = true, p.log.Offsets()
		p.term, p.tracker = nil, nil
	}
	p.publish(roleChanged)
}

func (p *partition) configure(settings *config.Topic) {
	if before := p.settings.Swap(settings); before != nil && before != settings {
		p.announce(roleChanged)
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

// announce is publish for a caller that does not hold mu.
func (p *partition) announce(what change) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.publish(what)
}

// publish moves a leader's high watermark as far as it may now go, and wakes
// the requests that care about it or about what.
func (p *partition) publish(what change) {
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
		p.wakeWriters()
	}
}

func (p *partition) wakeWriters() {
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

// review proposes the ISR change that the passage of time calls for.
func (p *partition) review() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state != leading || len(p.tracker.Followers()) == 0 {
		return
	}
	view := p.view()
	p.submit(p.tracker.ProposeShrink(view))
	if p.diskFull() {
		p.submit(p.tracker.ProposeHandOver(view.Now))
	}
	// A follower outside the ISR may have died, and with it the need to wait
	// for its end offset or for its start offset.
	p.publish(0)
	p.wakeWriters()
}
