package itest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestEveryReplicaIsADirectoryOfSegmentsNamedByTheirFirstOffset(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 2})
	c.CreateTopic(harness.NewTopic{Name: "first", Assignment: "0,1", Configs: []string{"segment.bytes=12000"}})
	// Each batch is over half a segment.
	for range 2 {
		c.Brokers[0].Write("first", harness.AcksAll, numbered(92, 100)...)
	}

	for _, broker := range c.Brokers {
		dir := broker.PartitionDir("first", 0)
		want := []string{"leader-epoch-checkpoint", "partition.metadata", "00000000000000000092.snapshot"}
		for _, suffix := range []string{"log", "index", "timeindex"} {
			want = append(want, fmt.Sprintf("%020d.%s", 0, suffix), fmt.Sprintf("%020d.%s", 92, suffix))
		}
		slices.Sort(want)
		harness.Await(t, "the files in "+dir, func() error {
			entries, err := os.ReadDir(dir)
			harness.Must(t, err)
			var names []string
			for _, entry := range entries {
				names = append(names, entry.Name())
			}
			return harness.Same(names, want)
		})

		broker.Stop()
		epochs, err := os.ReadFile(filepath.Join(dir, "leader-epoch-checkpoint"))
		harness.Must(t, err)
		harness.Equal(t, "the first epoch", harness.HasLine(string(epochs), "0 0"), true)
		watermarks, err := os.ReadFile(filepath.Join(broker.Dir, "replication-offset-checkpoint"))
		harness.Must(t, err)
		if broker.ID == 0 { // a follower may not have the last high watermark yet
			harness.Equal(t, "the high watermarks", string(watermarks), "0\n1\nfirst 0 184\n")
		}
	}
}
