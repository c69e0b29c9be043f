package zksource

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// decodeStopReplica reads any version. Before version 3 there are no leader epochs.
func decodeStopReplica(req *kmsg.StopReplicaRequest) (stops []metadata.Stop) {
	for _, t := range req.Topics {
		add := func(index, leaderEpoch int32, deleteLog bool) {
			stops = append(stops, metadata.Stop{Partition: topic.Partition{Topic: t.Topic, Index: index}, LeaderEpoch: leaderEpoch, Delete: deleteLog})
		}
		if req.Version == 0 {
			add(t.Partition, -1, req.DeletePartitions)
		}
		for _, index := range t.Partitions {
			add(index, -1, req.DeletePartitions)
		}
		for _, s := range t.PartitionStates {
			add(s.Partition, s.LeaderEpoch, s.Delete)
		}
	}
	return stops
}

func stopReplicaResponse(req *kmsg.StopReplicaRequest, stops []metadata.Stop, result outcome) *kmsg.StopReplicaResponse {
	resp := req.ResponseKind().(*kmsg.StopReplicaResponse)
	if resp.ErrorCode = apierr.Code(result.refusal); result.refusal != nil {
		return resp
	}
	for _, stop := range stops {
		answer := kmsg.NewStopReplicaResponsePartition()
		answer.Topic, answer.Partition, answer.ErrorCode = stop.Partition.Topic, stop.Partition.Index, apierr.Code(result.failures[stop.Partition])
		resp.Partitions = append(resp.Partitions, answer)
	}
	return resp
}
