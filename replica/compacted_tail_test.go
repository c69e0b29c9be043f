package replica

import (
	"slices"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/logstore"
)

func placed(b record.Batch, offset int64, epoch int32) []byte {
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(epoch)
	return b
}

func valueAt(offset int64, epoch int32, value string) []byte {
	return placed(batch(record.BuilderOptions{}, value), offset, epoch)
}

func tombstoneAt(offset int64) []byte {
	builder := record.NewBuilder(record.BuilderOptions{})
	builder.Add(0, []byte("key"), nil)
	return placed(builder.Finish(), offset, 0)
}

// seed gives a broker a log from epochs 0 and 1, so that the next election begins epoch 2.
func (c *cluster) seed(id int32, highWatermark int64, batches ...[]byte) *logstore.Log {
	log, err := c.brokers[id].store.Create(orders, logstore.CreateOptions{TopicID: ordersID, IsNew: true})
	c.must(err)
	c.must(log.AppendAsFollower(slices.Concat(batches...), 1))
	log.SetHighWatermark(highWatermark)
	c.leaderEpoch = 1
	return log
}

func compacted(c *cluster) { c.topic.Compact = true }

func oneBatchPerFetch(c *cluster) { c.settings.ReplicaFetchMaxBytes = 1 }

func TestAReturningReplicaOfACompactedLogDropsOnlyWhatTheLeaderLacks(t *testing.T) {
	a, b, diverged := valueAt(0, 0, "a"), valueAt(1, 0, "b"), valueAt(2, 0, "diverged")
	for name, test := range map[string]struct {
		leader, follower [][]byte
		want             string
	}{
		// Epoch 1 began at offset 2, with a record that was compacted away before the leader came for it.
		"a diverged record":              {[][]byte{a, b, valueAt(3, 1, "c")}, [][]byte{a, b, diverged}, "a@0 b@0 c@1"},
		"a diverged record before a gap": {[][]byte{a, b, valueAt(9, 1, "c")}, [][]byte{a, b, diverged}, "a@0 b@0 c@1"},
		"a diverged record after a tombstone": {
			[][]byte{a, valueAt(3, 1, "c")}, [][]byte{a, tombstoneAt(1), diverged}, "a@0 @0 c@1",
		},
		"an expired tombstone": {[][]byte{valueAt(2, 1, "c")}, [][]byte{a, tombstoneAt(1)}, "a@0 @0 c@1"},
		"the same writer":      {[][]byte{a, valueAt(2, 0, "c")}, [][]byte{a, b}, "a@0 b@0 c@0"},
	} {
		for size, fetches := range map[string]func(*cluster){"large": func(*cluster) {}, "small": oneBatchPerFetch} {
			t.Run(name+"/"+size, func(t *testing.T) {
				runCluster(t, 2, func(c *cluster) {
					c.seed(1, 0, test.leader...)
					c.seed(2, 0, test.follower...)
					c.elect(1)
					waitOutBackoffs()
					c.wantISR(1, 2)
					c.wantLogs(test.want, 2)
				}, compacted, fetches)
			})
		}
	}
}

func TestAReturningReplicaKeepsAMarkerThatHasExpiredAtTheLeader(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.seed(1, 3, valueAt(2, 1, "later"))
		c.seed(2, 1,
			placed(batch(record.BuilderOptions{ProducerID: 7, Transactional: true}, "aborted"), 0, 0),
			placed(record.AppendMarker(nil, 7, 0, record.Marker{}, 0), 1, 0))
		c.elect(1)
		waitOutBackoffs()
		c.wantISR(1, 2)
		want(c, "the last stable offset", c.brokers[2].offsets().LastStable, 3)
	}, compacted)
}

// The leader may be lost at any moment, and leave this replica as the only copy.
func TestComparingATailNeverShortensALogThatTheLeaderHas(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		shared := [][]byte{valueAt(0, 0, "a"), valueAt(1, 0, "b"), valueAt(2, 0, "c")}
		c.seed(1, 4, append(shared, valueAt(3, 1, "d"))...)
		log := c.seed(2, 0, shared...)
		defer c.net.Delay(host(1), host(2), fetcherWait/5)()
		c.elect(1)
		for range 300 {
			want(c, "whether the log is whole", log.Offsets().End >= 3, true)
			advance(fetcherWait / 20)
		}
		c.wantLogs("a@0 b@0 c@0 d@1", 2)
	}, compacted, oneBatchPerFetch)
}

func TestComparingATailSurvivesTheLeadersLogStartOffsetMovingPastIt(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		shared := [][]byte{valueAt(0, 0, "a"), valueAt(1, 0, "b"), valueAt(2, 0, "c")}
		leader := c.seed(1, 6, append(shared, valueAt(5, 1, "d"))...)
		c.seed(2, 0, append(shared, valueAt(3, 0, "diverged"))...)
		defer c.net.Delay(host(1), host(2), fetcherWait/5)()
		c.elect(1)
		for range 100 {
			if advance(fetcherWait / 20); slices.Contains(c.fetchOffsets(), 0) {
				break
			}
		}
		want(c, "whether the comparison has begun", slices.Contains(c.fetchOffsets(), 0), true)
		c.must(leader.AdvanceLogStartOffset(2))
		waitOutBackoffs()
		c.wantISR(1, 2)
		c.wantLogs("c@0 d@1", 2)
	}, compacted, oneBatchPerFetch)
}

func TestAResponseThatAThrottleEmptiedDoesNotEndTheTailCheck(t *testing.T) {
	for _, highWatermark := range []int64{0, 3, 4} {
		runCluster(t, 2, func(c *cluster) {
			a, b := valueAt(0, 0, "a"), valueAt(1, 0, "b")
			c.seed(1, highWatermark, a, b, valueAt(3, 1, "c"))
			c.seed(2, 0, a, b, valueAt(2, 0, "diverged"))
			c.brokers[1].leaderThrottle.Record(2000, 1000, time.Now())
			c.elect(1)
			advance(10 * time.Second)
			c.wantISR(1, 2)
			c.wantLogs("a@0 b@0 c@1", 2)
		}, compacted, func(c *cluster) {
			c.topic.MinInSyncReplicas, c.topic.LeaderThrottled, c.settings.LeaderThrottledRate = 2, allReplicas(c), 1000
		})
	}
}

// Comparing from within the ISR would hold up every write.
func TestAReplicaThatReturnsCaughtUpComparesNothing(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		a, b := valueAt(0, 0, "a"), valueAt(1, 0, "b")
		c.seed(1, 2, a, b)
		c.seed(2, 0, a, b)
		leader := c.elect(1)
		c.wantISR(1, 2)
		builder := record.NewBuilder(record.BuilderOptions{})
		builder.Add(time.Now().UnixMilli(), []byte("key"), []byte("c"))
		_, err := leader.Append(orders, builder.Finish(), AppendOptions{})
		c.must(err)
		waitOutBackoffs()
		c.wantLogs("a@0 b@0 c@2", 2)
		want(c, "whether it fetched its tail again", slices.Contains(c.fetchOffsets(), 0), false)
	}, compacted)
}

// fetchOffsets lists where the fetches so far have asked from.
func (c *cluster) fetchOffsets() (offsets []int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, req := range c.fetches {
		for _, topic := range req.Topics {
			offsets = append(offsets, topic.Partitions[0].FetchOffset)
		}
	}
	return offsets
}
