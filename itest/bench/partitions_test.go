package bench

import (
	"testing"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// manyPartitions times what operators wait for, with 3,000 partitions of 3
// replicas. Most rows are measured once, as Kafka needs minutes for them.
func manyPartitions(b *testing.B, who harness.Kind, note recorder) {
	w := &wide{Cluster: newCluster(b, who, 3), b: b}
	startAll(b, w.Cluster)
	note("Create, until all are led", seconds, timed(func() { w.create(3000) }))
	cpu, memory := w.idleCosts()
	note("Idle CPU, whole cluster", cores, cpu)
	note("Idle memory, whole cluster", megabytes, memory)

	leaving := w.Brokers[1]
	note("Controlled shutdown", seconds, timed(leaving.Stop))
	note("Restart, until every ISR is full", seconds, timed(func() { w.rejoin(leaving) }))

	w.balance()
	gone, elapsed := w.loseController()
	note("Controller gone, until all are led", seconds, elapsed)
	w.rejoin(gone)

	s := &stage{b: b, c: w.Cluster, acks: harness.AcksAll}
	s.with(largeBatches, func(l load) {
		_, _, err := l.run(harness.Patience, 2e9)
		harness.Must(b, err)
		gone, elapsed := w.loseController()
		note("Controller gone, with 6 GB still to be written back", seconds, elapsed)
		note("Restart after `kill -9`, with 2 GB to recover", seconds, timed(func() { w.rejoin(gone) }))
	})
}
