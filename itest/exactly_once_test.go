package itest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestAPipelineWritesEachRecordOnceWhileLeadersAndCoordinatorsAreKilled(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3, Session: harness.ShortSession, Settings: []string{"min.insync.replicas=2"}})
	c.CreateTopic(harness.NewTopic{Name: "input", Assignment: "0,1,2 1,2,0 2,0,1"})
	c.CreateTopic(harness.NewTopic{Name: "output", Assignment: "1,2,0 2,0,1 0,1,2"})
	load := c.StartLoad("input")
	p := startPipeline(t, c, "worker-a", "worker-b")
	p.awaitCopied(c.AwaitServing("input"))

	for _, target := range []func() *harness.Broker{
		func() *harness.Broker { return coordinatorOf(t, c, groupCoordinator, pipelineGroup) },
		func() *harness.Broker { return coordinatorOf(t, c, transactionCoordinator, "worker-a") },
		func() *harness.Broker { return c.Brokers[c.Topic("output").Partitions[0].Leader] },
	} {
		for _, topic := range []string{"input", "output", "__consumer_offsets", "__transaction_state"} {
			c.AwaitInSync(topic)
		}
		killed := target()
		killed.Kill()
		c.AwaitBrokers()
		load.AwaitProgress()
		p.awaitCopied(c.AwaitServing("input"))
		killed.Start()
	}

	load.Verify()
	counts := c.AwaitServing("input")
	p.awaitCopied(counts)
	p.stopWorkers()

	// One more record shows that neither a copy nor an open transaction follows the last.
	closer := c.Client(fastRetries(kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	for partition, count := range counts {
		harness.Must(t, closer.ProduceSync(t.Context(), copyOf(int32(partition), count)).FirstErr())
		counts[partition]++
	}
	p.awaitCopied(counts)
	c.AwaitIdentical("output")
}

const (
	pipelineGroup  = "copiers"
	restartBackoff = 500 * time.Millisecond
	// When a partition's leader and the transaction coordinator die together, franz-go
	// can stop sending that partition's records, and ignores their context. Only closing
	// the client ends the wait.
	produceLimit = 30 * time.Second
)

// A pipeline has workers that write the offset of each record of "input" to the
// same partition of "output". So a read_committed consumer of a partition must
// see 0, 1, 2 and so on.
type pipeline struct {
	t           *testing.T
	stopWorkers func()

	mu       sync.Mutex
	copied   []int64 // by partition
	firstErr error
}

func copyOf(partition int32, offset int64) *kgo.Record {
	return &kgo.Record{Topic: "output", Partition: partition, Value: strconv.AppendInt(nil, offset, 10)}
}

func fastRetries(options ...kgo.Opt) []kgo.Opt {
	return append(options,
		kgo.MetadataMinAge(100*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
		kgo.RequestRetries(1000),
		kgo.AlwaysRetryEOF(), // it would otherwise take a broker's death for a demand for SASL
		kgo.FetchMaxWait(200*time.Millisecond),
	)
}

func startPipeline(t *testing.T, c *harness.Cluster, transactionalIDs ...string) *pipeline {
	p := &pipeline{t: t, copied: make([]int64, len(c.Topic("output").Partitions))}
	var seeds []string
	for _, b := range c.Brokers {
		seeds = append(seeds, b.Addr)
	}

	var workers, reader sync.WaitGroup
	working, stop := context.WithCancel(t.Context())
	for _, id := range transactionalIDs {
		workers.Go(func() {
			// As an application would, it starts afresh after any error.
			for working.Err() == nil {
				if err := p.work(working, seeds, id); err != nil {
					t.Logf("%s starts again: %v", id, err)
					time.Sleep(restartBackoff)
				}
			}
		})
	}
	p.stopWorkers = func() {
		stop()
		workers.Wait()
	}

	consumer := c.Client(fastRetries(kgo.ConsumeTopics("output"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))...)
	reader.Go(func() {
		for t.Context().Err() == nil {
			consumer.PollFetches(t.Context()).EachRecord(p.check)
		}
	})
	t.Cleanup(func() {
		p.stopWorkers()
		reader.Wait()
	})
	return p
}

// work copies until ctx ends. It aborts every fourth transaction, so that
// readers always have something to leave out.
func (p *pipeline) work(ctx context.Context, seeds []string, transactionalID string) error {
	session, err := kgo.NewGroupTransactSession(fastRetries(
		kgo.SeedBrokers(seeds...), kgo.TransactionalID(transactionalID), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ConsumerGroup(pipelineGroup), kgo.ConsumeTopics("input"), kgo.HeartbeatInterval(200*time.Millisecond),
		kgo.SessionTimeout(6*time.Second), // a worker cannot leave a dead coordinator, so the next one waits this out
	)...)
	if err != nil {
		return err
	}
	closeSession := sync.OnceFunc(session.Close)
	defer closeSession()
	// This aborts what the last instance left open, whose offsets would hold up the group.
	if _, _, err := session.Client().ProducerID(ctx); err != nil {
		return err
	}
	for n := 1; ctx.Err() == nil; n++ {
		var copies []*kgo.Record
		for record := range session.PollFetches(ctx).RecordsAll() {
			copies = append(copies, copyOf(record.Partition, record.Offset))
		}
		if len(copies) == 0 {
			continue
		}
		if err := session.Begin(); err != nil {
			return err
		}
		stalled := time.AfterFunc(produceLimit, closeSession)
		failed := session.ProduceSync(p.t.Context(), copies...).FirstErr()
		stalled.Stop()
		_, err := session.End(p.t.Context(), failed == nil && n%4 != 0)
		if err := errors.Join(failed, err); err != nil {
			return err
		}
	}
	return nil
}

func (p *pipeline) check(record *kgo.Record) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if want := p.copied[record.Partition]; string(record.Value) != fmt.Sprint(want) {
		p.firstErr = cmp.Or(p.firstErr, fmt.Errorf("output-%d has copy %s at offset %d, where %d is due", record.Partition, record.Value, record.Offset, want))
	}
	p.copied[record.Partition]++
}

// awaitCopied waits until each partition of the output has at least that many records.
func (p *pipeline) awaitCopied(counts []int64) {
	p.t.Helper()
	harness.Await(p.t, "the pipeline", func() error {
		p.t.Helper()
		p.mu.Lock()
		defer p.mu.Unlock()
		harness.Must(p.t, p.firstErr)
		if !slices.EqualFunc(p.copied, counts, func(got, want int64) bool { return got >= want }) {
			return fmt.Errorf("it has copied %v of %v", p.copied, counts)
		}
		return nil
	})
}
