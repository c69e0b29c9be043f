package controller

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config/configtest"
	"github.com/klamm-mq/klamm/internal/kafka/ibp"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
	"github.com/klamm-mq/klamm/protocol"
)

func TestFailoverTable(t *testing.T) {
	for name, stop := range map[string]func(*testCluster, int32){"controlled": (*testCluster).stop, "killed": func(tc *testCluster, id int32) { tc.kill(id) }} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, 4, func(tc *testCluster) {
				tc.create(topicWithAssignment("test", "3,0,2,1 1,2,3,0 0,3,1,2 2,1,0,3"))
				tc.expect("test", "3:3,0,2,1 1:1,2,3,0 0:0,3,1,2 2:2,1,0,3")
				stop(tc, 3)
				tc.expect("test", "0:0,2,1 1:1,2,0 0:0,1,2 2:2,1,0")
				stop(tc, 2)
				tc.expect("test", "0:0,1 1:1,0 0:0,1 1:1,0")
				tc.start(3)
				tc.expect("test", "0:0,1 1:1,0 0:0,1 1:1,0") // not before it has caught up
				tc.catchUp()
				tc.expect("test", "0:0,1,3 1:1,0,3 0:0,1,3 1:1,0,3")
				tc.start(2)
				tc.catchUp()
				tc.advanceClock(time.Minute)
				tc.expect("test", "0:0,1,3,2 1:1,0,3,2 0:0,1,3,2 1:1,0,3,2")
				stop(tc, 1)
				tc.expect("test", "0:0,3,2 2:0,3,2 0:0,3,2 2:0,3,2")
			})
		})
	}
}

func TestWalkthroughMatchesKafkasZnodesAndLeaderAndISR(t *testing.T) {
	var steps []struct {
		Step   string
		Znodes map[string]string
		Frames []struct {
			To  int32
			Hex string
		}
	}
	if err := json.Unmarshal(must(os.ReadFile("testdata/walkthrough.json")), &steps); err != nil {
		t.Fatal(err)
	}
	runScenario(t, 3, func(tc *testCluster) {
		rejoin := func(ids ...int32) func() { return func() { tc.start(ids...); tc.catchUp() } }
		stop := func(id int32) func() { return func() { tc.stop(id) } }
		actions := map[string]func(){
			"03-stop-broker-2": stop(2), "04-start-brokers-2-3": rejoin(2, 3), "06-stop-broker-3": stop(3), "07-stop-broker-2-too": stop(2),
			"08-start-broker-3": rejoin(3), "10-start-broker-2": rejoin(2), "11-stop-broker-1": stop(1), "12-start-broker-1": rejoin(1),
			"09-unclean-election":   func() { tc.elect(uncleanElection, partition("fragile", 0)) },
			"13-preferred-election": func() { tc.elect(preferredElection) },
		}
		for _, step := range steps {
			before := maps.Clone(tc.brokers)
			for at, data := range step.Znodes {
				if path.Dir(at) == znode.TopicsPath {
					tc.put(at, data)
				}
			}
			if act := actions[step.Step]; act != nil {
				act()
			}
			for at, data := range step.Znodes {
				tc.equal(step.Step+": "+at, string(tc.node(at).Data), data)
			}
			for _, frame := range step.Frames {
				b := tc.brokers[frame.To]
				if b == nil {
					b = before[frame.To]
				}
				tc.expectLeaderAndISR(b, step.Step, frame.Hex)
			}
		}
	})
}

// expectLeaderAndISR fails unless b was sent every partition state in one of Kafka's frames.
func (tc *testCluster) expectLeaderAndISR(b *scriptedBroker, step, frame string) {
	_, req, err := protocol.DecodeRequest(must(hex.DecodeString(frame))[4:])
	tc.check(err)
	for _, t := range req.(*kmsg.LeaderAndISRRequest).TopicStates {
		for _, want := range t.PartitionStates {
			received := b.received[partition(t.Topic, int(want.Partition))]
			if !slices.ContainsFunc(received, func(got role) bool { return fmt.Sprint(got) == fmt.Sprint(want) }) {
				tc.Errorf("%s: Kafka gave broker %d the role %v for %s; we gave it %v", step, b.id, want, t.Topic, received)
			}
		}
	}
}

func TestBounceBetweenTwoReadsIsNoticed(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "1,2 2,1 1,0"))
		former := tc.brokers[1].epoch
		stale := tc.proposal(3, partition("t", 0), 1)
		tc.bounce(1)
		tc.expect("t", "2:2 2:2 0:0")
		tc.equal("a proposal from before the restart", tc.propose(stale), "STALE_BROKER_EPOCH")
		tc.equal("a shutdown from before the restart", codeName(tc.controlledShutdown(1, former).ErrorCode), "STALE_BROKER_EPOCH")
		tc.equal("an unknown broker's shutdown", codeName(tc.controlledShutdown(9, -1).ErrorCode), "BROKER_NOT_AVAILABLE")
		tc.catchUp()
		tc.expect("t", "2:2,1 2:2,1 0:0,1")
	})
}

func TestLastISRMemberIsElectedWithAWarning(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "1,2"))
		tc.create(topicWithAssignment("single", "1"))
		tc.kill(2, 1)
		tc.expect("t", "-1:1")
		tc.expectLogged("WARN", "log=state-change", "no leader", "t-0")
		tc.equal("offline partitions", tc.controller().Stats().OfflinePartitions, 2)
		tc.start(2)
		tc.expect("t", "-1:1")
		tc.start(1)
		tc.expect("t", "1:1")
		tc.expectLogged("WARN", "last in-sync replica", "count=1", "t-0")
		tc.bounce(1)
		state, _ := tc.state(partition("t", 0))
		tc.equal("the leader epoch after a bounce", state.LeaderEpoch, 4)
		tc.equal("the stats", tc.controller().Stats(), Stats{Active: true, Epoch: 1, LastReplicaElections: 2})
	})
}

func TestLeaderStaysInTheISRWhenAllMembersGoAtOnce(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "2,1"))
		heal := tc.faults.Disconnect(tc.brokers[0].session.ID())
		tc.kill(2, 1)
		heal()
		tc.waitIdle()
		tc.expect("t", "-1:2")
	})
}

func TestControlledShutdownKeepsLeaderWithoutOtherISRMember(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "1,2 1,0 0,1"))
		tc.create(topicWithAssignment("single", "1"))
		tc.kill(2)
		resp := tc.controlledShutdown(1, tc.brokers[1].epoch)
		tc.equal("what remains", resp.PartitionsRemaining, []kmsg.ControlledShutdownResponsePartitionsRemaining{{Topic: "t"}})
		tc.expect("t", "1:1 0:0 0:0")
		tc.equal("replicas still running", len(tc.brokers[1].roles), 2)
		tc.equal("rejoining while it stops", tc.propose(tc.proposal(3, partition("t", 1), 0, 1)), "INELIGIBLE_REPLICA")

		tc.start(2)
		tc.catchUp()
		tc.create(topicWithCounts("new", 2, 2))
		tc.expectReplicas("new", "2,0 0,2")
		tc.equal("what remains now", len(tc.controlledShutdown(1, tc.brokers[1].epoch).PartitionsRemaining), 0)
		tc.expect("t", "2:2 0:0 0:0")
		tc.expect("single", "1:1")
		tc.kill(1)
	})
}

// leaveOnlyOutOfSyncReplica leaves the topics with a live replica on broker 2 that is out of sync.
func (tc *testCluster) leaveOnlyOutOfSyncReplica(topics ...kmsg.CreateTopicsRequestTopic) {
	for _, t := range topics {
		tc.create(t)
	}
	tc.kill(2, 1)
	tc.start(2)
}

func TestUncleanElectionOnlyWhenEnabled(t *testing.T) {
	const key = "unclean.leader.election.enable"
	runScenario(t, 3, func(tc *testCluster) {
		tc.leaveOnlyOutOfSyncReplica(topicWithAssignment("on", "1,2", key+"=true"), topicWithAssignment("off", "1,2", key+"=false"), topicWithAssignment("later", "1,2"), topicWithAssignment("default", "1,2"))
		tc.expect("on", "2:2")
		tc.expect("later", "-1:1")
		tc.expectLogged("WARN", "unclean leader election", "on-0")

		at := znode.TopicConfigPath("later")
		tc.write(znode.Set(at, znode.EncodeConfig(map[string]string{key: "True"}), znode.AnyVersion), znode.NotifyConfigChange(at))
		tc.expect("later", "2:2")
		tc.expect("default", "-1:1")

		configtest.SetBroker(tc, tc.controller().settings, key+"=true")
		tc.waitIdle()
		tc.expect("default", "2:2")
		tc.expect("off", "-1:1")

		tc.equal("ElectLeaders", tc.elect(uncleanElection, partition("off", 0), partition("on", 0)), "[NONE ELECTION_NOT_NEEDED]")
		tc.equal("unclean elections", tc.controller().Stats().UncleanElections, 4)
		tc.kill(2)
		tc.equal("with no replica alive", tc.elect(uncleanElection, partition("on", 0)), "[ELIGIBLE_LEADERS_NOT_AVAILABLE]")
	})
}

func TestLeaderRecoversAfterAnUncleanElection(t *testing.T) {
	tp := partition("t", 0)
	for version, want := range map[string]bool{"3.1": false, "3.2": true} {
		runScenario(t, 3, func(tc *testCluster) {
			tc.leaveOnlyOutOfSyncReplica(topicWithAssignment("t", "1,2"))
			tc.elect(uncleanElection)
			tc.equal("recovering", tc.brokers[2].roles[tp].LeaderRecoveryState == 1, want)
			tc.start(1)
			early := tc.proposal(1, tp, 2, 1)
			early.Topics[0].Partitions[0].LeaderRecoveryState = 1
			tc.equal("growing while it recovers", tc.propose(early), "INVALID_REQUEST")
			tc.equal("recovered", tc.propose(tc.proposal(1, tp, 2)), none)
			state, _ := tc.state(tp)
			tc.equal("still recovering", state.Recovering, false)
		}, "inter.broker.protocol.version="+version)
	}
}

func (tc *testCluster) movePreferredLeaders() {
	tc.create(topicWithAssignment("t", "1,2 1,0 2,1"))
	tc.kill(1)
	tc.start(1)
}

func TestPreferredElectionByRequestAndByZnode(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.movePreferredLeaders()
		tc.equal("out of sync", tc.elect(preferredElection, partition("t", 0)), "[PREFERRED_LEADER_NOT_AVAILABLE]")
		tc.catchUp()
		tc.equal("outcomes", tc.elect(preferredElection, partition("t", 0), partition("t", 2), partition("t", 3)),
			"[NONE ELECTION_NOT_NEEDED UNKNOWN_TOPIC_OR_PARTITION]")
		tc.put(znode.PreferredElectionPath, `{"version":1,"partitions":[{"topic":"t","partition":1},{"topic":"gone","partition":0}]}`)
		tc.expect("t", "1:2,1 1:0,1 2:2,1")
		tc.equal("the request remains", tc.node(znode.PreferredElectionPath).Exists, false)
		tc.equal("for all, none being needed", tc.elect(preferredElection), "[]")
		resp := tc.controller().ElectLeaders(tc.Context(), &kmsg.ElectLeadersRequest{Version: 2, ElectionType: 7})
		tc.equal("an unknown kind", codeName(resp.ErrorCode), "INVALID_REQUEST")
	})
}

func TestAutoLeaderRebalance(t *testing.T) {
	for setting, want := range map[string]string{
		"auto.leader.rebalance.enable=true":          "1:2,1 1:0,1 2:2,1",
		"auto.leader.rebalance.enable=false":         "2:2,1 0:0,1 2:2,1",
		"leader.imbalance.per.broker.percentage=100": "2:2,1 0:0,1 2:2,1",
	} {
		runScenario(t, 3, func(tc *testCluster) {
			tc.movePreferredLeaders()
			tc.catchUp()
			tc.advanceClock(299 * time.Second)
			tc.expect("t", "2:2,1 0:0,1 2:2,1")
			tc.advanceClock(2 * time.Second)
			tc.expect("t", want)
		}, setting)
	}
}

func TestAlterPartitionInEveryVersion(t *testing.T) {
	tp := partition("t", 0)
	for version := range int16(4) {
		runScenario(t, 4, func(tc *testCluster) {
			tc.create(topicWithAssignment("t", "0,1,2"))
			shrink := tc.proposal(version, tp, 0, 2)
			want := kmsg.AlterPartitionResponseTopicPartition{ISR: []int32{0, 2}, PartitionEpoch: 1}
			tc.equal("a shrink", tc.controller().AlterPartition(tc.Context(), shrink).Topics[0].Partitions[0], want)
			tc.equal("its retry", tc.controller().AlterPartition(tc.Context(), shrink).Topics[0].Partitions[0], want)
			tc.kill(1)
			ineligible := map[bool]string{true: "INELIGIBLE_REPLICA", false: "OPERATION_NOT_ATTEMPTED"}[version >= 2]
			tc.equal("adding a dead broker", tc.propose(tc.proposal(version, tp, 0, 2, 1)), ineligible)
			tc.equal("adding one without a replica", tc.propose(tc.proposal(version, tp, 0, 2, 3)), ineligible)
			tc.expect("t", "0:0,2")
		})
	}
}

func TestRefusedProposalsChangeNothing(t *testing.T) {
	type proposed = kmsg.AlterPartitionRequestTopicPartition
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "0,1,2"))
		tc.kill(2)
		before := tc.tree()
		for _, c := range []struct {
			want   string
			mutate func(*kmsg.AlterPartitionRequest, *proposed)
		}{
			{"FENCED_LEADER_EPOCH", func(_ *kmsg.AlterPartitionRequest, p *proposed) { p.LeaderEpoch-- }},
			{"NOT_CONTROLLER", func(_ *kmsg.AlterPartitionRequest, p *proposed) { p.LeaderEpoch++ }},
			{"NOT_CONTROLLER", func(_ *kmsg.AlterPartitionRequest, p *proposed) { p.PartitionEpoch++ }},
			{"INVALID_UPDATE_VERSION", func(_ *kmsg.AlterPartitionRequest, p *proposed) { p.PartitionEpoch-- }},
			{"UNKNOWN_TOPIC_OR_PARTITION", func(_ *kmsg.AlterPartitionRequest, p *proposed) { p.Partition = -1 }},
			{"INVALID_REQUEST", func(_ *kmsg.AlterPartitionRequest, p *proposed) { p.NewISR = nil }},
			{"INVALID_REQUEST", func(_ *kmsg.AlterPartitionRequest, p *proposed) { p.NewISR = []int32{1} }},
			{"INVALID_REQUEST", func(_ *kmsg.AlterPartitionRequest, p *proposed) { p.NewISR = []int32{0, 0} }},
			{"INVALID_REQUEST", func(_ *kmsg.AlterPartitionRequest, p *proposed) { p.LeaderRecoveryState = 1 }},
			{"INVALID_REQUEST", func(_ *kmsg.AlterPartitionRequest, p *proposed) { p.LeaderRecoveryState = 9 }},
			{"INVALID_REQUEST", func(r *kmsg.AlterPartitionRequest, _ *proposed) { r.BrokerID, r.BrokerEpoch = 1, tc.brokers[1].epoch }},
			{"INVALID_UPDATE_VERSION", func(r *kmsg.AlterPartitionRequest, p *proposed) {
				r.BrokerID, r.BrokerEpoch = 1, tc.brokers[1].epoch
				p.PartitionEpoch--
			}},
			{"INELIGIBLE_REPLICA", func(_ *kmsg.AlterPartitionRequest, p *proposed) { p.NewISR = []int32{9} }},
			{"UNKNOWN_TOPIC_ID", func(r *kmsg.AlterPartitionRequest, _ *proposed) { r.Topics[0].TopicID = topic.NewID() }},
			{"STALE_BROKER_EPOCH", func(r *kmsg.AlterPartitionRequest, _ *proposed) { r.BrokerEpoch++ }},
			{"STALE_BROKER_EPOCH", func(r *kmsg.AlterPartitionRequest, _ *proposed) { r.BrokerID = 2 }},
		} {
			req := tc.proposal(2, partition("t", 0), 0)
			c.mutate(req, &req.Topics[0].Partitions[0])
			tc.equal(fmt.Sprint(req), tc.propose(req), c.want)
		}
		tc.equal("the znodes", tc.tree(), before)
	})
}

func TestISRExpansionWithStaleBrokerEpochIsRejected(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "1,2"))
		tc.bounce(2)
		expansion := tc.proposal(3, partition("t", 0), 1, 2)
		joiner := &expansion.Topics[0].Partitions[0].NewEpochISR[1]
		joiner.BrokerEpoch = tc.brokers[2].epoch
		tc.bounce(2)
		tc.equal("the delayed expansion", tc.propose(expansion), "INELIGIBLE_REPLICA")
		joiner.BrokerEpoch = tc.brokers[2].epoch
		tc.equal("one with its current broker epoch", tc.propose(expansion), none)
	})
}

func TestLeaderWithFullDiskHandsOver(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "1,2,0"))
		handOver := func(version int16, isr ...int32) string {
			req := tc.proposal(version, partition("t", 0), isr...)
			req.Topics[0].Partitions[0].UnknownTags.Set(ibp.HandOverTag, nil)
			return tc.propose(req)
		}
		tc.equal("the first", handOver(3, 1, 2, 0), "NEW_LEADER_ELECTED")
		tc.expect("t", "2:2,0")
		tc.equal("the second", handOver(0, 2, 0), "FENCED_LEADER_EPOCH")
		tc.equal("the last", handOver(3, 0), none)
		tc.expect("t", "0:0")
	})
}

func (tc *testCluster) setBadDisk(id int32, topicName string) {
	b := tc.brokers[id]
	b.with(func() { b.badDisk = topicName })
	tc.write(znode.CreateSequential(znode.LogDirEventPrefix, znode.EncodeLogDirEvent(id)))
}

func TestFailedLogDirectoryTakesOnlyItsReplicasOffline(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("hit", "1,2 2,1 1,0"))
		tc.create(topicWithAssignment("spared", "1,2"))
		tc.setBadDisk(1, "hit")
		tc.expect("hit", "2:2 2:2 0:0")
		tc.expect("spared", "1:1,2")
		tc.equal("notifications left", tc.children(znode.LogDirEventsPath), "[]")
		tc.equal("rejoining", tc.propose(tc.proposal(3, partition("hit", 0), 2, 1)), "INELIGIBLE_REPLICA")
		tc.checkAgreement()

		tc.setBadDisk(1, "")
		tc.catchUp()
		tc.expect("hit", "2:2,1 2:2,1 0:0,1")
	})
}

func TestStorageErrorOnCreationMovesLeadership(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.setBadDisk(1, "t")
		tc.create(topicWithAssignment("t", "1,2"))
		tc.expect("t", "2:2")
		tc.expectLogged("WARN", "KAFKA_STORAGE_ERROR", "to_broker=1")
	})
}

func TestISRWrittenByAnOldBrokerIsPassedOn(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tp := partition("t", 0)
		tc.create(topicWithAssignment("t", "1,2"))
		tc.put(znode.PartitionStatePath(tp), `{"controller_epoch":1,"leader":1,"version":1,"leader_epoch":0,"isr":[1]}`)
		tc.write(
			znode.Create(znode.ISRChangesPath+"/isr_change_0000000000", []byte("junk")),
			znode.Create(znode.ISRChangesPath+"/isr_change_0000000001", []byte(`{"version":1,"partitions":[{"topic":"t","partition":0},{"topic":"../x","partition":0}]}`)))
		tc.equal("the ISR that broker 2 knows", tc.brokers[2].metadata[tp].ISR, "[1]")
		tc.equal("notifications left", tc.children(znode.ISRChangesPath), "[]")
		tc.expectLogged("ERROR", "isr_change_0000000000")
	})
}
