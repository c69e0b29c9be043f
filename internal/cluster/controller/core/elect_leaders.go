package core

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Partitions lists, in order, the partitions that clients can see.
func (s *State) Partitions() (all []topic.Partition) {
	for p := range s.allPartitions {
		if p.initialized() && !p.topic.deleting {
			all = append(all, p.name())
		}
	}
	slices.SortFunc(all, topic.Partition.Compare)
	return all
}

// ElectPreferred holds a preferred leader election.
func (s *State) ElectPreferred(tp topic.Partition) error {
	p, err := s.elect(tp, election.preferred)
	if err == nil {
		s.reconcile(p)
	}
	return err
}

// ElectUnclean holds an unclean leader election. If recovering is set, the new
// leader starts in the RECOVERING state (KIP-704).
func (s *State) ElectUnclean(tp topic.Partition, recovering bool) error {
	p, err := s.elect(tp, election.unclean)
	if err == nil && recovering {
		p.leadership.Recovering = true
	}
	return err
}

// elect holds a requested election under one of the rules of election.go.
func (s *State) elect(tp topic.Partition, rule func(election) (electionResult, error)) (*partition, error) {
	p := s.lookup(tp)
	switch {
	case p == nil:
		return nil, errNoPartition(tp)
	case p.topic.queuedForDeletion:
		return nil, apierr.New(kerr.InvalidTopicException, "topic %q is being deleted", tp.Topic)
	case p.znodeErr != nil:
		return nil, p.errCorrupt()
	}
	result, err := rule(s.election(p))
	if err == nil {
		s.startLeaderEpoch(p, result)
	}
	return p, err
}

// UncleanCandidates lists, in order, the offline partitions that an unclean election
// would bring online.
func (s *State) UncleanCandidates() (candidates []topic.Partition) {
	for _, p := range slices.SortedFunc(maps.Keys(s.offline), (*partition).compare) {
		if s.election(p).uncleanLeader() != znode.NoLeader {
			candidates = append(candidates, p.name())
		}
	}
	return candidates
}

func errNoPartition(tp topic.Partition) error {
	return apierr.New(kerr.UnknownTopicOrPartition, "there is no partition %d of topic %q", tp.Index, tp.Topic)
}

// AutoRebalanceLeaders holds preferred leader elections for each broker whose leader
// imbalance is above percent (auto.leader.rebalance.enable).
func (s *State) AutoRebalanceLeaders(percent int) {
	preferredCount, notLed := map[int32]int{}, map[int32][]topic.Partition{}
	for p := range s.allPartitions {
		if p.topic.queuedForDeletion {
			continue
		}
		preferred := p.assignment.Replicas[0]
		preferredCount[preferred]++
		if p.initialized() && p.leadership.Leader != preferred {
			notLed[preferred] = append(notLed[preferred], p.name())
		}
	}
	for id, partitions := range notLed {
		if len(partitions)*100 > preferredCount[id]*percent {
			for _, tp := range partitions {
				_ = s.ElectPreferred(tp) // a failure is retried at the next check
			}
		}
	}
}

// ElectPreferredFromZnode holds the elections listed in
// /admin/preferred_replica_election, and deletes that znode.
func (s *State) ElectPreferredFromZnode(node znode.Node) {
	if !node.Exists {
		return
	}
	partitions, err := znode.DecodePartitionList(node.Data)
	if err != nil {
		s.Log.Error("dropping a request for elections", "path", node.Path, "error", err)
	}
	for _, tp := range partitions {
		if err := s.ElectPreferred(tp); err != nil && apierr.Code(err) != kerr.ElectionNotNeeded.Code {
			s.Log.Warn("skipping a requested election", "path", node.Path, "error", err)
		}
	}
	s.pending.final = append(s.pending.final, Write{znode.Delete(node.Path, node.Stat.Version)})
}
