package server

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

const (
	groupKey, transactionKey, shareKey = 0, 1, 2

	// The first versions of FindCoordinator with these things.
	findCoordinatorBatched    = 4
	findCoordinatorWithShares = 6
)

func (s *Server) findCoordinator(call call, req *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	keys := req.CoordinatorKeys
	if req.Version < findCoordinatorBatched {
		keys = []string{req.CoordinatorKey}
	}
	partitionFor, err := s.coordinatorTopic(call, req)

	resp := kmsg.NewPtrFindCoordinatorResponse()
	for _, key := range keys {
		coordinator, err := node{id: -1, port: -1}, err
		if err == nil {
			coordinator, err = s.leaderOf(partitionFor(key), call.conn.Listener)
		}
		answer := kmsg.NewFindCoordinatorResponseCoordinator()
		answer.Key, answer.NodeID, answer.Host, answer.Port = key, coordinator.id, coordinator.host, coordinator.port
		answer.ErrorCode, answer.ErrorMessage = apierr.Code(err), apierr.Message(err)
		resp.Coordinators = append(resp.Coordinators, answer)
	}
	if req.Version < findCoordinatorBatched {
		only := resp.Coordinators[0]
		resp.NodeID, resp.Host, resp.Port, resp.ErrorCode, resp.ErrorMessage = only.NodeID, only.Host, only.Port, only.ErrorCode, only.ErrorMessage
	}
	return resp
}

// coordinatorTopic returns how keys of the requested kind map to partitions,
// and creates their topic on first use.
func (s *Server) coordinatorTopic(call call, req *kmsg.FindCoordinatorRequest) (func(key string) topic.Partition, error) {
	name, index := topic.ConsumerOffsets, s.groups.PartitionFor
	switch {
	case req.CoordinatorType == transactionKey:
		name, index = topic.TransactionState, s.transactions.PartitionFor
	case req.CoordinatorType == shareKey && req.Version >= findCoordinatorWithShares:
		return nil, apierr.New(kerr.CoordinatorNotAvailable, "this cluster has no share groups")
	case req.CoordinatorType != groupKey:
		return nil, apierr.New(kerr.InvalidRequest, "there is no coordinator of type %d", req.CoordinatorType)
	}

	if _, exists := s.metadata.Snapshot().Topic(name); !exists {
		refusal := s.autoCreate(call.ctx, []string{name})[name]
		if _, exists := s.metadata.Snapshot().Topic(name); !exists {
			return nil, apierr.New(kerr.CoordinatorNotAvailable, "%w", refusal)
		}
	}
	return func(key string) topic.Partition { return topic.Partition{Topic: name, Index: index(key)} }, nil
}

func (s *Server) leaderOf(id topic.Partition, listener string) (node, error) {
	if partition, exists := s.metadata.Snapshot().Partition(id); exists {
		if leader, ok := s.node(partition.Leader, listener); ok {
			return leader, nil
		}
	}
	return node{id: -1, port: -1}, apierr.New(kerr.CoordinatorNotAvailable, "%s has no leader", id)
}
