package harness

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	loadInterval = 10 * time.Millisecond // between two records of a partition
	loadLimit    = 60_000                // records of a partition; ten minutes' worth
)

// A Load writes numbered records to every partition of an empty topic through
// an idempotent acks=all producer, while a consumer follows it. It is the
// topic's only writer, so record n of a partition belongs at offset n.
type Load struct {
	cluster  *Cluster
	topic    string
	producer *kgo.Client
	// deposedFetches counts the correct OFFSET_OUT_OF_RANGE errors. See fetchEpochs.
	deposedFetches atomic.Int64

	stopProducing, stopConsuming context.CancelFunc
	producing, consuming         sync.WaitGroup

	mu       sync.Mutex
	sent     int64   // to each partition
	acked    []int64 // by partition
	consumed []int64 // by partition
	firstErr error
}

// StartLoad starts a Load and waits for its first acknowledgements.
func (c *Cluster) StartLoad(topic string) *Load {
	c.t.Helper()
	return c.StartLoadEvery(topic, loadInterval)
}

// StartLoadEvery is StartLoad with a given time between two records of a partition.
func (c *Cluster) StartLoadEvery(topic string, interval time.Duration) *Load {
	c.t.Helper()
	partitions := len(c.Topic(topic).Partitions)
	l := &Load{cluster: c, topic: topic, acked: make([]int64, partitions), consumed: make([]int64, partitions)}
	l.producer = c.Client(fastFailover(
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.ProduceRequestTimeout(3*time.Second),
		kgo.UnknownTopicRetries(-1), // as Java's producer does: a replica that moved away answers so
		kgo.StopProducerOnDataLossDetected(),
	)...)
	epochs := newFetchEpochs()
	consumer := c.consumer(topic, kgo.Dialer(epochs.dial))

	var producing, consuming context.Context
	producing, l.stopProducing = context.WithCancel(c.t.Context())
	consuming, l.stopConsuming = context.WithCancel(c.t.Context())
	l.producing.Go(func() { l.produce(producing, interval) })
	l.consuming.Go(func() { l.consume(consuming, consumer, epochs) })
	c.t.Cleanup(func() {
		l.producing.Wait()
		l.consuming.Wait()
	})
	l.AwaitProgress()
	return l
}

// fastFailover adds the options that make a client notice a new leader quickly.
func fastFailover(options ...kgo.Opt) []kgo.Opt {
	return append(options,
		kgo.MetadataMinAge(100*time.Millisecond),
		kgo.MetadataMaxAge(time.Second),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
		kgo.RequestTimeoutOverhead(3*time.Second),
	)
}

func (c *Cluster) consumer(topic string, options ...kgo.Opt) *kgo.Client {
	return c.Client(fastFailover(append(options,
		kgo.ConsumeTopics(topic),
		kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart()),
		kgo.FetchMaxWait(200*time.Millisecond),
	)...)...)
}

func loadValue(partition int32, n int64) string {
	return fmt.Sprintf("record %d of partition %d", n, partition)
}

func (l *Load) produce(ctx context.Context, interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for n := range int64(loadLimit) {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		l.mu.Lock()
		l.sent++
		l.mu.Unlock()
		for partition := range int32(len(l.acked)) {
			record := &kgo.Record{Topic: l.topic, Partition: partition, Value: []byte(loadValue(partition, n))}
			l.producer.Produce(l.cluster.t.Context(), record, func(record *kgo.Record, err error) {
				l.check("the producer", l.acked, record, err)
			})
		}
	}
}

func (l *Load) consume(ctx context.Context, consumer *kgo.Client, epochs *fetchEpochs) {
	lastEpoch := make([]int32, len(l.consumed)) // of each partition's last record
	fromDeposedLeader := func(failed kgo.FetchError) bool {
		deposed := errors.Is(failed.Err, kerr.OffsetOutOfRange) && epochs.outOfRangeOnlyBefore(failed.Partition, lastEpoch[failed.Partition])
		if deposed {
			l.deposedFetches.Add(1)
		}
		return deposed
	}
	for ctx.Err() == nil {
		fetches := consumer.PollFetches(ctx)
		if err := firstDataError(slices.DeleteFunc(fetches.Errors(), fromDeposedLeader)); err != nil {
			l.check("the consumer", l.consumed, nil, err)
		}
		for record := range fetches.RecordsAll() {
			lastEpoch[record.Partition] = record.LeaderEpoch
			l.check("the consumer", l.consumed, record, nil)
		}
	}
}

// check verifies a record that was acknowledged or consumed. counts is the number of
// records that this client has had so far, by partition.
func (l *Load) check(who string, counts []int64, record *kgo.Record, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		err = checkNext(counts, record)
	}
	if err != nil && l.firstErr == nil {
		l.firstErr = fmt.Errorf("%s of %s: %w", who, l.topic, err)
	}
}

// checkNext counts a record, which must be the next of its partition and lie
// at its own offset. Any loss, duplicate or reordering breaks one of the two.
func checkNext(counts []int64, record *kgo.Record) error {
	n := counts[record.Partition]
	counts[record.Partition]++
	if want := loadValue(record.Partition, n); string(record.Value) != want || record.Offset != n {
		return fmt.Errorf("got %q at offset %d, want %q at offset %d", record.Value, record.Offset, want, n)
	}
	return nil
}

// AwaitProgress waits until every partition has acknowledged, and shown to the
// consumer, a record that was sent after this call.
func (l *Load) AwaitProgress() {
	l.cluster.t.Helper()
	l.awaitCount(l.sentSoFar() + 1)
}

// Progress returns a function that tells the share of partitions that have
// acknowledged a record sent after this call.
func (l *Load) Progress() func() float64 {
	mark := l.sentSoFar()
	return func() float64 {
		l.mu.Lock()
		defer l.mu.Unlock()
		served := 0
		for _, count := range l.acked {
			if count > mark {
				served++
			}
		}
		return float64(served) / float64(len(l.acked))
	}
}

// FetchedFromDeposedLeader reports whether the consumer has gone back to a deposed leader, and found its log too short.
func (l *Load) FetchedFromDeposedLeader() bool { return l.deposedFetches.Load() > 0 }

// Records returns how many records have been sent, to all partitions together.
func (l *Load) Records() int64 { return l.sentSoFar() * int64(len(l.acked)) }

func (l *Load) sentSoFar() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sent
}

func (l *Load) awaitCount(count int64) {
	t := l.cluster.t
	t.Helper()
	Await(t, "the load on "+l.topic, func() error {
		t.Helper()
		l.mu.Lock()
		defer l.mu.Unlock()
		Must(t, l.firstErr)
		if slices.Min(l.acked) < count || slices.Min(l.consumed) < count {
			return fmt.Errorf("acknowledged %v and consumed %v, want %d of each", l.acked, l.consumed, count)
		}
		return nil
	})
}

// Stop ends the load. It fails the test unless every record was acknowledged
// and consumed, with no error to the application.
func (l *Load) Stop() {
	l.cluster.t.Helper()
	l.StopProducing()
	l.stopConsuming()
	l.consuming.Wait()
}

// StopProducing is Stop, except that the consumer goes on waiting for more.
func (l *Load) StopProducing() {
	l.cluster.t.Helper()
	l.stopProducing()
	l.producing.Wait()
	l.awaitCount(l.sentSoFar())
}

// Verify stops the load and reads the topic afresh. It must hold each record
// once, in order, at the offset that was acknowledged, and nothing else.
func (l *Load) Verify() {
	t := l.cluster.t
	t.Helper()
	l.Stop()
	want := slices.Repeat([]int64{l.sentSoFar()}, len(l.acked))
	Await(t, "the end offsets of "+l.topic, func() error { return Same(l.cluster.AwaitServing(l.topic), want) })

	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	defer cancel()
	consumer := l.cluster.consumer(l.topic)
	defer consumer.Close()
	for read := make([]int64, len(want)); !slices.Equal(read, want); {
		fetches := consumer.PollFetches(ctx)
		if err := errors.Join(ctx.Err(), firstDataError(fetches.Errors())); err != nil {
			t.Fatalf("read %v of %v records of %s: %v", read, want, l.topic, err)
		}
		for record := range fetches.RecordsAll() {
			Must(t, checkNext(read, record))
		}
	}
}

// firstDataError returns the first of a consumer's errors that may mean lost or corrupt
// records. It ignores those that a consumer reports and then retries: an unreachable
// broker, and one that has restarted and has no metadata yet.
func firstDataError(failures []kgo.FetchError) error {
	for _, failed := range failures {
		_, unreachable := errors.AsType[*net.OpError](failed.Err)
		_, hungUp := errors.AsType[*kgo.ErrFirstReadEOF](failed.Err)
		if !unreachable && !hungUp && !errors.Is(failed.Err, kerr.UnknownTopicID) && !errors.Is(failed.Err, context.Canceled) {
			return fmt.Errorf("partition %d: %w", failed.Partition, failed.Err)
		}
	}
	return nil
}
