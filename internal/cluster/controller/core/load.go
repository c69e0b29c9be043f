package core

import (
	"fmt"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Snapshot is everything that a controller reads when it takes over.
type Snapshot struct {
	Brokers []Broker
	Topics  []StoredTopic
	// Marked names the children of the deletion queue.
	Marked       []string
	MoveRequests znode.Node
}

// StoredTopic is what the znodes say of one topic.
type StoredTopic struct {
	Name    string
	Exists  bool
	Version int32
	znode.Topic
	// Err says why the topic's znode could not be decoded.
	Err error
	// States has the state znode of each partition that the State does not Know.
	States map[int32]znode.Node
}

// Load replaces the topics with what the znodes say, and has every broker told
// everything. It keeps what only this controller knows about brokers.
func (s *State) Load(snapshot Snapshot) {
	s.catalog, s.pending = newCatalog(), pending{}
	s.register(snapshot.Brokers)
	for id := range s.brokers {
		s.greet(id)
	}
	for _, stored := range snapshot.Topics {
		s.adoptTopic(stored, false)
	}
	// Deletions start first, so that nothing half deleted is brought back.
	s.SetMarked(snapshot.Marked)
	s.reconcileAll()
	s.SetMoveRequests(snapshot.MoveRequests)
	s.Advance()
}

// Knows reports whether the partition's state znode need not be read.
func (s *State) Knows(tp topic.Partition, id topic.ID) bool {
	p := s.lookup(tp)
	return p != nil && p.damage == nil && (id.IsZero() || id == p.topic.id)
}

// DamagedTopics names the topics with a state znode that cannot be used.
func (s *State) DamagedTopics() (names []string) {
	for p := range s.damaged {
		names = append(names, p.topic.name)
	}
	return names
}

// SetTopic says what a topic's znodes hold now. A tool may have created the
// topic there, added partitions, broken it, mended it or removed it.
func (s *State) SetTopic(stored StoredTopic) {
	for _, p := range s.adoptTopic(stored, true) {
		s.reconcile(p)
	}
}

// adoptTopic returns the partitions that it took from the znodes. A fresh
// partition without a state is new, and not left over from another controller.
func (s *State) adoptTopic(stored StoredTopic, fresh bool) (adopted []*partition) {
	t := s.topics[stored.Name]
	if t != nil && (!stored.Exists || !t.id.IsZero() && !stored.ID.IsZero() && stored.ID != t.id) {
		s.Log.Warn("a topic's znode was removed by hand; brokers keep its data", "path", znode.TopicPath(t.name))
		s.forget(t)
		t = nil
	}
	if !stored.Exists {
		return nil
	}
	if t == nil {
		t = &topicState{name: stored.Name, version: unwritten}
		s.topics[t.name] = t
	}
	edited := t.version != stored.Version
	t.version = stored.Version
	if t.damage = s.findDamage(t, stored); t.damage != nil {
		if edited {
			s.Log.Error("cannot use a topic's znode", "path", znode.TopicPath(t.name), "error", t.damage)
		}
		return nil
	}
	s.adoptID(t, stored.ID)
	if t.deleting {
		return nil
	}
	if known := t.stored().Partitions; edited && !slices.EqualFunc(known, stored.Partitions[:min(len(known), len(stored.Partitions))], znode.Assignment.Equal) {
		s.Log.Warn("ignoring an edit of existing partitions; ask for a reassignment instead", "path", znode.TopicPath(t.name))
	}
	for i, assignment := range stored.Partitions {
		node, read := stored.States[int32(i)]
		if !read {
			continue
		}
		if i == len(t.partitions) {
			t.addPartition(assignment)
		}
		if p := t.partitions[i]; s.adoptPartition(p, node, fresh) {
			adopted = append(adopted, p)
		}
	}
	return adopted
}

func (s *State) findDamage(t *topicState, stored StoredTopic) error {
	if other := s.topicsByID[stored.ID]; other != nil && other != t {
		return fmt.Errorf("its id %s belongs to topic %q", stored.ID, other.name)
	}
	if stored.Err != nil {
		return stored.Err
	}
	return topic.ValidateName(t.name)
}

// adoptID also writes the id to a znode from a tool that knows none.
func (s *State) adoptID(t *topicState, stored topic.ID) {
	if t.id.IsZero() {
		if t.id = stored; stored.IsZero() {
			t.id = s.NewTopicID()
		}
		s.topicsByID[t.id] = t
	}
	if stored.IsZero() && !t.deleting {
		s.rewriteTopic(t)
	}
}

// adoptPartition starts both state machines from what was found, and reports
// whether the state znode could be used.
func (s *State) adoptPartition(p *partition, node znode.Node, fresh bool) bool {
	if !node.Exists && fresh && p.damage == nil && !p.stored.IsBeingReassigned() {
		return true
	}
	p.state = NewPartition
	for _, r := range p.replicas {
		if r.state = OnlineReplica; !s.alive(p, r.broker) {
			r.state = ReplicaDeletionIneligible
		}
	}
	if node.Exists {
		leadership, err := znode.DecodePartitionState(node.Data)
		if err != nil {
			if p.damage == nil {
				s.Log.Error("cannot use a partition's znode", "path", node.Path, "error", err)
			}
			p.damage, s.damaged[p] = err, true
			return false
		}
		p.leadership, p.version = leadership, node.Stat.Version
		if p.state = OnlinePartition; !s.alive(p, leadership.Leader) {
			p.state, s.offline[p] = OfflinePartition, true
		}
	}
	p.damage = nil
	delete(s.damaged, p)
	s.announce(p)
	for _, r := range p.replicas {
		if r.state == OnlineReplica {
			s.moveReplica(p, r, OnlineReplica)
		}
	}
	s.fenceRestarts(p, node.Stat.ModifiedZxid)
	if p.stored.IsBeingReassigned() {
		s.resumeMove(p)
	}
	return true
}

// fenceRestarts notices the bounces that fell between two controllers, such as
// that of the last controller's own broker. A member of the ISR that registered
// after the state was written earned its place in a former life.
func (s *State) fenceRestarts(p *partition, writtenAt int64) {
	restarted := func(id int32) bool { return s.alive(p, id) && s.brokers[id].Epoch > writtenAt }
	leader, isr := p.leadership.Leader, p.leadership.ISR
	if leader == znode.NoLeader || len(p.assignment.Replicas) == 1 || !slices.ContainsFunc(isr, restarted) {
		return
	}
	if trusted := keep(isr, func(id int32) bool { return s.eligible(p, id) && !restarted(id) }); len(trusted) > 0 {
		if isr = trusted; !slices.Contains(isr, leader) {
			leader = first(p.assignment.Replicas, func(id int32) bool { return slices.Contains(isr, id) })
		}
	} else {
		s.pending.notices.LastReplica = append(s.pending.notices.LastReplica, p.name())
	}
	s.lead(p, leader, isr)
}

func (s *State) forget(t *topicState) {
	for _, p := range t.partitions {
		delete(s.offline, p)
		delete(s.moving, p)
		delete(s.damaged, p)
		s.moveRequests.strike(p.name())
		for _, b := range s.brokers {
			delete(b.failed, p.name())
		}
	}
	delete(s.topics, t.name)
	delete(s.topicsByID, t.id)
	delete(s.marked, t)
}

func (t *topicState) stored() znode.Topic {
	stored := znode.Topic{ID: t.id, Partitions: make([]znode.Assignment, len(t.partitions))}
	for i, p := range t.partitions {
		stored.Partitions[i] = p.stored
	}
	return stored
}

func (t *topicState) compare(other *topicState) int { return strings.Compare(t.name, other.name) }

// unusable is the error for a request that needs the topic's znode.
func (t *topicState) unusable() error {
	return fmt.Errorf("znode %s must be mended first: %w", znode.TopicPath(t.name), t.damage)
}

// unusable is the error for a request that needs the partition's state znode.
func (p *partition) unusable() error {
	return fmt.Errorf("znode %s must be mended first: %w", znode.PartitionStatePath(p.name()), p.damage)
}
