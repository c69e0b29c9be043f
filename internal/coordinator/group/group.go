package group

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/coordinator/late"
)

// groupState is a group's state in the rebalance protocol.
type groupState string

const (
	empty groupState = "Empty"
	// preparingRebalance collects JoinGroup requests for the next generation.
	preparingRebalance groupState = "PreparingRebalance"
	// completingRebalance waits for the leader's assignment, and then for its replication.
	completingRebalance groupState = "CompletingRebalance"
	stable              groupState = "Stable"
	// dead is only ever reported, for a group that does not exist.
	dead groupState = "Dead"
)

// group is the state machine of one group. Its methods take an event and the time,
// and use no clock, log or lock. They respond to parked requests through buffered
// channels, and record everything else that must be done in effects.
type group struct {
	id       string
	settings *config.Broker

	state          groupState
	stateTimestamp time.Time // zero if loaded from an old record version
	generation     int32
	protocolType   string
	protocol       string
	leader         *member
	// subscribedTopics holds this generation's topics, and is nil if they are unknown.
	subscribedTopics map[string]struct{}

	members            map[string]*member
	staticMembers      map[string]*member   // by instance id
	supportedProtocols map[string]int       // how many members support each protocol
	pendingMembers     map[string]time.Time // ids sent with MEMBER_ID_REQUIRED, and when they expire
	membersAdded       int                  // the latest joinOrder
	awaitingJoin       int                  // members whose JoinGroup is parked

	// deadline is the rebalance timeout, for JoinGroup requests and then for SyncGroup.
	deadline     time.Time
	initialDelay *initialDelay
	// storingAssignment is set while this generation's assignment is being written.
	storingAssignment bool

	refusedCommits late.Refusals

	effects effects
}

// effects are the actions that a group needs from its partition.
type effects struct {
	// stores has a callback for each requested write of the group's record.
	stores []func(storeResult)
	// tickAt is when to call tick. It may be early, never late.
	tickAt    time.Time
	tickMoved bool
	// rebalanceCause says why a rebalance has begun, for the broker's log.
	rebalanceCause string
}

// storeResult is the result of writing the group's record.
type storeResult struct {
	now time.Time
	// apiErr is nil if the record is committed.
	apiErr *kerr.Error
	// appended means that the record may still be committed, despite an error.
	appended bool
}

// identity is how a request names a member. instanceID is nil for a dynamic member.
type identity struct {
	id         string
	instanceID *string
}

// protocol is an assignment protocol that a member supports.
type protocol struct {
	name     string
	metadata []byte
}

// joinParams are the fields that each JoinGroup sets again.
type joinParams struct {
	protocols        []protocol // by preference, with distinct names
	sessionTimeout   time.Duration
	rebalanceTimeout time.Duration
}

type member struct {
	identity
	joinParams
	client     Client
	joinOrder  int
	assignment []byte

	sessionDeadline time.Time
	isNew           bool // it has not been through a rebalance
	syncPending     bool // it has sent no SyncGroup in this generation
	joinReply       chan<- *kmsg.JoinGroupResponse
	syncReply       chan<- *kmsg.SyncGroupResponse
}

func newGroup(id string, settings *config.Broker, now time.Time) *group {
	return &group{id: id, settings: settings, state: empty, stateTimestamp: now}
}

func (g *group) transitionTo(next groupState, now time.Time) {
	g.state, g.stateTimestamp = next, now
}

// sortedMembers returns the members, oldest first.
func (g *group) sortedMembers() []*member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return cmp.Compare(a.joinOrder, b.joinOrder) })
}

// find returns the member that sent a request. It fences a replaced static member.
func (g *group) find(sender identity) (*member, *kerr.Error) {
	m := g.members[sender.id]
	if sender.instanceID != nil {
		switch holder := g.staticMembers[*sender.instanceID]; {
		case holder == nil:
			return nil, kerr.UnknownMemberID
		case holder != m:
			return nil, kerr.FencedInstanceID
		}
	}
	if m == nil {
		return nil, kerr.UnknownMemberID
	}
	return m, nil
}

// findInGeneration is find for a request that must belong to this generation.
func (g *group) findInGeneration(sender identity, generation int32) (*member, *kerr.Error) {
	m, apiErr := g.find(sender)
	if apiErr == nil && generation != g.generation {
		return nil, kerr.IllegalGeneration
	}
	return m, apiErr
}

func (g *group) addMember(m *member) {
	g.membersAdded++
	m.joinOrder = g.membersAdded
	put(&g.members, m.id, m)
	if m.instanceID != nil {
		put(&g.staticMembers, *m.instanceID, m)
	}
	g.countProtocols(m.protocols, 1)
}

// removeMember removes a member, and fails its parked requests.
func (g *group) removeMember(m *member) {
	g.respondToJoin(m, joinError("", kerr.UnknownMemberID))
	m.respondToSync(syncError(kerr.UnknownMemberID))
	delete(g.members, m.id)
	if m.instanceID != nil {
		delete(g.staticMembers, *m.instanceID)
	}
	g.countProtocols(m.protocols, -1)
	if g.leader == m {
		g.leader = nil
	}
}

func (g *group) changeMemberID(m *member, id string) {
	delete(g.members, m.id)
	m.id = id
	g.members[id] = m
}

func (g *group) setJoinParams(m *member, params joinParams) {
	g.countProtocols(m.protocols, -1)
	m.joinParams = params
	g.countProtocols(m.protocols, 1)
}

func (g *group) countProtocols(protocols []protocol, delta int) {
	for _, p := range protocols {
		put(&g.supportedProtocols, p.name, g.supportedProtocols[p.name]+delta)
		if g.supportedProtocols[p.name] == 0 {
			delete(g.supportedProtocols, p.name)
		}
	}
}

func (g *group) allSupport(p protocol) bool { return g.supportedProtocols[p.name] == len(g.members) }

func (g *group) leaderID() string {
	if g.leader == nil {
		return ""
	}
	return g.leader.id
}

// metadata returns what the member sent along with the named protocol.
func (m *member) metadata(name string) []byte {
	for _, p := range m.protocols {
		if p.name == name {
			return p.metadata
		}
	}
	return nil
}

func (m *member) hasProtocols(protocols []protocol) bool {
	return slices.EqualFunc(m.protocols, protocols, func(a, b protocol) bool {
		return a.name == b.name && bytes.Equal(a.metadata, b.metadata)
	})
}

// put makes its map on first use, as most of a group's maps stay empty.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// nullable returns nil for the empty string.
func nullable(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// orEmpty returns the empty string for nil.
func orEmpty(text *string) string { return *cmp.Or(text, new("")) }
