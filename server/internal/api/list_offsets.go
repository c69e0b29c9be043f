package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/server/internal/authz"
)

func (c call) handleListOffsets(req *kmsg.ListOffsetsRequest) kmsg.Response {
	return c.Replicas.ListOffsets(req)
}

func (c call) authorizeListOffsets(req *kmsg.ListOffsetsRequest) authz.Decision {
	denied := authz.Filter(&req.Topics, func(t kmsg.ListOffsetsRequestTopic) error {
		return c.auth.Require(authz.Describe, authz.Topic(t.Topic))
	}, func(t kmsg.ListOffsetsRequestTopic, err error) kmsg.ListOffsetsResponseTopic {
		return kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: mapSlice(t.Partitions, func(p kmsg.ListOffsetsRequestTopicPartition) kmsg.ListOffsetsResponseTopicPartition {
			return kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, ErrorCode: apierr.Code(err), Timestamp: -1, Offset: -1, LeaderEpoch: -1}
		})}
	})
	return authz.Append(denied, func(resp *kmsg.ListOffsetsResponse) *[]kmsg.ListOffsetsResponseTopic { return &resp.Topics })
}
