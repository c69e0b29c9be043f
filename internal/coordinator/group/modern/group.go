// Package modern is the state machine of the groups whose coordinator computes the
// assignment: consumer groups (KIP-848) and share groups (KIP-932).
//
// A Group is its records in __consumer_offsets, some indexes of them, and its members'
// deadlines. An event takes an Env and changes records. Its caller then appends the
// Changes to the log, and calls Commit, which takes back those that were not appended.
// So between events, a Group equals a replay of the log.
//
// A change of members, subscriptions or topics raises the group epoch. The next
// heartbeat computes the target assignment of that epoch. Each member then moves towards
// its target in its own heartbeats, and takes the epoch once it has revoked what it must.
//
// The package uses no clock, log or lock.
package modern

import (
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/coordrecord"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// Env is the world as an event sees it.
type Env struct {
	Now      time.Time
	Cluster  *metadata.Snapshot
	Broker   *config.GroupProtocols
	Settings *config.Group
}

// Group is a consumer group or a share group.
type Group struct {
	ID    string
	Share bool

	metadata    *coordrecord.Metadata
	targetEpoch *coordrecord.TargetEpoch
	state       *coordrecord.StateMetadata
	members     map[string]*Member
	regexes     map[string]*regex
	changes     []Change

	sorted        []*Member          // by id
	static        map[string]*Member // by instance id
	subscriptions map[subscriptionKey]*subscription
	// owners counts the members that have a partition, or have yet to revoke it. It exceeds
	// 1 only in the replay of a compacted log.
	owners map[topic.IDPartition]int
	// initialized is state.Initialized.
	initialized coordrecord.Assignment

	topics subscribedTopics
	// verified means that the assignor has seen the present subscriptions. Otherwise it
	// runs at the next heartbeat, and the epoch rises if it changes anything.
	verified bool
	tickAt   time.Time
	// loadedEpoch is the target epoch at Start.
	loadedEpoch int32
}

// Member is a member's three records, which are immutable and never nil.
type Member struct {
	ID       string
	Metadata *coordrecord.Member
	Target   *coordrecord.Target
	Current  *coordrecord.Current

	subscription    *subscription
	sessionDeadline time.Time
	// rebalanceDeadline is for a revocation, or for a classic member's next JoinGroup or SyncGroup.
	rebalanceDeadline time.Time
}

// New returns a group that has no records.
func New(id string, share bool) *Group {
	return &Group{
		ID: id, Share: share, metadata: noMetadata, targetEpoch: noTargetEpoch, state: noState,
		members: map[string]*Member{}, regexes: map[string]*regex{}, static: map[string]*Member{},
		subscriptions: map[subscriptionKey]*subscription{}, owners: map[topic.IDPartition]int{},
	}
}

// Epoch returns the group epoch.
func (g *Group) Epoch() int32 { return g.metadata.Epoch }

// TargetEpoch returns the group epoch for which the target assignment was computed.
func (g *Group) TargetEpoch() int32 { return g.targetEpoch.Epoch }

// Members returns the members by id. The slice is valid until the next event.
func (g *Group) Members() []*Member { return g.sorted }

// IsEmpty reports whether the group has no members.
func (g *Group) IsEmpty() bool { return len(g.members) == 0 }

// Type returns Kafka's name for the group's type, which is also its protocol type.
func (g *Group) Type() string {
	if g.Share {
		return "share"
	}
	return "consumer"
}

// State returns Kafka's name for the group's state.
func (g *Group) State() string {
	switch {
	case g.IsEmpty():
		return "Empty"
	case g.Share:
		return "Stable"
	case g.Epoch() > g.TargetEpoch():
		return "Assigning"
	case slices.ContainsFunc(g.sorted, func(m *Member) bool { return !g.isReconciled(m) }):
		return "Reconciling"
	}
	return "Stable"
}

// Assignor returns the enabled assignor that most members ask for. In a tie, the one
// that the broker lists first wins.
func (g *Group) Assignor(env Env) string {
	if g.Share {
		return env.Broker.ShareAssignor
	}
	winner, most := "", -1
	for _, name := range env.Broker.ConsumerAssignors {
		votes := 0
		for _, m := range g.sorted {
			if asked := m.Metadata.Assignor; asked != nil && *asked == name {
				votes++
			}
		}
		if votes > most {
			winner, most = name, votes
		}
	}
	return winner
}

// IsClassic reports whether the member uses JoinGroup and SyncGroup.
func (m *Member) IsClassic() bool { return m.Metadata.Classic != nil }

func millis(count int32) time.Duration { return time.Duration(count) * time.Millisecond }

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}
