package core

import (
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Effects is what the events since the last call ask for. The brokers may be
// told only when every write has succeeded.
type Effects struct {
	// Stages are written one after another, and the writes within a stage in
	// any order. A controller may die between any two writes.
	Stages [][]Write
	// Brokers lists the live brokers by id. It is nil if they are as before.
	Brokers []Broker
	Orders  map[int32]*Orders
	Notices Notices
}

// Write is a few operations that must be applied together.
type Write []znode.Op

// Orders is what one broker is to be told.
type Orders struct {
	Metadata []*View
	Roles    []Role
	// Stops are carried out after Roles.
	Stops []Stop
}

// View is a partition as brokers are to see it.
type View struct {
	topic.Partition
	TopicID topic.ID
	znode.Assignment
	znode.PartitionState
	PartitionEpoch int32
	// Offline lists the replicas that cannot serve.
	Offline []int32
	// Created marks a partition's first View, and Deleted its last.
	Created, Deleted bool
}

// Role tells a replica to lead or to follow.
type Role struct {
	*View
	// IsNew says that the replica cannot be on a failed log directory.
	IsNew bool
	// Probe marks a replica that was on a failed log directory.
	Probe bool
}

// Stop tells a replica to stop.
type Stop struct {
	*View
	Delete bool
}

// Notices lists the partitions that an operator should hear about.
type Notices struct {
	// Leaderless partitions have no live in-sync replica.
	Leaderless []topic.Partition
	// Unclean partitions are now led by a replica that was out of sync.
	Unclean []topic.Partition
	// LastReplica partitions are led again by their last in-sync replica, which
	// may have lost unflushed records while it was down.
	LastReplica []topic.Partition
}

// Empty reports whether there is nothing to do.
func (e Effects) Empty() bool { return len(e.Stages) == 0 && e.Brokers == nil && len(e.Orders) == 0 }

// orders is the set of things that a replica's broker must be told.
type orders uint8

const (
	takeRole orders = 1 << iota
	asNew
	asProbe
	stop
	andDelete
)

// pending collects what events did, so that however often they change a
// partition, it is written once and each broker hears of it once.
type pending struct {
	touched []*partition
	// topics holds, for each topic to write, the operations that go with it.
	topics map[*topicState]Write
	// marks queue topics for deletion, and are written beside the topics.
	marks []Write
	// pruning and last run after the partitions' states have been written.
	pruning, last []Write
	rosterChanged bool
	// strangers are brokers that need the metadata of every partition.
	strangers map[int32]bool
	notices   Notices
}

// announce has every broker told of p.
func (s *State) announce(p *partition) {
	if !p.touched {
		p.touched = true
		s.pending.touched = append(s.pending.touched, p)
	}
}

func (s *State) owe(p *partition, r *replica, what orders) {
	s.announce(p)
	if s.registered(r.broker) != nil {
		r.owed |= what
	}
}

// rewrite has p's leadership stored and announced.
func (s *State) rewrite(p *partition) {
	s.announce(p)
	p.leadership.ControllerEpoch = s.Epoch
	if !p.rewritten {
		p.rewritten, p.created = true, !p.established()
		p.version++
	}
}

// rewriteTopic has t's znode stored, together with ops.
func (s *State) rewriteTopic(t *topicState, ops ...znode.Op) {
	if s.pending.topics == nil {
		s.pending.topics = map[*topicState]Write{}
	}
	s.pending.topics[t] = append(s.pending.topics[t], ops...)
}

// Effects returns and forgets what is pending. The State already counts on the
// writes: if one fails, Load must come next, and otherwise Persisted.
func (s *State) Effects() Effects {
	slices.SortFunc(s.pending.touched, (*partition).compare)
	e := Effects{Notices: s.pending.notices, Orders: map[int32]*Orders{}}
	// A partition's parent must exist, and its assignment be safe, before its
	// state is written. A request is struck off only when its work is stored.
	for _, stage := range [][]Write{s.topicWrites(), s.stateWrites(), s.pending.pruning, append(s.pending.last, s.moveRequests.writes()...)} {
		if len(stage) > 0 {
			e.Stages = append(e.Stages, stage)
		}
	}
	if s.pending.rosterChanged {
		e.Brokers = s.roster()
	}
	if len(s.pending.touched) > 0 || s.pending.rosterChanged {
		s.giveOrders(e.Orders)
	}
	s.pending = pending{}
	return e
}

// Persisted says that the writes of the last Effects have succeeded.
func (s *State) Persisted() { clear(s.bounced) }

func (s *State) topicWrites() []Write {
	writes := s.pending.marks
	for _, t := range slices.SortedFunc(maps.Keys(s.pending.topics), (*topicState).compare) {
		write, path, data := s.pending.topics[t], znode.TopicPath(t.name), t.stored().Encode()
		if t.version == unwritten {
			write = append(write, znode.Create(path, data), znode.Create(znode.PartitionsPath(t.name), nil))
		} else {
			write = append(write, znode.Set(path, data, t.version))
		}
		t.version++
		writes = append(writes, write)
	}
	return writes
}

func (s *State) stateWrites() (writes []Write) {
	for _, p := range s.pending.touched {
		if !p.rewritten {
			continue
		}
		path, data := znode.PartitionStatePath(p.name()), p.leadership.Encode()
		if p.created {
			writes = append(writes, Write{znode.Create(znode.PartitionPath(p.name()), nil), znode.Create(path, data)})
		} else {
			writes = append(writes, Write{znode.Set(path, data, p.version-1)})
		}
	}
	return writes
}

func (s *State) giveOrders(to map[int32]*Orders) {
	for id := range s.brokers {
		to[id] = &Orders{}
	}
	var changed, everything []*View
	for _, p := range s.pending.touched {
		view := s.view(p)
		if p.visible() {
			changed = append(changed, view)
		}
		for _, r := range p.replicas {
			if o := to[r.broker]; o != nil {
				o.add(p, r, view)
			}
			r.owed = 0
		}
		p.touched, p.rewritten, p.created = false, false, false
	}
	if len(s.pending.strangers) > 0 {
		for p := range s.allPartitions {
			if p.visible() {
				everything = append(everything, s.view(p))
			}
		}
	}
	for id, o := range to {
		if o.Metadata = changed; s.pending.strangers[id] {
			o.Metadata = everything
		}
	}
}

func (o *Orders) add(p *partition, r *replica, view *View) {
	if r.owed&takeRole != 0 && p.established() && p.assigned(r.broker) && !view.Deleted {
		o.Roles = append(o.Roles, Role{View: view, IsNew: p.created || r.owed&asNew != 0, Probe: r.owed&asProbe != 0})
	}
	if r.owed&stop != 0 {
		o.Stops = append(o.Stops, Stop{View: view, Delete: r.owed&andDelete != 0})
	}
}

// visible reports whether the partition belongs in metadata.
func (p *partition) visible() bool { return p.established() || p.topic.deleting }

func (s *State) view(p *partition) *View {
	return &View{
		Partition:      p.name(),
		TopicID:        p.topic.id,
		Assignment:     p.assignment,
		PartitionState: p.leadership,
		PartitionEpoch: p.version,
		Offline:        s.unservedReplicas(p),
		Created:        p.created,
		Deleted:        p.topic.deleting,
	}
}

func (s *State) unservedReplicas(p *partition) (ids []int32) {
	for _, id := range p.assignment.Replicas {
		if !s.serving(p, id) {
			ids = append(ids, id)
		}
	}
	return ids
}
