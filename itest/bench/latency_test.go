package bench

import (
	"bufio"
	"context"
	"encoding/binary"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

const (
	recordInterval = time.Second / 2000
	// The first records of a round meet new connections, and do not count.
	settlingRecords = 1000
	// So many records that wait for a turn go in one batch, as 16 KB do in Kafka's client.
	largestBacklog = 16
)

// A schedule says when each record is due. Record i goes to partition i % partitions.
// The loop is open: a delay counts from that time, however late the record was sent.
type schedule struct {
	start  time.Time
	delays []float64 // in milliseconds, by record
}

func (t *schedule) lateness(record int) time.Duration {
	return time.Since(t.start) - time.Duration(record)*recordInterval
}

func (t *schedule) arrived(record int) { t.delays[record] = t.lateness(record).Seconds() * 1000 }

// follow calls send as each record falls due. Go's own timers would be up to a
// millisecond late, which is more than the delay that is measured.
func (t *schedule) follow(send func(record int) error) error {
	for record := range t.delays {
		for early := -t.lateness(record); early > 0; early = -t.lateness(record) {
			_, _ = unix.Select(0, nil, nil, nil, new(unix.NsecToTimeval(int64(early)))) // a signal only ends it early
		}
		if err := send(record); err != nil {
			return err
		}
	}
	return nil
}

// A latencyClient produces a schedule's records, and consumes them from the offsets given.
type latencyClient struct {
	name     string
	exchange func(runner *topicRunner, l load, from []int64, t *schedule) error
}

var (
	prepared = latencyClient{"Produce to consume at 2,000 records/s", exchangePrepared}
	franzGo  = latencyClient{"The same through franz-go", exchangeThroughFranzGo}
)

func (c latencyClient) run(runner *topicRunner, l load) (delays []float64) {
	from := runner.c.AwaitServing(l.topic)
	records := (settlingRecords + int(*roundTime/recordInterval)) / partitions * partitions
	t := &schedule{time.Now(), make([]float64, records)}
	harness.Must(runner.b, c.exchange(runner, l, from, t))
	delays = t.delays[settlingRecords:]
	if slices.Min(delays) <= 0 {
		runner.b.Fatal("a record did not arrive, or did before it was due")
	}
	return delays
}

func (c latencyClient) measure(runner *topicRunner, l load, record recorder) {
	delays := c.run(runner, l)
	record(c.name+", p50", milliseconds, median(delays))
	record(c.name+", p99", milliseconds, quantile(delays, 0.99))
}

// exchangePrepared gives each partition a connection to write on and one to read on.
func exchangePrepared(_ *topicRunner, l load, from []int64, t *schedule) error {
	var producers [partitions]partitionProducer
	var clients errgroup.Group
	each := len(t.delays) / partitions
	var batches [largestBacklog][]byte
	for i := range batches {
		batches[i] = workload{records: i + 1, recordBytes: singleRecords.recordBytes}.batch()
	}
	for p := range producers {
		leader := l.leaders[p%len(l.leaders)]
		conn, err := harness.Dial(leader)
		if err != nil {
			return err
		}
		defer conn.Close()
		producers[p].conn, producers[p].left = conn, each
		for _, batch := range batches {
			producers[p].frames = append(producers[p].frames, produceFrame(l.topic, int32(p), l.acks, batch))
		}
		clients.Go(producers[p].readAcknowledgements)
		clients.Go(func() error {
			return tail(leader, l.topic, int32(p), from[p], each, func(n int) { t.arrived(n*partitions + p) })
		})
	}
	clients.Go(func() error {
		return t.follow(func(record int) error { return producers[record%partitions].advance(1, 0) })
	})
	return clients.Wait()
}

// A partitionProducer sends each record as it falls due. While inFlight requests are unanswered,
// records gather into a batch, so that a slow broker does not fall ever further behind.
type partitionProducer struct {
	conn   net.Conn
	frames [][]byte // with one record, with two, and so on

	mu sync.Mutex
	// Of the records that are left, some are due.
	left, due int
	waiting   int
}

func (l *partitionProducer) advance(fallenDue, answered int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.due, l.waiting = l.due+fallenDue, l.waiting-answered
	for l.due > 0 && l.waiting < inFlight {
		records := min(l.due, len(l.frames))
		if _, err := l.conn.Write(l.frames[records-1]); err != nil {
			return err
		}
		l.left, l.due, l.waiting = l.left-records, l.due-records, l.waiting+1
	}
	return nil
}

func (l *partitionProducer) finished() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.left == 0 && l.waiting == 0
}

func (l *partitionProducer) readAcknowledgements() error {
	for in := bufio.NewReader(l.conn); !l.finished(); {
		if err := readAcknowledgement(in); err != nil {
			return err
		}
		if err := l.advance(0, 1); err != nil {
			return err
		}
	}
	return nil
}

// tail reports the arrival of each of a partition's next records, numbered from zero.
func tail(addr, topic string, partition int32, from int64, count int, arrived func(n int)) error {
	conn, err := harness.Dial(addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	buf := make([]byte, 2<<20)
	for n := 0; n < count; {
		_, next, err := fetch(conn, fetchRequest(topic, partition, from+int64(n), 500*time.Millisecond), buf)
		if err != nil {
			return err
		}
		for ; n < int(next-from); n++ {
			arrived(n)
		}
	}
	return nil
}

// exchangeThroughFranzGo has no linger, so it batches only when its requests queue.
func exchangeThroughFranzGo(runner *topicRunner, l load, from []int64, t *schedule) error {
	offsets := make(map[int32]kgo.Offset)
	for partition, end := range from {
		offsets[int32(partition)] = kgo.NewOffset().At(end)
	}
	client := runner.c.Client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{l.topic: offsets}),
		kgo.ProducerLinger(0), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer client.Close()
	withTimeout, cancel := context.WithTimeout(runner.b.Context(), harness.Timeout)
	defer cancel()
	ctx, fail := context.WithCancelCause(withTimeout)
	defer fail(nil)

	var producer errgroup.Group
	producer.Go(func() error {
		return t.follow(func(record int) error {
			value := make([]byte, singleRecords.recordBytes)
			binary.BigEndian.PutUint32(value, uint32(record))
			client.Produce(ctx, &kgo.Record{Topic: l.topic, Partition: int32(record % partitions), Value: value}, func(_ *kgo.Record, err error) {
				if err != nil {
					fail(err)
				}
			})
			return context.Cause(ctx)
		})
	})
	for left := len(t.delays); left > 0 && ctx.Err() == nil; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			fail(err)
		}
		for r := range fetches.RecordsAll() {
			t.arrived(int(binary.BigEndian.Uint32(r.Value)))
			left--
		}
	}
	if err := producer.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}
