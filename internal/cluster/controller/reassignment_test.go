package controller

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

func TestReassignmentOntoTwoBrokers(t *testing.T) {
	runScenario(t, 4, func(tc *testCluster) {
		tc.create(topicWithAssignment("three", "0,3 2,1 3,0 1,2"))
		tc.equal("starting", tc.reassign("three", "0,1 0,1 1,0 1,0"), none)
		tc.expectReplicas("three", "0,1,3+1-3 0,1,2+0-2 1,0,3+1-3 1,0,2+0-2")
		tc.expect("three", "0:0,3 2:2,1 3:3,0 1:1,2")
		tc.equal("the added replica is new", tc.brokers[1].roles[partition("three", 0)].IsNew, true)
		tc.equal("all moves", len(tc.reassignments()), 4)
		tc.equal("one move", tc.reassignments(kmsg.ListPartitionReassignmentsRequestTopic{Topic: "three", Partitions: []int32{1, 9}}), "[0,1,2+0-2]")
		tc.equal("adding partitions", tc.addPartitions("three", 5, ""), "REASSIGNMENT_IN_PROGRESS")
		tc.checkAgreement()

		tc.catchUp()
		tc.expectReplicas("three", "0,1 0,1 1,0 1,0")
		tc.expect("three", "0:0,1 0:1,0 1:0,1 1:1,0")
		tc.equal("moves left", tc.reassignments(), "[]")
		tc.equal("what brokers 2 and 3 keep", len(tc.disks[2])+len(tc.disks[3]), 0)
	})
}

func TestReassignmentChangesFactorAndOrder(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "0"))
		tc.reassign("t", "0,1,2")
		tc.catchUp()
		tc.expect("t", "0:0,1,2")
		tc.reassign("t", "2,1,0")
		tc.expectReplicas("t", "2,1,0")
		tc.expect("t", "0:0,1,2")
		tc.reassign("t", "1")
		tc.expectReplicas("t", "1")
		tc.expect("t", "1:1")
		tc.equal("who has it", tc.brokersWith(partition("t", 0)), "[1]")
	})
}

func TestReassignmentIsRedirectedAndCancelled(t *testing.T) {
	tp := partition("t", 0)
	runScenario(t, 5, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "0,1"))
		tc.reassign("t", "2,3")
		tc.equal("broker 2 catches up", tc.propose(tc.proposal(3, tp, 0, 1, 2)), none)
		tc.reassign("t", "4,3")
		tc.expectReplicas("t", "4,3,0,1+4,3-0,1")
		tc.expect("t", "0:0,1")
		tc.equal("who has it", tc.brokersWith(tp), "[0 1 3 4]")
		tc.equal("cancelling", tc.reassign("t", ""), none)
		tc.expectReplicas("t", "0,1")
		tc.equal("who has it now", tc.brokersWith(tp), "[0 1]")
		tc.equal("cancelling again", tc.reassign("t", ""), "NO_REASSIGNMENT_IN_PROGRESS")
	})
}

func TestCancellingNeverDeletesTheOnlyInSyncReplica(t *testing.T) {
	runScenario(t, 4, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "1"))
		tc.reassign("t", "2,3")
		tc.propose(tc.proposal(3, partition("t", 0), 1, 2))
		tc.kill(1)
		tc.equal("cancelling", tc.reassign("t", ""), "INVALID_REPLICA_ASSIGNMENT")
		tc.catchUp()
		tc.expectReplicas("t", "2,3")
		tc.start(1)
		tc.equal("who has it when the old broker is back", tc.brokersWith(partition("t", 0)), "[2 3]")
	})
}

func TestBadReassignmentsChangeNothing(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "0,1"))
		tc.kill(2)
		before := tc.tree()
		for _, replicas := range []string{",", "0,0", "-1", "0,2", "0,9"} {
			tc.equal("moving to "+replicas, tc.reassign("t", replicas), "INVALID_REPLICA_ASSIGNMENT")
		}
		tc.equal("an unknown topic", tc.reassign("absent", "0"), "UNKNOWN_TOPIC_OR_PARTITION")
		tc.equal("staying put", tc.reassign("t", "0,1"), none)
		tc.equal("the znodes", tc.tree(), before)
	})
}

func TestStalledBrokerDelaysReassignmentOnlyBriefly(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "1,2"))
		resume := tc.brokers[2].stall()
		tc.reassign("t", "1")
		tc.equal("while its deletion is unconfirmed", tc.reassignments(), "[1,2+-2]")
		tc.advanceClock(2 * tickInterval)
		tc.expectReplicas("t", "1")
		tc.reassign("t", "1,2")
		resume()
		tc.catchUp()
		tc.expectReplicas("t", "1,2")
	})
}

func TestReassignmentThroughTheZnode(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "0,1 0,1 0,1 0,1 0,1"))
		tc.put(znode.ReassignPartitionsPath, `{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[2,1]},
			{"topic":"t","partition":1,"replicas":[2,0]},{"topic":"t","partition":2,"replicas":[3]},{"topic":"t","partition":3,"replicas":[0,1]},
			{"topic":"t","partition":4},{"topic":"absent","partition":0,"replicas":[1]}]}`)
		tc.expectReplicas("t", "2,1,0+2-0 2,0,1+2-1 3,0,1+3-0,1 0,1 0,1")
		tc.equal("the API overrides the znode", tc.reassign("t", "1,0"), none)
		tc.catchUp()
		tc.equal("what is left", string(tc.node(znode.ReassignPartitionsPath).Data), `{"version":1,"partitions":[{"topic":"t","partition":2,"replicas":[3]}]}`)
		tc.kill(0)
		tc.start(0, 3)
		tc.catchUp()
		tc.expectReplicas("t", "1,0 2,0 3 0,1 0,1")
		tc.equal("the request remains", tc.node(znode.ReassignPartitionsPath).Exists, false)
	})
}

func TestDeletionWaitsForAReassignment(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "1"))
		tc.reassign("t", "2")
		tc.equal("deleting", tc.delete("t"), "REQUEST_TIMED_OUT")
		tc.equal("who has it", tc.brokersWith(partition("t", 0)), "[1 2]")
		tc.catchUp()
		tc.expectGone("t")
	})
}
