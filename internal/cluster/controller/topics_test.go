package controller

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/storetest"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

func TestPlacementTable(t *testing.T) {
	runScenario(t, 4, func(tc *testCluster) {
		tc.create(topicWithCounts("second", 16, 3))
		tc.expectReplicas("second", "0,1,2 1,2,3 2,3,0 3,0,1 0,2,3 1,3,0 2,0,1 3,1,2 0,3,1 1,0,2 2,1,3 3,2,0 0,1,2 1,2,3 2,3,0 3,0,1")
	})
}

func TestPlacementUsesRacks(t *testing.T) {
	runScenario(t, 0, func(tc *testCluster) {
		tc.racks = map[int32]string{0: "a", 1: "a", 2: "b", 3: "b"}
		tc.start(0, 1, 2, 3)
		tc.create(topicWithCounts("t", 4, 2))
		tc.expectReplicas("t", "0,2 2,1 1,3 3,0")
		tc.start(4)
		if result := tc.tryCreate(topicWithCounts("mixed", 1, 1)); !strings.Contains(*result.ErrorMessage, "broker.rack") {
			tc.Errorf("with a broker that has no rack: %s", *result.ErrorMessage)
		}
	})
}

func TestCreateTopicsAnswersWhenBrokersKnow(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		defer tc.net.Delay("broker0", "broker2", 300*time.Millisecond)()
		tc.put(znode.TopicConfigPath("t"), `{"version":1,"config":{"cleanup.policy":"compact"}}`) // left by an earlier topic
		result := tc.tryCreate(topicWithCounts("t", -1, -1, "retention.ms=5"))
		tc.brokers[2].with(func() { tc.equal("what the slow broker knows", len(tc.brokers[2].metadata), 2) })
		tc.equal("the answer", []any{result.ErrorCode, result.NumPartitions, result.ReplicationFactor, topic.ID(result.TopicID)}, []any{0, 2, 3, tc.topic("t").ID})
		own := result.Configs[slices.IndexFunc(result.Configs, func(c kmsg.CreateTopicsResponseTopicConfig) bool { return c.Name == "retention.ms" })]
		tc.equal("its setting", []any{*own.Value, kmsg.ConfigSource(own.Source)}, []any{"5", kmsg.ConfigSourceDynamicTopicConfig})
		tc.equal("the config znode", string(tc.node(znode.TopicConfigPath("t")).Data), `{"version":1,"config":{"retention.ms":"5"}}`)
	}, "num.partitions=2", "default.replication.factor=3")
}

func TestCreationContinuesAfterATimeout(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		resp := tc.controller().CreateTopics(tc.Context(), &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topicWithCounts("hasty", 1, 1)}})
		tc.equal("without a timeout", codeName(resp.Topics[0].ErrorCode), "REQUEST_TIMED_OUT")
		tc.expect("hasty", "0:0")
		tc.kill(2)
		tc.create(topicWithAssignment("partly", "2,1,7"))
		tc.expect("partly", "1:1")
		tc.equal("on a broker that is down", codeName(tc.tryCreate(topicWithAssignment("waiting", "2")).ErrorCode), "REQUEST_TIMED_OUT")
		tc.start(2)
		tc.expect("waiting", "2:2")
	})
}

func TestBadCreationsChangeNothing(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithCounts("a.b", 2, 2))
		before := tc.tree()
		both, gap, null := topicWithAssignment("t", "0"), topicWithAssignment("t", "0 1"), topicWithCounts("t", 1, 1, "retention.ms=")
		both.NumPartitions, gap.ReplicaAssignment[1].Partition, null.Configs[0].Value = 1, 2, nil
		for _, c := range []struct {
			topic       kmsg.CreateTopicsRequestTopic
			code, cause string
		}{
			{topicWithCounts("a.b", 1, 9, "no.such=1"), "TOPIC_ALREADY_EXISTS", "already exists"},
			{topicWithCounts("a_b", 1, 1), "INVALID_TOPIC_EXCEPTION", `collides with "a.b"`},
			{topicWithCounts("a/b", 1, 1), "INVALID_TOPIC_EXCEPTION", "contains '/'"},
			{topicWithCounts("", 1, 1), "INVALID_TOPIC_EXCEPTION", "empty"},
			{topicWithCounts("__cluster_metadata", 1, 1), "INVALID_REQUEST", "reserved"},
			{topicWithCounts("t", 0, 1), "INVALID_PARTITIONS", "at least 1"},
			{topicWithCounts("t", math.MaxInt32, 1), "INVALID_PARTITIONS", "do not fit"},
			{topicWithCounts("t", 70_000, 3), "INVALID_PARTITIONS", "ZooKeeper takes"},
			{topicWithCounts("t", 1, 0), "INVALID_REPLICATION_FACTOR", "at least 1"},
			{topicWithCounts("t", 1, 4), "INVALID_REPLICATION_FACTOR", "live brokers, 3"},
			{topicWithCounts("t", 1, 1, "retention.ms=soon"), "INVALID_CONFIG", "retention.ms"},
			{null, "INVALID_CONFIG", "no value"},
			{both, "INVALID_REQUEST", "either"},
			{gap, "INVALID_REPLICA_ASSIGNMENT", "partition 2 is out of place"},
			{topicWithAssignment("t", "0,0"), "INVALID_REPLICA_ASSIGNMENT", "listed twice"},
			{topicWithAssignment("t", ","), "INVALID_REPLICA_ASSIGNMENT", "empty"},
			{topicWithAssignment("t", "0,1 2"), "INVALID_REPLICA_ASSIGNMENT", "partition 1 has 1 replicas"},
			{topicWithAssignment("t", "0,-1"), "INVALID_REPLICA_ASSIGNMENT", "not a broker id"},
			{topicWithAssignment("t", strings.Repeat("0,", 1001)), "INVALID_REPLICA_ASSIGNMENT", "the limit is 1000"},
			{topicWithAssignment("t", "0 99"), "INVALID_REPLICA_ASSIGNMENT", "[99]"},
		} {
			if result := tc.tryCreate(c.topic); codeName(result.ErrorCode) != c.code || !strings.Contains(*result.ErrorMessage, c.cause) {
				tc.Errorf("%+v: got %s, %q; want %s, with %q", c.topic, codeName(result.ErrorCode), *result.ErrorMessage, c.code, c.cause)
			}
		}
		tc.equal("one topic twice", codeName(tc.tryCreate(topicWithCounts("t", 1, 1), topicWithCounts("t", 1, 1)).ErrorCode), "INVALID_REQUEST")
		for _, c := range []struct {
			name           string
			count          int32
			replicas, code string
		}{
			{"absent", 3, "", "UNKNOWN_TOPIC_OR_PARTITION"},
			{"a.b", 2, "", "INVALID_PARTITIONS"},
			{"a.b", -5, "", "INVALID_PARTITIONS"},
			{"a.b", math.MaxInt32, "", "INVALID_PARTITIONS"},
			{"a.b", 4, "0,1", "INVALID_REPLICA_ASSIGNMENT"},
			{"a.b", 3, "0", "INVALID_REPLICA_ASSIGNMENT"},
			{"a.b", 3, "0,0", "INVALID_REPLICA_ASSIGNMENT"},
			{"a.b", 3, "0,9", "INVALID_REPLICA_ASSIGNMENT"},
		} {
			tc.equal(fmt.Sprint(c), tc.addPartitions(c.name, c.count, c.replicas), c.code)
		}
		valid := tc.controller().CreateTopics(tc.Context(), &kmsg.CreateTopicsRequest{ValidateOnly: true, Topics: []kmsg.CreateTopicsRequestTopic{topicWithCounts("t", 5, 2)}}).Topics[0]
		tc.equal("validating a topic", []any{valid.ErrorCode, valid.NumPartitions, topic.ID(valid.TopicID).IsZero()}, "[0 5 true]")
		more := &kmsg.CreatePartitionsRequest{ValidateOnly: true, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "a.b", Count: 3}}}
		tc.equal("validating partitions", tc.controller().CreatePartitions(tc.Context(), more).Topics[0].ErrorCode, 0)
		tc.equal("the znodes", tc.tree(), before)
	})
}

func TestAddedPartitionsContinueTheRoundRobin(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithCounts("t", 2, 2))
		tc.equal("placed", tc.addPartitions("t", 4, ""), none)
		tc.equal("assigned", tc.addPartitions("t", 5, "2,1"), none)
		tc.expect("t", "0:0,1 1:1,2 2:2,0 0:0,2 2:2,1")
	})
}

func TestToolsMayWriteTopicZnodes(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.put(znode.TopicPath("t"), `{"version":1,"partitions":{"0":[1,2]}}`)
		tc.expect("t", "1:1,2")
		id := tc.topic("t").ID
		tc.equal("it was given an id", id.IsZero(), false)
		tc.put(znode.TopicPath("t"), `{"version":1,"partitions":{"0":[1,2],"1":[2,0]}}`)
		tc.expect("t", "1:1,2 2:2,0")
		tc.equal("its id", tc.topic("t").ID, id)

		tc.put(znode.DeleteTopicPath("t"), "")
		tc.put(znode.DeleteTopicPath("absent"), "")
		tc.expectGone("t")
	})
}

func TestUnparsableZnodesStopOnlyTheirOwnTopic(t *testing.T) {
	runScenario(t, 4, func(tc *testCluster) {
		for _, name := range []string{"sound", "bad-topic", "bad-state"} {
			tc.create(topicWithAssignment(name, "3,1"))
		}
		saved := map[string]string{}
		for _, at := range []string{znode.TopicPath("bad-topic"), znode.PartitionStatePath(partition("bad-state", 0))} {
			saved[at] = string(tc.node(at).Data)
			tc.put(at, "{oops")
		}
		tc.put(znode.TopicPath("copy"), string(tc.node(znode.TopicPath("sound")).Data))
		tc.put(znode.TopicPath("no good"), `{"partitions":{"0":[1]}}`)
		tc.put(znode.ReassignPartitionsPath, "{oops")
		tc.put(znode.PreferredElectionPath, "{oops")
		tc.expectLogged("ERROR", "/brokers/topics/copy", `belongs to topic \"sound\"`)
		tc.expectLogged("ERROR", "/brokers/topics/no good")
		tc.write(znode.Delete(znode.TopicPath("copy"), znode.AnyVersion), znode.Delete(znode.TopicPath("no good"), znode.AnyVersion))
		tc.kill(3, 0)
		tc.expect("sound", "1:1")
		tc.create(topicWithCounts("new", 1, 2))
		tc.equal("adding partitions", tc.addPartitions("bad-topic", 2, ""), "UNKNOWN_SERVER_ERROR")
		tc.equal("deleting", tc.delete("bad-topic"), "UNKNOWN_SERVER_ERROR")
		tc.equal("reassigning", tc.reassign("bad-state", "1"), "UNKNOWN_SERVER_ERROR")
		tc.expectLogged("ERROR", znode.ReassignPartitionsPath)
		tc.expectLogged("ERROR", znode.PreferredElectionPath)
		for at, data := range saved {
			tc.expectLogged("ERROR", "path="+at+" ")
			tc.equal("what the controller left in "+at, string(tc.node(at).Data), "{oops")
			tc.put(at, data)
		}
		tc.advanceClock(tickInterval)
		tc.expect("bad-topic", "1:1")
		tc.expect("bad-state", "1:1")
	})
}

// expectGone fails if the znodes or a live broker have a trace of the topic.
func (tc *testCluster) expectGone(name string) {
	tc.Helper()
	for _, parent := range []string{znode.TopicsPath, znode.TopicConfigsPath} {
		tc.equal(name+" is under "+parent, slices.Contains(tc.children(parent), name), false)
	}
	tc.equal("the deletion queue", tc.children(znode.DeleteTopicsPath), "[]")
	for id, b := range tc.brokers {
		b.with(func() {
			for tp := range b.disk {
				if tp.Topic == name {
					tc.Errorf("broker %d still has %s", id, tp)
				}
			}
		})
	}
}

func TestDeletedTopicCanBeCreatedAgainAtOnce(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithCounts("t", 4, 2))
		tc.put(znode.PartitionsPath("t")+"/stray", "")
		tc.put(znode.PartitionsPath("t")+"/stray/child", "")
		byID := func(name *string, id topic.ID) kmsg.DeleteTopicsResponseTopic {
			req := &kmsg.DeleteTopicsRequest{Version: 6, TimeoutMillis: timeoutMillis, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: name, TopicID: id}}}
			return tc.controller().DeleteTopics(tc.Context(), req).Topics[0]
		}
		id := tc.topic("t").ID
		tc.equal("by name and id", codeName(byID(new("t"), id).ErrorCode), "INVALID_REQUEST")
		result := byID(nil, id)
		tc.equal("by id", []any{*result.Topic, topic.ID(result.TopicID), result.ErrorCode}, []any{"t", id, 0})
		tc.expectGone("t")
		tc.equal("again by name", tc.delete("t"), "UNKNOWN_TOPIC_OR_PARTITION")
		tc.create(topicWithCounts("t", 2, 3))
		tc.equal("by the old id", codeName(byID(nil, id).ErrorCode), "UNKNOWN_TOPIC_ID")
	})
}

func TestDeletionWaitsForABrokerThatIsDown(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "1,2"))
		tc.kill(2)
		tc.equal("deleting", tc.delete("t"), none)
		tc.equal("who has it", tc.brokersWith(partition("t", 0)), "[2]")
		tc.equal("who lists it", len(tc.brokers[1].metadata), 0)
		tc.equal("creating it", codeName(tc.tryCreate(topicWithCounts("t", 1, 1)).ErrorCode), "TOPIC_ALREADY_EXISTS")
		tc.equal("adding to it", tc.addPartitions("t", 2, ""), "INVALID_TOPIC_EXCEPTION")
		tc.equal("reassigning it", tc.reassign("t", "0,1"), "UNKNOWN_TOPIC_OR_PARTITION")
		tc.equal("electing", tc.elect(preferredElection, partition("t", 0)), "[INVALID_TOPIC_EXCEPTION]")
		tc.kill(0)
		tc.equal("who has it under the next controller", tc.brokersWith(partition("t", 0)), "[2]")
		tc.start(2)
		tc.expectGone("t")
	})
}

func TestRefusedDeletionIsTriedAgain(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "1,2"))
		b := tc.brokers[2]
		b.with(func() { b.badDisk = "t" })
		tc.equal("deleting", tc.delete("t"), none)
		tc.equal("the deletion queue", tc.children(znode.DeleteTopicsPath), "[t]")
		tc.expectLogged("WARN", "failed to delete", "KAFKA_STORAGE_ERROR")
		b.with(func() { b.badDisk = "" })
		tc.advanceClock(time.Minute)
		tc.expectGone("t")
	})
}

func TestDeletionCanBeDisabled(t *testing.T) {
	runScenario(t, 1, func(tc *testCluster) {
		tc.create(topicWithCounts("t", 1, 1))
		tc.equal("deleting", tc.delete("t"), "TOPIC_DELETION_DISABLED")
		old := tc.controller().DeleteTopics(tc.Context(), &kmsg.DeleteTopicsRequest{Version: 2, TopicNames: []string{"t"}})
		tc.equal("in version 2", codeName(old.Topics[0].ErrorCode), "INVALID_REQUEST")
		tc.put(znode.DeleteTopicPath("t"), "")
		tc.equal("the deletion queue", tc.children(znode.DeleteTopicsPath), "[]")
		tc.equal("who has it", tc.brokersWith(partition("t", 0)), "[0]")
	}, "delete.topic.enable=false")
}

func TestHalfDoneWorkOfKafkasControllerIsFinished(t *testing.T) {
	runScenario(t, 0, func(tc *testCluster) {
		for _, name := range []string{"half-made", "half-gone", "moved"} {
			tc.put(znode.TopicPath(name), `{"version":3,"partitions":{"0":[0],"1":[0]}}`)
			tc.check(znode.EnsurePath(tc.Context(), tc.admin, znode.PartitionPath(partition(name, 1))))
		}
		tc.put(znode.DeleteTopicPath("half-gone"), "")
		// Kafka stores the end of a reassignment after it has changed the ISR.
		tc.put(znode.TopicPath("moved"), `{"version":3,"partitions":{"0":[0],"1":[0,5]},"adding_replicas":{"1":[0]},"removing_replicas":{"1":[5]}}`)
		tc.put(znode.PartitionStatePath(partition("moved", 1)), `{"controller_epoch":0,"leader":0,"version":1,"leader_epoch":3,"isr":[0]}`)
		tc.start(0)
		tc.expect("half-made", "0:0 0:0")
		tc.expectGone("half-gone")
		tc.expectReplicas("moved", "0 0")
	})
}

func TestTopicRemovedByHandKeepsItsData(t *testing.T) {
	runScenario(t, 2, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "0,1"))
		tc.check(storetest.DeleteTree(tc.Context(), tc.admin, znode.TopicPath("t")))
		tc.waitIdle()
		tc.expectLogged("WARN", "removed by hand", "/brokers/topics/t")
		tc.equal("who has it", tc.brokersWith(partition("t", 0)), "[0 1]")
		tc.equal("deleting", tc.delete("t"), "UNKNOWN_TOPIC_OR_PARTITION")
		tc.kill(0, 1)
	})
}
