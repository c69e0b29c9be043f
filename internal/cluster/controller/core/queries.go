package core

import "github.com/klamm-mq/klamm/internal/kafka/topic"

// An event that runs again uses these to recognize what its first run has stored.

// TopicID returns the id of a topic, and false if there is no such topic.
func (s *State) TopicID(name string) (topic.ID, bool) {
	if t := s.topics[name]; t != nil {
		return t.id, true
	}
	return topic.ID{}, false
}

// TargetReplicas returns the replicas that a partition has once any reassignment is
// complete, or nil if there is no such partition.
func (s *State) TargetReplicas(tp topic.Partition) []int32 {
	if p := s.lookup(tp); p != nil {
		return without(p.assignment.Replicas, p.assignment.Removing)
	}
	return nil
}
