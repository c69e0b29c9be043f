package core

import "github.com/klamm-mq/klamm/internal/zk/znode"

// reconcile brings a partition and its replicas in line with the facts. It
// changes nothing, and allocates nothing, if they already are.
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

// alive reports whether the replica is assigned, and has a broker and a disk.
func (s *State) alive(p *partition, id int32) bool {
	b := s.registered(id)
	return b != nil && p.assigned(id) && !b.offlineReplicas[p.name()]
}

// eligible reports whether the replica may join the ISR or become leader.
func (s *State) eligible(p *partition, id int32) bool {
	return s.alive(p, id) && !s.brokers[id].shuttingDown
}

// serving differs from eligible in that a broker that is shutting down goes on
// leading what no other can take.
func (s *State) serving(p *partition, id int32) bool {
	return s.eligible(p, id) || id == p.leadership.Leader && s.alive(p, id)
}

// successor is the first replica, in assignment order, that is eligible, in
// sync and not the leader.
func (s *State) successor(p *partition) int32 {
	return first(p.assignment.Replicas, func(id int32) bool {
		return id != p.leadership.Leader && p.inSync(id) && s.eligible(p, id)
	})
}

// reconcileLeader replaces a leader that cannot stay, and takes the replicas
// that cannot serve out of the ISR.
func (s *State) reconcileLeader(p *partition) {
	if !p.initialized() {
		s.establish(p)
		return
	}
	was := p.leadership
	leader := was.Leader
	if !s.eligible(p, leader) {
		if next := s.successor(p); next != znode.NoLeader || !s.alive(p, leader) {
			leader = next
		}
	}
	isr := filter(was.ISR, func(id int32) bool { return id == leader || s.eligible(p, id) })
	if len(isr) == 0 {
		// The ISR is never emptied. Of members lost together the leader stays,
		// since it has the longest log.
		if isr = was.ISR; p.inSync(was.Leader) {
			isr = []int32{was.Leader}
		}
	}
	if leader == was.Leader && len(isr) == len(was.ISR) {
		return
	}
	switch warnings := &s.pending.warnings; {
	case leader == znode.NoLeader:
		warnings.Offline = append(warnings.Offline, p.name())
	case was.Leader == znode.NoLeader && len(was.ISR) == 1 && len(p.assignment.Replicas) > 1:
		warnings.LastReplica = append(warnings.LastReplica, p.name())
	case leader != was.Leader && p.state == OnlinePartition && !s.alive(p, was.Leader):
		s.transitionPartition(p, OfflinePartition)
	}
	s.startLeaderEpoch(p, leader, isr)
}

// establish gives a new partition its first leader, if a replica is eligible.
func (s *State) establish(p *partition) {
	if p.state == NonExistentPartition {
		s.transitionPartition(p, NewPartition)
	}
	if isr := filter(p.assignment.Replicas, func(id int32) bool { return s.eligible(p, id) }); len(isr) > 0 {
		s.startLeaderEpoch(p, isr[0], isr)
	}
}

// startLeaderEpoch starts a leader epoch. Brokers ignore a role without a newer one, so
// this is also how they learn of a smaller ISR or a new assignment.
func (s *State) startLeaderEpoch(p *partition, leader int32, isr []int32) {
	if p.initialized() && !p.writeQueued {
		p.leadership.LeaderEpoch++
	}
	former := p.leadership.Leader
	p.leadership.Leader, p.leadership.ISR = leader, isr
	s.queueStateWrite(p)
	if leader == znode.NoLeader {
		s.transitionPartition(p, OfflinePartition)
	} else {
		s.transitionPartition(p, OnlinePartition)
	}
	for _, r := range p.replicas {
		// A stopped leader would go on leading, so it hears of its successor first.
		if s.serving(p, r.broker) || r.broker == former && s.alive(p, former) {
			s.queueRequest(p, r, sendLeaderAndISR)
		}
	}
}

// reconcileReplica starts an assigned replica that can serve, and stops one that cannot.
func (s *State) reconcileReplica(p *partition, r *replica) {
	if r.state == ReplicaDeletionStarted {
		// It was moved away, and has been moved back.
		s.transitionReplica(p, r, ReplicaDeletionIneligible)
		s.queueRequest(p, r, withIsNew)
	}
	if r.state == NonExistentReplica {
		s.transitionReplica(p, r, NewReplica)
	}
	switch serving := s.serving(p, r.broker); {
	case serving && r.state != OnlineReplica:
		s.transitionReplica(p, r, OnlineReplica)
	case !serving && r.state != OfflineReplica:
		s.transitionReplica(p, r, OfflineReplica)
	}
}

// deleteReplica takes a replica as far towards deletion as its broker allows.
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
