package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/server/internal/authz"
)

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
