package zksource

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/applier"
	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/kafka/endpoint"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

func (b *broker) note(format string, args ...any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.events = append(b.events, fmt.Sprintf(format, args...))
}

// wantEvents checks those since the last call.
func (b *broker) wantEvents(want ...string) {
	b.c.Helper()
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	expect(b.c, "events", b.events, want)
	b.events = nil
}

func (b *broker) hasLog(tp topic.Partition) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.logs[tp]
}

// ApplyRoles fails for a topic named "broken".
func (b *broker) ApplyRoles(roles []metadata.Role) applier.Failures {
	if b.disk != nil {
		<-b.disk
	}
	failures := applier.Failures{}
	for _, role := range roles {
		if role.Partition.Topic == "broken" {
			failures[role.Partition] = kerr.KafkaStorageError
			continue
		}
		b.note("role %s epoch=%d min-isr=%d", role.Partition, role.LeaderEpoch, b.live.Topic(role.Partition.Topic).MinInSyncReplicas)
		b.mu.Lock()
		b.logs[role.Partition] = true
		b.mu.Unlock()
	}
	return failures
}

func (b *broker) StopReplicas(stops []metadata.Stop) applier.Failures {
	for _, stop := range stops {
		b.note("stop %s epoch=%d delete=%t", stop.Partition, stop.LeaderEpoch, stop.Delete)
	}
	return nil
}

func (b *broker) TopicsChanged()                              {}
func (b *broker) BrokerLost()                                 { b.note("broker lost") }
func (b *broker) PartitionsDeleted(deleted []topic.Partition) { b.note("deleted %v", deleted) }

func (b *broker) handle(req kmsg.Request) kmsg.Response {
	b.c.Helper()
	resp, err := b.HandleControllerRequest(b.c.Context(), "controller", 5, req)
	b.c.must(err)
	expect(b.c, "the response's version", resp.GetVersion(), req.GetVersion())
	return resp
}

// leaderAndISR has partition 0 of each topic.
func leaderAndISR(leaderEpoch int32, topics ...string) *kmsg.LeaderAndISRRequest {
	req := &kmsg.LeaderAndISRRequest{Version: 7, ControllerEpoch: 1, BrokerEpoch: 100}
	for _, name := range topics {
		req.TopicStates = append(req.TopicStates, kmsg.LeaderAndISRRequestTopicState{
			Topic: name, PartitionStates: []kmsg.LeaderAndISRRequestTopicPartition{{LeaderEpoch: leaderEpoch}},
		})
	}
	return req
}

func (b *broker) assign(req *kmsg.LeaderAndISRRequest) (codes []int16) {
	for _, t := range b.handle(req).(*kmsg.LeaderAndISRResponse).Topics {
		codes = append(codes, t.Partitions[0].ErrorCode)
	}
	return codes
}

// updateMetadata has brokers 1 and 2, and partition 0 of each topic.
func updateMetadata(controllerEpoch, leader int32, topics ...string) *kmsg.UpdateMetadataRequest {
	req := &kmsg.UpdateMetadataRequest{Version: 8, ControllerEpoch: controllerEpoch, BrokerEpoch: 100, LiveBrokers: []kmsg.UpdateMetadataRequestLiveBroker{{ID: 1}, {ID: 2}}}
	for _, name := range topics {
		req.TopicStates = append(req.TopicStates, kmsg.UpdateMetadataRequestTopicState{
			Topic: name, TopicID: [16]byte{name[0]}, PartitionStates: []kmsg.UpdateMetadataRequestTopicPartition{{Leader: leader, Replicas: []int32{1, 2}}},
		})
	}
	return req
}

func (b *broker) topics() (names []string) {
	synctest.Wait()
	for _, t := range b.cache.Snapshot().Topics() {
		names = append(names, t.Name)
	}
	return names
}

func TestStaleEpochsAreRefusedForEveryRequest(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newBroker(1).follow()
		b.handle(updateMetadata(5, 1))
		for want, epochs := range map[*kerr.Error]applier.Epochs{kerr.StaleControllerEpoch: {Controller: 4, Broker: 100}, kerr.StaleBrokerEpoch: {Controller: 5, Broker: 99}} {
			roles, update := leaderAndISR(0, "t"), updateMetadata(epochs.Controller, 1, "t")
			roles.ControllerEpoch, roles.BrokerEpoch, update.BrokerEpoch = epochs.Controller, epochs.Broker, epochs.Broker
			stop := &kmsg.StopReplicaRequest{Version: 1, ControllerEpoch: epochs.Controller, BrokerEpoch: epochs.Broker, Topics: []kmsg.StopReplicaRequestTopic{{Topic: "t", Partitions: []int32{0}}}}
			expect(c, want.Message, []int16{
				b.handle(roles).(*kmsg.LeaderAndISRResponse).ErrorCode, b.assign(roles)[0],
				b.handle(update).(*kmsg.UpdateMetadataResponse).ErrorCode, b.handle(stop).(*kmsg.StopReplicaResponse).ErrorCode,
			}, slices.Repeat([]int16{want.Code}, 4))
		}
		b.wantEvents()
		expect(c, "topics", b.topics(), nil)

		for _, brokerEpoch := range []int64{-1, 101} {
			update := updateMetadata(5, 1)
			update.BrokerEpoch = brokerEpoch
			expect(c, fmt.Sprint("broker epoch ", brokerEpoch), b.handle(update).(*kmsg.UpdateMetadataResponse).ErrorCode, 0)
		}
	})
}

func TestALateCopyOnAnOlderConnectionUndoesNothing(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newBroker(1).follow()
		b.handle(updateMetadata(1, 2, "t"))
		_, err := b.HandleControllerRequest(c.Context(), "a former controller", 9, updateMetadata(0, 1, "t"))
		c.must(err)
		_, err = b.HandleControllerRequest(c.Context(), "controller", 4, updateMetadata(1, 1, "t"))
		expect(c, "refused", errors.Is(err, errSuperseded), true)
		expect(c, "leader", b.cache.Snapshot().Topics()[0].Partitions[0].Leader, 2)
	})
}

func TestANewReplicaStartsWithItsTopicsSettings(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newBroker(1).follow()
		// No watch reports this write.
		c.write(znode.Set(pathT, c.encode("min.insync.replicas=2"), znode.AnyVersion))
		began := time.Now()
		expect(c, "codes", b.assign(leaderAndISR(0, "t", "broken")), []int16{0, kerr.KafkaStorageError.Code})
		expect(c, "the wait", time.Since(began), 0)
		b.wantEvents("role t-0 epoch=0 min-isr=2")
	})
}

func TestWithoutZooKeeperOnlyNewReplicasWait(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newBroker(1).follow()
		b.assign(leaderAndISR(0, "t"))
		b.wantEvents("role t-0 epoch=0 min-isr=1")
		c.createTopic("new")
		c.write(znode.Set(znode.TopicConfigPath("new"), c.encode("min.insync.replicas=3"), znode.AnyVersion))

		restore, began := c.store.Outage(), time.Now()
		expect(c, "codes", b.assign(leaderAndISR(1, "t")), []int16{0})
		expect(c, "the wait for an existing replica", time.Since(began), 0)
		b.wantEvents("role t-0 epoch=1 min-isr=1")

		go b.assign(leaderAndISR(2, "new", "deleted", "t"))
		b.wantEvents("role t-0 epoch=2 min-isr=1")
		expect(c, "codes", b.assign(leaderAndISR(3, "new")), []int16{0})
		b.handle(&kmsg.StopReplicaRequest{Version: 3, ControllerEpoch: 1, BrokerEpoch: 100, Topics: []kmsg.StopReplicaRequestTopic{
			{Topic: "deleted", PartitionStates: []kmsg.StopReplicaRequestTopicPartitionState{{LeaderEpoch: -2, Delete: true}}},
		}})
		b.wantEvents("stop deleted-0 epoch=-2 delete=true")

		restore()
		b.wantEvents("role new-0 epoch=2 min-isr=3", "role new-0 epoch=3 min-isr=3")
	})
}

// The controller would otherwise keep a replica without a log as a partition's leader.
func TestAStorageErrorAfterTheResponseReachesTheController(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newBroker(1).follow()
		restore := c.store.Outage()
		expect(c, "codes", b.assign(leaderAndISR(0, "broken")), []int16{0})
		restore()
		b.wantEvents("log dir failure reported")

		expect(c, "codes when it asks again", b.assign(leaderAndISR(0, "broken")), []int16{kerr.KafkaStorageError.Code})
		b.wantEvents()
	})
}

func TestTheQueueOfNewReplicasIsBoundedAndOutlivesASession(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newBroker(1)
		for i := range maxQueuedRequests {
			b.assign(leaderAndISR(0, fmt.Sprint("topic", i)))
		}
		_, err := b.HandleControllerRequest(c.Context(), "controller", 5, leaderAndISR(0, "t"))
		expect(c, "refused", errors.Is(err, errQueueFull), true)
		c.store.Expire(b.session.ID())
		b.session = c.connect()
		b.follow()
		expect(c, "roles", strings.Count(fmt.Sprint(b.events), "role "), maxQueuedRequests)
	})
}

func TestOnlyAnAnnouncedDeletionDeletesOffsets(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newBroker(1).follow()
		b.handle(updateMetadata(1, 1, "announced", "missed", "t"))
		b.handle(updateMetadata(1, metadata.LeaderDuringDelete, "announced"))
		expect(c, "under one controller", b.topics(), []string{"missed", "t"})
		b.wantEvents("deleted [announced-0]")

		update := updateMetadata(2, 1)
		update.LiveBrokers = update.LiveBrokers[:1]
		b.handle(update)
		expect(c, "under the next", b.topics(), []string{"t"})
		b.wantEvents("broker lost")
	})
}

func TestTheInitialMetadataIncludesTheRoles(t *testing.T) {
	inCluster(t, func(c *cluster) {
		initialized := func(b *broker) bool { return b.opts.Applier.HasInitialMetadata() }
		replica, other := c.newBroker(1).follow(), c.newBroker(3).follow()
		expect(c, "at first", initialized(other), false)
		replica.handle(updateMetadata(1, 2, "t"))
		other.handle(updateMetadata(1, 2, "t"))
		expect(c, "without roles", []bool{initialized(replica), initialized(other)}, []bool{false, true})
		replica.assign(leaderAndISR(0, "t"))
		expect(c, "with them", initialized(replica), true)
	})
}

func TestTheOldestVersionsAreUnderstood(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newBroker(1).follow()
		resp := b.handle(&kmsg.LeaderAndISRRequest{BrokerEpoch: -1, PartitionStates: []kmsg.LeaderAndISRRequestTopicPartition{{Topic: "t", Partition: 3, LeaderEpoch: 4}}})
		expect(c, "the answer", resp.(*kmsg.LeaderAndISRResponse).Partitions[0].Topic, "t")
		b.handle(&kmsg.StopReplicaRequest{BrokerEpoch: -1, DeletePartitions: true, Topics: []kmsg.StopReplicaRequestTopic{{Topic: "t", Partition: 3}}})
		b.handle(&kmsg.StopReplicaRequest{Version: 1, BrokerEpoch: -1, Topics: []kmsg.StopReplicaRequestTopic{{Topic: "t", Partitions: []int32{1}}}})
		b.wantEvents("role t-3 epoch=4 min-isr=1", "stop t-3 epoch=-1 delete=true", "stop t-1 epoch=-1 delete=false")

		b.handle(&kmsg.UpdateMetadataRequest{
			BrokerEpoch: -1, ControllerID: -5,
			PartitionStates: []kmsg.UpdateMetadataRequestTopicPartition{{Topic: "a", Leader: 1}, {Topic: "b", Leader: 2}, {Topic: "a", Partition: 1, Leader: 3}},
			LiveBrokers:     []kmsg.UpdateMetadataRequestLiveBroker{{ID: 2, Host: "::1", Port: 9}},
		})
		snapshot := b.cache.Snapshot()
		a, _ := snapshot.Topic("a")
		address, _ := snapshot.Endpoint(2, "PLAINTEXT")
		_, hasZeroID := snapshot.TopicByID(topic.ID{})
		expect(c, "version 0", fmt.Sprintln(b.topics(), a.Partitions[0].Leader, a.Partitions[1].Leader, address.Address(), snapshot.ControllerID(), hasZeroID), "[a b] 1 3 [::1]:9 -1 false\n")

		b.handle(&kmsg.UpdateMetadataRequest{Version: 2, BrokerEpoch: -1, LiveBrokers: []kmsg.UpdateMetadataRequestLiveBroker{
			{ID: 7, Rack: new("east"), Endpoints: []kmsg.UpdateMetadataRequestLiveBrokerEndpoint{{Host: "h", Port: 1, SecurityProtocol: 1}}}, {ID: 3},
		}})
		expect(c, "version 2", b.cache.Snapshot().Brokers(), []metadata.Broker{{ID: 3}, {ID: 7, Rack: "east", Endpoints: []endpoint.Endpoint{{Listener: "SSL", Host: "h", Port: 1, Protocol: endpoint.SSL}}}})
	})
}

func TestOffsetsOfVersion0AreKeptUnderConsumers(t *testing.T) {
	inCluster(t, func(c *cluster) {
		offsets, tp := ConsumerOffsets{Session: func() znode.Session { return c.admin }}, topic.Partition{Topic: "t"}
		_, err := offsets.Fetch(c.Context(), "g", tp)
		expect(c, "before any commit", err, kerr.UnknownTopicOrPartition)
		expect(c, "creating", offsets.Commit(c.Context(), "g", tp, 1), nil)
		expect(c, "updating", offsets.Commit(c.Context(), "g", tp, 42), nil)
		offset, _ := offsets.Fetch(c.Context(), "g", tp)
		expect(c, "stored", fmt.Sprint(offset, " ", c.read("/consumers/g/offsets/t/0")), "42 42")
		expect(c, "a path out of /consumers", offsets.Commit(c.Context(), "../brokers", tp, 1), kerr.InvalidGroupID)
		_, err = offsets.Fetch(c.Context(), "../brokers", tp)
		expect(c, "reading one", err, kerr.InvalidGroupID)
		c.store.Expire(c.admin.ID())
		expect(c, "without a session", offsets.Commit(c.Context(), "g", tp, 43), kerr.CoordinatorNotAvailable)
	})
}
