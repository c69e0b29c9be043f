package core

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// UnknownEpoch stands for a broker epoch that the sender does not know.
const UnknownEpoch int64 = -1

// Broker is one life of a broker.
type Broker struct {
	ID int32
	// Epoch is the transaction that registered it, and rises with each life.
	Epoch int64
	znode.Registration
}

type broker struct {
	Broker
	stopping bool
	// away hides a bounced broker while its former life is wound up.
	away bool
	// failed has its replicas that are on a failed log directory.
	failed map[topic.Partition]bool
}

func (s *State) registered(id int32) *broker {
	if b := s.brokers[id]; b != nil && !b.away {
		return b
	}
	return nil
}

// Broker returns the present life of a live broker.
func (s *State) Broker(id int32) (Broker, bool) {
	if b := s.brokers[id]; b != nil {
		return b.Broker, true
	}
	return Broker{}, false
}

func (s *State) roster() []Broker {
	roster := make([]Broker, 0, len(s.brokers))
	for _, id := range slices.Sorted(maps.Keys(s.brokers)) {
		roster = append(roster, s.brokers[id].Broker)
	}
	return roster
}

// SetBrokers says which brokers are registered now.
func (s *State) SetBrokers(live []Broker) {
	if s.register(live) {
		s.reconcileAll()
	}
}

// register reports whether a broker came, went or bounced.
func (s *State) register(live []Broker) (changed bool) {
	gone := maps.Clone(s.brokers)
	for _, now := range live {
		known := gone[now.ID]
		delete(gone, now.ID)
		switch {
		case known == nil:
			s.Log.Info("broker joined", "id", now.ID, "epoch", now.Epoch)
		case known.Epoch != now.Epoch:
			s.Log.Info("broker restarted", "id", now.ID, "epoch", now.Epoch)
			s.bounced[now.ID] = true
		default:
			if known.Rack != now.Rack || !slices.Equal(known.Endpoints, now.Endpoints) {
				known.Broker, s.pending.rosterChanged = now, true
			}
			continue
		}
		s.brokers[now.ID] = &broker{Broker: now, failed: map[topic.Partition]bool{}}
		s.everSeen[now.ID], changed = true, true
		s.greet(now.ID)
	}
	for id := range gone {
		s.Log.Info("broker left", "id", id)
		delete(s.brokers, id)
		s.pending.rosterChanged, changed = true, true
	}
	return changed
}

// greet has a broker told about the whole cluster.
func (s *State) greet(id int32) {
	if s.pending.strangers == nil {
		s.pending.strangers = map[int32]bool{}
	}
	s.pending.strangers[id], s.pending.rosterChanged = true, true
}

// reconcileAll treats a bounced broker as dead and then as new: it may have
// lost records, so it keeps no leadership or place in an ISR that another can take.
func (s *State) reconcileAll() {
	passes := []bool{false}
	if len(s.bounced) > 0 {
		passes = []bool{true, false}
	}
	for _, away := range passes {
		for id, b := range s.brokers {
			b.away = away && s.bounced[id]
		}
		for p := range s.allPartitions {
			s.reconcile(p)
		}
	}
}

// ShutDown moves a broker's work to the others, and returns the replicated
// partitions that it still leads because no other replica is in sync.
func (s *State) ShutDown(id int32, epoch int64) (remaining []topic.Partition, err error) {
	b := s.brokers[id]
	switch {
	case b == nil:
		return nil, apierr.New(kerr.BrokerNotAvailable, "broker %d is not registered", id)
	case epoch != UnknownEpoch && epoch < b.Epoch:
		return nil, apierr.New(kerr.StaleBrokerEpoch, "broker %d now has epoch %d, not %d", id, b.Epoch, epoch)
	case !b.stopping:
		s.Log.Info("broker is shutting down", "id", id)
		b.stopping = true
	}
	for p := range s.allPartitions {
		s.reconcile(p)
		if p.leadership.Leader == id && len(p.assignment.Replicas) > 1 && !p.topic.deleting {
			remaining = append(remaining, p.name())
		}
	}
	slices.SortFunc(remaining, topic.Partition.Compare)
	return remaining, nil
}

// LogDirsChanged sends a broker all its roles again. Its answer says which
// replicas have lost their directory, and which have one again.
func (s *State) LogDirsChanged(id int32) {
	b := s.brokers[id]
	if b == nil {
		return
	}
	for p := range s.allPartitions {
		switch r := p.replica(id); {
		case r == nil || p.damage != nil:
		case r.refused:
			r.refused = false
			s.reconcile(p)
		case r.state == OnlineReplica:
			s.moveReplica(p, r, OnlineReplica)
		case b.failed[p.name()] && !b.stopping:
			s.owe(p, r, takeRole|asProbe)
		}
	}
}

// Report is what a broker's answers said about its replicas.
type Report struct {
	Broker int32
	Epoch  int64
	// Failed replicas have no working log directory; Recovered ones have again.
	Failed, Recovered []*View
	// Deleted and Undeleted answer a Stop with Delete.
	Deleted, Undeleted []*View
}

// Empty reports whether there is no news in it.
func (r Report) Empty() bool {
	return len(r.Failed)+len(r.Recovered)+len(r.Deleted)+len(r.Undeleted) == 0
}

// Hear acts on a report, unless it comes from a broker's former life.
func (s *State) Hear(report Report) {
	b := s.brokers[report.Broker]
	if b == nil || b.Epoch != report.Epoch {
		return
	}
	each := func(views []*View, apply func(*partition, *replica)) {
		for _, view := range views {
			if p := s.lookup(view.Partition); p != nil && p.topic.id == view.TopicID && p.replica(b.ID) != nil {
				apply(p, p.replica(b.ID))
				s.reconcile(p)
			}
		}
	}
	each(report.Failed, func(p *partition, _ *replica) { b.failed[p.name()] = true })
	each(report.Recovered, func(p *partition, _ *replica) { delete(b.failed, p.name()) })
	each(report.Deleted, func(p *partition, r *replica) {
		if r.state == ReplicaDeletionStarted {
			delete(b.failed, p.name())
			s.moveReplica(p, r, ReplicaDeletionSuccessful)
			s.moveReplica(p, r, NonExistentReplica)
		}
	})
	each(report.Undeleted, func(p *partition, r *replica) {
		if r.state == ReplicaDeletionStarted {
			r.refused = true
			s.moveReplica(p, r, ReplicaDeletionIneligible)
		}
	})
}
