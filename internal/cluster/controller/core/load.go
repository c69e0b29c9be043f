package core

import (
	"fmt"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Snapshot is everything that a new controller reads from ZooKeeper.
type Snapshot struct {
	Brokers []Broker
	Topics  []StoredTopic
	// DeletionQueue lists the children of /admin/delete_topics.
	DeletionQueue []string
	ReassignZnode znode.Node
}

// StoredTopic is what the znodes say of one topic.
type StoredTopic struct {
	Name    string
	Exists  bool
	Version int32
	znode.Topic
	// Err says why the topic's znode could not be decoded.
	Err error
	// States has the state znode of each partition that is not Loaded yet.
	States map[int32]znode.Node
}

// Load replaces the topics with those in the snapshot, and queues the full state for
// every broker. It keeps what the znodes do not hold about brokers, such as a
// controlled shutdown in progress.
func (s *State) Load(snapshot Snapshot) {
	s.topicIndex, s.pending = newTopicIndex(), newPending()
	s.updateBrokers(snapshot.Brokers)
	for id := range s.brokers {
		s.queueFullMetadata(id)
	}
	for _, stored := range snapshot.Topics {
		s.loadTopic(stored, false)
	}
	// Start deletions first, so that no half-deleted replica is brought back online.
	s.SetDeletionQueue(snapshot.DeletionQueue)
	s.reconcileAll()
	s.SetReassignZnode(snapshot.ReassignZnode)
	s.Advance()
}

// Loaded reports whether the partition's state znode has been read already.
func (s *State) Loaded(tp topic.Partition, id topic.ID) bool {
	p := s.lookup(tp)
	return p != nil && p.znodeErr == nil && (id.IsZero() || id == p.topic.id)
}

// CorruptTopics lists the topics that have a corrupt state znode.
func (s *State) CorruptTopics() (names []string) {
	for p := range s.corrupt {
		names = append(names, p.topic.name)
	}
	return names
}

// SetTopic applies the current contents of a topic's znodes. A tool may have created
// the topic there, added partitions, corrupted it, repaired it or removed it.
func (s *State) SetTopic(stored StoredTopic) {
	for _, p := range s.loadTopic(stored, true) {
		s.reconcile(p)
	}
}

// loadTopic returns the partitions that it loaded. If fresh is set, a partition
// without a state znode is new, and not left over from another controller.
func (s *State) loadTopic(stored StoredTopic, fresh bool) (loaded []*partition) {
	t := s.topics[stored.Name]
	if t != nil && (!stored.Exists || !t.id.IsZero() && !stored.ID.IsZero() && stored.ID != t.id) {
		s.Log.Warn("a topic's znode was removed by hand; brokers keep its data", "path", znode.TopicPath(t.name))
		s.removeTopic(t)
		t = nil
	}
	if !stored.Exists {
		return nil
	}
	if t == nil {
		t = &topicState{name: stored.Name, version: noZnode}
		s.topics[t.name] = t
	}
	edited := t.version != stored.Version
	t.version = stored.Version
	if t.znodeErr = s.checkTopicZnode(t, stored); t.znodeErr != nil {
		if edited {
			s.Log.Error("cannot use a topic's znode", "path", znode.TopicPath(t.name), "error", t.znodeErr)
		}
		return nil
	}
	s.loadTopicID(t, stored.ID)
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
		if p := t.partitions[i]; s.loadPartition(p, node, fresh) {
			loaded = append(loaded, p)
		}
	}
	return loaded
}

func (s *State) checkTopicZnode(t *topicState, stored StoredTopic) error {
	if other := s.topicsByID[stored.ID]; other != nil && other != t {
		return fmt.Errorf("its id %s belongs to topic %q", stored.ID, other.name)
	}
	if stored.Err != nil {
		return stored.Err
	}
	return topic.ValidateName(t.name)
}

// loadTopicID also assigns an id to a topic that a tool created without one.
func (s *State) loadTopicID(t *topicState, stored topic.ID) {
	if t.id.IsZero() {
		if t.id = stored; stored.IsZero() {
			t.id = s.NewTopicID()
		}
		s.topicsByID[t.id] = t
	}
	if stored.IsZero() && !t.deleting {
		s.queueTopicWrite(t)
	}
}

// loadPartition initializes the partition and replica state machines from the state
// znode. It returns false if that is corrupt.
func (s *State) loadPartition(p *partition, node znode.Node, fresh bool) bool {
	if !node.Exists && fresh && p.znodeErr == nil && !p.stored.IsBeingReassigned() {
		return true
	}
	p.state = NewPartition
	for _, r := range p.replicas {
		if r.state = OnlineReplica; !s.election(p).alive(r.broker) {
			r.state = ReplicaDeletionIneligible
		}
	}
	if node.Exists {
		leadership, err := znode.DecodePartitionState(node.Data)
		if err != nil {
			if p.znodeErr == nil {
				s.Log.Error("cannot use a partition's znode", "path", node.Path, "error", err)
			}
			p.znodeErr, s.corrupt[p] = err, true
			return false
		}
		p.leadership, p.version = leadership, node.Stat.Version
		if p.state = OnlinePartition; !s.election(p).alive(leadership.Leader) {
			p.state, s.offline[p] = OfflinePartition, true
		}
	}
	p.znodeErr = nil
	delete(s.corrupt, p)
	s.queueUpdateMetadata(p)
	for _, r := range p.replicas {
		if r.state == OnlineReplica {
			s.transitionReplica(p, r, OnlineReplica)
		}
	}
	if result, changed := s.election(p).removeRestarted(node.Stat.ModifiedZxid); changed {
		s.startLeaderEpoch(p, result)
	}
	if p.stored.IsBeingReassigned() {
		s.resumeReassignment(p)
	}
	return true
}

func (s *State) removeTopic(t *topicState) {
	for _, p := range t.partitions {
		delete(s.offline, p)
		delete(s.reassigning, p)
		delete(s.corrupt, p)
		s.reassignZnode.remove(p.name())
		for _, b := range s.brokers {
			delete(b.offlineReplicas, p.name())
			delete(b.refused, p.name())
		}
	}
	delete(s.topics, t.name)
	delete(s.topicsByID, t.id)
	delete(s.deletionQueue, t)
}

func (t *topicState) stored() znode.Topic {
	stored := znode.Topic{ID: t.id, Partitions: make([]znode.Assignment, len(t.partitions))}
	for i, p := range t.partitions {
		stored.Partitions[i] = p.stored
	}
	return stored
}

func (t *topicState) compare(other *topicState) int { return strings.Compare(t.name, other.name) }

// errCorrupt is the error for a request that needs the topic's corrupt znode.
func (t *topicState) errCorrupt() error {
	return fmt.Errorf("znode %s must be repaired first: %w", znode.TopicPath(t.name), t.znodeErr)
}

// errCorrupt is the error for a request that needs the partition's corrupt state znode.
func (p *partition) errCorrupt() error {
	return fmt.Errorf("znode %s must be repaired first: %w", znode.PartitionStatePath(p.name()), p.znodeErr)
}
