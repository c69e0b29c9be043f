// Package core makes the controller's decisions. A State is what one
// controller knows of brokers, topics, partitions and replicas. Each method
// applies one event to it, and Effects then says what to write and whom to
// tell. Nothing here reads a clock, the znodes or the network.
//
// Most events only record a fact and call reconcile, which works out from the
// facts alone what a partition needs. A new controller does the same with what
// it finds in the znodes, so finishing a predecessor's work is no special case.
//
// A State belongs to one goroutine, and takes no locks. The slices that it
// hands out are never changed afterwards.
package core

import (
	"log/slog"
	"slices"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Options are fixed for the life of a State.
type Options struct {
	// Epoch is this controller's.
	Epoch int32
	// DeletionEnabled is delete.topic.enable.
	DeletionEnabled bool
	// NewTopicID supplies the id of a stored topic that has none.
	NewTopicID func() topic.ID
	// Log is the state-change log.
	Log *slog.Logger
}

// State is one controller's picture of the cluster.
type State struct {
	Options

	brokers map[int32]*broker
	// everSeen has every broker that has registered under this controller.
	everSeen map[int32]bool
	// bounced has the brokers whose restart is not yet reflected in the znodes.
	bounced map[int32]bool
	ticks   int

	topicIndex
	pending pending
}

// topicIndex is what Load replaces.
type topicIndex struct {
	topics     map[string]*topicState
	topicsByID map[topic.ID]*topicState

	// These spare most events a walk over the whole cluster.
	offline       map[*partition]bool
	reassigning   map[*partition]bool
	corrupt       map[*partition]bool
	deletionQueue map[*topicState]bool

	reassignZnode reassignZnode
}

// noZnode is the version of a znode that does not exist yet.
const noZnode int32 = -1

type topicState struct {
	name       string
	id         topic.ID
	version    int32
	partitions []*partition
	// znodeErr says why the topic's znode cannot be used.
	znodeErr error
	// A queuedForDeletion topic starts deleting when none of its partitions is moving.
	queuedForDeletion, deleting bool
}

type partition struct {
	topic *topicState
	index int32
	// assignment is in force. stored is what the topic's znode says, which
	// also names replicas that have left until their brokers have dropped them.
	assignment, stored znode.Assignment
	// deletionDeadline is the tick at which stored stops waiting for those brokers.
	deletionDeadline int

	leadership znode.PartitionState
	// version is that of the state znode, and the partition epoch.
	version int32
	// znodeErr says why the state znode cannot be used.
	znodeErr error

	state    PartitionState
	replicas []*replica

	// What the next Effects owes this partition.
	updateQueued, writeQueued, created bool
}

type replica struct {
	broker int32
	state  ReplicaState
	// deletionFailed is set when its broker failed to delete it.
	deletionFailed bool
	unsent         requestFlags
}

// New returns the State of an empty cluster.
func New(options Options) *State {
	return &State{
		Options:    options,
		brokers:    map[int32]*broker{},
		everSeen:   map[int32]bool{},
		bounced:    map[int32]bool{},
		topicIndex: newTopicIndex(),
	}
}

func newTopicIndex() topicIndex {
	return topicIndex{
		topics:        map[string]*topicState{},
		topicsByID:    map[topic.ID]*topicState{},
		offline:       map[*partition]bool{},
		reassigning:   map[*partition]bool{},
		corrupt:       map[*partition]bool{},
		deletionQueue: map[*topicState]bool{},
	}
}

// Advance takes the next step of every reassignment and deletion that can take
// one. Call it after each event's Effects have been carried out, until it has
// no more.
func (s *State) Advance() {
	for p := range s.reassigning {
		s.advanceReassignment(p)
	}
	for t := range s.deletionQueue {
		s.advanceDeletion(t)
	}
}

// deletionRetryTicks spaces the attempts at a deletion that a broker refused.
const deletionRetryTicks = 12

// Tick tells the State that a few seconds have passed.
func (s *State) Tick() {
	s.ticks++
	if s.ticks%deletionRetryTicks != 0 {
		return
	}
	for t := range s.deletionQueue {
		for _, p := range t.partitions {
			for _, r := range p.replicas {
				r.deletionFailed = false
			}
			s.reconcile(p)
		}
	}
}

// OfflinePartitions counts the partitions that have lost their leader.
func (s *State) OfflinePartitions() int { return len(s.offline) }

// TopicName returns the name that goes with an id.
func (s *State) TopicName(id topic.ID) (string, bool) {
	if t := s.topicsByID[id]; t != nil {
		return t.name, true
	}
	return "", false
}

func (s *State) lookup(tp topic.Partition) *partition {
	if t := s.topics[tp.Topic]; t != nil && 0 <= tp.Index && int(tp.Index) < len(t.partitions) {
		return t.partitions[tp.Index]
	}
	return nil
}

// allPartitions is an iterator.
func (s *State) allPartitions(yield func(*partition) bool) {
	for _, t := range s.topics {
		for _, p := range t.partitions {
			if !yield(p) {
				return
			}
		}
	}
}

func (t *topicState) addPartition(a znode.Assignment) *partition {
	p := &partition{
		topic:      t,
		index:      int32(len(t.partitions)),
		assignment: a,
		stored:     a,
		leadership: znode.PartitionState{Leader: znode.NoLeader},
		version:    noZnode,
	}
	for _, id := range a.Replicas {
		p.replicas = append(p.replicas, &replica{broker: id})
	}
	t.partitions = append(t.partitions, p)
	return p
}

func (p *partition) name() topic.Partition {
	return topic.Partition{Topic: p.topic.name, Index: p.index}
}

func (p *partition) compare(other *partition) int { return p.name().Compare(other.name()) }

// initialized reports whether the partition has ever had a leader.
func (p *partition) initialized() bool { return p.version != noZnode }

func (p *partition) assigned(id int32) bool { return slices.Contains(p.assignment.Replicas, id) }

func (p *partition) replica(id int32) *replica {
	for _, r := range p.replicas {
		if r.broker == id {
			return r
		}
	}
	return nil
}

// filter returns the ids that pass test, and ids itself if all do.
func filter(ids []int32, test func(int32) bool) []int32 {
	fails := func(id int32) bool { return !test(id) }
	if !slices.ContainsFunc(ids, fails) {
		return ids
	}
	return slices.DeleteFunc(slices.Clone(ids), fails)
}

func without(ids, unwanted []int32) []int32 {
	return filter(ids, func(id int32) bool { return !slices.Contains(unwanted, id) })
}

// first returns the first id that passes test, or NoLeader.
func first(ids []int32, test func(int32) bool) int32 {
	if i := slices.IndexFunc(ids, test); i >= 0 {
		return ids[i]
	}
	return znode.NoLeader
}
