package logstore

import (
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/logstore/internal/checkpoint"
)

func TestRetentionByTimeRemovesEvenTheActiveSegment(t *testing.T) {
	simulate(t, func(c *config.Topic) { smallSegments(c); c.Retention = 10 * time.Minute }, func(r *fixture, l *Log) {
		var announced atomic.Int64
		l.OnChange(func() { announced.Store(l.Offsets().Start) })
		r.fill(l, 4)
		advance(5 * time.Minute)
		r.fill(l, 6)
		advance(6 * time.Minute)
		r.equal("segments", []any{bases(l), announced.Load()}, []any{[]int64{4, 8}, 4})
		r.equal("waiting for removal", r.names(ordersDir, ".deleted"), []string{"00000000000000000000.log.deleted"})
		slice, err := l.Read(ReadOptions{Offset: 3})
		r.wantError(err, kerr.OffsetOutOfRange)
		r.equal("the start that a refused read saw", slice.Offsets().Start, 4)

		advance(6 * time.Minute)
		r.restart()
		r.equal("offsets", r.log(orders).Offsets(), Offsets{10, 10, 10, 10, 10})
		r.equal("files", r.names(ordersDir, ""), []string{
			"00000000000000000010.index", "00000000000000000010.log", "00000000000000000010.snapshot", "00000000000000000010.timeindex",
			"leader-epoch-checkpoint", "partition.metadata",
		})
	})
}

func TestRetentionBySizeStopsAtTheHighWatermark(t *testing.T) {
	simulate(t, func(c *config.Topic) { smallSegments(c); c.RetentionBytes = 500 }, func(r *fixture, l *Log) {
		r.fill(l, 18)
		l.SetHighWatermark(7)
		advance(defaults.Broker().LogInitialTaskDelay)
		r.equal("segments", bases(l), []int64{4, 8, 12, 16})
		l.SetHighWatermark(18)
		r.tune(func(broker *config.Broker) { broker.LogRetentionCheckInterval = time.Second })
		advance(time.Second)
		r.equal("segments", bases(l), []int64{12, 16})
	})
}

func TestSliceOutlivesItsSegment(t *testing.T) {
	simulate(t, func(c *config.Topic) { smallSegments(c); c.FileDeleteDelay = 0 }, func(r *fixture, l *Log) {
		r.tune(func(broker *config.Broker) { broker.LogMaxOpenFiles = 1 })
		r.fill(l, 6)
		want := r.read(fileOf(0, logfile.Log))
		slice, err := l.Read(ReadOptions{MaxBytes: 1000})
		r.must(err)
		r.must(l.AdvanceLogStartOffset(5))
		r.must(applyRetention(l))
		r.must(r.Delete(orders))
		advance(0)
		got, err := slice.AppendTo(nil)
		r.must(err)
		r.equal("bytes", got, want)
		slice.Release()
		r.equal("open files beside the lock", r.mem().OpenFiles()-1, 0)
		r.wantRejected(l, plain("k=v"), kerr.NotLeaderForPartition)
	})
}

// compacted gives every batch a segment of its own until segment.bytes is raised.
func compacted(c *config.Topic) {
	c.Compact, c.Delete, c.MinCleanableDirtyRatio, c.DeleteRetention = true, false, 0, time.Minute
	c.SegmentIndexBytes = 12
}

var cleanerBackoff = defaults.Broker().CleanerBackoff

func TestCompactionKeepsNewestValuesAndTombstonesForAWhile(t *testing.T) {
	simulate(t, compacted, func(r *fixture, l *Log) {
		r.commit(l, plain("a=1", "b=1"), plain("a=2", "c=1"), plain("b"), plain("c=2"))
		advance(cleanerBackoff)
		r.equal("the active segment is spared", r.records(l, ToAckable), []string{"2:a=2", "3:c=1", "4:b", "5:c=2"})
		r.equal("checkpoint", string(r.read("/a/"+logfile.CleanerCheckpoint)), "0\n1\norders 0 5\n")

		r.commit(l, plain("d=1"))
		advance(cleanerBackoff)
		r.equal("within delete.retention.ms", r.records(l, ToAckable), []string{"2:a=2", "4:b", "5:c=2", "6:d=1"})
		advance(time.Minute)
		r.restart()
		l = r.log(orders)
		r.commit(l, plain("e=1"))
		advance(cleanerBackoff)
		r.equal("after it", r.records(l, ToAckable), []string{"2:a=2", "5:c=2", "6:d=1", "7:e=1"})
		r.equal("start", l.Offsets().Start, 0)
	})
}

func TestCompactionWaitsForItsRatioAndLags(t *testing.T) {
	tests := map[string]struct {
		configure func(*config.Topic)
		after     time.Duration
	}{
		"minimum lag":             {func(c *config.Topic) { c.MinCompactionLag = 2 * time.Minute }, 2 * time.Minute},
		"maximum lag":             {func(c *config.Topic) { c.MinCleanableDirtyRatio, c.MaxCompactionLag = 1, 3*time.Minute }, 3 * time.Minute},
		"ratio":                   {func(c *config.Topic) { c.MinCleanableDirtyRatio = 1 }, config.Forever},
		"a lag that never passes": {func(c *config.Topic) { c.MinCompactionLag = config.Forever }, config.Forever},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(c *config.Topic) { compacted(c); test.configure(c) }, func(r *fixture, l *Log) {
				r.commit(l, plain("a=1"), plain("a=2"), plain("a=3"))
				advance(min(test.after, 10*time.Minute) - time.Second)
				r.equal("before", len(r.records(l, ToAckable)), 3)
				if test.after != config.Forever {
					advance(cleanerBackoff + time.Second)
					r.equal("after", r.records(l, ToAckable), []string{"1:a=2", "2:a=3"})
				}
			})
		})
	}
}

func TestCompactAndDeleteBothApply(t *testing.T) {
	simulate(t, func(c *config.Topic) { compacted(c); c.Delete, c.Retention = true, time.Minute }, func(r *fixture, l *Log) {
		r.commit(l, plain("old=1"))
		advance(2 * time.Minute)
		r.commit(l, plain("a=1"), plain("a=2"), plain("b=1"))
		advance(cleanerBackoff)
		r.equal("records", r.records(l, ToAckable), []string{"2:a=2", "3:b=1"})
	})
}

func TestCompactionOfTransactions(t *testing.T) {
	simulate(t, compacted, func(r *fixture, l *Log) {
		kinds := func() (all []string) {
			r.eachBatch(l, 0, ToAckable, func(b record.Batch, _ []AbortedTxn) {
				all = append(all, fmt.Sprint(b.BaseOffset(), map[bool]string{false: "D", true: "M"}[b.IsControl()], b.Count()))
			})
			return all
		}
		r.commit(l, plain("a=1"), transactional(1, 0, "a=aborted"), marker(1, false), transactional(1, 1, "b=1"), marker(1, true))
		r.commit(l, transactional(2, 0, "a=open"), plain("b=2"), plain("c=1"))
		advance(cleanerBackoff)
		r.equal("up to the open transaction", r.records(l, ToAckable), []string{"0:a=1", "3:b=1", "5:a=open", "6:b=2", "7:c=1"})
		r.equal("the marker stays a while", kinds()[:2], []string{"0D1", "2M1"})

		advance(time.Minute)
		r.commit(l, marker(2, true), plain("d=1"))
		advance(cleanerBackoff)
		r.equal("a producer's last batch stays, though empty", kinds(), []string{"3D0", "4M1", "5D1", "6D1", "7D1", "8M1", "9D1"})
		r.equal("transaction indexes", r.names(ordersDir, ".txnindex"), []string{})
	})
}

func TestCompactionThatStopsInMidSegmentKeepsLaterAborts(t *testing.T) {
	simulate(t, func(c *config.Topic) { compacted(c); c.SegmentIndexBytes, c.SegmentBytes = 1000, 480 }, func(r *fixture, l *Log) {
		r.commit(l, plain("a=1", "a=2", "b=1"), plain("c=1"), transactional(1, 0, "x=aborted"), marker(1, false), transactional(2, 0, "y=aborted"))
		r.fill(l, 2)
		r.commit(l, marker(2, false))
		advance(0)
		r.equal("segments", bases(l), []int64{0, 7})
		want := r.records(l, ToLastStable)[1:]
		broker := new(*defaults.Broker())
		broker.CleanerDedupeBufferBytes = 72 // Room for two keys.
		r.equal("progress", (&cleaning{log: l}).run(broker), true)
		r.equal("cleaned up to", l.checkpointOffsets()[checkpoint.FirstDirty], 3)
		r.equal("aborted records are still there", len(r.records(l, ToAckable)), len(want)+2)
		r.restart()
		r.equal("committed", r.records(r.log(orders), ToLastStable), want)
	})
}

func TestDamagedPartitionDoesNotStopTheCleaner(t *testing.T) {
	simulate(t, compacted, func(r *fixture, l *Log) {
		for _, log := range []*Log{l, r.log(other)} {
			r.commit(log, plain("a=1"), plain("a=2"), plain("a=3"))
		}
		r.restart(r.edit(fileOf(0, logfile.Log), flip(66)))
		damaged := r.read(fileOf(0, logfile.Log))
		advance(3 * cleanerBackoff)
		r.wantLogged(`cannot be compacted`)
		r.equal("the other partition", r.records(r.log(other), ToAckable), []string{"1:a=2", "2:a=3"})
		r.equal("the damaged segment", r.read(fileOf(0, logfile.Log)), damaged)
		r.equal("left-overs", r.names(ordersDir, ".cleaned"), []string{})
		r.commit(r.log(orders), plain("still=serves"))

		r.tune(func(broker *config.Broker) { broker.CleanerThreads = 2 })
		r.equal("uncleanable after a change of other settings", r.Stats().Uncleanable, []TopicPartition{orders})
		r.configure(func(c *config.Topic) { c.DeleteRetention += time.Hour })
		r.equal("uncleanable after a change of its settings", r.Stats().Uncleanable, []TopicPartition{})
	})
}

func TestCleanerCanBeSwitchedOffAndSlowed(t *testing.T) {
	simulate(t, compacted, func(r *fixture, l *Log) {
		r.tune(func(broker *config.Broker) { broker.CleanerEnable = false })
		r.commit(l, plain("a=1"), plain("a=2"), plain("a=3"))
		advance(2*cleanerBackoff + time.Second)
		r.tune(func(broker *config.Broker) { broker.CleanerEnable, broker.CleanerMaxBytesPerSecond = true, 2 })
		advance(time.Minute)
		r.equal("early", len(r.records(l, ToAckable)), 3)
		advance(3 * time.Minute)
		r.equal("late", len(r.records(l, ToAckable)), 2)
	})
}

func TestLackOfDescriptorsOnlyDelaysTheCleaner(t *testing.T) {
	simulate(t, compacted, func(r *fixture, l *Log) {
		r.configure(func(c *config.Topic) { c.MinCompactionLag = time.Millisecond })
		r.commit(l, plain("a=1"), plain("a=2"), plain("a=3"))
		r.restart()
		r.breakDir(ordersDir, syscall.EMFILE)
		advance(2 * cleanerBackoff)
		r.mem().Intercept(nil)
		advance(2 * cleanerBackoff)
		r.equal("records", r.records(r.log(orders), ToAckable), []string{"1:a=2", "2:a=3"})
	})
}
