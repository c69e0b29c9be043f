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
	ctx, cancel := c.inTime(ctx)
	defer cancel()
	resp := kmsg.NewPtrOffsetFetchResponse()
	resp.Version = req.Version
	if req.Version >= 8 {
		for _, g := range req.Groups {
			resp.Groups = append(resp.Groups, c.fetchGroup(ctx, g, req.RequireStable))
		}
		return resp
	}

	var asked rows
	for _, t := range req.Topics {
		asked = asked.ask(t.Topic, t.Partitions)
	}
	var (
		found   rows
		refusal *kerr.Error
	)
	if req.Version == 0 {
		found = c.screen(asked)
		c.fetchV0(ctx, req.Group, found)
	} else {
		found, refusal = c.fetch(ctx, req.Group, asked, req.Version >= 2 && req.Topics == nil, req.RequireStable)
	}
	if refusal != nil && req.Version < 2 {
		// There is no field for the group's error yet.
		found = asked
		found.conclude(refusal)
	}
	resp.ErrorCode = codeOf(refusal)
	for _, topicRows := range found.byTopic() {
		t := kmsg.NewOffsetFetchResponseTopic()
		t.Topic = topicRows[0].partition.Topic
		for _, r := range topicRows {
			t.Partitions = append(t.Partitions, r.fetched())
		}
		resp.Topics = append(resp.Topics, t)
	}
	return resp
}

func (c *Coordinator) fetchGroup(ctx context.Context, req kmsg.OffsetFetchRequestGroup, requireStable bool) kmsg.OffsetFetchResponseGroup {
	var asked rows
	for _, t := range req.Topics {
		asked = asked.ask(t.Topic, t.Partitions)
	}
	found, refusal := c.fetch(ctx, req.Group, asked, req.Topics == nil, requireStable)
	resp := kmsg.NewOffsetFetchResponseGroup()
	resp.Group, resp.ErrorCode = req.Group, codeOf(refusal)
	for _, topicRows := range found.byTopic() {
		t := kmsg.NewOffsetFetchResponseGroupTopic()
		t.Topic = topicRows[0].partition.Topic
		for _, r := range topicRows {
			t.Partitions = append(t.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition(r.fetched()))
		}
		resp.Topics = append(resp.Topics, t)
	}
	return resp
}

// fetch looks up the partitions that were asked for, or else every one.
func (c *Coordinator) fetch(ctx context.Context, groupID string, asked rows, everything, requireStable bool) (found rows, refusal *kerr.Error) {
	refusal = refusalOf(c.runtime.Do(ctx, groupID, func(p *partition) (coordinator.Position, error) {
		offsets := &ledger{erased: p.groupErased}
		if g := p.groups[groupID]; g != nil {
			offsets = &g.offsets
		}
		found = offsets.asOf(p.shard.Committed()).read(asked, everything, requireStable)
		return offsets.erased, nil
	}))
	switch refusal {
	case nil:
		return found.distinct(), nil
	case kerr.RequestTimedOut:
		// Every client retries this one, and some give up on a timeout.
		return nil, kerr.CoordinatorLoadInProgress
	default:
		return nil, refusal
	}
}

func (v view) read(asked rows, everything, requireStable bool) (found rows) {
	if everything {
		for _, tp := range v.partitions() {
			asked = append(asked, row{partition: tp, offset: noOffset})
		}
	}
	for _, r := range asked {
		switch o, exists := v.get(r.partition); {
		case everything && !exists:
			continue
		case requireStable && !v.isStable(r.partition):
			r.refusal = kerr.UnstableOffsetCommit
		case exists:
			r.offset = o
		}
		found = append(found, r)
	}
	return found
}

// ask adds rows that have no offset yet.
func (all rows) ask(name string, partitions []int32) rows {
	for _, index := range partitions {
		all = append(all, row{partition: topic.Partition{Topic: name, Index: index}, offset: noOffset})
	}
	return all
}

func (r row) fetched() kmsg.OffsetFetchResponseTopicPartition {
	p := kmsg.NewOffsetFetchResponseTopicPartition()
	p.Partition, p.ErrorCode = r.partition.Index, codeOf(r.refusal)
	p.Offset, p.LeaderEpoch, p.Metadata = r.offset.value, r.offset.leaderEpoch, new(r.offset.metadata)
	return p
}
