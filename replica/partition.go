package replica

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/due"
	"github.com/klamm-mq/klamm/internal/sys/tick"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica/internal/fetcher"
	"github.com/klamm-mq/klamm/replica/internal/fetchsession"
	"github.com/klamm-mq/klamm/replica/internal/isr"
)

// partition is the local replica of one partition.
type partition struct {
	m        *Manager
	id       topic.Partition
	log      *logstore.Log
	traffic  *topicCounters
	counters partitionCounters
	settings atomic.Pointer[config.Topic]
	// fetchState is set while a follower fetches. It changes under Manager.stateChangeMu.
	fetchState atomic.Pointer[fetcher.Partition]
	// lostRecords is set if an only replica has gone on without flushed records.
	lostRecords atomic.Pointer[error]

	// roleMu is read-locked while a request uses the log, so that nothing is
	// appended under a role that has ended. The fields below change under
	// Manager.stateChangeMu, roleMu and mu together, so any one allows a read.
	roleMu     sync.RWMutex
	state      state
	role       metadata.Role // the latest that was applied
	leadership *leadership   // while leading
	tracker    *isr.Tracker  // while leading; its contents are under mu
	// mayHaveLed is guarded by Manager.stateChangeMu alone.
	mayHaveLed bool
	checkMark  due.Mark // for Manager.toCheck

	mu            sync.Mutex
	watchers      fetchsession.Watchers
	leaderWatches []*LeaderWatch
	// progress is closed to wake the requests that poll it. It is nil while none waits.
	progress chan struct{}
}

type state int

const (
	stopped state = iota
	leading
	following
	offline // its log directory has failed
)

// leadership lasts from when this broker becomes the leader until it stops being
// the leader, and may span several leader epochs. Within it the log is never
// truncated, so delayed requests stay valid.
type leadership struct {
	began tick.Tick // see LeaderSince
	// start is the log end offset at its beginning. unclean says that it began with an unclean election.
	start   int64
	unclean bool

	// Set under partition.mu when it ends.
	ended bool
	final logstore.Offsets
}

// replicaScope says which replicas may answer a request.
type replicaScope bool

const (
	leaderOnly replicaScope = true
	anyReplica replicaScope = false
)

// anyEpoch is the leader epoch of a request that skips the leader epoch check.
const anyEpoch int32 = -1

// check says why the partition cannot serve a request made under leaderEpoch.
func (p *partition) check(leaderEpoch int32, scope replicaScope) error {
	switch {
	case p.state == offline:
		return apierr.New(kerr.KafkaStorageError, "the log directory of %s is offline", p.id)
	case leaderEpoch != anyEpoch && leaderEpoch < p.role.LeaderEpoch:
		return apierr.New(kerr.FencedLeaderEpoch, "%s is at leader epoch %d, which is newer than %d", p.id, p.role.LeaderEpoch, leaderEpoch)
	case leaderEpoch > p.role.LeaderEpoch:
		return apierr.New(kerr.UnknownLeaderEpoch, "%s is at leader epoch %d, which is older than %d", p.id, p.role.LeaderEpoch, leaderEpoch)
	case p.state == stopped, p.state == following && scope == leaderOnly:
		return p.errNotLeader()
	}
	return nil
}

func (p *partition) errNotLeader() error {
	return apierr.New(kerr.NotLeaderForPartition, "broker %d is not the leader of %s", p.m.opts.BrokerID, p.id)
}

// changeRole runs change while no request uses the log, and then wakes the
// delayed requests.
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

// InISR implements fetcher.Replica.
func (p *partition) InISR() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Contains(p.role.ISR, p.m.opts.BrokerID)
}
