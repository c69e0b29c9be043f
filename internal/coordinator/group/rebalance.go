package group

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// warmUp holds back an empty group's rebalance, so that members which start
// together share one generation.
type warmUp struct {
	// left is how much longer the wait may be extended.
	left time.Duration
	// grew means that a member has come since the last extension.
	grew bool
}

// rebalance asks every member to join again, unless they are being asked already.
func (g *group) rebalance(now time.Time, cause string) {
	if g.phase == joining {
		return
	}
	g.releaseSyncs(kerr.RebalanceInProgress, now)
	wait := g.rebalanceTimeout()
	if g.phase == empty {
		g.warmUp = &warmUp{left: wait - g.rules.initialDelay}
		wait = g.rules.initialDelay
	}
	g.enter(joining, now)
	g.deadline = g.due(now.Add(wait))
	g.effects.rebalanceCause = cause
}

func (g *group) rebalanceTimeout() (longest time.Duration) {
	for _, m := range g.members {
		longest = max(longest, m.rebalanceTimeout)
	}
	return longest
}

func (g *group) finishJoiningIfComplete(now time.Time) {
	if g.phase == joining && g.warmUp == nil && g.joined == len(g.members) && len(g.invited) == 0 {
		g.finishJoining(now)
	}
}

func (g *group) joiningTimedOut(now time.Time) {
	if w := g.warmUp; w != nil && w.grew && w.left > 0 {
		extension := min(g.rules.initialDelay, w.left)
		*w = warmUp{left: w.left - extension}
		g.deadline = g.due(now.Add(extension))
		return
	}
	g.warmUp = nil
	g.finishJoining(now)
}

// finishJoining starts the next generation. Dynamic members that have not
// joined are dropped; static ones keep their places until their sessions end.
func (g *group) finishJoining(now time.Time) {
	for _, m := range g.members {
		if m.join == nil && m.instance == nil {
			g.remove(m)
		}
	}
	if g.joined == 0 && len(g.members) > 0 {
		// Nobody is there to lead. The floor keeps a zero timeout from spinning.
		g.deadline = g.due(now.Add(max(g.rebalanceTimeout(), time.Second)))
		return
	}
	g.generation++
	g.assigning = false
	if len(g.members) == 0 {
		g.enter(empty, now)
		g.protocol, g.deadline = "", time.Time{}
		g.noteSubscriptions()
		// If this is lost, the next coordinator waits out the old members' sessions.
		g.save(func(saveResult) {})
		return
	}

	roster := g.roster()
	if g.leader == nil || g.leader.join == nil {
		g.leader = roster[slices.IndexFunc(roster, func(m *member) bool { return m.join != nil })]
	}
	g.enter(syncing, now)
	g.protocol, g.deadline = g.vote(), g.due(now.Add(g.rebalanceTimeout()))
	g.noteSubscriptions()
	for _, m := range roster {
		m.isNew, m.owesSync, m.assignment = false, true, nil
		g.answerJoin(m, g.welcome(m))
		g.renewSession(m, now)
	}
}

// vote returns the protocol that most members like best, among those that all
// offer. Of equals, the first to get its votes wins, counting from the oldest member.
func (g *group) vote() (winner string) {
	votes, most := map[string]int{}, 0
	for _, m := range g.roster() {
		choice := m.protocols[slices.IndexFunc(m.protocols, g.everyoneOffers)].name
		if votes[choice]++; votes[choice] > most {
			winner, most = choice, votes[choice]
		}
	}
	return winner
}

func (g *group) save(done func(saveResult)) {
	g.effects.saves = append(g.effects.saves, done)
}

// syncEvent is a SyncGroup request. The protocol's type and name are nil in
// versions that lack them.
type syncEvent struct {
	identity
	generation             int32
	protocolType, protocol *string
	assignments            map[string][]byte
	reply                  chan<- *kmsg.SyncGroupResponse
}

// sync answers e with the member's assignment, once that is committed.
func (g *group) sync(e syncEvent, now time.Time) {
	m, refusal := g.findCurrent(e.identity, e.generation)
	switch {
	case refusal != nil:
		e.reply <- refuseSync(refusal)
	case e.protocolType != nil && *e.protocolType != g.protocolType, e.protocol != nil && *e.protocol != g.protocol:
		e.reply <- refuseSync(kerr.InconsistentGroupProtocol)
	case g.phase == joining:
		e.reply <- refuseSync(kerr.RebalanceInProgress)
	case g.phase == stable:
		m.owesSync = false
		g.renewSession(m, now)
		e.reply <- g.assignmentOf(m)
	default:
		m.answerSync(refuseSync(kerr.RebalanceInProgress))
		m.owesSync, m.sync = false, e.reply
		// A generation has one assignment, even if its leader asks twice.
		if m == g.leader && !g.assigning {
			g.assign(e.assignments)
		}
	}
}

func (g *group) assign(assignments map[string][]byte) {
	for id, m := range g.members {
		m.assignment = assignments[id]
	}
	g.assigning = true
	generation := g.generation
	g.save(func(result saveResult) {
		if g.phase != syncing || g.generation != generation {
			return
		}
		g.releaseSyncs(result.refusal, result.now)
		if result.refusal != nil {
			g.rebalance(result.now, "the assignment could not be saved")
		} else {
			g.enter(stable, result.now)
		}
	})
}

// releaseSyncs answers the parked SyncGroup requests, with assignments unless
// there is a refusal. Their sessions, which stood still, start again.
func (g *group) releaseSyncs(refusal *kerr.Error, now time.Time) {
	for _, m := range g.members {
		if m.sync == nil {
			continue
		}
		if refusal != nil {
			m.answerSync(refuseSync(refusal))
		} else {
			m.answerSync(g.assignmentOf(m))
		}
		g.renewSession(m, now)
	}
}

func (g *group) syncingTimedOut(now time.Time) {
	var silent []*member
	for _, m := range g.roster() {
		if m.owesSync {
			silent = append(silent, m)
		}
	}
	g.expel(now, "sent no SyncGroup in time", silent...)
}

func (m *member) answerSync(answer *kmsg.SyncGroupResponse) {
	if m.sync != nil {
		m.sync <- answer
		m.sync = nil
	}
}

func (g *group) assignmentOf(m *member) *kmsg.SyncGroupResponse {
	answer := kmsg.NewPtrSyncGroupResponse()
	answer.ProtocolType, answer.Protocol, answer.MemberAssignment = new(g.protocolType), new(g.protocol), m.assignment
	return answer
}

func refuseSync(refusal *kerr.Error) *kmsg.SyncGroupResponse {
	answer := kmsg.NewPtrSyncGroupResponse()
	answer.ErrorCode = refusal.Code
	return answer
}

// withReason adds a client's own words to the cause of a rebalance.
func withReason(cause, reason string) string {
	if reason == "" {
		return cause
	}
	return fmt.Sprintf("%s: %.255s", cause, reason)
}
