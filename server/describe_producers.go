package server

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

func (s *Server) describeProducers(req *kmsg.DescribeProducersRequest) *kmsg.DescribeProducersResponse {
	resp := kmsg.NewPtrDescribeProducersResponse()
	for _, t := range req.Topics {
		answers := kmsg.NewDescribeProducersResponseTopic()
		answers.Topic = t.Topic
		for _, index := range t.Partitions {
			answer := kmsg.NewDescribeProducersResponseTopicPartition()
			producers, err := s.producersOf(topic.Partition{Topic: t.Topic, Index: index})
			answer.Partition, answer.ActiveProducers, answer.ErrorCode, answer.ErrorMessage = index, producers, apierr.Code(err), apierr.Message(err)
			answers.Partitions = append(answers.Partitions, answer)
		}
		resp.Topics = append(resp.Topics, answers)
	}
	return resp
}

// producersOf answers on followers too, so that replicas can be compared.
func (s *Server) producersOf(id topic.Partition) ([]kmsg.DescribeProducersResponseTopicPartitionActiveProducer, error) {
	if err := topic.ValidateName(id.Topic); err != nil {
		return nil, apierr.New(kerr.InvalidTopicException, "%w", err)
	}
	log, err := s.replicas.LocalLog(id)
	if err != nil {
		return nil, err
	}
	var producers []kmsg.DescribeProducersResponseTopicPartitionActiveProducer
	for _, p := range log.Producers() {
		producers = append(producers, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID:            p.ProducerID,
			ProducerEpoch:         int32(p.ProducerEpoch),
			LastSequence:          p.LastSequence,
			LastTimestamp:         p.LastTimestamp,
			CoordinatorEpoch:      p.CoordinatorEpoch,
			CurrentTxnStartOffset: p.TxnStartOffset,
		})
	}
	return producers, nil
}
