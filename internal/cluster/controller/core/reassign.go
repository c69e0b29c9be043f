package core

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// ticksToConfirm is how long a reassignment waits for a live broker to confirm
// that it has deleted its replica. The broker is still told after that.
const ticksToConfirm = 2

// Reassign starts or redirects each move, or cancels it if its Replicas are
// nil. It returns the refusals. Of two moves for a partition, the last counts.
func (s *State) Reassign(moves []znode.Reassignment) map[topic.Partition]error {
	refusals := s.reassign(moves, true)
	for _, move := range moves {
		if refusals[move.Partition] == nil {
			s.moveRequests.strike(move.Partition)
		}
	}
	return refusals
}

func (s *State) reassign(moves []znode.Reassignment, onlyToLiveBrokers bool) map[topic.Partition]error {
	targets := map[topic.Partition][]int32{}
	for _, move := range moves {
		targets[move.Partition] = move.Replicas
	}
	refusals, plans := map[topic.Partition]error{}, map[*topicState]map[*partition]znode.Assignment{}
	for tp, target := range targets {
		p := s.lookup(tp)
		next, err := s.plan(tp, target, onlyToLiveBrokers)
		switch {
		case err != nil:
			refusals[tp] = err
		case next.Equal(p.assignment):
		case plans[p.topic] == nil:
			plans[p.topic] = map[*partition]znode.Assignment{p: next}
		default:
			plans[p.topic][p] = next
		}
	}
	for t, plan := range plans {
		stored := t.stored()
		for p, next := range plan {
			stored.Partitions[p.index] = withLeavers(next, p.stored)
		}
		if size := len(stored.Encode()); size > maxTopicBytes {
			for p := range plan {
				refusals[p.name()] = apierr.New(kerr.InvalidReplicaAssignment,
					"the topic's znode would need %d bytes, and ZooKeeper takes %d: move fewer partitions at once", size, maxTopicBytes)
			}
			continue
		}
		s.Log.Info("reassigning partitions", "topic", t.name, "partitions", len(plan))
		s.rewriteTopic(t)
		for p, next := range plan {
			p.stored, s.moving[p] = stored.Partitions[p.index], true
			s.assign(p, next)
		}
	}
	return refusals
}

// plan returns the assignment that takes a partition to target.
func (s *State) plan(tp topic.Partition, target []int32, onlyToLiveBrokers bool) (next znode.Assignment, err error) {
	if err := validateReplicas(target); target != nil && err != nil {
		return next, apierr.New(kerr.InvalidReplicaAssignment, "%s: %w", tp, err)
	}
	p := s.lookup(tp)
	switch {
	case target == nil && (p == nil || !p.assignment.IsBeingReassigned()):
		return next, apierr.New(kerr.NoReassignmentInProgress, "%s is not being reassigned", tp)
	case p == nil:
		return next, errNoPartition(tp)
	case p.topic.marked:
		return next, apierr.New(kerr.UnknownTopicOrPartition, "topic %q is being deleted", tp.Topic)
	case p.topic.damage != nil:
		return next, p.topic.unusable()
	case p.damage != nil:
		return next, p.unusable()
	}
	origin := without(p.assignment.Replicas, p.assignment.Adding)
	if target == nil {
		target = origin
	}
	next.Adding, next.Removing = without(target, origin), without(origin, target)
	next.Replicas = slices.Concat(target, next.Removing)
	down := first(next.Adding, func(id int32) bool { return s.brokers[id] == nil || s.brokers[id].stopping })
	if down != znode.NoLeader && onlyToLiveBrokers {
		return next, apierr.New(kerr.InvalidReplicaAssignment, "%s: broker %d is unknown or down", tp, down)
	}
	if slices.ContainsFunc(p.assignment.Replicas, p.inSync) && !slices.ContainsFunc(next.Replicas, p.inSync) {
		return next, apierr.New(kerr.InvalidReplicaAssignment, "%s: this would delete its only in-sync replicas, %v", tp, p.leadership.ISR)
	}
	return next, nil
}

// withLeavers is how next is stored until the replicas that it drops are
// deleted. They count as both added and removed, which changes neither where
// the partition comes from nor where it goes, for Kafka's controller too.
func withLeavers(next, previous znode.Assignment) znode.Assignment {
	leavers := without(previous.Replicas, next.Replicas)
	return znode.Assignment{
		Replicas: slices.Concat(next.Replicas, leavers),
		Adding:   slices.Concat(next.Adding, leavers),
		Removing: slices.Concat(next.Removing, leavers),
	}
}

// withoutLeavers undoes withLeavers.
func withoutLeavers(stored znode.Assignment) znode.Assignment {
	leavers := keep(stored.Adding, func(id int32) bool { return slices.Contains(stored.Removing, id) })
	return znode.Assignment{
		Replicas: without(stored.Replicas, leavers),
		Adding:   without(stored.Adding, leavers),
		Removing: without(stored.Removing, leavers),
	}
}

// resumeMove picks a reassignment up from the znodes. It starts a leader
// epoch, since the last controller may have died before it could.
func (s *State) resumeMove(p *partition) {
	s.moving[p] = true
	next := withoutLeavers(p.stored)
	if p.established() && !slices.ContainsFunc(next.Replicas, p.inSync) {
		next = p.stored
	}
	s.assign(p, next)
}

// assign puts an assignment in force: leadership leaves the replicas that it
// drops, and only then are they deleted.
func (s *State) assign(p *partition, next znode.Assignment) {
	p.assignment, p.waitUntil = next, s.ticks+ticksToConfirm
	for _, id := range next.Replicas {
		if p.replica(id) == nil {
			p.replicas = append(p.replicas, &replica{broker: id})
		}
	}
	s.reconcile(p)
	if p.established() && !p.rewritten {
		s.lead(p, p.leadership.Leader, p.leadership.ISR)
	}
}

func (s *State) advanceMove(p *partition) {
	if p.assignment.IsBeingReassigned() && s.arrived(p) {
		s.assign(p, znode.Assignment{Replicas: without(p.assignment.Replicas, p.assignment.Removing)})
		return
	}
	if p.topic.damage != nil || p.touched || p.awaitsDeletion() && s.ticks < p.waitUntil {
		return
	}
	if !p.stored.Equal(p.assignment) {
		p.stored = p.assignment
		s.rewriteTopic(p.topic)
	}
	if !p.assignment.IsBeingReassigned() {
		delete(s.moving, p)
		s.moveRequests.strike(p.name())
	}
}

// arrived reports whether every replica that stays is in sync, and alive.
func (s *State) arrived(p *partition) bool {
	return !slices.ContainsFunc(p.assignment.Replicas, func(id int32) bool {
		return !slices.Contains(p.assignment.Removing, id) && (!p.inSync(id) || !s.alive(p, id))
	})
}

// Reassignment is a partition that is moving.
type Reassignment struct {
	topic.Partition
	znode.Assignment
}

// Reassignments lists, in order, the moves that are neither done nor cancelled.
func (s *State) Reassignments() (list []Reassignment) {
	for _, p := range slices.SortedFunc(maps.Keys(s.moving), (*partition).compare) {
		if a := withoutLeavers(p.stored); a.IsBeingReassigned() {
			list = append(list, Reassignment{p.name(), a})
		}
	}
	return list
}

// moveRequests mirrors the znode at ReassignPartitionsPath.
type moveRequests struct {
	// stat identifies the data that was read or written last.
	stat    znode.Stat
	targets map[topic.Partition][]int32
	changed bool
}

// SetMoveRequests says what is at ReassignPartitionsPath. A move that is
// refused, or has nothing to do, is struck off.
func (s *State) SetMoveRequests(node znode.Node) {
	if node.Exists && node.Stat == s.moveRequests.stat {
		return
	}
	s.moveRequests = moveRequests{stat: node.Stat}
	if !node.Exists {
		return
	}
	moves, err := znode.DecodeReassignments(node.Data)
	if err != nil {
		s.Log.Error("cannot use a request for reassignments", "path", node.Path, "error", err)
		return
	}
	s.moveRequests.targets, s.moveRequests.changed = map[topic.Partition][]int32{}, len(moves) == 0
	for i, move := range moves {
		if move.Replicas == nil {
			moves[i].Replicas = []int32{} // a znode cannot cancel
		}
		s.moveRequests.targets[move.Partition] = moves[i].Replicas
	}
	refusals := s.reassign(moves, false)
	for _, move := range moves {
		if err := refusals[move.Partition]; err != nil && !s.movingTo(move) {
			s.Log.Warn("dropping a requested reassignment", "path", node.Path, "error", err)
		}
		if !s.movingTo(move) {
			s.moveRequests.strike(move.Partition)
		}
	}
}

func (s *State) movingTo(move znode.Reassignment) bool {
	p := s.lookup(move.Partition)
	return s.moving[p] && slices.Equal(without(p.assignment.Replicas, p.assignment.Removing), move.Replicas)
}

func (m *moveRequests) strike(tp topic.Partition) {
	if _, listed := m.targets[tp]; listed {
		delete(m.targets, tp)
		m.changed = true
	}
}

func (m *moveRequests) writes() []Write {
	if !m.changed {
		return nil
	}
	version := m.stat.Version
	if len(m.targets) == 0 {
		*m = moveRequests{}
		return []Write{{znode.Delete(znode.ReassignPartitionsPath, version)}}
	}
	var moves []znode.Reassignment
	for _, tp := range slices.SortedFunc(maps.Keys(m.targets), topic.Partition.Compare) {
		moves = append(moves, znode.Reassignment{Partition: tp, Replicas: m.targets[tp]})
	}
	m.changed, m.stat.Version = false, version+1
	return []Write{{znode.Set(znode.ReassignPartitionsPath, znode.EncodeReassignments(moves), version)}}
}
