package logstore

import (
	"math"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
)

const day = 24 * time.Hour

// stamps are the timestamps that clients send, rightly or wrongly.
var stamps = map[string]func() int64{
	"right":           func() int64 { return time.Now().UnixMilli() },
	"8 days old":      func() int64 { return time.Now().Add(-8 * day).UnixMilli() },
	"in seconds":      func() int64 { return time.Now().Unix() },
	"in microseconds": func() int64 { return time.Now().UnixMicro() },
	"the largest":     func() int64 { return math.MaxInt64 },
	"absent":          func() int64 { return record.NoTimestamp },
}

// histories are what may happen to a log between an append and its expiry.
var histories = map[string]func(fx *fixture){
	"nothing":   func(*fixture) {},
	"a restart": func(fx *fixture) { fx.restart() },
	"kill -9":   func(fx *fixture) { fx.crash(memfs.LoseNothing) },
	"lost indexes": func(fx *fixture) {
		fx.restart(fx.remove(fileOf(0, logfile.Index), fileOf(0, logfile.TimeIndex)))
	},
	"a move and a restart": func(fx *fixture) {
		fx.must(fx.AlterReplicaLogDir(orders, "/b"))
		advance(0)
		fx.equal("moved", fx.names("/b", "orders-0"), "[orders-0]")
		fx.restart()
	},
}

// forEachStampAndHistory checks often, so that the tests need little fake time.
func forEachStampAndHistory(t *testing.T, test func(fx *fixture, stamp func() int64, history func(*fixture))) {
	for stampName, stamp := range stamps {
		for historyName, history := range histories {
			t.Run(stampName+"/"+historyName, func(t *testing.T) {
				twoDirs(t, func(fx *fixture, _ *Log) { test(fx.tune(checkEverySecond), stamp, history) })
			})
		}
	}
}

func checkEverySecond(b *config.Broker) {
	b.LogRetentionCheckInterval, b.ProducerIDExpirationCheckInterval, b.CleanerBackoff = time.Second, time.Second, time.Second
	b.ProducerIDExpiration = 20 * time.Second
}

func shortRetention(c *config.Topic) { c.Retention = 20 * time.Second }

func stamped(timestamp int64, records ...string) []byte {
	return batchOf(record.BuilderOptions{}, timestamp, records...)
}

func firstBatchOf(producerID, timestamp int64, records ...string) []byte {
	return batchOf(record.BuilderOptions{ProducerID: producerID}, timestamp, records...)
}

func TestRecordsAreKeptFromTheirArrival(t *testing.T) {
	forEachStampAndHistory(t, func(fx *fixture, stamp func() int64, history func(*fixture)) {
		fx.configure(shortRetention)
		for range 10 {
			fx.commit(fx.log(orders), stamped(stamp(), "k=v"))
		}
		advance(10 * time.Second)
		history(fx)
		l := fx.log(orders)
		l.SetHighWatermark(10)
		advance(9 * time.Second)
		fx.equal("the start, just before", l.Offsets().Start, 0)
		advance(3 * time.Second)
		fx.equal("the start, just after", l.Offsets().Start, 10)
	})
}

func TestSegmentsRollByArrival(t *testing.T) {
	forEachStampAndHistory(t, func(fx *fixture, stamp func() int64, history func(*fixture)) {
		fx.configure(func(c *config.Topic) { c.SegmentBytes, c.SegmentAge = 1<<20, 4*time.Second })
		for i := range 12 {
			if i == 7 {
				history(fx)
			}
			fx.commit(fx.log(orders), stamped([]int64{stamp(), time.Now().UnixMilli()}[i%2], "k=v"))
			advance(time.Second)
		}
		want := []int64{0, 5, 10}
		if stamp() >= 0 && stamp() < time.Now().UnixMilli() {
			want = []int64{0, 1, 6, 7} // A segment that begins with an old timestamp also ends at a present one.
		}
		fx.equal("segments", bases(fx.log(orders)), want)
	})
}

func TestRestartsDoNotKeepASegmentOpen(t *testing.T) {
	simulate(t, func(c *config.Topic) { c.SegmentAge = 4 * time.Second }, func(fx *fixture, _ *Log) {
		for range 12 {
			fx.commit(fx.log(orders), stamped(math.MaxInt64, "k=v"))
			advance(time.Second)
			fx.restart()
		}
		fx.equal("segments", bases(fx.log(orders)), []int64{0, 5, 10})
	})
}

func TestProducersAreKeptFromTheirLastAppend(t *testing.T) {
	forEachStampAndHistory(t, func(fx *fixture, stamp func() int64, history func(*fixture)) {
		timestamp := stamp()
		fx.commit(fx.log(orders), firstBatchOf(7, timestamp, "k=v"))
		advance(10 * time.Second)
		history(fx)
		l := fx.log(orders)
		advance(9 * time.Second)
		fx.commit(l, firstBatchOf(7, timestamp, "k=v"))
		fx.equal("records", fx.records(l, ToAckable), []string{"0:k=v"})
		advance(2 * time.Second)
		fx.equal("producers", len(l.Producers()), 0)
	})
}

func TestAFollowerKeepsProducersThroughTruncationAndRetention(t *testing.T) {
	simulate(t, smallSegments, func(fx *fixture, l *Log) {
		fx.tune(checkEverySecond)
		old := time.Now().Add(-2 * day).UnixMilli()
		fx.must(l.AppendAsFollower(at(0, 0, firstBatchOf(7, old, "k=v")), 0))
		fx.fill(l, 10)
		fx.must(l.AdvanceLogStartOffset(9))
		advance(5 * time.Second)
		fx.must(l.TruncateTo(10))
		advance(14 * time.Second)
		got, err := tryAppend(l, firstBatchOf(7, old, "k=v"))
		fx.must(err)
		fx.equal("the first segment is gone, and the batch is known", []bool{bases(l)[0] > 0, got.Duplicate}, []bool{true, true})
	})
}

func TestABusyProducerDoesNotKeepAnIdleOne(t *testing.T) {
	simulate(t, nil, func(fx *fixture, l *Log) {
		fx.tune(checkEverySecond)
		fx.commit(l, firstBatchOf(7, math.MaxInt64, "k=v"))
		for sequence := range int32(21) {
			fx.commit(l, idempotent(8, 0, sequence, "k=v"))
			advance(time.Second)
		}
		fx.equal("producers", []any{len(l.Producers()), l.Producers()[0].ProducerID}, []int{1, 8})
	})
}

func TestFileDatesThatARestoreHasChanged(t *testing.T) {
	for name, test := range map[string]struct {
		stamp string
		date  func() time.Time
		// kept is how long the records stay after the restore, which comes 10 seconds after them.
		kept time.Duration
	}{
		"the restore's":  {"8 days old", time.Now, 20 * time.Second},
		"1970":           {"8 days old", func() time.Time { return time.UnixMilli(0) }, 20 * time.Second},
		"in the future":  {"8 days old", func() time.Time { return time.Now().Add(365 * day) }, 20 * time.Second},
		"a year too old": {"right", func() time.Time { return time.Now().Add(-365 * day) }, 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, shortRetention, func(fx *fixture, l *Log) {
				fx.tune(checkEverySecond).commit(l, stamped(stamps[test.stamp](), "k=v"))
				advance(10 * time.Second)
				fx.restart(func() { fx.must(fx.disk.SetModTime(fileOf(0, logfile.Log), test.date().UnixMilli())) })
				l = fx.log(orders)
				advance(test.kept - time.Second)
				fx.equal("the start, just before", l.Offsets().Start, 0)
				advance(4 * time.Second)
				fx.equal("the start, just after", l.Offsets().Start, 1)
			})
		})
	}
}

func TestALaterSegmentBoundsADateInTheFuture(t *testing.T) {
	simulate(t, func(c *config.Topic) { smallSegments(c); shortRetention(c) }, func(fx *fixture, l *Log) {
		fx.tune(checkEverySecond).fill(l, 6)
		advance(15 * time.Second)
		fx.restart(func() { fx.must(fx.disk.SetModTime(fileOf(0, logfile.Log), math.MaxInt64/1_000_000)) })
		l = fx.log(orders)
		advance(7 * time.Second)
		fx.equal("the start", l.Offsets().Start, 6)
	})
}

func TestCompactionKeepsTheArrivalTime(t *testing.T) {
	simulate(t, func(c *config.Topic) { compacted(c); shortRetention(c); c.Delete = true }, func(fx *fixture, l *Log) {
		fx.commit(l, stamped(1, "a=1"), stamped(1, "a=2"), stamped(1, "b=1"))
		advance(10 * time.Second)
		fx.tune(checkEverySecond)
		advance(time.Second)
		fx.restart()
		l = fx.log(orders)
		advance(8 * time.Second)
		fx.equal("just before", fx.records(l, ToAckable), []string{"1:a=2", "2:b=1"})
		advance(3 * time.Second)
		fx.equal("just after", l.Offsets().Start, 3)
	})
}

func TestCompactionLagsGoByArrival(t *testing.T) {
	for name, stamp := range stamps {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(c *config.Topic) {
				compacted(c)
				c.MinCleanableDirtyRatio, c.MinCompactionLag, c.MaxCompactionLag = 1, 10*time.Second, 10*time.Second
			}, func(fx *fixture, l *Log) {
				fx.tune(checkEverySecond).commit(l, stamped(stamp(), "a=1"), stamped(stamp(), "a=2"), stamped(stamp(), "b=1"))
				advance(9 * time.Second)
				fx.equal("records before", len(fx.records(l, ToAckable)), 3)
				advance(3 * time.Second)
				fx.equal("records after", len(fx.records(l, ToAckable)), 2)
			})
		})
	}
}

func TestKafkasRuleGoesByTimestamps(t *testing.T) {
	simulate(t, func(c *config.Topic) { shortRetention(c); c.AgeByTimestamps = true }, func(fx *fixture, l *Log) {
		fx.tune(func(b *config.Broker) { checkEverySecond(b); b.AgeByTimestamps = true })
		fx.commit(l, firstBatchOf(7, stamps["8 days old"](), "old=1"), firstBatchOf(8, stamps["in microseconds"](), "future=1"))
		fx.equal("segments", bases(l), []int64{0, 1})
		advance(time.Second)
		fx.equal("at once", []any{l.Offsets().Start, len(l.Producers())}, []int{1, 1})
		advance(time.Minute)
		fx.equal("later", []any{l.Offsets().Start, len(l.Producers())}, []int{1, 1})
	})
}

func TestAJumpOfTheWallClockAgesNothing(t *testing.T) {
	var c clock
	fx, year := &fixture{t: t}, 365*day
	fx.equal("a steady clock", c.jumpedWithin(day, time.Hour, time.Hour), 0*day)
	fx.equal("a jump", c.jumpedWithin(day, 2*time.Hour, 2*time.Hour+year), year)
	fx.equal("and back", c.jumpedWithin(day, 3*time.Hour, 3*time.Hour), year)
	fx.equal("a short period has passed", c.jumpedWithin(time.Minute, 3*time.Hour, 3*time.Hour), 0*day)
	fx.equal("a long one has", c.jumpedWithin(day, 2*day, 2*day), 0*day)
	for i := range 100 {
		c.jumpedWithin(day, 2*day, 2*day+time.Duration(i+1)*time.Second)
	}
	fx.equal("many jumps", []any{len(c.jumps), c.jumpedWithin(7*day, 2*day, 2*day+100*time.Second)}, []any{maxJumps, year + 100*time.Second})
}
