package logstore

import (
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/logstore/internal/flush"
)

// manyLogs returns logs of two committed records each.
func (r *fixture) manyLogs() (logs []*Log) {
	for index := range int32(20) {
		l := r.log(TopicPartition{Topic: "many", Index: index})
		r.commit(l, plain("a"), plain("b"))
		logs = append(logs, l)
	}
	return logs
}

func countRewrites(disk *memfs.FS, checkpoint string) *atomic.Int32 {
	rewrites := new(atomic.Int32)
	disk.Intercept(func(op memfs.Op) error {
		if op.Kind == memfs.Rename && strings.Contains(op.Path, checkpoint) {
			rewrites.Add(1)
		}
		return nil
	})
	return rewrites
}

func (r *fixture) checkpointed(name string, l *Log) int64 {
	entries, err := logfile.ParseOffsetCheckpoint(r.read("/a/" + name))
	r.must(err)
	return entries[l.Partition()]
}

func TestExpectedTruncationsShareOneRewrite(t *testing.T) {
	simulate(t, nil, func(r *fixture, _ *Log) {
		r.manyLogs()
		r.restart()
		logs := r.Logs()[:20]
		rewrites := countRewrites(r.mem(), logfile.RecoveryPointCheckpoint)
		for _, l := range logs {
			l.SetHighWatermark(1)
			defer l.ExpectTruncation(1)()
		}
		for _, l := range logs {
			r.must(l.TruncateTo(1))
			r.equal("the recovery point on disk", r.checkpointed(logfile.RecoveryPointCheckpoint, l), 1)
		}
		r.equal("rewrites", rewrites.Load(), 1)
	})
}

func TestATruncationThatNeverComesExposesNothingCommitted(t *testing.T) {
	simulate(t, nil, func(r *fixture, l *Log) {
		r.commit(l, plain("a"), plain("b"), plain("c"))
		r.must(l.AdvanceLogStartOffset(2))
		r.must(l.flusher.Flush(flush.Everything))
		done := l.ExpectTruncation(1)
		r.must(l.logDir.Load().checkpoints.WriteAll())
		r.equal("the start on disk", r.checkpointed(logfile.LogStartCheckpoint, l), 2)
		r.equal("the recovery point on disk", r.checkpointed(logfile.RecoveryPointCheckpoint, l), 3)
		done()
		r.crash(memfs.LoseAll)
		r.equal("the offsets", r.log(orders).Offsets(), Offsets{2, 3, 3, 3, 3})
	})
}

func TestLogsThatAPowerCutShortenedShareOneRewrite(t *testing.T) {
	simulate(t, nil, func(r *fixture, _ *Log) {
		logs := r.manyLogs()
		advance(2 * r.Broker().HighWatermarkCheckpointInterval)
		r.equal("the high watermark before", r.checkpointed(logfile.HighWatermarkCheckpoint, logs[0]), 2)
		var rewrites *atomic.Int32
		r.crash(memfs.LoseAll, func() { rewrites = countRewrites(r.mem(), logfile.HighWatermarkCheckpoint) })
		for _, l := range logs {
			r.equal("the high watermark after", r.checkpointed(logfile.HighWatermarkCheckpoint, l), 0)
		}
		r.equal("rewrites", rewrites.Load(), 1)
	})
}

func TestAFullDiskTakesNoAppendUntilItsCheckpointsAreLowered(t *testing.T) {
	simulate(t, nil, func(r *fixture, l *Log) {
		r.commit(l, plain("a"), plain("b"))
		advance(2 * r.Broker().HighWatermarkCheckpointInterval)
		r.crash(memfs.LoseAll, func() {
			r.mem().Intercept(func(op memfs.Op) error {
				if op.Kind == memfs.Write && strings.Contains(op.Path, logfile.HighWatermarkCheckpoint) {
					return syscall.ENOSPC
				}
				return nil
			})
		})
		l = r.log(orders)
		advance(healthCheckInterval)
		_, err := tryAppend(l, plain("c"))
		r.wantError(err, ErrResourceExhausted)

		r.mem().Intercept(func(memfs.Op) error { return nil })
		advance(healthCheckInterval)
		r.equal("the high watermark on disk", r.checkpointed(logfile.HighWatermarkCheckpoint, l), 0)
		r.commit(l, plain("c"))
	})
}

func TestAStoreThatLacksADescriptorToLowerItsCheckpointsDoesNotLoad(t *testing.T) {
	simulate(t, nil, func(r *fixture, l *Log) {
		r.commit(l, plain("a"), plain("b"))
		advance(2 * r.Broker().HighWatermarkCheckpointInterval)
		image := r.mem().Crash(memfs.LoseAll, 1)
		r.abandon()
		r.disk = image
		image.Intercept(func(op memfs.Op) error {
			if strings.HasSuffix(op.Path, logfile.HighWatermarkCheckpoint+logfile.TempSuffix) {
				return syscall.EMFILE
			}
			return nil
		})
		store, err := r.openOnly()
		r.must(err)
		r.Store = store
		r.wantError(r.Load(t.Context(), identity), syscall.EMFILE)
	})
}

func TestCheckpointLogStartOffsetDoesNotTrustAFailedWrite(t *testing.T) {
	simulate(t, nil, func(r *fixture, l *Log) {
		r.commit(l, plain("a"), plain("b"))
		r.must(l.AdvanceLogStartOffset(1))
		r.mem().Intercept(func(op memfs.Op) error {
			if op.Kind == memfs.Create {
				return syscall.EMFILE
			}
			return nil
		})
		r.wantError(l.CheckpointLogStartOffset(), ErrResourceExhausted)
		rewrites := countRewrites(r.mem(), logfile.LogStartCheckpoint)
		r.must(l.CheckpointLogStartOffset())
		r.must(l.CheckpointLogStartOffset())
		r.equal("rewrites", rewrites.Load(), 1)
		r.equal("the start on disk", r.checkpointed(logfile.LogStartCheckpoint, l), 1)
	})
}
