package bench

import (
	"fmt"
	"os"
	"testing"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// The columns of the growth table.
const (
	tenth harness.Kind = "A tenth"
	half  harness.Kind = "Half"
	whole harness.Kind = "Whole"
)

// BenchmarkGrowth gives Klamm a tenth of a large load, half, and all of it, each
// on new brokers. A cost that steps up once, as when a cache is outgrown, shows
// between the first two. One that outgrows the work shows between the last two as well.
func BenchmarkGrowth(b *testing.B) {
	results := new(table)
	for _, scene := range []struct {
		name string
		size int
		run  func(*testing.B, int, recorder)
	}{
		{"partitions", 30_000, growPartitions},
		{"connections", 5000, growConnections},
		{"groups", 1000, growGroups},
	} {
		title := fmt.Sprint(scene.size, " ", scene.name)
		b.Run(scene.name, func(b *testing.B) {
			reserveMemory(b)
			for range slowRounds() {
				b.Run("tenth", func(b *testing.B) { scene.run(b, scene.size/10, results.recorder(title, tenth)) })
				b.Run("half", func(b *testing.B) { scene.run(b, scene.size/2, results.recorder(title, half)) })
				b.Run("whole", func(b *testing.B) { scene.run(b, scene.size, results.recorder(title, whole)) })
			}
		})
	}
	results.printColumns(os.Stdout, tenth, half, whole)
}

func growPartitions(b *testing.B, partitions int, note recorder) {
	w := &wide{Cluster: newCluster(b, harness.Klamm, 3), b: b}
	startAll(b, w.Cluster)
	// Only the larger cluster is slow enough for background work to overlap a step.
	step := func(name string, run func()) {
		servers := processesOf(w.Cluster)
		before := servers.cpuSeconds(b)
		note(name, seconds, timed(run))
		awaitRest(b, w.Cluster)
		note(name, cpuSeconds, servers.cpuSeconds(b)-before)
	}
	step("Create, until all are led", func() { w.create(partitions) })
	led := w.awaitLed(len(w.Brokers))
	step("Write a record to each, acks=all", func() { w.writeToEach(led) })
	cpu, memory := w.idleCosts()
	note("Idle CPU, whole cluster", cores, cpu)
	note("Idle memory, whole cluster", megabytes, memory)
	note("Descriptors of one broker", count, processes{w.Brokers[0].Pid()}.descriptors(b))

	leaving := w.Brokers[1]
	note("Controlled shutdown", seconds, timed(leaving.Stop))
	awaitRest(b, w.Cluster)
	note("Restart, until every ISR is full", seconds, timed(func() { w.rejoin(leaving) }))
	w.balance()
	gone, elapsed := w.loseController()
	note("Controller gone, until all are led", seconds, elapsed)
	awaitRest(b, w.Cluster)
	note("Restart after `kill -9`", seconds, timed(func() { w.rejoin(gone) }))
}
