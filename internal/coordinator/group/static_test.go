package group

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/coordinator/memlog"
)

func TestARestartedStaticMemberKeepsItsWorkAndFencesItsPast(t *testing.T) {
	story(t, func(w *world) {
		a, old, restarted := w.static("a"), w.static("b"), w.static("b")
		w.form(a, old)
		w.log.Stall()
		waiting := restarted.join()
		waiting.expectParked()
		w.log.Resume()
		equal(w, "the generation", restarted.joined(waiting).Generation, 2)
		for range 2 {
			w.expectAssigned(restarted.sync(), "b@2")
			w.expect(a.heartbeat(), "ok")
			w.expect(old.heartbeat(), "FENCED_INSTANCE_ID")
			w.expect(old.join().now().ErrorCode, "FENCED_INSTANCE_ID")
			w.expect(old.sync().now().ErrorCode, "FENCED_INSTANCE_ID")
			w.expect(old.leave(), "FENCED_INSTANCE_ID")
			w.expect(old.sendTransactional(1, 4, "orders-0=1"), "FENCED_INSTANCE_ID")
			old.commit("FENCED_INSTANCE_ID", "orders-0=1")
			w.failOver()
		}
	})
}

func TestARestartedStaticLeaderDoesNotAssign(t *testing.T) {
	story(t, func(w *world) {
		w.form(w.static("a"), w.static("b"))
		modern := w.static("a")
		resp := modern.joined(modern.join())
		if resp.LeaderID != modern.id || !resp.SkipAssignment || len(resp.Members) != 2 {
			w.Fatalf("version 9 must lead and skip the assignment: %+v", resp)
		}
		older := w.static("a")
		older.version = 8
		if resp = older.joined(older.join()); resp.LeaderID != modern.id || len(resp.Members) != 0 {
			w.Fatalf("version 8 must be shown the former leader: %+v", resp)
		}
		w.expectAssigned(older.sync(), "a@2")
	})
}

func TestARestartRebalancesIfTheProtocolChanges(t *testing.T) {
	story(t, func(w *world) {
		w.form(w.static("a"))
		upgraded := w.static("a")
		upgraded.protocols = []string{"sticky", "range"}
		equal(w, "the generation", upgraded.joined(upgraded.join()).Generation, 2)
		equal(w, "the protocol", upgraded.protocol, "sticky")
	})
}

func TestARestartFencesParkedRequests(t *testing.T) {
	story(t, func(w *world) {
		a, b := w.static("a"), w.static("b")
		w.gather(a, b)
		parkedSync := b.sync()
		parkedJoin := w.static("b").join()
		w.expect(parkedSync.now().ErrorCode, "FENCED_INSTANCE_ID")
		w.expectGroup("PreparingRebalance a b")

		last := w.static("b")
		waiting := last.join()
		w.expect(parkedJoin.now().ErrorCode, "FENCED_INSTANCE_ID")
		a.joined(a.join())
		equal(w, "the generation", last.joined(waiting).Generation, 3)
	})
}

func TestARestartThatIsNotSavedFollowsTheLog(t *testing.T) {
	story(t, func(w *world) {
		old := w.static("a")
		w.form(old)
		w.log.Fail(memlog.Faults{Append: kerr.NotEnoughReplicas})
		w.expect(w.static("a").join().now().ErrorCode, "COORDINATOR_NOT_AVAILABLE")
		w.expect(old.heartbeat(), "ok")

		w.log.Fail(memlog.Faults{})
		w.log.Stall()
		late := w.static("a").join()
		w.pass(5 * time.Second)
		w.expect(late.now().ErrorCode, "REBALANCE_IN_PROGRESS")
		w.expect(old.heartbeat(), "FENCED_INSTANCE_ID")
		w.log.Resume()
		retry := w.static("a")
		equal(w, "the generation", retry.joined(retry.join()).Generation, 1)
	})
}

func TestARebalanceTakesOverARestartThatIsBeingSaved(t *testing.T) {
	story(t, func(w *world) {
		a, restarted := w.static("a"), w.static("b")
		w.form(a, w.static("b"))
		w.log.Stall()
		waiting, newcomer := restarted.join(), w.static("c").join()
		w.log.Resume()
		waiting.expectParked()
		a.joined(a.join())
		equal(w, "the generation", restarted.joined(waiting).Generation, 3)
		w.expect(newcomer.now().ErrorCode, "ok")
	})
}

func TestAStaticMemberOutlastsTheRebalanceTimeoutButNotItsSession(t *testing.T) {
	story(t, func(w *world) {
		away, b := w.static("away"), w.consumer("b")
		away.session = 5 * time.Minute
		w.form(away)
		waiting := b.join()
		w.pass(rebalanceTimeout)
		resp := b.joined(waiting)
		equal(w, "the leader", resp.LeaderID, b.id)
		w.expectGroup("CompletingRebalance away b")

		w.expect(b.leave(), "ok")
		w.pass(away.session - instant)
		w.expectGroup("PreparingRebalance away")
		w.pass(instant)
		w.expectGroup("Empty")
	})
}

func TestAnOperatorRemovesAStaticMemberByInstanceID(t *testing.T) {
	story(t, func(w *world) {
		w.form(w.static("a"), w.static("b"))
		w.expect(w.static("nobody").leave(), "UNKNOWN_MEMBER_ID")
		w.expect(w.consumer("nameless").leave(), "UNKNOWN_MEMBER_ID")
		w.expect(w.static("b").leave(), "ok")
		w.expectGroup("PreparingRebalance a")
	})
}
