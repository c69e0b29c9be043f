package metadata

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// LeaderDuringDelete is the leader by which the controller marks a partition
// of a topic that is being deleted.
const LeaderDuringDelete = -2

// updated returns the snapshot that follows s.
func (s *Snapshot) updated(req *kmsg.UpdateMetadataRequest) (next *Snapshot, deleted []topic.Partition) {
	next = &Snapshot{
		controllerID: max(req.ControllerID, NoBroker),
		brokers:      liveBrokers(req),
		byName:       s.byName,
		byID:         s.byID,
		sorted:       s.sorted,
		superseded:   make(chan struct{}),
	}
	byName := mapEditor[string, *Topic]{m: &next.byName}
	byID := mapEditor[topic.ID, *Topic]{m: &next.byID}
	states := topicStates(req)
	if len(states) > 0 {
		next.sorted = new(sortedTopics)
	}
	for _, state := range states {
		t := &Topic{Name: state.Topic, ID: state.TopicID}
		var known []*Partition
		if old, ok := next.Topic(t.Name); ok {
			// Under another id, the old topic's deletion never reached us.
			if old.ID == t.ID || old.ID.IsZero() || t.ID.IsZero() {
				known = old.Partitions
			}
			byID.remove(old.ID)
		}
		var gone []int32
		t.Partitions, gone = mergePartitions(known, state.PartitionStates)
		for _, index := range gone {
			deleted = append(deleted, topic.Partition{Topic: t.Name, Index: index})
		}

		if len(t.Partitions) == 0 {
			byName.remove(t.Name)
			continue
		}
		byName.shard(t.Name)[t.Name] = t
		if !t.ID.IsZero() {
			byID.shard(t.ID)[t.ID] = t
		}
	}
	return next, deleted
}

// topicStates groups by topic the flat list that requests have before v5.
func topicStates(req *kmsg.UpdateMetadataRequest) []kmsg.UpdateMetadataRequestTopicState {
	if len(req.PartitionStates) == 0 {
		return req.TopicStates
	}
	var states []kmsg.UpdateMetadataRequestTopicState
	at := make(map[string]int)
	for _, p := range req.PartitionStates {
		i, ok := at[p.Topic]
		if !ok {
			i, at[p.Topic] = len(states), len(states)
			states = append(states, kmsg.NewUpdateMetadataRequestTopicState())
			states[i].Topic = p.Topic
		}
		states[i].PartitionStates = append(states[i].PartitionStates, p)
	}
	return states
}

// mergePartitions lays states over known, which it leaves alone. Of two states
// for one partition, the later counts.
func mergePartitions(known []*Partition, states []kmsg.UpdateMetadataRequestTopicPartition) (merged []*Partition, deleted []int32) {
	changes := make([]*Partition, len(states))
	for i := range states {
		changes[i] = newPartition(&states[i])
	}
	slices.SortStableFunc(changes, func(a, b *Partition) int { return cmp.Compare(a.Index, b.Index) })

	merged = make([]*Partition, 0, max(len(known), len(changes)))
	for i, p := range changes {
		if i+1 < len(changes) && changes[i+1].Index == p.Index {
			continue
		}
		at, replaces := position(known, p.Index)
		merged, known = append(merged, known[:at]...), known[at:]
		if replaces {
			known = known[1:]
		}
		if p.Leader == LeaderDuringDelete {
			deleted = append(deleted, p.Index)
		} else {
			merged = append(merged, p)
		}
	}
	return append(merged, known...), deleted
}

func newPartition(state *kmsg.UpdateMetadataRequestTopicPartition) *Partition {
	ids := slices.Concat(state.Replicas, state.ISR, state.OfflineReplicas)
	isrAt, offlineAt := len(state.Replicas), len(state.Replicas)+len(state.ISR)
	return &Partition{
		Index:       state.Partition,
		Leader:      state.Leader,
		LeaderEpoch: state.LeaderEpoch,
		Replicas:    slices.Clip(ids[:isrAt]),
		ISR:         slices.Clip(ids[isrAt:offlineAt]),
		Offline:     slices.Clip(ids[offlineAt:]),
	}
}

// defaultListeners names the listener of each security protocol, for requests
// from before listeners had names.
var defaultListeners = map[int16]string{0: "PLAINTEXT", 1: "SSL", 2: "SASL_PLAINTEXT", 3: "SASL_SSL"}

func liveBrokers(req *kmsg.UpdateMetadataRequest) []Broker {
	brokers := make([]Broker, len(req.LiveBrokers))
	for i, live := range req.LiveBrokers {
		b := Broker{ID: live.ID}
		if live.Rack != nil {
			b.Rack = *live.Rack
		}
		for _, e := range live.Endpoints {
			listener := cmp.Or(e.ListenerName, defaultListeners[e.SecurityProtocol])
			b.Endpoints = append(b.Endpoints, Endpoint{Listener: listener, Host: e.Host, Port: e.Port})
		}
		if req.Version == 0 && len(b.Endpoints) == 0 {
			b.Endpoints = []Endpoint{{Listener: defaultListeners[0], Host: live.Host, Port: live.Port}}
		}
		brokers[i] = b
	}
	slices.SortFunc(brokers, func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) })
	return brokers
}
