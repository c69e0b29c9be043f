package core

import "github.com/klamm-mq/klamm/internal/zk/znode"

// reconcile updates a partition and its replicas to match the assignment and the
// live brokers. If they match already, it changes and allocates nothing.
func (s *State) reconcile(p *partition) {
	switch {
	case p.topic.deleting:
		for _, r := range p.replicas {
			s.deleteReplica(p, r)
		}
	case p.znodeErr == nil:
		s.reconcileLeader(p)
		for _, r := range p.replicas {
			if p.assigned(r.broker) {
				s.reconcileReplica(p, r)
			} else {
				s.deleteReplica(p, r)
			}
		}
	}
}

// reconcileLeader holds whichever election the state of the brokers calls for.
func (s *State) reconcileLeader(p *partition) {
	e := s.election(p)
	if !p.initialized() {
		if p.state == NonExistentPartition {
			s.transitionPartition(p, NewPartition)
		}
		if result, ok := e.newPartition(); ok {
			s.startLeaderEpoch(p, result)
		}
		return
	}
	result, changed := e.removeIneligible()
	if !changed {
		return
	}
	if result.risk == noRisk && result.leader != e.leader && p.state == OnlinePartition && !e.alive(e.leader) {
		// The state-change log shows the loss of a leader, even if it is replaced at once.
		s.transitionPartition(p, OfflinePartition)
	}
	s.startLeaderEpoch(p, result)
}

// startLeaderEpoch applies the result of an election. Brokers ignore a LeaderAndIsr
// without a higher leader epoch, so the controller also starts one to shrink the
// ISR or to change the assignment.
func (s *State) startLeaderEpoch(p *partition, result electionResult) {
	if p.initialized() && !p.writeQueued {
		p.leadership.LeaderEpoch++
	}
	p.leadership.LeaderEpoch = max(p.leadership.LeaderEpoch, result.minEpoch)
	former := p.leadership.Leader
	p.leadership.Leader, p.leadership.ISR = result.leader, result.isr
	s.queueStateWrite(p)
	if result.risk != noRisk {
		s.pending.atRisk[result.risk] = append(s.pending.atRisk[result.risk], p.name())
	}
	if result.leader == znode.NoLeader {
		s.transitionPartition(p, OfflinePartition)
	} else {
		s.transitionPartition(p, OnlinePartition)
	}
	e := s.election(p)
	for _, r := range p.replicas {
		// StopReplica alone would leave the old leader leading, so it gets LeaderAndIsr first.
		if e.serving(r.broker) || r.broker == former && e.alive(former) {
			s.queueRequest(p, r, sendLeaderAndISR)
		}
		if r.broker == result.leader && result.compared {
			s.queueRequest(p, r, withCompared)
		}
		if b := s.brokers[r.broker]; b != nil && result.leader != znode.NoLeader {
			delete(b.refused, p.name())
		}
	}
}

// reconcileReplica starts an assigned replica that can serve, and stops one that cannot.
func (s *State) reconcileReplica(p *partition, r *replica) {
	if r.state == ReplicaDeletionStarted {
		// A reassignment removed this replica, and another has added it back.
		s.transitionReplica(p, r, ReplicaDeletionIneligible)
		s.queueRequest(p, r, withIsNew)
	}
	if r.state == NonExistentReplica {
		s.transitionReplica(p, r, NewReplica)
	}
	switch serving := s.election(p).serving(r.broker); {
	case serving && r.state != OnlineReplica:
		s.transitionReplica(p, r, OnlineReplica)
	case !serving && r.state != OfflineReplica:
		s.transitionReplica(p, r, OfflineReplica)
	}
}

// deleteReplica takes a replica through the deletion states, as far as its broker allows.
func (s *State) deleteReplica(p *partition, r *replica) {
	present := s.registered(r.broker) != nil
	r.deletionFailed = r.deletionFailed && present
	if r.state == NewReplica || r.state == OnlineReplica || r.state == ReplicaDeletionIneligible && present && !r.deletionFailed {
		s.transitionReplica(p, r, OfflineReplica)
	}
	switch {
	case r.state == OfflineReplica && present:
		s.transitionReplica(p, r, ReplicaDeletionStarted)
	case r.state == OfflineReplica, r.state == ReplicaDeletionStarted && !present:
		s.transitionReplica(p, r, ReplicaDeletionIneligible)
	}
}
