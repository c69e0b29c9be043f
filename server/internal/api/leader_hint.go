package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// currentLeader is the leader hint (KIP-951) for a client that asked the wrong
// broker, which saves it a Metadata request. A local replica learns of an
// election before the metadata cache does.
func (h *Handler) currentLeader(id topic.Partition, listener string) (leader node, epoch int32, ok bool) {
	leaderID, epoch, hosted := h.Replicas.Leader(id)
	if !hosted {
		cached, exists := h.Metadata.Snapshot().Partition(id)
		// Metadata that names this broker is stale, since it has no such replica.
		if !exists || cached.Leader == h.BrokerID {
			return node{}, -1, false
		}
		leaderID, epoch = cached.Leader, cached.LeaderEpoch
	}
	leader, ok = h.node(leaderID, listener)
	return leader, epoch, ok
}

func (p *pendingProduce) addLeaderHint(id topic.Partition, result *kmsg.ProduceResponseTopicPartition) {
	leader, epoch, ok := p.handler.currentLeader(id, p.listener)
	if !ok {
		return
	}
	result.CurrentLeader.LeaderID, result.CurrentLeader.LeaderEpoch = leader.NodeID, epoch
	if !slices.ContainsFunc(p.response.Brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == leader.NodeID }) {
		p.response.Brokers = append(p.response.Brokers, kmsg.ProduceResponseBroker(leader))
	}
}

func (h *Handler) addLeaderHints(resp *kmsg.FetchResponse, listener string) {
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			result := &t.Partitions[i]
			if result.ErrorCode != kerr.NotLeaderForPartition.Code && result.ErrorCode != kerr.FencedLeaderEpoch.Code {
				continue
			}
			cached, exists := h.Metadata.Snapshot().TopicByID(t.TopicID)
			if !exists {
				continue
			}
			leader, epoch, ok := h.currentLeader(topic.Partition{Topic: cached.Name, Index: result.Partition}, listener)
			if !ok {
				continue
			}
			result.CurrentLeader.LeaderID, result.CurrentLeader.LeaderEpoch = leader.NodeID, epoch
			if !slices.ContainsFunc(resp.Brokers, func(b kmsg.FetchResponseBroker) bool { return b.NodeID == leader.NodeID }) {
				resp.Brokers = append(resp.Brokers, kmsg.FetchResponseBroker(leader))
			}
		}
	}
}
