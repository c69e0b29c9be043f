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
			story(t, func(w *world) {
				a, b := w.consumer("a"), w.consumer("b")
				a.version, b.version = version, version
				w.form(a)
				w.expect(a.heartbeat(), "ok")

				newcomer := b.join()
				newcomer.expectParked()
				w.expectGroup("PreparingRebalance a b")
				w.expect(a.heartbeat(), "REBALANCE_IN_PROGRESS")
				w.expect(a.sync().now().ErrorCode, "REBALANCE_IN_PROGRESS")
				toLeader, toFollower := a.joined(a.join()), b.joined(newcomer)
				equal(w, "the leader", toFollower.LeaderID, a.id)
				equal(w, "members shown to the follower", len(toFollower.Members), 0)
				equal(w, "the newcomer's subscription", string(toLeader.Members[1].ProtocolMetadata), string(b.subscription()))
				w.expect(b.heartbeat(), "ok")

				follower := b.sync()
				follower.expectParked()
				w.expectAssigned(a.sync(a, b), "a@2")
				w.expectAssigned(follower, "b@2")
				w.expectGroup("Stable a b")

				w.expect(a.leave(), "ok")
				w.expect(a.leave(), "UNKNOWN_MEMBER_ID")
				resp := b.joined(b.join())
				equal(w, "the next leader", resp.LeaderID, b.id)
				w.expect(b.leave(), "ok")
				w.expectGroup("Empty")
			})
		})
	}
}

func TestACooperativeRebalanceTakesTwoRoundsAndAllowsCommits(t *testing.T) {
	story(t, func(w *world) {
		a, b := w.consumer("a"), w.consumer("b")
		a.protocols, b.protocols = []string{"cooperative-sticky"}, []string{"cooperative-sticky"}
		w.form(a, b)
		// The follower has given a partition up, and says so in its metadata.
		b.topics = []string{"orders", "bills"}
		second := b.join()
		second.expectParked()
		a.commit("ok", "orders-0=5")
		a.joined(a.join())
		b.joined(second)
		a.commit("REBALANCE_IN_PROGRESS", "orders-0=6")
		w.expectAssigned(a.sync(a, b), "a@3")
		w.expectAssigned(b.sync(), "b@3")
	})
}

func TestJoinGroupRefusals(t *testing.T) {
	story(t, func(w *world) {
		refuse := func(want string, spoil func(*kmsg.JoinGroupRequest)) {
			w.Helper()
			c := w.consumer("x")
			req := c.joinRequest()
			spoil(req)
			resp := c.send(req)
			w.expect(resp.ErrorCode, want)
			equal(w, "the generation", resp.Generation, -1)
			equal(w, "the protocol", resp.Protocol, nil)
		}
		refuse("INVALID_GROUP_ID", func(r *kmsg.JoinGroupRequest) { r.Group = "" })
		refuse("INVALID_SESSION_TIMEOUT", func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 5999 })
		refuse("INVALID_SESSION_TIMEOUT", func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1800001 })
		refuse("UNKNOWN_MEMBER_ID", func(r *kmsg.JoinGroupRequest) { r.MemberID = "stranger" })
		w.expectGroup("Dead")
		refuse("INCONSISTENT_GROUP_PROTOCOL", func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "" })
		refuse("INCONSISTENT_GROUP_PROTOCOL", func(r *kmsg.JoinGroupRequest) { r.Protocols = nil })

		w.form(w.consumer("a"))
		refuse("UNKNOWN_MEMBER_ID", func(r *kmsg.JoinGroupRequest) { r.MemberID = "stranger" })
		refuse("INCONSISTENT_GROUP_PROTOCOL", func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" })
		refuse("INCONSISTENT_GROUP_PROTOCOL", func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "sticky" })
		w.expectGroup("Stable a")

		w.Resigned(0)
		refuse("NOT_COORDINATOR", func(*kmsg.JoinGroupRequest) {})
	})
}

func TestRequestsMustFitTheGeneration(t *testing.T) {
	story(t, func(w *world) {
		a := w.consumer("a")
		w.expect(a.heartbeat(), "UNKNOWN_MEMBER_ID")
		w.expect(a.sync().now().ErrorCode, "UNKNOWN_MEMBER_ID")
		w.expect(a.leave(), "UNKNOWN_MEMBER_ID")
		w.form(a)

		stale, confused := *a, *a
		stale.generation--
		w.expect(stale.heartbeat(), "ILLEGAL_GENERATION")
		w.expect(stale.sync().now().ErrorCode, "ILLEGAL_GENERATION")
		stale.commit("ILLEGAL_GENERATION", "orders-0=1")
		confused.protocol = "sticky"
		w.expect(confused.sync().now().ErrorCode, "INCONSISTENT_GROUP_PROTOCOL")

		nameless := kmsg.NewPtrSyncGroupRequest()
		nameless.Group, nameless.MemberID, nameless.Generation = "g", a.id, a.generation
		w.expect(overWire(w.SyncGroup, nameless, 5).ErrorCode, "INCONSISTENT_GROUP_PROTOCOL")
		w.expect(overWire(w.Heartbeat, kmsg.NewPtrHeartbeatRequest(), 4).ErrorCode, "INVALID_GROUP_ID")
	})
}

func TestMembersVoteAmongTheProtocolsThatAllOffer(t *testing.T) {
	story(t, func(w *world) {
		a, b, c := w.consumer("a"), w.consumer("b"), w.consumer("c")
		a.protocols = []string{"range", "range", "sticky"}
		b.protocols = []string{"custom", "sticky", "range"}
		c.protocols = []string{"custom", "sticky", "range"}
		w.gather(a, b, c)
		equal(w, "the protocol", a.protocol, "sticky")
	})
}

func TestRepeatingAJoinRebalancesOnlyForAStableLeader(t *testing.T) {
	story(t, func(w *world) {
		a, b := w.consumer("a"), w.consumer("b")
		w.gather(a, b)
		equal(w, "members shown again", len(a.joined(a.join()).Members), 2)
		w.expectAssigned(a.sync(a), "a@2")
		equal(w, "the generation", b.joined(b.join()).Generation, 2)
		w.expectAssigned(b.sync(), "") // the leader left it out

		first := a.join()
		w.expectGroup("PreparingRebalance a b")
		second := a.join()
		w.expect(first.now().ErrorCode, "REBALANCE_IN_PROGRESS")
		b.joined(b.join())
		equal(w, "the generation", a.joined(second).Generation, 3)
	})
}

func TestTheInitialDelayGrowsWhileMembersArrive(t *testing.T) {
	story(t, func(w *world) {
		a := w.consumer("a")
		first := a.join()
		w.pass(2 * time.Second)
		w.consumer("b").join()
		w.pass(4*time.Second - instant)
		first.expectParked()
		w.pass(instant)
		resp := a.joined(first)
		equal(w, "the generation", resp.Generation, 1)
		equal(w, "its size", len(resp.Members), 2)
	}, "group.initial.rebalance.delay.ms=3000")
}

func TestTheInitialDelayEndsWithTheRebalanceTimeout(t *testing.T) {
	story(t, func(w *world) {
		a := w.consumer("a")
		first := a.join()
		for range 6 {
			first.expectParked()
			w.consumer("late").join()
			w.pass(rebalanceTimeout / 6)
		}
		equal(w, "the size", len(a.joined(first).Members), 7)
	}, "group.initial.rebalance.delay.ms=25000")
}

func TestASilentMemberGoesWhenItsSessionEnds(t *testing.T) {
	story(t, func(w *world) {
		a, b := w.consumer("a"), w.consumer("b")
		w.form(a, b)
		w.beat(time.Minute, a, b)
		b.commit("ok", "orders-0=1") // counts as a heartbeat
		w.beat(sessionTimeout-instant, a)
		w.expectGroup("Stable a b")
		w.pass(instant)
		w.expectGroup("PreparingRebalance a")
		w.expect(b.heartbeat(), "UNKNOWN_MEMBER_ID")
		w.pass(sessionTimeout)
		w.expectGroup("Empty")
		w.failOver()
		w.expectGroup("Empty")
	})
}

func TestAMemberThatDoesNotRejoinGoesAtTheRebalanceTimeout(t *testing.T) {
	story(t, func(w *world) {
		a, b := w.consumer("a"), w.consumer("b")
		w.form(a, b)
		b.topics = nil
		waiting := b.join() // for much longer than its session
		w.beat(rebalanceTimeout-instant, a)
		waiting.expectParked()
		w.pass(instant)
		resp := b.joined(waiting)
		equal(w, "the leader", resp.LeaderID, b.id)
		w.expectGroup("CompletingRebalance b")
	})
}

func TestVersion0WaitsForItsSessionTimeout(t *testing.T) {
	story(t, func(w *world) {
		a, b := w.consumer("a"), w.consumer("b")
		a.version, b.version = 0, 0
		w.form(a)
		waiting := b.join()
		w.beat(sessionTimeout-instant, a)
		waiting.expectParked()
		w.pass(instant)
		b.joined(waiting)
	})
}

func TestANewMemberWaitsFiveMinutesAtMost(t *testing.T) {
	story(t, func(w *world) {
		a, b := w.consumer("a"), w.consumer("b")
		w.form(a)
		b.askForID()
		req := b.joinRequest()
		req.RebalanceTimeoutMillis = math.MaxInt32
		waiting := begin(w, func() *kmsg.JoinGroupResponse { return b.send(req) })
		w.beat(newMemberPatience-instant, a)
		waiting.expectParked()
		w.pass(instant)
		w.expect(waiting.now().ErrorCode, "UNKNOWN_MEMBER_ID")
	})
}

func TestAnUnusedMemberIDHoldsUpARebalanceForOneSession(t *testing.T) {
	story(t, func(w *world) {
		a, ghost, quitter := w.consumer("a"), w.consumer("ghost"), w.consumer("quitter")
		w.form(a)
		ghost.askForID()
		w.expectGroup("Stable a")
		waiting := a.join()
		w.pass(sessionTimeout - instant)
		waiting.expectParked()
		w.pass(instant)
		a.joined(waiting)
		w.expect(ghost.join().now().ErrorCode, "UNKNOWN_MEMBER_ID")

		w.expectAssigned(a.sync(a), "a@2")
		quitter.askForID()
		waiting = a.join()
		waiting.expectParked()
		w.expect(quitter.leave(), "ok")
		a.joined(waiting)
	})
}

func TestUnusedMemberIDsAreBounded(t *testing.T) {
	story(t, func(w *world) {
		flood := w.consumer("flood")
		for range maxInvited {
			flood.send(flood.joinRequest())
		}
		w.expect(flood.send(flood.joinRequest()).ErrorCode, "COORDINATOR_LOAD_IN_PROGRESS")
		w.pass(sessionTimeout)
		flood.askForID()
	})
}

func TestMembersThatSendNoSyncAreRemoved(t *testing.T) {
	t.Run("the leader", func(t *testing.T) {
		story(t, func(w *world) {
			a, b := w.consumer("a"), w.consumer("b")
			w.gather(a, b)
			waiting := b.sync()
			w.beat(rebalanceTimeout-instant, a)
			waiting.expectParked()
			w.pass(instant)
			w.expect(waiting.now().ErrorCode, "REBALANCE_IN_PROGRESS")
			w.expectGroup("PreparingRebalance b")
		})
	})
	t.Run("a follower", func(t *testing.T) {
		story(t, func(w *world) {
			a, b := w.consumer("a"), w.consumer("b")
			w.gather(a, b)
			w.expectAssigned(a.sync(a, b), "a@2")
			w.beat(rebalanceTimeout, a, b)
			w.expectGroup("PreparingRebalance a")
		})
	})
}

func TestGroupMaxSize(t *testing.T) {
	story(t, func(w *world) {
		a, b, c := w.consumer("a"), w.consumer("b"), w.consumer("c")
		w.form(a, b, c)
		w.expect(w.consumer("d").join().now().ErrorCode, "GROUP_MAX_SIZE_REACHED")
		w.expectGroup("Stable a b c")

		w.settings = testSettings(t, "group.max.size=2")
		w.failOver()
		w.expect(a.heartbeat(), "REBALANCE_IN_PROGRESS")
		first, second := c.join(), b.join()
		w.expect(a.join().now().ErrorCode, "GROUP_MAX_SIZE_REACHED")
		c.joined(first)
		b.joined(second)
		w.expectGroup("CompletingRebalance b c")
	}, "group.max.size=3")
}

func TestNoAssignmentIsRevealedBeforeItIsCommitted(t *testing.T) {
	story(t, func(w *world) {
		a, b := w.consumer("a"), w.consumer("b")
		w.gather(a, b)
		w.log.Stall()
		first, follower := a.sync(a, b), b.sync()
		retry := a.sync(a) // would leave b with nothing
		w.expect(first.now().ErrorCode, "REBALANCE_IN_PROGRESS")
		follower.expectParked()
		w.expect(b.heartbeat(), "ok")
		equal(w, "the described assignment", len(w.describe("g").Members[0].MemberAssignment), 0)
		w.log.Resume()
		w.expectAssigned(retry, "a@2")
		w.expectAssigned(follower, "b@2")
		w.failOver()
		w.expectAssigned(b.sync(), "b@2")
	})
}

func TestAnAssignmentThatIsNotSavedStartsAnotherRebalance(t *testing.T) {
	for want, spoil := range map[string]func(*memlog.Log){
		"REBALANCE_IN_PROGRESS":     (*memlog.Log).Stall,
		"COORDINATOR_NOT_AVAILABLE": func(l *memlog.Log) { l.Fail(memlog.Faults{Append: kerr.NotEnoughReplicas}) },
		"UNKNOWN_SERVER_ERROR":      func(l *memlog.Log) { l.Fail(memlog.Faults{Append: kerr.MessageTooLarge}) },
	} {
		story(t, func(w *world) {
			a, b := w.consumer("a"), w.consumer("b")
			w.gather(a, b)
			spoil(w.log)
			follower, leader := b.sync(), a.sync(a, b)
			w.pass(5 * time.Second)
			w.expect(leader.now().ErrorCode, want)
			w.expect(follower.now().ErrorCode, want)
			w.expectGroup("PreparingRebalance a b")
		})
	}
}

func TestAnAssignmentThatCommitsAfterItsGenerationIsIgnored(t *testing.T) {
	story(t, func(w *world) {
		a, b := w.consumer("a"), w.consumer("b")
		w.gather(a)
		w.log.Stall()
		overtaken := a.sync(a)
		newcomer := b.join()
		w.expect(overtaken.now().ErrorCode, "REBALANCE_IN_PROGRESS")
		a.joined(a.join())
		b.joined(newcomer)
		waiting := b.sync()
		w.log.Resume()
		waiting.expectParked()
		w.expectGroup("CompletingRebalance a b")
	})
}

func TestAStableGroupSurvivesItsCoordinator(t *testing.T) {
	story(t, func(w *world) {
		a, b := w.consumer("a"), w.static("b")
		w.form(a, b)
		w.pass(sessionTimeout - instant)
		w.failOver()
		w.beat(sessionTimeout-instant, a)
		w.expectAssigned(a.sync(), "a@2")
		described := w.describe("g").Members[1]
		if *described.InstanceID != "b" || described.ClientHost != "/127.0.0.1" || !bytes.Equal(described.ProtocolMetadata, b.subscription()) {
			w.Fatalf("the second member was loaded as %+v", described)
		}
		w.pass(instant)
		w.expectGroup("PreparingRebalance a")
	})
}

func TestAFailoverEndsARebalanceAndTheLoadIsPatient(t *testing.T) {
	story(t, func(w *world) {
		a, b := w.consumer("a"), w.consumer("b")
		w.form(a)
		parked := b.join()
		w.log.Stall()
		begin(w, func() string { return w.sendCommit(a.commitRequest("orders-0=1"), 9) })
		w.failOver()
		w.expect(parked.now().ErrorCode, "NOT_COORDINATOR")

		w.expect(a.heartbeat(), "ok")
		w.expect((<-a.sync().answer).ErrorCode, "REBALANCE_IN_PROGRESS")
		w.expect((<-b.join().answer).ErrorCode, "COORDINATOR_LOAD_IN_PROGRESS")
		w.expectOffsets("COORDINATOR_LOAD_IN_PROGRESS")
		w.expect(overWire(w.ListGroups, kmsg.NewPtrListGroupsRequest(), 5).ErrorCode, "COORDINATOR_LOAD_IN_PROGRESS")
		w.log.Resume()
		w.expectGroup("Stable a")
		w.expectOffsets("orders-0=1")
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
