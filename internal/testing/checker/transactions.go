package checker

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// commitsPerGroup is small, so that a later commit seldom hides the loss of an earlier one.
const commitsPerGroup = 3

// txnProducer is one producer epoch of a transactional id.
type txnProducer struct {
	*client
	id        int64
	epoch     int16
	sequences map[topic.Partition]int32
}

// produceTransactional writes to every data partition and commits an offset in each
// transaction. After any error it starts a new producer epoch, which aborts the open
// transaction and fences delayed requests.
func (c *client) produceTransactional(ctx context.Context) {
	for n := int64(1); c.think(ctx, 1); {
		producer, err := c.initProducer(&c.name)
		if err != nil {
			continue
		}
		c.model.observeProducerID(c, producer.ProducerID)
		t := txnProducer{c, producer.ProducerID, producer.ProducerEpoch, make(map[topic.Partition]int32)}
		for ; err == nil && c.think(ctx, 2); n++ {
			err = t.run(ctx, n)
		}
	}
}

func (t txnProducer) run(ctx context.Context, n int64) error {
	name, group := fmt.Sprint(t.name, ".", n), fmt.Sprint(t.name, "-offsets-", n/commitsPerGroup)
	t.model.locked(func() { t.model.transactions[name] = &transaction{open, group, n} })
	partitions := data
	if slices.Contains(t.ck.topics(), compactedTopic) {
		partitions = append(slices.Clone(data), compacted)
	}
	if err := t.addPartitionsToTxn(partitions); err != nil {
		return err
	}
	for _, to := range partitions {
		b := t.newBatch(to, record.BuilderOptions{ProducerID: t.id, ProducerEpoch: t.epoch, BaseSequence: t.sequences[to], Transactional: true}, name)
		req := produceRequest(to, b.bytes, acksAll)
		req.TransactionID = &t.name
		offset, err := t.produce(to, req)
		if err != nil {
			return err
		}
		t.sequences[to] += int32(len(b.entries))
		t.model.observeAck(t.client, b, offset)
	}
	if err := t.commitOffset(group, n); err != nil {
		return err
	}
	// Keep the transaction open for consumers and faults to meet. Sometimes it times out
	// or is abandoned.
	if t.random.IntN(3) == 0 && !t.think(ctx, pick(t.random, 1, 1, 1, 1, 1, 1, 1, longPause)) {
		return ctx.Err()
	}
	return t.endTxn(name, t.random.IntN(4) > 0)
}

func (t txnProducer) addPartitionsToTxn(partitions []topic.Partition) error {
	req := kmsg.NewPtrAddPartitionsToTxnRequest()
	req.Version, req.TransactionalID, req.ProducerID, req.ProducerEpoch = 3, t.name, t.id, t.epoch
	for _, p := range partitions {
		if p.Index == 0 {
			req.Topics = append(req.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: p.Topic})
		}
		last := &req.Topics[len(req.Topics)-1]
		last.Partitions = append(last.Partitions, p.Index)
	}
	_, err := request(t.client, toTxnCoordinator(t.name), req, func(r *kmsg.AddPartitionsToTxnResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	return err
}

func (t txnProducer) commitOffset(group string, offset int64) error {
	add := kmsg.NewPtrAddOffsetsToTxnRequest()
	add.Version, add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = 3, t.name, t.id, t.epoch, group
	if _, err := request(t.client, toTxnCoordinator(t.name), add, func(r *kmsg.AddOffsetsToTxnResponse) int16 { return r.ErrorCode }); err != nil {
		return err
	}
	p := kmsg.NewTxnOffsetCommitRequestTopicPartition()
	p.Partition, p.Offset = data[0].Index, offset
	req := kmsg.NewPtrTxnOffsetCommitRequest()
	req.Version, req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Group = 3, t.name, t.id, t.epoch, group
	req.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: dataTopic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{p}}}
	_, err := request(t.client, toGroupCoordinator(group), req, func(r *kmsg.TxnOffsetCommitResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	return err
}

func (t txnProducer) endTxn(name string, commit bool) error {
	req := kmsg.NewPtrEndTxnRequest()
	req.Version, req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Commit = 3, t.name, t.id, t.epoch, commit
	if commit {
		t.model.observeOutcome(t.name, name, committing)
	}
	_, err := request(t.client, toTxnCoordinator(t.name), req, func(r *kmsg.EndTxnResponse) int16 { return r.ErrorCode })
	if err == nil && commit {
		t.model.observeOutcome(t.name, name, committed)
		t.ck.Count(Transactions, 1)
	}
	return err
}
