package controller

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// These helpers send one request each to the active controller.

const (
	timeoutMillis = 30_000
	none          = "NONE"
)

func codeName(code int16) string {
	if code == 0 {
		return none
	}
	return kerr.TypedErrorForCode(code).Message
}

func topicWithCounts(name string, partitions int32, factor int16, settings ...string) kmsg.CreateTopicsRequestTopic {
	t := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: factor}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	return t
}

func topicWithAssignment(name, replicas string, settings ...string) kmsg.CreateTopicsRequestTopic {
	t := topicWithCounts(name, -1, -1, settings...)
	for i, list := range lists(replicas) {
		t.ReplicaAssignment = append(t.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: list})
	}
	return t
}

func (tc *testCluster) tryCreate(topics ...kmsg.CreateTopicsRequestTopic) kmsg.CreateTopicsResponseTopic {
	return tc.controller().CreateTopics(tc.Context(), &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: timeoutMillis, Topics: topics}).Topics[0]
}

func (tc *testCluster) create(t kmsg.CreateTopicsRequestTopic) {
	tc.Helper()
	if result := tc.tryCreate(t); result.ErrorCode != 0 {
		tc.Fatalf("creating %s: %s", t.Topic, *result.ErrorMessage)
	}
	tc.waitIdle()
}

func (tc *testCluster) addPartitions(name string, count int32, replicas string) string {
	t := kmsg.CreatePartitionsRequestTopic{Topic: name, Count: count}
	for _, list := range lists(replicas) {
		t.Assignment = append(t.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: list})
	}
	req := &kmsg.CreatePartitionsRequest{Version: 3, TimeoutMillis: timeoutMillis, Topics: []kmsg.CreatePartitionsRequestTopic{t}}
	defer tc.waitIdle()
	return codeName(tc.controller().CreatePartitions(tc.Context(), req).Topics[0].ErrorCode)
}

func (tc *testCluster) delete(name string) string {
	req := &kmsg.DeleteTopicsRequest{Version: 5, TimeoutMillis: timeoutMillis, TopicNames: []string{name}}
	return codeName(tc.controller().DeleteTopics(tc.Context(), req).Topics[0].ErrorCode)
}

// elect holds elections for the partitions, or for all if there are none.
func (tc *testCluster) elect(kind int8, partitions ...topic.Partition) (outcomes []string) {
	req := &kmsg.ElectLeadersRequest{Version: 2, TimeoutMillis: timeoutMillis, ElectionType: kind}
	for _, tp := range partitions {
		req.Topics = append(req.Topics, kmsg.ElectLeadersRequestTopic{Topic: tp.Topic, Partitions: []int32{tp.Index}})
	}
	for _, t := range tc.controller().ElectLeaders(tc.Context(), req).Topics {
		for _, p := range t.Partitions {
			outcomes = append(outcomes, codeName(p.ErrorCode))
		}
	}
	tc.waitIdle()
	return outcomes
}

// reassign moves partitions 0, 1, ... to the lists, or cancels partition 0's move.
func (tc *testCluster) reassign(name, replicas string) string {
	t := kmsg.AlterPartitionAssignmentsRequestTopic{Topic: name}
	targets := lists(replicas)
	if targets == nil {
		targets = [][]int32{nil}
	}
	for i, list := range targets {
		t.Partitions = append(t.Partitions, kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: int32(i), Replicas: list})
	}
	req := &kmsg.AlterPartitionAssignmentsRequest{TimeoutMillis: timeoutMillis, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{t}}
	resp := tc.controller().AlterPartitionAssignments(tc.Context(), req)
	tc.waitIdle()
	if resp.ErrorCode != 0 {
		return codeName(resp.ErrorCode)
	}
	return codeName(resp.Topics[0].Partitions[0].ErrorCode)
}

func (tc *testCluster) reassignments(topics ...kmsg.ListPartitionReassignmentsRequestTopic) (moves []string) {
	for _, t := range tc.controller().ListPartitionReassignments(tc.Context(), &kmsg.ListPartitionReassignmentsRequest{Topics: topics}).Topics {
		for _, p := range t.Partitions {
			moves = append(moves, describe(p.Replicas, p.AddingReplicas, p.RemovingReplicas))
		}
	}
	return moves
}

func (tc *testCluster) controlledShutdown(id int32, epoch int64) *kmsg.ControlledShutdownResponse {
	defer tc.waitIdle()
	return tc.controller().ControlledShutdown(tc.Context(), &kmsg.ControlledShutdownRequest{Version: 3, BrokerID: id, BrokerEpoch: epoch})
}

// proposal is the request of the partition's leader for this ISR.
func (tc *testCluster) proposal(version int16, tp topic.Partition, isr ...int32) *kmsg.AlterPartitionRequest {
	state, partitionEpoch := tc.state(tp)
	p := kmsg.AlterPartitionRequestTopicPartition{Partition: tp.Index, LeaderEpoch: state.LeaderEpoch, PartitionEpoch: partitionEpoch}
	if version < 3 {
		p.NewISR, isr = isr, nil
	}
	for _, id := range isr {
		p.NewEpochISR = append(p.NewEpochISR, kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: id, BrokerEpoch: -1})
	}
	t := kmsg.AlterPartitionRequestTopic{Topic: tp.Topic, Partitions: []kmsg.AlterPartitionRequestTopicPartition{p}}
	if version >= 2 {
		t.Topic, t.TopicID = "", tc.topic(tp.Topic).ID
	}
	return &kmsg.AlterPartitionRequest{
		Version: version, BrokerID: state.Leader, BrokerEpoch: tc.brokers[state.Leader].epoch, Topics: []kmsg.AlterPartitionRequestTopic{t},
	}
}

func (tc *testCluster) propose(req *kmsg.AlterPartitionRequest) string {
	resp := tc.controller().AlterPartition(tc.Context(), req)
	tc.waitIdle()
	if resp.ErrorCode != 0 {
		return codeName(resp.ErrorCode)
	}
	return codeName(resp.Topics[0].Partitions[0].ErrorCode)
}

// catchUp has each leader add its running followers to the ISR. A leader knows only
// the replicas in its last LeaderAndIsr.
func (tc *testCluster) catchUp() {
	tc.waitIdle()
	for _, name := range tc.children(znode.TopicsPath) {
		node := tc.node(znode.TopicPath(name))
		stored, _ := znode.DecodeTopic(node.Data) // a topic that has gone needs nothing
		batches := map[int32]*kmsg.AlterPartitionRequest{}
		for i := range stored.Partitions {
			if followers, state := tc.followers(partition(name, i)); len(followers) > 0 {
				req := tc.proposal(1, partition(name, i), slices.Concat(state.ISR, followers)...)
				if batch := batches[state.Leader]; batch != nil {
					req.Topics = append(batch.Topics, req.Topics...)
				}
				batches[state.Leader] = req
			}
		}
		for leader, req := range batches {
			if tc.brokers[leader].session.Sync(tc.Context()) == nil {
				tc.propose(req)
			}
		}
	}
}

func (tc *testCluster) followers(tp topic.Partition) (ids []int32, state znode.PartitionState) {
	state, err := znode.DecodePartitionState(tc.node(znode.PartitionStatePath(tp)).Data)
	if err != nil || tc.brokers[state.Leader] == nil {
		return nil, state
	}
	for _, id := range tc.brokers[state.Leader].roles[tp].Replicas {
		if b := tc.brokers[id]; b != nil && !slices.Contains(state.ISR, id) {
			if r, running := b.roles[tp]; running && r.LeaderEpoch == state.LeaderEpoch {
				ids = append(ids, id)
			}
		}
	}
	return ids, state
}
