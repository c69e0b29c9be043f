package core

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// DeleteTopic starts a topic deletion. The topic's znode under /admin/delete_topics
// is written before any request is sent, and deleted last, so that deletion resumes
// after a controller failover.
func (s *State) DeleteTopic(name string) error {
	switch t := s.topics[name]; {
	case t == nil || t.deleting:
		return errNoTopic(name)
	case len(t.partitions) == 0:
		return t.errCorrupt()
	case !t.queuedForDeletion:
		s.pending.queuedDeletions = append(s.pending.queuedDeletions, Write{znode.Create(znode.DeleteTopicPath(name), nil)})
		s.queueDeletion(t)
	}
	return nil
}

// Visible reports whether clients can still see the topic.
func (s *State) Visible(name string) bool {
	t := s.topics[name]
	return t != nil && !t.deleting
}

// SetDeletionQueue applies the children of /admin/delete_topics. Every topic that
// existed when they were read must be loaded first.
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

// startDeletion does nothing while a partition is being reassigned, or the
// assignment is unreadable.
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
		// A dead broker delays deletion only if it still has an assigned replica.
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
