package controller

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

func TestReassignmentOntoTwoBrokers(t *testing.T) {
	story(t, 4, func(w *world) {
		w.create(assigned("three", "0,3 2,1 3,0 1,2"))
		w.equal("starting", w.reassign("three", "0,1 0,1 1,0 1,0"), none)
		w.expectReplicas("three", "0,1,3+1-3 0,1,2+0-2 1,0,3+1-3 1,0,2+0-2")
		w.expect("three", "0:0,3 2:2,1 3:3,0 1:1,2")
		w.equal("the added replica is new", w.brokers[1].roles[partition("three", 0)].IsNew, true)
		w.equal("all moves", len(w.reassignments()), 4)
		w.equal("one move", w.reassignments(kmsg.ListPartitionReassignmentsRequestTopic{Topic: "three", Partitions: []int32{1, 9}}), "[0,1,2+0-2]")
		w.equal("adding partitions", w.addPartitions("three", 5, ""), "REASSIGNMENT_IN_PROGRESS")
		w.checkAgreement()

		w.catchUp()
		w.expectReplicas("three", "0,1 0,1 1,0 1,0")
		w.expect("three", "0:0,1 0:1,0 1:0,1 1:1,0")
		w.equal("moves left", w.reassignments(), "[]")
		w.equal("what brokers 2 and 3 keep", len(w.disks[2])+len(w.disks[3]), 0)
	})
}

func TestReassignmentChangesFactorAndOrder(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "0"))
		w.reassign("t", "0,1,2")
		w.catchUp()
		w.expect("t", "0:0,1,2")
		w.reassign("t", "2,1,0")
		w.expectReplicas("t", "2,1,0")
		w.expect("t", "0:0,1,2")
		w.reassign("t", "1")
		w.expectReplicas("t", "1")
		w.expect("t", "1:1")
		w.equal("who has it", w.holders(partition("t", 0)), "[1]")
	})
}

func TestReassignmentIsRedirectedAndCancelled(t *testing.T) {
	tp := partition("t", 0)
	story(t, 5, func(w *world) {
		w.create(assigned("t", "0,1"))
		w.reassign("t", "2,3")
		w.equal("broker 2 catches up", w.propose(w.proposal(3, tp, 0, 1, 2)), none)
		w.reassign("t", "4,3")
		w.expectReplicas("t", "4,3,0,1+4,3-0,1")
		w.expect("t", "0:0,1")
		w.equal("who has it", w.holders(tp), "[0 1 3 4]")
		w.equal("cancelling", w.reassign("t", ""), none)
		w.expectReplicas("t", "0,1")
		w.equal("who has it now", w.holders(tp), "[0 1]")
		w.equal("cancelling again", w.reassign("t", ""), "NO_REASSIGNMENT_IN_PROGRESS")
	})
}

func TestCancellingNeverDeletesTheOnlyInSyncReplica(t *testing.T) {
	story(t, 4, func(w *world) {
		w.create(assigned("t", "1"))
		w.reassign("t", "2,3")
		w.propose(w.proposal(3, partition("t", 0), 1, 2))
		w.kill(1)
		w.equal("cancelling", w.reassign("t", ""), "INVALID_REPLICA_ASSIGNMENT")
		w.catchUp()
		w.expectReplicas("t", "2,3")
		w.start(1)
		w.equal("who has it when the old broker is back", w.holders(partition("t", 0)), "[2 3]")
	})
}

func TestBadReassignmentsChangeNothing(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "0,1"))
		w.kill(2)
		before := w.tree()
		for _, replicas := range []string{",", "0,0", "-1", "0,2", "0,9"} {
			w.equal("moving to "+replicas, w.reassign("t", replicas), "INVALID_REPLICA_ASSIGNMENT")
		}
		w.equal("an unknown topic", w.reassign("absent", "0"), "UNKNOWN_TOPIC_OR_PARTITION")
		w.equal("staying put", w.reassign("t", "0,1"), none)
		w.equal("the znodes", w.tree(), before)
	})
}

func TestStalledBrokerDelaysTheEndOfAMoveOnlyBriefly(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "1,2"))
		resume := w.brokers[2].stall()
		w.reassign("t", "1")
		w.equal("while its deletion is unconfirmed", w.reassignments(), "[1,2+-2]")
		w.wait(2 * tickInterval)
		w.expectReplicas("t", "1")
		w.reassign("t", "1,2")
		resume()
		w.catchUp()
		w.expectReplicas("t", "1,2")
	})
}

func TestReassignmentThroughTheZnode(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "0,1 0,1 0,1 0,1 0,1"))
		w.put(znode.ReassignPartitionsPath, `{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[2,1]},
			{"topic":"t","partition":1,"replicas":[2,0]},{"topic":"t","partition":2,"replicas":[3]},{"topic":"t","partition":3,"replicas":[0,1]},
			{"topic":"t","partition":4},{"topic":"absent","partition":0,"replicas":[1]}]}`)
		w.expectReplicas("t", "2,1,0+2-0 2,0,1+2-1 3,0,1+3-0,1 0,1 0,1")
		w.equal("the API overrides the znode", w.reassign("t", "1,0"), none)
		w.catchUp()
		w.equal("what is left", string(w.node(znode.ReassignPartitionsPath).Data), `{"version":1,"partitions":[{"topic":"t","partition":2,"replicas":[3]}]}`)
		w.kill(0)
		w.start(0, 3)
		w.catchUp()
		w.expectReplicas("t", "1,0 2,0 3 0,1 0,1")
		w.equal("the request remains", w.node(znode.ReassignPartitionsPath).Exists, false)
	})
}

func TestDeletionWaitsForAReassignment(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "1"))
		w.reassign("t", "2")
		w.equal("deleting", w.delete("t"), "REQUEST_TIMED_OUT")
		w.equal("who has it", w.holders(partition("t", 0)), "[1 2]")
		w.catchUp()
		w.expectGone("t")
	})
}
