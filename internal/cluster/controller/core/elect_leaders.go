package core

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Partitions lists those that clients can see, in order.
func (s *State) Partitions() (all []topic.Partition) {
	for p := range s.allPartitions {
		if p.initialized() && !p.topic.deleting {
			all = append(all, p.name())
		}
	}
	slices.SortFunc(all, topic.Partition.Compare)
	return all
}

// ElectPreferred makes the partition's first replica its leader.
func (s *State) ElectPreferred(tp topic.Partition) error {
	p, err := s.electable(tp)
	if err != nil {
		return err
	}
	result, err := s.election(p).preferred()
	if err != nil {
		return err
	}
	s.startLeaderEpoch(p, result)
	s.reconcile(p)
	return nil
}

// ElectUnclean gives a partition without a leader its first live replica,
// giving up the records that this replica lacks.
func (s *State) ElectUnclean(tp topic.Partition, recovering bool) error {
	p, err := s.electable(tp)
	if err != nil {
		return err
	}
	result, err := s.election(p).unclean()
	if err != nil {
		return err
	}
	p.leadership.Recovering = p.leadership.Recovering || recovering
	s.startLeaderEpoch(p, result)
	return nil
}

// UncleanCandidates lists, in order, the partitions that only ElectUnclean can help.
func (s *State) UncleanCandidates() (candidates []topic.Partition) {
	for _, p := range slices.SortedFunc(maps.Keys(s.offline), (*partition).compare) {
		if s.election(p).uncleanLeader() != znode.NoLeader {
			candidates = append(candidates, p.name())
		}
	}
	return candidates
}

func (s *State) electable(tp topic.Partition) (*partition, error) {
	switch p := s.lookup(tp); {
	case p == nil:
		return nil, errNoPartition(tp)
	case p.topic.queuedForDeletion:
		return nil, apierr.New(kerr.InvalidTopicException, "topic %q is being deleted", tp.Topic)
	case p.znodeErr != nil:
		return nil, p.errCorrupt()
	default:
		return p, nil
	}
}

func errNoPartition(tp topic.Partition) error {
	return apierr.New(kerr.UnknownTopicOrPartition, "there is no partition %d of topic %q", tp.Index, tp.Topic)
}

// AutoRebalanceLeaders gives their partitions back to the brokers that lack more than
// percent of those they should lead.
func (s *State) AutoRebalanceLeaders(percent int) {
	preferring, displaced := map[int32]int{}, map[int32][]topic.Partition{}
	for p := range s.allPartitions {
		if p.topic.queuedForDeletion {
			continue
		}
		preferred := p.assignment.Replicas[0]
		preferring[preferred]++
		if p.initialized() && p.leadership.Leader != preferred {
			displaced[preferred] = append(displaced[preferred], p.name())
		}
	}
	for id, partitions := range displaced {
		if len(partitions)*100 > preferring[id]*percent {
			for _, tp := range partitions {
				_ = s.ElectPreferred(tp) // one that is not ready waits for the next round
			}
		}
	}
}

// ElectPreferredFromZnode carries out and removes the request at PreferredElectionPath.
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
