package core

import (
	"context"
	"log/slog"
	"slices"
)

// PartitionState is a state of the partition state machine.
type PartitionState int8

// The states of a partition.
const (
	NonExistentPartition PartitionState = iota
	// NewPartition has replicas, and has never had a leader.
	NewPartition
	OnlinePartition
	OfflinePartition
)

var partitionTransitions = [...]struct {
	name string
	to   []PartitionState
}{
	NonExistentPartition: {"NonExistentPartition", []PartitionState{NewPartition}},
	NewPartition:         {"NewPartition", []PartitionState{OnlinePartition, OfflinePartition}},
	OnlinePartition:      {"OnlinePartition", []PartitionState{OnlinePartition, OfflinePartition}},
	OfflinePartition:     {"OfflinePartition", []PartitionState{OnlinePartition, OfflinePartition, NonExistentPartition}},
}

func (s PartitionState) String() string { return partitionTransitions[s].name }

// ReplicaState is a state of the replica state machine.
type ReplicaState int8

// The states of a replica.
const (
	NonExistentReplica ReplicaState = iota
	NewReplica
	OnlineReplica
	OfflineReplica
	ReplicaDeletionStarted
	ReplicaDeletionSuccessful
	// ReplicaDeletionIneligible waits for a broker that is down, or failed to delete the replica.
	ReplicaDeletionIneligible
)

var replicaTransitions = [...]struct {
	name string
	to   []ReplicaState
}{
	NonExistentReplica:        {"NonExistentReplica", []ReplicaState{NewReplica}},
	NewReplica:                {"NewReplica", []ReplicaState{OnlineReplica, OfflineReplica}},
	OnlineReplica:             {"OnlineReplica", []ReplicaState{OnlineReplica, OfflineReplica}},
	OfflineReplica:            {"OfflineReplica", []ReplicaState{OnlineReplica, OfflineReplica, ReplicaDeletionStarted, ReplicaDeletionIneligible}},
	ReplicaDeletionStarted:    {"ReplicaDeletionStarted", []ReplicaState{ReplicaDeletionSuccessful, ReplicaDeletionIneligible}},
	ReplicaDeletionSuccessful: {"ReplicaDeletionSuccessful", []ReplicaState{NonExistentReplica}},
	ReplicaDeletionIneligible: {"ReplicaDeletionIneligible", []ReplicaState{OnlineReplica, OfflineReplica}},
}

func (s ReplicaState) String() string { return replicaTransitions[s].name }

// transitionPartition makes a transition, or logs and ignores an illegal one.
func (s *State) transitionPartition(p *partition, to PartitionState) {
	if !slices.Contains(partitionTransitions[p.state].to, to) {
		s.Log.Error("ignored an illegal transition", "partition", p.name(), "from", p.state, "to", to)
		return
	}
	if s.debugEnabled() {
		s.Log.Debug("partition changed state", "partition", p.name(), "from", p.state, "to", to,
			"leader", p.leadership.Leader, "leader_epoch", p.leadership.LeaderEpoch, "isr", p.leadership.ISR)
	}
	p.state = to
	if to == OfflinePartition && !p.topic.deleting {
		s.offline[p] = true
	} else {
		delete(s.offline, p)
	}
}

// transitionReplica makes a transition and queues the request that goes with it, or
// logs and ignores an illegal one.
func (s *State) transitionReplica(p *partition, r *replica, to ReplicaState) {
	from := r.state
	if !slices.Contains(replicaTransitions[from].to, to) {
		s.Log.Error("ignored an illegal transition", "partition", p.name(), "replica", r.broker, "from", from, "to", to)
		return
	}
	if s.debugEnabled() {
		s.Log.Debug("replica changed state", "partition", p.name(), "replica", r.broker, "from", from, "to", to)
	}
	r.state = to
	switch to {
	case NewReplica:
		s.queueRequest(p, r, sendLeaderAndISR|withIsNew)
	case OnlineReplica:
		r.unsent &^= sendStopReplica
		s.queueRequest(p, r, sendLeaderAndISR)
	case OfflineReplica:
		s.queueRequest(p, r, sendStopReplica)
	case ReplicaDeletionStarted:
		s.queueRequest(p, r, sendStopReplica|withDelete)
	case NonExistentReplica:
		p.replicas = slices.DeleteFunc(p.replicas, func(other *replica) bool { return other == r })
	case ReplicaDeletionSuccessful, ReplicaDeletionIneligible:
		// The broker has either responded or is down.
	}
}

// debugEnabled lets callers skip building log lines for thousands of transitions.
func (s *State) debugEnabled() bool { return s.Log.Enabled(context.Background(), slog.LevelDebug) }
