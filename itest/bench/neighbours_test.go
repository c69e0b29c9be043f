package bench

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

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
		for range slowRounds() {
			for _, work := range []work{smallRequests, mediumBatches} {
				s.with(work, func(l load) {
					l.spread = 1
					s.measure(l, results.recorder("One partition of 3 replicas, and 10,000 idle ones", column))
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
		_, _, err := l.run(time.Minute, 3*roundBytes)
		harness.Must(b, err)
		for _, reader := range slices.Repeat([]struct {
			scene          string
			bytesPerSecond float64
		}{
			{"A consumer reads 100 MB/s from disk", 100e6},
			{"A consumer reads from disk as fast as it can", math.Inf(1)},
		}, slowRounds()) {
			for _, produce := range []func(recorder){
				func(note recorder) { prepared.measure(s, l, note) },
				func(note recorder) {
					s.measure(load{work: smallRequests, topic: l.topic, acks: l.acks, leaders: l.leaders}, note)
				},
			} {
				uncache(b, c.Brokers[0], l.topic)
				produce(results.recorder(reader.scene, alone))

				ctx, stop := context.WithCancel(b.Context())
				var reading errgroup.Group
				var speed float64
				reading.Go(func() (err error) {
					speed, err = readOldData(ctx, l, reader.bytesPerSecond)
					return err
				})
				produce(results.recorder(reader.scene, beside))
				stop()
				harness.Must(b, reading.Wait())
				results.recorder(reader.scene, beside)("The consumer", megabytesPerS, speed/1e6)
			}
		}
	})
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
