package modern

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/coordrecord"
)

// The member epochs with which a heartbeat joins and leaves.
const (
	JoinEpoch  = 0
	LeaveEpoch = -1
	// StaticLeaveEpoch keeps a static member's partitions until its session ends.
	StaticLeaveEpoch = -2
)

// Heartbeat is a ConsumerGroupHeartbeat or ShareGroupHeartbeat request.
type Heartbeat struct {
	MemberID string
	Epoch    int32
	// Metadata has nil, or -1, in the fields that are unchanged.
	Metadata coordrecord.Member
	// Owned is what the member says it has, in any order. It is nil if unchanged.
	Owned coordrecord.Assignment
}

// Reply is the answer to a Heartbeat.
type Reply struct {
	Epoch    int32
	Assigned coordrecord.Assignment
	// AssignedChanged means that the member must be sent Assigned.
	AssignedChanged bool
	// DueRegex, if set, asks the caller to Match it and call SetMatches.
	DueRegex string
}

// Heartbeat lets a member join, stay or leave. One that changes nothing takes constant time.
func (g *Group) Heartbeat(env Env, h Heartbeat) (Reply, error) {
	if h.Epoch < 0 {
		return Reply{Epoch: h.Epoch}, g.leave(env, h)
	}
	m, err := g.admit(env, h.MemberID, h.Metadata.InstanceID, h.Epoch == JoinEpoch)
	var restored bool
	if err == nil && m != nil {
		restored = g.restoreEpoch(m, h)
		err = m.checkHeartbeat(h)
	}
	if err != nil {
		return Reply{}, err
	}
	var before coordrecord.Assignment
	if m != nil {
		before = m.Current.Assigned
	}
	m = g.update(env, m, h)
	return Reply{m.Current.Epoch, m.Current.Assigned, restored || !m.Current.Assigned.Equal(before), g.dueRegex(env, m)}, nil
}

// admit returns the sender of a request. For one that joins, it returns the member that
// it is or would replace, if any.
func (g *Group) admit(env Env, id string, instanceID *string, joining bool) (*Member, error) {
	m, maxSize := g.members[id], env.Broker.ConsumerMaxSize
	if g.Share {
		maxSize = env.Broker.ShareMaxSize
	}
	if joining && instanceID != nil && g.static[*instanceID] != nil {
		if m != nil && m != g.static[*instanceID] {
			return nil, apierr.New(kerr.FencedInstanceID, "instance id %q belongs to another member", *instanceID)
		}
		m = g.static[*instanceID]
	}
	switch {
	case m == nil && len(g.members) >= maxSize:
		return nil, apierr.New(kerr.GroupMaxSizeReached, "the group has %d members, which is its limit (group.%s.max.size)", len(g.members), g.Type())
	case joining:
		return m, nil
	}
	return g.find(id, instanceID)
}

// find returns the member that sent a request. It fences a replaced static member.
func (g *Group) find(id string, instanceID *string) (*Member, error) {
	m := g.members[id]
	if instanceID != nil {
		switch holder := g.static[*instanceID]; {
		case holder == nil:
			return nil, apierr.New(kerr.UnknownMemberID, "the group has no member with instance id %q", *instanceID)
		case holder != m:
			return nil, apierr.New(kerr.FencedInstanceID, "instance id %q belongs to member %q", *instanceID, holder.ID)
		}
	}
	if m == nil {
		return nil, apierr.New(kerr.UnknownMemberID, "the group has no member %q", id)
	}
	return m, nil
}

func (m *Member) checkHeartbeat(h Heartbeat) error {
	current := m.Current
	switch {
	case m.ID != h.MemberID && current.Epoch != StaticLeaveEpoch && !m.IsClassic():
		return apierr.New(kerr.UnreleasedInstanceID, "instance id %q belongs to member %q, which has not left", *m.Metadata.InstanceID, m.ID)
	case h.Epoch == JoinEpoch, h.Epoch == current.Epoch:
		return nil
	case h.Epoch == current.PreviousEpoch && h.Epoch < current.Epoch && ownsOnly(h.Owned, current.Assigned):
		return nil // It has missed the response that gave it its epoch.
	}
	return apierr.New(kerr.FencedMemberEpoch, "the member's epoch is %d, not %d; it must give up its partitions and join again", current.Epoch, h.Epoch)
}

// update applies what an admitted member has sent, and moves it towards its target.
// m is what admit returned.
func (g *Group) update(env Env, m *Member, h Heartbeat) *Member {
	if m != nil && (m.ID != h.MemberID || m.Current.Epoch == StaticLeaveEpoch) {
		m = g.replace(m, h.MemberID)
	}
	old := noMember
	if m != nil {
		old = m.Metadata
	}
	var resubscribed, bump bool
	if next, changed := merge(old, &h.Metadata); changed || m == nil {
		g.put(coordrecord.KindMember, h.MemberID, new(next))
		renamed, regex := !slices.Equal(next.Topics, old.Topics), orEmpty(next.Regex)
		resubscribed = renamed || regex != orEmpty(old.Regex)
		// An expression that has yet to be matched raises the epoch when it is.
		bump = renamed || resubscribed && (regex == "" || g.regexes[regex].matches != noRegex)
		g.deleteUnusedRegexes()
	}
	m = g.members[h.MemberID]
	g.renewSession(env, m)
	g.updateTarget(env, bump)
	g.reconcile(env, m, h.Owned, resubscribed)
	return m
}

// merge returns a member's metadata with the fields that a request has set.
func merge(old, sent *coordrecord.Member) (next coordrecord.Member, changed bool) {
	next = *sent
	next.InstanceID, next.Rack = cmp.Or(sent.InstanceID, old.InstanceID), cmp.Or(sent.Rack, old.Rack)
	next.Regex, next.Assignor = cmp.Or(sent.Regex, old.Regex), cmp.Or(sent.Assignor, old.Assignor)
	if sent.RebalanceTimeoutMillis == -1 {
		next.RebalanceTimeoutMillis = old.RebalanceTimeoutMillis
	}
	if next.Topics = old.Topics; sent.Topics != nil {
		next.Topics = sortedSet(sent.Topics)
		changed = !slices.Equal(next.Topics, old.Topics)
	}
	return next, changed || next.ClientID != old.ClientID || next.ClientHost != old.ClientHost ||
		next.RebalanceTimeoutMillis != old.RebalanceTimeoutMillis ||
		!sameText(next.InstanceID, old.InstanceID) || !sameText(next.Rack, old.Rack) ||
		!sameText(next.Regex, old.Regex) || !sameText(next.Assignor, old.Assignor) ||
		next.Classic != old.Classic && !reflect.DeepEqual(next.Classic, old.Classic)
}

func sameText(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }

// replace gives a static member's records to a new process. The group epoch stays.
func (g *Group) replace(m *Member, id string) *Member {
	metadata, target, current := *m.Metadata, *m.Target, *m.Current
	current.Epoch, current.PreviousEpoch = JoinEpoch, JoinEpoch
	g.erase(m)
	g.put(coordrecord.KindMember, id, &metadata)
	g.put(coordrecord.KindTarget, id, &target)
	g.put(coordrecord.KindCurrent, id, &current)
	return g.members[id]
}

func (g *Group) leave(env Env, h Heartbeat) error {
	m, err := g.find(h.MemberID, h.Metadata.InstanceID)
	switch {
	case err != nil:
		return err
	case h.Epoch == StaticLeaveEpoch:
		current := *m.Current
		current.Epoch, current.Revoking = StaticLeaveEpoch, nil
		g.put(coordrecord.KindCurrent, m.ID, &current)
	default:
		g.remove(env, m)
	}
	return nil
}

func (g *Group) remove(env Env, members ...*Member) {
	if len(members) == 0 {
		return
	}
	for _, m := range members {
		g.erase(m)
	}
	g.deleteUnusedRegexes()
	g.bumpEpoch(env)
}

// CheckEpoch decides whether a member may commit or fetch offsets, and returns it.
func (g *Group) CheckEpoch(id string, epoch int32) (*Member, *kerr.Error) {
	switch m := g.members[id]; {
	case m == nil:
		return nil, kerr.UnknownMemberID
	case epoch == m.Current.Epoch, g.mayHaveLostEpoch(m, epoch):
		return m, nil
	case m.IsClassic():
		return m, kerr.IllegalGeneration
	default:
		return m, kerr.StaleMemberEpoch
	}
}
