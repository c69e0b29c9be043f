package replica

import (
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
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
	c.must(log.AppendAsFollower(slices.Concat(batches...), math.MaxInt32))
	c.must(log.Sync(c.t.Context())) // Or a new leader's high watermark would race with the first fetch.
	log.SetHighWatermark(highWatermark)
	c.leaderEpoch = 1
	return log
}

// compacted allows for tombstones that have expired at once.
func compacted(c *cluster) { c.topic.Compact, c.topic.DeleteRetention = true, 0 }

func oneBatchPerFetch(c *cluster) { c.settings.ReplicaFetchMaxBytes = 1 }

func TestAReturningReplicaAgreesWithALogThatAnotherBrokerCompacted(t *testing.T) {
	a, b, diverged := valueAt(0, 0, "a"), valueAt(1, 0, "b"), valueAt(2, 0, "diverged")
	for name, test := range map[string]struct {
		leader, follower [][]byte
		committed        int64
		want             string
	}{
		// Epoch 1 began at offset 2, with a record that was compacted away before the leader came for it.
		"a diverged record":              {[][]byte{a, b, valueAt(3, 1, "c")}, [][]byte{a, b, diverged}, 0, "a@0 b@0 c@1"},
		"a diverged record before a gap": {[][]byte{a, b, valueAt(9, 1, "c")}, [][]byte{a, b, diverged}, 0, "a@0 b@0 c@1"},
		"a diverged tombstone":           {[][]byte{a, b, valueAt(3, 1, "c")}, [][]byte{a, b, tombstoneAt(2)}, 2, "a@0 b@0 c@1"},
		"a committed record":             {[][]byte{a, b, valueAt(3, 1, "c")}, [][]byte{a, b, diverged}, 3, "a@0 b@0 c@1"},
		"an expired tombstone":           {[][]byte{valueAt(2, 1, "c")}, [][]byte{a, tombstoneAt(1)}, 0, "c@1"},
		"a tombstone that it never saw":  {[][]byte{b, valueAt(2, 0, "c"), valueAt(4, 0, "d")}, [][]byte{a, b}, 2, "b@0 c@0 d@0"},
		"an emptied epoch":               {[][]byte{b, valueAt(4, 2, "d")}, [][]byte{a, b, valueAt(2, 1, "c")}, 3, "b@0 d@2"},
		"nothing that it needs":          {[][]byte{a, valueAt(2, 0, "c")}, [][]byte{a, b}, 0, "a@0 b@0 c@0"},
	} {
		for size, fetches := range map[string]func(*cluster){"large": func(*cluster) {}, "small": oneBatchPerFetch} {
			t.Run(name+"/"+size, func(t *testing.T) {
				runCluster(t, 2, func(c *cluster) {
					c.seed(1, 0, test.leader...)
					c.seed(2, test.committed, test.follower...)
					c.leaderEpoch = 2
					c.elect(1)
					waitOutBackoffs()
					c.wantISR(1, 2)
					c.wantLogs(test.want, 2)
					want(c, "records reported as lost", c.brokers[2].store.Stats().LostRecords, 0)
				}, compacted, fetches)
			})
		}
	}
}

func TestAFollowerOfAnotherBrokerStartsAfreshOnlyIfATombstoneCanHaveExpired(t *testing.T) {
	for name, test := range map[string]struct {
		stamped, away time.Duration
		copying       bool
		want          string
	}{
		"an ordinary restart":            {0, time.Second, false, "a@0 b@0 c@0"},
		"a long absence":                 {0, time.Minute, false, "b@0 c@0"},
		"a replica that lagged":          {-time.Minute, time.Second, false, "b@0 c@0"},
		"a timestamp in the future":      {time.Minute, time.Minute, false, "b@0 c@0"},
		"a short break in a first copy":  {-time.Minute, time.Second, true, "a@0 b@0 c@0"},
		"a long break in the first copy": {-time.Minute, time.Minute, true, "b@0 c@0"},
	} {
		t.Run(name, func(t *testing.T) {
			runCluster(t, 2, func(c *cluster) {
				builder := record.NewBuilder(record.BuilderOptions{})
				builder.Add(time.Now().Add(test.stamped).UnixMilli(), nil, []byte("b"))
				b := placed(builder.Finish(), 1, 0)
				c.seed(1, 4, b, valueAt(3, 0, "c"))
				log := c.seed(2, 2, valueAt(0, 0, "a"), b)
				if test.copying {
					c.must(log.SetResumeOffset(0, logstore.UnknownResumeOffset, 0))
				}
				advance(test.away)
				c.elect(1)
				waitOutBackoffs()
				c.wantISR(1, 2)
				c.wantLogs(test.want, 2)
			}, compacted, func(c *cluster) { c.topic.DeleteRetention = time.Minute })
		})
	}
}

func TestAnExpiredMarkerLeavesNoTransactionOpen(t *testing.T) {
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

func TestAResponseThatAThrottleEmptiedDoesNotEndTheTailCheck(t *testing.T) {
	for _, highWatermark := range []int64{0, 3, 4} {
		runCluster(t, 2, func(c *cluster) {
			a, b := valueAt(0, 0, "a"), valueAt(1, 0, "b")
			c.seed(1, highWatermark, a, b, valueAt(3, 1, "c"))
			c.seed(2, 0, a, b, valueAt(2, 0, "diverged"))
			c.brokers[1].ignoresTags = true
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
		want(c, "whether it fetched its tail again", slices.Min(c.fetchOffsets()) < 2, false)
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

// cleaned has the cleaner compact all but the last batch every second, and let tombstones expire at its next pass.
func cleaned(c *cluster) {
	c.topic.Compact, c.topic.Delete, c.topic.MinCleanableDirtyRatio, c.topic.DeleteRetention = true, false, 0, time.Millisecond
	c.topic.SegmentIndexBytes, c.settings.CleanerBackoff = 12, time.Second
}

// put appends records as "key=value", where "key" alone is a tombstone, and lets the cleaner pass after each.
func (b *broker) put(records string) {
	b.c.t.Helper()
	for text := range strings.FieldsSeq(records) {
		builder := record.NewBuilder(record.BuilderOptions{})
		if key, _, hasValue := strings.Cut(text, "="); hasValue {
			builder.Add(0, []byte(key), []byte(text))
		} else {
			builder.Add(0, []byte(key), nil)
		}
		_, err := b.Append(orders, builder.Finish(), AppendOptions{})
		b.c.must(err)
		advance(1100 * time.Millisecond)
	}
}

// values returns what a consumer of the broker's log would hold at its end.
func (b *broker) values() string {
	b.c.t.Helper()
	log, _ := b.store.Log(orders)
	latest := make(map[string]string)
	for offset := log.Offsets().Start; offset < log.Offsets().End; {
		slice, err := log.Read(logstore.ReadOptions{Offset: offset, AtLeastOne: true})
		b.c.must(err)
		data, err := slice.AppendTo(nil)
		slice.Release()
		if b.c.must(err); len(data) == 0 {
			break // A truncation has left a gap at the end.
		}
		for r, err := range record.Batch(data).Records() {
			b.c.must(err)
			latest[string(r.Key)] = string(r.Value)
		}
		offset = record.Batch(data).LastOffset() + 1
	}
	return strings.TrimSpace(strings.Join(slices.Sorted(maps.Values(latest)), " "))
}

func (c *cluster) freshStarts() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return strings.Count(c.log.String(), "copying a compacted log again")
}

func TestAReplicaThatMissedAnExpiredTombstoneStartsAfresh(t *testing.T) {
	for name, meanwhile := range map[string]func(*cluster) int32{
		"from the same leader":     func(*cluster) int32 { return 1 },
		"after the leader's crash": func(c *cluster) int32 { c.start(1, c.crash(1, memfs.LoseAll)); return 1 },
		"from a leader that never saw the tombstone either": func(c *cluster) int32 {
			c.start(3, memfs.New())
			c.elect(1)
			waitOutBackoffs()
			c.wantISR(1, 3)
			return 3
		},
	} {
		t.Run(name, func(t *testing.T) {
			runCluster(t, 3, func(c *cluster) {
				c.crash(3, memfs.LoseNothing)
				c.elect(1, 2).put("a=1 b=1")
				image := c.crash(2, memfs.LoseNothing)
				c.elect(1).put("a c=1 c=2 c=3 c=4")
				leader := meanwhile(c)
				follower := c.start(2, image)
				c.elect(leader)
				waitOutBackoffs()
				want(c, "the values", follower.values(), "b=1 c=4")
				want(c, "fresh starts", c.freshStarts(), 1)
				want(c, "records reported as lost", follower.store.Stats().LostRecords, 0)
				info, _ := follower.store.LogInfo(orders)
				want(c, "its loss, once it has caught up", info.Loss, 0)
				want(c, "whether its old copy is set aside", len(follower.store.CutFiles()) > 0, true)
				want(c, "whether that is still reported", slices.ContainsFunc(follower.store.CutFiles(), func(f logstore.CutFile) bool { return f.Committed > 0 }), false)
			}, cleaned)
		})
	}
}

// Past its former end it still lacks b, whose first value the leader has compacted away.
func TestAReplicaThatStartsAfreshVouchesForNothingUntilItHasWhatReplacedItsRecords(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.elect(1, 2).put("a=1 b=1")
		image := c.crash(2, memfs.LoseNothing)
		c.elect(1).put("a c=1 d=1 e=1 b=2 f=1 g=1")
		defer c.net.Delay(host(1), host(2), 100*time.Millisecond)()
		follower := c.start(2, image)
		c.elect(1)
		for range 100 {
			advance(50 * time.Millisecond)
			if info, _ := follower.store.LogInfo(orders); !strings.Contains(follower.values(), "b=") {
				want(c, "whether it knows that it lacks records", info.FormerEnd > info.End, true)
				want(c, "whether b is reported as set aside", follower.store.CutFiles()[1].Committed, 1)
			}
		}
		want(c, "the values", follower.values(), "b=2 c=1 d=1 e=1 f=1 g=1")
	}, cleaned, oneBatchPerFetch)
}

func TestAReplicaThatMissedNoExpiredTombstoneGoesOn(t *testing.T) {
	for missed, values := range map[string]string{"": "b=1 c=2", "b=2 b=3 b=4 b=5": "b=5 c=2"} {
		runCluster(t, 2, func(c *cluster) {
			c.elect(1, 2).put("a=1 a b=1 c=1 c=2")
			image := c.crash(2, memfs.LoseNothing)
			c.elect(1).put(missed)
			advance(time.Minute)
			follower := c.start(2, image)
			c.elect(1)
			waitOutBackoffs()
			c.wantISR(1, 2)
			want(c, "the values", follower.values(), values)
			want(c, "fresh starts", c.freshStarts(), 0)
		}, cleaned)
	}
}

// Broker 3 copies the log after the first records of epoch 1 have been compacted away.
func TestADivergenceThatCompactionHidesIsUndone(t *testing.T) {
	for name, isr := range map[string][]int32{"never committed": {2, 1}, "lost by an unclean election": {2}} {
		for _, diverged := range []string{"a", "a=2 d=1"} {
			t.Run(name+"/"+diverged, func(t *testing.T) {
				runCluster(t, 3, func(c *cluster) {
					c.crash(3, memfs.LoseNothing)
					c.elect(2, 1).put("a=1")
					former := c.elect(isr...)
					former.put("b=1")
					heal := c.isolate(2)
					if len(isr) == 1 {
						c.elect(2)
					}
					former.put(diverged)
					image := c.crash(2, memfs.LoseNothing)
					heal()
					c.elect(1).put("c=1 c=2 c=3 e=1 f=1")
					c.start(3, memfs.New())
					c.elect(1)
					waitOutBackoffs()
					follower := c.start(2, image)
					c.elect(3, 1)
					waitOutBackoffs()
					want(c, "the values", follower.values(), "a=1 b=1 c=3 e=1 f=1")
					want(c, "whether what it gave up is set aside", len(follower.store.CutFiles()) > 0, true)
				}, cleaned)
			})
		}
	}
}

func TestASlowReplicaMissesNoTombstoneAndFinishesItsCopy(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.crash(2, memfs.LoseNothing)
		leader := c.elect(1)
		leader.put("a=1 b=1 c=1 d=1 e=1 x=1 x f=1 g=1 h=1")
		lift := c.net.Delay(host(1), host(2), 2*time.Second)
		follower := c.start(2, memfs.New())
		c.elect(1)
		advance(10 * time.Second)
		want(c, "whether it has copied a part", strings.HasPrefix(follower.values(), "a=1") && follower.offsets().End < 6, true)
		leader.put("a h=2 h=3 h=4")
		// A restart does not undo the progress.
		follower = c.start(2, c.crash(2, memfs.LoseNothing))
		c.elect(1)
		lift()
		waitOutBackoffs()
		c.wantISR(1, 2)
		want(c, "the values", follower.values(), "b=1 c=1 d=1 e=1 f=1 g=1 h=4")
		want(c, "fresh starts", c.freshStarts(), 0)

		leader.put("h=5 h=6")
		log, _ := leader.store.Log(orders)
		resume, _ := log.ResumeOffset()
		want(c, "the offset after the tombstone that has expired since", resume, 11)
	}, cleaned, oneBatchPerFetch)
}
