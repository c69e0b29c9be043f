package replica

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica/internal/fetchsession"
)

// upToHighWatermark is the offset with which DeleteRecords asks for everything.
const upToHighWatermark = -1

// delayedDeleteRecords is a new start offset that the followers have yet to adopt.
type delayedDeleteRecords struct {
	partition  *partition
	leadership *leadership
	offset     int64
	result     *kmsg.DeleteRecordsResponseTopicPartition
}

// DeleteRecords moves the start of logs, and waits until every live replica
// has done the same.
func (m *Manager) DeleteRecords(ctx context.Context, req *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(req.TimeoutMillis)*time.Millisecond)
	defer cancel()

	resp := kmsg.NewPtrDeleteRecordsResponse()
	resp.Version = req.Version
	var delayed []delayedDeleteRecords
	for _, t := range req.Topics {
		results := kmsg.NewDeleteRecordsResponseTopic()
		results.Topic, results.Partitions = t.Topic, make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions))
		for i, part := range t.Partitions {
			result := &results.Partitions[i]
			result.Partition, result.LowWatermark = part.Partition, -1
			started, err := m.deleteRecords(logstore.TopicPartition{Topic: t.Topic, Index: part.Partition}, part.Offset)
			if result.ErrorCode = apierr.Code(err); err == nil {
				started.result = result
				delayed = append(delayed, started)
			}
		}
		resp.Topics = append(resp.Topics, results)
	}
	for _, t := range delayed {
		t.result.ErrorCode = apierr.Code(t.await(ctx))
	}
	return resp
}

func (m *Manager) deleteRecords(id logstore.TopicPartition, offset int64) (delayedDeleteRecords, error) {
	if topic.IsInternal(id.Topic) && m.opts.Cluster.HasPartition(id) {
		return delayedDeleteRecords{}, apierr.New(kerr.InvalidTopicException, "the records of %s are a coordinator's state", id)
	}
	p, err := m.acquire(id, anyEpoch, leaderOnly)
	if err != nil {
		return delayedDeleteRecords{}, err
	}
	defer p.roleMu.RUnlock()

	if offset == upToHighWatermark {
		offset = p.log.Offsets().HighWatermark
	}
	switch {
	case !p.log.Config().Delete:
		return delayedDeleteRecords{}, apierr.New(kerr.PolicyViolation, "the cleanup.policy of %s does not include delete", id)
	case offset < 0:
		return delayedDeleteRecords{}, apierr.New(kerr.OffsetOutOfRange, "%s has no offset %d", id, offset)
	}
	if err := p.log.AdvanceLogStartOffset(offset); err != nil {
		return delayedDeleteRecords{}, err
	}
	p.Notify(fetchsession.LogStartAdvanced)
	return delayedDeleteRecords{partition: p, leadership: p.leadership, offset: offset}, nil
}

func (t delayedDeleteRecords) await(ctx context.Context) error {
	p := t.partition
	// Deleted records must not come back after a crash.
	if err := p.log.CheckpointLogStartOffset(); err != nil {
		return err
	}
	var resigned bool
	completed := p.await(ctx, func() bool {
		if resigned = t.leadership.ended; !resigned {
			t.result.LowWatermark = p.lowWatermark()
		}
		return resigned || t.result.LowWatermark >= t.offset
	})
	switch {
	case resigned:
		return p.errNotLeader()
	case !completed:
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
