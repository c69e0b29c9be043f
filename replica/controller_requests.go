package replica

import (
	"cmp"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/logstore"
)

// controllerFence orders the controller's requests.
type controllerFence struct {
	mu    sync.Mutex
	epoch int32
}

// Obey runs apply in order with the controller's other requests, unless the
// request has a stale controller epoch or broker epoch.
func (m *Manager) Obey(controllerEpoch int32, brokerEpoch int64, apply func()) error {
	m.fence.mu.Lock()
	defer m.fence.mu.Unlock()

	// A higher broker epoch is valid: the controller can learn of a
	// registration before the broker that made it does.
	current := m.opts.Cluster.BrokerEpoch()
	switch {
	case m.ctx.Err() != nil:
		return apierr.New(kerr.BrokerNotAvailable, "broker %d has stopped", m.opts.BrokerID)
	case brokerEpoch != -1 && brokerEpoch < current:
		m.stateChangeLog.Info("refused a request meant for an earlier registration of this broker", "broker_epoch", brokerEpoch, "current", current)
		return apierr.New(kerr.StaleBrokerEpoch, "broker epoch %d precedes %d", brokerEpoch, current)
	case controllerEpoch < m.fence.epoch:
		m.stateChangeLog.Warn("refused a request from a deposed controller", "controller_epoch", controllerEpoch, "current", m.fence.epoch)
		return apierr.New(kerr.StaleControllerEpoch, "controller epoch %d precedes %d", controllerEpoch, m.fence.epoch)
	}
	m.fence.epoch = controllerEpoch
	apply()
	m.TopicsChanged()
	return nil
}

// LeaderAndISR is ApplyRoles for a request of any version.
func (m *Manager) LeaderAndISR(req *kmsg.LeaderAndISRRequest) *kmsg.LeaderAndISRResponse {
	topics := req.TopicStates
	for i, p := range req.PartitionStates {
		topics = append(topics, kmsg.LeaderAndISRRequestTopicState{Topic: p.Topic, PartitionStates: req.PartitionStates[i : i+1]})
	}
	var roles []metadata.Role
	for _, t := range topics {
		for _, p := range t.PartitionStates {
			roles = append(roles, metadata.Role{
				Partition: logstore.TopicPartition{Topic: t.Topic, Index: p.Partition}, TopicID: t.TopicID,
				Leader: p.Leader, LeaderEpoch: p.LeaderEpoch, PartitionEpoch: p.ZKVersion,
				Replicas: p.Replicas, ISR: p.ISR, Adding: p.AddingReplicas, IsNew: p.IsNew,
			})
		}
	}
	var failed map[logstore.TopicPartition]error
	resp := kmsg.NewPtrLeaderAndISRResponse()
	resp.Version = req.Version
	resp.ErrorCode = apierr.Code(m.Obey(req.ControllerEpoch, req.BrokerEpoch, func() { failed = m.ApplyRoles(roles) }))
	for _, t := range topics {
		results := kmsg.LeaderAndISRResponseTopic{TopicID: t.TopicID}
		for _, p := range t.PartitionStates {
			code := cmp.Or(resp.ErrorCode, apierr.Code(failed[logstore.TopicPartition{Topic: t.Topic, Index: p.Partition}]))
			results.Partitions = append(results.Partitions, kmsg.LeaderAndISRResponseTopicPartition{Topic: t.Topic, Partition: p.Partition, ErrorCode: code})
		}
		if req.Version >= 5 {
			resp.Topics = append(resp.Topics, results)
		} else {
			resp.Partitions = append(resp.Partitions, results.Partitions...)
		}
	}
	return resp
}

// StopReplica is StopReplicas for a request of any version.
func (m *Manager) StopReplica(req *kmsg.StopReplicaRequest) *kmsg.StopReplicaResponse {
	var stops []metadata.Stop
	for _, t := range req.Topics {
		add := func(index, leaderEpoch int32, deleteLog bool) {
			stops = append(stops, metadata.Stop{Partition: logstore.TopicPartition{Topic: t.Topic, Index: index}, LeaderEpoch: leaderEpoch, Delete: deleteLog})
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
	resp := kmsg.NewPtrStopReplicaResponse()
	resp.Version = req.Version
	resp.ErrorCode = apierr.Code(m.Obey(req.ControllerEpoch, req.BrokerEpoch, func() {
		failed := m.StopReplicas(stops)
		for _, stop := range stops {
			id := stop.Partition
			resp.Partitions = append(resp.Partitions, kmsg.StopReplicaResponsePartition{Topic: id.Topic, Partition: id.Index, ErrorCode: apierr.Code(failed[id])})
		}
	}))
	return resp
}
