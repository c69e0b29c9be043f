package server

import (
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/security/auth/users"
	"github.com/klamm-mq/klamm/internal/security/quota"
)

// This file has the responses to requests that are refused altogether.

// refuseWhole serves any API whose response has an error code at its top, for
// which kmsg has no interface.
func refuseWhole[Request kmsg.Request](req Request, err error) kmsg.Response {
	resp := req.ResponseKind()
	fields := reflect.ValueOf(resp).Elem()
	fields.FieldByName("ErrorCode").SetInt(int64(apierr.Code(err)))
	if message := fields.FieldByName("ErrorMessage"); message.IsValid() {
		message.Set(reflect.ValueOf(apierr.Message(err)))
	}
	return resp
}

func refuseJoinGroup(req *kmsg.JoinGroupRequest, err error) kmsg.Response {
	const nullableProtocol = 7
	resp := refuseWhole(req, err).(*kmsg.JoinGroupResponse)
	if req.Version < nullableProtocol {
		resp.Protocol = new("")
	}
	return resp
}

func refuseLeaderAndISR(req *kmsg.LeaderAndISRRequest, err error) kmsg.Response {
	resp := refuseWhole(req, err).(*kmsg.LeaderAndISRResponse)
	refuse := func(name string, p kmsg.LeaderAndISRRequestTopicPartition) kmsg.LeaderAndISRResponseTopicPartition {
		return kmsg.LeaderAndISRResponseTopicPartition{Topic: name, Partition: p.Partition, ErrorCode: resp.ErrorCode}
	}
	for _, p := range req.PartitionStates {
		resp.Partitions = append(resp.Partitions, refuse(p.Topic, p))
	}
	// The version decides which of the two lists is sent.
	for _, t := range req.TopicStates {
		first := len(resp.Partitions)
		for _, p := range t.PartitionStates {
			resp.Partitions = append(resp.Partitions, refuse(t.Topic, p))
		}
		resp.Topics = append(resp.Topics, kmsg.LeaderAndISRResponseTopic{TopicID: t.TopicID, Partitions: resp.Partitions[first:]})
	}
	return resp
}

func refuseStopReplica(req *kmsg.StopReplicaRequest, err error) kmsg.Response {
	resp := refuseWhole(req, err).(*kmsg.StopReplicaResponse)
	for _, t := range req.Topics {
		indexes := slices.Concat(t.Partitions, each(t.PartitionStates, func(p kmsg.StopReplicaRequestTopicPartitionState) int32 { return p.Partition }))
		if req.Version == 0 {
			indexes = []int32{t.Partition}
		}
		for _, index := range indexes {
			resp.Partitions = append(resp.Partitions, kmsg.StopReplicaResponsePartition{Topic: t.Topic, Partition: index, ErrorCode: resp.ErrorCode})
		}
	}
	return resp
}

func refuseWriteTxnMarkers(req *kmsg.WriteTxnMarkersRequest, err error) kmsg.Response {
	resp := kmsg.NewPtrWriteTxnMarkersResponse()
	for _, marker := range req.Markers {
		answer := kmsg.WriteTxnMarkersResponseMarker{ProducerID: marker.ProducerID}
		for _, t := range marker.Topics {
			answer.Topics = append(answer.Topics, kmsg.WriteTxnMarkersResponseMarkerTopic{
				Topic: t.Topic, Partitions: failAll[kmsg.WriteTxnMarkersResponseMarkerTopicPartition](t.Partitions, err),
			})
		}
		resp.Markers = append(resp.Markers, answer)
	}
	return resp
}

func refuseAlterReplicaLogDirs(req *kmsg.AlterReplicaLogDirsRequest, err error) kmsg.Response {
	resp := kmsg.NewPtrAlterReplicaLogDirsResponse()
	for _, dir := range req.Dirs {
		for _, t := range dir.Topics {
			resp.Topics = append(resp.Topics, kmsg.AlterReplicaLogDirsResponseTopic{
				Topic: t.Topic, Partitions: failAll[kmsg.AlterReplicaLogDirsResponseTopicPartition](t.Partitions, err),
			})
		}
	}
	return resp
}

func refuseElectLeaders(req *kmsg.ElectLeadersRequest, err error) kmsg.Response {
	resp := refuseWhole(req, err).(*kmsg.ElectLeadersResponse)
	for _, t := range req.Topics {
		resp.Topics = append(resp.Topics, kmsg.ElectLeadersResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(index int32) kmsg.ElectLeadersResponseTopicPartition {
			return kmsg.ElectLeadersResponseTopicPartition{Partition: index, ErrorCode: resp.ErrorCode}
		})})
	}
	return resp
}

func refuseAlterPartitionAssignments(req *kmsg.AlterPartitionAssignmentsRequest, err error) kmsg.Response {
	resp := refuseWhole(req, err).(*kmsg.AlterPartitionAssignmentsResponse)
	for _, t := range req.Topics {
		answer := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition, ErrorCode: resp.ErrorCode, ErrorMessage: resp.ErrorMessage})
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

func refuseCreateACLs(req *kmsg.CreateACLsRequest, err error) kmsg.Response {
	result := kmsg.CreateACLsResponseResult{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	return &kmsg.CreateACLsResponse{Results: slices.Repeat([]kmsg.CreateACLsResponseResult{result}, len(req.Creations))}
}

func refuseDeleteACLs(req *kmsg.DeleteACLsRequest, err error) kmsg.Response {
	result := kmsg.DeleteACLsResponseResult{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	return &kmsg.DeleteACLsResponse{Results: slices.Repeat([]kmsg.DeleteACLsResponseResult{result}, len(req.Filters))}
}

func refuseAlterClientQuotas(req *kmsg.AlterClientQuotasRequest, err error) kmsg.Response {
	return quota.Answer(req, func(kmsg.AlterClientQuotasRequestEntry) error { return err })
}

func refuseDescribeCredentials(req *kmsg.DescribeUserSCRAMCredentialsRequest, err error) kmsg.Response {
	resp := refuseWhole(req, err).(*kmsg.DescribeUserSCRAMCredentialsResponse)
	for _, user := range req.Users {
		resp.Results = append(resp.Results, kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user.Name, ErrorCode: resp.ErrorCode, ErrorMessage: resp.ErrorMessage})
	}
	return resp
}

func refuseAlterCredentials(req *kmsg.AlterUserSCRAMCredentialsRequest, err error) kmsg.Response {
	return users.Refuse(req, err)
}

// partitionError is how many responses give a partition's outcome.
type partitionError = struct {
	Partition   int32
	ErrorCode   int16
	UnknownTags kmsg.Tags
}

func failAll[Answer ~partitionError](partitions []int32, err error) []Answer {
	return each(partitions, func(index int32) Answer { return Answer{Partition: index, ErrorCode: apierr.Code(err)} })
}
