package logstore

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/loginfo"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
)

// withHistory runs a test on a log of ten batches, of which six are synced, in its first generation.
func withHistory(t *testing.T, test func(*fixture, *Log), paths ...string) {
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture(t, memfs.New(), paths...)
		var assigned []topic.Partition
		fx.history.Assigned = func(_ context.Context, wanted func(topic.Partition) bool) ([]topic.Partition, error) {
			return slices.DeleteFunc(slices.Clone(assigned), func(p topic.Partition) bool { return !wanted(p) }), nil
		}
		l := fx.open().log(orders)
		assigned = append(assigned, orders)
		fx.nextGeneration()
		fx.fill(l, 6)
		fx.must(l.Sync(t.Context()))
		fx.fill(l, 4)
		l.RecordEnds()
		test(fx, l)
	})
}

func (fx *fixture) nextGeneration() {
	fx.must(fx.AdvanceGeneration(context.Background(), func(_ context.Context, generations Generations) error {
		fx.history.Generations = generations
		return nil
	}))
}

func (fx *fixture) unpublishedGeneration() {
	unreachable := errors.New("unreachable")
	fx.wantError(fx.AdvanceGeneration(context.Background(), func(context.Context, Generations) error { return unreachable }), unreachable)
}

func (fx *fixture) wantLoss(loss loginfo.Loss, formerEnd int64) {
	fx.t.Helper()
	info, err := fx.LogInfo(orders)
	fx.must(err)
	fx.equal("the loss, and the former end", []int64{int64(info.Loss), info.FormerEnd}, []int64{int64(loss), formerEnd})
	fx.equal("has losses", fx.HasLosses(), loss != 0)
}

func (fx *fixture) swapDisk(disk *memfs.FS) func() { return func() { fx.disk = disk } }

func TestAStartFindsWhatALogHasLost(t *testing.T) {
	const unknown = loginfo.UnknownEnd
	segment := fileOf(0, logfile.Log)
	for name, c := range map[string]struct {
		happen    func(*fixture)
		loss      loginfo.Loss
		formerEnd int64
	}{
		"a clean restart":                {func(fx *fixture) { fx.restart() }, 0, 0},
		"a clean restart of the machine": {func(fx *fixture) { fx.restart(func() { fx.disk = fx.mem().Crash(memfs.LoseAll, 1) }) }, 0, 0},
		"moved while stopped":            {func(fx *fixture) { fx.restart(func() { fx.disk = fx.mem().Copy() }) }, 0, 0},
		"kill -9":                        {func(fx *fixture) { fx.crash(memfs.LoseNothing) }, 0, 0},
		"kill -9 after a truncation": {func(fx *fixture) {
			fx.must(fx.log(orders).TruncateTo(2))
			fx.crash(memfs.LoseNothing)
		}, 0, 0},
		"a power cut":                 {func(fx *fixture) { fx.crash(memfs.LoseAll) }, loginfo.Unflushed, 0},
		"an unflushed tail is cut":    {func(fx *fixture) { fx.crash(memfs.LoseNothing, fx.edit(segment, shorten(300))) }, loginfo.Unflushed, 10},
		"a flushed tail is cut":       {func(fx *fixture) { fx.crash(memfs.LoseNothing, fx.edit(segment, shorten(500))) }, loginfo.Flushed, 10},
		"cut while stopped":           {func(fx *fixture) { fx.restart(fx.edit(segment, shorten(100))) }, loginfo.Flushed, 10},
		"removed after kill -9":       {func(fx *fixture) { fx.crash(memfs.LoseNothing, fx.remove(ordersDir)) }, loginfo.Missing | loginfo.Flushed, 10},
		"removed while stopped":       {func(fx *fixture) { fx.restart(fx.remove(ordersDir)) }, loginfo.Missing | loginfo.Flushed, 10},
		"a backup of this generation": {func(fx *fixture) { fx.restart(fx.swapDisk(fx.mem().Copy())) }, loginfo.Copied, unknown},
		"a backup of an earlier one": {func(fx *fixture) {
			var backup *memfs.FS
			fx.restart(func() { backup = fx.mem().Copy() })
			fx.nextGeneration()
			fx.restart(fx.swapDisk(backup))
		}, loginfo.Missing, unknown},
		"an empty disk": {func(fx *fixture) { fx.restart(fx.swapDisk(memfs.New())) }, loginfo.Missing | loginfo.Replaced, unknown},
		"the right disk, after an empty one": {func(fx *fixture) {
			right := fx.mem()
			fx.restart(fx.swapDisk(memfs.New()))
			fx.nextGeneration()
			fx.restart(fx.swapDisk(right))
		}, loginfo.Replaced, 0},
		"the right disk, whose last generations never reached the metadata": {func(fx *fixture) {
			right := fx.mem()
			fx.unpublishedGeneration()
			fx.unpublishedGeneration()
			fx.restart(fx.swapDisk(memfs.New()))
			fx.nextGeneration()
			fx.restart(fx.swapDisk(right))
		}, loginfo.Replaced, 0},
		"metadata from a backup": {func(fx *fixture) {
			backup := fx.history
			fx.nextGeneration()
			fx.restart(func() { fx.history = backup })
		}, loginfo.StaleMetadata, 0},
		"imported metadata": {func(fx *fixture) { fx.restart(func() { fx.history.Generations = nil }) }, loginfo.StaleMetadata, 0},
		"a generation that never reached the metadata": {func(fx *fixture) {
			fx.unpublishedGeneration()
			fx.crash(memfs.LoseNothing)
		}, 0, 0},
		"an upgrade after kill -9": {func(fx *fixture) {
			fx.crash(memfs.LoseNothing, fx.remove("/a/klamm-generation", "/a/klamm-log-ends"), func() { fx.history.Generations = nil })
		}, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			withHistory(t, func(fx *fixture, _ *Log) {
				c.happen(fx)
				fx.wantLoss(c.loss, c.formerEnd)
				// The loss outlasts what showed it.
				fx.nextGeneration()
				fx.restart()
				fx.crash(memfs.LoseNothing)
				fx.wantLoss(c.loss, c.formerEnd)
			})
		})
	}
}

func TestOnlyTheGroupCoordinatorsLogMayLoseUnsyncedRecordsAndNotBeShort(t *testing.T) {
	for name, short := range map[string]bool{topic.ConsumerOffsets: false, topic.TransactionState: true} {
		synctest.Test(t, func(t *testing.T) {
			fx, partition := newFixture(t, memfs.New()).open(), topic.Partition{Topic: name}
			interval, l := fx.Broker().HighWatermarkCheckpointInterval, fx.log(partition)
			fx.nextGeneration()
			fx.fill(l, 6)
			fx.must(l.Sync(t.Context()))
			fx.fill(l, 4)
			// Power fails after the checkpoint, and before any sync that it has asked for.
			disk, stalled := fx.mem(), make(chan struct{})
			disk.Intercept(func(op memfs.Op) error {
				if op.Kind == memfs.Sync && strings.HasSuffix(op.Path, ".log") {
					<-stalled
				}
				return nil
			})
			advance(interval)
			crashed := disk.Crash(memfs.LoseAll, 1)
			close(stalled)
			advance(interval)
			later := disk.Crash(memfs.LoseAll, 1)

			fx.crash(memfs.LoseAll, fx.swapDisk(crashed))
			info, err := fx.LogInfo(partition)
			fx.must(err)
			fx.equal(name+": the end, and whether it is short", []any{info.End, info.Short()}, []any{int64(6), short})
			if fx.crash(memfs.LoseAll, fx.swapDisk(later)); !short {
				fx.equal("the high watermark of the next checkpoint", fx.log(partition).Offsets().HighWatermark, int64(10))
			}
		})
	}
}

func TestKill9KeepsTheHighWatermark(t *testing.T) {
	withHistory(t, func(fx *fixture, _ *Log) {
		fx.crash(memfs.LoseNothing)
		fx.equal("the high watermark", fx.log(orders).Offsets().HighWatermark, 10)
	})
}

func TestKill9RepeatsNoSync(t *testing.T) {
	withHistory(t, func(fx *fixture, l *Log) {
		fx.must(l.Sync(context.Background()))
		l.RecordEnds()
		var syncs atomic.Int32
		fx.crash(memfs.LoseNothing, func() {
			fx.mem().Intercept(func(op memfs.Op) error {
				if op.Kind == memfs.Sync && strings.HasPrefix(op.Path, ordersDir) {
					syncs.Add(1)
				}
				return nil
			})
		})
		synctest.Wait()
		fx.equal("the synced offset", fx.log(orders).Synced(), 10)
		fx.equal("syncs of the log", syncs.Load(), 0)
	})
}

func TestALossIsForgottenOnlyWhenTheLogIsFlushed(t *testing.T) {
	withHistory(t, func(fx *fixture, _ *Log) {
		fx.restart(fx.swapDisk(memfs.New()))
		fx.nextGeneration()
		l, err := fx.Create(orders, CreateOptions{TopicID: ordersID})
		fx.must(err)
		fx.fill(l, 10)
		fx.wantLoss(loginfo.Missing|loginfo.Replaced, loginfo.UnknownEnd)
		var images []*memfs.FS
		fx.mem().Intercept(func(memfs.Op) error {
			images = append(images, fx.mem().Crash(memfs.LoseAll, 1))
			return nil
		})
		l.ClearLoss()
		fx.wantLoss(0, 0)
		synctest.Wait()
		fx.mem().Intercept(nil)
		for _, image := range images {
			clone := fx.on(image)
			clone.history = fx.history
			info, err := clone.open().LogInfo(orders)
			clone.must(err)
			clone.equal("whole, or known to be short", info.End == 10 || info.Short(), true)
			clone.abandon()
		}
		fx.crash(memfs.LoseNothing)
		fx.wantLoss(0, 0)
	})
}

func TestOneOfSeveralDirectoriesIsLeftOutAndPutBack(t *testing.T) {
	withHistory(t, func(fx *fixture, _ *Log) {
		fx.log(other)
		fx.restart(func() { fx.paths = []string{"/b"} })
		fx.wantLoss(loginfo.Missing, loginfo.UnknownEnd)
		fx.nextGeneration()
		fx.restart(func() { fx.paths = []string{"/a", "/b"} })
		fx.wantLoss(loginfo.Replaced, 0)
		fx.equal("the other directory's log", fx.log(other).Info().Loss, loginfo.Loss(0))
	}, "/a", "/b")
}

func TestADirectoryThatFailedComesBackWhole(t *testing.T) {
	withHistory(t, func(fx *fixture, _ *Log) {
		fx.restart(func() {
			fx.mem().Intercept(func(op memfs.Op) error {
				if op.Path == "/a" {
					return errors.New("input/output error")
				}
				return nil
			})
		})
		fx.nextGeneration()
		fx.restart(func() { fx.mem().Intercept(nil) })
		fx.wantLoss(0, 0)
	}, "/a", "/b")
}

func TestALogThatWasNeverCreatedIsNoLoss(t *testing.T) {
	withHistory(t, func(fx *fixture, _ *Log) {
		fx.restart()
		fx.must(fx.Delete(orders))
		fx.must(fx.SyncDeletions())
		fx.crash(memfs.LoseNothing)
		fx.wantLoss(0, 0)
	})
}

func TestALogCountsTheReplicasThatRestoredMetadataLacks(t *testing.T) {
	withHistory(t, func(fx *fixture, l *Log) {
		backup := fx.history
		l.NoteReplicas([]int32{0, 1, 2}, true)
		<-fx.GenerationDue()
		fx.nextGeneration()
		fx.crash(memfs.LoseNothing, func() { fx.history = backup })
		for range 2 {
			l = fx.log(orders)
			l.NoteReplicas([]int32{0}, false)
			fx.equal("unlisted replicas", l.Info().Unlisted, 2)
			fx.restart()
		}
	})
}
