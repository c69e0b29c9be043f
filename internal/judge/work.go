package judge

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/record"
	"github.com/klamm-mq/klamm/internal/topic"
)

// data are the partitions that the clients write and the ledger audits.
var data = []topic.Partition{{Topic: "data", Index: 0}, {Topic: "data", Index: 1}}

func (j *Judge) createTopics(admin *client) {
	j.Eventually("the topic to exist", func() error {
		if err := admin.createTopic(data[0].Topic, int32(len(data))); !errors.Is(err, kerr.TopicAlreadyExists) {
			return err
		}
		return nil
	})
}

func batchOf(opts record.BuilderOptions, value string) []byte {
	builder := record.NewBuilder(opts)
	builder.Add(time.Now().UnixMilli(), nil, []byte(value))
	return builder.Finish()
}

// producePlainly never repeats a record, so none may appear twice.
func producePlainly(ctx context.Context, c *client, l *ledger) {
	for n := 0; c.think(ctx, c.j.opts.Pace); n++ {
		to, value := pick(c.random, data...), fmt.Sprint(c.name, "-", n)
		if offset, err := c.produce(to, batchOf(record.BuilderOptions{}, value), nil); err == nil {
			l.saw(c, to, offset, value)
		}
	}
}

// produceIdempotently repeats each record until it is acknowledged.
func produceIdempotently(ctx context.Context, c *client, l *ledger) {
	producer, err := c.initProducer(nil)
	for ; err != nil; producer, err = c.initProducer(nil) {
		if !c.think(ctx, c.j.opts.Pace) {
			return
		}
	}
	l.claimProducerID(c, producer.ProducerID)
	to := pick(c.random, data...)
	for sequence := int32(0); c.think(ctx, c.j.opts.Pace); {
		value := fmt.Sprint(c.name, "-", sequence)
		offset, err := c.produce(to, batchOf(record.BuilderOptions{ProducerID: producer.ProducerID, BaseSequence: sequence, Idempotent: true}, value), nil)
		if errors.Is(err, kerr.OutOfOrderSequenceNumber) {
			c.j.Failf("%s was told that %s is out of order, so an acknowledged record is gone", c.name, value)
			return
		}
		if err == nil {
			l.saw(c, to, offset, value)
			sequence++
		}
	}
}

// transact writes to every partition in each transaction. After any error it
// starts a new epoch, which aborts what is open and fences its late requests.
func transact(ctx context.Context, c *client, l *ledger) {
	for n := 0; c.think(ctx, c.j.opts.Pace); {
		producer, err := c.initProducer(&c.name)
		for sequence := int32(0); err == nil && c.think(ctx, c.j.opts.Pace); sequence, n = sequence+1, n+1 {
			err = runTransaction(c, l, producer, sequence, fmt.Sprint(c.name, "-", n))
		}
	}
}

func runTransaction(c *client, l *ledger, producer *kmsg.InitProducerIDResponse, sequence int32, name string) error {
	coordinator := route{coordinates: coordinated{1, c.name}}
	add := kmsg.NewPtrAddPartitionsToTxnRequest()
	add.Version, add.TransactionalID, add.ProducerID, add.ProducerEpoch = 3, c.name, producer.ProducerID, producer.ProducerEpoch
	add.Topics = []kmsg.AddPartitionsToTxnRequestTopic{{Topic: data[0].Topic, Partitions: []int32{0, 1}}}
	_, err := ask(c, coordinator, add, func(r *kmsg.AddPartitionsToTxnResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	if err != nil {
		return err
	}
	l.decided(name, aborted)
	for _, to := range data {
		opts := record.BuilderOptions{ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch, BaseSequence: sequence, Transactional: true}
		offset, err := c.produce(to, batchOf(opts, name), &c.name)
		if err != nil {
			return err
		}
		l.saw(c, to, offset, name)
	}

	end := kmsg.NewPtrEndTxnRequest()
	end.Version, end.TransactionalID, end.ProducerID, end.ProducerEpoch = 3, c.name, producer.ProducerID, producer.ProducerEpoch
	if end.Commit = c.random.IntN(4) > 0; end.Commit {
		l.decided(name, uncertain)
	}
	_, err = ask(c, coordinator, end, func(r *kmsg.EndTxnResponse) int16 { return r.ErrorCode })
	if err == nil && end.Commit {
		l.decided(name, committed)
	}
	return err
}

// consume waits at the end of a partition, where a wrong answer is likeliest.
func consume(ctx context.Context, c *client, l *ledger) {
	from := pick(c.random, data...)
	for next := int64(0); c.think(ctx, c.j.opts.Pace/2); {
		req := fetchRequest(from, next, 0)
		req.MinBytes, req.MaxWaitMillis = 1, 1000
		answer, err := c.fetch(from, req)
		if errors.Is(err, kerr.OffsetOutOfRange) {
			// A deposed leader that has yet to hear of it can say so.
			c.j.Note("%s: offset %d of %s is out of range", c.name, next, from)
		}
		for _, r := range readRecords(c.j, answer.RecordBatches) {
			if r.offset >= answer.HighWatermark {
				c.j.Failf("%s read offset %d of %s, whose high watermark was %d", c.name, r.offset, from, answer.HighWatermark)
			}
			l.saw(c, from, r.offset, r.value)
			next = r.offset + 1
		}
	}
}

// commitOffsets gives each commit a partition's next number, and never two at once.
func commitOffsets(ctx context.Context, c *client, l *ledger) {
	for offset := int64(1); c.think(ctx, c.j.opts.Pace); {
		p := kmsg.NewOffsetCommitRequestTopicPartition()
		p.Partition, p.Offset = data[0].Index, offset
		req := kmsg.NewPtrOffsetCommitRequest()
		req.Version, req.Group = 8, toGroupCoordinator.coordinates.key
		req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: data[0].Topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{p}}}
		_, err := ask(c, toGroupCoordinator, req, func(r *kmsg.OffsetCommitResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
		l.committed(offset, err == nil)
		offset++
	}
}

func administer(ctx context.Context, c *client, l *ledger) {
	for n := 0; c.think(ctx, 5*time.Second); n++ {
		var what string
		var err error
		switch c.random.IntN(4) {
		case 0:
			req := kmsg.NewPtrElectLeadersRequest()
			req.Version, req.TimeoutMillis = 2, 2500
			what = "elects preferred leaders"
			_, err = ask(c, toController, req, func(r *kmsg.ElectLeadersResponse) int16 { return r.ErrorCode })
		case 1:
			what, err = createAndDelete(ctx, c, l, fmt.Sprint("scratch", n))
		default:
			what, err = reassign(c)
		}
		c.j.Note("ADMIN: %s %s: %v", c.name, what, err)
	}
}

func createAndDelete(ctx context.Context, c *client, l *ledger, name string) (string, error) {
	if err := c.createTopic(name, 2); err != nil || !c.think(ctx, time.Second) {
		return "creates " + name, err
	}
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.Version, req.TimeoutMillis, req.TopicNames = 5, 2500, []string{name}
	_, err := ask(c, toController, req, func(r *kmsg.DeleteTopicsResponse) int16 { return r.Topics[0].ErrorCode })
	if err == nil || errors.Is(err, kerr.RequestTimedOut) {
		l.deleted(name)
	}
	return "creates and deletes " + name, err
}

// reassign moves a partition to two brokers or more, or cancels its move.
func reassign(c *client) (string, error) {
	target := pick(c.random, data[0], data[1], topic.Partition{Topic: topic.ConsumerOffsets}, topic.Partition{Topic: topic.TransactionState})
	var replicas []int32
	if c.random.IntN(5) > 0 {
		for _, id := range c.random.Perm(len(c.j.opts.Brokers))[:2+c.random.IntN(2)] {
			replicas = append(replicas, c.j.opts.Brokers[id].ID)
		}
	}
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: target.Topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: target.Index, Replicas: replicas}},
	}}
	_, err := ask(c, toController, req, func(r *kmsg.AlterPartitionAssignmentsResponse) int16 {
		if r.ErrorCode != 0 {
			return r.ErrorCode
		}
		return r.Topics[0].Partitions[0].ErrorCode
	})
	return fmt.Sprint("moves ", target, " to ", replicas), err
}
