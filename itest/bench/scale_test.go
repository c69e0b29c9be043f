package bench

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

var (
	scalePartitions = flag.Int("partitions", 200_000, "the size of BenchmarkScale")
	scaleReplicas   = flag.Int("replicas", 3, "the replicas of each partition in BenchmarkScale, 2 or 3")
)

// BenchmarkScale measures one very large cluster of Klamm, once.
func BenchmarkScale(b *testing.B) {
	const inodesPerReplica, partitionsAtOnce, tmpfs = 6, 20_000, 0x01021994
	var volume unix.Statfs_t
	harness.Must(b, unix.Statfs(os.TempDir(), &volume))
	if volume.Type != tmpfs {
		b.Skip("set TMPDIR to a tmpfs, such as /dev/shm")
	}
	if needed := uint64(*scalePartitions * *scaleReplicas * inodesPerReplica); volume.Files > 0 && volume.Ffree < needed {
		b.Fatalf("%s has %d free inodes, and this needs %d: mount it with a higher nr_inodes, or lower -replicas", os.TempDir(), volume.Ffree, needed)
	}
	// The tests' ZooKeeper is tuned to start fast, and has no room for so many znodes.
	b.Setenv("_JAVA_OPTIONS", "-Xmx1g -XX:TieredStopAtLevel=4")
	reserveMemory(b)
	results, meter := new(table), meterSteal(b)
	record := results.recorder(fmt.Sprintf("%d partitions of %d replicas", *scalePartitions, *scaleReplicas), harness.Klamm)
	defer func() { // A step that fails leaves the figures of those before it.
		results.printColumns(os.Stdout, harness.Klamm)
		meter.print(b, os.Stdout)
	}()
	lc := &largeCluster{Cluster: harness.New(b, harness.Options{Brokers: 3, OwnZooKeeper: true}), b: b, replicas: *scaleReplicas}
	startAll(b, lc.Cluster)
	record("Create, until all are led", seconds, timed(func() {
		for lc.partitions < *scalePartitions {
			lc.create(min(partitionsAtOnce, *scalePartitions-lc.partitions))
		}
	}))
	cpu, memory := lc.idleCosts()
	record("Idle CPU, whole cluster", cores, cpu)
	record("Idle memory, whole cluster", megabytes, memory)

	zooKeeper := processes{lc.ZooKeeper.Pid()}
	before := zooKeeper.cpuSeconds(b)
	gone, elapsed := lc.killController()
	record("Controller gone, until all are led", seconds, elapsed)
	record("ZooKeeper's own part of that", cpuPerRound, zooKeeper.cpuSeconds(b)-before)
	record("The check alone that all are led", seconds, timed(func() { lc.awaitLed(1) }))
	awaitIdle(b, lc.Cluster)
	record("Restart after `kill -9`", seconds, timed(func() { lc.rejoin(gone) }))
	awaitIdle(b, lc.Cluster)
	record("Controlled shutdown", seconds, timed(lc.Brokers[3-gone.ID-lc.Controller().ID].Stop))
}
