package bench

import (
	"syscall"
	"testing"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// manyPartitions times what operators wait for, with 3,000 partitions of 3
// replicas.
func manyPartitions(b *testing.B, kind harness.Kind, record recorder) {
	create := func() *largeCluster {
		w := &largeCluster{Cluster: newCluster(b, kind, 3), b: b}
		startAll(b, w.Cluster)
		syscall.Sync()
		record("Create, until all are led", seconds, timed(func() { w.create(3000) }))
		return w
	}
	for range slowRounds() - 1 {
		for _, broker := range create().Brokers {
			broker.Kill()
		}
	}
	w := create()
	cpu, memory := w.idleCosts()
	record("Idle CPU, whole cluster", cores, cpu)
	record("Idle memory, whole cluster", megabytes, memory)

	s := &topicRunner{b: b, c: w.Cluster, acks: harness.AcksAll}
	for range slowRounds() {
		leaving := w.Brokers[(w.Controller().ID+1)%3]
		record("Controlled shutdown", seconds, timed(leaving.Stop))
		awaitIdle(b, w.Cluster)
		record("Restart, until every ISR is full", seconds, timed(func() { w.rejoin(leaving) }))
		w.electPreferredLeaders()

		gone, elapsed := w.killController()
		record("Controller gone, until all are led", seconds, elapsed)
		awaitIdle(b, w.Cluster)
		w.rejoin(gone)
		w.electPreferredLeaders()

		s.with(largeBatches, func(l load) {
			// In parts, as Kafka can take longer for the whole than a connection may last.
			for range 4 {
				_, _, err := l.run(harness.Timeout, 2e9/4)
				harness.Must(b, err)
			}
			// Three replicas' write-back to one disk would decide the result. No recovery point moves.
			syscall.Sync()
			gone, _ := w.killController()
			record("Restart after `kill -9`, with 2 GB to recover", seconds, timed(func() { w.rejoin(gone) }))
		})
		w.electPreferredLeaders()
	}
}
