package soak

import (
	"errors"
	"flag"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

var churnTime = flag.Duration("leaks.time", 0, "churn for this long; 0 runs the fewest rounds that can show a leak")

const (
	churners = 3
	// minRounds fill the bounded caches of a broker, such as the status page's recent
	// changes, and are many times the tolerance.
	minRounds = 100
)

// tolerance is what may differ without a leak. It does not grow with the rounds.
var tolerance = resourceUsage{goroutines: 3, descriptors: 3, heapBytes: 256 << 10}

func TestChurnLeaksNothing(t *testing.T) {
	t.Parallel()
	harness.OnlyKlamm(t, "the test reads Go's runtime metrics")
	c := harness.New(t, harness.Options{Brokers: 3, Settings: shortExpirySettings()})
	var probes []probe
	for _, b := range c.Brokers {
		probes = append(probes, launchWithProbe(t, b))
	}
	for _, b := range c.Brokers {
		b.AwaitReady()
	}
	c.AwaitBrokers()
	c.CreateTopic(harness.NewTopic{Name: permanentTopic, Assignment: "0,1,2 1,2,0 2,0,1", Configs: []string{"retention.ms=1000", "segment.bytes=20000"}})
	work := &churn{cluster: c, abandoned: map[*harness.Broker][]int32{}, abandonedAt: map[*harness.Broker]time.Time{}}

	for _, b := range c.Brokers {
		warmUpConnections(t, b)
	}
	warmUp := churnFor(t, work, 0, *churnTime/20)
	var before []resourceUsage
	for _, pr := range probes {
		held, err := pr.read()
		harness.Must(t, err)
		before = append(before, held)
	}

	rounds := churnFor(t, work, warmUp, *churnTime)
	t.Logf("%d rounds after %d to warm up; the tolerance is %v, or %d bytes of heap a round", rounds, warmUp, tolerance, tolerance.heapBytes/rounds)
	if len(work.failedRounds) > 0 {
		t.Logf("a step failed in %d rounds, first in %v", len(work.failedRounds), work.failedRounds[0])
	}
	if len(work.failedRounds) > (warmUp+rounds)/20 {
		t.Error("too many steps failed for the churn to show anything")
	}
	for i, pr := range probes {
		var after resourceUsage
		t.Cleanup(func() {
			if open, err := pr.descriptors(); t.Failed() && err == nil {
				t.Logf("%v has these open, among others: %q", pr.broker, open[max(0, len(open)-30):])
			}
		})
		harness.Await(t, fmt.Sprintf("%v to hold no more than it began with, %v", c.Brokers[i], before[i]), func() (err error) {
			if after, err = pr.read(); err == nil {
				err = after.checkGrowth(before[i])
			}
			return err
		})
		t.Logf("%v began with %v, and ends with %v", c.Brokers[i], before[i], after)
	}
}

// warmUpConnections opens more connections at once than churn ever does. Go never frees
// goroutine records or map buckets, so the baseline must include them.
func warmUpConnections(t *testing.T, b *harness.Broker) {
	for range 500 {
		conn, err := harness.Dial(b.Addr)
		harness.Must(t, err)
		defer conn.Close()
	}
	_, err := b.Metadata() // it is accepted after the others
	harness.Must(t, err)
}

// shortExpirySettings lets whatever can expire do so within seconds.
func shortExpirySettings() []string {
	return []string{
		"connections.max.idle.ms=2000", "request.timeout.ms=3000",
		fmt.Sprint("max.incremental.fetch.session.cache.slots=", sessionSlots),
		"group.min.session.timeout.ms=1000", "offsets.retention.minutes=1", "offsets.retention.check.interval.ms=200",
		"transaction.abort.timed.out.transaction.cleanup.interval.ms=200",
		"transactional.id.expiration.ms=2000", "transaction.remove.expired.transaction.cleanup.interval.ms=200",
		"producer.id.expiration.ms=2000", "producer.id.expiration.check.interval.ms=200",
		"log.initial.task.delay.ms=0", "log.retention.check.interval.ms=500", "log.segment.delete.delay.ms=200",
		"log.cleaner.backoff.ms=500", "log.cleaner.delete.retention.ms=500",
		"offsets.topic.segment.bytes=20000", "transaction.state.log.segment.bytes=20000",
		"auto.create.topics.enable=false", "replica.fetch.backoff.ms=20",
	}
}

// churnFor runs rounds for a time, and waits until the cluster says that all
// they made is gone. It returns their number.
func churnFor(t *testing.T, work *churn, first int, span time.Duration) int {
	t.Helper()
	var rounds atomic.Int64
	var running sync.WaitGroup
	start := time.Now()
	for range churners {
		running.Go(func() {
			for !t.Failed() && (rounds.Load() < minRounds || time.Since(start) < span) {
				if err := work.round(t.Context(), first+int(rounds.Add(1))); err != nil {
					t.Error(err)
				}
			}
		})
	}
	running.Wait()
	if harness.Must(t, work.finish()); t.Failed() {
		t.FailNow()
	}
	for _, b := range work.cluster.Brokers {
		harness.Await(t, b.String()+" to expire all state of the churn", func() error { return checkAllExpired(b) })
	}
	return int(rounds.Load())
}

func checkAllExpired(b *harness.Broker) error {
	const permanent = 3 // with the two internal topics
	metadata, err := b.Metadata()
	groups := harness.Request[*kmsg.ListGroupsResponse](b, kmsg.NewPtrListGroupsRequest()).Groups
	transactions := harness.Request[*kmsg.ListTransactionsResponse](b, kmsg.NewPtrListTransactionsRequest()).TransactionStates
	describe := kmsg.NewPtrDescribeProducersRequest()
	describe.Topics = []kmsg.DescribeProducersRequestTopic{{Topic: permanentTopic, Partitions: []int32{0, 1, 2}}}
	producers := 0
	for _, p := range harness.Request[*kmsg.DescribeProducersResponse](b, describe).Topics[0].Partitions {
		producers += len(p.ActiveProducers)
	}
	if len(metadata.Topics) != permanent || len(groups)+len(transactions)+producers > 0 {
		err = errors.Join(err, fmt.Errorf("it has %d topics, %d groups, %d transactional ids and %d producers", len(metadata.Topics), len(groups), len(transactions), producers))
	}
	return err
}
