package logstore

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/logstore/internal/flush"
)

// at places a batch as a leader would have.
func at(offset int64, epoch int32, batch record.Batch) []byte {
	batch.SetBaseOffset(offset)
	batch.SetLeaderEpoch(epoch)
	return batch
}

func TestRefusedAppendLeavesNoTrace(t *testing.T) {
	keyless := record.NewBuilder(record.BuilderOptions{})
	keyless.Add(0, nil, []byte("v"))
	big := fmt.Sprintf("k=%0200d", 0)
	tests := map[string]struct {
		configure func(*config.Topic)
		batch     []byte
		want      error
	}{
		"above max.message.bytes": {func(c *config.Topic) { c.MaxMessageBytes = 100 }, plain(big), kerr.MessageTooLarge},
		"above segment.bytes":     {func(c *config.Topic) { c.SegmentBytes = 100 }, plain(big), kerr.RecordListTooLarge},
		"no key, but compacted":   {func(c *config.Topic) { c.Compact = true }, keyless.Finish(), kerr.InvalidRecord},
		"too old":                 {func(c *config.Topic) { c.TimestampBeforeMax = time.Hour }, batchOf(record.BuilderOptions{}, 5, "k=v"), kerr.InvalidTimestamp},
		"too new":                 {func(c *config.Topic) { c.TimestampAfterMax = time.Hour }, batchOf(record.BuilderOptions{}, 1<<50, "k=v"), kerr.InvalidTimestamp},
		"wrong CRC":               {nil, flip(65)(plain("k=v")), kerr.CorruptMessage},
		"a client's marker":       {nil, marker(1, true), kerr.InvalidRecord},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			simulate(t, test.configure, func(fx *fixture, l *Log) {
				appended, err := l.AppendAsLeader(test.batch, AppendOptions{})
				fx.wantError(err, test.want)
				fx.equal("offset", appended.BaseOffset, -1)
				fx.equal("size", l.Size(), 0)
			})
		})
	}
}

func TestTopicDecidesCodecAndTimestamp(t *testing.T) {
	simulate(t, nil, func(fx *fixture, l *Log) {
		codecs := map[string]record.Codec{
			"producer": record.Gzip, "uncompressed": record.None, "gzip": record.Gzip, "snappy": record.Snappy, "lz4": record.LZ4, "zstd": record.Zstd,
		}
		for compression, want := range codecs {
			fx.configure(func(c *config.Topic) { c.Compression, c.LogAppendTime = compression, true })
			appended, err := tryAppend(l, batchOf(record.BuilderOptions{Codec: record.Gzip}, 5, "k=v"))
			fx.must(err)
			fx.equal("append time", appended.AppendTime, time.Now().UnixMilli())
			fx.eachBatch(l, appended.BaseOffset, ToAckable, func(batch record.Batch, _ []AbortedTxn) {
				fx.equal("stored", []any{batch.Codec(), batch.MaxTimestamp()}, []any{want, appended.AppendTime})
			})
		}
		fx.equal("records", len(fx.records(l, ToAckable)), len(codecs))
	})
}

func TestSegmentRolls(t *testing.T) {
	tests := map[string]struct {
		configure func(*config.Topic)
		want      []int64
	}{
		"by size":           {func(c *config.Topic) { c.SegmentBytes = 400 }, []int64{0, 4, 8}},
		"by time":           {func(c *config.Topic) { c.SegmentAge = 4 * time.Second }, []int64{0, 5}},
		"by compaction lag": {func(c *config.Topic) { c.Compact, c.MaxCompactionLag = true, 5*time.Second }, []int64{0, 6}},
		"by a full index":   {func(c *config.Topic) { c.SegmentIndexBytes, c.IndexIntervalBytes = 36, 0 }, []int64{0, 3, 6, 9}},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			simulate(t, test.configure, func(fx *fixture, l *Log) {
				for range 10 {
					fx.fill(l, 1)
					advance(time.Second)
				}
				fx.equal("segments", bases(l), test.want)
				fx.equal("snapshots", len(fx.names(ordersDir, ".snapshot")), len(test.want)-1)
			})
		})
	}
}

func TestJitterSpreadsRollsWithinItsBound(t *testing.T) {
	simulate(t, func(c *config.Topic) { c.SegmentAge, c.SegmentJitter = 20*time.Second, 10*time.Second }, func(fx *fixture, l *Log) {
		for range 400 {
			fx.commit(l, plain("k=v"))
			advance(time.Second)
		}
		var lengths []int64
		for all := bases(l); len(all) > 1; all = all[1:] {
			lengths = append(lengths, all[1]-all[0])
		}
		if shortest, longest := slices.Min(lengths), slices.Max(lengths); shortest < 10 || longest > 21 || shortest == longest {
			t.Errorf("the segments lasted %v seconds", lengths)
		}
	})
}

func TestAppendAsFollowerChecksWhatTheLeaderSends(t *testing.T) {
	simulate(t, nil, func(fx *fixture, l *Log) {
		fx.wantError(l.AppendAsFollower(slices.Concat(at(0, 1, plain("a=1")), flip(65)(at(1, 1, plain("b=1")))), 1), kerr.CorruptMessage)
		fx.wantError(l.AppendAsFollower(slices.Concat(at(5, 1, plain("a=1")), at(5, 1, plain("b=1"))), 1), kerr.CorruptMessage)
		fx.must(l.AppendAsFollower(slices.Concat(at(0, 1, plain("a=1")), at(1, 2, plain("newer=1")), at(2, 1, plain("c=1"))), 1))
		fx.wantError(l.AppendAsFollower(at(0, 1, plain("again=1")), 1), kerr.InvalidRecord)
		fx.must(l.AppendAsFollower(nil, 1))
		fx.equal("records", fx.records(l, ToAckable), []string{"0:a=1"})
	})
}

func TestEmptyFollowerTakesABatchThatStraddlesItsStart(t *testing.T) {
	simulate(t, nil, func(fx *fixture, l *Log) {
		fx.must(l.TruncateFullyAndStartAt(11))
		fx.must(l.AppendAsFollower(at(10, 0, plain("a=1", "b=1")), 0))
		fx.equal("records", fx.records(l, ToAckable), []string{"10:a=1", "11:b=1"})
	})
}

func TestGapsOfACompactedLeaderSurviveTruncationAndCrashes(t *testing.T) {
	simulate(t, nil, func(fx *fixture, l *Log) {
		const far = 1 << 40
		fx.must(l.AppendAsFollower(slices.Concat(at(3, 0, plain("a=1")), at(50, 0, plain("b=1")), at(far, 0, plain("c=1"))), 0))
		fx.equal("segments", bases(l), []int64{0, far})
		fx.crash(memfs.LoseNothing)
		l = fx.log(orders)
		fx.equal("records", fx.records(l, ToAckable), []string{"3:a=1", "50:b=1", fmt.Sprint(far, ":c=1")})

		fx.must(l.TruncateTo(20))
		fx.crash(memfs.LoseAll)
		l = fx.log(orders)
		fx.commit(l, plain("d=1"))
		fx.equal("records", fx.records(l, ToAckable), []string{"3:a=1", "20:d=1"})
	})
}

func TestOffsetsNeverOverflow(t *testing.T) {
	simulate(t, nil, func(fx *fixture, l *Log) {
		fx.wantError(l.AppendAsFollower(at(math.MaxInt64, 0, plain("a=1")), 0), kerr.CorruptMessage)
		fx.wantError(l.AppendAsFollower(at(math.MaxInt64-1, 0, plain("a=1", "b=1")), 0), kerr.CorruptMessage)
		fx.must(l.TruncateFullyAndStartAt(math.MaxInt64 - 1))
		fx.wantRejected(l, plain("a=1", "b=1", "c=1"), kerr.InvalidRecord)
		fx.commit(l, plain("a=1"))
		fx.wantRejected(l, plain("a=1"), kerr.InvalidRecord)
		fx.restart()
		fx.equal("records", fx.records(fx.log(orders), ToAckable), []string{"9223372036854775806:a=1"})
	})
}

func TestLeaderEpochs(t *testing.T) {
	simulate(t, nil, func(fx *fixture, l *Log) {
		lead := func(epoch int32, batches int) {
			start, err := l.AssignEpochStartOffset(epoch)
			fx.must(err)
			fx.equal("start of the epoch", start, l.Offsets().End)
			fx.fill(l, batches)
		}
		lead(2, 3)
		lead(3, 0)
		lead(5, 2)
		lead(7, 0)
		advance(flush.Delay)
		fx.equal("file", string(fx.read(ordersDir+"/leader-epoch-checkpoint")), "0\n3\n2 0\n5 3\n7 5\n")
		ends := map[int32]EpochEndOffset{-1: {-1, -1}, 1: {1, 0}, 2: {2, 3}, 4: {2, 3}, 5: {5, 5}, 6: {5, 5}, 7: {7, 5}, 8: {-1, -1}}
		for epoch, want := range ends {
			got, ok := l.EndOffsetForEpoch(epoch)
			fx.equal(fmt.Sprint("end of epoch ", epoch), []any{got, ok}, []any{want, want.Epoch >= 0})
		}

		fx.must(l.TruncateTo(100))
		latest, _ := l.LatestEpoch()
		fx.equal("after a truncation beyond the end", latest, 5)
		fx.wantError(l.AdvanceLogStartOffset(6), kerr.OffsetOutOfRange)
		fx.must(l.AdvanceLogStartOffset(4))
		advance(flush.Delay)
		fx.equal("file", string(fx.read(ordersDir+"/leader-epoch-checkpoint")), "0\n1\n5 4\n")
	})
}

func TestAppendIsOneWriteAndATailReadIsNone(t *testing.T) {
	simulate(t, func(c *config.Topic) { c.IndexIntervalBytes = 200 }, func(fx *fixture, l *Log) {
		fx.fill(l, 100)
		advance(0)
		before := fx.mem().Count()
		for range 300 {
			fx.fill(l, 1)
			slice, err := l.Read(ReadOptions{Offset: l.Offsets().End - 3, MaxBytes: 250, Isolation: ToLastStable})
			fx.must(err)
			fx.equal("slice", []any{slice.Len(), slice.More()}, []any{200, true})
			slice.Release()
		}
		fx.equal("file operations", fx.mem().Count()-before, 300)

		advance(flush.Delay)
		fx.equal("index entries a moment later", len(fx.read(fileOf(0, logfile.Index)))/logfile.IndexEntrySize, 133)
	})
}

// stall holds back operations of one kind on one file until it is called off.
func stall(disk *memfs.FS, kind memfs.Kind, file string) (count *atomic.Int32, resume func()) {
	synctest.Wait() // A goroutine that waits for a lock would stop the clock.
	gate, count := make(chan struct{}), new(atomic.Int32)
	disk.Intercept(func(op memfs.Op) error {
		if op.Kind == kind && op.Path == file {
			count.Add(1)
			<-gate
		}
		return nil
	})
	return count, func() { close(gate) }
}

func TestReadersDoNotWaitForAnAppend(t *testing.T) {
	simulate(t, nil, func(fx *fixture, l *Log) {
		fx.fill(l, 2)
		_, resume := stall(fx.mem(), memfs.Write, fileOf(0, logfile.Log))
		go func() { _, _ = tryAppend(l, plain("k=v")) }()
		advance(0)
		l.SetHighWatermark(1)
		end, _ := l.EndOffsetForEpoch(0)
		fx.equal("during the write", []any{len(fx.records(l, ToHighWatermark)), end.EndOffset}, []any{1, 2})
		resume()
		advance(0)
		fx.equal("end", l.Offsets().End, 3)
	})
}

func TestAppendsShareAnFsyncAndAreNotAckableBeforeIt(t *testing.T) {
	simulate(t, func(c *config.Topic) { c.FlushMessages = 1 }, func(fx *fixture, l *Log) {
		var announced atomic.Int64
		l.OnChange(func() { announced.Store(l.Offsets().Ackable) })
		syncs, resume := stall(fx.mem(), memfs.Sync, fileOf(0, logfile.Log))
		for range 50 {
			_, err := tryAppend(l, plain("k=v"))
			fx.must(err)
			advance(0)
		}
		l.SetHighWatermark(math.MaxInt64)
		fx.equal("offsets", l.Offsets(), Offsets{End: 50})
		fx.equal("records for a follower", len(fx.records(l, ToAckable)), 0)
		ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
		defer cancel()
		fx.wantError(l.AwaitAckable(ctx), context.DeadlineExceeded)

		resume()
		fx.must(l.AwaitAckable(context.Background()))
		advance(0)
		fx.equal("fsyncs, and what was announced", []any{syncs.Load(), announced.Load()}, []any{2, 50})
		fx.crash(memfs.LoseAll)
		fx.equal("end after a power cut", fx.log(orders).Offsets().End, 50)
	})
}

// delayedLayoutLock runs meanwhile before a flush gets the layout lock.
type delayedLayoutLock struct {
	flushedLog
	meanwhile func()
}

func (l delayedLayoutLock) WithLayoutLock(work func() error) error {
	l.meanwhile()
	return l.flushedLog.WithLayoutLock(work)
}

func TestFlushThatWaitedForATruncationAnnouncesItsRecords(t *testing.T) {
	simulate(t, func(c *config.Topic) { c.FlushMessages = 1 }, func(fx *fixture, l *Log) {
		fx.commit(l, plain("old=1"))
		advance(2 * flush.Delay)
		for range flush.MaxConcurrent { // Nothing is flushed in the background.
			fx.dirs[0].disk.Slots <- struct{}{}
			defer func() { <-fx.dirs[0].disk.Slots }()
		}
		l.flusher = flush.New(delayedLayoutLock{flushedLog{l}, sync.OnceFunc(func() {
			fx.must(l.TruncateTo(0))
			_, err := tryAppend(l, plain("new=1"))
			fx.must(err)
		})}, fx.flushes, l.dir, l.Config(), 0, 0, 1)
		var announced atomic.Int64
		l.OnChange(func() { announced.Store(l.Offsets().Ackable) })
		fx.must(l.flusher.Flush(flush.Batches))
		fx.equal("announced", announced.Load(), 1)
	})
}

func TestFlushSettingsBoundWhatAPowerCutTakes(t *testing.T) {
	tests := map[string]struct {
		configure func(*config.Topic)
		want      int64
	}{
		"none":           {nil, 0},
		"flush.messages": {func(c *config.Topic) { c.FlushMessages = 3 }, 6},
		"flush.ms":       {func(c *config.Topic) { c.FlushInterval = 5 * time.Second }, 7},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			simulate(t, test.configure, func(fx *fixture, l *Log) {
				fx.fill(l, 7)
				advance(5*time.Second + flush.Delay)
				fx.crash(memfs.LoseAll)
				fx.equal("end", fx.log(orders).Offsets().End, test.want)
			})
		})
	}
}

func TestOversizedFirstBatch(t *testing.T) {
	simulate(t, nil, func(fx *fixture, l *Log) {
		fx.fill(l, 3)
		for want, options := range map[int]ReadOptions{0: {}, 100: {AtLeastOne: true}} {
			options.MaxBytes = 30
			slice, err := l.Read(options)
			fx.must(err)
			fx.equal(fmt.Sprintf("%+v", options), []any{slice.Len(), slice.More()}, []any{want, true})
			slice.Release()
		}
	})
}

func TestSegmentOffsetsBefore(t *testing.T) {
	simulate(t, smallSegments, func(fx *fixture, l *Log) {
		began := time.Now().UnixMilli()
		for range 10 {
			fx.fill(l, 1)
			advance(time.Second)
		}
		fx.must(l.AdvanceLogStartOffset(1))
		tests := []struct {
			ms    int64
			limit int
			want  []int64
		}{{-1, 9, []int64{10, 8, 4, 1}}, {-1, 2, []int64{10, 8}}, {-2, 9, []int64{1}}, {began + 7500, 9, []int64{4, 1}}, {began, 9, nil}, {-1, -1, nil}}
		for _, test := range tests {
			got, err := l.SegmentOffsetsBefore(test.ms, test.limit)
			fx.must(err)
			fx.equal(fmt.Sprint(test), got, test.want)
		}
	})
}
