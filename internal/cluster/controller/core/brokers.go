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
	shuttingDown bool
	// asDead hides a bounced broker while its former life is wound up.
	treatAsDead bool
	// offlineReplicas has its replicas that are on a failed log directory.
	offlineReplicas map[topic.Partition]bool
}

func (s *State) registered(id int32) *broker {
	if b := s.brokers[id]; b != nil && !b.treatAsDead {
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

func (s *State) liveBrokers() []Broker {
	live := make([]Broker, 0, len(s.brokers))
	for _, id := range slices.Sorted(maps.Keys(s.brokers)) {
		live = append(live, s.brokers[id].Broker)
	}
	return live
}

// SetBrokers says which brokers are registered now.
func (s *State) SetBrokers(live []Broker) {
	if s.updateBrokers(live) {
		s.reconcileAll()
	}
}

// updateBrokers reports whether a broker came, went or bounced.
func (s *State) updateBrokers(live []Broker) (changed bool) {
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
				known.Broker, s.pending.brokersChanged = now, true
			}
			continue
		}
		s.brokers[now.ID] = &broker{Broker: now, offlineReplicas: map[topic.Partition]bool{}}
		s.everSeen[now.ID], changed = true, true
		s.queueFullMetadata(now.ID)
	}
	for id := range gone {
		s.Log.Info("broker left", "id", id)
		delete(s.brokers, id)
		s.pending.brokersChanged, changed = true, true
	}
	return changed
}

// queueFullMetadata has a broker told about the whole cluster.
func (s *State) queueFullMetadata(id int32) {
	if s.pending.needFullMetadata == nil {
		s.pending.needFullMetadata = map[int32]bool{}
	}
	s.pending.needFullMetadata[id], s.pending.brokersChanged = true, true
}

// reconcileAll treats a bounced broker as dead and then as new: it may have
// lost records, so it keeps no leadership or place in an ISR that another can take.
func (s *State) reconcileAll() {
	passes := []bool{false}
	if len(s.bounced) > 0 {
		passes = []bool{true, false}
	}
	for _, asDead := range passes {
		for id, b := range s.brokers {
			b.treatAsDead = asDead && s.bounced[id]
		}
		for p := range s.allPartitions {
			s.reconcile(p)
		}
	}
}

// ControlledShutdown moves a broker's work to the others, and returns the replicated
// partitions that it still leads because no other replica is in sync.
func (s *State) ControlledShutdown(id int32, epoch int64) (remaining []topic.Partition, err error) {
	b := s.brokers[id]
	switch {
	case b == nil:
		return nil, apierr.New(kerr.BrokerNotAvailable, "broker %d is not registered", id)
	case epoch != UnknownEpoch && epoch < b.Epoch:
		return nil, apierr.New(kerr.StaleBrokerEpoch, "broker %d now has epoch %d, not %d", id, b.Epoch, epoch)
	case !b.shuttingDown:
		s.Log.Info("broker is shutting down", "id", id)
		b.shuttingDown = true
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
		case r == nil || p.znodeErr != nil:
		case r.deletionFailed:
			r.deletionFailed = false
			s.reconcile(p)
		case r.state == OnlineReplica:
			s.transitionReplica(p, r, OnlineReplica)
		case b.offlineReplicas[p.name()] && !b.shuttingDown:
			s.queueRequest(p, r, sendLeaderAndISR|withProbe)
		}
	}
}

// Responses is what a broker's answers said about its replicas.
type Responses struct {
	Broker int32
	Epoch  int64
	// Offline replicas have no working log directory; Recovered ones have again.
	Offline, Recovered []*PartitionInfo
	// Deleted and Undeleted answer a Stop with Delete.
	Deleted, NotDeleted []*PartitionInfo
}

// Empty reports whether there is no news in it.
func (r Responses) Empty() bool {
	return len(r.Offline)+len(r.Recovered)+len(r.Deleted)+len(r.NotDeleted) == 0
}

// HandleResponses acts on a report, unless it comes from a broker's former life.
func (s *State) HandleResponses(responses Responses) {
	b := s.brokers[responses.Broker]
	if b == nil || b.Epoch != responses.Epoch {
		return
	}
	each := func(infos []*PartitionInfo, apply func(*partition, *replica)) {
		for _, info := range infos {
			if p := s.lookup(info.Partition); p != nil && p.topic.id == info.TopicID && p.replica(b.ID) != nil {
				apply(p, p.replica(b.ID))
				s.reconcile(p)
			}
		}
	}
	each(responses.Offline, func(p *partition, _ *replica) { b.offlineReplicas[p.name()] = true })
	each(responses.Recovered, func(p *partition, _ *replica) { delete(b.offlineReplicas, p.name()) })
	each(responses.Deleted, func(p *partition, r *replica) {
		if r.state == ReplicaDeletionStarted {
			delete(b.offlineReplicas, p.name())
			s.transitionReplica(p, r, ReplicaDeletionSuccessful)
			s.transitionReplica(p, r, NonExistentReplica)
		}
	})
	each(responses.NotDeleted, func(p *partition, r *replica) {
		if r.state == ReplicaDeletionStarted {
			r.deletionFailed = true
			s.transitionReplica(p, r, ReplicaDeletionIneligible)
		}
	})
}
