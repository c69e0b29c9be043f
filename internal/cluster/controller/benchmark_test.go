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
func benchmark(b *testing.B, created bool, job func(tc *testCluster, partitions int32)) {
	run := func(b *testing.B, newStore func() znode.Store) {
		for _, partitions := range []int32{300, 3000} {
			b.Run(fmt.Sprint("partitions=", partitions), func(b *testing.B) {
				b.ReportAllocs()
				b.StopTimer()
				for range b.N {
					store := newStore()
					tc := newTestCluster(b, store)
					for id := range int32(3) {
						tc.start(id)
						tc.until(func(b *scriptedBroker) bool { return len(b.peers) == len(tc.brokers) })
					}
					if created {
						tc.create(topicWithCounts("t", partitions, 3))
					}
					b.StartTimer()
					job(tc, partitions)
					b.StopTimer()
					tc.close()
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
func (tc *testCluster) until(holds func(*scriptedBroker) bool) {
	deadline := time.Now().Add(time.Minute)
	for _, b := range tc.brokers {
		for met := false; ; time.Sleep(200 * time.Microsecond) {
			if b.with(func() { met = holds(b) }); met {
				break
			}
			if time.Now().After(deadline) {
				tc.Fatalf("broker %d never got there", b.id)
			}
		}
	}
}

func BenchmarkCreation(b *testing.B) {
	benchmark(b, false, func(tc *testCluster, partitions int32) { tc.create(topicWithCounts("t", partitions, 3)) })
}

func BenchmarkControlledShutdown(b *testing.B) {
	benchmark(b, true, func(tc *testCluster, _ int32) {
		tc.equal("the answer", tc.controlledShutdown(2, tc.brokers[2].epoch), &kmsg.ControlledShutdownResponse{Version: 3})
	})
}

func BenchmarkFailover(b *testing.B) {
	benchmark(b, true, func(tc *testCluster, partitions int32) {
		tc.kill(0)
		last := partition("t", int(partitions-1))
		tc.until(func(b *scriptedBroker) bool { return len(b.roles[last].ISR) == 2 && len(b.metadata[last].ISR) == 2 })
	})
}
