package logstore

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/sys/vfs"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/logstore/internal/flush"
)

func TestForeignOrLockedDirectoryIsRefusedUntouched(t *testing.T) {
	r := kafkaFixture(t)
	store, err := r.openOnly()
	r.must(err)
	_, err = r.openOnly()
	r.wantError(err, vfs.ErrLocked)
	changes := func() int {
		return r.mem().Count(memfs.Create, memfs.Write, memfs.Remove, memfs.Rename, memfs.Truncate)
	}
	before := changes()
	r.wantError(store.Load(t.Context(), Identity{ClusterID: "another"}), kerr.InconsistentClusterID)
	r.equal("broker id", store.Load(t.Context(), Identity{ClusterID: identity.ClusterID, BrokerID: 7}),
		"log directory /a has broker id 0, but this broker has id 7")
	_, err = store.Create(orders, CreateOptions{})
	r.wantError(err, kerr.KafkaStorageError)
	r.must(store.Close())
	r.equal("changes", changes(), before)

	for meta, want := range map[string]string{
		"version=0\nbroker.id=1\n":                 "has broker id 1, but another log directory has id 0",
		"version=1\nnode.id=0\ncluster.id=other\n": "KRaft",
		"version=zero\n":                           "/b/meta.properties",
	} {
		r.paths = []string{"/a", "/b"}
		r.write("/b/meta.properties", []byte(meta))
		if _, err := r.openOnly(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with %q got %v, want %q", meta, err, want)
		}
	}
	r.equal("open files", r.mem().OpenFiles(), 0)
}

func TestCreateChecksNamesAndTopicIDs(t *testing.T) {
	simulate(t, nil, func(r *fixture, l *Log) {
		r.fill(l, 1)
		_, err := r.Create(orders, CreateOptions{TopicID: TopicID{9}})
		r.wantError(err, kerr.InconsistentTopicID)
		r.equal("the data stays", r.log(orders).Size(), 100)
		for _, name := range []string{"../up", "", strings.Repeat("x", 249)} {
			_, err = r.Create(TopicPartition{Topic: name, Index: 1 << 30}, CreateOptions{})
			r.wantError(err, kerr.InvalidTopicException)
		}

		old, err := r.Create(other, CreateOptions{})
		r.must(err)
		r.equal("without an id", []any{old.TopicID().IsZero(), r.names("/a/other-0", ".metadata")}, []any{true, []string{}})
		r.equal("adopted by the same log", r.log(other) == old, true)
		advance(flush.Delay)
		r.must(r.disk.SyncDir("/a"))
		r.crash(memfs.LoseAll)
		old, _ = r.Log(other)
		r.equal("id after a power cut", old.TopicID(), ordersID)
	})
}

func TestManyLogsNeedNoFsyncsFewDescriptorsAndNoWorkWhenIdle(t *testing.T) {
	simulate(t, nil, func(r *fixture, _ *Log) {
		r.tune(func(broker *config.Broker) { broker.LogMaxOpenFiles = 10 })
		for i := range int32(flush.EagerBurst) {
			r.log(TopicPartition{Topic: "few", Index: i})
		}
		synctest.Wait()
		syncs := r.mem().Count(memfs.Sync, memfs.SyncDir)
		for i := range int32(200) {
			l := r.log(TopicPartition{Topic: "many", Index: i})
			_, err := l.AssignEpochStartOffset(0)
			r.must(err)
			r.fill(l, 1)
		}
		r.equal("fsyncs", r.mem().Count(memfs.Sync, memfs.SyncDir)-syncs, 0)
		r.equal("open files beside the lock", r.mem().OpenFiles()-1, 10)

		advance(2 * time.Minute)
		writes := r.mem().Count(memfs.Write, memfs.Sync, memfs.SyncDir)
		advance(10 * time.Minute)
		r.equal("writes while idle", r.mem().Count(memfs.Write, memfs.Sync, memfs.SyncDir)-writes, 0)
		r.crash(memfs.LoseNothing)
		r.equal("high watermark", r.log(TopicPartition{Topic: "many", Index: 199}).Offsets().HighWatermark, 1)
	})
}

// watch returns a function that lists the events since its last call.
func (r *fixture) watch() func() []DirEvent {
	var mu sync.Mutex
	var events []DirEvent
	r.OnDirChange(func(event DirEvent) {
		mu.Lock()
		defer mu.Unlock()
		events = append(events, event)
	})
	return func() (seen []DirEvent) {
		synctest.Wait()
		mu.Lock()
		defer mu.Unlock()
		seen, events = events, nil
		return seen
	}
}

func (r *fixture) breakDir(dir string, cause error) {
	r.mem().Intercept(func(op memfs.Op) error {
		if strings.HasPrefix(op.Path, dir) {
			return cause
		}
		return nil
	})
}

func twoDirs(t *testing.T, test func(r *fixture, l *Log)) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, memfs.New(), "/a", "/b").configure(smallSegments).open()
		test(r, r.log(orders))
	})
}

func TestFailedDirectoryTakesOnlyItsOwnLogsOffline(t *testing.T) {
	twoDirs(t, func(r *fixture, l *Log) {
		events, survivor := r.watch(), r.log(other)
		r.fill(l, 1)
		r.breakDir("/a", syscall.EIO)
		r.wantRejected(l, plain("k=v"), kerr.KafkaStorageError)
		r.equal("events", events(), []DirEvent{{"/a", DirFailed}})
		_, err := l.Read(ReadOptions{})
		r.wantError(err, kerr.KafkaStorageError)
		r.wantError(r.Dirs()[0].Err, kerr.KafkaStorageError)
		r.wantError(r.Delete(orders), kerr.KafkaStorageError)
		r.equal("open files beside the locks", r.mem().OpenFiles()-2, 0)

		for range 2 {
			r.fill(survivor, 1)
			_, err = r.Create(orders, CreateOptions{})
			r.wantError(err, kerr.KafkaStorageError)
			r.wantError(r.Delete(orders), kerr.KafkaStorageError)
			r.log(TopicPartition{Topic: "new"})
			r.equal("logs", len(r.Logs()), 2)
			r.restart()
			survivor = r.log(other)
		}
		r.equal("a late listener", r.watch()(), []DirEvent{{Dir: "/a", State: DirFailed}})

		r.restart(func() { r.mem().Intercept(nil) })
		r.equal("after the repair", r.log(orders).Offsets().End, 1)
	})
}

func TestAFailedCreationMovesOnOnlyIfItLeavesNothing(t *testing.T) {
	for _, removable := range []bool{true, false} {
		twoDirs(t, func(r *fixture, _ *Log) {
			r.mem().Intercept(func(op memfs.Op) error {
				if strings.HasPrefix(op.Path, "/b/other-0") && (op.Kind == memfs.Create || op.Kind == memfs.Remove && !removable) {
					return syscall.EIO
				}
				return nil
			})
			_, err := r.Create(other, CreateOptions{IsNew: true})
			r.equal("created", err == nil, removable)
			r.equal("copies", len(r.names("/a", "other-0"))+len(r.names("/b", "other-0")), 1)
			r.restart(func() { r.mem().Intercept(nil) })
			r.fill(r.log(other), 1)
		})
	}
}

func TestAnEmptySecondCopyIsRemoved(t *testing.T) {
	for _, records := range []int{0, 1} {
		twoDirs(t, func(r *fixture, l *Log) {
			r.fill(l, records)
			r.restart(func() { r.write("/b/orders-0/"+logfile.SegmentName(0, logfile.Log), nil) })
			r.equal("the end", r.log(orders).Offsets().End, records)
			r.equal("copies", len(r.names("/a", "orders-0"))+len(r.names("/b", "orders-0")), 1)
		})
	}
}

func TestIdleDirectoryIsNoticedFailing(t *testing.T) {
	twoDirs(t, func(r *fixture, l *Log) {
		r.remove("/a")()
		advance(healthCheckInterval)
		r.equal("state", l.DirState(), DirFailed)
	})
}

func TestFailedFsyncIsNeverAcknowledged(t *testing.T) {
	simulate(t, func(c *config.Topic) { c.FlushMessages = 1 }, func(r *fixture, l *Log) {
		advance(0)
		r.mem().Intercept(func(op memfs.Op) error {
			if op.Kind == memfs.Sync {
				return syscall.ENOSPC
			}
			return nil
		})
		_, err := tryAppend(l, plain("k=v"))
		r.must(err)
		r.wantError(l.AwaitAckable(context.Background()), kerr.KafkaStorageError)
		r.equal("state", []any{l.DirState(), l.Offsets().Ackable}, []any{DirFailed, 0})
	})
}

func TestLackOfDescriptorsIsNoFailureOfTheDisk(t *testing.T) {
	simulate(t, nil, func(r *fixture, l *Log) {
		r.breakDir(ordersDir, syscall.EMFILE)
		r.wantRejected(l, plain("k=v"), kerr.KafkaStorageError)
		r.mem().Intercept(nil)
		r.fill(l, 1)
	})
}

func fillUp(l *Log) (err error) {
	for err == nil {
		_, err = tryAppend(l, plain(fmt.Sprintf("k=%03000d", 0)))
	}
	l.SetHighWatermark(l.Offsets().End)
	return err
}

func TestFullDiskStopsAppendsAtTheReserveAndRecovers(t *testing.T) {
	simulate(t, func(c *config.Topic) { c.SegmentBytes = 200_000 }, func(r *fixture, l *Log) {
		const capacity = 2 << 20
		events := r.watch()
		r.mem().SetCapacity(capacity)
		advance(healthCheckInterval)
		err := fillUp(l)
		r.wantError(err, kerr.KafkaStorageError)
		r.equal("retriable", kerr.IsRetriable(err), true)
		r.equal("events", events(), []DirEvent{{"/a", DirFull}})
		if free := capacity - r.mem().Used(); free < capacity/15 || free > capacity/8 {
			t.Errorf("%d bytes are free, want about a tenth of %d", free, capacity)
		}

		end := l.Offsets().End
		r.restart()
		l, events = r.log(orders), r.watch()
		r.equal("after a restart", []any{events()[0].State, len(r.records(l, ToHighWatermark))}, []any{DirFull, end})
		r.wantRejected(l, plain("k=v"), kerr.KafkaStorageError)
		_, err = l.AssignEpochStartOffset(1)
		r.must(err)

		r.configure(func(c *config.Topic) { c.RetentionBytes = capacity / 4 })
		advance(healthCheckInterval)
		r.equal("events", events(), []DirEvent{{"/a", DirOnline}})
		r.fill(l, 1)
	})
}

func TestSuddenLackOfSpaceLeavesTheLogIntact(t *testing.T) {
	for _, segmentBytes := range []int{1 << 20, 4000} {
		simulate(t, func(c *config.Topic) { c.SegmentBytes = segmentBytes }, func(r *fixture, l *Log) {
			r.fill(l, 10)
			r.log(other)
			r.mem().SetCapacity(r.mem().Used() + 8192)
			r.wantError(fillUp(l), kerr.KafkaStorageError)
			advance(time.Minute)
			r.equal("state", l.DirState(), DirFull)
			want := r.records(l, ToAckable)
			r.equal("records", len(want), l.Offsets().End)

			r.mem().SetCapacity(r.mem().Used())
			_ = r.Close() // There is no room for a clean shutdown.
			l = r.open().log(orders)
			r.equal("after a restart", r.records(l, ToAckable), want)
			r.must(r.Delete(other))
			r.mem().SetCapacity(1 << 30)
			advance(healthCheckInterval)
			r.fill(l, 1)
			r.restart()
			r.equal("nothing was cut", strings.Contains(r.logged.String(), "cutting"), false)
		})
	}
}

func TestDeletedRecordsMakeRoomAtOnce(t *testing.T) {
	simulate(t, func(c *config.Topic) { c.SegmentBytes = 200_000 }, func(r *fixture, l *Log) {
		r.mem().SetCapacity(2 << 20)
		r.tune(func(broker *config.Broker) { broker.LogDirReserveBytes = 1 << 20 })
		advance(time.Minute)
		r.wantError(fillUp(l), kerr.KafkaStorageError)
		r.equal("within the chosen reserve", l.Size() <= 1<<20, true)
		advance(time.Second)
		r.must(l.AdvanceLogStartOffset(l.Offsets().End))
		advance(healthCheckInterval)
		r.fill(l, 1)
	})
}

func TestTruncationAndCompactionWaitForDiskSpace(t *testing.T) {
	simulate(t, compacted, func(r *fixture, l *Log) {
		r.must(l.AppendAsFollower(slices.Concat(at(0, 0, plain("a=1")), at(1, 0, plain("a=2")), at(50, 0, plain("b=1"))), 0))
		l.SetHighWatermark(math.MaxInt64)
		advance(flush.Delay)
		r.mem().SetCapacity(r.mem().Used())
		r.wantError(l.TruncateTo(20), kerr.KafkaStorageError)
		advance(2 * cleanerBackoff)
		r.equal("without room", []any{l.DirState(), r.records(l, ToAckable)}, []any{DirFull, "[0:a=1 1:a=2 50:b=1]"})

		r.mem().SetCapacity(1 << 30)
		r.must(l.TruncateTo(20))
		advance(time.Minute)
		r.equal("with room", []any{l.Offsets().End, r.records(l, ToAckable)}, []any{20, "[1:a=2]"})
	})
}

func TestMovesShareOneRateThatMayChange(t *testing.T) {
	twoDirs(t, func(r *fixture, l *Log) {
		r.tune(func(broker *config.Broker) { broker.AlterLogDirsRate = 100 })
		r.fill(l, 40)
		r.fill(r.log(other), 40)
		r.must(errors.Join(r.AlterReplicaLogDir(orders, "/b"), r.AlterReplicaLogDir(other, "/a")))
		advance(17 * time.Second)
		r.equal("copied", []int64{r.Dirs()[1].Replicas[0].Size, r.Dirs()[0].Replicas[1].Size}, []int64{800, 800})
		r.tune(func(broker *config.Broker) { broker.AlterLogDirsRate = math.MaxInt64 })
		advance(time.Second)
		r.equal("directories", []any{r.names("/a", "-0"), r.names("/b", "-0")}, "[[other-0] [orders-0]]")
	})
}

func TestMoveDoesNotHoldUpAppendsWhileMuchIsLeft(t *testing.T) {
	twoDirs(t, func(r *fixture, l *Log) {
		r.configure(func(c *config.Topic) { c.SegmentBytes = 1 << 30 }).tune(func(broker *config.Broker) { broker.AlterLogDirsRate = 100 })
		r.fill(l, 2)
		r.must(r.AlterReplicaLogDir(orders, "/b"))
		advance(time.Second)
		for l.Size() < 2*maxFinalCopyBytes {
			r.commit(l, wide(5000))
		}
		advance(time.Minute)
		r.equal("still a copy", r.Dirs()[1].Replicas[0].Future, true)
	})
}

func TestMoveKeepsTheLogServing(t *testing.T) {
	twoDirs(t, func(r *fixture, l *Log) {
		r.tune(func(broker *config.Broker) { broker.AlterLogDirsRate = 100 })
		r.commit(l, transactional(1, 0, "a=aborted"), marker(1, false), transactional(2, 0, "b=open"))
		r.fill(l, 10)
		r.must(r.AlterReplicaLogDir(orders, "/b/"))
		advance(5 * time.Second)
		dirs := r.Dirs()
		r.equal("source", dirs[0].Replicas, []ReplicaInfo{{Partition: orders, Size: l.Size()}})
		if copied := dirs[1].Replicas[0]; !copied.Future || copied.Size == 0 || copied.OffsetLag == 0 || copied.OffsetLag == 13 {
			t.Errorf("the copy is %+v", copied)
		}
		r.fill(l, 5)
		want := r.records(l, ToAckable)

		advance(2 * time.Minute)
		r.equal("directories", []any{r.names("/a", "-0"), r.names("/a", "-delete"), r.names("/b", "-0")}, "[[] [] [orders-0]]")
		r.equal("the same log", r.log(orders) == l, true)
		r.crash(memfs.LoseAll)
		l = r.log(orders)
		r.equal("records", r.records(l, ToAckable), want)
		r.equal("offsets", l.Offsets(), Offsets{0, 2, 18, 18, 18})
		r.equal("committed", r.records(l, ToLastStable), []string{})
	})
}

func TestMoveIsRefusedRememberedCancelledAndResumed(t *testing.T) {
	twoDirs(t, func(r *fixture, l *Log) {
		r.wantError(r.AlterReplicaLogDir(orders, "/elsewhere"), kerr.LogDirNotFound)
		r.wantError(r.AlterReplicaLogDir(TopicPartition{Topic: strings.Repeat("x", 240)}, "/b"), kerr.InvalidTopicException)
		r.wantError(r.AlterReplicaLogDir(other, "/a"), kerr.ReplicaNotAvailable)
		r.log(other)
		r.equal("in the preferred directory", r.names("/a", "-0"), []string{"orders-0", "other-0"})

		r.tune(func(broker *config.Broker) { broker.AlterLogDirsRate = 100 })
		r.fill(l, 10)
		r.must(r.AlterReplicaLogDir(orders, "/b"))
		advance(5 * time.Second)
		r.must(r.AlterReplicaLogDir(orders, "/a"))
		advance(0)
		r.equal("cancelled", []any{r.names("/b", "-future"), r.Dirs()[1].Replicas}, "[[] []]")

		r.must(r.AlterReplicaLogDir(orders, "/b"))
		advance(5 * time.Second)
		r.restart()
		advance(time.Minute)
		r.equal("resumed", r.Dirs()[1].Replicas, []ReplicaInfo{{Partition: orders, Size: 1000}})

		r.must(r.AlterReplicaLogDir(orders, "/a"))
		advance(5 * time.Second)
		r.must(r.Delete(orders))
		r.restart()
		r.equal("deleted with its copy", len(r.Logs()), 1)
	})
}

func TestMoveToAFailingDiskLeavesTheLogWhereItIs(t *testing.T) {
	twoDirs(t, func(r *fixture, l *Log) {
		r.tune(func(broker *config.Broker) { broker.AlterLogDirsRate = 100 })
		r.fill(l, 10)
		r.must(r.AlterReplicaLogDir(orders, "/b"))
		advance(5 * time.Second)
		r.breakDir("/b", syscall.EIO)
		advance(time.Minute)
		r.wantLogged("a move is abandoned")
		r.fill(l, 1)
		r.wantError(r.AlterReplicaLogDir(orders, "/b"), kerr.KafkaStorageError)
	})
}

func TestPartitionInTwoDirectoriesIsOffline(t *testing.T) {
	twoDirs(t, func(r *fixture, l *Log) {
		r.fill(l, 1)
		r.restart(func() {
			r.write("/b/orders-0/"+logfile.SegmentName(0, logfile.Log), plain("k=v"))
			r.write("/b/notes/readme", nil)
		})
		r.wantError(r.Offline()[orders], kerr.KafkaStorageError)
		r.wantLogged("in both /a and /b")
		r.wantLogged("ignoring a directory")
		r.restart(r.remove("/b/orders-0"))
		r.equal("offsets", r.log(orders).Offsets().HighWatermark, 1)
	})
}

func TestADuplicateThatCannotBeLookedUpIsNotOutOfOrder(t *testing.T) {
	simulate(t, nil, func(r *fixture, l *Log) {
		r.commit(l, idempotent(1, 0, 0, "k=a"), idempotent(1, 0, 1, "k=b"))
		r.restart()
		l = r.log(orders)
		r.mem().Intercept(func(op memfs.Op) error {
			if op.Kind == memfs.Read && strings.HasSuffix(op.Path, ".log") {
				return syscall.EMFILE
			}
			return nil
		})
		r.wantRejected(l, idempotent(1, 0, 0, "k=a"), kerr.KafkaStorageError)
		r.mem().Intercept(nil)
		appended, err := tryAppend(l, idempotent(1, 0, 0, "k=a"))
		r.must(err)
		r.equal("a duplicate", appended.Duplicate, true)
	})
}
