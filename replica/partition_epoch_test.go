package replica

import (
	"context"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
)

// sameEpoch changes the replicas and the ISR of orders within its leader epoch,
// as a KRaft controller does.
func (c *cluster) sameEpoch(replicas []int32, isr ...int32) []metadata.Role {
	c.replicas = replicas
	c.leaderEpoch--
	return c.nextEpoch(isr...)
}

// applyISR applies roles that leave the replicas as they are.
func (c *cluster) applyISR(roles []metadata.Role, to ...int32) {
	c.t.Helper()
	for _, id := range to {
		c.wantError(c.brokers[id].ApplyRoles(roles)[orders], kerr.StaleControllerEpoch)
	}
	synctest.Wait()
}

// holdAlterPartition has each AlterPartition wait for an error code, or 0 to go ahead.
func (c *cluster) holdAlterPartition() chan<- int16 {
	codes := make(chan int16)
	c.change(func() {
		c.alterPartitionResult = func(ctx context.Context) int16 {
			select {
			case code := <-codes:
				return code
			case <-ctx.Done():
				return kerr.RequestTimedOut.Code
			}
		}
	})
	return codes
}

func TestAReplicaIsAddedWithinALeaderEpoch(t *testing.T) {
	runCluster(t, 3, func(c *cluster) {
		c.replicas = []int32{1, 2}
		leader := c.elect(1, 2)
		leader.commit("a")
		dials, codes := c.dials.Load(), c.holdAlterPartition()

		roles := c.sameEpoch([]int32{1, 2, 3}, 1, 2)
		roles[0].Adding = []int32{3}
		c.apply(roles, 3) // it may hear before the leader
		c.wantError(c.brokers[3].Stats().FetchErrors[orders], kerr.UnknownLeaderEpoch)
		c.apply(roles, 1, 2)
		want(c, "under-replicated partitions", leader.Stats().UnderReplicated, 0)
		want(c, "the end of the log", listOffset(leader, 5, latestTimestamp).Offset, 1)

		codes <- 0
		waitOutBackoffs()
		c.wantISR(1, 2, 3)
		leader.commit("b")
		c.wantLogs("a@0 b@0", 1, 2, 3)
		want(c, "new connections, for fetches and for sync reports", c.dials.Load()-dials, 2)
		want(c, "events", strings.Join(leader.leadership, ", "), "elected 0")

		// The AlterPartition response brought this partition epoch first.
		roles[0].PartitionEpoch, roles[0].ISR, roles[0].Adding = c.partitionEpoch, c.isr, nil
		c.apply(roles, 1, 2, 3)
		c.applyISR(roles, 1, 2, 3) // a duplicate
		c.applyISR(c.sameEpoch(c.replicas, 1, 2), 1)
		want(c, "under-replicated partitions", leader.Stats().UnderReplicated, 1)
	})
}

func TestARemovedReplicaHoldsBackNothing(t *testing.T) {
	runCluster(t, 3, func(c *cluster) {
		leader := c.elect(1, 2, 3)
		heal := c.isolate(3)
		write, start := leader.write("a"), time.Now()
		roles := c.sameEpoch([]int32{1, 2}, 1, 2)
		afterDelay(time.Second, func() { leader.ApplyRoles(roles) })

		req := fetchRequest(0)
		req.MaxWaitMillis = 10_000
		want(c, "what a delayed fetch returns", c.render(leader.fetch(req).RecordBatches), "a@0")
		c.must(write.Wait(c.t.Context()))
		want(c, "the low watermark", deleteRecords(leader, 1).LowWatermark, 1)
		want(c, "the wait", time.Since(start), time.Second)

		heal()
		advance(2 * maxLag)
		c.wantError(c.brokers[3].Stats().FetchErrors[orders], kerr.UnknownLeaderEpoch)
		want(c, "proposals", len(c.proposals), 0)
	}, func(c *cluster) { c.topic.MinInSyncReplicas = 3 })
}

func TestMinISRCountsAgainstTheNewReplicas(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.replicas = []int32{1}
		leader := c.elect(1)
		leader.commit("a")
		roles := c.sameEpoch([]int32{1, 2}, 1)
		c.apply(roles, 1)
		_, err := leader.Append(orders, batch(record.BuilderOptions{}, "refused"), AppendOptions{AcksAll: true})
		c.wantError(err, kerr.NotEnoughReplicas)
		c.apply(roles, 2)
		leader.commit("b")
	}, func(c *cluster) { c.topic.MinInSyncReplicas = 2 })
}

func TestAnEarlierPartitionEpochChangesNothing(t *testing.T) {
	runCluster(t, 3, func(c *cluster) {
		leader := c.elect(1, 2)
		c.wantISR(1, 2, 3)
		c.isolate(3)
		write := leader.write("a")
		current := c.sameEpoch([]int32{1, 2, 3}, 1, 2, 3)
		c.applyISR(current, 1, 2)
		for behind := range int32(3) {
			late := slices.Clone(current)
			late[0].PartitionEpoch -= behind
			late[0].Replicas, late[0].ISR = []int32{1, 2}, []int32{1, 2}
			c.applyISR(late, 1, 2)
			want(c, "done", write.Done(), false)
		}
	})
}

func TestARoleThatAlterPartitionHasOvertakenChangesNothing(t *testing.T) {
	runCluster(t, 3, func(c *cluster) {
		late := c.nextEpoch(1)
		c.apply(late, 1, 2, 3)
		waitOutBackoffs()
		want(c, "expansions", c.brokers[1].Stats().ISRExpands, 2)
		c.isolate(3)
		late[0].PartitionEpoch, late[0].Replicas, late[0].ISR = late[0].PartitionEpoch+1, []int32{1, 2}, []int32{1, 2}
		write := c.brokers[1].write("a")
		c.applyISR(late, 1)
		want(c, "done", write.Done(), false)
	})
}

// KIP-497.
func TestARoleSettlesAnUnconfirmedISRExpansion(t *testing.T) {
	for name, isr := range map[string][]int32{"applied": {1, 2}, "not applied": {1}} {
		t.Run(name, func(t *testing.T) {
			runCluster(t, 3, func(c *cluster) {
				c.replicas = []int32{1, 2}
				codes := c.holdAlterPartition()
				leader := c.elect(1)
				c.crash(2, memfs.LoseNothing)
				write := leader.write("a")
				want(c, "done", write.Done(), false)

				c.apply(c.sameEpoch([]int32{1, 2, 3}, isr...), 1)
				want(c, "done", write.Done(), len(isr) == 1)
				codes <- kerr.IneligibleReplica.Code // a late response must not count
				waitOutBackoffs()
				want(c, "done", write.Done(), len(isr) == 1)
				want(c, "proposals", len(c.proposals), 1)
			})
		})
	}
}

func TestAQueuedProposalOfARemovedReplicaIsNotSent(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		codes := c.holdAlterPartition()
		roles := withPartitions(c.nextEpoch(1), 1)
		c.apply(roles[1:], 1, 2) // its proposal keeps the next in the queue
		c.apply(roles[:1], 1, 2)
		waitOutBackoffs()
		c.apply(c.sameEpoch([]int32{1}, 1), 1)
		codes <- 0
		waitOutBackoffs()
		want(c, "proposals", len(c.proposals), 1)
	})
}

func TestAFollowerThatTheControllerRemovesFromTheISRRejoins(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.elect(1, 2).commit("a")
		waitOutBackoffs()
		dials := c.dials.Load()
		c.applyISR(c.sameEpoch(c.replicas, 1), 1, 2)
		waitOutBackoffs()
		c.wantISR(1, 2)
		want(c, "new connections", c.dials.Load()-dials, 0)
	})
}

func TestAFollowerInControlledShutdownFetchesOnlyWhileInTheISR(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		leader := c.elect(1, 2)
		c.brokers[2].BeginControlledShutdown()
		c.applyISR(c.sameEpoch(c.replicas, 1), 2, 1)
		waitOutBackoffs()
		c.wantISR(1)
		want(c, "ends of connections", c.net.OpenConns(), 0)

		c.applyISR(c.sameEpoch(c.replicas, 1, 2), 1, 2)
		leader.commit("a")
		c.wantLogs("a@0", 2)
	})
}

func TestAStoppedLeaderNeedsANewLeaderEpoch(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		leader := c.elect(1, 2)
		c.must(stopReplica(leader, 0, false))
		c.applyISR(c.sameEpoch([]int32{1}, 1), 1)
		c.wantCode(leader.fetch(fetchRequest(0)).ErrorCode, kerr.NotLeaderForPartition)
	})
}

func TestAPostponedRoleIsNotReplacedByAnEarlierPartitionEpoch(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.brokers[1].disk.Intercept(func(op memfs.Op) error {
			if op.Kind.Mutates() {
				return syscall.ENOSPC
			}
			return nil
		})
		earlier := c.nextEpoch(1, 2)
		c.apply(c.sameEpoch([]int32{1}, 1), 1)
		c.applyISR(earlier, 1)
		c.brokers[1].disk.Intercept(nil)
		advance(maxLag / 2)
		c.brokers[1].commit("a")
	})
}

// One outside the ISR pauses instead, and so would not learn what it may delete.
func TestAFollowerThatHasEnteredTheISRKeepsFetchingOnAFullDisk(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		leader, follower := c.elect(1), c.brokers[2]
		leader.commit("a")
		c.applyISR(c.sameEpoch(c.replicas, 1, 2), 1, 2)
		waitOutBackoffs()
		follower.disk.SetCapacity(follower.disk.Used())
		leader.write(strings.Repeat("x", 10_000))
		waitOutBackoffs()
		want(c, "the low watermark", deleteRecords(leader, 1).LowWatermark, 1)
	})
}

// Kafka's ZooKeeper controller ends a reassignment in three steps: it announces the
// new replicas, shrinks the ISR, and stores the replicas. If it dies after the
// first, its successor can elect a removed replica.
func TestNothingIsCommittedWhileTheISRNamesARemovedReplica(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.elect(1, 2).commit("a")
		codes := c.holdAlterPartition()
		c.replicas = []int32{1}
		write := c.elect(1, 2).write("b")
		waitOutBackoffs()
		c.wantLogs("a@0", 2)
		want(c, "done", write.Done(), false)

		close(codes)
		waitOutBackoffs()
		c.wantISR(1)
		want(c, "done", write.Done(), true)
	})
}

// A controller that takes over during a reassignment can announce fewer replicas
// under the partition epoch that an AlterPartition response has already brought.
func TestAnExpansionByARemovedReplicaWaitsForTheController(t *testing.T) {
	for name, code := range map[string]int16{
		"Kafka's ZooKeeper controller applies it": 0,
		"Klamm's controller rejects it":           kerr.IneligibleReplica.Code,
		"a KRaft controller rejects it":           kerr.InvalidRequest.Code,
	} {
		t.Run(name, func(t *testing.T) {
			runCluster(t, 3, func(c *cluster) {
				roles, leader := c.nextEpoch(1), c.brokers[1]
				c.apply(roles, 1, 2)
				waitOutBackoffs()
				codes := c.holdAlterPartition()
				c.apply(roles, 3)
				waitOutBackoffs()

				roles[0].PartitionEpoch, roles[0].Replicas, roles[0].ISR = c.partitionEpoch, []int32{1, 2}, []int32{1, 2}
				c.apply(roles, 1)
				write := leader.write("a")
				waitOutBackoffs()
				want(c, "done before the response", write.Done(), false)

				want(c, "proposals", len(c.proposals), 2)
				codes <- code
				close(codes)
				waitOutBackoffs()
				want(c, "done", write.Done(), true)
				c.wantISR(1, 2)
			})
		})
	}
}
