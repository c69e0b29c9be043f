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
	"github.com/klamm-mq/klamm/logstore/internal/recovery"
)

// kafkaCanReadMetadataFiles checks the files that Kafka does not repair. It can do
// without either, and takes an empty list of epochs.
func (r *fixture) kafkaCanReadMetadataFiles() {
	r.t.Helper()
	for _, root := range r.paths {
		entries, _ := r.disk.ReadDir(root)
		for _, entry := range entries {
			dir := r.dirOf(path.Join(root, entry.Name(), "any"))
			if data, err := dir.Read(logfile.PartitionMetadataFile); err == nil {
				_, err = logfile.ParsePartitionMetadata(data)
				r.must(err)
			}
			if data, _ := dir.Read(logfile.LeaderEpochCheckpoint); len(data) > 0 {
				_, err := epoch.Parse(data)
				r.must(err)
			}
		}
	}
}

func TestNoPowerCutLeavesAMetadataFileThatKafkaRefuses(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			r := newFixture(t, memfs.New()).open()
			all := crashImages(r.mem(), rand.New(rand.NewPCG(seed, 1)), func() {
				for leaderEpoch := range int32(2) {
					l := r.log(orders)
					_, err := l.AssignEpochStartOffset(leaderEpoch)
					r.must(err)
					r.fill(l, 1)
					advance(flush.Delay)
				}
			})
			for _, w := range all {
				r.on(w.disk).kafkaCanReadMetadataFiles()
			}
		})
	}
}

func TestMetadataFilesExistOnceTheFirstRecordIsAppended(t *testing.T) {
	for _, leads := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			r := newFixture(t, memfs.New()).open()
			for range flush.MaxConcurrent { // Nothing happens in the background.
				r.dirs[0].disk.Slots <- struct{}{}
				defer func() { <-r.dirs[0].disk.Slots }()
			}
			if l := r.log(orders); leads {
				_, err := l.AssignEpochStartOffset(3)
				r.must(err)
				r.fill(l, 1)
			} else {
				r.must(l.AppendAsFollower(at(0, 3, plain("k=v")), 3))
			}
			r.equal("topic id", r.read(path.Join(ordersDir, logfile.PartitionMetadataFile)), logfile.AppendPartitionMetadata(nil, ordersID))
			r.equal("epochs", string(r.read(path.Join(ordersDir, logfile.LeaderEpochCheckpoint))), "0\n1\n3 0\n")
		})
	}
}

// Kafka, and earlier releases, leave a blank file until the first epoch.
func TestLogWithATopicIDAndBlankEpochsMayStartAnywhere(t *testing.T) {
	simulate(t, nil, func(r *fixture, l *Log) {
		r.must(l.TruncateFullyAndStartAt(70))
		r.commit(l, plain("k=v"))
		r.crash(memfs.LoseNothing, r.edit(path.Join(ordersDir, logfile.LeaderEpochCheckpoint), func([]byte) []byte { return nil }))
		r.equal("records", r.records(r.log(orders), ToAckable), []string{"70:k=v"})
	})
}

// stallSyncs holds up every fsync but the first few, until the returned function is called.
func (r *fixture) stallSyncs(spared int32) func() {
	closed := make(chan struct{})
	var syncs atomic.Int32
	r.mem().Intercept(func(op memfs.Op) error {
		if (op.Kind == memfs.Sync || op.Kind == memfs.SyncDir) && syncs.Add(1) > spared {
			<-closed
		}
		return nil
	})
	release := sync.OnceFunc(func() { close(closed) })
	r.t.Cleanup(release)
	return release
}

func TestOneOfManyNewLogsWaitsForNoFsyncAndKeepsItsIDThroughAKill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, memfs.New()).configure(smallSegments).open()
		r.flushes.Eager.SetBurst(0)
		release := r.stallSyncs(0)
		l := r.log(orders)
		_, err := l.AssignEpochStartOffset(3)
		r.must(err)
		r.fill(l, 4) // One more would roll, for which the directory is synced first.
		clone := r.on(r.mem().Crash(memfs.LoseNothing, 0)).open()
		defer clone.Close()
		killed, _ := clone.Log(orders)
		leaderEpoch, _ := killed.EpochAt(0)
		r.equal("after the kill", []any{killed.TopicID(), leaderEpoch, killed.Offsets().End}, []any{ordersID, 3, 4})

		release()
		advance(2 * flush.Delay)
		r.equal("after the background sync", r.names(ordersDir, "metadata"), []string{logfile.PartitionMetadataFile})
		r.equal("once recovered", clone.names(ordersDir, "metadata"), []string{logfile.PartitionMetadataFile})
	})
}

func TestUnsyncedRollsLeaveAPrefixInWhateverOrderNamesSurvive(t *testing.T) {
	for _, compact := range []bool{false, true} {
		for _, flushed := range []int{0, 5} {
			synctest.Test(t, func(t *testing.T) {
				r := newFixture(t, memfs.New()).configure(func(c *config.Topic) { smallSegments(c); c.Compact = compact }).open()
				if flushed > 0 {
					r.fill(r.log(orders), flushed)
					r.must(r.log(orders).flusher.Flush(flush.Everything))
					advance(2 * time.Minute)
				}
				r.flushes.Eager.SetBurst(0)
				r.stallSyncs(1) // The first roll needs one.
				l := r.log(orders)
				r.fill(l, 12)
				want := r.records(l, ToAckable)
				for seed := range uint64(150) {
					clone := r.on(r.mem().Crash(memfs.LoseRandom, seed)).open()
					t.Cleanup(clone.abandon)
					got := clone.records(clone.log(orders), ToAckable)
					clone.equal("records", got, want[:max(clone.log(orders).Offsets().End, int64(flushed))])
				}
			})
		}
	}
}

func TestUnexplainedGapKeepsTheBatchesAfterIt(t *testing.T) {
	simulate(t, func(c *config.Topic) { smallSegments(c); c.Compact = true }, func(r *fixture, l *Log) {
		r.fill(l, 14)
		synctest.Wait()
		r.crash(memfs.LoseNothing, r.remove(fileOf(4, logfile.Log), fileOf(8, logfile.Snapshot)))
		r.equal("with a later snapshot", bases(r.log(orders)), []int64{0, 8, 12})
	})
	simulate(t, func(c *config.Topic) { smallSegments(c); c.Compact = true }, func(r *fixture, l *Log) {
		r.fill(l, 10)
		last := r.read(fileOf(8, logfile.Log))
		r.crash(memfs.LoseNothing, r.remove(fileOf(4, logfile.Log), fileOf(8, logfile.Snapshot)))
		kept := r.read(path.Join(ordersDir, recovery.CutName(logfile.SegmentName(8, logfile.Log))))
		r.equal("without one", []any{bases(r.log(orders)), slices.Equal(kept, last)}, []any{[]int64{0}, true})
	})
}

func TestNewLogThatWasMadeToStartLaterHasLostNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, memfs.New()).open()
		r.flushes.Eager.SetBurst(0)
		l := r.log(orders)
		r.must(l.TruncateFullyAndStartAt(70))
		r.commit(l, plain("k=v"))
		r.crash(memfs.LoseNothing)
		r.equal("records", r.records(r.log(orders), ToAckable), []string{"70:k=v"})
	})
}
