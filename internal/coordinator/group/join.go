package group

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// newMemberPatience bounds a new member's first wait. It cannot send
	// heartbeats yet, so this alone clears out clients that gave up.
	newMemberPatience = 5 * time.Minute
	// maxInvited bounds the member ids that a group has handed out in vain.
	maxInvited = 10_000
)

// joinEvent is a JoinGroup request.
type joinEvent struct {
	identity
	terms
	client       Client
	protocolType string
	// freshID is the id to give a member that has none.
	freshID string
	// confirmsID means that the client can ask again with the id it is given.
	confirmsID bool
	// canSkipAssignment means that the client can lead without assigning.
	canSkipAssignment bool
	reason            string
	reply             chan<- *kmsg.JoinGroupResponse
}

// join answers e, now or when the rebalance that it takes part in is over.
func (g *group) join(e joinEvent, now time.Time) {
	_, isInvited := g.invited[e.id]
	switch {
	case !g.hasRoomFor(e.id):
		delete(g.invited, e.id)
		if m := g.members[e.id]; m != nil {
			g.remove(m)
		}
		e.reply <- refuseJoin("", kerr.GroupMaxSizeReached)
	case !g.isCompatible(e):
		e.reply <- refuseJoin(e.id, kerr.InconsistentGroupProtocol)
	case e.id == "":
		g.joinWithoutID(e, now)
	case isInvited && e.instance != nil:
		// Only dynamic members are invited, and Kafka has no better code for this.
		e.reply <- refuseJoin("", kerr.UnknownServerError)
	case isInvited:
		delete(g.invited, e.id)
		g.admit(e, now)
	default:
		g.rejoin(e, now)
	}
	g.finishJoiningIfComplete(now)
}

// hasRoomFor applies group.max.size. During a rebalance the places go to
// whoever joins first, which is how a group shrinks to a lowered limit.
func (g *group) hasRoomFor(id string) bool {
	m := g.members[id]
	if g.phase == joining {
		return m != nil && m.join != nil || g.joined < g.rules.maxSize
	}
	return m != nil || len(g.members) < g.rules.maxSize
}

// isCompatible keeps it true that some protocol is offered by every member.
func (g *group) isCompatible(e joinEvent) bool {
	if g.phase == empty {
		return e.protocolType != "" && len(e.protocols) > 0
	}
	return e.protocolType == g.protocolType && slices.ContainsFunc(e.protocols, g.everyoneOffers)
}

func (g *group) joinWithoutID(e joinEvent, now time.Time) {
	e.id = e.freshID
	switch {
	case e.instance != nil && g.instances[*e.instance] != nil:
		g.succeed(g.instances[*e.instance], e, now)
	case e.instance != nil || !e.confirmsID:
		g.admit(e, now)
	case len(g.invited) >= maxInvited:
		e.reply <- refuseJoin("", kerr.CoordinatorLoadInProgress)
	default:
		put(&g.invited, e.id, g.due(now.Add(e.sessionTimeout)))
		e.reply <- refuseJoin(e.id, kerr.MemberIDRequired)
	}
}

func (g *group) admit(e joinEvent, now time.Time) {
	m := &member{identity: e.identity, terms: e.terms, client: e.client, isNew: true}
	m.deadline = g.due(now.Add(newMemberPatience))
	g.protocolType = e.protocolType
	g.add(m)
	g.parkJoin(m, e.reply)
	if g.warmUp != nil && g.generation == 0 {
		g.warmUp.grew = true
	}
	g.rebalance(now, e.cause("joined"))
}

func (g *group) rejoin(e joinEvent, now time.Time) {
	m, refusal := g.find(e.identity)
	if refusal != nil {
		e.reply <- refuseJoin(e.id, refusal)
		return
	}
	// A member that changes nothing has only lost our answer. The leader of a
	// stable group is the exception: it rejoins to have the work shared out anew.
	if m.offersExactly(e.protocols) && (g.phase == syncing || g.phase == stable && m != g.leader) {
		e.reply <- g.welcome(m)
		return
	}
	g.setTerms(m, e.terms)
	g.parkJoin(m, e.reply)
	g.rebalance(now, e.cause("rejoined"))
}

// succeed gives a static member's place to a new process with its instance id,
// and fences the old one. A stable group carries on without a rebalance.
func (g *group) succeed(m *member, e joinEvent, now time.Time) {
	formerID, formerTerms, formerLeader := m.id, m.terms, g.leaderID()
	g.answerJoin(m, refuseJoin(formerID, kerr.FencedInstanceID))
	m.answerSync(refuseSync(kerr.FencedInstanceID))
	g.rename(m, e.id)
	g.setTerms(m, e.terms)
	g.parkJoin(m, e.reply)
	g.renewSession(m, now)

	// While syncing, the leader is assigning work to the former id.
	if g.phase != stable || g.vote() != g.protocol {
		g.rebalance(now, e.cause("replaced "+formerID))
		return
	}
	g.noteSubscriptions()
	g.save(func(result saveResult) {
		if g.phase != stable || m.join != e.reply {
			return // a rebalance or another successor has taken over
		}
		answer := g.welcome(m)
		switch {
		case result.refusal != nil:
			answer = refuseJoin("", result.refusal)
		case e.canSkipAssignment:
			answer.SkipAssignment = m == g.leader
		default:
			// An assignment would be ignored, so the client must not think it leads.
			answer.LeaderID, answer.Members = formerLeader, nil
		}
		if !result.appended {
			g.rename(m, formerID)
			g.setTerms(m, formerTerms)
			g.noteSubscriptions()
		}
		g.answerJoin(m, answer)
		g.renewSession(m, result.now)
	})
}

func (e joinEvent) cause(deed string) string {
	return withReason(e.id+" "+deed, e.reason)
}

// parkJoin holds a member's request, and releases any that it repeats.
func (g *group) parkJoin(m *member, reply chan<- *kmsg.JoinGroupResponse) {
	g.answerJoin(m, refuseJoin(m.id, kerr.RebalanceInProgress))
	m.join = reply
	g.joined++
}

func (g *group) answerJoin(m *member, answer *kmsg.JoinGroupResponse) {
	if m.join != nil {
		m.join <- answer
		m.join = nil
		g.joined--
	}
}

// welcome describes the current generation to one of its members.
func (g *group) welcome(m *member) *kmsg.JoinGroupResponse {
	answer := kmsg.NewPtrJoinGroupResponse()
	answer.Generation, answer.MemberID, answer.LeaderID = g.generation, m.id, g.leaderID()
	answer.ProtocolType, answer.Protocol = nullable(g.protocolType), nullable(g.protocol)
	if m == g.leader {
		for _, other := range g.roster() {
			entry := kmsg.NewJoinGroupResponseMember()
			entry.MemberID, entry.InstanceID, entry.ProtocolMetadata = other.id, other.instance, other.metadata(g.protocol)
			answer.Members = append(answer.Members, entry)
		}
	}
	return answer
}

func refuseJoin(memberID string, refusal *kerr.Error) *kmsg.JoinGroupResponse {
	answer := kmsg.NewPtrJoinGroupResponse()
	answer.MemberID, answer.ErrorCode = memberID, refusal.Code
	return answer
}
