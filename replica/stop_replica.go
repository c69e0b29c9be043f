package replica

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/logstore"
)

// stopOrder is one partition of a StopReplica request, of any version.
type stopOrder struct {
	id logstore.TopicPartition
	// leaderEpoch is negative in old versions and when the topic is being
	// deleted. The order then stands whatever the partition's epoch.
	leaderEpoch int32
	delete      bool
}

// StopReplica takes each partition in req out of service, and deletes its log
// if asked. Nothing else deletes a log.
func (m *Manager) StopReplica(req *kmsg.StopReplicaRequest) *kmsg.StopReplicaResponse {
	resp := kmsg.NewPtrStopReplicaResponse()
	resp.Version = req.Version
	resp.ErrorCode = apierr.Code(m.Obey(req.ControllerEpoch, req.BrokerEpoch, func() {
		var deleted []int
		for i, order := range stopOrders(req) {
			answer := kmsg.NewStopReplicaResponsePartition()
			answer.Topic, answer.Partition = order.id.Topic, order.id.Index
			answer.ErrorCode = apierr.Code(m.carryOut(order))
			resp.Partitions = append(resp.Partitions, answer)
			if order.delete && answer.ErrorCode == 0 {
				deleted = append(deleted, i)
			}
		}
		if len(deleted) == 0 {
			return
		}
		// The controller never asks twice, so a log that came back would stay,
		// and keep a later topic of its name from this broker.
		code := apierr.Code(m.opts.Store.SyncDeletions())
		for _, i := range deleted {
			resp.Partitions[i].ErrorCode = code
		}
	}))
	return resp
}

func stopOrders(req *kmsg.StopReplicaRequest) []stopOrder {
	var orders []stopOrder
	for _, t := range req.Topics {
		add := func(index, leaderEpoch int32, deleteLog bool) {
			orders = append(orders, stopOrder{logstore.TopicPartition{Topic: t.Topic, Index: index}, leaderEpoch, deleteLog})
		}
		if req.Version == 0 {
			add(t.Partition, anyEpoch, req.DeletePartitions)
		}
		for _, index := range t.Partitions {
			add(index, anyEpoch, req.DeletePartitions)
		}
		for _, s := range t.PartitionStates {
			add(s.Partition, s.LeaderEpoch, s.Delete)
		}
	}
	return orders
}

func (m *Manager) carryOut(order stopOrder) error {
	p, hosted := m.partitions.get(order.id)
	if hosted {
		if p.state == offline {
			return p.check(anyEpoch, anyReplica)
		}
		if order.leaderEpoch >= 0 && order.leaderEpoch < p.leaderEpoch {
			return apierr.New(kerr.FencedLeaderEpoch, "%s is at leader epoch %d, past %d", p.id, p.leaderEpoch, order.leaderEpoch)
		}
		m.stop(p, stopped)
	}
	m.changes.Debug("stopped a replica", "partition", order.id, "delete", order.delete)
	delete(m.postponed, order.id)
	if !order.delete {
		return nil
	}
	if hosted {
		m.partitions.remove(order.id)
		delete(m.disputed, order.id)
		// The topic's other partitions are then found through the cluster.
		m.topicNames.remove(p.topicID)
	}
	// A log can be here without a role: its topic was deleted while this
	// broker was down.
	err := m.opts.Store.Delete(order.id)
	if err != nil {
		m.log.Error("cannot delete a replica", "partition", order.id, "error", err)
	}
	return err
}
