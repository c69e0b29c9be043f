package bench

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// The columns of the neighbours' tables.
const (
	alone      harness.Kind = "Alone"
	beside     harness.Kind = "Beside them"
	fromBare   harness.Kind = "From the bare server"
	fromBroker harness.Kind = "From the same broker"
)

// BenchmarkNeighbours shows what a producer pays for work that is not its own.
// The columns take turns, so that the machine's drift falls on all alike.
func BenchmarkNeighbours(b *testing.B) {
	b.Run("idle-partitions", besideIdlePartitions)
	b.Run("old-data", besideReadersOfOldData)
}

func besideIdlePartitions(b *testing.B) {
	reserveMemory(b)
	stages := make(map[harness.Kind]*topicRunner)
	for _, column := range []harness.Kind{alone, beside} {
		stages[column] = &topicRunner{b: b, c: newCluster(b, harness.Klamm, 3), acks: harness.AcksAll}
		startAll(b, stages[column].c)
	}
	lc := &largeCluster{Cluster: stages[beside].c, b: b}
	lc.create(10_000)
	lc.writeToEach(lc.awaitLed(len(lc.Brokers)))
	awaitIdle(b, lc.Cluster)

	results := new(table)
	for round := range *rounds {
		for _, workload := range []workload{smallRequests, mediumBatches} {
			for _, column := range rotated(round, alone, beside) {
				runner := stages[column]
				runner.with(workload, func(l load) {
					l.spread = 1
					runner.measure(l, results.recorder("One partition of 3 replicas, and 10,000 idle ones", column))
				})
			}
		}
	}
	results.printColumns(os.Stdout, alone, beside)
}

// rotated lets another column go first in each round.
func rotated(round int, columns ...harness.Kind) []harness.Kind {
	first := round % len(columns)
	return slices.Concat(columns[first:], columns[:first])
}

// oldData is old data for a consumer to read.
type oldData struct {
	load
	files string // a pattern
}

// besideReadersOfOldData also has the bare server supply the consumer. That shows
// what it costs to share no more than the machine.
func besideReadersOfOldData(b *testing.B) {
	reserveMemory(b)
	c, other := newCluster(b, harness.Klamm, 1), startBare(b)
	defer other.stop(b)
	startAll(b, c)
	runner, results := &topicRunner{b: b, c: c, acks: harness.AcksAll}, new(table)
	runner.with(largeBatches, func(old load) {
		sources := map[harness.Kind]oldData{
			fromBroker: {old, filepath.Join(c.Brokers[0].Dir, old.topic+"-*", "*.log")},
			fromBare:   {other.load(largeBatches), filepath.Join(other.dir, "*")},
		}
		for _, a := range sources {
			_, _, err := a.run(time.Minute, 4*roundBytes)
			harness.Must(b, err)
		}
		for round := range *rounds {
			runner.with(smallRequests, func(l load) { runner.produceBesideReaders(l, sources, round, results) })
		}
	})
	results.printColumns(os.Stdout, alone, fromBare, fromBroker)
}

func (runner *topicRunner) produceBesideReaders(l load, sources map[harness.Kind]oldData, round int, results *table) {
	for _, reader := range []struct {
		scenario       string
		bytesPerSecond float64
	}{
		{"A consumer reads 100 MB/s from disk", 100e6},
		{"A consumer reads from disk as fast as it can", math.Inf(1)},
	} {
		for _, produce := range []func(recorder){
			func(record recorder) { prepared.measure(runner, l, record) },
			func(record recorder) { runner.measure(l, record) },
		} {
			for _, column := range rotated(round, alone, fromBare, fromBroker) {
				unix.Sync()
				if record := results.recorder(reader.scenario, column); column == alone {
					produce(record)
				} else {
					sources[column].readDuring(runner.b, produce, reader.bytesPerSecond, record)
				}
			}
		}
	}
}

func (a oldData) readDuring(b *testing.B, produce func(recorder), bytesPerSecond float64, record recorder) {
	uncache(b, a.files)
	defer uncache(b, a.files)
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	var reading errgroup.Group
	var speed float64
	reading.Go(func() (err error) {
		speed, err = readOldData(ctx, a.load, bytesPerSecond)
		return err
	})
	produce(record)
	stop()
	harness.Must(b, reading.Wait())
	record("The consumer", megabytesPerS, speed/1e6)
}

// readOldData reads the partitions in turn, from their start until ctx ends, and
// returns its bytes a second.
func readOldData(ctx context.Context, l load, limit float64) (float64, error) {
	conn, err := harness.Dial(l.leaders[0])
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	var offsets [partitions]int64
	var total float64
	buf, start := make([]byte, 2<<20), time.Now()
	for p := int32(0); ctx.Err() == nil; p = (p + 1) % partitions {
		bytes, next, err := fetch(conn, fetchRequest(l.topic, p, offsets[p], 0), buf)
		if err != nil || bytes == 0 {
			return 0, cmp.Or(err, errors.New("the old data ran out before the round was over"))
		}
		offsets[p], total = next, total+float64(bytes)
		time.Sleep(time.Duration(total/limit*float64(time.Second)) - time.Since(start))
	}
	return total / time.Since(start).Seconds(), nil
}
