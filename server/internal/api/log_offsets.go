package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/ibp"
	"github.com/klamm-mq/klamm/server/internal/authz"
)

// ListOffsets, OffsetForLeaderEpoch and DeleteRecords.

func (c call) handleListOffsets(req *kmsg.ListOffsetsRequest) kmsg.Response {
	if _, wanted := ibp.Tag(&req.UnknownTags, ibp.LogInfoTag); wanted {
		_, sync := ibp.Tag(&req.UnknownTags, ibp.SyncTag)
		return c.Replicas.LogInfo(c.ctx, req, sync)
	}
	return c.Replicas.ListOffsets(req)
}

func (c call) authorizeListOffsets(req *kmsg.ListOffsetsRequest) authz.Decision {
	// Klamm's controller asks for logs' ends, and only it may have them flushed.
	if _, wanted := ibp.Tag(&req.UnknownTags, ibp.LogInfoTag); wanted && c.auth.Allows(authz.ClusterAction, authz.Cluster) {
		return authz.Decision{}
	}
	if _, sync := ibp.Tag(&req.UnknownTags, ibp.SyncTag); sync {
		req.UnknownTags = kmsg.Tags{}
	}
	denied := authz.Filter(&req.Topics, func(t kmsg.ListOffsetsRequestTopic) error {
		return c.auth.Require(authz.Describe, authz.Topic(t.Topic))
	}, func(t kmsg.ListOffsetsRequestTopic, err error) kmsg.ListOffsetsResponseTopic {
		return kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: mapSlice(t.Partitions, func(p kmsg.ListOffsetsRequestTopicPartition) kmsg.ListOffsetsResponseTopicPartition {
			return kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, ErrorCode: apierr.Code(err), Timestamp: -1, Offset: -1, LeaderEpoch: -1}
		})}
	})
	return authz.Append(denied, func(resp *kmsg.ListOffsetsResponse) *[]kmsg.ListOffsetsResponseTopic { return &resp.Topics })
}

func (c call) handleOffsetForLeaderEpoch(req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	return c.Replicas.OffsetForLeaderEpoch(req)
}

func (c call) authorizeOffsetForLeaderEpoch(req *kmsg.OffsetForLeaderEpochRequest) authz.Decision {
	if c.auth.Allows(authz.ClusterAction, authz.Cluster) {
		return authz.Decision{}
	}
	type result = kmsg.OffsetForLeaderEpochResponseTopic
	denied := authz.Filter(&req.Topics, func(t kmsg.OffsetForLeaderEpochRequestTopic) error {
		return c.auth.Require(authz.Describe, authz.Topic(t.Topic))
	}, func(t kmsg.OffsetForLeaderEpochRequestTopic, err error) result {
		return result{Topic: t.Topic, Partitions: mapSlice(t.Partitions, func(p kmsg.OffsetForLeaderEpochRequestTopicPartition) kmsg.OffsetForLeaderEpochResponseTopicPartition {
			return kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, ErrorCode: apierr.Code(err), LeaderEpoch: -1, EndOffset: -1}
		})}
	})
	return authz.Append(denied, func(resp *kmsg.OffsetForLeaderEpochResponse) *[]result { return &resp.Topics })
}

func (c call) handleDeleteRecords(req *kmsg.DeleteRecordsRequest) kmsg.Response {
	return c.Replicas.DeleteRecords(c.ctx, req)
}

func (c call) authorizeDeleteRecords(req *kmsg.DeleteRecordsRequest) authz.Decision {
	denied := authz.Filter(&req.Topics, func(t kmsg.DeleteRecordsRequestTopic) error {
		return c.auth.Require(authz.Delete, authz.Topic(t.Topic))
	}, func(t kmsg.DeleteRecordsRequestTopic, err error) kmsg.DeleteRecordsResponseTopic {
		return kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: mapSlice(t.Partitions, func(p kmsg.DeleteRecordsRequestTopicPartition) kmsg.DeleteRecordsResponseTopicPartition {
			return kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, ErrorCode: apierr.Code(err), LowWatermark: -1}
		})}
	})
	return authz.Append(denied, func(resp *kmsg.DeleteRecordsResponse) *[]kmsg.DeleteRecordsResponseTopic { return &resp.Topics })
}
