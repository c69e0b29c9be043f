package group

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/coordinator/memlog"
)

func TestAnEagerRebalanceAtEveryVersion(t *testing.T) {
	for version := range int16(10) {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			runScenario(t, func(f *fixture) {
				a, b := f.consumer("a"), f.consumer("b")
				a.version, b.version = version, version
				f.formStableGroup(a)
				f.expect(a.heartbeat(), "ok")

				newcomer := b.join()
				newcomer.expectParked()
				f.expectGroup("PreparingRebalance a b")
				f.expect(a.heartbeat(), "REBALANCE_IN_PROGRESS")
				f.expect(a.sync().now().ErrorCode, "REBALANCE_IN_PROGRESS")
				toLeader, toFollower := a.joined(a.join()), b.joined(newcomer)
				equal(f, "the leader", toFollower.LeaderID, a.id)
				equal(f, "members shown to the follower", len(toFollower.Members), 0)
				equal(f, "the newcomer's subscription", string(toLeader.Members[1].ProtocolMetadata), string(b.subscription()))
				f.expect(b.heartbeat(), "ok")

				follower := b.sync()
				follower.expectParked()
				f.expectAssigned(a.sync(a, b), "a@2")
				f.expectAssigned(follower, "b@2")
				f.expectGroup("Stable a b")

				f.expect(a.leave(), "ok")
				f.expect(a.leave(), "UNKNOWN_MEMBER_ID")
				resp := b.joined(b.join())
				equal(f, "the next leader", resp.LeaderID, b.id)
				f.expect(b.leave(), "ok")
				f.expectGroup("Empty")
			})
		})
	}
}

func TestACooperativeRebalanceTakesTwoRoundsAndAllowsCommits(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a, b := f.consumer("a"), f.consumer("b")
		a.protocols, b.protocols = []string{"cooperative-sticky"}, []string{"cooperative-sticky"}
		f.formStableGroup(a, b)
		// The follower has given a partition up, and says so in its metadata.
		b.topics = []string{"orders", "bills"}
		second := b.join()
		second.expectParked()
		a.commit("ok", "orders-0=5")
		a.joined(a.join())
		b.joined(second)
		a.commit("REBALANCE_IN_PROGRESS", "orders-0=6")
		f.expectAssigned(a.sync(a, b), "a@3")
		f.expectAssigned(b.sync(), "b@3")
	})
}

func TestJoinGroupErrors(t *testing.T) {
	runScenario(t, func(f *fixture) {
		refuse := func(want string, mutate func(*kmsg.JoinGroupRequest)) {
			f.Helper()
			c := f.consumer("x")
			req := c.joinRequest()
			mutate(req)
			resp := c.send(req)
			f.expect(resp.ErrorCode, want)
			equal(f, "the generation", resp.Generation, -1)
			equal(f, "the protocol", resp.Protocol, nil)
		}
		refuse("INVALID_GROUP_ID", func(r *kmsg.JoinGroupRequest) { r.Group = "" })
		refuse("INVALID_SESSION_TIMEOUT", func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 5999 })
		refuse("INVALID_SESSION_TIMEOUT", func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1800001 })
		refuse("UNKNOWN_MEMBER_ID", func(r *kmsg.JoinGroupRequest) { r.MemberID = "stranger" })
		f.expectGroup("Dead")
		refuse("INCONSISTENT_GROUP_PROTOCOL", func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "" })
		refuse("INCONSISTENT_GROUP_PROTOCOL", func(r *kmsg.JoinGroupRequest) { r.Protocols = nil })

		f.formStableGroup(f.consumer("a"))
		refuse("UNKNOWN_MEMBER_ID", func(r *kmsg.JoinGroupRequest) { r.MemberID = "stranger" })
		refuse("INCONSISTENT_GROUP_PROTOCOL", func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" })
		refuse("INCONSISTENT_GROUP_PROTOCOL", func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "sticky" })
		f.expectGroup("Stable a")

		f.Resigned(0)
		refuse("NOT_COORDINATOR", func(*kmsg.JoinGroupRequest) {})
	})
}

func TestRequestsMustFitTheGeneration(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a := f.consumer("a")
		f.expect(a.heartbeat(), "UNKNOWN_MEMBER_ID")
		f.expect(a.sync().now().ErrorCode, "UNKNOWN_MEMBER_ID")
		f.expect(a.leave(), "UNKNOWN_MEMBER_ID")
		f.formStableGroup(a)

		stale, confused := *a, *a
		stale.generation--
		f.expect(stale.heartbeat(), "ILLEGAL_GENERATION")
		f.expect(stale.sync().now().ErrorCode, "ILLEGAL_GENERATION")
		stale.commit("ILLEGAL_GENERATION", "orders-0=1")
		confused.protocol = "sticky"
		f.expect(confused.sync().now().ErrorCode, "INCONSISTENT_GROUP_PROTOCOL")

		nameless := kmsg.NewPtrSyncGroupRequest()
		nameless.Group, nameless.MemberID, nameless.Generation = "g", a.id, a.generation
		f.expect(overWire(f.SyncGroup, nameless, 5).ErrorCode, "INCONSISTENT_GROUP_PROTOCOL")
		f.expect(overWire(f.Heartbeat, kmsg.NewPtrHeartbeatRequest(), 4).ErrorCode, "INVALID_GROUP_ID")
	})
}

func TestMembersVoteAmongTheProtocolsThatAllOffer(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a, b, c := f.consumer("a"), f.consumer("b"), f.consumer("c")
		a.protocols = []string{"range", "range", "sticky"}
		b.protocols = []string{"custom", "sticky", "range"}
		c.protocols = []string{"custom", "sticky", "range"}
		f.joinAll(a, b, c)
		equal(f, "the protocol", a.protocol, "sticky")
	})
}

func TestRepeatingAJoinRebalancesOnlyForAStableLeader(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a, b := f.consumer("a"), f.consumer("b")
		f.joinAll(a, b)
		equal(f, "members shown again", len(a.joined(a.join()).Members), 2)
		f.expectAssigned(a.sync(a), "a@2")
		equal(f, "the generation", b.joined(b.join()).Generation, 2)
		f.expectAssigned(b.sync(), "") // the leader left it out

		first := a.join()
		f.expectGroup("PreparingRebalance a b")
		second := a.join()
		f.expect(first.now().ErrorCode, "REBALANCE_IN_PROGRESS")
		b.joined(b.join())
		equal(f, "the generation", a.joined(second).Generation, 3)
	})
}

func TestTheInitialDelayGrowsWhileMembersArrive(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a := f.consumer("a")
		first := a.join()
		f.advanceClock(2 * time.Second)
		f.consumer("b").join()
		f.advanceClock(4*time.Second - instant)
		first.expectParked()
		f.advanceClock(instant)
		resp := a.joined(first)
		equal(f, "the generation", resp.Generation, 1)
		equal(f, "its size", len(resp.Members), 2)
	}, "group.initial.rebalance.delay.ms=3000")
}

func TestTheInitialDelayEndsWithTheRebalanceTimeout(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a := f.consumer("a")
		first := a.join()
		for range 6 {
			first.expectParked()
			f.consumer("late").join()
			f.advanceClock(rebalanceTimeout / 6)
		}
		equal(f, "the size", len(a.joined(first).Members), 7)
	}, "group.initial.rebalance.delay.ms=25000")
}

func TestAMemberIsRemovedWhenItsSessionExpires(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a, b := f.consumer("a"), f.consumer("b")
		f.formStableGroup(a, b)
		f.heartbeatFor(time.Minute, a, b)
		b.commit("ok", "orders-0=1") // counts as a heartbeat
		f.heartbeatFor(sessionTimeout-instant, a)
		f.expectGroup("Stable a b")
		f.advanceClock(instant)
		f.expectGroup("PreparingRebalance a")
		f.expect(b.heartbeat(), "UNKNOWN_MEMBER_ID")
		f.advanceClock(sessionTimeout)
		f.expectGroup("Empty")
		f.failOver()
		f.expectGroup("Empty")
	})
}

func TestAMemberThatDoesNotRejoinIsRemovedAtTheRebalanceTimeout(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a, b := f.consumer("a"), f.consumer("b")
		f.formStableGroup(a, b)
		b.topics = nil
		waiting := b.join() // for much longer than its session
		f.heartbeatFor(rebalanceTimeout-instant, a)
		waiting.expectParked()
		f.advanceClock(instant)
		resp := b.joined(waiting)
		equal(f, "the leader", resp.LeaderID, b.id)
		f.expectGroup("CompletingRebalance b")
	})
}

func TestVersion0WaitsForItsSessionTimeout(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a, b := f.consumer("a"), f.consumer("b")
		a.version, b.version = 0, 0
		f.formStableGroup(a)
		waiting := b.join()
		f.heartbeatFor(sessionTimeout-instant, a)
		waiting.expectParked()
		f.advanceClock(instant)
		b.joined(waiting)
	})
}

func TestANewMemberWaitsFiveMinutesAtMost(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a, b := f.consumer("a"), f.consumer("b")
		f.formStableGroup(a)
		b.askForID()
		req := b.joinRequest()
		req.RebalanceTimeoutMillis = math.MaxInt32
		waiting := begin(f, func() *kmsg.JoinGroupResponse { return b.send(req) })
		f.heartbeatFor(newMemberJoinTimeout-instant, a)
		waiting.expectParked()
		f.advanceClock(instant)
		f.expect(waiting.now().ErrorCode, "UNKNOWN_MEMBER_ID")
	})
}

func TestAPendingMemberDelaysARebalanceForOneSession(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a, absent, leaver := f.consumer("a"), f.consumer("ghost"), f.consumer("quitter")
		f.formStableGroup(a)
		absent.askForID()
		f.expectGroup("Stable a")
		waiting := a.join()
		f.advanceClock(sessionTimeout - instant)
		waiting.expectParked()
		f.advanceClock(instant)
		a.joined(waiting)
		f.expect(absent.join().now().ErrorCode, "UNKNOWN_MEMBER_ID")

		f.expectAssigned(a.sync(a), "a@2")
		leaver.askForID()
		waiting = a.join()
		waiting.expectParked()
		f.expect(leaver.leave(), "ok")
		a.joined(waiting)
	})
}

func TestPendingMembersAreBounded(t *testing.T) {
	runScenario(t, func(f *fixture) {
		client := f.consumer("flood")
		for range maxPendingMembers {
			client.send(client.joinRequest())
		}
		f.expect(client.send(client.joinRequest()).ErrorCode, "COORDINATOR_LOAD_IN_PROGRESS")
		f.advanceClock(sessionTimeout)
		client.askForID()
	})
}

func TestMembersThatSendNoSyncAreRemoved(t *testing.T) {
	t.Run("the leader", func(t *testing.T) {
		runScenario(t, func(f *fixture) {
			a, b := f.consumer("a"), f.consumer("b")
			f.joinAll(a, b)
			waiting := b.sync()
			f.heartbeatFor(rebalanceTimeout-instant, a)
			waiting.expectParked()
			f.advanceClock(instant)
			f.expect(waiting.now().ErrorCode, "REBALANCE_IN_PROGRESS")
			f.expectGroup("PreparingRebalance b")
		})
	})
	t.Run("a follower", func(t *testing.T) {
		runScenario(t, func(f *fixture) {
			a, b := f.consumer("a"), f.consumer("b")
			f.joinAll(a, b)
			f.expectAssigned(a.sync(a, b), "a@2")
			f.heartbeatFor(rebalanceTimeout, a, b)
			f.expectGroup("PreparingRebalance a")
		})
	})
}

func TestGroupMaxSize(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a, b, c := f.consumer("a"), f.consumer("b"), f.consumer("c")
		f.formStableGroup(a, b, c)
		f.expect(f.consumer("d").join().now().ErrorCode, "GROUP_MAX_SIZE_REACHED")
		f.expectGroup("Stable a b c")

		f.settings = testSettings(t, "group.max.size=2")
		f.failOver()
		f.expect(a.heartbeat(), "REBALANCE_IN_PROGRESS")
		first, second := c.join(), b.join()
		f.expect(a.join().now().ErrorCode, "GROUP_MAX_SIZE_REACHED")
		c.joined(first)
		b.joined(second)
		f.expectGroup("CompletingRebalance b c")
	}, "group.max.size=3")
}

func TestNoAssignmentIsRevealedBeforeItIsCommitted(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a, b := f.consumer("a"), f.consumer("b")
		f.joinAll(a, b)
		f.log.Stall()
		first, follower := a.sync(a, b), b.sync()
		retry := a.sync(a) // would leave b with nothing
		f.expect(first.now().ErrorCode, "REBALANCE_IN_PROGRESS")
		follower.expectParked()
		f.expect(b.heartbeat(), "ok")
		equal(f, "the described assignment", len(f.describe("g").Members[0].MemberAssignment), 0)
		f.log.Resume()
		f.expectAssigned(retry, "a@2")
		f.expectAssigned(follower, "b@2")
		f.failOver()
		f.expectAssigned(b.sync(), "b@2")
	})
}

func TestAnAssignmentThatIsNotSavedStartsAnotherRebalance(t *testing.T) {
	for want, mutate := range map[string]func(*memlog.Log){
		"REBALANCE_IN_PROGRESS":     (*memlog.Log).Stall,
		"COORDINATOR_NOT_AVAILABLE": func(l *memlog.Log) { l.Fail(memlog.Faults{Append: kerr.NotEnoughReplicas}) },
		"UNKNOWN_SERVER_ERROR":      func(l *memlog.Log) { l.Fail(memlog.Faults{Append: kerr.MessageTooLarge}) },
	} {
		runScenario(t, func(f *fixture) {
			a, b := f.consumer("a"), f.consumer("b")
			f.joinAll(a, b)
			mutate(f.log)
			follower, leader := b.sync(), a.sync(a, b)
			f.advanceClock(5 * time.Second)
			f.expect(leader.now().ErrorCode, want)
			f.expect(follower.now().ErrorCode, want)
			f.expectGroup("PreparingRebalance a b")
		})
	}
}

func TestAnAssignmentThatCommitsAfterItsGenerationIsIgnored(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a, b := f.consumer("a"), f.consumer("b")
		f.joinAll(a)
		f.log.Stall()
		overtaken := a.sync(a)
		newcomer := b.join()
		f.expect(overtaken.now().ErrorCode, "REBALANCE_IN_PROGRESS")
		a.joined(a.join())
		b.joined(newcomer)
		waiting := b.sync()
		f.log.Resume()
		waiting.expectParked()
		f.expectGroup("CompletingRebalance a b")
	})
}

func TestAStableGroupSurvivesItsCoordinator(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a, b := f.consumer("a"), f.static("b")
		f.formStableGroup(a, b)
		f.advanceClock(sessionTimeout - instant)
		f.failOver()
		f.heartbeatFor(sessionTimeout-instant, a)
		f.expectAssigned(a.sync(), "a@2")
		described := f.describe("g").Members[1]
		if *described.InstanceID != "b" || described.ClientHost != "/127.0.0.1" || !bytes.Equal(described.ProtocolMetadata, b.subscription()) {
			f.Fatalf("the second member was loaded as %+v", described)
		}
		f.advanceClock(instant)
		f.expectGroup("PreparingRebalance a")
	})
}

func TestRequestsDuringAFailoverAndLoad(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a, b := f.consumer("a"), f.consumer("b")
		f.formStableGroup(a)
		parked := b.join()
		f.log.Stall()
		begin(f, func() string { return f.sendCommit(a.commitRequest("orders-0=1"), 9) })
		f.failOver()
		f.expect(parked.now().ErrorCode, "NOT_COORDINATOR")

		f.expect(a.heartbeat(), "ok")
		f.expect((<-a.sync().resp).ErrorCode, "REBALANCE_IN_PROGRESS")
		f.expect((<-b.join().resp).ErrorCode, "COORDINATOR_LOAD_IN_PROGRESS")
		f.expectOffsets("COORDINATOR_LOAD_IN_PROGRESS")
		f.expect(overWire(f.ListGroups, kmsg.NewPtrListGroupsRequest(), 5).ErrorCode, "COORDINATOR_LOAD_IN_PROGRESS")
		f.log.Resume()
		f.expectGroup("Stable a")
		f.expectOffsets("orders-0=1")
	})
}

func TestAMemberIDFitsOnTheWire(t *testing.T) {
	if id := newMemberID("client"); !strings.HasPrefix(id, "client-") || len(id) != len("client-")+36 {
		t.Errorf("the id is %q", id)
	}
	if id := newMemberID(strings.Repeat("€", math.MaxInt16/3) + "x"); len(id) > math.MaxInt16 || !utf8.ValidString(id) {
		t.Errorf("a long client id gives %d bytes, ending in %q", len(id), id[len(id)-45:])
	}
}
