package server

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// This file has the rules of the APIs for producer ids and transactions.

// From this version on, only brokers send AddPartitionsToTxn.
const addPartitionsFromBrokers = 4

func (a access) initProducerID(req *kmsg.InitProducerIDRequest) verdict {
	var err error
	if req.TransactionalID != nil {
		err = a.require(opWrite, aTransaction(*req.TransactionalID))
	} else if !a.server.acls.MayWriteSomeTopic(a.who) {
		err = a.require(opIdempotentWrite, theCluster)
	}
	if err != nil {
		return verdict{refusal: &kmsg.InitProducerIDResponse{ErrorCode: apierr.Code(err), ProducerID: -1, ProducerEpoch: -1}}
	}
	return verdict{}
}

// addPartitionsToTxn adds all the partitions or none.
func (a access) addPartitionsToTxn(req *kmsg.AddPartitionsToTxnRequest) verdict {
	if req.Version >= addPartitionsFromBrokers {
		return onCluster(opClusterAction, refuseWhole[kmsg.Request])(a, req)
	}
	whole := a.require(opWrite, aTransaction(req.TransactionalID))
	refusals := sift(&req.Topics, func(t kmsg.AddPartitionsToTxnRequestTopic) error {
		if whole == nil && topic.IsInternal(t.Topic) {
			return errTopicDenied
		}
		return a.requireAfter(whole, opWrite, t.Topic)
	}, refuseAddedTopic)
	if whole == nil && len(refusals) == 0 {
		return verdict{}
	}
	for _, t := range req.Topics {
		answer := refuseAddedTopic(t, kerr.OperationNotAttempted)
		for i, index := range t.Partitions {
			if _, exists := a.server.metadata.Snapshot().Partition(topic.Partition{Topic: t.Topic, Index: index}); !exists {
				answer.Partitions[i].ErrorCode = kerr.UnknownTopicOrPartition.Code
			}
		}
		refusals = append(refusals, answer)
	}
	return verdict{refusal: &kmsg.AddPartitionsToTxnResponse{Topics: refusals}}
}

func refuseAddedTopic(t kmsg.AddPartitionsToTxnRequestTopic, err error) kmsg.AddPartitionsToTxnResponseTopic {
	return kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic, Partitions: failAll[kmsg.AddPartitionsToTxnResponseTopicPartition](t.Partitions, err)}
}

// mayCommitIn judges a transaction's use of a group.
func (a access) mayCommitIn(transactionalID, group string) error {
	if err := a.require(opWrite, aTransaction(transactionalID)); err != nil {
		return err
	}
	return a.require(opRead, aGroup(group))
}

func (a access) addOffsetsToTxn(req *kmsg.AddOffsetsToTxnRequest) verdict {
	if err := a.mayCommitIn(req.TransactionalID, req.Group); err != nil {
		return verdict{refusal: refuseWhole(req, err)}
	}
	return verdict{}
}

func (a access) txnOffsetCommit(req *kmsg.TxnOffsetCommitRequest) verdict {
	whole := a.mayCommitIn(req.TransactionalID, req.Group)
	refusals := sift(&req.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) error {
		return a.requireAfter(whole, opRead, t.Topic)
	}, func(t kmsg.TxnOffsetCommitRequestTopic, err error) kmsg.TxnOffsetCommitResponseTopic {
		indexes := each(t.Partitions, func(p kmsg.TxnOffsetCommitRequestTopicPartition) int32 { return p.Partition })
		return kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, Partitions: failAll[kmsg.TxnOffsetCommitResponseTopicPartition](indexes, err)}
	})
	if len(req.Topics) == 0 {
		return verdict{refusal: &kmsg.TxnOffsetCommitResponse{Topics: refusals}}
	}
	return appending(refusals, func(resp *kmsg.TxnOffsetCommitResponse) *[]kmsg.TxnOffsetCommitResponseTopic { return &resp.Topics })
}

// writeTxnMarkers also admits an operator who aborts a hanging transaction.
func (a access) writeTxnMarkers(req *kmsg.WriteTxnMarkersRequest) verdict {
	if a.has(opAlter, theCluster) {
		return verdict{}
	}
	return onCluster(opClusterAction, refuseWriteTxnMarkers)(a, req)
}

func (a access) describeTransactions(req *kmsg.DescribeTransactionsRequest) verdict {
	refusals := sift(&req.TransactionalIDs, func(id string) error {
		return a.require(opDescribe, aTransaction(id))
	}, func(id string, err error) kmsg.DescribeTransactionsResponseTransactionState {
		return kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: apierr.Code(err)}
	})
	return amending(func(resp *kmsg.DescribeTransactionsResponse) {
		for i, state := range resp.TransactionStates {
			resp.TransactionStates[i].Topics = slices.DeleteFunc(state.Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
				return !a.has(opDescribe, aTopic(t.Topic))
			})
		}
		resp.TransactionStates = append(resp.TransactionStates, refusals...)
	})
}

func (a access) listTransactions(*kmsg.ListTransactionsRequest) verdict {
	return amending(func(resp *kmsg.ListTransactionsResponse) {
		resp.TransactionStates = slices.DeleteFunc(resp.TransactionStates, func(state kmsg.ListTransactionsResponseTransactionState) bool {
			return !a.has(opDescribe, aTransaction(state.TransactionalID))
		})
	})
}
