package server

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// This file has the rules of the APIs that reach a partition's log.

func (a access) produce(req *kmsg.ProduceRequest) verdict {
	var whole error
	if req.TransactionID != nil && slices.ContainsFunc(req.Topics, hasTransactionalBatch) {
		whole = a.require(opWrite, aTransaction(*req.TransactionID))
	}
	refusals := sift(&req.Topics, func(t kmsg.ProduceRequestTopic) error {
		if whole != nil {
			return whole
		}
		return a.require(opWrite, aTopic(t.Topic))
	}, func(t kmsg.ProduceRequestTopic, err error) kmsg.ProduceResponseTopic {
		answer := kmsg.NewProduceResponseTopicPartition()
		answer.BaseOffset, answer.ErrorCode, answer.ErrorMessage = -1, apierr.Code(err), apierr.Message(err)
		return kmsg.ProduceResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(p kmsg.ProduceRequestTopicPartition) kmsg.ProduceResponseTopicPartition {
			answer.Partition = p.Partition
			return answer
		})}
	})
	return appending(refusals, func(resp *kmsg.ProduceResponse) *[]kmsg.ProduceResponseTopic { return &resp.Topics })
}

func hasTransactionalBatch(t kmsg.ProduceRequestTopic) bool {
	return slices.ContainsFunc(t.Partitions, func(p kmsg.ProduceRequestTopicPartition) bool {
		batch, _, err := record.Next(p.Records)
		return err == nil && batch.IsTransactional()
	})
}

// fetch leaves the topics in, as a session reads more than its request names.
// The id for debugging is negative, so it needs what a consumer needs.
func (a access) fetch(req *kmsg.FetchRequest) verdict {
	if req.ReplicaID < 0 {
		return verdict{permits: func(name string) bool { return a.may(opRead, aTopic(name)) }}
	}
	follows := a.may(opClusterAction, theCluster)
	if !follows && req.SessionEpoch == 0 {
		req.SessionEpoch = -1 // a follower's session would displace a consumer's
	}
	return verdict{permits: func(string) bool { return follows }}
}

func (a access) listOffsets(req *kmsg.ListOffsetsRequest) verdict {
	refusals := sift(&req.Topics, func(t kmsg.ListOffsetsRequestTopic) error {
		return a.require(opDescribe, aTopic(t.Topic))
	}, func(t kmsg.ListOffsetsRequestTopic, err error) kmsg.ListOffsetsResponseTopic {
		return kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(p kmsg.ListOffsetsRequestTopicPartition) kmsg.ListOffsetsResponseTopicPartition {
			return kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, ErrorCode: apierr.Code(err), Timestamp: -1, Offset: -1, LeaderEpoch: -1}
		})}
	})
	return appending(refusals, func(resp *kmsg.ListOffsetsResponse) *[]kmsg.ListOffsetsResponseTopic { return &resp.Topics })
}

func (a access) offsetForLeaderEpoch(req *kmsg.OffsetForLeaderEpochRequest) verdict {
	if a.has(opClusterAction, theCluster) {
		return verdict{}
	}
	refusals := sift(&req.Topics, func(t kmsg.OffsetForLeaderEpochRequestTopic) error {
		return a.require(opDescribe, aTopic(t.Topic))
	}, func(t kmsg.OffsetForLeaderEpochRequestTopic, err error) kmsg.OffsetForLeaderEpochResponseTopic {
		answer := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, ErrorCode: apierr.Code(err), LeaderEpoch: -1, EndOffset: -1})
		}
		return answer
	})
	return appending(refusals, func(resp *kmsg.OffsetForLeaderEpochResponse) *[]kmsg.OffsetForLeaderEpochResponseTopic {
		return &resp.Topics
	})
}

func (a access) deleteRecords(req *kmsg.DeleteRecordsRequest) verdict {
	refusals := sift(&req.Topics, func(t kmsg.DeleteRecordsRequestTopic) error {
		return a.require(opDelete, aTopic(t.Topic))
	}, func(t kmsg.DeleteRecordsRequestTopic, err error) kmsg.DeleteRecordsResponseTopic {
		return kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(p kmsg.DeleteRecordsRequestTopicPartition) kmsg.DeleteRecordsResponseTopicPartition {
			return kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, ErrorCode: apierr.Code(err), LowWatermark: -1}
		})}
	})
	return appending(refusals, func(resp *kmsg.DeleteRecordsResponse) *[]kmsg.DeleteRecordsResponseTopic { return &resp.Topics })
}

func (a access) describeProducers(req *kmsg.DescribeProducersRequest) verdict {
	refusals := sift(&req.Topics, func(t kmsg.DescribeProducersRequestTopic) error {
		if valid := topic.ValidateName(t.Topic) == nil; !valid {
			return nil // the handler says what is wrong with it
		}
		return a.require(opRead, aTopic(t.Topic))
	}, func(t kmsg.DescribeProducersRequestTopic, err error) kmsg.DescribeProducersResponseTopic {
		return kmsg.DescribeProducersResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(index int32) kmsg.DescribeProducersResponseTopicPartition {
			return kmsg.DescribeProducersResponseTopicPartition{Partition: index, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
		})}
	})
	return appending(refusals, func(resp *kmsg.DescribeProducersResponse) *[]kmsg.DescribeProducersResponseTopic { return &resp.Topics })
}
