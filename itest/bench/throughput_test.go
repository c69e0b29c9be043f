package bench

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// measure runs one round, records its figures, and returns the records acknowledged.
func measure(b *testing.B, l load, servers processes, record recorder) (records int64) {
	cpuBefore := servers.cpuSeconds(b)
	requests, elapsed, err := l.run(*roundTime, roundBytes/len(l.leaders))
	harness.Must(b, err)
	if bytes := requests * float64(l.bytes()); l.records == 1 {
		record(l.name, perSecond, requests/elapsed.Seconds())
	} else {
		record(l.name, megabytesPerS, bytes/1e6/elapsed.Seconds())
		record(l.name, cpuPerGB, (servers.cpuSeconds(b)-cpuBefore)/(bytes/1e9))
	}
	return int64(requests) * int64(l.records)
}

// topicRunner gives each round a fresh topic, replicated on every broker.
type topicRunner struct {
	b      *testing.B
	c      *harness.Cluster
	acks   harness.Acks
	topics int
}

// roundRobinAssignment puts each partition on every broker, and leaders on them in turn.
func roundRobinAssignment(c *harness.Cluster, partitions int) harness.Assignment {
	var ids []int32
	for _, broker := range c.Brokers {
		ids = append(ids, broker.ID)
	}
	var assignment []string
	for p := range partitions {
		assignment = append(assignment, harness.List(slices.Concat(ids[p%len(ids):], ids[:p%len(ids)])))
	}
	return harness.Assignment(strings.Join(assignment, " "))
}

func (runner *topicRunner) with(w workload, use func(load)) {
	runner.topics++
	l := load{workload: w, topic: fmt.Sprint("round", runner.topics), acks: runner.acks}
	for _, broker := range runner.c.Brokers {
		l.leaders = append(l.leaders, broker.Addr)
	}
	runner.c.CreateTopic(harness.NewTopic{Name: l.topic, Assignment: roundRobinAssignment(runner.c, w.partitionCount()), Configs: w.topicSettings})
	// Kafka's followers take up to a second to start on a new partition.
	_, _, err := l.run(time.Minute, w.connections*inFlight*w.bytes()*w.partitionCount()/partitions)
	harness.Must(runner.b, err)

	use(l)

	harness.Must(runner.b, runner.c.Controller().DeleteTopic(l.topic))
	for _, broker := range runner.c.Brokers {
		harness.Await(runner.b, "the round's files to go", func() error {
			left, err := filepath.Glob(filepath.Join(broker.Dir, l.topic+"-*"))
			return errors.Join(err, harness.Same(len(left), 0))
		})
	}
	syscall.Sync()
}

// measure also checks that every replica took part, and that the log has it all.
func (runner *topicRunner) measure(l load, record recorder) {
	stored := func() (records int64) {
		for _, end := range runner.c.AwaitServing(l.topic) {
			records += end
		}
		return records
	}
	before := stored()
	acknowledged := measure(runner.b, l, processesOf(runner.c), record)
	for _, p := range runner.c.Topic(l.topic).Partitions {
		harness.Equal(runner.b, "the size of an ISR", len(p.ISR), len(runner.c.Brokers))
	}
	harness.Await(runner.b, "the log to hold what was acknowledged", func() error { return harness.Same(stored()-before, acknowledged) })
}

// warmUp lasts for its least time, and then until a pass beats no earlier one by 5%.
func (runner *topicRunner) warmUp(workloads []workload) {
	least, best := *warmUpTime*time.Duration(len(runner.c.Brokers)), make(map[string]float64)
	for start, gaining := time.Now(), true; gaining || time.Since(start) < least; {
		gaining = false
		for _, w := range workloads {
			runner.with(w, func(l load) {
				requests, elapsed, err := l.run(least/10, roundBytes/len(l.leaders))
				harness.Must(runner.b, err)
				rate := requests / elapsed.Seconds()
				gaining, best[w.name] = gaining || rate > 1.05*best[w.name], max(best[w.name], rate)
			})
		}
	}
}

// run warms Kafka up, and then measures each workload.
func (runner *topicRunner) run(kind harness.Kind, workloads []workload, record recorder) {
	if isKafka(kind) {
		runner.warmUp(workloads)
	}
	for range *rounds {
		for _, w := range workloads {
			unspoiled(runner.b, record, func(record recorder) { runner.with(w, func(l load) { runner.measure(l, record) }) })
		}
	}
}

func measureBare(b *testing.B, acks harness.Acks, workloads []workload, record recorder) {
	for _, w := range slices.Repeat(workloads, *rounds) {
		unspoiled(b, record, func(record recorder) {
			server := startBare(b)
			l := server.load(w)
			l.acks = acks
			measure(b, l, processes{server.process.Pid()}, record)
			server.stop(b)
		})
	}
}

func oneBroker(b *testing.B, kind harness.Kind, record recorder) {
	if kind == bare {
		measureBare(b, harness.AcksLeader, []workload{smallRequests, mediumBatches, largeBatches}, record)
		return
	}
	c := newCluster(b, kind, 1)
	timeLaunches(b, c, record)
	time.Sleep(quietTime)
	record("Resident memory, idle", megabytes, processesOf(c).residentMB(b))

	runner := &topicRunner{b: b, c: c, acks: harness.AcksLeader}
	runner.run(kind, []workload{smallRequests, mediumBatches, largeBatches, lz4Batches, syncedWrites}, record)
	record("Resident memory, at its peak under load", megabytes, processesOf(c).peakMB(b))
}

// acksAll is one broker's rate of acknowledgements that wait for whatever its defaults promise.
func acksAll(b *testing.B, kind harness.Kind, record recorder) {
	workloads := []workload{durableWrites, spreadWrites, durableBatches}
	if kind == bare {
		measureBare(b, harness.AcksAll, workloads, record)
		return
	}
	c := newCluster(b, kind, 1)
	startAll(b, c)
	(&topicRunner{b: b, c: c, acks: harness.AcksAll}).run(kind, workloads, record)
}

// timeLaunches restarts a broker that has one topic, and leaves it running.
func timeLaunches(b *testing.B, c *harness.Cluster, record recorder) {
	broker := c.Brokers[0]
	startAll(b, c)
	c.CreateTopic(harness.NewTopic{Name: "first", Partitions: partitions, Replicas: 1})
	first := load{workload: workload{records: 1, recordBytes: 100, connections: 1}, topic: "first", acks: harness.AcksAll, leaders: []string{broker.Addr}}
	for range *rounds {
		broker.Stop()
		start := time.Now()
		launch(b, broker)
		for {
			_, _, err := first.run(time.Minute, inFlight*first.bytes())
			if err == nil {
				break
			}
			if time.Since(start) > harness.Timeout {
				b.Fatal(err)
			}
			time.Sleep(2 * time.Millisecond)
		}
		record("Launch to first acknowledged produce", seconds, time.Since(start).Seconds())
	}
}

func threeBrokers(b *testing.B, kind harness.Kind, record recorder) {
	c := newCluster(b, kind, 3)
	startAll(b, c)
	runner := &topicRunner{b: b, c: c, acks: harness.AcksAll}
	flushed := flushedByKafka
	if isKafka(kind) {
		flushed.topicSettings = syncedWrites.topicSettings
	}
	runner.run(kind, []workload{smallRequests, mediumBatches, largeBatches, flushed}, record)
	for _, client := range []latencyClient{prepared, franzGo} {
		runner.with(singleRecords, func(l load) {
			// Each client takes other paths than the throughput rounds did.
			client.run(runner, l)
			for start := time.Now(); isKafka(kind) && time.Since(start) < *warmUpTime; {
				client.run(runner, l)
			}
			for range *rounds {
				unspoiled(b, record, func(record recorder) { client.measure(runner, l, record) })
			}
		})
	}
}
