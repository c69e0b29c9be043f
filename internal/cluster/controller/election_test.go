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

// expectOneController also compares the office's znodes.
func (w *world) expectOneController(epoch int32) {
	w.Helper()
	var active []int32
	for id, b := range w.brokers {
		if b.Stats().Active {
			active = append(active, id)
		}
	}
	w.equal("the controllers", active, []int32{must(znode.DecodeController(w.node(znode.ControllerPath).Data))})
	w.equal("the stored epoch", string(w.node(znode.ControllerEpochPath).Data), epoch)
	w.equal("the controller's epoch", w.controller().Stats().Epoch, epoch)
}

func TestFirstBrokerLeadsAndTheOthersCompeteWhenItGoes(t *testing.T) {
	story(t, 3, func(w *world) {
		w.equal("/controller", string(w.node(znode.ControllerPath).Data), `{"version":1,"brokerid":0,"timestamp":"946684800000"}`)
		w.equal("/feature", string(w.node(znode.FeaturePath).Data), `{"features":{},"version":2,"status":1}`)
		w.expectOneController(1)
		w.create(assigned("t", "0,1,2 1,0,2"))
		w.kill(0)
		w.expectOneController(2)
		w.expect("t", "1:1,2 1:1,2")
		state, _ := w.state(partition("t", 0))
		w.equal("the state", state, znode.PartitionState{ControllerEpoch: 2, Leader: 1, LeaderEpoch: 1, ISR: []int32{1, 2}})
	})
}

func TestBounceBetweenTwoControllersIsNoticed(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "0,1 1,0 0,2"))
		w.kill(2)
		heal := w.faults.Disconnect(w.brokers[1].session.ID())
		w.kill(0)
		w.start(0)
		heal()
		w.expect("t", "1:1 1:1 0:0")
		w.expectLogged("WARN", "last in-sync replica", "t-2")
	})
}

func TestFeatureNodeFollowsTheProtocol(t *testing.T) {
	story(t, 0, func(w *world) {
		w.put(znode.FeaturePath, `{"features":{},"version":1,"status":0}`)
		w.start(0)
		w.equal("/feature", string(w.node(znode.FeaturePath).Data), `{"features":{},"version":1,"status":1}`)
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
			story(t, 3, func(w *world) {
				w.create(assigned("t", "2,1"))
				w.write(op)
				w.kill(2)
				w.expect("t", "1:1")
				w.expectLogged("WARN", "resigned", "broker=0")
				w.expectOneController(w.controller().Stats().Epoch)
			})
		})
	}
}

func TestAnotherControllerIsLeftAloneUntilItGoes(t *testing.T) {
	story(t, 0, func(w *world) {
		java := must(w.store.Connect(w.Context()))
		must(java.Multi(w.Context(), znode.Create(znode.ControllerEpochPath, []byte("24")),
			znode.CreateEphemeral(znode.ControllerPath, []byte(`{"version":2,"brokerid":7,"timestamp":"1","kraftControllerEpoch":-1}`))))
		w.start(0)
		w.wait(time.Minute)
		c, ctx := w.brokers[0], w.Context()
		for i, code := range []int16{
			c.CreateTopics(ctx, &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{counted("t", 1, 1)}}).Topics[0].ErrorCode,
			c.CreatePartitions(ctx, &kmsg.CreatePartitionsRequest{Topics: make([]kmsg.CreatePartitionsRequestTopic, 1)}).Topics[0].ErrorCode,
			c.DeleteTopics(ctx, &kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}}).Topics[0].ErrorCode,
			c.ElectLeaders(ctx, &kmsg.ElectLeadersRequest{Topics: []kmsg.ElectLeadersRequestTopic{{Partitions: []int32{0}}}}).Topics[0].Partitions[0].ErrorCode,
			c.ElectLeaders(ctx, &kmsg.ElectLeadersRequest{Version: 1}).ErrorCode,
			c.AlterPartitionAssignments(ctx, &kmsg.AlterPartitionAssignmentsRequest{}).ErrorCode,
			c.ListPartitionReassignments(ctx, &kmsg.ListPartitionReassignmentsRequest{}).ErrorCode,
			c.AlterPartition(ctx, &kmsg.AlterPartitionRequest{}).ErrorCode,
			c.AllocateProducerIDs(ctx, &kmsg.AllocateProducerIDsRequest{}).ErrorCode,
		} {
			w.equal(fmt.Sprint("request ", i), outcome(code), "NOT_CONTROLLER")
		}
		w.equal("a shutdown", outcome(c.ControlledShutdown(ctx, &kmsg.ControlledShutdownRequest{}).ErrorCode), "STALE_CONTROLLER_EPOCH")
		java.Close()
		w.settle()
		w.expectOneController(25)
	})
}

func TestUnreadableEpochIsReportedAndNeverGuessed(t *testing.T) {
	story(t, 0, func(w *world) {
		w.put(znode.ControllerEpochPath, "many")
		w.start(0)
		w.expectLogged("ERROR", znode.ControllerEpochPath, "many")
		w.equal("elected", w.brokers[0].Stats().Active, false)
		w.put(znode.ControllerEpochPath, "8")
		w.wait(retryDelay)
		w.expectOneController(9)
	})
}

func TestDeposedControllerWritesAndAnnouncesNothing(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "2,1"))
		// Broker 0 stalls in the middle of a write, and misses being deposed.
		old, resume := w.brokers[0].session.ID(), make(chan struct{})
		w.faults.Intercept(func(session int64, _ []znode.Op) memstore.Fault {
			if session == old {
				<-resume
			}
			return memstore.Fault{}
		})
		answer := make(chan string)
		go func() { answer <- outcome(w.tryCreate(assigned("late", "1")).ErrorCode) }()
		w.settle()
		w.write(znode.Set(znode.ControllerEpochPath, []byte("2"), znode.AnyVersion))
		close(resume)
		w.equal("the answer", <-answer, "NOT_CONTROLLER")
		w.settle()
		w.equal("the topics", w.children(znode.TopicsPath), "[t]")
		w.equal("roles given for it", len(w.brokers[1].heard[partition("late", 0)]), 0)
		w.expectOneController(3)
	})
}

func TestControllerPausedPastItsSessionResigns(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "0,1,2"))
		paused := w.brokers[0]
		heal := w.faults.Disconnect(paused.session.ID())
		began := time.Now()
		w.equal("a request while ZooKeeper is away", w.propose(w.proposal(3, partition("t", 0), 0)), "REQUEST_TIMED_OUT")
		w.equal("its wait", time.Since(began), minDecisionTime)
		w.faults.Expire(paused.session.ID())
		heal()
		w.settle()
		w.equal("still active", paused.Stats().Active, false)
		w.expect("t", "1:1,2")
		w.kill(0)
	})
}

func TestControllerLearnsFromABrokerThatItWasReplaced(t *testing.T) {
	story(t, 2, func(w *world) {
		b := w.brokers[1]
		b.with(func() { b.controllerEpoch = 2 })
		// The epoch moves on just after the controller's last write, so only broker 1 can tell it.
		resume := b.stall()
		w.create(counted("u", 1, 1))
		w.write(znode.Set(znode.ControllerEpochPath, []byte("2"), znode.AnyVersion))
		resume()
		w.wait(time.Second)
		w.expectOneController(3)
	})
}

func TestEveryWriteIsFencedAndBatched(t *testing.T) {
	story(t, 3, func(w *world) {
		var multis atomic.Int32
		fence := znode.Check(znode.ControllerEpochPath, w.node(znode.ControllerEpochPath).Stat.Version)
		w.faults.Intercept(func(_ int64, ops []znode.Op) memstore.Fault {
			if multis.Add(1); fmt.Sprint(ops[0]) != fmt.Sprint(fence) || len(ops) > opsPerMulti+1 {
				w.Errorf("a write of %d operations starts with %v", len(ops), ops[0])
			}
			return memstore.Fault{}
		})
		defer w.faults.Intercept(nil)
		before := w.brokers[1].requests
		w.create(counted("t", 300, 3))
		w.equal("writes to create", multis.Swap(0), 1+6)
		w.stop(2)
		w.equal("writes to shut down", multis.Swap(0), 3)
		w.equal("requests to a broker", w.brokers[1].requests-before, 2+2+1)
		w.reassign("t", "1,0")
		w.equal("deleting", w.delete("t"), none)
	})
}

func TestLostWritesAndLostAnswersDoNoHarm(t *testing.T) {
	story(t, 0, func(w *world) {
		var writes atomic.Uint32
		w.faults.Intercept(func(_ int64, ops []znode.Op) memstore.Fault {
			if !slices.ContainsFunc(ops, func(op znode.Op) bool { return op.Path == znode.ControllerEpochPath }) {
				return memstore.Fault{}
			}
			return []memstore.Fault{{}, {LoseResponse: true}, {}, {}, {Err: znode.ErrUnknownOutcome}, {LoseResponse: true}, {LoseResponse: true}}[writes.Add(1)%7]
		})
		w.start(0, 1, 2)
		w.create(assigned("t", "2,1 1,2"))
		w.stop(2)
		w.start(2)
		w.catchUp()
		_, version := w.state(partition("t", 0))
		w.equal("the partition epoch", version, 2)
		w.reassign("t", "0,1")
		w.catchUp()
		w.expectReplicas("t", "0,1 1,2")
		for i := range 3 {
			w.equal("a block of producer ids", w.allocate(1, w.brokers[1].epoch), fmt.Sprint("NONE ", i*1000, " 1000"))
		}
		w.equal("deleting", w.delete("t"), none)
		w.equal("the topics", w.children(znode.TopicsPath), "[]")
	})
}

func TestConflictingWriteIsDecidedAgain(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "0,1,2 2,0,1"))
		w.put(znode.PartitionStatePath(partition("t", 1)), `{"controller_epoch":1,"leader":2,"version":1,"leader_epoch":0,"isr":[2,1]}`)
		w.bounce(2)
		w.expect("t", "0:0,1 1:1")
		w.expectOneController(1)
	})
}

func (w *world) allocate(id int32, epoch int64) string {
	resp := w.controller().AllocateProducerIDs(w.Context(), &kmsg.AllocateProducerIDsRequest{BrokerID: id, BrokerEpoch: epoch})
	return fmt.Sprint(outcome(resp.ErrorCode), " ", resp.ProducerIDStart, " ", resp.ProducerIDLen)
}

func TestProducerIDBlocksNeverOverlap(t *testing.T) {
	story(t, 3, func(w *world) {
		epoch := w.brokers[2].epoch
		w.equal("the first block", w.allocate(2, epoch), "NONE 0 1000")
		w.equal("the znode", string(w.node(znode.ProducerIDBlockPath).Data), `{"version":1,"broker":2,"block_start":"0","block_end":"999"}`)
		w.put(znode.ProducerIDBlockPath, `{"version":1,"broker":1,"block_start":"1000","block_end":"1999"}`)
		w.kill(0)
		w.equal("after a broker took one itself", w.allocate(2, epoch), "NONE 2000 1000")
		w.equal("for a former life", w.allocate(2, epoch-1), "STALE_BROKER_EPOCH 0 0")
		w.equal("for a stranger", w.allocate(9, 1), "BROKER_ID_NOT_REGISTERED 0 0")
		w.put(znode.ProducerIDBlockPath, "junk")
		w.equal("from a garbled znode", w.allocate(2, epoch), "UNKNOWN_SERVER_ERROR 0 0")
		w.expectLogged("ERROR", znode.ProducerIDBlockPath)
	})
}

func TestStalledBrokerHoldsNobodyUpAndMissesNothing(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("doomed", "0,1"))
		resume := w.brokers[2].stall()
		began, before := time.Now(), w.brokers[2].requests
		for i := range 20 {
			w.create(assigned(fmt.Sprint("t", i), "0,2"))
		}
		w.equal("deleting", w.delete("doomed"), none)
		w.create(assigned("doomed", "2"))
		w.equal("the time for all of it", time.Since(began), 2*time.Second)
		resume()
		w.equal("requests that bring it up to date", w.brokers[2].requests-before, 2+3)
	})
}

func TestUnreachableBrokerIsToldWhenItCanBe(t *testing.T) {
	story(t, 3, func(w *world) {
		heal := w.net.Refuse("broker0", "broker2")
		w.net.Cut("broker0", "broker2")
		began := time.Now()
		w.create(assigned("t", "2,1"))
		w.equal("the wait for it", time.Since(began), 0*time.Second)
		w.wait(time.Minute)
		w.expectLogged("WARN", "cannot deliver", "to_broker=2")
		heal()
	})
}

func TestChangedRegistrationIsPassedOn(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "2,1"))
		before := w.brokers[1].requests
		w.put(znode.BrokerPath(2), string(znode.Registration{Rack: "b", Endpoints: []endpoint.Endpoint{{Listener: "PLAINTEXT", Host: "broker2", Port: 9092}}}.Encode()))
		w.equal("requests", w.brokers[1].requests-before, 1)
		w.put(znode.BrokerPath(2), "junk")
		w.put(znode.BrokerIDsPath+"/two", "junk")
		w.expectLogged("ERROR", "path=/brokers/ids/2")
		w.expectLogged("ERROR", "path=/brokers/ids/two")
		w.expect("t", "2:2,1")
	})
}

func TestControllerThatCannotWriteMakesWay(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "2,1"))
		failing := w.brokers[0].session.ID()
		w.faults.Intercept(func(session int64, ops []znode.Op) memstore.Fault {
			if session == failing && ops[0].Kind == znode.OpCheck {
				return memstore.Fault{Err: errors.New("not authorized")}
			}
			return memstore.Fault{}
		})
		w.kill(2)
		w.wait(5 * time.Second)
		w.expectLogged("ERROR", "broker=0", "not authorized")
		w.equal("the controller", w.controller().id, 1)
		w.expect("t", "1:1")
	})
}
