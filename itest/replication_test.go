package itest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// startTapped starts a cluster with a tap in front of each broker.
func startTapped(t *testing.T, options harness.Options) (*harness.Cluster, []*harness.Tap) {
	t.Helper()
	c := harness.New(t, options)
	var taps []*harness.Tap
	for _, broker := range c.Brokers {
		taps = append(taps, broker.Tap())
	}
	c.Start()
	return c, taps
}

// fetchBy matches a follower's fetch of one partition from an offset.
func fetchBy(follower int32, offset int64) func(*kmsg.FetchRequest) bool {
	return func(req *kmsg.FetchRequest) bool {
		return max(req.ReplicaID, req.ReplicaState.ID) == follower && len(req.Topics) == 1 && req.Topics[0].Partitions[0].FetchOffset == offset
	}
}

func TestLeaderAndIsrCreatesReplicasAndMovesFollowersToNewLeader(t *testing.T) {
	t.Parallel()
	c, taps := startTapped(t, harness.Options{Brokers: 5})
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "1,2,3"})

	for _, id := range []int32{1, 2, 3} {
		req := harness.AwaitRequest(taps[id], "LeaderAndIsr", func(req *kmsg.LeaderAndISRRequest) bool { return len(req.TopicStates) == 1 })
		state := req.TopicStates[0].PartitionStates[0]
		harness.Equal(t, "its state", harness.Partition{Leader: state.Leader, ISR: state.ISR}.String(), "1: 1,2,3")
		harness.Equal(t, "its broker epoch", req.BrokerEpoch, c.Znodes.BrokerEpoch(id))
	}
	harness.AwaitRequest(taps[4], "UpdateMetadata at a broker with no replica", func(req *kmsg.UpdateMetadataRequest) bool {
		return len(req.TopicStates) == 1 && req.TopicStates[0].Topic == "orders"
	})
	c.AwaitReplicaDirs("orders", 0, 1, 2, 3)

	c.Brokers[1].Write("orders", harness.AcksAll, "a", "b")
	harness.AwaitRequest(taps[1], "broker 3 to fetch from broker 1", fetchBy(3, 2))
	for _, broker := range c.Brokers[1:4] {
		metadata, err := os.ReadFile(filepath.Join(broker.PartitionDir("orders", 0), "partition.metadata"))
		harness.Must(t, err)
		harness.Equal(t, "partition.metadata", string(metadata), "version: 0\ntopic_id: "+c.Topic("orders").IDText())
	}

	c.Brokers[1].Stop()
	harness.AwaitRequest(taps[0], "ControlledShutdown", func(req *kmsg.ControlledShutdownRequest) bool { return req.BrokerID == 1 })
	c.Brokers[2].Write("orders", harness.AcksAll, "c")
	harness.AwaitRequest(taps[2], "broker 3 to fetch from broker 2", fetchBy(3, 3))
	c.AwaitStates("orders", "2: 2,3")
}

func TestFollowersFetchWithinTheirLimitsButTakeNewDataAtOnce(t *testing.T) {
	t.Parallel()
	interval := "replica.fetch.interval.ms"
	if harness.WithKafka() {
		interval = "replica.fetch.wait.max.ms"
	}
	// No write below could be acknowledged in time if it waited for the interval.
	c, taps := startTapped(t, harness.Options{Brokers: 2, Settings: []string{
		interval + "=300000",
		"replica.lag.time.max.ms=600000",
		"replica.socket.timeout.ms=600000",
		"replica.fetch.max.bytes=1000",
	}})
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "0,1"})

	for _, value := range []string{"small", strings.Repeat("larger than the limit ", 5000), "small again"} {
		c.Brokers[0].Write("orders", harness.AcksAll, value)
	}
	fetch := harness.AwaitRequest(taps[0], "a fetch from the end of the log", fetchBy(1, 3))
	harness.Equal(t, "its wait", fetch.MaxWaitMillis, 300000)
	harness.Equal(t, "its limit", fetch.Topics[0].Partitions[0].PartitionMaxBytes, 1000)
	c.AwaitIdentical("orders")
}

func TestALeaderRecordsThePositionsOfAssignedReplicasOnly(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3, Settings: []string{"replica.lag.time.max.ms=600000"}})
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "0,1"})
	leader, follower, nonReplica := c.Brokers[0], c.Brokers[1], c.Brokers[2]
	consumer := harness.Fetch{Topic: "orders"}

	// The test fetches in place of the follower, which is gone but still registered.
	follower.Kill()
	for _, value := range []string{"a", "b", "c"} {
		leader.Write("orders", harness.AcksLeader, value)
	}
	leader.AwaitValues(consumer) // nothing is committed yet

	wantError(t, "a fetch by an unassigned broker",
		fetchErr(leader, harness.Fetch{Topic: "orders", Offset: 3, Replica: &nonReplica.ID}), kerr.NotLeaderForPartition)
	leader.AwaitValues(consumer)

	leader.AwaitValues(harness.Fetch{Topic: "orders", Offset: 1, Replica: &follower.ID, MaxBytes: 1}, "b")
	leader.AwaitValues(consumer, "a")
	leader.AwaitValues(harness.Fetch{Topic: "orders", Offset: 2, Replica: &follower.ID}, "c")
	leader.AwaitValues(consumer, "a", "b")
}

func TestOnlyTheLeaderServesClientsAndOnlyInItsOwnEpoch(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3})
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "1,0"})
	c.Brokers[1].Write("orders", harness.AcksAll, "a")
	c.Brokers[1].Stop()
	c.Brokers[1].Start()
	c.AwaitStates("orders", "0: 0,1")

	for _, other := range c.Brokers[1:] {
		offset, err := other.Produce("orders", 0, harness.AcksLeader, "refused")
		wantError(t, "a write to "+other.String(), err, kerr.NotLeaderForPartition)
		harness.Equal(t, "its offset", offset, -1)
		_, err = other.EndOffsets("orders", 0)
		wantError(t, "listing offsets at "+other.String(), err, kerr.NotLeaderForPartition)
	}
	wantError(t, "a read at a broker with no replica", fetchErr(c.Brokers[2], harness.Fetch{Topic: "orders"}), kerr.NotLeaderForPartition)

	leader, epoch := c.Brokers[0], c.Topic("orders").Partitions[0].LeaderEpoch
	wantError(t, "a read in an older epoch", fetchErr(leader, harness.Fetch{Topic: "orders", LeaderEpoch: new(epoch - 1)}), kerr.FencedLeaderEpoch)
	wantError(t, "a read in a newer epoch", fetchErr(leader, harness.Fetch{Topic: "orders", LeaderEpoch: new(epoch + 1)}), kerr.UnknownLeaderEpoch)
	leader.AwaitValues(harness.Fetch{Topic: "orders", LeaderEpoch: &epoch}, "a")
}

func TestISRShrinksAndExpandsThroughAlterPartition(t *testing.T) {
	t.Parallel()
	c, taps := startTapped(t, harness.Options{Brokers: 3, Settings: []string{"replica.lag.time.max.ms=3000"}})
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "1,2,0"})
	load := c.StartLoad("orders")
	lagging := c.Brokers[2]
	reported := func(isr ...int32) func(*kmsg.AlterPartitionRequest) bool {
		return func(req *kmsg.AlterPartitionRequest) bool {
			partition := req.Topics[0].Partitions[0]
			proposed := slices.Clone(partition.NewISR)
			for _, member := range partition.NewEpochISR {
				proposed = append(proposed, member.BrokerID)
			}
			return req.BrokerID == 1 && slices.Equal(proposed, isr)
		}
	}

	lagging.Pause()
	c.AwaitStates("orders", "1: 1,0")
	harness.AwaitRequest(taps[0], "the leader to report the shrink", reported(1, 0))
	load.AwaitProgress()
	harness.Equal(t, "the registered brokers", c.Znodes.Children("/brokers/ids"), []string{"0", "1", "2"})

	taps[1].Reset()
	lagging.Resume()
	c.AwaitStates("orders", "1: 1,0,2")
	harness.AwaitRequest(taps[0], "the leader to report the expansion", reported(1, 0, 2))
	resumed := harness.AwaitRequest(taps[1], "the follower's next fetch", func(req *kmsg.FetchRequest) bool {
		return max(req.ReplicaID, req.ReplicaState.ID) == lagging.ID && len(req.Topics) == 1
	})
	if resumed.Topics[0].Partitions[0].FetchOffset == 0 {
		t.Error("the follower started over instead of resuming")
	}
	harness.Equal(t, "the leader epoch", c.Topic("orders").Partitions[0].LeaderEpoch, 0)
	load.Verify()
	c.AwaitIdentical("orders")
}

func TestMinInsyncReplicasIsCheckedBeforeAndAfterAppend(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 2, Settings: []string{"replica.lag.time.max.ms=3000"}})
	c.CreateTopic(harness.NewTopic{Name: "strict", Assignment: "0,1", Configs: []string{"min.insync.replicas=2"}})
	leader, follower := c.Brokers[0], c.Brokers[1]
	leader.Write("strict", harness.AcksAll, "on both")

	follower.Pause()
	// The follower leaves the ISR while this write waits. That must not commit it.
	_, err := leader.ProduceWithin(6*time.Second, "strict", 0, harness.AcksAll, "in doubt")
	wantError(t, "a write that outlives the ISR", err, kerr.RequestTimedOut)
	c.AwaitStates("strict", "0: 0")
	wantError(t, "a write to too small an ISR", produceErr(leader, "strict", 0, harness.AcksAll, "refused"), kerr.NotEnoughReplicas)
	leader.Write("strict", harness.AcksLeader, "needs no replica")
	leader.AwaitValues(harness.Fetch{Topic: "strict"}, "on both") // the high watermark stands still

	follower.Resume()
	c.AwaitStates("strict", "0: 0,1")
	leader.Write("strict", harness.AcksAll, "on both again")
	leader.AwaitValues(harness.Fetch{Topic: "strict"}, "on both", "in doubt", "needs no replica", "on both again")
}

func TestFollowersRebuildFromBehindTheLogStartAndFromAnEmptyDisk(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3, Settings: []string{"num.replica.fetchers=2"}})
	c.CreateTopic(harness.NewTopic{Name: "trimmed", Assignment: "0,1,2", Configs: []string{"segment.bytes=500"}})
	leader, stale, wiped := c.Brokers[0], c.Brokers[1], c.Brokers[2]
	values := numbered(20, 100)
	leader.Write("trimmed", harness.AcksAll, values[0])

	stale.Stop()
	wiped.Stop()
	harness.Must(t, os.RemoveAll(wiped.Dir))
	for _, value := range values[1:] {
		leader.Write("trimmed", harness.AcksAll, value)
	}
	var before kadm.Offsets
	before.AddOffset("trimmed", 0, 19, -1)
	deleted, err := kadm.NewClient(c.Client()).DeleteRecords(t.Context(), before)
	harness.Must(t, err)
	harness.Must(t, deleted.Error())

	stale.Start()
	c.AwaitStates("trimmed", "0: 0,1")
	wiped.Start()
	c.AwaitStates("trimmed", "0: 0,1,2")
	for _, next := range []*harness.Broker{stale, wiped} {
		leader.Stop()
		leader = next
		leader.AwaitValues(harness.Fetch{Topic: "trimmed", Offset: 19}, values[19])
		wantError(t, "a read below the log start", fetchErr(leader, harness.Fetch{Topic: "trimmed", Offset: 18}), kerr.OffsetOutOfRange)
	}
}

func TestPreferredReadReplicaNeedsRackAwareSelector(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Brokers: 3})
	for _, broker := range c.Brokers {
		broker.Set(fmt.Sprint("broker.rack=rack-", broker.ID))
	}
	selecting, plain, near := c.Brokers[0], c.Brokers[1], c.Brokers[2]
	for _, broker := range []*harness.Broker{selecting, near} {
		broker.Set("replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector")
	}
	c.Start()
	c.CreateTopic(harness.NewTopic{Name: "selected", Assignment: "0,1,2"})
	c.CreateTopic(harness.NewTopic{Name: "unselected", Assignment: "1,0,2"})
	selecting.Write("selected", harness.AcksAll, "a")
	plain.Write("unselected", harness.AcksAll, "a")
	wantFetched := func(leader *harness.Broker, topic, rack string, want harness.Fetched) {
		t.Helper()
		got, err := leader.Fetch(harness.Fetch{Topic: topic, Rack: rack})
		harness.Must(t, err)
		harness.Equal(t, "a fetch of "+topic+" from "+rack, got, want)
	}
	served := harness.Fetched{Values: []string{"a"}, HighWatermark: 1, PreferredReplica: -1}

	wantFetched(selecting, "selected", "rack-2", harness.Fetched{HighWatermark: 1, PreferredReplica: near.ID})
	near.AwaitValues(harness.Fetch{Topic: "selected", Rack: "rack-2"}, "a")
	wantFetched(selecting, "selected", "rack-0", served)
	wantFetched(selecting, "selected", "elsewhere", served)
	wantFetched(plain, "unselected", "rack-2", served)

	near.Stop()
	c.AwaitStates("selected", "0: 0,1")
	wantFetched(selecting, "selected", "rack-2", served)
}
