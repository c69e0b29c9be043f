package group

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/coordinator/memlog"
)

func TestARestartedStaticMemberKeepsItsAssignmentAndFencesTheOldID(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a, old, restarted := f.static("a"), f.static("b"), f.static("b")
		f.formStableGroup(a, old)
		f.log.Stall()
		waiting := restarted.join()
		waiting.expectParked()
		f.log.Resume()
		equal(f, "the generation", restarted.joined(waiting).Generation, 2)
		for range 2 {
			f.expectAssigned(restarted.sync(), "b@2")
			f.expect(a.heartbeat(), "ok")
			f.expect(old.heartbeat(), "FENCED_INSTANCE_ID")
			f.expect(old.join().now().ErrorCode, "FENCED_INSTANCE_ID")
			f.expect(old.sync().now().ErrorCode, "FENCED_INSTANCE_ID")
			f.expect(old.leave(), "FENCED_INSTANCE_ID")
			f.expect(old.sendTransactional(1, 4, "orders-0=1"), "FENCED_INSTANCE_ID")
			old.commit("FENCED_INSTANCE_ID", "orders-0=1")
			f.failOver()
		}
	})
}

func TestARestartedStaticLeaderDoesNotAssign(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.formStableGroup(f.static("a"), f.static("b"))
		modern := f.static("a")
		resp := modern.joined(modern.join())
		if resp.LeaderID != modern.id || !resp.SkipAssignment || len(resp.Members) != 2 {
			f.Fatalf("version 9 must lead and skip the assignment: %+v", resp)
		}
		older := f.static("a")
		older.version = 8
		if resp = older.joined(older.join()); resp.LeaderID != modern.id || len(resp.Members) != 0 {
			f.Fatalf("version 8 must be shown the former leader: %+v", resp)
		}
		f.expectAssigned(older.sync(), "a@2")
	})
}

func TestARestartRebalancesIfTheProtocolChanges(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.formStableGroup(f.static("a"))
		upgraded := f.static("a")
		upgraded.protocols = []string{"sticky", "range"}
		equal(f, "the generation", upgraded.joined(upgraded.join()).Generation, 2)
		equal(f, "the protocol", upgraded.protocol, "sticky")
	})
}

func TestARestartFencesParkedRequests(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a, b := f.static("a"), f.static("b")
		f.joinAll(a, b)
		parkedSync := b.sync()
		parkedJoin := f.static("b").join()
		f.expect(parkedSync.now().ErrorCode, "FENCED_INSTANCE_ID")
		f.expectGroup("PreparingRebalance a b")

		last := f.static("b")
		waiting := last.join()
		f.expect(parkedJoin.now().ErrorCode, "FENCED_INSTANCE_ID")
		a.joined(a.join())
		equal(f, "the generation", last.joined(waiting).Generation, 3)
	})
}

func TestARestartThatIsNotSavedFollowsTheLog(t *testing.T) {
	runScenario(t, func(f *fixture) {
		old := f.static("a")
		f.formStableGroup(old)
		f.log.Fail(memlog.Faults{Append: kerr.NotEnoughReplicas})
		f.expect(f.static("a").join().now().ErrorCode, "COORDINATOR_NOT_AVAILABLE")
		f.expect(old.heartbeat(), "ok")

		f.log.Fail(memlog.Faults{})
		f.log.Stall()
		late := f.static("a").join()
		f.advanceClock(5 * time.Second)
		f.expect(late.now().ErrorCode, "REBALANCE_IN_PROGRESS")
		f.expect(old.heartbeat(), "FENCED_INSTANCE_ID")
		f.log.Resume()
		retry := f.static("a")
		equal(f, "the generation", retry.joined(retry.join()).Generation, 1)
	})
}

func TestARebalanceTakesOverARestartThatIsBeingSaved(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a, restarted := f.static("a"), f.static("b")
		f.formStableGroup(a, f.static("b"))
		f.log.Stall()
		waiting, newcomer := restarted.join(), f.static("c").join()
		f.log.Resume()
		waiting.expectParked()
		a.joined(a.join())
		equal(f, "the generation", restarted.joined(waiting).Generation, 3)
		f.expect(newcomer.now().ErrorCode, "ok")
	})
}

func TestAStaticMemberOutlastsTheRebalanceTimeoutButNotItsSession(t *testing.T) {
	runScenario(t, func(f *fixture) {
		away, b := f.static("away"), f.consumer("b")
		away.session = 5 * time.Minute
		f.formStableGroup(away)
		waiting := b.join()
		f.advanceClock(rebalanceTimeout)
		resp := b.joined(waiting)
		equal(f, "the leader", resp.LeaderID, b.id)
		f.expectGroup("CompletingRebalance away b")

		f.expect(b.leave(), "ok")
		f.advanceClock(away.session - instant)
		f.expectGroup("PreparingRebalance away")
		f.advanceClock(instant)
		f.expectGroup("Empty")
	})
}

func TestAnOperatorRemovesAStaticMemberByInstanceID(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.formStableGroup(f.static("a"), f.static("b"))
		f.expect(f.static("nobody").leave(), "UNKNOWN_MEMBER_ID")
		f.expect(f.consumer("nameless").leave(), "UNKNOWN_MEMBER_ID")
		f.expect(f.static("b").leave(), "ok")
		f.expectGroup("PreparingRebalance a")
	})
}
