package itest

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func awaitNoReassignments(t *testing.T, c *harness.Cluster) {
	t.Helper()
	harness.Await(t, "the reassignments to end", func() error { return harness.Same(c.Reassignments(), nil) })
}

func TestReassignmentMovesATopicAndChangesItsReplicationFactor(t *testing.T) {
	t.Parallel()
	c, taps := startTapped(t, harness.Options{Brokers: 4})
	c.CreateTopic(harness.NewTopic{Name: "three", Assignment: "0,3 2,1 3,0 1,2"})
	load := c.StartLoad("three")
	reassign := func(assignment harness.Assignment) {
		t.Helper()
		harness.Must(t, c.Controller().Reassign("three", assignment))
		awaitNoReassignments(t, c)
		load.AwaitProgress()
	}

	reassign("0,1 0,1 1,0 1,0")
	c.AwaitReplicas("three", "0,1", "0,1", "1,0", "1,0")
	c.AwaitStates("three", "0: 0,1", "0: 1,0", "1: 0,1", "1: 1,0")
	for index := range 4 {
		c.AwaitReplicaDirs("three", index, 0, 1)
	}
	for _, tap := range taps[2:] {
		harness.AwaitRequest(tap, "StopReplica with delete", func(req *kmsg.StopReplicaRequest) bool {
			return len(req.Topics) == 1 && req.Topics[0].Topic == "three" && req.Topics[0].PartitionStates[0].Delete
		})
	}
	wantError(t, "a write to the former leader", produceErr(c.Brokers[2], "three", 1, harness.AcksLeader, "refused"), kerr.NotLeaderForPartition)

	reassign("0,1,2 0,1,3 1,0,2 1,0,3")
	c.AwaitStates("three", "0: 0,1,2", "0: 1,0,3", "1: 0,1,2", "1: 1,0,3")

	reassign("2 3 0 1")
	c.AwaitStates("three", "2: 2", "3: 3", "0: 0", "1: 1")
	for index, holder := range []int32{2, 3, 0, 1} {
		c.AwaitReplicaDirs("three", index, holder)
	}
	load.Verify()
}

func TestAReassignmentZnodeIsCarriedOutAndRemoved(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3})
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "0,1"})
	load := c.StartLoad("orders")

	c.Znodes.Put("/admin/reassign_partitions", `{"version":1,"partitions":[{"topic":"orders","partition":0,"replicas":[2,1]}]}`)
	c.Znodes.AwaitGone("/admin/reassign_partitions")
	c.AwaitReplicas("orders", "2,1")
	c.AwaitStates("orders", "2: 1,2")
	c.AwaitReplicaDirs("orders", 0, 1, 2)
	load.Verify()
	c.AwaitIdentical("orders")
}

func TestAThrottledReassignmentCanBeListedCancelledAndFinishedByTheNextController(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3, Settings: []string{"replica.fetch.max.bytes=20000"}})
	source, target := c.Brokers[1], c.Brokers[2]
	c.CreateTopic(harness.NewTopic{Name: "moving", Assignment: "1"})
	harness.Must(t, source.AlterConfigs(harness.OfTopic("moving"),
		"leader.replication.throttled.replicas=0:1", "follower.replication.throttled.replicas=0:2"))
	// At this rate the copy would take over three minutes.
	const batches, batchBytes, rate = 200, 10000, "10000"
	for _, value := range numbered(batches, batchBytes) {
		source.Write("moving", harness.AcksLeader, value)
	}
	throttle := func(broker *harness.Broker, key string) {
		t.Helper()
		harness.Must(t, broker.AlterConfigs(harness.OfBroker(broker), key+"="+rate))
		broker.AwaitConfig(harness.OfBroker(broker), key, rate)
	}
	startSlowMove := func() {
		t.Helper()
		harness.Must(t, c.Controller().Reassign("moving", "2"))
		harness.Await(t, "the copy to begin", func() error {
			copied, _ := target.Batches("moving", 0) // it fails until the directory is there
			return harness.Same(len(copied) > 0, true)
		})
		harness.Consistently(t, "the copy is slow", observationTime, func() error {
			if copied, _ := target.Batches("moving", 0); len(copied) > batches/2 {
				return fmt.Errorf("%d of %d batches have arrived", len(copied), batches)
			}
			return harness.Same(c.Reassignments(), []string{"moving-0: 2,1 adding 2 removing 1"})
		})
	}

	throttle(source, "leader.replication.throttled.rate")
	startSlowMove()
	c.AwaitStates("moving", "1: 1")
	harness.Must(t, c.Controller().CancelReassignment("moving"))
	awaitNoReassignments(t, c)
	c.AwaitReplicas("moving", "1")
	c.AwaitReplicaDirs("moving", 0, source.ID)
	wantError(t, "cancelling again", c.Controller().CancelReassignment("moving"), kerr.NoReassignmentInProgress)

	harness.Must(t, source.AlterConfigs(harness.OfBroker(source), "leader.replication.throttled.rate"))
	throttle(target, "follower.replication.throttled.rate")
	startSlowMove()
	c.Brokers[0].Stop()
	harness.Equal(t, "what the next controller lists", c.Reassignments(), []string{"moving-0: 2,1 adding 2 removing 1"})

	harness.Must(t, target.AlterConfigs(harness.OfBroker(target), "follower.replication.throttled.rate"))
	c.AwaitStates("moving", "2: 2")
	c.AwaitReplicaDirs("moving", 0, target.ID)
	harness.Equal(t, "the end offsets", c.AwaitServing("moving"), []int64{batches})
}
