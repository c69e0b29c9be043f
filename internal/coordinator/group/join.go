package group

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// newMemberJoinTimeout bounds a new member's first JoinGroup. It cannot send
	// heartbeats yet, so only this removes a client that gave up.
	newMemberJoinTimeout = 5 * time.Minute
	// maxPendingMembers bounds a group's pending members: those that were given an id,
	// and have not joined with it yet.
	maxPendingMembers = 10_000
)

// joinEvent is a JoinGroup request.
type joinEvent struct {
	identity
	joinParams
	client       Client
	protocolType string
	// newID is the id to give a member that has none.
	newID string
	// requiresKnownID means that the client handles MEMBER_ID_REQUIRED (KIP-394).
	requiresKnownID bool
	// canSkipAssignment means that the client can lead without assigning (KIP-814).
	canSkipAssignment bool
	reason            string
	reply             chan<- *kmsg.JoinGroupResponse
}

// join responds to e, at once or when the next generation starts.
func (g *group) join(e joinEvent, now time.Time) {
	_, isPending := g.pendingMembers[e.id]
	switch {
	case !g.hasRoomFor(e.id):
		delete(g.pendingMembers, e.id)
		if m := g.members[e.id]; m != nil {
			g.removeMember(m)
		}
		e.reply <- joinError("", kerr.GroupMaxSizeReached)
	case !g.isCompatible(e):
		e.reply <- joinError(e.id, kerr.InconsistentGroupProtocol)
	case e.id == "":
		g.joinWithoutID(e, now)
	case isPending && e.instanceID != nil:
		// A pending member is always dynamic, and Kafka has no better code for this.
		e.reply <- joinError("", kerr.UnknownServerError)
	case isPending:
		delete(g.pendingMembers, e.id)
		g.addMemberAndRebalance(e, now)
	default:
		g.rejoin(e, now)
	}
	g.maybeCompleteJoin(now)
}

// hasRoomFor applies group.max.size. During a rebalance the first members to join
// are kept, which is how a group shrinks to a lowered limit.
func (g *group) hasRoomFor(id string) bool {
	m := g.members[id]
	if g.state == preparingRebalance {
		return m != nil && m.joinReply != nil || g.awaitingJoin < g.settings.GroupMaxSize
	}
	return m != nil || len(g.members) < g.settings.GroupMaxSize
}

// isCompatible reports whether all members would still support a common protocol.
func (g *group) isCompatible(e joinEvent) bool {
	if g.state == empty {
		return e.protocolType != "" && len(e.protocols) > 0
	}
	return e.protocolType == g.protocolType && slices.ContainsFunc(e.protocols, g.allSupport)
}

func (g *group) joinWithoutID(e joinEvent, now time.Time) {
	e.id = e.newID
	switch {
	case e.instanceID != nil && g.staticMembers[*e.instanceID] != nil:
		g.replaceStaticMember(g.staticMembers[*e.instanceID], e, now)
	case e.instanceID != nil || !e.requiresKnownID:
		g.addMemberAndRebalance(e, now)
	case len(g.pendingMembers) >= maxPendingMembers:
		e.reply <- joinError("", kerr.CoordinatorLoadInProgress)
	default:
		put(&g.pendingMembers, e.id, g.watchDeadline(now.Add(e.sessionTimeout)))
		e.reply <- joinError(e.id, kerr.MemberIDRequired)
	}
}

func (g *group) addMemberAndRebalance(e joinEvent, now time.Time) {
	m := &member{identity: e.identity, joinParams: e.joinParams, client: e.client, isNew: true}
	m.sessionDeadline = g.watchDeadline(now.Add(newMemberJoinTimeout))
	g.protocolType = e.protocolType
	g.addMember(m)
	g.parkJoin(m, e.reply)
	if g.initialDelay != nil && g.generation == 0 {
		g.initialDelay.memberAdded = true
	}
	g.prepareRebalance(now, e.cause("joined"))
}

func (g *group) rejoin(e joinEvent, now time.Time) {
	m, apiErr := g.find(e.identity)
	if apiErr != nil {
		e.reply <- joinError(e.id, apiErr)
		return
	}
	// A member with unchanged protocols has only missed our response. The exception is
	// the leader of a stable group, which rejoins to trigger a new assignment.
	if m.hasProtocols(e.protocols) && (g.state == completingRebalance || g.state == stable && m != g.leader) {
		e.reply <- g.joinResponse(m)
		return
	}
	g.setJoinParams(m, e.joinParams)
	g.parkJoin(m, e.reply)
	g.prepareRebalance(now, e.cause("rejoined"))
}

// replaceStaticMember gives a static member's place to a new process with the same
// instance id, and fences the old one. A stable group needs no rebalance for it.
func (g *group) replaceStaticMember(m *member, e joinEvent, now time.Time) {
	formerID, formerParams, formerLeader := m.id, m.joinParams, g.leaderID()
	g.respondToJoin(m, joinError(formerID, kerr.FencedInstanceID))
	m.respondToSync(syncError(kerr.FencedInstanceID))
	g.changeMemberID(m, e.id)
	g.setJoinParams(m, e.joinParams)
	g.parkJoin(m, e.reply)
	g.renewSession(m, now)

	// In CompletingRebalance, the leader is assigning partitions to the old member id.
	if g.state != stable || g.selectProtocol() != g.protocol {
		g.prepareRebalance(now, e.cause("replaced "+formerID))
		return
	}
	g.updateSubscribedTopics()
	g.requestStore(func(result storeResult) {
		if g.state != stable || m.joinReply != e.reply {
			return // a rebalance or another replacement has taken over
		}
		resp := g.joinResponse(m)
		switch {
		case result.apiErr != nil:
			resp = joinError("", result.apiErr)
		case e.canSkipAssignment:
			resp.SkipAssignment = m == g.leader
		default:
			// An assignment would be ignored, so the client must not think it leads.
			resp.LeaderID, resp.Members = formerLeader, nil
		}
		if !result.appended {
			g.changeMemberID(m, formerID)
			g.setJoinParams(m, formerParams)
			g.updateSubscribedTopics()
		}
		g.respondToJoin(m, resp)
		g.renewSession(m, result.now)
	})
}

func (e joinEvent) cause(action string) string {
	return withReason(e.id+" "+action, e.reason)
}

// parkJoin holds a member's JoinGroup, and fails any earlier one.
func (g *group) parkJoin(m *member, reply chan<- *kmsg.JoinGroupResponse) {
	g.respondToJoin(m, joinError(m.id, kerr.RebalanceInProgress))
	m.joinReply = reply
	g.awaitingJoin++
}

func (g *group) respondToJoin(m *member, resp *kmsg.JoinGroupResponse) {
	if m.joinReply != nil {
		m.joinReply <- resp
		m.joinReply = nil
		g.awaitingJoin--
	}
}

// joinResponse describes the current generation to one of its members.
func (g *group) joinResponse(m *member) *kmsg.JoinGroupResponse {
	resp := kmsg.NewPtrJoinGroupResponse()
	resp.Generation, resp.MemberID, resp.LeaderID = g.generation, m.id, g.leaderID()
	resp.ProtocolType, resp.Protocol = nullable(g.protocolType), nullable(g.protocol)
	if m == g.leader {
		for _, other := range g.sortedMembers() {
			entry := kmsg.NewJoinGroupResponseMember()
			entry.MemberID, entry.InstanceID, entry.ProtocolMetadata = other.id, other.instanceID, other.metadata(g.protocol)
			resp.Members = append(resp.Members, entry)
		}
	}
	return resp
}

func joinError(memberID string, apiErr *kerr.Error) *kmsg.JoinGroupResponse {
	resp := kmsg.NewPtrJoinGroupResponse()
	resp.MemberID, resp.ErrorCode = memberID, apiErr.Code
	return resp
}
