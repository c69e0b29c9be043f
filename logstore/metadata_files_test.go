package logstore

import (
	"math/rand/v2"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/logstore/internal/epoch"
	"github.com/klamm-mq/klamm/logstore/internal/flush"
)

// kafkaCanReadMetadataFiles checks the files that Kafka does not repair. It can do
// without either, and takes an empty list of epochs.
func (fx *fixture) kafkaCanReadMetadataFiles() {
	fx.t.Helper()
	for _, root := range fx.paths {
		entries, _ := fx.disk.ReadDir(root)
		for _, entry := range entries {
			dir := fx.dirOf(path.Join(root, entry.Name(), "any"))
			if data, err := dir.Read(logfile.PartitionMetadataFile); err == nil {
				_, err = logfile.ParsePartitionMetadata(data)
				fx.must(err)
			}
			if data, _ := dir.Read(logfile.LeaderEpochCheckpoint); len(data) > 0 {
				_, err := epoch.Parse(data)
				fx.must(err)
			}
		}
	}
}

func TestNoPowerCutLeavesAMetadataFileThatKafkaRefuses(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			fx := newFixture(t, memfs.New()).open()
			all := crashImages(fx.mem(), rand.New(rand.NewPCG(seed, 1)), func() {
				for leaderEpoch := range int32(2) {
					l := fx.log(orders)
					_, err := l.AssignEpochStartOffset(leaderEpoch)
					fx.must(err)
					fx.fill(l, 1)
					advance(flush.Delay)
				}
			})
			for _, w := range all {
				fx.on(w.disk).kafkaCanReadMetadataFiles()
			}
		})
	}
}

func TestFirstAppendWaitsForNoFsyncAndTheMetadataFilesFollowAtOnce(t *testing.T) {
	for _, leads := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			fx := newFixture(t, memfs.New()).open()
			release := fx.stallSyncs(0)
			if l := fx.log(orders); leads {
				_, err := l.AssignEpochStartOffset(3)
				fx.must(err)
				fx.fill(l, 1)
			} else {
				fx.must(l.AppendAsFollower(at(0, 3, plain("k=v")), 3))
			}
			release()
			synctest.Wait()
			fx.equal("topic id", fx.read(path.Join(ordersDir, logfile.PartitionMetadataFile)), logfile.AppendPartitionMetadata(nil, ordersID))
			fx.equal("epochs", string(fx.read(path.Join(ordersDir, logfile.LeaderEpochCheckpoint))), "0\n1\n3 0\n")
		})
	}
}

func TestSyncKeepsTheRecordsAndTheTopicIDOfOneOfManyNewLogs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture(t, memfs.New()).configure(smallSegments).open()
		fx.flushes.Eager.SetBurst(0)
		l := fx.log(orders)
		fx.fill(l, 3)
		fx.must(l.Sync(t.Context()))
		syncs := fx.mem().Count(memfs.Sync, memfs.SyncDir)
		fx.must(l.Sync(t.Context()))
		fx.equal("the synced offset, and the fsyncs of a second call", []any{l.Synced(), fx.mem().Count(memfs.Sync, memfs.SyncDir) - syncs}, []any{3, 0})
		fx.crash(memfs.LoseAll)
		found, _ := fx.Log(orders)
		fx.equal("after a power cut", []any{found.TopicID(), found.Offsets().End}, []any{ordersID, 3})
	})
}

// Kafka, and earlier releases, leave a blank file until the first epoch.
func TestLogWithATopicIDAndBlankEpochsMayStartAnywhere(t *testing.T) {
	simulate(t, nil, func(fx *fixture, l *Log) {
		fx.must(l.TruncateFullyAndStartAt(70))
		fx.commit(l, plain("k=v"))
		fx.crash(memfs.LoseNothing, fx.edit(path.Join(ordersDir, logfile.LeaderEpochCheckpoint), func([]byte) []byte { return nil }))
		fx.equal("records", fx.records(fx.log(orders), ToAckable), []string{"70:k=v"})
	})
}

// stallSyncs holds up every fsync but the first few, until the returned function is called.
func (fx *fixture) stallSyncs(spared int32) func() {
	closed := make(chan struct{})
	var syncs atomic.Int32
	fx.mem().Intercept(func(op memfs.Op) error {
		if (op.Kind == memfs.Sync || op.Kind == memfs.SyncDir) && syncs.Add(1) > spared {
			<-closed
		}
		return nil
	})
	release := sync.OnceFunc(func() { close(closed) })
	fx.t.Cleanup(release)
	return release
}

func TestOneOfManyNewLogsWaitsForNoFsyncAndKeepsItsIDThroughAKill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture(t, memfs.New()).configure(smallSegments).open()
		fx.flushes.Eager.SetBurst(0)
		release := fx.stallSyncs(0)
		l := fx.log(orders)
		_, err := l.AssignEpochStartOffset(3)
		fx.must(err)
		fx.fill(l, 4) // One more would roll, for which the directory is synced first.
		clone := fx.on(fx.mem().Crash(memfs.LoseNothing, 0)).open()
		defer clone.Close()
		killed, _ := clone.Log(orders)
		leaderEpoch, _ := killed.EpochAt(0)
		fx.equal("after the kill", []any{killed.TopicID(), leaderEpoch, killed.Offsets().End}, []any{ordersID, 3, 4})

		release()
		advance(2 * flush.Delay)
		fx.equal("after the background sync", fx.names(ordersDir, "metadata"), []string{logfile.PartitionMetadataFile})
		fx.equal("once recovered", clone.names(ordersDir, "metadata"), []string{logfile.PartitionMetadataFile})
	})
}

func TestUnsyncedRollsLeaveAPrefixInWhateverOrderNamesSurvive(t *testing.T) {
	for _, compact := range []bool{false, true} {
		for _, flushed := range []int{0, 5} {
			synctest.Test(t, func(t *testing.T) {
				fx := newFixture(t, memfs.New()).configure(func(c *config.Topic) { smallSegments(c); c.Compact = compact }).open()
				if flushed > 0 {
					fx.fill(fx.log(orders), flushed)
					fx.must(fx.log(orders).flusher.Flush(flush.Everything))
					advance(2 * time.Minute)
				}
				fx.flushes.Eager.SetBurst(0)
				fx.stallSyncs(1) // The first roll needs one.
				l := fx.log(orders)
				fx.fill(l, 12)
				want := fx.records(l, ToAckable)
				for seed := range uint64(150) {
					clone := fx.on(fx.mem().Crash(memfs.LoseRandom, seed)).open()
					t.Cleanup(clone.abandon)
					got := clone.records(clone.log(orders), ToAckable)
					clone.equal("records", got, want[:max(clone.log(orders).Offsets().End, int64(flushed))])
				}
			})
		}
	}
}

func TestUnexplainedGapKeepsTheBatchesAfterIt(t *testing.T) {
	simulate(t, func(c *config.Topic) { smallSegments(c); c.Compact = true }, func(fx *fixture, l *Log) {
		fx.fill(l, 14)
		synctest.Wait()
		fx.crash(memfs.LoseNothing, fx.remove(fileOf(4, logfile.Log), fileOf(8, logfile.Snapshot)))
		fx.equal("with a later snapshot", bases(fx.log(orders)), []int64{0, 8, 12})
	})
	simulate(t, func(c *config.Topic) { smallSegments(c); c.Compact = true }, func(fx *fixture, l *Log) {
		fx.fill(l, 10)
		last := fx.read(fileOf(8, logfile.Log))
		fx.crash(memfs.LoseNothing, fx.remove(fileOf(4, logfile.Log), fileOf(8, logfile.Snapshot)))
		kept := fx.read(fx.CutFiles()[0].Path)
		fx.equal("without one", []any{bases(fx.log(orders)), slices.Equal(kept, last)}, []any{[]int64{0}, true})
	})
}

func TestNewLogThatWasMadeToStartLaterHasLostNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture(t, memfs.New()).open()
		fx.flushes.Eager.SetBurst(0)
		l := fx.log(orders)
		fx.must(l.TruncateFullyAndStartAt(70))
		fx.commit(l, plain("k=v"))
		fx.crash(memfs.LoseNothing)
		fx.equal("records", fx.records(fx.log(orders), ToAckable), []string{"70:k=v"})
	})
}
