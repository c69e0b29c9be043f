package group

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// due returns a deadline, having made sure that tick will run by then. A group
// has one timer, and a heartbeat, which only moves a deadline later, leaves it alone.
func (g *group) due(deadline time.Time) time.Time {
	if g.effects.wakeAt.IsZero() || deadline.Before(g.effects.wakeAt) {
		g.effects.wakeAt, g.effects.wakeMoved = deadline, true
	}
	return deadline
}

// passed reports whether a deadline is over, and otherwise keeps it due.
func (g *group) passed(deadline, now time.Time) bool {
	if deadline.IsZero() {
		return false
	}
	if now.Before(deadline) {
		g.due(deadline)
		return false
	}
	return true
}

// tick acts on the deadlines that have passed.
func (g *group) tick(now time.Time) {
	g.effects.wakeAt = time.Time{}
	for id, deadline := range g.invited {
		if g.passed(deadline, now) {
			delete(g.invited, id)
		}
	}
	var lapsed []*member
	for _, m := range g.members {
		// A member cannot send heartbeats while we hold its request. The answer
		// renews its session.
		isHeld := !m.isNew && (m.join != nil || m.sync != nil)
		if !isHeld && g.passed(m.deadline, now) {
			lapsed = append(lapsed, m)
		}
	}
	g.expel(now, "let its session expire", lapsed...)

	if g.passed(g.deadline, now) {
		g.deadline = time.Time{}
		if g.phase == joining {
			g.joiningTimedOut(now)
		} else {
			g.syncingTimedOut(now)
		}
	}
}

func (g *group) renewSession(m *member, now time.Time) {
	if !m.isNew {
		m.deadline = g.due(now.Add(m.sessionTimeout))
	}
}

// expel removes members and has the rest share out their work. It also ends a
// rebalance that has nobody left to wait for.
func (g *group) expel(now time.Time, deed string, members ...*member) {
	for _, m := range members {
		g.remove(m)
	}
	if len(members) > 0 {
		g.rebalance(now, members[0].id+" "+deed)
	}
	g.finishJoiningIfComplete(now)
}

// heartbeat keeps a member's session alive, and tells it of a rebalance.
func (g *group) heartbeat(who identity, generation int32, now time.Time) *kerr.Error {
	m, refusal := g.findCurrent(who, generation)
	if refusal != nil {
		return refusal
	}
	g.renewSession(m, now)
	if g.phase == joining {
		return kerr.RebalanceInProgress
	}
	return nil
}

// leave removes a member. An operator may name a static one by instance id alone.
func (g *group) leave(who identity, reason string, now time.Time) *kerr.Error {
	if _, ok := g.invited[who.id]; ok {
		delete(g.invited, who.id)
		g.finishJoiningIfComplete(now)
		return nil
	}
	if who.id == "" && who.instance != nil && g.instances[*who.instance] != nil {
		who.id = g.instances[*who.instance].id
	}
	m, refusal := g.find(who)
	if refusal == nil {
		g.expel(now, withReason("left", reason), m)
	}
	return refusal
}

// resume starts the sessions of a group that has been loaded from the log.
func (g *group) resume(now time.Time) {
	for _, m := range g.members {
		g.renewSession(m, now)
	}
	g.noteSubscriptions()
	if len(g.members) > g.rules.maxSize {
		g.rebalance(now, "the group is larger than group.max.size")
	}
}
