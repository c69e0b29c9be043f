//go:build interop

package interop

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// verify ends the traffic. Then it has each broker in turn lead its topics and
// reads them afresh, so that every replica's indexes of offsets and of aborted
// transactions are put to use.
func (tr *traffic) verify() {
	c := tr.c
	c.t.Helper()
	tr.stopSource()
	tr.source.Wait()
	tr.awaitCount(tr.sent)
	tr.stopRest()
	tr.rest.Wait()
	harness.Must(c.t, tr.firstErr)
	c.step("verifying %d records of each partition", tr.sent)

	stored, err := kadm.NewClient(tr.reader).FetchOffsets(c.t.Context(), readerGroup)
	harness.Must(c.t, errors.Join(err, stored.Error()))
	for partition, offsets := range tr.offsets {
		harness.Equal(c.t, "the reader's offset", stored[relayedTopic][int32(partition)].At, offsets[tr.sent-1]+1)
	}
	c.AwaitIdentical(sourceTopic)
	c.AwaitIdentical(relayedTopic)
	for _, b := range c.Up() {
		for _, topic := range []string{sourceTopic, relayedTopic, latestTopic} {
			c.makeLeader(b, topic)
		}
		tr.verifySequence(sourceTopic, func(_ int32, n int) int64 { return int64(n) })
		tr.verifySequence(relayedTopic, func(partition int32, n int) int64 { return tr.offsets[partition][n] })
		tr.verifyLatest()
	}
}

func (tr *traffic) verifySequence(topic string, offsetOf func(partition int32, n int) int64) {
	t := tr.c.t
	t.Helper()
	var seen counts
	for _, r := range tr.c.readCommitted(topic) {
		harness.Must(t, countNext(&seen, r))
		if n := seen[r.Partition] - 1; n >= tr.sent || r.Offset != offsetOf(r.Partition, n) {
			t.Fatalf("number %d of %s-%d has appeared at offset %d", n, topic, r.Partition, r.Offset)
		}
	}
	harness.Equal(t, "the records of "+topic, seen, countsOf(tr.sent))
}

// verifyLatest checks that compaction kept the order and each key's last value.
func (tr *traffic) verifyLatest() {
	t := tr.c.t
	t.Helper()
	var numbers [trafficPartitions][]int
	for _, r := range tr.c.readCommitted(latestTopic) {
		n, err := numberOf(r)
		harness.Must(t, err)
		if earlier := numbers[r.Partition]; len(earlier) > 0 && n <= earlier[len(earlier)-1] {
			t.Fatalf("number %d follows %v in %s-%d", n, earlier, latestTopic, r.Partition)
		}
		numbers[r.Partition] = append(numbers[r.Partition], n)
	}
	for partition, kept := range numbers {
		for n := max(0, tr.sent-latestKeys); n < tr.sent; n++ {
			if !slices.Contains(kept, n) {
				t.Fatalf("%s-%d lacks number %d, the last of its key", latestTopic, partition, n)
			}
		}
	}
}

// readCommitted returns a topic's committed records, up to its high watermarks.
func (c *cluster) readCommitted(topic string) (records []*kgo.Record) {
	c.t.Helper()
	ends := c.AwaitServing(topic)
	ctx, cancel := context.WithTimeout(c.t.Context(), harness.Timeout)
	defer cancel()
	// Small fetches begin in the middle of segments and of transactions.
	consumer := c.Client(retrying(kgo.ConsumeTopics(topic), kgo.KeepControlRecords(), kgo.FetchMaxPartitionBytes(3000))...)
	defer consumer.Close()
	for next := make([]int64, len(ends)); !reached(next, ends); {
		fetches := consumer.PollFetches(ctx)
		if err := errorIn(fetches); err != nil {
			c.t.Fatalf("read %s up to %v of %v: %v", topic, next, ends, err)
		}
		for r := range fetches.RecordsAll() {
			next[r.Partition] = r.Offset + 1
			if !r.Attrs.IsControl() {
				records = append(records, r)
			}
		}
	}
	return records
}

func reached(next, ends []int64) bool {
	for partition, end := range ends {
		if next[partition] < end {
			return false
		}
	}
	return true
}

// wantValues checks the committed values of a topic with one partition.
func (c *cluster) wantValues(topic string, want ...string) {
	c.t.Helper()
	harness.Await(c.t, "the values of "+topic, func() error {
		var values []string
		for _, r := range c.readCommitted(topic) {
			values = append(values, fmt.Sprintf("%.40s", r.Value))
		}
		return harness.Same(values, want)
	})
}

// An openTransaction outlasts a change of brokers.
type openTransaction struct {
	c      *cluster
	client *kgo.Client
	topic  string
}

// begin opens a transaction, under an id that is also its first value.
func (c *cluster) begin(id, topic string) *openTransaction {
	c.t.Helper()
	txn := &openTransaction{c, c.Client(retrying(kgo.TransactionalID(id), kgo.TransactionTimeout(transactionTimeout))...), topic}
	harness.Must(c.t, txn.client.BeginTransaction())
	txn.write(id)
	return txn
}

func (txn *openTransaction) write(value string) {
	txn.c.t.Helper()
	ctx, cancel := context.WithTimeout(txn.c.t.Context(), harness.Timeout)
	defer cancel()
	harness.Must(txn.c.t, txn.client.ProduceSync(ctx, &kgo.Record{Topic: txn.topic, Value: []byte(value)}).FirstErr())
}

// end writes one more value, which needs the producer's sequence to be known.
func (txn *openTransaction) end(how kgo.TransactionEndTry, value string) {
	txn.c.t.Helper()
	txn.write(value)
	harness.Must(txn.c.t, txn.client.EndTransaction(txn.c.t.Context(), how))
	txn.client.Close()
}
