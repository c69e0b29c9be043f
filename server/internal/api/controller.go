package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// LeaderAndIsr, StopReplica, ElectLeaders and AlterPartitionReassignments. When
// one is denied, each of its partitions carries the error too.

func denyLeaderAndISR(req *kmsg.LeaderAndISRRequest, err error) kmsg.Response {
	resp := errorResponse(req, err).(*kmsg.LeaderAndISRResponse)
	add := func(name string, index int32) {
		resp.Partitions = append(resp.Partitions, kmsg.LeaderAndISRResponseTopicPartition{Topic: name, Partition: index, ErrorCode: resp.ErrorCode})
	}
	for _, p := range req.PartitionStates {
		add(p.Topic, p.Partition)
	}
	// The version decides which of the two lists is sent.
	for _, t := range req.TopicStates {
		first := len(resp.Partitions)
		for _, p := range t.PartitionStates {
			add(t.Topic, p.Partition)
		}
		resp.Topics = append(resp.Topics, kmsg.LeaderAndISRResponseTopic{TopicID: t.TopicID, Partitions: resp.Partitions[first:]})
	}
	return resp
}

func denyStopReplica(req *kmsg.StopReplicaRequest, err error) kmsg.Response {
	resp := errorResponse(req, err).(*kmsg.StopReplicaResponse)
	for _, t := range req.Topics {
		indexes := slices.Concat(t.Partitions, mapSlice(t.PartitionStates, func(p kmsg.StopReplicaRequestTopicPartitionState) int32 { return p.Partition }))
		if req.Version == 0 {
			indexes = []int32{t.Partition}
		}
		for _, index := range indexes {
			resp.Partitions = append(resp.Partitions, kmsg.StopReplicaResponsePartition{Topic: t.Topic, Partition: index, ErrorCode: resp.ErrorCode})
		}
	}
	return resp
}

func denyElectLeaders(req *kmsg.ElectLeadersRequest, err error) kmsg.Response {
	resp := errorResponse(req, err).(*kmsg.ElectLeadersResponse)
	for _, t := range req.Topics {
		resp.Topics = append(resp.Topics, kmsg.ElectLeadersResponseTopic{Topic: t.Topic, Partitions: mapSlice(t.Partitions, func(index int32) kmsg.ElectLeadersResponseTopicPartition {
			return kmsg.ElectLeadersResponseTopicPartition{Partition: index, ErrorCode: resp.ErrorCode}
		})})
	}
	return resp
}

func denyAlterPartitionReassignments(req *kmsg.AlterPartitionAssignmentsRequest, err error) kmsg.Response {
	resp := errorResponse(req, err).(*kmsg.AlterPartitionAssignmentsResponse)
	for _, t := range req.Topics {
		result := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			result.Partitions = append(result.Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition, ErrorCode: resp.ErrorCode, ErrorMessage: resp.ErrorMessage})
		}
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}
