package itest

import (
	"cmp"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// The key types of FindCoordinator.
const (
	groupCoordinator int8 = iota
	transactionCoordinator
)

// coordinatorOf waits until a key's coordinator is a broker that is up.
func coordinatorOf(t *testing.T, c *harness.Cluster, keyType int8, key string) (found *harness.Broker) {
	t.Helper()
	req := kmsg.NewPtrFindCoordinatorRequest()
	req.CoordinatorType, req.CoordinatorKeys = keyType, []string{key}
	harness.Await(t, "the coordinator of "+key, func() error {
		answer := harness.Request[*kmsg.FindCoordinatorResponse](c.Up()[0], req).Coordinators[0]
		if err := harness.ErrorFor(answer.ErrorCode, answer.ErrorMessage); err != nil {
			return err
		}
		if found = c.Brokers[answer.NodeID]; !found.Up() {
			return fmt.Errorf("it is still %v", found)
		}
		return nil
	})
	return found
}

// awaitOffsets waits until a group's offsets can be read, with no transaction
// pending on them, and are the wanted ones.
func awaitOffsets(t *testing.T, admin *kadm.Client, group string, want ...kadm.Offset) {
	t.Helper()
	harness.Await(t, "the offsets of "+group, func() error {
		fetched, err := admin.FetchOffsets(kadm.RequireStable(t.Context()), group)
		if err := cmp.Or(err, fetched.Error()); err != nil {
			return err
		}
		var got []kadm.Offset
		for _, offset := range fetched.Sorted() {
			offset.TopicID = kadm.TopicID{} // kadm adds it from the metadata
			got = append(got, offset.Offset)
		}
		return harness.Same(got, want)
	})
}

// joinAsOnlyMember joins an empty group as a static member, and returns its heartbeat
// request.
func joinAsOnlyMember(t *testing.T, client *kgo.Client, group, assignment string) *kmsg.HeartbeatRequest {
	t.Helper()
	join := kmsg.NewPtrJoinGroupRequest()
	join.Group, join.InstanceID, join.ProtocolType = group, new("instance"), "custom"
	join.SessionTimeoutMillis, join.RebalanceTimeoutMillis = 600_000, 600_000
	join.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "by-hand", Metadata: []byte("subscription")}}
	joined, err := join.RequestWith(t.Context(), client)
	harness.Must(t, err)
	harness.Must(t, harness.ErrorFor(joined.ErrorCode, nil))

	sync := kmsg.NewPtrSyncGroupRequest()
	sync.Group, sync.Generation, sync.MemberID, sync.InstanceID = group, joined.Generation, joined.MemberID, join.InstanceID
	sync.ProtocolType, sync.Protocol = joined.ProtocolType, joined.Protocol
	sync.GroupAssignment = []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: []byte(assignment)}}
	synced, err := sync.RequestWith(t.Context(), client)
	harness.Must(t, err)
	harness.Must(t, harness.ErrorFor(synced.ErrorCode, nil))

	heartbeat := kmsg.NewPtrHeartbeatRequest()
	heartbeat.Group, heartbeat.Generation, heartbeat.MemberID, heartbeat.InstanceID = group, joined.Generation, joined.MemberID, join.InstanceID
	return heartbeat
}

func commitAs(member *kmsg.HeartbeatRequest, to *harness.Broker, offset kadm.Offset) error {
	partition := kmsg.NewOffsetCommitRequestTopicPartition()
	partition.Partition, partition.Offset, partition.LeaderEpoch, partition.Metadata = offset.Partition, offset.At, offset.LeaderEpoch, &offset.Metadata
	topic := kmsg.NewOffsetCommitRequestTopic()
	topic.Topic, topic.Partitions = offset.Topic, append(topic.Partitions, partition)
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.Generation, req.MemberID, req.InstanceID = member.Group, member.Generation, member.MemberID, member.InstanceID
	req.Topics = append(req.Topics, topic)
	return harness.ErrorFor(harness.Request[*kmsg.OffsetCommitResponse](to, req).Topics[0].Partitions[0].ErrorCode, nil)
}

func TestGroupSurvivesCoordinatorFailoverWithoutRebalance(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3, Session: harness.ShortSession, Settings: []string{"offsets.topic.num.partitions=1"}})
	c.CreateTopic(harness.NewTopic{Name: "orders", Partitions: 1, Replicas: 3})
	client := c.Client(fastRetries()...)

	first := coordinatorOf(t, c, groupCoordinator, "readers")
	c.AwaitInSync("__consumer_offsets")

	member := joinAsOnlyMember(t, client, "readers", "everything")
	offset := kadm.Offset{Topic: "orders", At: 7, LeaderEpoch: 3, Metadata: "note"}
	harness.Must(t, commitAs(member, first, offset))
	harness.Must(t, commitAs(&kmsg.HeartbeatRequest{Group: "deleted", Generation: -1}, first, offset))
	deleted, err := kadm.NewClient(client).DeleteGroup(t.Context(), "deleted")
	harness.Must(t, cmp.Or(err, deleted.Err))
	// A later write to the partition, as Kafka does not wait for a deletion to be replicated.
	harness.Must(t, commitAs(member, first, offset))

	describe := kmsg.NewPtrDescribeGroupsRequest()
	describe.Groups = []string{"readers"}
	described := func(b *harness.Broker) string {
		g := harness.Request[*kmsg.DescribeGroupsResponse](b, describe).Groups[0]
		text := fmt.Sprint(g.ErrorCode, " ", g.State, " ", g.ProtocolType, " ", g.Protocol)
		for _, m := range g.Members {
			text += fmt.Sprintf(" %s %s %s %s %s", m.MemberID, *m.InstanceID, m.ClientHost, m.ProtocolMetadata, m.MemberAssignment)
		}
		return text
	}
	wantGroupIntact := func(coordinator *harness.Broker) {
		t.Helper()
		want := "0 Stable custom by-hand " + member.MemberID + " instance /127.0.0.1 subscription everything"
		harness.Await(t, "the group to load", func() error { return harness.Same(described(coordinator), want) })
		harness.Must(t, harness.ErrorFor(harness.Request[*kmsg.HeartbeatResponse](coordinator, member).ErrorCode, nil))
		admin := kadm.NewClient(c.Client(fastRetries()...)) // an old one would keep asking the dead broker
		awaitOffsets(t, admin, "readers", offset)
		awaitOffsets(t, admin, "deleted")
		offset.At++
		harness.Must(t, commitAs(member, coordinator, offset))
	}
	wantGroupIntact(first)

	first.Kill()
	c.AwaitBrokers()
	second := coordinatorOf(t, c, groupCoordinator, "readers")
	wantGroupIntact(second)

	// The first takes over again, with the commit that it missed.
	first.Start()
	c.AwaitInSync("__consumer_offsets")
	harness.Must(t, c.Controller().ElectLeader(harness.Preferred, "__consumer_offsets", 0))
	wantGroupIntact(first)
	harness.Await(t, "the second to resign", func() error {
		return harness.Is(harness.ErrorFor(harness.Request[*kmsg.HeartbeatResponse](second, member).ErrorCode, nil), kerr.NotCoordinator)
	})
}

func TestANewLeaderRecognisesAProducersLastFiveBatches(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 2})
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "1,0"})
	send := func(to *harness.Broker, sequence int32) (int64, error) {
		batch := record.NewBuilder(record.BuilderOptions{ProducerID: 7, BaseSequence: sequence})
		batch.Add(time.Now().UnixMilli(), nil, fmt.Append(nil, sequence))
		req := kmsg.NewPtrProduceRequest()
		req.Acks, req.TimeoutMillis = int16(harness.AcksAll), int32(harness.Timeout.Milliseconds())
		req.Topics = []kmsg.ProduceRequestTopic{{Topic: "orders", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch.Finish()}}}}
		answer := harness.Request[*kmsg.ProduceResponse](to, req).Topics[0].Partitions[0]
		return answer.BaseOffset, harness.ErrorFor(answer.ErrorCode, answer.ErrorMessage)
	}
	sendAll := func(to *harness.Broker, sequences ...int32) {
		t.Helper()
		for _, sequence := range sequences {
			offset, err := send(to, sequence)
			harness.Must(t, err)
			harness.Equal(t, "the offset", offset, int64(sequence))
		}
	}
	old, next := c.Brokers[1], c.Brokers[0]
	sendAll(old, 0, 1, 2, 3, 4, 5)

	old.Stop()
	c.AwaitServing("orders")
	sendAll(next, 1, 2, 3, 4, 5)
	_, err := send(next, 0)
	wantError(t, "the sixth batch from the end", err, kerr.OutOfOrderSequenceNumber)
	sendAll(next, 6)
	next.AwaitValues(harness.Fetch{Topic: "orders"}, "0", "1", "2", "3", "4", "5", "6")
}
