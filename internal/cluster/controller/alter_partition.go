package controller

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/controller/core"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/ibp"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// AlterPartition handles a leader's ISR shrinks and expansions, and responds when they are stored.
func (c *Controller) AlterPartition(ctx context.Context, req *kmsg.AlterPartitionRequest) *kmsg.AlterPartitionResponse {
	resp, err := runEvent(ctx, c.newRequest(0), func(ctx context.Context, t *term) (*kmsg.AlterPartitionResponse, error) {
		resp := req.ResponseKind().(*kmsg.AlterPartitionResponse)
		sender, live, err := t.lookUpSender(ctx, req.BrokerID, req.BrokerEpoch)
		if !live || sender.Epoch != req.BrokerEpoch {
			resp.ErrorCode = kerr.StaleBrokerEpoch.Code
			return resp, err
		}
		seen := map[topic.Partition]bool{}
		for _, proposals := range req.Topics {
			resp.Topics = append(resp.Topics, t.alterTopic(req, proposals, seen))
		}
		return resp, nil
	})
	if err != nil {
		resp = req.ResponseKind().(*kmsg.AlterPartitionResponse)
		resp.ErrorCode = apierr.Code(err)
	}
	return resp
}

func (t *term) alterTopic(req *kmsg.AlterPartitionRequest, proposals kmsg.AlterPartitionRequestTopic, seen map[topic.Partition]bool) kmsg.AlterPartitionResponseTopic {
	results := kmsg.AlterPartitionResponseTopic{Topic: proposals.Topic, TopidID: proposals.TopicID}
	name, found := proposals.Topic, true
	if req.Version >= 2 {
		name, found = t.state.TopicName(proposals.TopicID)
	}
	for _, p := range proposals.Partitions {
		tp := topic.Partition{Topic: name, Index: p.Partition}
		var info *core.PartitionInfo
		var err error
		switch {
		case !found:
			err = errNoTopicID(proposals.TopicID)
		case seen[tp] || p.LeaderRecoveryState&^1 != 0:
			err = apierr.New(kerr.InvalidRequest, "%s is named twice, or its recovery state is neither 0 nor 1", tp)
		default:
			info, err = t.state.AlterISR(parseProposal(req.BrokerID, tp, p))
		}
		seen[tp] = true
		result := kmsg.AlterPartitionResponseTopicPartition{Partition: p.Partition, ErrorCode: alterPartitionCode(err, req.Version)}
		if err != nil {
			t.stateLog.Debug("rejected an ISR change", "partition", tp, "error", err)
		} else {
			result.LeaderID, result.LeaderEpoch, result.ISR, result.PartitionEpoch = info.Leader, info.LeaderEpoch, info.ISR, info.PartitionEpoch
			if info.Recovering {
				result.LeaderRecoveryState = 1
			}
		}
		results.Partitions = append(results.Partitions, result)
	}
	return results
}

func parseProposal(leader int32, tp topic.Partition, p kmsg.AlterPartitionRequestTopicPartition) core.Proposal {
	proposal := core.Proposal{
		Partition:      tp,
		Leader:         leader,
		LeaderEpoch:    p.LeaderEpoch,
		PartitionEpoch: p.PartitionEpoch,
		Recovering:     p.LeaderRecoveryState == 1,
	}
	for _, member := range p.NewEpochISR {
		proposal.ISR, proposal.BrokerEpochs = append(proposal.ISR, member.BrokerID), append(proposal.BrokerEpochs, member.BrokerEpoch)
	}
	if proposal.ISR == nil {
		proposal.ISR = p.NewISR
	}
	_, proposal.HandOver = ibp.Tag(&p.UnknownTags, ibp.HandOverTag)
	return proposal
}

// alterPartitionCode gives versions 0 and 1 codes that they know.
func alterPartitionCode(err error, version int16) int16 {
	switch {
	case version < 2 && errors.Is(err, kerr.IneligibleReplica):
		return kerr.OperationNotAttempted.Code
	case version < 2 && errors.Is(err, kerr.NewLeaderElected):
		return kerr.FencedLeaderEpoch.Code
	}
	return apierr.Code(err)
}
