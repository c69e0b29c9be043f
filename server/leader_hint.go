package server

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// node is a live broker as the clients of one listener reach it.
type node struct {
	id, port int32
	host     string
	rack     *string
}

func (s *Server) node(id int32, listener string) (node, bool) {
	broker, alive := s.metadata.Snapshot().Broker(id)
	endpoint, listens := broker.Endpoint(listener)
	n := node{id: id, host: endpoint.Host, port: endpoint.Port}
	if broker.Rack != "" {
		n.rack = &broker.Rack
	}
	return n, alive && listens
}

func (s *Server) nodes(listener string) []node {
	var nodes []node
	for _, broker := range s.metadata.Snapshot().Brokers() {
		if n, ok := s.node(broker.ID, listener); ok {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// currentLeader is where a refused client should turn, which saves it a
// Metadata request (KIP-951). A local replica hears of an election first.
func (s *Server) currentLeader(id topic.Partition, listener string) (leader node, epoch int32, ok bool) {
	leaderID, epoch, hosted := s.replicas.Leader(id)
	if !hosted {
		known, exists := s.metadata.Snapshot().Partition(id)
		// Metadata that names us is out of date, since we host no such replica.
		if !exists || known.Leader == s.id {
			return node{}, -1, false
		}
		leaderID, epoch = known.Leader, known.LeaderEpoch
	}
	leader, ok = s.node(leaderID, listener)
	return leader, epoch, ok
}

func (p *produce) hintLeader(id topic.Partition, answer *kmsg.ProduceResponseTopicPartition) {
	leader, epoch, ok := p.server.currentLeader(id, p.listener)
	if !ok {
		return
	}
	answer.CurrentLeader.LeaderID, answer.CurrentLeader.LeaderEpoch = leader.id, epoch
	if !slices.ContainsFunc(p.response.Brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == leader.id }) {
		p.response.Brokers = append(p.response.Brokers, kmsg.ProduceResponseBroker{NodeID: leader.id, Host: leader.host, Port: leader.port, Rack: leader.rack})
	}
}

func (s *Server) hintLeaders(resp *kmsg.FetchResponse, listener string) {
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			answer := &t.Partitions[i]
			if answer.ErrorCode != kerr.NotLeaderForPartition.Code && answer.ErrorCode != kerr.FencedLeaderEpoch.Code {
				continue
			}
			known, exists := s.metadata.Snapshot().TopicByID(t.TopicID)
			if !exists {
				continue
			}
			leader, epoch, ok := s.currentLeader(topic.Partition{Topic: known.Name, Index: answer.Partition}, listener)
			if !ok {
				continue
			}
			answer.CurrentLeader.LeaderID, answer.CurrentLeader.LeaderEpoch = leader.id, epoch
			if !slices.ContainsFunc(resp.Brokers, func(b kmsg.FetchResponseBroker) bool { return b.NodeID == leader.id }) {
				resp.Brokers = append(resp.Brokers, kmsg.FetchResponseBroker{NodeID: leader.id, Host: leader.host, Port: leader.port, Rack: leader.rack})
			}
		}
	}
}
