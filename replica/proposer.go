package replica

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/ibp"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica/internal/isr"
)

const (
	alterPartitionTimeout = 30 * time.Second
	maxProposalBackoff    = time.Second
	// The first version of AlterPartition that names topics by id.
	alterPartitionByID = 2
)

// proposer gathers ISR changes, so that one AlterPartition carries all that
// arose while the last was under way. A partition has one at a time.
type proposer struct {
	mu     sync.Mutex
	queued map[logstore.TopicPartition]proposal
	ready  chan struct{}
}

type proposal struct {
	*isr.Proposal
	partition   *partition
	topicID     logstore.TopicID
	leaderEpoch int32
}

// submit queues a proposal, if there is one. The caller holds p.mu.
func (p *partition) submit(change *isr.Proposal) {
	if change == nil {
		return
	}
	q := &p.m.proposer
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.queued == nil {
		q.queued = make(map[logstore.TopicPartition]proposal)
	}
	q.queued[p.id] = proposal{Proposal: change, partition: p, topicID: p.topicID, leaderEpoch: p.leaderEpoch}
	signal(q.ready)
}

func (q *proposer) take() map[logstore.TopicPartition]proposal {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.queued
	q.queued = nil
	return taken
}

func (m *Manager) sendProposals() {
	for failures := 0; ; {
		select {
		case <-m.ctx.Done():
			return
		case <-m.proposer.ready:
		}
		unanswered := m.proposer.take()
		if len(unanswered) == 0 {
			continue
		}
		if err := m.alterPartitions(unanswered); err != nil && failures == 0 && m.ctx.Err() == nil {
			m.log.Warn("cannot report ISR changes to the controller; trying again", "partitions", len(unanswered), "error", err)
		}
		if len(unanswered) == 0 {
			failures = 0
			continue
		}
		// The controller may have applied these, so they stay pending, and
		// are repeated until an answer or a new leader epoch settles them.
		pause(m.ctx, retryDelay(failures, maxProposalBackoff))
		failures++
		for _, again := range unanswered {
			again.ifPending(func(p *partition) { p.submit(again.Proposal) })
		}
	}
}

// ifPending runs act under the partition's mu, unless the proposal is moot.
func (c proposal) ifPending(act func(*partition)) {
	p := c.partition
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state == leading && p.tracker.Awaits(c.Proposal) {
		act(p)
	}
}

// alterPartitions sends proposals, and removes those that need no repeating.
func (m *Manager) alterPartitions(proposals map[logstore.TopicPartition]proposal) error {
	req := m.alterPartitionRequest(proposals)
	ctx, cancel := context.WithTimeout(m.ctx, alterPartitionTimeout)
	defer cancel()
	resp, err := m.opts.Cluster.AlterPartition(ctx, req)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return err
	}

	names := make(map[logstore.TopicID]string, len(req.Topics))
	for _, t := range req.Topics {
		names[t.TopicID] = t.Topic
	}
	var tally isrTally
	for _, t := range resp.Topics {
		if req.Version >= alterPartitionByID {
			t.Topic = names[t.TopidID]
		}
		for _, answer := range t.Partitions {
			id := logstore.TopicPartition{Topic: t.Topic, Index: answer.Partition}
			if sent, ok := proposals[id]; ok && sent.settle(answer, &tally) {
				delete(proposals, id)
			} else if answer.ErrorCode != 0 {
				err = kerr.ErrorForCode(answer.ErrorCode)
			}
		}
	}
	if tally.changed > 0 {
		m.log.Info("in-sync replicas changed", "partitions", tally.changed, "example", tally.example, "from", tally.from, "to", tally.to)
	}
	return err
}

// isrTally makes one log line of an answer that may cover thousands of partitions.
type isrTally struct {
	changed  int
	example  logstore.TopicPartition
	from, to []int32
}

func (m *Manager) alterPartitionRequest(proposals map[logstore.TopicPartition]proposal) *kmsg.AlterPartitionRequest {
	req := kmsg.NewPtrAlterPartitionRequest()
	req.Version = m.opts.Cluster.RequestVersion(kmsg.AlterPartition)
	req.BrokerID, req.BrokerEpoch = m.opts.BrokerID, m.opts.Cluster.BrokerEpoch()
	positions := make(map[string]int)
	for id, c := range proposals {
		at, ok := positions[id.Topic]
		if !ok {
			at = len(req.Topics)
			positions[id.Topic] = at
			t := kmsg.NewAlterPartitionRequestTopic()
			t.Topic, t.TopicID = id.Topic, c.topicID
			req.Topics = append(req.Topics, t)
		}
		if c.topicID.IsZero() {
			req.Version = min(req.Version, alterPartitionByID-1)
		}
		req.Topics[at].Partitions = append(req.Topics[at].Partitions, c.request())
	}
	return req
}

func (c proposal) request() kmsg.AlterPartitionRequestTopicPartition {
	ask := kmsg.NewAlterPartitionRequestTopicPartition()
	ask.Partition, ask.LeaderEpoch, ask.PartitionEpoch = c.partition.id.Index, c.leaderEpoch, c.Version
	ask.NewISR = c.ISR
	for _, id := range c.ISR {
		member := kmsg.NewAlterPartitionRequestTopicPartitionNewEpochISR()
		member.BrokerID = id
		if id == c.Joiner {
			member.BrokerEpoch = c.JoinerEpoch
		}
		ask.NewEpochISR = append(ask.NewEpochISR, member)
	}
	if c.HandOver {
		ask.UnknownTags.Set(ibp.HandOverTag, nil)
	}
	return ask
}

// settle applies the controller's answer, and reports whether it is final.
func (c proposal) settle(answer kmsg.AlterPartitionResponseTopicPartition, tally *isrTally) bool {
	switch answer.ErrorCode {
	case 0:
		c.ifPending(func(p *partition) {
			if answer.LeaderEpoch != p.leaderEpoch {
				return // LeaderAndIsr is on its way
			}
			if before := p.tracker.Members(); !slices.Equal(before, answer.ISR) {
				*tally = isrTally{changed: tally.changed + 1, example: p.id, from: before, to: answer.ISR}
				p.m.countISRChange(before, answer.ISR)
			}
			p.tracker.Confirm(answer.ISR, answer.PartitionEpoch)
			p.publish(roleChanged)
		})
	case kerr.IneligibleReplica.Code, kerr.OperationNotAttempted.Code:
		// Only these two vouch that no attempt of ours was applied.
		c.ifPending(func(p *partition) {
			p.tracker.Withdraw(time.Now())
			p.publish(0)
		})
	case kerr.FencedLeaderEpoch.Code, kerr.InvalidUpdateVersion.Code, kerr.InvalidRequest.Code,
		kerr.UnknownTopicOrPartition.Code, kerr.UnknownTopicID.Code, kerr.NewLeaderElected.Code:
		// Our view is stale. The proposal stays pending, which is the safe
		// side, until the controller's next word on the partition.
		c.partition.m.changes.Debug("the controller refused an ISR change", "partition", c.partition.id, "error", kerr.ErrorForCode(answer.ErrorCode))
	default:
		return false
	}
	return true
}
