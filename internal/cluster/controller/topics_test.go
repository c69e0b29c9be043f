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
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

func TestPlacementTable(t *testing.T) {
	story(t, 4, func(w *world) {
		w.create(counted("second", 16, 3))
		w.expectReplicas("second", "0,1,2 1,2,3 2,3,0 3,0,1 0,2,3 1,3,0 2,0,1 3,1,2 0,3,1 1,0,2 2,1,3 3,2,0 0,1,2 1,2,3 2,3,0 3,0,1")
	})
}

func TestPlacementUsesRacks(t *testing.T) {
	story(t, 0, func(w *world) {
		w.racks = map[int32]string{0: "a", 1: "a", 2: "b", 3: "b"}
		w.start(0, 1, 2, 3)
		w.create(counted("t", 4, 2))
		w.expectReplicas("t", "0,2 2,1 1,3 3,0")
		w.start(4)
		if result := w.tryCreate(counted("mixed", 1, 1)); !strings.Contains(*result.ErrorMessage, "broker.rack") {
			w.Errorf("with a broker that has no rack: %s", *result.ErrorMessage)
		}
	})
}

func TestCreateTopicsAnswersWhenBrokersKnow(t *testing.T) {
	story(t, 3, func(w *world) {
		defer w.net.Delay("broker0", "broker2", 300*time.Millisecond)()
		w.put(znode.TopicConfigPath("t"), `{"version":1,"config":{"cleanup.policy":"compact"}}`) // left by an earlier topic
		result := w.tryCreate(counted("t", -1, -1, "retention.ms=5"))
		w.brokers[2].with(func() { w.equal("what the slow broker knows", len(w.brokers[2].metadata), 2) })
		w.equal("the answer", []any{result.ErrorCode, result.NumPartitions, result.ReplicationFactor, topic.ID(result.TopicID)}, []any{0, 2, 3, w.topic("t").ID})
		own := result.Configs[slices.IndexFunc(result.Configs, func(c kmsg.CreateTopicsResponseTopicConfig) bool { return c.Name == "retention.ms" })]
		w.equal("its setting", []any{*own.Value, kmsg.ConfigSource(own.Source)}, []any{"5", kmsg.ConfigSourceDynamicTopicConfig})
		w.equal("the config znode", string(w.node(znode.TopicConfigPath("t")).Data), `{"version":1,"config":{"retention.ms":"5"}}`)
	}, "num.partitions=2", "default.replication.factor=3")
}

func TestCreationCarriesOnAfterATimeout(t *testing.T) {
	story(t, 3, func(w *world) {
		resp := w.controller().CreateTopics(w.Context(), &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{counted("hasty", 1, 1)}})
		w.equal("without a timeout", outcome(resp.Topics[0].ErrorCode), "REQUEST_TIMED_OUT")
		w.expect("hasty", "0:0")
		w.kill(2)
		w.create(assigned("partly", "2,1,7"))
		w.expect("partly", "1:1")
		w.equal("on a broker that is down", outcome(w.tryCreate(assigned("waiting", "2")).ErrorCode), "REQUEST_TIMED_OUT")
		w.start(2)
		w.expect("waiting", "2:2")
	})
}

func TestBadCreationsChangeNothing(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(counted("a.b", 2, 2))
		before := w.tree()
		both, gap, null := assigned("t", "0"), assigned("t", "0 1"), counted("t", 1, 1, "retention.ms=")
		both.NumPartitions, gap.ReplicaAssignment[1].Partition, null.Configs[0].Value = 1, 2, nil
		for _, c := range []struct {
			topic       kmsg.CreateTopicsRequestTopic
			code, cause string
		}{
			{counted("a.b", 1, 9, "no.such=1"), "TOPIC_ALREADY_EXISTS", "already exists"},
			{counted("a_b", 1, 1), "INVALID_TOPIC_EXCEPTION", `collides with "a.b"`},
			{counted("a/b", 1, 1), "INVALID_TOPIC_EXCEPTION", "contains '/'"},
			{counted("", 1, 1), "INVALID_TOPIC_EXCEPTION", "empty"},
			{counted("__cluster_metadata", 1, 1), "INVALID_REQUEST", "reserved"},
			{counted("t", 0, 1), "INVALID_PARTITIONS", "at least 1"},
			{counted("t", math.MaxInt32, 1), "INVALID_PARTITIONS", "do not fit"},
			{counted("t", 70_000, 3), "INVALID_PARTITIONS", "ZooKeeper takes"},
			{counted("t", 1, 0), "INVALID_REPLICATION_FACTOR", "at least 1"},
			{counted("t", 1, 4), "INVALID_REPLICATION_FACTOR", "live brokers, 3"},
			{counted("t", 1, 1, "retention.ms=soon"), "INVALID_CONFIG", "retention.ms"},
			{null, "INVALID_CONFIG", "no value"},
			{both, "INVALID_REQUEST", "either"},
			{gap, "INVALID_REPLICA_ASSIGNMENT", "partition 2 is out of place"},
			{assigned("t", "0,0"), "INVALID_REPLICA_ASSIGNMENT", "listed twice"},
			{assigned("t", ","), "INVALID_REPLICA_ASSIGNMENT", "empty"},
			{assigned("t", "0,1 2"), "INVALID_REPLICA_ASSIGNMENT", "partition 1 has 1 replicas"},
			{assigned("t", "0,-1"), "INVALID_REPLICA_ASSIGNMENT", "not a broker id"},
			{assigned("t", strings.Repeat("0,", 1001)), "INVALID_REPLICA_ASSIGNMENT", "the limit is 1000"},
			{assigned("t", "0 99"), "INVALID_REPLICA_ASSIGNMENT", "[99]"},
		} {
			if result := w.tryCreate(c.topic); outcome(result.ErrorCode) != c.code || !strings.Contains(*result.ErrorMessage, c.cause) {
				w.Errorf("%+v: got %s, %q; want %s, with %q", c.topic, outcome(result.ErrorCode), *result.ErrorMessage, c.code, c.cause)
			}
		}
		w.equal("one topic twice", outcome(w.tryCreate(counted("t", 1, 1), counted("t", 1, 1)).ErrorCode), "INVALID_REQUEST")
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
			w.equal(fmt.Sprint(c), w.addPartitions(c.name, c.count, c.replicas), c.code)
		}
		valid := w.controller().CreateTopics(w.Context(), &kmsg.CreateTopicsRequest{ValidateOnly: true, Topics: []kmsg.CreateTopicsRequestTopic{counted("t", 5, 2)}}).Topics[0]
		w.equal("validating a topic", []any{valid.ErrorCode, valid.NumPartitions, topic.ID(valid.TopicID).IsZero()}, "[0 5 true]")
		more := &kmsg.CreatePartitionsRequest{ValidateOnly: true, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "a.b", Count: 3}}}
		w.equal("validating partitions", w.controller().CreatePartitions(w.Context(), more).Topics[0].ErrorCode, 0)
		w.equal("the znodes", w.tree(), before)
	})
}

func TestAddedPartitionsCarryTheRoundOn(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(counted("t", 2, 2))
		w.equal("placed", w.addPartitions("t", 4, ""), none)
		w.equal("assigned", w.addPartitions("t", 5, "2,1"), none)
		w.expect("t", "0:0,1 1:1,2 2:2,0 0:0,2 2:2,1")
	})
}

func TestToolsMayWriteTopicZnodes(t *testing.T) {
	story(t, 3, func(w *world) {
		w.put(znode.TopicPath("t"), `{"version":1,"partitions":{"0":[1,2]}}`)
		w.expect("t", "1:1,2")
		id := w.topic("t").ID
		w.equal("it was given an id", id.IsZero(), false)
		w.put(znode.TopicPath("t"), `{"version":1,"partitions":{"0":[1,2],"1":[2,0]}}`)
		w.expect("t", "1:1,2 2:2,0")
		w.equal("its id", w.topic("t").ID, id)

		w.put(znode.DeleteTopicPath("t"), "")
		w.put(znode.DeleteTopicPath("absent"), "")
		w.expectGone("t")
	})
}

func TestUnparsableZnodesStopOnlyTheirOwnTopic(t *testing.T) {
	story(t, 4, func(w *world) {
		for _, name := range []string{"sound", "bad-topic", "bad-state"} {
			w.create(assigned(name, "3,1"))
		}
		saved := map[string]string{}
		for _, at := range []string{znode.TopicPath("bad-topic"), znode.PartitionStatePath(partition("bad-state", 0))} {
			saved[at] = string(w.node(at).Data)
			w.put(at, "{oops")
		}
		w.put(znode.TopicPath("copy"), string(w.node(znode.TopicPath("sound")).Data))
		w.put(znode.TopicPath("no good"), `{"partitions":{"0":[1]}}`)
		w.put(znode.ReassignPartitionsPath, "{oops")
		w.put(znode.PreferredElectionPath, "{oops")
		w.expectLogged("ERROR", "/brokers/topics/copy", `belongs to topic \"sound\"`)
		w.expectLogged("ERROR", "/brokers/topics/no good")
		w.write(znode.Delete(znode.TopicPath("copy"), znode.AnyVersion), znode.Delete(znode.TopicPath("no good"), znode.AnyVersion))
		w.kill(3, 0)
		w.expect("sound", "1:1")
		w.create(counted("new", 1, 2))
		w.equal("adding partitions", w.addPartitions("bad-topic", 2, ""), "UNKNOWN_SERVER_ERROR")
		w.equal("deleting", w.delete("bad-topic"), "UNKNOWN_SERVER_ERROR")
		w.equal("reassigning", w.reassign("bad-state", "1"), "UNKNOWN_SERVER_ERROR")
		w.expectLogged("ERROR", znode.ReassignPartitionsPath)
		w.expectLogged("ERROR", znode.PreferredElectionPath)
		for at, data := range saved {
			w.expectLogged("ERROR", "path="+at+" ")
			w.equal("what the controller left in "+at, string(w.node(at).Data), "{oops")
			w.put(at, data)
		}
		w.wait(tickInterval)
		w.expect("bad-topic", "1:1")
		w.expect("bad-state", "1:1")
	})
}

// expectGone fails if the znodes or a live broker have a trace of the topic.
func (w *world) expectGone(name string) {
	w.Helper()
	for _, parent := range []string{znode.TopicsPath, znode.TopicConfigsPath} {
		w.equal(name+" is under "+parent, slices.Contains(w.children(parent), name), false)
	}
	w.equal("the deletion queue", w.children(znode.DeleteTopicsPath), "[]")
	for id, b := range w.brokers {
		b.with(func() {
			for tp := range b.disk {
				if tp.Topic == name {
					w.Errorf("broker %d still has %s", id, tp)
				}
			}
		})
	}
}

func TestDeletedTopicCanBeCreatedAgainAtOnce(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(counted("t", 4, 2))
		w.put(znode.PartitionsPath("t")+"/stray", "")
		w.put(znode.PartitionsPath("t")+"/stray/child", "")
		byID := func(name *string, id topic.ID) kmsg.DeleteTopicsResponseTopic {
			req := &kmsg.DeleteTopicsRequest{Version: 6, TimeoutMillis: timeoutMillis, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: name, TopicID: id}}}
			return w.controller().DeleteTopics(w.Context(), req).Topics[0]
		}
		id := w.topic("t").ID
		w.equal("by name and id", outcome(byID(new("t"), id).ErrorCode), "INVALID_REQUEST")
		result := byID(nil, id)
		w.equal("by id", []any{*result.Topic, topic.ID(result.TopicID), result.ErrorCode}, []any{"t", id, 0})
		w.expectGone("t")
		w.equal("again by name", w.delete("t"), "UNKNOWN_TOPIC_OR_PARTITION")
		w.create(counted("t", 2, 3))
		w.equal("by the old id", outcome(byID(nil, id).ErrorCode), "UNKNOWN_TOPIC_ID")
	})
}

func TestDeletionWaitsForABrokerThatIsDown(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "1,2"))
		w.kill(2)
		w.equal("deleting", w.delete("t"), none)
		w.equal("who has it", w.holders(partition("t", 0)), "[2]")
		w.equal("who lists it", len(w.brokers[1].metadata), 0)
		w.equal("creating it", outcome(w.tryCreate(counted("t", 1, 1)).ErrorCode), "TOPIC_ALREADY_EXISTS")
		w.equal("adding to it", w.addPartitions("t", 2, ""), "INVALID_TOPIC_EXCEPTION")
		w.equal("reassigning it", w.reassign("t", "0,1"), "UNKNOWN_TOPIC_OR_PARTITION")
		w.equal("electing", w.elect(preferredElection, partition("t", 0)), "[INVALID_TOPIC_EXCEPTION]")
		w.kill(0)
		w.equal("who has it under the next controller", w.holders(partition("t", 0)), "[2]")
		w.start(2)
		w.expectGone("t")
	})
}

func TestRefusedDeletionIsTriedAgain(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "1,2"))
		b := w.brokers[2]
		b.with(func() { b.badDisk = "t" })
		w.equal("deleting", w.delete("t"), none)
		w.equal("the deletion queue", w.children(znode.DeleteTopicsPath), "[t]")
		w.expectLogged("WARN", "failed to delete", "KAFKA_STORAGE_ERROR")
		b.with(func() { b.badDisk = "" })
		w.wait(time.Minute)
		w.expectGone("t")
	})
}

func TestDeletionCanBeDisabled(t *testing.T) {
	story(t, 1, func(w *world) {
		w.create(counted("t", 1, 1))
		w.equal("deleting", w.delete("t"), "TOPIC_DELETION_DISABLED")
		old := w.controller().DeleteTopics(w.Context(), &kmsg.DeleteTopicsRequest{Version: 2, TopicNames: []string{"t"}})
		w.equal("in version 2", outcome(old.Topics[0].ErrorCode), "INVALID_REQUEST")
		w.put(znode.DeleteTopicPath("t"), "")
		w.equal("the deletion queue", w.children(znode.DeleteTopicsPath), "[]")
		w.equal("who has it", w.holders(partition("t", 0)), "[0]")
	}, "delete.topic.enable=false")
}

func TestHalfDoneWorkOfKafkasControllerIsFinished(t *testing.T) {
	story(t, 0, func(w *world) {
		for _, name := range []string{"half-made", "half-gone", "moved"} {
			w.put(znode.TopicPath(name), `{"version":3,"partitions":{"0":[0],"1":[0]}}`)
			w.check(znode.EnsurePath(w.Context(), w.admin, znode.PartitionPath(partition(name, 1))))
		}
		w.put(znode.DeleteTopicPath("half-gone"), "")
		// Kafka stores the end of a reassignment after it has changed the ISR.
		w.put(znode.TopicPath("moved"), `{"version":3,"partitions":{"0":[0],"1":[0,5]},"adding_replicas":{"1":[0]},"removing_replicas":{"1":[5]}}`)
		w.put(znode.PartitionStatePath(partition("moved", 1)), `{"controller_epoch":0,"leader":0,"version":1,"leader_epoch":3,"isr":[0]}`)
		w.start(0)
		w.expect("half-made", "0:0 0:0")
		w.expectGone("half-gone")
		w.expectReplicas("moved", "0 0")
	})
}

func TestTopicRemovedByHandKeepsItsData(t *testing.T) {
	story(t, 2, func(w *world) {
		w.create(assigned("t", "0,1"))
		w.check(znode.DeleteTree(w.Context(), w.admin, znode.TopicPath("t")))
		w.settle()
		w.expectLogged("WARN", "removed by hand", "/brokers/topics/t")
		w.equal("who has it", w.holders(partition("t", 0)), "[0 1]")
		w.equal("deleting", w.delete("t"), "UNKNOWN_TOPIC_OR_PARTITION")
		w.kill(0, 1)
	})
}
