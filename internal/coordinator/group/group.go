package group

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// phase is where a group stands in the rebalance protocol, by Kafka's name.
type phase string

const (
	empty phase = "Empty"
	// joining collects JoinGroup requests for the next generation.
	joining phase = "PreparingRebalance"
	// syncing waits for the leader's assignment, and then for its commit.
	syncing phase = "CompletingRebalance"
	stable  phase = "Stable"
	// dead is only ever reported, for a group that does not exist.
	dead phase = "Dead"
)

// rules are the settings that the protocol obeys.
type rules struct {
	maxSize      int
	initialDelay time.Duration
}

// group is the state machine of one group. Its methods take an event and the
// time, and touch no clock, log or lock. They answer parked requests through
// buffered channels, and leave the rest of their wishes in effects.
type group struct {
	id    string
	rules rules

	phase        phase
	phaseSince   time.Time // zero if an old record did not say
	generation   int32
	protocolType string
	protocol     string
	leader       *member
	// subscribed holds this generation's topics, and is nil if they are unknown.
	subscribed map[string]struct{}

	members    map[string]*member
	instances  map[string]*member   // the static members, by instance id
	supporters map[string]int       // how many members offer each protocol
	invited    map[string]time.Time // ids handed out and not yet used, with their deadlines
	admitted   int                  // members so far, which ranks them by age
	joined     int                  // members whose JoinGroup is parked

	// deadline ends the wait for joins or, later, for syncs.
	deadline time.Time
	warmUp   *warmUp
	// assigning is set while this generation's assignment is being saved.
	assigning bool

	offsets ledger
	effects effects
}

// effects are what a group asks of its driver.
type effects struct {
	// saves are requests to write the group's record.
	saves []func(saveResult)
	// wakeAt is when to call tick. It may be early, never late.
	wakeAt    time.Time
	wakeMoved bool
	// rebalanceCause says why a rebalance has begun, for the broker's log.
	rebalanceCause string
}

// saveResult is the event that ends a save.
type saveResult struct {
	now time.Time
	// refusal is nil if the record is committed.
	refusal *kerr.Error
	// appended means that the record may commit in spite of a refusal.
	appended bool
}

// identity is how a request names a member. instance is nil unless it is static.
type identity struct {
	id       string
	instance *string
}

// protocol is one way of assigning work that a member offers.
type protocol struct {
	name     string
	metadata []byte
}

// terms are what a member states anew with each JoinGroup.
type terms struct {
	protocols        []protocol // by preference, with distinct names
	sessionTimeout   time.Duration
	rebalanceTimeout time.Duration
}

type member struct {
	identity
	terms
	client     Client
	rank       int
	assignment []byte

	deadline time.Time // of its session
	isNew    bool      // it has not been through a rebalance
	owesSync bool      // it has sent no SyncGroup in this generation
	join     chan<- *kmsg.JoinGroupResponse
	sync     chan<- *kmsg.SyncGroupResponse
}

func newGroup(id string, rules rules, now time.Time) *group {
	return &group{id: id, rules: rules, phase: empty, phaseSince: now}
}

func (g *group) enter(next phase, now time.Time) {
	g.phase, g.phaseSince = next, now
}

// roster returns the members, oldest first.
func (g *group) roster() []*member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return cmp.Compare(a.rank, b.rank) })
}

// find returns the member that a request speaks for.
func (g *group) find(who identity) (*member, *kerr.Error) {
	m := g.members[who.id]
	if who.instance != nil {
		switch holder := g.instances[*who.instance]; {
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

// findCurrent is find for a request that must belong to this generation.
func (g *group) findCurrent(who identity, generation int32) (*member, *kerr.Error) {
	m, refusal := g.find(who)
	if refusal == nil && generation != g.generation {
		return nil, kerr.IllegalGeneration
	}
	return m, refusal
}

func (g *group) add(m *member) {
	g.admitted++
	m.rank = g.admitted
	put(&g.members, m.id, m)
	if m.instance != nil {
		put(&g.instances, *m.instance, m)
	}
	g.tally(m.protocols, 1)
}

// remove takes a member out, and tells it so if it is waiting.
func (g *group) remove(m *member) {
	g.answerJoin(m, refuseJoin("", kerr.UnknownMemberID))
	m.answerSync(refuseSync(kerr.UnknownMemberID))
	delete(g.members, m.id)
	if m.instance != nil {
		delete(g.instances, *m.instance)
	}
	g.tally(m.protocols, -1)
	if g.leader == m {
		g.leader = nil
	}
}

func (g *group) rename(m *member, id string) {
	delete(g.members, m.id)
	m.id = id
	g.members[id] = m
}

func (g *group) setTerms(m *member, t terms) {
	g.tally(m.protocols, -1)
	m.terms = t
	g.tally(m.protocols, 1)
}

func (g *group) tally(protocols []protocol, delta int) {
	for _, p := range protocols {
		put(&g.supporters, p.name, g.supporters[p.name]+delta)
		if g.supporters[p.name] == 0 {
			delete(g.supporters, p.name)
		}
	}
}

func (g *group) everyoneOffers(p protocol) bool { return g.supporters[p.name] == len(g.members) }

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

func (m *member) offersExactly(protocols []protocol) bool {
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
func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}
