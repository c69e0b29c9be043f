package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/server/internal/authz"
)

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
