package controller

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/endpoint"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// expectOneController also checks /controller and /controller_epoch.
func (tc *testCluster) expectOneController(epoch int32) {
	tc.Helper()
	var active []int32
	for id, b := range tc.brokers {
		if b.Stats().Active {
			active = append(active, id)
		}
	}
	tc.equal("the controllers", active, []int32{must(znode.DecodeController(tc.node(znode.ControllerPath).Data))})
	tc.equal("the stored epoch", string(tc.node(znode.ControllerEpochPath).Data), epoch)
	tc.equal("the controller's epoch", tc.controller().Stats().Epoch, epoch)
}

func TestControllerFailover(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.equal("/controller", string(tc.node(znode.ControllerPath).Data), `{"version":1,"brokerid":0,"timestamp":"946684800000"}`)
		tc.equal("/feature", string(tc.node(znode.FeaturePath).Data), `{"features":{},"version":2,"status":1}`)
		tc.expectOneController(1)
		tc.create(topicWithAssignment("t", "0,1,2 1,0,2"))
		tc.kill(0)
		tc.expectOneController(2)
		tc.expect("t", "1:1,2 1:1,2")
		state, _ := tc.state(partition("t", 0))
		tc.equal("the state", state, znode.PartitionState{ControllerEpoch: 2, Leader: 1, LeaderEpoch: 1, ISR: []int32{1, 2}})
	})
}

func TestBounceBetweenTwoControllersIsNoticed(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "0,1 1,0 0,2"))
		tc.kill(2)
		heal := tc.faults.Disconnect(tc.brokers[1].session.ID())
		tc.kill(0)
		tc.start(0)
		heal()
		tc.expect("t", "1:1 1:1 0:0")
		tc.expectLogged("WARN", "last in-sync replica", "t-2")
	})
}

func TestFeatureNodeFollowsTheProtocol(t *testing.T) {
	runScenario(t, 0, func(tc *testCluster) {
		tc.put(znode.FeaturePath, `{"features":{},"version":1,"status":0}`)
		tc.start(0)
		tc.equal("/feature", string(tc.node(znode.FeaturePath).Data), `{"features":{},"version":1,"status":1}`)
	}, "inter.broker.protocol.version=2.8")
}

func TestControllerResignsWhenItsZnodesAreTamperedWith(t *testing.T) {
	for name, op := range map[string]znode.Op{
		"deleted":         znode.Delete(znode.ControllerPath, znode.AnyVersion),
		"overwritten":     znode.Set(znode.ControllerPath, znode.EncodeController(2, 0), znode.AnyVersion),
		"garbled":         znode.Set(znode.ControllerPath, []byte("junk"), znode.AnyVersion),
		"epoch rewritten": znode.Set(znode.ControllerEpochPath, []byte("1"), znode.AnyVersion),
	} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, 3, func(tc *testCluster) {
				tc.create(topicWithAssignment("t", "2,1"))
				tc.write(op)
				tc.kill(2)
				tc.expect("t", "1:1")
				tc.expectLogged("WARN", "resigned", "broker=0")
				tc.expectOneController(tc.controller().Stats().Epoch)
			})
		})
	}
}

func TestAnotherControllerIsLeftAloneUntilItGoes(t *testing.T) {
	runScenario(t, 0, func(tc *testCluster) {
		java := must(tc.store.Connect(tc.Context()))
		must(java.Multi(tc.Context(), znode.Create(znode.ControllerEpochPath, []byte("24")),
			znode.CreateEphemeral(znode.ControllerPath, []byte(`{"version":2,"brokerid":7,"timestamp":"1","kraftControllerEpoch":-1}`))))
		tc.start(0)
		tc.advanceClock(time.Minute)
		c, ctx := tc.brokers[0], tc.Context()
		for i, code := range []int16{
			c.CreateTopics(ctx, &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topicWithCounts("t", 1, 1)}}).Topics[0].ErrorCode,
			c.CreatePartitions(ctx, &kmsg.CreatePartitionsRequest{Topics: make([]kmsg.CreatePartitionsRequestTopic, 1)}).Topics[0].ErrorCode,
			c.DeleteTopics(ctx, &kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}}).Topics[0].ErrorCode,
			c.ElectLeaders(ctx, &kmsg.ElectLeadersRequest{Topics: []kmsg.ElectLeadersRequestTopic{{Partitions: []int32{0}}}}).Topics[0].Partitions[0].ErrorCode,
			c.ElectLeaders(ctx, &kmsg.ElectLeadersRequest{Version: 1}).ErrorCode,
			c.AlterPartitionAssignments(ctx, &kmsg.AlterPartitionAssignmentsRequest{}).ErrorCode,
			c.ListPartitionReassignments(ctx, &kmsg.ListPartitionReassignmentsRequest{}).ErrorCode,
			c.AlterPartition(ctx, &kmsg.AlterPartitionRequest{}).ErrorCode,
			c.AllocateProducerIDs(ctx, &kmsg.AllocateProducerIDsRequest{}).ErrorCode,
		} {
			tc.equal(fmt.Sprint("request ", i), codeName(code), "NOT_CONTROLLER")
		}
		tc.equal("a shutdown", codeName(c.ControlledShutdown(ctx, &kmsg.ControlledShutdownRequest{}).ErrorCode), "STALE_CONTROLLER_EPOCH")
		java.Close()
		tc.waitIdle()
		tc.expectOneController(25)
	})
}

func TestUnreadableEpochIsReportedAndNeverGuessed(t *testing.T) {
	runScenario(t, 0, func(tc *testCluster) {
		tc.put(znode.ControllerEpochPath, "many")
		tc.start(0)
		tc.expectLogged("ERROR", znode.ControllerEpochPath, "many")
		tc.equal("elected", tc.brokers[0].Stats().Active, false)
		tc.put(znode.ControllerEpochPath, "8")
		tc.advanceClock(retryDelay)
		tc.expectOneController(9)
	})
}

func TestFencedControllerWritesAndSendsNothing(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "2,1"))
		// Broker 0 stalls in the middle of a write, while the controller epoch changes.
		old, resume := tc.brokers[0].session.ID(), make(chan struct{})
		tc.faults.Intercept(func(session int64, _ []znode.Op) memstore.Fault {
			if session == old {
				<-resume
			}
			return memstore.Fault{}
		})
		answer := make(chan string)
		go func() { answer <- codeName(tc.tryCreate(topicWithAssignment("late", "1")).ErrorCode) }()
		tc.waitIdle()
		tc.write(znode.Set(znode.ControllerEpochPath, []byte("2"), znode.AnyVersion))
		close(resume)
		tc.equal("the answer", <-answer, "NOT_CONTROLLER")
		tc.waitIdle()
		tc.equal("the topics", tc.children(znode.TopicsPath), "[t]")
		tc.equal("LeaderAndIsr sent for it", len(tc.brokers[1].received[partition("late", 0)]), 0)
		tc.expectOneController(3)
	})
}

func TestControllerPausedPastItsSessionResigns(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "0,1,2"))
		paused := tc.brokers[0]
		heal := tc.faults.Disconnect(paused.session.ID())
		began := time.Now()
		tc.equal("a request while ZooKeeper is away", tc.propose(tc.proposal(3, partition("t", 0), 0)), "REQUEST_TIMED_OUT")
		tc.equal("its wait", time.Since(began), minDecisionTime)
		tc.faults.Expire(paused.session.ID())
		heal()
		tc.waitIdle()
		tc.equal("still active", paused.Stats().Active, false)
		tc.expect("t", "1:1,2")
		tc.kill(0)
	})
}

func TestControllerLearnsFromABrokerThatItWasReplaced(t *testing.T) {
	runScenario(t, 2, func(tc *testCluster) {
		b := tc.brokers[1]
		b.with(func() { b.controllerEpoch = 2 })
		// The epoch moves on just after the controller's last write, so only broker 1 can tell it.
		resume := b.stall()
		tc.create(topicWithCounts("u", 1, 1))
		tc.write(znode.Set(znode.ControllerEpochPath, []byte("2"), znode.AnyVersion))
		resume()
		tc.advanceClock(time.Second)
		tc.expectOneController(3)
	})
}

func TestEveryWriteIsFencedAndBatched(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		var multis atomic.Int32
		fence := znode.Check(znode.ControllerEpochPath, tc.node(znode.ControllerEpochPath).Stat.Version)
		tc.faults.Intercept(func(_ int64, ops []znode.Op) memstore.Fault {
			if multis.Add(1); fmt.Sprint(ops[0]) != fmt.Sprint(fence) || len(ops) > opsPerMulti+1 {
				tc.Errorf("a write of %d operations starts with %v", len(ops), ops[0])
			}
			return memstore.Fault{}
		})
		defer tc.faults.Intercept(nil)
		before := tc.brokers[1].requests
		tc.create(topicWithCounts("t", 300, 3))
		tc.equal("writes to create", multis.Swap(0), 1+6)
		tc.stop(2)
		tc.equal("writes to shut down", multis.Swap(0), 3)
		tc.equal("requests to a broker", tc.brokers[1].requests-before, 2+2+1)
		tc.reassign("t", "1,0")
		tc.equal("deleting", tc.delete("t"), none)
	})
}

func TestWritesWithUnknownOutcomeApplyOnce(t *testing.T) {
	runScenario(t, 0, func(tc *testCluster) {
		var writes atomic.Uint32
		tc.faults.Intercept(func(_ int64, ops []znode.Op) memstore.Fault {
			if !slices.ContainsFunc(ops, func(op znode.Op) bool { return op.Path == znode.ControllerEpochPath }) {
				return memstore.Fault{}
			}
			return []memstore.Fault{{}, {LoseResponse: true}, {}, {}, {Err: znode.ErrUnknownOutcome}, {LoseResponse: true}, {LoseResponse: true}}[writes.Add(1)%7]
		})
		tc.start(0, 1, 2)
		tc.create(topicWithAssignment("t", "2,1 1,2"))
		tc.stop(2)
		tc.start(2)
		tc.catchUp()
		_, version := tc.state(partition("t", 0))
		tc.equal("the partition epoch", version, 2)
		tc.reassign("t", "0,1")
		tc.catchUp()
		tc.expectReplicas("t", "0,1 1,2")
		for i := range 3 {
			tc.equal("a block of producer ids", tc.allocate(1, tc.brokers[1].epoch), fmt.Sprint("NONE ", i*1000, " 1000"))
		}
		tc.equal("deleting", tc.delete("t"), none)
		tc.equal("the topics", tc.children(znode.TopicsPath), "[]")
	})
}

func TestConflictingWriteIsDecidedAgain(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "0,1,2 2,0,1"))
		tc.put(znode.PartitionStatePath(partition("t", 1)), `{"controller_epoch":1,"leader":2,"version":1,"leader_epoch":0,"isr":[2,1]}`)
		tc.bounce(2)
		tc.expect("t", "0:0,1 1:1")
		tc.expectOneController(1)
	})
}

func (tc *testCluster) allocate(id int32, epoch int64) string {
	resp := tc.controller().AllocateProducerIDs(tc.Context(), &kmsg.AllocateProducerIDsRequest{BrokerID: id, BrokerEpoch: epoch})
	return fmt.Sprint(codeName(resp.ErrorCode), " ", resp.ProducerIDStart, " ", resp.ProducerIDLen)
}

func TestProducerIDBlocksNeverOverlap(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		epoch := tc.brokers[2].epoch
		tc.equal("the first block", tc.allocate(2, epoch), "NONE 0 1000")
		tc.equal("the znode", string(tc.node(znode.ProducerIDBlockPath).Data), `{"version":1,"broker":2,"block_start":"0","block_end":"999"}`)
		tc.put(znode.ProducerIDBlockPath, `{"version":1,"broker":1,"block_start":"1000","block_end":"1999"}`)
		tc.kill(0)
		tc.equal("after a broker took one itself", tc.allocate(2, epoch), "NONE 2000 1000")
		tc.equal("for a stale broker epoch", tc.allocate(2, epoch-1), "STALE_BROKER_EPOCH 0 0")
		tc.equal("for an unknown broker", tc.allocate(9, 1), "BROKER_ID_NOT_REGISTERED 0 0")
		tc.put(znode.ProducerIDBlockPath, "junk")
		tc.equal("from a garbled znode", tc.allocate(2, epoch), "UNKNOWN_SERVER_ERROR 0 0")
		tc.expectLogged("ERROR", znode.ProducerIDBlockPath)
	})
}

func TestStalledBrokerDelaysNoOtherAndMissesNothing(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("recreated", "0,1"))
		resume := tc.brokers[2].stall()
		began, before := time.Now(), tc.brokers[2].requests
		for i := range 20 {
			tc.create(topicWithAssignment(fmt.Sprint("t", i), "0,2"))
		}
		tc.equal("deleting", tc.delete("recreated"), none)
		tc.create(topicWithAssignment("recreated", "2"))
		tc.equal("the time for all of it", time.Since(began), 2*time.Second)
		resume()
		tc.equal("requests that bring it up to date", tc.brokers[2].requests-before, 2+3)
	})
}

func TestRequestsToUnreachableBrokerAreRetried(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		heal := tc.net.Refuse("broker0", "broker2")
		tc.net.Cut("broker0", "broker2")
		began := time.Now()
		tc.create(topicWithAssignment("t", "2,1"))
		tc.equal("the wait for it", time.Since(began), 0*time.Second)
		tc.advanceClock(time.Minute)
		tc.expectLogged("WARN", "cannot deliver", "to_broker=2")
		heal()
	})
}

func TestChangedRegistrationIsPassedOn(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "2,1"))
		before := tc.brokers[1].requests
		tc.put(znode.BrokerPath(2), string(znode.Registration{Rack: "b", Endpoints: []endpoint.Endpoint{{Listener: "PLAINTEXT", Host: "broker2", Port: 9092}}}.Encode()))
		tc.equal("requests", tc.brokers[1].requests-before, 1)
		tc.put(znode.BrokerPath(2), "junk")
		tc.put(znode.BrokerIDsPath+"/two", "junk")
		tc.expectLogged("ERROR", "path=/brokers/ids/2")
		tc.expectLogged("ERROR", "path=/brokers/ids/two")
		tc.expect("t", "2:2,1")
	})
}

func TestControllerThatCannotWriteResigns(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "2,1"))
		failing := tc.brokers[0].session.ID()
		tc.faults.Intercept(func(session int64, ops []znode.Op) memstore.Fault {
			if session == failing && ops[0].Kind == znode.OpCheck {
				return memstore.Fault{Err: errors.New("not authorized")}
			}
			return memstore.Fault{}
		})
		tc.kill(2)
		tc.advanceClock(5 * time.Second)
		tc.expectLogged("ERROR", "broker=0", "not authorized")
		tc.equal("the controller", tc.controller().id, 1)
		tc.expect("t", "1:1")
	})
}
