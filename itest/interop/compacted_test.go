//go:build interop

package interop

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestAReturningReplicaAgreesWithALogThatKafkaHasCompacted(t *testing.T) {
	needJVMs(t, 2)
	c := newCluster(t, []harness.Kind{harness.Kafka, harness.Klamm, harness.Klamm})
	leader, follower, third := c.Brokers[0], c.Brokers[1], c.Brokers[2]
	c.Start()
	// Each record fills a segment, so all but the last can be compacted.
	c.CreateTopic(harness.NewTopic{Name: latestTopic, Assignment: "0,1,2",
		Configs: []string{"cleanup.policy=compact", "min.cleanable.dirty.ratio=0.01", "segment.bytes=1000"}})
	write := func(keys ...string) {
		ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
		defer cancel()
		producer := c.Client(kgo.DisableIdempotentWrite(), kgo.ProducerBatchCompression(kgo.NoCompression()))
		for _, key := range keys {
			record := &kgo.Record{Topic: latestTopic, Key: []byte(key), Value: []byte(strings.Repeat("x", 600))}
			harness.Must(t, producer.ProduceSync(ctx, record).FirstErr())
		}
	}
	write("kept", "replaced")
	c.stop(follower)
	harness.Must(t, os.Remove(filepath.Join(follower.Dir, "replication-offset-checkpoint")))
	write("replaced", "last")
	c.stop(third) // for a second missed epoch
	harness.Await(t, "Kafka to compact", func() error {
		batches, err := leader.Batches(latestTopic, 0)
		if err != nil {
			return err
		}
		return harness.Same(len(batches), 3)
	})

	c.start(follower, third)
	c.AwaitInSync(latestTopic)
	harness.Equal(t, "whether it started afresh", harness.HasLine(follower.Output(), "copying a compacted log again"), true)
	ours, err := follower.Batches(latestTopic, 0)
	harness.Must(t, err)
	theirs, err := leader.Batches(latestTopic, 0)
	harness.Must(t, err)
	harness.Equal(t, "the batches", ours, theirs)

	c.step("Kafka starts beside the files that were set aside, and keeps them")
	ownFiles := func() []string {
		names, err := filepath.Glob(filepath.Join(follower.Dir, latestTopic+"-0", "*.log.cut-*"))
		harness.Must(t, err)
		return names
	}
	before := ownFiles()
	c.stop(follower)
	follower.Kind = harness.Kafka
	c.start(follower)
	c.AwaitInSync(latestTopic)
	harness.Equal(t, "the cut files", []any{len(before), ownFiles()}, []any{2, before})
	c.checkLogs()
}
