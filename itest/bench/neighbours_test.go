package bench

import (
	"os"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// The columns of the neighbours' table.
const (
	alone  harness.Kind = "Alone"
	beside harness.Kind = "Beside them"
)

// BenchmarkNeighbours shows what a producer pays for work that is not its own.
func BenchmarkNeighbours(b *testing.B) {
	results := new(table)
	b.Run("idle-partitions", func(b *testing.B) { besideIdlePartitions(b, results) })
	b.Run("old-data", func(b *testing.B) { besideReadersOfOldData(b, results) })
	results.printPair(os.Stdout, alone, beside)
}

func besideIdlePartitions(b *testing.B, results *table) {
	reserveMemory(b)
	w := &wide{Cluster: newCluster(b, harness.Klamm, 3), b: b}
	startAll(b, w.Cluster)
	s := &stage{b: b, c: w.Cluster, acks: harness.AcksAll}
	run := func(column harness.Kind) {
		for range *rounds {
			for _, work := range []work{smallRequests, mediumBatches} {
				s.with(work, func(l load) {
					l.spread = 1
					measure(b, l, processesOf(s.c), results.recorder("One partition of 3 replicas, and 10,000 idle ones", column))
				})
			}
		}
	}
	run(alone)
	w.create(10_000)
	w.writeToEach(w.awaitLed(len(w.Brokers)))
	awaitRest(b, s.c)
	run(beside)
}

func besideReadersOfOldData(b *testing.B, results *table) {
	reserveMemory(b)
	c := newCluster(b, harness.Klamm, 1)
	startAll(b, c)
	s := &stage{b: b, c: c, acks: harness.AcksAll}
	s.with(largeBatches, func(l load) {
		_, _, err := l.run(time.Minute, 4*roundBytes)
		harness.Must(b, err)
		ends := c.AwaitServing(l.topic)
		const scene = "2,000 records/s, and a consumer that reads the same partitions from disk"
		for range *rounds {
			uncache(b, c.Brokers[0], l.topic)
			noteLatencies(latencies(b, c, l.topic), results.recorder(scene, alone))

			done := make(chan error, 1)
			go func() {
				began := time.Now()
				bytes, err := consume(l.leaders[0], l.topic, ends)
				b.Logf("the consumer read %.0f MB in %v", bytes/1e6, time.Since(began))
				done <- err
			}()
			delays := latencies(b, c, l.topic)
			if len(done) > 0 {
				b.Fatal("the consumer had read everything before the round was over")
			}
			harness.Must(b, <-done)
			noteLatencies(delays, results.recorder(scene, beside))
		}
	})
}
