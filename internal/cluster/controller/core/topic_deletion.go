package core

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// DeleteTopic marks a topic for deletion. The mark is stored before any broker
// is told, and removed last, so that any later controller finishes the job.
func (s *State) DeleteTopic(name string) error {
	switch t := s.topics[name]; {
	case t == nil || t.deleting:
		return errNoTopic(name)
	case len(t.partitions) == 0:
		return t.errCorrupt()
	case !t.queuedForDeletion:
		s.pending.deletionMarks = append(s.pending.deletionMarks, Write{znode.Create(znode.DeleteTopicPath(name), nil)})
		s.queueDeletion(t)
	}
	return nil
}

// Visible reports whether clients can still see the topic.
func (s *State) Visible(name string) bool {
	t := s.topics[name]
	return t != nil && !t.deleting
}

// SetDeletionQueue says which topics are in the deletion queue. The topics that
// existed when it was read must be known.
func (s *State) SetDeletionQueue(names []string) {
	for _, name := range names {
		t := s.topics[name]
		if t != nil && s.DeletionEnabled {
			s.queueDeletion(t)
			continue
		}
		if t != nil {
			s.Log.Warn("not deleting a topic, because delete.topic.enable is false", "topic", name)
		}
		s.pending.final = append(s.pending.final, Write{znode.Delete(znode.DeleteTopicPath(name), znode.AnyVersion)})
	}
}

func (s *State) queueDeletion(t *topicState) {
	if !t.queuedForDeletion {
		s.Log.Info("deleting a topic", "topic", t.name, "id", t.id)
		t.queuedForDeletion, s.deletionQueue[t] = true, true
		s.startDeletion(t)
	}
}

// startDeletion waits for reassignments, and for a readable list of replicas.
func (s *State) startDeletion(t *topicState) {
	if len(t.partitions) == 0 || slices.ContainsFunc(t.partitions, func(p *partition) bool { return s.reassigning[p] }) {
		return
	}
	t.deleting = true
	for _, p := range t.partitions {
		delete(s.corrupt, p)
		s.transitionPartition(p, OfflinePartition)
		s.queueUpdateMetadata(p)
		s.reconcile(p)
	}
}

func (s *State) advanceDeletion(t *topicState) {
	if !t.deleting {
		s.startDeletion(t)
		return
	}
	for _, p := range t.partitions {
		// A broker that is down holds up only the replicas still assigned to it.
		if p.awaitsDeletion() || slices.ContainsFunc(p.replicas, func(r *replica) bool { return p.assigned(r.broker) }) {
			return
		}
	}
	remove := func(paths ...string) (write Write) {
		for _, path := range paths {
			write = append(write, znode.Delete(path, znode.AnyVersion))
		}
		return write
	}
	for _, p := range t.partitions {
		s.transitionPartition(p, NonExistentPartition)
		if p.initialized() || p.znodeErr != nil {
			s.pending.partitionDeletes = append(s.pending.partitionDeletes, remove(znode.PartitionStatePath(p.name()), znode.PartitionPath(p.name())))
		}
	}
	s.pending.final = append(s.pending.final,
		remove(znode.PartitionsPath(t.name), znode.TopicPath(t.name), znode.TopicConfigPath(t.name), znode.DeleteTopicPath(t.name)))
	s.removeTopic(t)
}

// awaitsDeletion reports whether a live broker has yet to confirm a deletion.
func (p *partition) awaitsDeletion() bool {
	return slices.ContainsFunc(p.replicas, func(r *replica) bool { return r.state == ReplicaDeletionStarted })
}
