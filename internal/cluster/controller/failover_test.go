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
	for name, stop := range map[string]func(*world, int32){"controlled": (*world).stop, "killed": func(w *world, id int32) { w.kill(id) }} {
		t.Run(name, func(t *testing.T) {
			story(t, 4, func(w *world) {
				w.create(assigned("test", "3,0,2,1 1,2,3,0 0,3,1,2 2,1,0,3"))
				w.expect("test", "3:3,0,2,1 1:1,2,3,0 0:0,3,1,2 2:2,1,0,3")
				stop(w, 3)
				w.expect("test", "0:0,2,1 1:1,2,0 0:0,1,2 2:2,1,0")
				stop(w, 2)
				w.expect("test", "0:0,1 1:1,0 0:0,1 1:1,0")
				w.start(3)
				w.expect("test", "0:0,1 1:1,0 0:0,1 1:1,0") // not before it has caught up
				w.catchUp()
				w.expect("test", "0:0,1,3 1:1,0,3 0:0,1,3 1:1,0,3")
				w.start(2)
				w.catchUp()
				w.wait(time.Minute)
				w.expect("test", "0:0,1,3,2 1:1,0,3,2 0:0,1,3,2 1:1,0,3,2")
				stop(w, 1)
				w.expect("test", "0:0,3,2 2:0,3,2 0:0,3,2 2:0,3,2")
			})
		})
	}
}

func TestWalkthroughLeavesKafkasZnodesAndSendsItsRoles(t *testing.T) {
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
	story(t, 3, func(w *world) {
		rejoin := func(ids ...int32) func() { return func() { w.start(ids...); w.catchUp() } }
		stop := func(id int32) func() { return func() { w.stop(id) } }
		actions := map[string]func(){
			"03-stop-broker-2": stop(2), "04-start-brokers-2-3": rejoin(2, 3), "06-stop-broker-3": stop(3), "07-stop-broker-2-too": stop(2),
			"08-start-broker-3": rejoin(3), "10-start-broker-2": rejoin(2), "11-stop-broker-1": stop(1), "12-start-broker-1": rejoin(1),
			"09-unclean-election":   func() { w.elect(uncleanElection, partition("fragile", 0)) },
			"13-preferred-election": func() { w.elect(preferredElection) },
		}
		for _, step := range steps {
			before := maps.Clone(w.brokers)
			for at, data := range step.Znodes {
				if path.Dir(at) == znode.TopicsPath {
					w.put(at, data)
				}
			}
			if act := actions[step.Step]; act != nil {
				act()
			}
			for at, data := range step.Znodes {
				w.equal(step.Step+": "+at, string(w.node(at).Data), data)
			}
			for _, frame := range step.Frames {
				b := w.brokers[frame.To]
				if b == nil {
					b = before[frame.To]
				}
				w.expectHeard(b, step.Step, frame.Hex)
			}
		}
	})
}

// expectHeard fails unless b was given every role in one of Kafka's frames.
func (w *world) expectHeard(b *scriptedBroker, step, frame string) {
	_, req, err := protocol.DecodeRequest(must(hex.DecodeString(frame))[4:])
	w.check(err)
	for _, t := range req.(*kmsg.LeaderAndISRRequest).TopicStates {
		for _, want := range t.PartitionStates {
			heard := b.heard[partition(t.Topic, int(want.Partition))]
			if !slices.ContainsFunc(heard, func(got role) bool { return fmt.Sprint(got) == fmt.Sprint(want) }) {
				w.Errorf("%s: Kafka gave broker %d the role %v for %s; we gave it %v", step, b.id, want, t.Topic, heard)
			}
		}
	}
}

func TestBounceBetweenTwoReadsIsNoticed(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "1,2 2,1 1,0"))
		former := w.brokers[1].epoch
		stale := w.proposal(3, partition("t", 0), 1)
		w.bounce(1)
		w.expect("t", "2:2 2:2 0:0")
		w.equal("the former life's proposal", w.propose(stale), "STALE_BROKER_EPOCH")
		w.equal("the former life's shutdown", outcome(w.shutDown(1, former).ErrorCode), "STALE_BROKER_EPOCH")
		w.equal("a stranger's shutdown", outcome(w.shutDown(9, -1).ErrorCode), "BROKER_NOT_AVAILABLE")
		w.catchUp()
		w.expect("t", "2:2,1 2:2,1 0:0,1")
	})
}

func TestLastInSyncReplicaLeadsAgainButNeverSilently(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "1,2"))
		w.create(assigned("single", "1"))
		w.kill(2, 1)
		w.expect("t", "-1:1")
		w.expectLogged("WARN", "log=state-change", "no leader", "t-0")
		w.equal("offline partitions", w.controller().Stats().OfflinePartitions, 2)
		w.start(2)
		w.expect("t", "-1:1")
		w.start(1)
		w.expect("t", "1:1")
		w.expectLogged("WARN", "last in-sync replica", "count=1", "t-0")
		w.bounce(1)
		state, _ := w.state(partition("t", 0))
		w.equal("the leader epoch after a bounce", state.LeaderEpoch, 4)
		w.equal("the stats", w.controller().Stats(), Stats{Active: true, Epoch: 1, LastReplicaElections: 2})
	})
}

func TestLeaderStaysInTheISRWhenAllMembersGoAtOnce(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "2,1"))
		heal := w.faults.Disconnect(w.brokers[0].session.ID())
		w.kill(2, 1)
		heal()
		w.settle()
		w.expect("t", "-1:2")
	})
}

func TestControlledShutdownKeepsWhatNobodyCanTake(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "1,2 1,0 0,1"))
		w.create(assigned("single", "1"))
		w.kill(2)
		resp := w.shutDown(1, w.brokers[1].epoch)
		w.equal("what remains", resp.PartitionsRemaining, []kmsg.ControlledShutdownResponsePartitionsRemaining{{Topic: "t"}})
		w.expect("t", "1:1 0:0 0:0")
		w.equal("replicas still running", len(w.brokers[1].roles), 2)
		w.equal("rejoining while it stops", w.propose(w.proposal(3, partition("t", 1), 0, 1)), "INELIGIBLE_REPLICA")

		w.start(2)
		w.catchUp()
		w.create(counted("new", 2, 2))
		w.expectReplicas("new", "2,0 0,2")
		w.equal("what remains now", len(w.shutDown(1, w.brokers[1].epoch).PartitionsRemaining), 0)
		w.expect("t", "2:2 0:0 0:0")
		w.expect("single", "1:1")
		w.kill(1)
	})
}

// strand leaves the topics with a live replica on broker 2 that is out of sync.
func (w *world) strand(topics ...kmsg.CreateTopicsRequestTopic) {
	for _, t := range topics {
		w.create(t)
	}
	w.kill(2, 1)
	w.start(2)
}

func TestUncleanElectionOnlyWhenEnabled(t *testing.T) {
	const key = "unclean.leader.election.enable"
	story(t, 3, func(w *world) {
		w.strand(assigned("on", "1,2", key+"=true"), assigned("off", "1,2", key+"=false"), assigned("later", "1,2"), assigned("default", "1,2"))
		w.expect("on", "2:2")
		w.expect("later", "-1:1")
		w.expectLogged("WARN", "unclean election", "on-0")

		at := znode.TopicConfigPath("later")
		w.write(znode.Set(at, znode.EncodeConfig(map[string]string{key: "True"}), znode.AnyVersion), znode.NotifyConfigChange(at))
		w.expect("later", "2:2")
		w.expect("default", "-1:1")

		configtest.SetBroker(w, w.controller().settings, key+"=true")
		w.settle()
		w.expect("default", "2:2")
		w.expect("off", "-1:1")

		w.equal("ElectLeaders", w.elect(uncleanElection, partition("off", 0), partition("on", 0)), "[NONE ELECTION_NOT_NEEDED]")
		w.equal("unclean elections", w.controller().Stats().UncleanElections, 4)
		w.kill(2)
		w.equal("with no replica alive", w.elect(uncleanElection, partition("on", 0)), "[ELIGIBLE_LEADERS_NOT_AVAILABLE]")
	})
}

func TestLeaderRecoversAfterAnUncleanElection(t *testing.T) {
	tp := partition("t", 0)
	for version, want := range map[string]bool{"3.1": false, "3.2": true} {
		story(t, 3, func(w *world) {
			w.strand(assigned("t", "1,2"))
			w.elect(uncleanElection)
			w.equal("recovering", w.brokers[2].roles[tp].LeaderRecoveryState == 1, want)
			w.start(1)
			early := w.proposal(1, tp, 2, 1)
			early.Topics[0].Partitions[0].LeaderRecoveryState = 1
			w.equal("growing while it recovers", w.propose(early), "INVALID_REQUEST")
			w.equal("recovered", w.propose(w.proposal(1, tp, 2)), none)
			state, _ := w.state(tp)
			w.equal("still recovering", state.Recovering, false)
		}, "inter.broker.protocol.version="+version)
	}
}

func (w *world) displace() {
	w.create(assigned("t", "1,2 1,0 2,1"))
	w.kill(1)
	w.start(1)
}

func TestPreferredElectionByRequestAndByZnode(t *testing.T) {
	story(t, 3, func(w *world) {
		w.displace()
		w.equal("out of sync", w.elect(preferredElection, partition("t", 0)), "[PREFERRED_LEADER_NOT_AVAILABLE]")
		w.catchUp()
		w.equal("outcomes", w.elect(preferredElection, partition("t", 0), partition("t", 2), partition("t", 3)),
			"[NONE ELECTION_NOT_NEEDED UNKNOWN_TOPIC_OR_PARTITION]")
		w.put(znode.PreferredElectionPath, `{"version":1,"partitions":[{"topic":"t","partition":1},{"topic":"gone","partition":0}]}`)
		w.expect("t", "1:2,1 1:0,1 2:2,1")
		w.equal("the request remains", w.node(znode.PreferredElectionPath).Exists, false)
		w.equal("for all, none being needed", w.elect(preferredElection), "[]")
		resp := w.controller().ElectLeaders(w.Context(), &kmsg.ElectLeadersRequest{Version: 2, ElectionType: 7})
		w.equal("an unknown kind", outcome(resp.ErrorCode), "INVALID_REQUEST")
	})
}

func TestAutomaticRebalancing(t *testing.T) {
	for setting, want := range map[string]string{
		"auto.leader.rebalance.enable=true":          "1:2,1 1:0,1 2:2,1",
		"auto.leader.rebalance.enable=false":         "2:2,1 0:0,1 2:2,1",
		"leader.imbalance.per.broker.percentage=100": "2:2,1 0:0,1 2:2,1",
	} {
		story(t, 3, func(w *world) {
			w.displace()
			w.catchUp()
			w.wait(299 * time.Second)
			w.expect("t", "2:2,1 0:0,1 2:2,1")
			w.wait(2 * time.Second)
			w.expect("t", want)
		}, setting)
	}
}

func TestAlterPartitionInEveryVersion(t *testing.T) {
	tp := partition("t", 0)
	for version := range int16(4) {
		story(t, 4, func(w *world) {
			w.create(assigned("t", "0,1,2"))
			shrink := w.proposal(version, tp, 0, 2)
			want := kmsg.AlterPartitionResponseTopicPartition{ISR: []int32{0, 2}, PartitionEpoch: 1}
			w.equal("a shrink", w.controller().AlterPartition(w.Context(), shrink).Topics[0].Partitions[0], want)
			w.equal("its retry", w.controller().AlterPartition(w.Context(), shrink).Topics[0].Partitions[0], want)
			w.kill(1)
			ineligible := map[bool]string{true: "INELIGIBLE_REPLICA", false: "OPERATION_NOT_ATTEMPTED"}[version >= 2]
			w.equal("adding a dead broker", w.propose(w.proposal(version, tp, 0, 2, 1)), ineligible)
			w.equal("adding one without a replica", w.propose(w.proposal(version, tp, 0, 2, 3)), ineligible)
			w.expect("t", "0:0,2")
		})
	}
}

func TestRefusedProposalsChangeNothing(t *testing.T) {
	type proposed = kmsg.AlterPartitionRequestTopicPartition
	story(t, 3, func(w *world) {
		w.create(assigned("t", "0,1,2"))
		w.kill(2)
		before := w.tree()
		for _, c := range []struct {
			want  string
			spoil func(*kmsg.AlterPartitionRequest, *proposed)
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
			{"INVALID_REQUEST", func(r *kmsg.AlterPartitionRequest, _ *proposed) { r.BrokerID, r.BrokerEpoch = 1, w.brokers[1].epoch }},
			{"INVALID_UPDATE_VERSION", func(r *kmsg.AlterPartitionRequest, p *proposed) {
				r.BrokerID, r.BrokerEpoch = 1, w.brokers[1].epoch
				p.PartitionEpoch--
			}},
			{"INELIGIBLE_REPLICA", func(_ *kmsg.AlterPartitionRequest, p *proposed) { p.NewISR = []int32{9} }},
			{"UNKNOWN_TOPIC_ID", func(r *kmsg.AlterPartitionRequest, _ *proposed) { r.Topics[0].TopicID = topic.NewID() }},
			{"STALE_BROKER_EPOCH", func(r *kmsg.AlterPartitionRequest, _ *proposed) { r.BrokerEpoch++ }},
			{"STALE_BROKER_EPOCH", func(r *kmsg.AlterPartitionRequest, _ *proposed) { r.BrokerID = 2 }},
		} {
			req := w.proposal(2, partition("t", 0), 0)
			c.spoil(req, &req.Topics[0].Partitions[0])
			w.equal(fmt.Sprint(req), w.propose(req), c.want)
		}
		w.equal("the znodes", w.tree(), before)
	})
}

func TestDelayedExpansionCannotAdmitAReplicasNextLife(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "1,2"))
		w.bounce(2)
		expansion := w.proposal(3, partition("t", 0), 1, 2)
		joiner := &expansion.Topics[0].Partitions[0].NewEpochISR[1]
		joiner.BrokerEpoch = w.brokers[2].epoch
		w.bounce(2)
		w.equal("the delayed expansion", w.propose(expansion), "INELIGIBLE_REPLICA")
		joiner.BrokerEpoch = w.brokers[2].epoch
		w.equal("one for its present life", w.propose(expansion), none)
	})
}

func TestFullLeaderHandsOver(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("t", "1,2,0"))
		handOver := func(version int16, isr ...int32) string {
			req := w.proposal(version, partition("t", 0), isr...)
			req.Topics[0].Partitions[0].UnknownTags.Set(ibp.HandOverTag, nil)
			return w.propose(req)
		}
		w.equal("the first", handOver(3, 1, 2, 0), "NEW_LEADER_ELECTED")
		w.expect("t", "2:2,0")
		w.equal("the second", handOver(0, 2, 0), "FENCED_LEADER_EPOCH")
		w.equal("the last", handOver(3, 0), none)
		w.expect("t", "0:0")
	})
}

func (w *world) setBadDisk(id int32, topicName string) {
	b := w.brokers[id]
	b.with(func() { b.badDisk = topicName })
	w.write(znode.CreateSequential(znode.LogDirEventPrefix, znode.EncodeLogDirEvent(id)))
}

func TestFailedLogDirectoryTakesOnlyItsReplicasOffline(t *testing.T) {
	story(t, 3, func(w *world) {
		w.create(assigned("hit", "1,2 2,1 1,0"))
		w.create(assigned("spared", "1,2"))
		w.setBadDisk(1, "hit")
		w.expect("hit", "2:2 2:2 0:0")
		w.expect("spared", "1:1,2")
		w.equal("notifications left", w.children(znode.LogDirEventsPath), "[]")
		w.equal("rejoining", w.propose(w.proposal(3, partition("hit", 0), 2, 1)), "INELIGIBLE_REPLICA")
		w.checkAgreement()

		w.setBadDisk(1, "")
		w.catchUp()
		w.expect("hit", "2:2,1 2:2,1 0:0,1")
	})
}

func TestStorageErrorOnCreationMovesLeadership(t *testing.T) {
	story(t, 3, func(w *world) {
		w.setBadDisk(1, "t")
		w.create(assigned("t", "1,2"))
		w.expect("t", "2:2")
		w.expectLogged("WARN", "KAFKA_STORAGE_ERROR", "to_broker=1")
	})
}

func TestISRWrittenByAnOldBrokerIsPassedOn(t *testing.T) {
	story(t, 3, func(w *world) {
		tp := partition("t", 0)
		w.create(assigned("t", "1,2"))
		w.put(znode.PartitionStatePath(tp), `{"controller_epoch":1,"leader":1,"version":1,"leader_epoch":0,"isr":[1]}`)
		w.write(
			znode.Create(znode.ISRChangesPath+"/isr_change_0000000000", []byte("junk")),
			znode.Create(znode.ISRChangesPath+"/isr_change_0000000001", []byte(`{"version":1,"partitions":[{"topic":"t","partition":0},{"topic":"../x","partition":0}]}`)))
		w.equal("the ISR that broker 2 knows", w.brokers[2].metadata[tp].ISR, "[1]")
		w.equal("notifications left", w.children(znode.ISRChangesPath), "[]")
		w.expectLogged("ERROR", "isr_change_0000000000")
	})
}
