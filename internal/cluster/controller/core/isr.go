package core

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Proposal is one partition of AlterPartition: a leader's request to shrink or expand its ISR.
type Proposal struct {
	Partition                   topic.Partition
	Leader                      int32
	LeaderEpoch, PartitionEpoch int32
	ISR                         []int32
	// BrokerEpochs is empty, or has the broker epoch that the leader knows for each ISR member.
	BrokerEpochs []int64
	Recovering   bool
	// HandOver asks for another in-sync replica to lead, if there is one.
	HandOver bool
}

// AlterISR accepts or rejects a proposal, and returns the partition's resulting state.
func (s *State) AlterISR(proposal Proposal) (*PartitionInfo, error) {
	p := s.lookup(proposal.Partition)
	if p == nil || !p.initialized() || p.topic.deleting {
		return nil, errNoPartition(proposal.Partition)
	}
	if err := p.checkEpochs(proposal); err != nil {
		return nil, err
	}
	// Check only a real change: the retry of an accepted proposal has a stale partition epoch.
	if current := p.leadership; proposal.Leader != current.Leader || !slices.Equal(proposal.ISR, current.ISR) || proposal.Recovering != current.Recovering {
		if err := s.checkChange(p, proposal); err != nil {
			return nil, err
		}
		p.leadership.ISR, p.leadership.Recovering = proposal.ISR, proposal.Recovering
		s.queueStateWrite(p)
		if s.debugEnabled() {
			s.Log.Debug("ISR changed", "partition", p.name(), "isr", proposal.ISR, "partition_epoch", p.version)
		}
		return s.partitionInfo(p), nil
	}
	if result, ok := s.election(p).handOver(); proposal.HandOver && ok {
		s.startLeaderEpoch(p, result)
		s.reconcile(p)
		return nil, apierr.New(kerr.NewLeaderElected, "broker %d now leads %s", result.leader, p.name())
	}
	return s.partitionInfo(p), nil
}

func (p *partition) checkEpochs(proposal Proposal) error {
	switch current := p.leadership; {
	case proposal.LeaderEpoch > current.LeaderEpoch || proposal.PartitionEpoch > p.version:
		return apierr.New(kerr.NotController, "the leader of %s has a newer epoch than this controller knows", p.name())
	case proposal.LeaderEpoch < current.LeaderEpoch:
		return apierr.New(kerr.FencedLeaderEpoch, "%s is in leader epoch %d, not %d", p.name(), current.LeaderEpoch, proposal.LeaderEpoch)
	}
	return nil
}

func (s *State) checkChange(p *partition, proposal Proposal) error {
	switch {
	case proposal.PartitionEpoch < p.version:
		return apierr.New(kerr.InvalidUpdateVersion, "%s is in partition epoch %d, not %d", p.name(), p.version, proposal.PartitionEpoch)
	case proposal.Recovering && (len(proposal.ISR) > 1 || !p.leadership.Recovering):
		return apierr.New(kerr.InvalidRequest, "a leader recovers only after an unclean election, and alone in the ISR")
	}
	if err := s.election(p).checkISRExpansion(proposal); err != nil {
		return err
	}
	// Kafka makes neither of these checks. They come last, so that Kafka's error codes
	// take precedence.
	switch {
	case proposal.Leader != p.leadership.Leader:
		return apierr.New(kerr.InvalidRequest, "broker %d does not lead %s", proposal.Leader, p.name())
	case znode.ValidateReplicas(proposal.ISR) != nil || !slices.Contains(proposal.ISR, proposal.Leader):
		return apierr.New(kerr.InvalidRequest, "an ISR lists its leader, and no broker twice")
	}
	return nil
}

// SetPartitionState applies a state znode that a leader wrote itself, as older brokers do.
func (s *State) SetPartitionState(tp topic.Partition, node znode.Node) {
	p := s.lookup(tp)
	if p == nil || !p.initialized() || p.topic.deleting || !node.Exists || node.Stat.Version <= p.version {
		return
	}
	leadership, err := znode.DecodePartitionState(node.Data)
	if err != nil {
		s.Log.Error("cannot use a partition's znode", "path", node.Path, "error", err)
		return
	}
	p.leadership, p.version = leadership, node.Stat.Version
	s.queueUpdateMetadata(p)
	s.reconcile(p)
}

// DeleteNotifications deletes notification znodes, after the writes that they caused.
func (s *State) DeleteNotifications(notifications []znode.Node) {
	for _, node := range notifications {
		s.pending.final = append(s.pending.final, Write{znode.Delete(node.Path, znode.AnyVersion)})
	}
}
