package zksource

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/kafka/endpoint"
)

// decodeUpdateMetadata reads any version, and keeps nothing of req.
func decodeUpdateMetadata(req *kmsg.UpdateMetadataRequest) *metadata.Update {
	update := &metadata.Update{ControllerID: max(req.ControllerID, metadata.NoBroker), Brokers: liveBrokers(req)}
	for _, state := range updatedTopics(req) {
		t := metadata.Topic{Name: state.Topic, ID: state.TopicID, Partitions: make([]*metadata.Partition, len(state.PartitionStates))}
		for i := range t.Partitions {
			t.Partitions[i] = newPartition(&state.PartitionStates[i])
		}
		update.Topics = append(update.Topics, t)
	}
	return update
}

// updatedTopics groups by topic the flat list that requests have before v5.
func updatedTopics(req *kmsg.UpdateMetadataRequest) []kmsg.UpdateMetadataRequestTopicState {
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

func newPartition(state *kmsg.UpdateMetadataRequestTopicPartition) *metadata.Partition {
	ids := slices.Concat(state.Replicas, state.ISR, state.OfflineReplicas)
	isrAt, offlineAt := len(state.Replicas), len(state.Replicas)+len(state.ISR)
	return &metadata.Partition{
		Index:       state.Partition,
		Leader:      state.Leader,
		LeaderEpoch: state.LeaderEpoch,
		Replicas:    slices.Clip(ids[:isrAt]),
		ISR:         slices.Clip(ids[isrAt:offlineAt]),
		Offline:     slices.Clip(ids[offlineAt:]),
	}
}

func liveBrokers(req *kmsg.UpdateMetadataRequest) []metadata.Broker {
	brokers := make([]metadata.Broker, len(req.LiveBrokers))
	for i, live := range req.LiveBrokers {
		b := metadata.Broker{ID: live.ID}
		if live.Rack != nil {
			b.Rack = *live.Rack
		}
		for _, e := range live.Endpoints {
			// Before listeners had names, each was known by its protocol.
			protocol := endpoint.SecurityProtocol(e.SecurityProtocol)
			b.Endpoints = append(b.Endpoints, endpoint.Endpoint{Listener: cmp.Or(e.ListenerName, protocol.String()), Host: e.Host, Port: e.Port, Protocol: protocol})
		}
		if req.Version == 0 && len(b.Endpoints) == 0 {
			b.Endpoints = []endpoint.Endpoint{{Listener: endpoint.Plaintext.String(), Host: live.Host, Port: live.Port}}
		}
		brokers[i] = b
	}
	slices.SortFunc(brokers, func(a, b metadata.Broker) int { return cmp.Compare(a.ID, b.ID) })
	return brokers
}
