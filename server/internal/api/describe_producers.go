package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/server/internal/authz"
)

type activeProducer = kmsg.DescribeProducersResponseTopicPartitionActiveProducer

func (c call) handleDescribeProducers(req *kmsg.DescribeProducersRequest) kmsg.Response {
	return &kmsg.DescribeProducersResponse{Topics: mapSlice(req.Topics, func(t kmsg.DescribeProducersRequestTopic) kmsg.DescribeProducersResponseTopic {
		return kmsg.DescribeProducersResponseTopic{Topic: t.Topic, Partitions: mapSlice(t.Partitions, func(index int32) kmsg.DescribeProducersResponseTopicPartition {
			producers, err := c.activeProducers(topic.Partition{Topic: t.Topic, Index: index})
			return kmsg.DescribeProducersResponseTopicPartition{Partition: index, ActiveProducers: producers, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
		})}
	})}
}

// activeProducers answers on followers too, so that replicas can be compared.
func (h *Handler) activeProducers(id topic.Partition) (producers []activeProducer, err error) {
	if err := topic.ValidateName(id.Topic); err != nil {
		return nil, apierr.New(kerr.InvalidTopicException, "%w", err)
	}
	log, err := h.Replicas.LocalLog(id)
	if err != nil {
		return nil, err
	}
	for _, p := range log.Producers() {
		producers = append(producers, activeProducer{
			ProducerID:            p.ProducerID,
			ProducerEpoch:         int32(p.Epoch),
			LastSequence:          p.LastSequence,
			LastTimestamp:         p.Timestamp,
			CoordinatorEpoch:      p.CoordinatorEpoch,
			CurrentTxnStartOffset: p.TxnFirstOffset,
		})
	}
	return producers, nil
}

func describeProducersDuplicates(req *kmsg.DescribeProducersRequest) int {
	var partitions []topic.Partition
	for _, t := range req.Topics {
		for _, index := range t.Partitions {
			partitions = append(partitions, topic.Partition{Topic: t.Topic, Index: index})
		}
	}
	return countDuplicates(partitions)
}

func (c call) authorizeDescribeProducers(req *kmsg.DescribeProducersRequest) authz.Decision {
	denied := authz.Filter(&req.Topics, func(t kmsg.DescribeProducersRequestTopic) error {
		if valid := topic.ValidateName(t.Topic) == nil; !valid {
			return nil // the handler says what is wrong with it
		}
		return c.auth.Require(authz.Read, authz.Topic(t.Topic))
	}, func(t kmsg.DescribeProducersRequestTopic, err error) kmsg.DescribeProducersResponseTopic {
		return kmsg.DescribeProducersResponseTopic{Topic: t.Topic, Partitions: mapSlice(t.Partitions, func(index int32) kmsg.DescribeProducersResponseTopicPartition {
			return kmsg.DescribeProducersResponseTopicPartition{Partition: index, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
		})}
	})
	return authz.Append(denied, func(resp *kmsg.DescribeProducersResponse) *[]kmsg.DescribeProducersResponseTopic { return &resp.Topics })
}
