package controller

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/testing/zktest"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
	"github.com/klamm-mq/klamm/internal/zk/zookeeper"
)

// benchmark times job on three scripted brokers, so that it measures the
// controller and its store without the brokers' disks.
func benchmark(b *testing.B, created bool, job func(w *world, partitions int32)) {
	run := func(b *testing.B, newStore func() znode.Store) {
		for _, partitions := range []int32{300, 3000} {
			b.Run(fmt.Sprint("partitions=", partitions), func(b *testing.B) {
				b.ReportAllocs()
				b.StopTimer()
				for range b.N {
					store := newStore()
					w := newWorld(b, store)
					for id := range int32(3) {
						w.start(id)
						w.until(func(b *scriptedBroker) bool { return len(b.peers) == len(w.brokers) })
					}
					if created {
						w.create(counted("t", partitions, 3))
					}
					b.StartTimer()
					job(w, partitions)
					b.StopTimer()
					w.close()
					store.Close()
				}
			})
		}
	}
	b.Run("memory", func(b *testing.B) { run(b, func() znode.Store { return memstore.New() }) })
	b.Run("zookeeper", func(b *testing.B) {
		server, clusters := zktest.Start(b), 0
		run(b, func() znode.Store {
			clusters++
			return must(zookeeper.New(zookeeper.Options{Connect: fmt.Sprint(server.Addr, "/", clusters), SessionTimeout: 18 * time.Second}))
		})
	})
}

// until waits for a condition to hold on every broker.
func (w *world) until(holds func(*scriptedBroker) bool) {
	deadline := time.Now().Add(time.Minute)
	for _, b := range w.brokers {
		for met := false; ; time.Sleep(200 * time.Microsecond) {
			if b.with(func() { met = holds(b) }); met {
				break
			}
			if time.Now().After(deadline) {
				w.Fatalf("broker %d never got there", b.id)
			}
		}
	}
}

func BenchmarkCreation(b *testing.B) {
	benchmark(b, false, func(w *world, partitions int32) { w.create(counted("t", partitions, 3)) })
}

func BenchmarkControlledShutdown(b *testing.B) {
	benchmark(b, true, func(w *world, _ int32) {
		w.equal("the answer", w.shutDown(2, w.brokers[2].epoch), &kmsg.ControlledShutdownResponse{Version: 3})
	})
}

func BenchmarkFailover(b *testing.B) {
	benchmark(b, true, func(w *world, partitions int32) {
		w.kill(0)
		last := partition("t", int(partitions-1))
		w.until(func(b *scriptedBroker) bool { return len(b.roles[last].ISR) == 2 && len(b.metadata[last].ISR) == 2 })
	})
}
