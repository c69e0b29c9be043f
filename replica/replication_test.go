package replica

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/kafka/ibp"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica/internal/fetcher"
)

func TestFollowersReplicateAtOnceUnderEveryProtocolVersion(t *testing.T) {
	for _, version := range []ibp.Version{ibp.Oldest, ibp.Latest} {
		runCluster(t, 3, func(c *cluster) {
			leader := c.elect(1, 2)
			waitOutBackoffs()
			c.wantISR(1, 2, 3)
			start := time.Now()
			leader.commit("a b c")
			want(c, "the time to commit", time.Since(start), 0)
			c.wantLogs("a@0 b@0 c@0", 1, 2, 3)
			advance(fetcherWait)
			want(c, "a follower's high watermark", c.brokers[3].offsets().HighWatermark, 3)
		}, func(c *cluster) { c.protocol = version })
	}
}

func TestAnOutOfSyncReplicaLeavesTheISRAndRejoinsLast(t *testing.T) {
	runCluster(t, 3, func(c *cluster) {
		leader := c.elect(1, 2, 3)
		advance(10 * maxLag) // idle time must not count against anyone
		heal := c.isolate(2)
		write := leader.write("a")
		advance(maxLag - time.Second)
		c.wantISR(1, 2, 3)
		want(c, "done", write.Done(), false)
		want(c, "what a consumer sees", c.render(leader.fetch(fetchRequest(0)).RecordBatches), "")

		advance(time.Second + maxCheckInterval)
		c.wantISR(1, 3)
		c.must(write.Wait(c.t.Context()))
		want(c, "what a consumer sees", c.render(leader.fetch(fetchRequest(0)).RecordBatches), "a@0")

		heal()
		waitOutBackoffs()
		c.wantISR(1, 3, 2)
		c.wantLogs("a@0", 2)
	})
}

func TestMinISRIsCheckedBeforeAndAfterTheAppend(t *testing.T) {
	runCluster(t, 3, func(c *cluster) {
		leader := c.elect(1, 2, 3)
		committed := leader.write("a")
		synctest.Wait()
		c.isolate(3)
		uncommitted := leader.write("b")
		advance(maxLag + maxCheckInterval)
		c.wantISR(1, 2)

		c.wantError(committed.Wait(c.t.Context()), kerr.NotEnoughReplicasAfterAppend)
		ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
		defer cancel()
		c.wantError(uncommitted.Wait(ctx), kerr.RequestTimedOut)
		_, err := leader.Append(orders, batch(record.BuilderOptions{}, "refused"), AppendOptions{AcksAll: true})
		c.wantError(err, kerr.NotEnoughReplicas)
		leaderOnly, err := leader.Append(orders, batch(record.BuilderOptions{}, "c"), AppendOptions{})
		c.must(err)
		c.must(leaderOnly.Wait(c.t.Context()))

		c.change(func() { c.topic.MinInSyncReplicas = 2 })
		c.must(uncommitted.Wait(c.t.Context()))
		waitOutBackoffs()
		c.wantLogs("a@0 b@0 c@0", 1, 2)
	}, func(c *cluster) { c.topic.MinInSyncReplicas = 3 })
}

// KIP-101.
func TestARestartedFollowerKeepsWhatItDoesNotKnowToBeCommitted(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		first := c.nextEpoch(1, 2)
		c.apply(first, 1, 2)
		c.brokers[1].commit("a")
		want(c, "the follower's high watermark", c.brokers[2].offsets().HighWatermark, 0)

		image := c.crash(2, memfs.LoseNothing)
		c.crash(1, memfs.LoseAll)
		c.start(2, image)
		c.apply(first, 2)
		waitOutBackoffs()
		want(c, "what a consumer sees", c.render(c.elect(2).fetch(fetchRequest(0)).RecordBatches), "a@0")
	})
}

// KIP-279.
func TestLogsAgreeAfterEachSideLedEpochsThatTheOtherNeverSaw(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.elect(1, 2).commit("shared")
		heal := c.isolate(1)
		for epoch, values := range []string{"a1 a2", "b1", "a3", "b2 b3 b4", "", "", ""} {
			leader := int32(1 + epoch%2)
			c.apply(c.nextEpoch(leader), leader)
			c.brokers[leader].write(values)
		}
		heal()
		c.elect(2).commit("last")
		waitOutBackoffs()
		c.wantISR(2, 1)
		c.wantLogs("shared@0 b1@2 b2@4 b3@4 b4@4 last@8", 1, 2)
		want(c, "the follower's high watermark", c.brokers[1].offsets().HighWatermark, 6)
	})
}

func TestAWriteFailsWhenLeadershipEndsEvenIfItsOffsetIsLaterCommitted(t *testing.T) {
	runCluster(t, 3, func(c *cluster) {
		old := c.elect(1, 2, 3)
		safe := old.write("a")
		synctest.Wait()
		heal := c.isolate(1)
		lost := old.write("lost")

		c.elect(2, 3).commit("b c")
		heal()
		waitOutBackoffs()
		c.wantLogs("a@0 b@1 c@1", 1, 2, 3)
		c.must(safe.Wait(c.t.Context()))
		c.wantError(lost.Wait(c.t.Context()), kerr.NotLeaderForPartition)
		want(c, "events", strings.Join(old.leadership, ", "), "elected 0, resigned")
	})
}

func TestAWriteOutlivesANewEpochUnderTheSameLeader(t *testing.T) {
	runCluster(t, 3, func(c *cluster) {
		leader := c.elect(1, 2, 3)
		c.crash(3, memfs.LoseNothing)
		write := leader.write("a")
		c.elect(1, 2)
		c.must(write.Wait(c.t.Context()))

		_, err := leader.Append(orders, batch(record.BuilderOptions{}, "b"), AppendOptions{LeaderEpoch: new(int32(0))})
		c.wantError(err, kerr.NotLeaderForPartition)
		c.must(leader.AwaitCommitted(c.t.Context(), orders, 1, 1))
		want(c, "events", strings.Join(leader.leadership, ", "), "elected 0, elected 1")
	})
}

func TestADuplicateWaitsForTheBatchThatItRepeats(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		leader := c.elect(1, 2)
		heal := c.isolate(2)
		send := func(to *broker) DelayedProduce {
			w, err := to.Append(orders, batch(record.BuilderOptions{ProducerID: 7}, "once"), AppendOptions{AcksAll: true})
			c.must(err)
			return w
		}
		send(leader)
		again := send(leader)
		want(c, "a duplicate", again.Duplicate, true)
		want(c, "done", again.Done(), false)
		heal()
		c.must(again.Wait(c.t.Context()))

		afterFailover := send(c.elect(2, 1))
		c.must(afterFailover.Wait(c.t.Context()))
		want(c, "its offset", afterFailover.BaseOffset, 0)
		c.wantLogs("once@0", 1, 2)
	})
}

// KIP-497.
func TestAcksAllWaitsForAPendingISRExpansion(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		result := c.holdAlterPartition()
		leader := c.elect(1)
		want(c, "the added replica's broker epoch", c.proposals[0].NewEpochISR[1].BrokerEpoch, 100)
		c.crash(2, memfs.LoseNothing)
		write := leader.write("a")

		// This says nothing of whether the change was made.
		result <- kerr.UnknownServerError.Code
		waitOutBackoffs()
		want(c, "done", write.Done(), false)
		want(c, "attempts", len(c.proposals), 2)

		// KIP-903: the controller has seen broker 2 register again.
		result <- kerr.IneligibleReplica.Code
		c.must(write.Wait(c.t.Context()))
		c.wantISR(1)
	})
}

func TestARejectedISRExpansionOfAnIdlePartitionIsProposedAgain(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.alterPartitionResult = func(context.Context) int16 { return kerr.IneligibleReplica.Code }
		c.elect(1)
		waitOutBackoffs()
		c.wantISR(1)
		c.change(func() { c.alterPartitionResult = nil })
		waitOutBackoffs()
		c.wantISR(1, 2)
	})
}

// KIP-966.
func TestTruncatingCommittedRecordsIsLoggedAndCounted(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.elect(1, 2).commit("a b")
		waitOutBackoffs()
		c.crash(1, memfs.LoseAll)
		c.start(1, memfs.New())
		c.elect(1).commit("c")
		waitOutBackoffs()
		c.wantLogs("c@1", 1, 2)
		want(c, "records counted as lost", c.brokers[2].store.Stats().LostRecords, 2)
		want(c, "logged", strings.Contains(c.log.String(), "level=ERROR"), true)
	})
}

func deleteRecords(b *broker, offset int64) kmsg.DeleteRecordsResponseTopicPartition {
	req := kmsg.NewPtrDeleteRecordsRequest()
	req.TimeoutMillis = 5000
	req.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: orders.Topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}}}}
	return b.DeleteRecords(b.c.t.Context(), req).Topics[0].Partitions[0]
}

func TestDeleteRecordsWaitsForEveryLiveReplica(t *testing.T) {
	runCluster(t, 3, func(c *cluster) {
		leader := c.elect(1, 2, 3)
		leader.commit("a b c")
		c.wantCode(deleteRecords(leader, 4).ErrorCode, kerr.OffsetOutOfRange)
		c.wantCode(deleteRecords(c.brokers[2], 1).ErrorCode, kerr.NotLeaderForPartition)

		start := time.Now()
		want(c, "the low watermark", deleteRecords(leader, 1).LowWatermark, 1)
		want(c, "the wait", time.Since(start), 0)
		c.wantLogs("b@0 c@0", 1, 2, 3)

		c.isolate(3)
		c.wantCode(deleteRecords(leader, 2).ErrorCode, kerr.RequestTimedOut)
		c.setDead(3, true)
		want(c, "the low watermark", deleteRecords(leader, upToHighWatermark).LowWatermark, 3)
	})
}

func TestAFollowerBehindTheLeadersLogStartOffsetTruncatesFully(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		leader := c.elect(1, 2)
		leader.commit("a")
		image := c.crash(2, memfs.LoseNothing)
		c.elect(1).commit("b")
		_, err := leader.Append(orders, batch(record.BuilderOptions{}, "c", "d"), AppendOptions{})
		c.must(err)
		want(c, "the low watermark", deleteRecords(leader, 3).LowWatermark, 3) // inside a batch

		follower := c.start(2, image)
		c.elect(1)
		waitOutBackoffs()
		c.wantISR(1, 2)
		want(c, "the follower's offsets", follower.offsets(), leader.offsets())
		c.wantLogs("c@1 d@1", 2)
	})
}

func TestAFollowerThatDivergedBelowTheLeadersLogStartOffsetTruncatesFully(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		former := c.elect(2, 1)
		former.commit("a")
		heal := c.isolate(2)
		former.write("lost")
		image := c.crash(2, memfs.LoseNothing)
		heal()
		leader := c.elect(1)
		_, err := leader.Append(orders, batch(record.BuilderOptions{}, "b", "c"), AppendOptions{})
		c.must(err)
		want(c, "the low watermark", deleteRecords(leader, 2).LowWatermark, 2) // where the other log ends

		follower := c.start(2, image)
		c.elect(1)
		waitOutBackoffs()
		c.wantISR(1, 2)
		want(c, "the follower's offsets", follower.offsets(), leader.offsets())
		c.wantLogs("b@1 c@1", 2)
	})
}

func TestPartitionsThatDivergeTogetherShareOneCheckpoint(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		others := []int32{1, 2, 3, 4, 5}
		c.apply(withPartitions(c.nextEpoch(2, 1), others...), 1, 2)
		waitOutBackoffs()
		c.brokers[2].commit("a")
		heal := c.isolate(2)
		for _, log := range c.brokers[2].store.Logs() {
			_, err := c.brokers[2].Append(log.Partition(), batch(record.BuilderOptions{}, "lost"), AppendOptions{})
			c.must(err)
		}
		c.brokers[2].stop() // which moves every recovery point to the end
		follower := c.start(2, c.brokers[2].disk)
		var rewrites atomic.Int32
		follower.disk.Intercept(func(op memfs.Op) error {
			if op.Kind == memfs.Rename && strings.Contains(op.Path, logfile.RecoveryPointCheckpoint) {
				rewrites.Add(1)
			}
			return nil
		})
		c.apply(withPartitions(c.nextEpoch(1), others...), 1, 2)
		heal() // only now, so that one fetch carries every partition
		waitOutBackoffs()
		c.wantLogs("a@0", 1, 2)
		for _, log := range follower.store.Logs()[1:] {
			want(c, "the end of a log", log.Offsets().End, 0)
		}
		want(c, "rewrites", rewrites.Load(), 1)
	})
}

func TestAFollowerReconnectsToALeaderThatDoesNotRespond(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.elect(1, 2).commit("a")
		timeout, before := locked(c, &c.settings).ReplicaSocketTimeout, c.dials.Load()
		advance(3 * timeout)
		want(c, "new connections while it responds", c.dials.Load()-before, 0)
		defer c.net.Delay(host(1), host(2), 10*timeout)()
		advance(timeout + 3*fetcherWait)
		want(c, "new connections once it is silent", c.dials.Load()-before, 1)
	})
}

// withPartitions adds partitions of orders, in the same state as the first role.
func withPartitions(roles []metadata.Role, indexes ...int32) []metadata.Role {
	for _, index := range indexes {
		role := roles[0]
		role.Partition.Index = index
		roles = append(roles, role)
	}
	return roles
}

func TestAFailingPartitionStallsNoOther(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		roles := c.nextEpoch(1, 2)
		c.apply(roles, 1)
		c.apply(withPartitions(roles, 1), 2) // the leader has never heard of it
		advance(time.Minute)
		start := time.Now()
		c.brokers[1].commit("a")
		want(c, "the time to commit", time.Since(start), 0)
		want(c, "warnings", strings.Count(c.log.String(), "level=WARN"), 1)
	})
}

func TestANewPartitionInterruptsADelayedFetch(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.apply(withPartitions(c.nextEpoch(1, 2), 1)[1:], 1, 2)
		waitOutBackoffs()
		start := time.Now()
		c.elect(1, 2).commit("a")
		want(c, "the time to the first commit", time.Since(start), fetcher.InterruptAfter)
	})
}

func TestIdlePartitionsAreLeftOutOfFetches(t *testing.T) {
	for _, slots := range []int{1000, 0} {
		runCluster(t, 2, func(c *cluster) {
			c.apply(withPartitions(c.nextEpoch(1, 2), 1, 2, 3), 1, 2)
			waitOutBackoffs()
			c.change(func() { c.fetches = nil })
			c.brokers[1].commit("a")
			advance(2*fetcherWait + 1)

			var sizes []int
			for _, req := range c.fetches {
				size := 0
				for _, t := range req.Topics {
					size += len(t.Partitions)
				}
				sizes = append(sizes, size)
			}
			if want := map[int][]int{1000: {1, 0, 0}, 0: {4, 4, 4}}[slots]; !slices.Equal(sizes, want) {
				c.t.Errorf("with %d session slots, fetches named %v partitions, want %v", slots, sizes, want)
			}
		}, func(c *cluster) { c.settings.FetchSessionSlots = slots })
	}
}

func TestTheNumberOfFetchersChangesLive(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.apply(withPartitions(c.nextEpoch(1, 2), 1, 2, 3), 1, 2)
		for _, fetchers := range []int{4, 2} {
			c.change(func() { c.settings.NumReplicaFetchers = fetchers })
			waitOutBackoffs()
			want(c, "ends of connections", c.net.OpenConns(), 2*fetchers)
			c.brokers[1].commit("a")
		}
	})
}

func TestABatchLargerThanTheFetchLimitIsStillReplicated(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.elect(1, 2).commit(strings.Repeat("x", 5000) + " y")
		c.wantLogs("xxxxxxxx@0 y@0", 2)
	}, func(c *cluster) { c.settings.ReplicaFetchMaxBytes, c.settings.ReplicaFetchResponseMaxBytes = 100, 100 })
}

func TestThrottlesSlowOnlyAReplicaThatIsCatchingUp(t *testing.T) {
	const batchBytes, rate = 10_000, 10_000
	for side, throttle := range map[string]func(*cluster){
		"leader":   func(c *cluster) { c.topic.LeaderThrottled, c.settings.LeaderThrottledRate = allReplicas(c), rate },
		"follower": func(c *cluster) { c.topic.FollowerThrottled, c.settings.FollowerThrottledRate = allReplicas(c), rate },
	} {
		t.Run(side, func(t *testing.T) {
			runCluster(t, 2, func(c *cluster) {
				c.apply(c.nextEpoch(1), 1)
				leader, tenBatches := c.brokers[1], strings.Repeat(strings.Repeat("x", batchBytes)+" ", 10)
				leader.commit(tenBatches)
				c.elect(1)
				advance(5500 * time.Millisecond)
				want(c, "batches copied", c.brokers[2].offsets().End, 6)
				advance(5 * time.Second)
				c.wantISR(1, 2)

				start := time.Now()
				leader.commit(tenBatches)
				want(c, "the time to commit", time.Since(start), 0)
			}, throttle, func(c *cluster) { c.settings.ReplicaFetchMaxBytes = batchBytes })
		})
	}
}

func TestAcksWaitForTheFlushThatFlushMessagesRequires(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		leader := c.elect(1, 2)
		leader.commit("warm-up")
		gates := map[int32]chan struct{}{1: make(chan struct{}), 2: make(chan struct{})}
		for id, gate := range gates {
			c.brokers[id].disk.Intercept(func(op memfs.Op) error {
				if op.Kind == memfs.Sync && strings.HasSuffix(op.Path, ".log") {
					<-gate
				}
				return nil
			})
		}
		one, err := leader.Append(orders, batch(record.BuilderOptions{}, "a"), AppendOptions{})
		c.must(err)
		all := leader.write("b")
		synctest.Wait()
		want(c, "acks=1 before the leader's fsync", one.Done(), false)

		close(gates[1])
		synctest.Wait()
		want(c, "acks=1 after it", one.Done(), true)
		want(c, "acks=all before the follower's fsync", all.Done(), false)

		close(gates[2])
		c.must(all.Wait(c.t.Context()))
		c.start(2, c.crash(2, memfs.LoseAll))
		c.wantLogs("warm-up@0 a@0 b@0", 2)
	}, func(c *cluster) { c.topic.FlushMessages = 1 })
}

func TestALeaderWithAFullDiskHandsOverAndDoesNotRejoinAtOnce(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		leader := c.elect(1, 2)
		leader.commit("a")
		leader.disk.SetCapacity(leader.disk.Used())
		_, err := leader.Append(orders, batch(record.BuilderOptions{}, strings.Repeat("x", 10_000)), AppendOptions{})
		c.wantError(err, kerr.KafkaStorageError)
		synctest.Wait()
		want(c, "tags on the proposal", c.proposals[0].UnknownTags.Len(), 1)
		want(c, "what a consumer sees", c.render(leader.fetch(fetchRequest(0)).RecordBatches), "a@0")

		next := c.elect(2)
		waitOutBackoffs()
		c.wantISR(2)
		next.commit("b")

		leader.disk.SetCapacity(1 << 40)
		advance(maxLag)
		c.wantISR(2, 1)
		c.wantLogs("a@0 b@1", 1, 2)
	})
}

func TestALogDirFailureTakesItsPartitionsOffline(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		leader := c.elect(1, 2)
		c.isolate(2)
		delayed := leader.write("a")
		leader.disk.Intercept(func(memfs.Op) error { return syscall.EIO })
		_, err := leader.Append(orders, batch(record.BuilderOptions{}, "b"), AppendOptions{})
		c.wantError(err, kerr.KafkaStorageError)
		c.wantError(delayed.Wait(c.t.Context()), kerr.NotLeaderForPartition)
		synctest.Wait()
		want(c, "events", strings.Join(leader.leadership, ", "), "elected 0, resigned, disk failed")

		c.wantCode(leader.fetch(fetchRequest(0)).ErrorCode, kerr.KafkaStorageError)
		old := fetchRequest(0)
		old.Version = 5
		c.wantCode(leader.fetch(old).ErrorCode, kerr.NotLeaderForPartition)
		c.wantError(leader.ApplyRoles(c.nextEpoch(2))[orders], kerr.KafkaStorageError)
	})
}

func TestAFollowerWithNoEpochsTruncatesToItsHighWatermark(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		current := batch(record.BuilderOptions{}, "old", "unsure")
		legacy, err := record.DownConvert(nil, current, 1, 0)
		c.must(err)
		first, _, err := record.Next(legacy)
		c.must(err)
		for id, messages := range map[int32][]byte{1: first, 2: legacy} {
			log, err := c.brokers[id].store.Create(orders, logstore.CreateOptions{IsNew: true})
			c.must(err)
			c.must(log.AppendAsFollower(messages, 0))
			log.SetHighWatermark(1)
		}
		c.elect(1, 2).commit("new")
		c.wantLogs("old@-1 new@0", 1, 2)
	})
}

func TestAStreamOfNewPartitionsDoesNotStarveTheOldOnes(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		first := c.nextEpoch(1, 2)
		c.apply(first, 1, 2)
		waitOutBackoffs()
		// No response can arrive before the next partition would interrupt it.
		defer c.net.Delay(host(1), host(2), 5*fetcher.InterruptAfter)()
		var w DelayedProduce
		for index := int32(1); index <= 100; index++ {
			first[0].Partition.Index = index
			c.apply(first, 1, 2)
			if advance(2 * fetcher.InterruptAfter); index == 10 {
				w = c.brokers[1].write("a")
			}
		}
		want(c, "committed", w.Done(), true)
	})
}

func TestPartitionsAddedTogetherCostOneNewFetchSession(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		next := c.nextEpoch(1, 2)
		c.apply(next, 1, 2)
		waitOutBackoffs()
		before := c.dials.Load()
		for index := int32(1); index <= 20; index++ {
			next[0].Partition.Index = index
			c.apply(next, 1, 2)
			advance(fetcher.InterruptAfter / 2)
		}
		advance(fetcher.InterruptAfter)
		want(c, "new connections", c.dials.Load()-before, 1)
	})
}
