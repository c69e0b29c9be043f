package replica

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/replica/internal/fetchsession"
)

// upToHighWatermark is the offset with which DeleteRecords asks for all committed records.
const upToHighWatermark = -1

// delayedDeleteRecords waits for the followers to reach a new log start offset.
type delayedDeleteRecords struct {
	partition  *partition
	leadership *leadership
	offset     int64
	result     *kmsg.DeleteRecordsResponseTopicPartition
}

// DeleteRecords advances log start offsets, and waits until every live replica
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
			d, err := m.deleteRecords(topic.Partition{Topic: t.Topic, Index: part.Partition}, part.Offset)
			if result.ErrorCode = apierr.Code(err); err == nil {
				d.result = result
				delayed = append(delayed, d)
			}
		}
		resp.Topics = append(resp.Topics, results)
	}
	for _, d := range delayed {
		d.result.ErrorCode = apierr.Code(d.wait(ctx))
	}
	return resp
}

func (m *Manager) deleteRecords(id topic.Partition, offset int64) (delayedDeleteRecords, error) {
	if _, exists := m.opts.Cluster.Partition(id); exists && topic.IsInternal(id.Topic) {
		return delayedDeleteRecords{}, apierr.New(kerr.InvalidTopicException, "cannot delete records from %s, which is an internal topic", id)
	}
	return m.advanceLogStart(id, anyEpoch, offset)
}

// Prune deletes the records below offset from a coordinator's log. Whatever the flush
// settings, it first syncs the records that replace them. It does not wait for the followers,
// because the deleted records do no harm if they come back.
func (m *Manager) Prune(ctx context.Context, id topic.Partition, leaderEpoch int32, offset int64) error {
	log, err := m.LeaderLog(id)
	if err == nil {
		err = log.Sync(ctx)
	}
	if err == nil {
		_, err = m.advanceLogStart(id, leaderEpoch, offset)
	}
	return err
}

func (m *Manager) advanceLogStart(id topic.Partition, leaderEpoch int32, offset int64) (delayedDeleteRecords, error) {
	p, err := m.acquire(id, leaderEpoch, leaderOnly)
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
	// Before a follower can learn of the offset, which it must store in case it is elected.
	p.mu.Lock()
	p.tracker.DeletedTo = max(p.tracker.DeletedTo, min(offset, p.log.Offsets().HighWatermark))
	p.mu.Unlock()
	if err := p.log.AdvanceLogStartOffset(offset); err != nil {
		return delayedDeleteRecords{}, err
	}
	p.Notify(fetchsession.LogStartAdvanced)
	return delayedDeleteRecords{partition: p, leadership: p.leadership, offset: offset}, nil
}

func (d delayedDeleteRecords) wait(ctx context.Context) error {
	// Deleted records must not come back after a crash.
	if err := d.partition.log.CheckpointLogStartOffset(); err != nil {
		return err
	}
	poll := func() (<-chan struct{}, error) { return d.partition.poll(d.tryComplete) }
	if completed, err := await(ctx, poll); completed {
		return err
	}
	return kerr.RequestTimedOut
}

// tryComplete sets the low watermark: the lowest log start offset of a live replica.
func (d delayedDeleteRecords) tryComplete() (bool, error) {
	p := d.partition
	if d.leadership.ended {
		return true, p.errNotLeader()
	}
	low := p.log.Offsets().Start
	for _, f := range p.tracker.Followers() {
		if p.m.alive(f.ID) {
			low = min(low, f.Start)
		}
	}
	d.result.LowWatermark = low
	return low >= d.offset, nil
}
