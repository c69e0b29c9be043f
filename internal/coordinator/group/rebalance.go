package group

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// initialDelay is group.initial.rebalance.delay.ms in progress. It delays an empty
// group's rebalance, so that members which start together share one generation.
type initialDelay struct {
	// remaining is how much longer the wait may be extended.
	remaining time.Duration
	// memberAdded means that a member has joined since the last extension.
	memberAdded bool
}

// prepareRebalance moves the group to PreparingRebalance, in which every member must rejoin.
func (g *group) prepareRebalance(now time.Time, cause string) {
	if g.state == preparingRebalance {
		return
	}
	g.respondToSyncs(kerr.RebalanceInProgress, now)
	wait := g.rebalanceTimeout()
	if g.state == empty {
		g.initialDelay = &initialDelay{remaining: wait - g.settings.GroupInitialRebalanceDelay}
		wait = g.settings.GroupInitialRebalanceDelay
	}
	g.transitionTo(preparingRebalance, now)
	g.deadline = g.watchDeadline(now.Add(wait))
	g.effects.rebalanceCause = cause
}

func (g *group) rebalanceTimeout() (longest time.Duration) {
	for _, m := range g.members {
		longest = max(longest, m.rebalanceTimeout)
	}
	return longest
}

func (g *group) maybeCompleteJoin(now time.Time) {
	if g.state == preparingRebalance && g.initialDelay == nil && g.awaitingJoin == len(g.members) && len(g.pendingMembers) == 0 {
		g.completeJoin(now)
	}
}

func (g *group) onJoinTimeout(now time.Time) {
	if d := g.initialDelay; d != nil && d.memberAdded && d.remaining > 0 {
		extension := min(g.settings.GroupInitialRebalanceDelay, d.remaining)
		*d = initialDelay{remaining: d.remaining - extension}
		g.deadline = g.watchDeadline(now.Add(extension))
		return
	}
	g.initialDelay = nil
	g.completeJoin(now)
}

// completeJoin starts the next generation. Dynamic members that have not rejoined
// are removed. Static members stay until their sessions expire.
func (g *group) completeJoin(now time.Time) {
	for _, m := range g.members {
		if m.joinReply == nil && m.instanceID == nil {
			g.removeMember(m)
		}
	}
	if g.awaitingJoin == 0 && len(g.members) > 0 {
		// No member has rejoined, so none can lead. The minimum keeps a zero timeout from spinning.
		g.deadline = g.watchDeadline(now.Add(max(g.rebalanceTimeout(), time.Second)))
		return
	}
	g.generation++
	g.storingAssignment = false
	if len(g.members) == 0 {
		g.transitionTo(empty, now)
		g.protocol, g.deadline = "", time.Time{}
		g.updateSubscribedTopics()
		// If this write is lost, the next coordinator waits for the old members' sessions to expire.
		g.requestStore(func(storeResult) {})
		return
	}

	members := g.sortedMembers()
	if g.leader == nil || g.leader.joinReply == nil {
		g.leader = members[slices.IndexFunc(members, func(m *member) bool { return m.joinReply != nil })]
	}
	g.transitionTo(completingRebalance, now)
	g.protocol, g.deadline = g.selectProtocol(), g.watchDeadline(now.Add(g.rebalanceTimeout()))
	g.updateSubscribedTopics()
	for _, m := range members {
		m.isNew, m.syncPending, m.assignment = false, true, nil
		g.respondToJoin(m, g.joinResponse(m))
		g.renewSession(m, now)
	}
}

// selectProtocol returns the protocol that most members prefer, among those that all
// support. In a tie, the first to get its votes wins, counting from the oldest
// member.
func (g *group) selectProtocol() (winner string) {
	votes, most := map[string]int{}, 0
	for _, m := range g.sortedMembers() {
		choice := m.protocols[slices.IndexFunc(m.protocols, g.allSupport)].name
		if votes[choice]++; votes[choice] > most {
			winner, most = choice, votes[choice]
		}
	}
	return winner
}

func (g *group) requestStore(done func(storeResult)) {
	g.effects.stores = append(g.effects.stores, done)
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

// sync responds to e with the member's assignment, once that is replicated.
func (g *group) sync(e syncEvent, now time.Time) {
	m, apiErr := g.findInGeneration(e.identity, e.generation)
	switch {
	case apiErr != nil:
		e.reply <- syncError(apiErr)
	case e.protocolType != nil && *e.protocolType != g.protocolType, e.protocol != nil && *e.protocol != g.protocol:
		e.reply <- syncError(kerr.InconsistentGroupProtocol)
	case g.state == preparingRebalance:
		e.reply <- syncError(kerr.RebalanceInProgress)
	case g.state == stable:
		m.syncPending = false
		g.renewSession(m, now)
		e.reply <- g.syncResponse(m)
	default:
		m.respondToSync(syncError(kerr.RebalanceInProgress))
		m.syncPending, m.syncReply = false, e.reply
		// A generation has one assignment, even if its leader asks twice.
		if m == g.leader && !g.storingAssignment {
			g.assign(e.assignments)
		}
	}
}

func (g *group) assign(assignments map[string][]byte) {
	for id, m := range g.members {
		m.assignment = assignments[id]
	}
	g.storingAssignment = true
	generation := g.generation
	g.requestStore(func(result storeResult) {
		if g.state != completingRebalance || g.generation != generation {
			return
		}
		g.respondToSyncs(result.apiErr, result.now)
		if result.apiErr != nil {
			g.prepareRebalance(result.now, "the assignment could not be stored")
		} else {
			g.transitionTo(stable, result.now)
		}
	})
}

// respondToSyncs responds to the parked SyncGroup requests, with assignments unless
// there is an error, and restarts those members' sessions.
func (g *group) respondToSyncs(apiErr *kerr.Error, now time.Time) {
	for _, m := range g.members {
		if m.syncReply == nil {
			continue
		}
		if apiErr != nil {
			m.respondToSync(syncError(apiErr))
		} else {
			m.respondToSync(g.syncResponse(m))
		}
		g.renewSession(m, now)
	}
}

func (g *group) onSyncTimeout(now time.Time) {
	var unsynced []*member
	for _, m := range g.sortedMembers() {
		if m.syncPending {
			unsynced = append(unsynced, m)
		}
	}
	g.removeAndRebalance(now, "sent no SyncGroup within the rebalance timeout", unsynced...)
}

func (m *member) respondToSync(resp *kmsg.SyncGroupResponse) {
	if m.syncReply != nil {
		m.syncReply <- resp
		m.syncReply = nil
	}
}

func (g *group) syncResponse(m *member) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{ProtocolType: new(g.protocolType), Protocol: new(g.protocol), MemberAssignment: m.assignment}
}

func syncError(apiErr *kerr.Error) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{ErrorCode: apiErr.Code}
}

// withReason adds the client's reason (KIP-800) to the cause of a rebalance.
func withReason(cause, reason string) string {
	if reason == "" {
		return cause
	}
	return fmt.Sprintf("%s: %.255s", cause, reason)
}
