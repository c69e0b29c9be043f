package logstore

import (
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/logstore/internal/flush"
)

// manyLogs returns logs of two committed records each.
func (fx *fixture) manyLogs() (logs []*Log) {
	for index := range int32(20) {
		l := fx.log(topic.Partition{Topic: "many", Index: index})
		fx.commit(l, plain("a"), plain("b"))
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

func (fx *fixture) checkpointed(name string, l *Log) int64 {
	entries, err := logfile.ParseOffsetCheckpoint(fx.read("/a/" + name))
	fx.must(err)
	return entries[l.Partition()]
}

func TestExpectedTruncationsShareOneRewrite(t *testing.T) {
	simulate(t, nil, func(fx *fixture, _ *Log) {
		fx.manyLogs()
		fx.restart()
		logs := fx.Logs()[:20]
		rewrites := countRewrites(fx.mem(), logfile.RecoveryPointCheckpoint)
		for _, l := range logs {
			l.SetHighWatermark(1)
			defer l.ExpectTruncation(1)()
		}
		for _, l := range logs {
			fx.must(l.TruncateTo(1))
			fx.equal("the recovery point on disk", fx.checkpointed(logfile.RecoveryPointCheckpoint, l), 1)
		}
		fx.equal("rewrites", rewrites.Load(), 1)
	})
}

func TestATruncationThatNeverComesExposesNothingCommitted(t *testing.T) {
	simulate(t, nil, func(fx *fixture, l *Log) {
		fx.commit(l, plain("a"), plain("b"), plain("c"))
		fx.must(l.AdvanceLogStartOffset(2))
		fx.must(l.flusher.Flush(flush.Everything))
		done := l.ExpectTruncation(1)
		fx.must(l.logDir.Load().checkpoints.WriteAll())
		fx.equal("the start on disk", fx.checkpointed(logfile.LogStartCheckpoint, l), 2)
		fx.equal("the recovery point on disk", fx.checkpointed(logfile.RecoveryPointCheckpoint, l), 3)
		done()
		fx.crash(memfs.LoseAll)
		fx.equal("the offsets", fx.log(orders).Offsets(), Offsets{2, 3, 3, 3, 3})
	})
}

func TestLogsThatAPowerCutShortenedShareOneRewrite(t *testing.T) {
	simulate(t, nil, func(fx *fixture, _ *Log) {
		logs := fx.manyLogs()
		advance(2 * fx.Broker().HighWatermarkCheckpointInterval)
		fx.equal("the high watermark before", fx.checkpointed(logfile.HighWatermarkCheckpoint, logs[0]), 2)
		var rewrites *atomic.Int32
		fx.crash(memfs.LoseAll, func() { rewrites = countRewrites(fx.mem(), logfile.HighWatermarkCheckpoint) })
		for _, l := range logs {
			fx.equal("the high watermark after", fx.checkpointed(logfile.HighWatermarkCheckpoint, l), 0)
		}
		fx.equal("rewrites", rewrites.Load(), 1)
	})
}

func TestAFullDiskTakesNoAppendUntilItsCheckpointsAreLowered(t *testing.T) {
	simulate(t, nil, func(fx *fixture, l *Log) {
		fx.commit(l, plain("a"), plain("b"))
		advance(2 * fx.Broker().HighWatermarkCheckpointInterval)
		fx.crash(memfs.LoseAll, func() {
			fx.mem().Intercept(func(op memfs.Op) error {
				if op.Kind == memfs.Write && strings.Contains(op.Path, logfile.HighWatermarkCheckpoint) {
					return syscall.ENOSPC
				}
				return nil
			})
		})
		l = fx.log(orders)
		advance(healthCheckInterval)
		_, err := tryAppend(l, plain("c"))
		fx.wantError(err, ErrResourceExhausted)

		fx.mem().Intercept(func(memfs.Op) error { return nil })
		advance(healthCheckInterval)
		fx.equal("the high watermark on disk", fx.checkpointed(logfile.HighWatermarkCheckpoint, l), 0)
		fx.commit(l, plain("c"))
	})
}

func TestAStoreThatLacksADescriptorToLowerItsCheckpointsDoesNotLoad(t *testing.T) {
	simulate(t, nil, func(fx *fixture, l *Log) {
		fx.commit(l, plain("a"), plain("b"))
		advance(2 * fx.Broker().HighWatermarkCheckpointInterval)
		image := fx.mem().Crash(memfs.LoseAll, 1)
		fx.abandon()
		fx.disk = image
		image.Intercept(func(op memfs.Op) error {
			if strings.HasSuffix(op.Path, logfile.HighWatermarkCheckpoint+logfile.TempSuffix) {
				return syscall.EMFILE
			}
			return nil
		})
		store, err := fx.openOnly()
		fx.must(err)
		fx.Store = store
		fx.wantError(fx.Load(t.Context(), identity), syscall.EMFILE)
	})
}

func TestCheckpointLogStartOffsetDoesNotTrustAFailedWrite(t *testing.T) {
	simulate(t, nil, func(fx *fixture, l *Log) {
		fx.commit(l, plain("a"), plain("b"))
		fx.must(l.AdvanceLogStartOffset(1))
		fx.mem().Intercept(func(op memfs.Op) error {
			if op.Kind == memfs.Create {
				return syscall.EMFILE
			}
			return nil
		})
		fx.wantError(l.CheckpointLogStartOffset(), ErrResourceExhausted)
		rewrites := countRewrites(fx.mem(), logfile.LogStartCheckpoint)
		fx.must(l.CheckpointLogStartOffset())
		fx.must(l.CheckpointLogStartOffset())
		fx.equal("rewrites", rewrites.Load(), 1)
		fx.equal("the start on disk", fx.checkpointed(logfile.LogStartCheckpoint, l), 1)
	})
}
