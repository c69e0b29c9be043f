package replica

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/logstore"
)

// upToHighWatermark is the offset with which DeleteRecords asks for everything.
const upToHighWatermark = -1

// trim is a new start offset that the followers have yet to adopt.
type trim struct {
	partition *partition
	term      *term
	offset    int64
	answer    *kmsg.DeleteRecordsResponseTopicPartition
}

// DeleteRecords moves the start of logs, and waits until every live replica
// has done the same.
func (m *Manager) DeleteRecords(ctx context.Context, req *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(req.TimeoutMillis)*time.Millisecond)
	defer cancel()

	resp := kmsg.NewPtrDeleteRecordsResponse()
	resp.Version = req.Version
	var trims []trim
	for _, t := range req.Topics {
		answers := kmsg.NewDeleteRecordsResponseTopic()
		answers.Topic, answers.Partitions = t.Topic, make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions))
		for i, ask := range t.Partitions {
			answer := &answers.Partitions[i]
			answer.Partition, answer.LowWatermark = ask.Partition, -1
			started, err := m.trim(logstore.TopicPartition{Topic: t.Topic, Index: ask.Partition}, ask.Offset)
			if answer.ErrorCode = apierr.Code(err); err == nil {
				started.answer = answer
				trims = append(trims, started)
			}
		}
		resp.Topics = append(resp.Topics, answers)
	}
	for _, t := range trims {
		t.answer.ErrorCode = apierr.Code(t.await(ctx))
	}
	return resp
}

func (m *Manager) trim(id logstore.TopicPartition, offset int64) (trim, error) {
	if topic.IsInternal(id.Topic) && m.opts.Cluster.HasPartition(id) {
		return trim{}, apierr.New(kerr.InvalidTopicException, "the records of %s are a coordinator's state", id)
	}
	p, err := m.acquire(id, anyEpoch, leaderOnly)
	if err != nil {
		return trim{}, err
	}
	defer p.role.RUnlock()

	if offset == upToHighWatermark {
		offset = p.log.Offsets().HighWatermark
	}
	switch {
	case !p.log.Config().Delete:
		return trim{}, apierr.New(kerr.PolicyViolation, "the cleanup.policy of %s does not include delete", id)
	case offset < 0:
		return trim{}, apierr.New(kerr.OffsetOutOfRange, "%s has no offset %d", id, offset)
	}
	if err := p.log.AdvanceLogStartOffset(offset); err != nil {
		return trim{}, err
	}
	p.announce(startMoved)
	return trim{partition: p, term: p.term, offset: offset}, nil
}

func (t trim) await(ctx context.Context) error {
	p := t.partition
	// Deleted records must not come back after a crash.
	if err := p.log.CheckpointLogStartOffset(); err != nil {
		return err
	}
	var deposed bool
	settled := p.await(ctx, func() bool {
		if deposed = t.term.over; !deposed {
			t.answer.LowWatermark = p.lowWatermark()
		}
		return deposed || t.answer.LowWatermark >= t.offset
	})
	switch {
	case deposed:
		return p.errNotLeader()
	case !settled:
		return kerr.RequestTimedOut
	}
	return nil
}

// lowWatermark is the earliest start offset among the live replicas.
func (p *partition) lowWatermark() int64 {
	low := p.log.Offsets().Start
	for _, f := range p.tracker.Followers() {
		if p.m.alive(f.ID) {
			low = min(low, f.Start)
		}
	}
	return low
}
