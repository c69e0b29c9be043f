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
	stages := make(map[harness.Kind]*stage)
	for _, column := range []harness.Kind{alone, beside} {
		stages[column] = &stage{b: b, c: newCluster(b, harness.Klamm, 3), acks: harness.AcksAll}
		startAll(b, stages[column].c)
	}
	w := &wide{Cluster: stages[beside].c, b: b}
	w.create(10_000)
	w.writeToEach(w.awaitLed(len(w.Brokers)))
	awaitRest(b, w.Cluster)

	results := new(table)
	for round := range *rounds {
		for _, work := range []work{smallRequests, mediumBatches} {
			for _, column := range inTurn(round, alone, beside) {
				s := stages[column]
				s.with(work, func(l load) {
					l.spread = 1
					s.measure(l, results.recorder("One partition of 3 replicas, and 10,000 idle ones", column))
				})
			}
		}
	}
	results.printColumns(os.Stdout, alone, beside)
}

// inTurn lets another column go first in each round.
func inTurn(round int, columns ...harness.Kind) []harness.Kind {
	first := round % len(columns)
	return slices.Concat(columns[first:], columns[:first])
}

// archive is old data for a consumer to read.
type archive struct {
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
	s, results := &stage{b: b, c: c, acks: harness.AcksAll}, new(table)
	s.with(largeBatches, func(old load) {
		archives := map[harness.Kind]archive{
			fromBroker: {old, filepath.Join(c.Brokers[0].Dir, old.topic+"-*", "*.log")},
			fromBare:   {other.load(largeBatches), filepath.Join(other.dir, "*")},
		}
		for _, a := range archives {
			_, _, err := a.run(time.Minute, 4*roundBytes)
			harness.Must(b, err)
		}
		for round := range *rounds {
			s.with(smallRequests, func(l load) { s.produceBesideReaders(l, archives, round, results) })
		}
	})
	results.printColumns(os.Stdout, alone, fromBare, fromBroker)
}

func (s *stage) produceBesideReaders(l load, archives map[harness.Kind]archive, round int, results *table) {
	for _, reader := range []struct {
		scene          string
		bytesPerSecond float64
	}{
		{"A consumer reads 100 MB/s from disk", 100e6},
		{"A consumer reads from disk as fast as it can", math.Inf(1)},
	} {
		for _, produce := range []func(recorder){
			func(note recorder) { prepared.measure(s, l, note) },
			func(note recorder) { s.measure(l, note) },
		} {
			for _, column := range inTurn(round, alone, fromBare, fromBroker) {
				unix.Sync()
				if note := results.recorder(reader.scene, column); column == alone {
					produce(note)
				} else {
					archives[column].readDuring(s.b, produce, reader.bytesPerSecond, note)
				}
			}
		}
	}
}

func (a archive) readDuring(b *testing.B, produce func(recorder), bytesPerSecond float64, note recorder) {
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
	produce(note)
	stop()
	harness.Must(b, reading.Wait())
	note("The consumer", megabytesPerS, speed/1e6)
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
	room, began := make([]byte, 2<<20), time.Now()
	for p := int32(0); ctx.Err() == nil; p = (p + 1) % partitions {
		bytes, next, err := fetch(conn, fetchRequest(l.topic, p, offsets[p], 0), room)
		if err != nil || bytes == 0 {
			return 0, cmp.Or(err, errors.New("the old data ran out before the round was over"))
		}
		offsets[p], total = next, total+float64(bytes)
		time.Sleep(time.Duration(total/limit*float64(time.Second)) - time.Since(began))
	}
	return total / time.Since(began).Seconds(), nil
}
