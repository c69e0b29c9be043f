package replicalog_test

import (
	"errors"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/config/configtest"
	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/coordinator/memlog"
	"github.com/klamm-mq/klamm/internal/coordinator/replicalog"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica"
)

// replayed is a state that lists what it was loaded from.
type replayed struct {
	shard   *coordinator.Shard
	entries []string
}

func (r *replayed) Start() {}

func (r *replayed) Replay(e coordinator.Entry) error {
	if e.Marker != nil {
		e.Value = []byte("marker")
	}
	r.entries = append(r.entries, string(e.Value))
	return nil
}

// singleBroker is a cluster with no other broker to talk to.
type singleBroker struct{ replica.Cluster }

func (singleBroker) BrokerEpoch() int64          { return 1 }
func (singleBroker) Broker(int32) (string, bool) { return "", true }

func check(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// startBroker returns a runtime on a real replica manager, and a way to make it
// leader of the runtime's one partition.
func startBroker(t *testing.T, disk *memfs.FS) (*coordinator.Runtime[*replayed], func(epoch int32, isr ...int32)) {
	logger := slog.New(slog.DiscardHandler)
	settings := configtest.New(t, "replica.lag.time.max.ms=3600000")
	store, err := logstore.Open(t.Context(), logstore.Options{
		Dirs: []string{"/data"}, Logger: logger, FS: disk, Settings: settings,
	})
	check(t, err, nil)
	t.Cleanup(func() { check(t, store.Close(), nil) })
	check(t, store.Load(t.Context(), logstore.Identity{ClusterID: "test", BrokerID: 1}), nil)

	var runtime *coordinator.Runtime[*replayed]
	replicas := replica.New(replica.Options{
		BrokerID: 1, Store: store, Cluster: singleBroker{}, Logger: logger, Settings: settings,
		OnElected:   func(tp topic.Partition, epoch int32) { runtime.Elected(tp.Index, epoch) },
		OnResigned:  func(tp topic.Partition) { runtime.Resigned(tp.Index) },
		OnDirFailed: func() { t.Error("the disk failed") },
	})
	t.Cleanup(replicas.Close)
	runtime = coordinator.New(coordinator.Options[*replayed]{
		Topic: topic.ConsumerOffsets, Metadata: memlog.Metadata(map[string]int32{topic.ConsumerOffsets: 1}),
		Log: replicalog.New(replicas), ReadBytes: 100, CommitTimeout: time.Second, Logger: logger,
		NewState: func(shard *coordinator.Shard) *replayed { return &replayed{shard: shard} },
	})
	t.Cleanup(runtime.Close)

	return runtime, func(epoch int32, isr ...int32) {
		role := metadata.Role{
			Partition: topic.Partition{Topic: topic.ConsumerOffsets}, TopicID: topic.ID{1},
			Leader: 1, LeaderEpoch: epoch, PartitionEpoch: epoch, ISR: isr, Replicas: []int32{1, 2}, IsNew: epoch == 0,
		}
		check(t, replicas.ApplyRoles([]metadata.Role{role})[role.Partition], nil)
	}
}

func TestOnlyABatchWhoseRecordsAllSkipTheFlushWaitsForNoDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := memfs.New()
		runtime, lead := startBroker(t, disk)
		syncs := func(records ...coordinator.Record) int {
			synctest.Wait()
			before := disk.Count(memfs.Sync)
			check(t, runtime.Do(t.Context(), "key", func(r *replayed) (coordinator.Position, error) { return r.shard.Write(records...) }), nil)
			return disk.Count(memfs.Sync) - before
		}
		lead(0, 1)
		needed, spare := coordinator.Record{Key: []byte("a")}, coordinator.Record{Key: []byte("b"), Flush: coordinator.SkipFlush}
		syncs(needed)
		if got := []int{syncs(spare), syncs(spare, needed), syncs(needed, spare)}; !slices.Equal(got, []int{0, 1, 1}) {
			t.Errorf("the writes took %d syncs", got)
		}

		lead(1, 1, 2) // broker 2 never fetches
		check(t, runtime.Do(t.Context(), "key", func(r *replayed) (coordinator.Position, error) { return r.shard.Write(spare) }), kerr.RequestTimedOut)
	})
}

func TestARuntimeWritesToAReplicaAndLoadsFromIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runtime, lead := startBroker(t, memfs.New())
		write := func(producer *coordinator.Producer, value string) error {
			return runtime.Do(t.Context(), "key", func(r *replayed) (coordinator.Position, error) {
				entry := coordinator.Record{Key: []byte("key"), Value: []byte(value)}
				switch {
				case producer == nil:
					return r.shard.Write(entry)
				case value == "marker":
					return r.shard.WriteMarker(*producer, record.Marker{Commit: true})
				}
				return r.shard.WriteInTransaction(*producer, entry)
			})
		}

		lead(0, 1)
		check(t, write(nil, "plain"), nil)
		// These share sequence 0, and none may be taken for a duplicate.
		for _, value := range []string{"first", "second", "marker", "third"} {
			check(t, write(&coordinator.Producer{ID: 7, Epoch: 2}, value), nil)
		}
		check(t, write(&coordinator.Producer{ID: 7, Epoch: 1}, "zombie"), kerr.InvalidProducerEpoch)

		lead(1, 1, 2) // broker 2 never fetches
		check(t, write(nil, "unreplicated"), kerr.RequestTimedOut)
		lead(3, 1, 2)
		check(t, write(nil, "too early"), kerr.CoordinatorLoadInProgress)

		lead(4, 1)
		var got []string
		check(t, runtime.Do(t.Context(), "key", func(r *replayed) (coordinator.Position, error) {
			got = r.entries
			return 0, nil
		}), nil)
		if want := []string{"plain", "first", "second", "marker", "third", "unreplicated"}; !slices.Equal(got, want) {
			t.Errorf("loaded %q, want %q", got, want)
		}
	})
}
