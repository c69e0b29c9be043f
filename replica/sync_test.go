package replica

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/replica/internal/isr"
)

func withMinISR(n int) func(*cluster) { return func(c *cluster) { c.topic.MinInSyncReplicas = n } }

// electComparing is elect by a controller that compares logs, and with changes to the role.
func (c *cluster) electComparing(members []int32, changes ...func(*metadata.Role)) *broker {
	roles := c.nextEpoch(members...)
	roles[0].ComparesLogs = true
	for _, change := range changes {
		change(&roles[0])
	}
	c.apply(roles, c.replicas...)
	return c.brokers[members[0]]
}

var allThree = []int32{1, 2, 3}

// syncWatch counts the fsyncs of the batches of orders on one broker, and can hold them up.
type syncWatch struct {
	count  atomic.Int32
	resume func()
}

func (b *broker) watchSyncs(stall bool) *syncWatch {
	gate := make(chan struct{})
	w := &syncWatch{resume: sync.OnceFunc(func() { close(gate) })}
	if !stall {
		w.resume()
	}
	b.disk.Intercept(func(op memfs.Op) error {
		if op.Kind == memfs.Sync && strings.Contains(op.Path, orders.String()) && strings.HasSuffix(op.Path, ".log") {
			w.count.Add(1)
			<-gate
		}
		return nil
	})
	return w
}

// syncedOffsets has that of orders on each broker, in order.
func (c *cluster) syncedOffsets() string {
	synctest.Wait()
	var offsets []int64
	for _, id := range c.replicas {
		log, _ := c.brokers[id].store.Log(orders)
		offsets = append(offsets, log.Synced())
	}
	return fmt.Sprint(offsets)
}

func (b *broker) writeTo(id topic.Partition, batch []byte, acksAll bool) DelayedProduce {
	b.c.t.Helper()
	w, err := b.Append(id, batch, AppendOptions{AcksAll: acksAll})
	b.c.must(err)
	synctest.Wait()
	return w
}

func oneRecord() []byte { return batch(record.BuilderOptions{}, "v") }

func TestOnlyTheCopiesThatThePromiseNeedsAreSynced(t *testing.T) {
	for name, test := range map[string]struct {
		minISR int
		role   func(*metadata.Role)
		want   string
	}{
		"a minimum of 1":     {1, func(*metadata.Role) {}, "[20 0 0]"},
		"a minimum of 2":     {2, func(*metadata.Role) {}, "[20 20 0]"},
		"a minimum of 5":     {5, func(*metadata.Role) {}, "[20 20 20]"},
		"Kafka's controller": {1, func(r *metadata.Role) { r.ComparesLogs = false }, "[20 20 20]"},
		"a reassignment":     {1, func(r *metadata.Role) { r.Removing = []int32{1} }, "[20 20 20]"},
	} {
		t.Run(name, func(t *testing.T) {
			runCluster(t, 3, func(c *cluster) {
				leader := c.electComparing(allThree, test.role)
				for range 20 {
					want(c, "answered without the clock moving", leader.writeTo(orders, oneRecord(), true).Done(), true)
				}
				waitOutBackoffs()
				want(c, "the synced offsets", c.syncedOffsets(), test.want)
			}, withMinISR(test.minISR))
		})
	}
}

func TestNothingIsSyncedWithoutAcksAllOrWithAFlushSetting(t *testing.T) {
	for _, syncAcks := range []bool{true, false} {
		runCluster(t, 3, func(c *cluster) {
			leader := c.elect(allThree...)
			for range 20 {
				want(c, "answered", leader.writeTo(orders, oneRecord(), !syncAcks).Done(), true)
			}
			want(c, "the high watermark", leader.offsets().HighWatermark, 20)
			advance(2 * time.Minute)
			want(c, "the synced offsets", c.syncedOffsets(), "[0 0 0]")
		}, func(c *cluster) { c.topic.SyncAcks = syncAcks })
	}
}

func TestAppendsShareSyncsAndAreReplicatedMeanwhile(t *testing.T) {
	for _, slow := range []int32{1, 2} {
		runCluster(t, 2, func(c *cluster) {
			leader := c.electComparing([]int32{1, 2})
			syncs := c.brokers[slow].watchSyncs(true)
			defer syncs.resume()
			leader.writeTo(orders, oneRecord(), false)
			var last DelayedProduce
			for range 20 {
				last = leader.writeTo(orders, oneRecord(), true)
				want(c, "acks=1 is answered", leader.writeTo(orders, oneRecord(), false).Done(), true)
			}
			want(c, "acks=all is answered", last.Done(), false)
			want(c, "the high watermark", leader.offsets().HighWatermark, 1)
			want(c, "the end of the follower's log", c.brokers[2].offsets().End, 41)
			other, _ := c.brokers[3-slow].store.Log(orders)
			want(c, "the other broker has synced", other.Synced() > last.LastOffset, true)

			syncs.resume()
			synctest.Wait()
			want(c, "acks=all is answered", last.Done(), true)
			want(c, "the high watermark", leader.offsets().HighWatermark, 41)
			want(c, "fsyncs", syncs.count.Load(), 2)
		}, withMinISR(2))
	}
}

func TestAnotherFollowerSyncsInPlaceOfASlowOne(t *testing.T) {
	runCluster(t, 3, func(c *cluster) {
		leader := c.electComparing(allThree)
		defer c.brokers[2].watchSyncs(true).resume()
		w := leader.writeTo(orders, oneRecord(), true)
		want(c, "answered", w.Done(), false)
		advance(isr.SyncPatience)
		want(c, "answered", w.Done(), true)
		want(c, "the next is answered at once", leader.writeTo(orders, oneRecord(), true).Done(), true)
		want(c, "the synced offsets", c.syncedOffsets(), "[2 0 2]")
	}, withMinISR(2))
}

func TestAFollowerWhoseDiskHangsLeavesTheISRUntilItHasSynced(t *testing.T) {
	runCluster(t, 3, func(c *cluster) {
		leader := c.elect(allThree...)
		syncs := c.brokers[2].watchSyncs(true)
		defer syncs.resume()
		w := leader.writeTo(orders, oneRecord(), true)
		advance(maxLag + 2*maxCheckInterval)
		c.wantISR(1, 3)
		want(c, "answered", w.Done(), true)
		want(c, "the next is answered at once", leader.writeTo(orders, oneRecord(), true).Done(), true)
		syncs.resume()
		waitOutBackoffs()
		c.wantISR(1, 3, 2)
	})
}

func TestTheSyncedCopiesAreChosenAgainWhenTheISRShrinks(t *testing.T) {
	runCluster(t, 3, func(c *cluster) {
		leader := c.electComparing(allThree)
		leader.commit("a")
		want(c, "the synced offsets", c.syncedOffsets(), "[1 1 0]")
		c.isolate(2)
		leader.writeTo(orders, oneRecord(), false)
		advance(maxLag + 2*maxCheckInterval)
		c.wantISR(1, 3)
		want(c, "the synced offsets", c.syncedOffsets(), "[1 1 2]")
	}, withMinISR(2))
}

func TestAReplicaSyncsWhatIsCommittedBeforeItJoinsTheISR(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.crash(2, memfs.LoseAll)
		c.electComparing([]int32{1}).commit("a b")
		syncs := c.start(2, memfs.New()).watchSyncs(true)
		defer syncs.resume()
		leader := c.electComparing([]int32{1})
		waitOutBackoffs()
		c.wantISR(1)
		want(c, "answered meanwhile", leader.writeTo(orders, oneRecord(), true).Done(), true)
		syncs.resume()
		synctest.Wait()
		c.wantISR(1, 2)
	})
}

func TestANewLeaderCommitsWhatItInheritedOnceThatIsSynced(t *testing.T) {
	runCluster(t, 3, func(c *cluster) {
		defer c.brokers[1].watchSyncs(true).resume()
		syncs := c.brokers[3].watchSyncs(true)
		defer syncs.resume()
		c.electComparing(allThree).writeTo(orders, oneRecord(), true)
		c.setDead(1, true)
		c.isolate(1)
		leader := c.electComparing([]int32{2, 3})
		advance(fetcherWait)
		want(c, "the high watermark", leader.offsets().HighWatermark, 0)
		syncs.resume()
		synctest.Wait()
		want(c, "the high watermark", leader.offsets().HighWatermark, 1)

		watches := []*syncWatch{c.brokers[2].watchSyncs(false), c.brokers[3].watchSyncs(false)}
		c.electComparing([]int32{3, 2})
		waitOutBackoffs()
		want(c, "the fsyncs of synced logs at an election", watches[0].count.Load()+watches[1].count.Load(), 0)
	}, withMinISR(2))
}

func TestWhatAKillLeftIsSyncedBeforeItIsCommitted(t *testing.T) {
	runCluster(t, 1, func(c *cluster) {
		c.elect(1).writeTo(orders, oneRecord(), false)
		c.start(1, c.crash(1, memfs.LoseNothing))
		want(c, "the high watermark", c.elect(1).offsets().HighWatermark, 1)
		c.start(1, c.crash(1, memfs.LoseAll))
		c.wantLogs("v@0", 1)
	})
}

func TestADuplicateWaitsUntilItsOriginalIsSynced(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		leader := c.electComparing([]int32{1, 2})
		syncs := c.brokers[2].watchSyncs(true)
		defer syncs.resume()
		idempotent := record.BuilderOptions{ProducerID: 7}
		leader.writeTo(orders, batch(idempotent, "a"), false)
		want(c, "the high watermark", leader.offsets().HighWatermark, 1)

		w, answered := leader.writeTo(orders, batch(idempotent, "a"), true), make(chan error, 1)
		want(c, "a duplicate", w.Duplicate, true)
		go func() { answered <- w.Wait(c.t.Context()) }()
		synctest.Wait()
		want(c, "answers", len(answered), 0)
		syncs.resume()
		synctest.Wait()
		want(c, "answers", len(answered), 1)
		c.must(<-answered)
		want(c, "the synced offsets", c.syncedOffsets(), "[1 1]")
	}, withMinISR(2))
}

func TestAFollowerThatReportsNoSyncsIsNeitherAwaitedNorCounted(t *testing.T) {
	runCluster(t, 3, func(c *cluster) {
		c.crash(2, memfs.LoseAll)
		leader := c.electComparing(allThree)
		syncs := c.brokers[3].watchSyncs(true)
		defer syncs.resume()
		w := leader.writeTo(orders, oneRecord(), true)
		asKafka := fetchRequest(1)
		asKafka.ReplicaID = 2
		leader.fetch(asKafka)
		advance(fetcherWait)
		want(c, "answered", w.Done(), false)
		syncs.resume()
		synctest.Wait()
		want(c, "answered", w.Done(), true)
	}, withMinISR(3))
}

func TestAStalledSyncHoldsUpNoOtherPartition(t *testing.T) {
	for name, prepare := range map[string]func(*cluster){
		"by default":       func(*cluster) {},
		"flush.messages=1": func(c *cluster) { c.topic.SyncAcks, c.topic.FlushMessages = false, 1 },
		"led by Kafka":     func(c *cluster) { c.brokers[1].ignoresTags = true },
	} {
		t.Run(name, func(t *testing.T) {
			runCluster(t, 2, func(c *cluster) {
				c.change(func() { prepare(c) })
				roles := c.nextEpoch(1, 2)
				roles = append(roles, roles[0])
				roles[1].Partition.Index = 1
				c.apply(roles, 1, 2)
				waitOutBackoffs()
				leader, syncs := c.brokers[1], c.brokers[2].watchSyncs(true)
				defer syncs.resume()

				stalled := leader.writeTo(orders, oneRecord(), true)
				for range 5 {
					w := leader.writeTo(roles[1].Partition, oneRecord(), true)
					advance(2 * time.Millisecond)
					want(c, "the other partition is answered", w.Done(), true)
				}
				fetches := len(locked(c, &c.fetches))
				advance(5 * time.Second)
				want(c, "the stalled partition is answered", stalled.Done(), false)
				want(c, "the follower spins", len(locked(c, &c.fetches))-fetches > 30, false)
				syncs.resume()
				advance(fetcherWait)
				want(c, "the stalled partition is answered", stalled.Done(), true)
			})
		})
	}
}

func TestALostSyncReportIsRepeated(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		leader := c.elect(1, 2)
		c.change(func() { leader.losesReports = true })
		syncs := c.brokers[2].watchSyncs(true)
		w := leader.writeTo(orders, oneRecord(), true)
		syncs.resume()
		synctest.Wait()
		want(c, "answered", w.Done(), false)
		waitOutBackoffs()
		want(c, "answered", w.Done(), true)
	})
}

func TestNoPowerCutBringsBackDeletedRecordsOnAnyReplica(t *testing.T) {
	runCluster(t, 3, func(c *cluster) {
		leader := c.elect(allThree...)
		leader.commit("a b c")
		want(c, "the low watermark", deleteRecords(leader, 2).LowWatermark, 2)
		for _, id := range allThree {
			c.start(id, c.crash(id, memfs.LoseAll))
		}
		c.wantLogs("c@0", allThree...)
	})
}

func TestAFailedSyncIsNeverAcknowledged(t *testing.T) {
	runCluster(t, 1, func(c *cluster) {
		leader := c.elect(1)
		var failed atomic.Bool
		leader.disk.Intercept(func(op memfs.Op) error {
			if op.Kind == memfs.Sync && strings.HasSuffix(op.Path, ".log") && !failed.Swap(true) {
				return syscall.EIO
			}
			return nil
		})
		ctx, cancel := context.WithTimeout(c.t.Context(), time.Second)
		defer cancel()
		c.wantError(leader.write("a").Wait(ctx), kerr.NotLeaderForPartition)
		want(c, "the last event", leader.lastEvent(), "disk failed")
	})
}

func (b *broker) lastEvent() string {
	synctest.Wait()
	events := locked(b.c, &b.leadership)
	return events[len(events)-1]
}
