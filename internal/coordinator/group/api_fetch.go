package group

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// OffsetFetch returns offsets as of the high watermark. A commit that is still
// being replicated neither shows nor holds the answer up.
func (c *Coordinator) OffsetFetch(ctx context.Context, req *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	ctx, cancel := c.withCommitTimeout(ctx)
	defer cancel()
	resp := kmsg.NewPtrOffsetFetchResponse()
	resp.Version = req.Version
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
		// There is no field for the group's error yet.
		found = requested
		found.setError(apiErr)
	}
	resp.ErrorCode = codeOf(apiErr)
	for _, topicEntries := range found.byTopic() {
		t := kmsg.NewOffsetFetchResponseTopic()
		t.Topic = topicEntries[0].partition.Topic
		for _, e := range topicEntries {
			t.Partitions = append(t.Partitions, e.fetched())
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
	resp := kmsg.NewOffsetFetchResponseGroup()
	resp.Group, resp.ErrorCode = req.Group, codeOf(apiErr)
	for _, topicEntries := range found.byTopic() {
		t := kmsg.NewOffsetFetchResponseGroupTopic()
		t.Topic = topicEntries[0].partition.Topic
		for _, e := range topicEntries {
			t.Partitions = append(t.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition(e.fetched()))
		}
		resp.Topics = append(resp.Topics, t)
	}
	return resp
}

// fetch looks up the partitions that were asked for, or else every one.
func (c *Coordinator) fetch(ctx context.Context, groupID string, requested entries, everything, requireStable bool) (found entries, apiErr *kerr.Error) {
	apiErr = toAPIError(c.runtime.Do(ctx, groupID, func(p *partition) (coordinator.Position, error) {
		offsets := &ledger{erased: p.lastGroupDeletion}
		if g := p.groups[groupID]; g != nil {
			offsets = &g.offsets
		}
		found = offsets.asOf(p.shard.Committed()).read(requested, everything, requireStable)
		return offsets.erased, nil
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

func (v view) read(requested entries, everything, requireStable bool) (found entries) {
	if everything {
		for _, tp := range v.partitions() {
			requested = append(requested, entry{partition: tp, offset: noOffset})
		}
	}
	for _, e := range requested {
		switch o, exists := v.get(e.partition); {
		case everything && !exists:
			continue
		case requireStable && !v.isStable(e.partition):
			e.apiErr = kerr.UnstableOffsetCommit
		case exists:
			e.offset = o
		}
		found = append(found, e)
	}
	return found
}

// appendPartitions adds rows that have no offset yet.
func (all entries) appendPartitions(name string, partitions []int32) entries {
	for _, index := range partitions {
		all = append(all, entry{partition: topic.Partition{Topic: name, Index: index}, offset: noOffset})
	}
	return all
}

func (e entry) fetched() kmsg.OffsetFetchResponseTopicPartition {
	p := kmsg.NewOffsetFetchResponseTopicPartition()
	p.Partition, p.ErrorCode = e.partition.Index, codeOf(e.apiErr)
	p.Offset, p.LeaderEpoch, p.Metadata = e.offset.value, e.offset.leaderEpoch, new(e.offset.metadata)
	return p
}
