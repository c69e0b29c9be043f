package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/server/internal/authz"
)

// InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn, EndTxn, DescribeTransactions
// and ListTransactions.

// From this version on, only brokers send AddPartitionsToTxn.
const addPartitionsFromBrokers = 4

func (c call) authorizeInitProducerID(req *kmsg.InitProducerIDRequest) authz.Decision {
	var err error
	if req.TransactionalID != nil {
		err = c.auth.Require(authz.Write, authz.TransactionalID(*req.TransactionalID))
	} else if !c.ACLs.MayWriteSomeTopic(c.auth.Client) {
		err = c.auth.Require(authz.IdempotentWrite, authz.Cluster)
	}
	if err != nil {
		return authz.Decision{Response: &kmsg.InitProducerIDResponse{ErrorCode: apierr.Code(err), ProducerID: -1, ProducerEpoch: -1}}
	}
	return authz.Decision{}
}

// authorizeAddPartitionsToTxn allows all the partitions or none.
func (c call) authorizeAddPartitionsToTxn(req *kmsg.AddPartitionsToTxnRequest) authz.Decision {
	if req.Version >= addPartitionsFromBrokers {
		return denyIf(req, c.auth.Require(authz.ClusterAction, authz.Cluster))
	}
	topicError := func(t kmsg.AddPartitionsToTxnRequestTopic, err error) kmsg.AddPartitionsToTxnResponseTopic {
		return kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic, Partitions: partitionErrors[kmsg.AddPartitionsToTxnResponseTopicPartition](t.Partitions, err)}
	}
	requestErr := c.auth.Require(authz.Write, authz.TransactionalID(req.TransactionalID))
	results := authz.Filter(&req.Topics, func(t kmsg.AddPartitionsToTxnRequestTopic) error {
		if requestErr == nil && topic.IsInternal(t.Topic) {
			return kerr.TopicAuthorizationFailed
		}
		return c.auth.RequireTopic(requestErr, authz.Write, t.Topic)
	}, topicError)
	if requestErr == nil && len(results) == 0 {
		return authz.Decision{}
	}
	for _, t := range req.Topics {
		result := topicError(t, kerr.OperationNotAttempted)
		for i, index := range t.Partitions {
			if _, exists := c.Metadata.Snapshot().Partition(topic.Partition{Topic: t.Topic, Index: index}); !exists {
				result.Partitions[i].ErrorCode = kerr.UnknownTopicOrPartition.Code
			}
		}
		results = append(results, result)
	}
	return authz.Decision{Response: &kmsg.AddPartitionsToTxnResponse{Topics: results}}
}

func (c call) authorizeAddOffsetsToTxn(req *kmsg.AddOffsetsToTxnRequest) authz.Decision {
	return denyIf(req, c.auth.RequireTxnOffsets(req.TransactionalID, req.Group))
}

func (c call) authorizeEndTxn(req *kmsg.EndTxnRequest) authz.Decision {
	return denyIf(req, c.auth.Require(authz.Write, authz.TransactionalID(req.TransactionalID)))
}

func (c call) authorizeDescribeTransactions(req *kmsg.DescribeTransactionsRequest) authz.Decision {
	denied := authz.Filter(&req.TransactionalIDs, func(id string) error {
		return c.auth.Require(authz.Describe, authz.TransactionalID(id))
	}, func(id string, err error) kmsg.DescribeTransactionsResponseTransactionState {
		return kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: apierr.Code(err)}
	})
	hidden := func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool { return c.auth.HidesTopic(t.Topic) }
	return authz.Amend(func(resp *kmsg.DescribeTransactionsResponse) {
		for i, state := range resp.TransactionStates {
			resp.TransactionStates[i].Topics = slices.DeleteFunc(state.Topics, hidden)
		}
		resp.TransactionStates = append(resp.TransactionStates, denied...)
	})
}

func (c call) authorizeListTransactions(*kmsg.ListTransactionsRequest) authz.Decision {
	return authz.Amend(func(resp *kmsg.ListTransactionsResponse) {
		resp.TransactionStates = slices.DeleteFunc(resp.TransactionStates, func(state kmsg.ListTransactionsResponseTransactionState) bool {
			return !c.auth.Allows(authz.Describe, authz.TransactionalID(state.TransactionalID))
		})
	})
}
