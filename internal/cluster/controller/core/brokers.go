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

// Broker is one registration of a broker.
type Broker struct {
	ID int32
	// Epoch is the broker epoch: the zxid that created the registration. It rises with each restart.
	Epoch int64
	znode.Registration
	// Klamm is unset for Apache Kafka, and for releases that cannot describe their logs.
	Klamm bool
	// HasLosses means that some of its replicas may have lost records before it registered.
	HasLosses bool
}

type broker struct {
	Broker
	shuttingDown bool
	// treatAsDead is set for a bounced broker during the first pass of reconcileAll.
	treatAsDead bool
	// offlineReplicas has the replicas that are in an offline log directory.
	offlineReplicas map[topic.Partition]bool
	// refused has the partitions that it would not lead, until they have a leader again.
	refused map[topic.Partition]bool
}

func (s *State) registered(id int32) *broker {
	if b := s.brokers[id]; b != nil && !b.treatAsDead {
		return b
	}
	return nil
}

// Broker returns the registration of a live broker.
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

// SetBrokers handles broker startup and failure, given the brokers that are registered.
func (s *State) SetBrokers(live []Broker) {
	if s.updateBrokers(live) {
		s.reconcileAll()
	}
}

// updateBrokers reports whether any broker started, failed or bounced.
func (s *State) updateBrokers(live []Broker) (changed bool) {
	gone := maps.Clone(s.brokers)
	for _, current := range live {
		known := gone[current.ID]
		delete(gone, current.ID)
		switch {
		case known == nil:
			s.Log.Info("broker joined", "id", current.ID, "epoch", current.Epoch)
		case known.Epoch != current.Epoch:
			s.Log.Info("broker restarted", "id", current.ID, "epoch", current.Epoch)
			s.bounced[current.ID] = true
		default:
			if known.Rack != current.Rack || !slices.Equal(known.Endpoints, current.Endpoints) {
				known.Broker, s.pending.brokersChanged = current, true
			}
			continue
		}
		s.brokers[current.ID] = &broker{Broker: current, offlineReplicas: map[topic.Partition]bool{}, refused: map[topic.Partition]bool{}}
		s.everSeen[current.ID], changed = true, true
		s.queueFullMetadata(current.ID)
	}
	for id := range gone {
		s.Log.Info("broker left", "id", id)
		delete(s.brokers, id)
		s.pending.brokersChanged, changed = true, true
	}
	return changed
}

// queueFullMetadata queues an UpdateMetadata with every partition for a broker.
func (s *State) queueFullMetadata(id int32) {
	s.pending.needFullMetadata[id], s.pending.brokersChanged = true, true
}

// reconcileAll treats a bounced broker as dead and then as new. It may have lost
// records, so it loses its leaderships and leaves each ISR that has another member.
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

// ControlledShutdown moves a broker's leaderships to other brokers. It returns the
// replicated partitions that the broker still leads, because no other replica is in
// sync.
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

// LogDirsChanged handles a log directory event by sending the broker LeaderAndIsr
// for all its replicas. The response shows which have gone offline, and which are
// back.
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

// Responses is what a broker's responses said about its replicas.
type Responses struct {
	Broker int32
	Epoch  int64
	// Offline replicas are in an offline log directory. Recovered ones are back online.
	Offline, Recovered []*PartitionInfo
	// Deleted and NotDeleted are the results of StopReplica with Delete.
	Deleted, NotDeleted []*PartitionInfo
	// Refused replicas would not lead before the logs are compared.
	Refused []*PartitionInfo
	Logs    []LogAnswer
}

// Empty reports whether there is nothing to handle.
func (r Responses) Empty() bool {
	return len(r.Offline)+len(r.Recovered)+len(r.Deleted)+len(r.NotDeleted)+len(r.Refused)+len(r.Logs) == 0
}

// HandleResponses applies responses, unless the broker has restarted since it sent them.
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
	for _, answer := range responses.Logs {
		each([]*PartitionInfo{answer.PartitionInfo}, func(_ *partition, r *replica) { r.query.settle(answer) })
	}
	for _, info := range responses.Refused {
		each([]*PartitionInfo{info}, func(p *partition, _ *replica) { s.handleRefusal(p, b, info.LeaderEpoch) })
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
