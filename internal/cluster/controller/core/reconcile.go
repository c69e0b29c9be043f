package core

import "github.com/klamm-mq/klamm/internal/zk/znode"

// reconcile brings a partition and its replicas in line with the facts. It
// changes nothing, and allocates nothing, if they already are.
func (s *State) reconcile(p *partition) {
	switch {
	case p.topic.deleting:
		for _, r := range p.replicas {
			s.retire(p, r)
		}
	case p.damage == nil:
		s.settleLeadership(p)
		for _, r := range p.replicas {
			if p.assigned(r.broker) {
				s.settleReplica(p, r)
			} else {
				s.retire(p, r)
			}
		}
	}
}

// alive reports whether the replica is assigned, and has a broker and a disk.
func (s *State) alive(p *partition, id int32) bool {
	b := s.registered(id)
	return b != nil && p.assigned(id) && !b.failed[p.name()]
}

// eligible reports whether the replica may join the ISR or become leader.
func (s *State) eligible(p *partition, id int32) bool {
	return s.alive(p, id) && !s.brokers[id].stopping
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

// settleLeadership replaces a leader that cannot stay, and takes the replicas
// that cannot serve out of the ISR.
func (s *State) settleLeadership(p *partition) {
	if !p.established() {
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
	isr := keep(was.ISR, func(id int32) bool { return id == leader || s.eligible(p, id) })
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
	switch notices := &s.pending.notices; {
	case leader == znode.NoLeader:
		notices.Leaderless = append(notices.Leaderless, p.name())
	case was.Leader == znode.NoLeader && len(was.ISR) == 1 && len(p.assignment.Replicas) > 1:
		notices.LastReplica = append(notices.LastReplica, p.name())
	case leader != was.Leader && p.state == OnlinePartition && !s.alive(p, was.Leader):
		s.movePartition(p, OfflinePartition)
	}
	s.lead(p, leader, isr)
}

// establish gives a new partition its first leader, if a replica is eligible.
func (s *State) establish(p *partition) {
	if p.state == NonExistentPartition {
		s.movePartition(p, NewPartition)
	}
	if isr := keep(p.assignment.Replicas, func(id int32) bool { return s.eligible(p, id) }); len(isr) > 0 {
		s.lead(p, isr[0], isr)
	}
}

// lead starts a leader epoch. Brokers ignore a role without a newer one, so
// this is also how they learn of a smaller ISR or a new assignment.
func (s *State) lead(p *partition, leader int32, isr []int32) {
	if p.established() && !p.rewritten {
		p.leadership.LeaderEpoch++
	}
	former := p.leadership.Leader
	p.leadership.Leader, p.leadership.ISR = leader, isr
	s.rewrite(p)
	if leader == znode.NoLeader {
		s.movePartition(p, OfflinePartition)
	} else {
		s.movePartition(p, OnlinePartition)
	}
	for _, r := range p.replicas {
		// A stopped leader would go on leading, so it hears of its successor first.
		if s.serving(p, r.broker) || r.broker == former && s.alive(p, former) {
			s.owe(p, r, takeRole)
		}
	}
}

// settleReplica starts an assigned replica that can serve, and stops one that cannot.
func (s *State) settleReplica(p *partition, r *replica) {
	if r.state == ReplicaDeletionStarted {
		// It was moved away, and has been moved back.
		s.moveReplica(p, r, ReplicaDeletionIneligible)
		s.owe(p, r, asNew)
	}
	if r.state == NonExistentReplica {
		s.moveReplica(p, r, NewReplica)
	}
	switch serving := s.serving(p, r.broker); {
	case serving && r.state != OnlineReplica:
		s.moveReplica(p, r, OnlineReplica)
	case !serving && r.state != OfflineReplica:
		s.moveReplica(p, r, OfflineReplica)
	}
}

// retire takes a replica as far towards deletion as its broker allows.
func (s *State) retire(p *partition, r *replica) {
	present := s.registered(r.broker) != nil
	r.refused = r.refused && present
	if r.state == NewReplica || r.state == OnlineReplica || r.state == ReplicaDeletionIneligible && present && !r.refused {
		s.moveReplica(p, r, OfflineReplica)
	}
	switch {
	case r.state == OfflineReplica && present:
		s.moveReplica(p, r, ReplicaDeletionStarted)
	case r.state == OfflineReplica, r.state == ReplicaDeletionStarted && !present:
		s.moveReplica(p, r, ReplicaDeletionIneligible)
	}
}
