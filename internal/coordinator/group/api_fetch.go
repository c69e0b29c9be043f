package group

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/coordinator/offsets"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// OffsetFetch returns offsets as of the high watermark. A commit that is still being
// replicated is not shown, and does not delay the response.
func (c *Coordinator) OffsetFetch(ctx context.Context, req *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	ctx, cancel := c.withCommitTimeout(ctx)
	defer cancel()
	resp := &kmsg.OffsetFetchResponse{Version: req.Version}
	if req.Version >= 8 {
		for _, g := range req.Groups {
			resp.Groups = append(resp.Groups, c.fetchGroup(ctx, g, req.RequireStable))
		}
		return resp
	}

	var requested entries
	for _, t := range req.Topics {
		requested = requested.appendPartitions(t.Topic, t.Partitions)
	}
	var (
		found  entries
		apiErr *kerr.Error
	)
	if req.Version == 0 {
		found = c.checkPartitions(requested)
		c.fetchV0(ctx, req.Group, found)
	} else {
		found, apiErr = c.fetch(ctx, req.Group, requested, req.Version >= 2 && req.Topics == nil, req.RequireStable)
	}
	if apiErr != nil && req.Version < 2 {
		// These versions have no field for the group's error.
		found = requested
		found.setError(apiErr)
	}
	resp.ErrorCode = codeOf(apiErr)
	for _, topicEntries := range found.byTopic() {
		t := kmsg.OffsetFetchResponseTopic{Topic: topicEntries[0].Partition.Topic}
		for _, e := range topicEntries {
			t.Partitions = append(t.Partitions, fetchResult(e))
		}
		resp.Topics = append(resp.Topics, t)
	}
	return resp
}

func (c *Coordinator) fetchGroup(ctx context.Context, req kmsg.OffsetFetchRequestGroup, requireStable bool) kmsg.OffsetFetchResponseGroup {
	var requested entries
	for _, t := range req.Topics {
		requested = requested.appendPartitions(t.Topic, t.Partitions)
	}
	found, apiErr := c.fetch(ctx, req.Group, requested, req.Topics == nil, requireStable)
	resp := kmsg.OffsetFetchResponseGroup{Group: req.Group, ErrorCode: codeOf(apiErr)}
	for _, topicEntries := range found.byTopic() {
		t := kmsg.OffsetFetchResponseGroupTopic{Topic: topicEntries[0].Partition.Topic}
		for _, e := range topicEntries {
			t.Partitions = append(t.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition(fetchResult(e)))
		}
		resp.Topics = append(resp.Topics, t)
	}
	return resp
}

// fetch returns the offsets of the requested partitions, or of all.
func (c *Coordinator) fetch(ctx context.Context, groupID string, requested entries, all, requireStable bool) (found entries, apiErr *kerr.Error) {
	apiErr = toAPIError(c.Do(ctx, groupID, func(p *partition) (coordinator.Position, error) {
		var position coordinator.Position
		found, position = p.offsets.Fetch(groupID, requested, all, requireStable)
		return position, nil
	}))
	switch apiErr {
	case nil:
		return found.distinct(), nil
	case kerr.RequestTimedOut:
		// Every client retries this one, and some give up on a timeout.
		return nil, kerr.CoordinatorLoadInProgress
	default:
		return nil, apiErr
	}
}

// appendPartitions adds entries that have no offset yet.
func (all entries) appendPartitions(name string, partitions []int32) entries {
	for _, index := range partitions {
		all = append(all, offsets.Entry{Partition: topic.Partition{Topic: name, Index: index}, Offset: offsets.NoOffset})
	}
	return all
}

func fetchResult(e offsets.Entry) kmsg.OffsetFetchResponseTopicPartition {
	p := kmsg.NewOffsetFetchResponseTopicPartition()
	p.Partition, p.ErrorCode = e.Partition.Index, codeOf(e.Err)
	p.Offset, p.LeaderEpoch, p.Metadata = e.Offset.Value, e.Offset.LeaderEpoch, new(e.Offset.Metadata)
	return p
}
