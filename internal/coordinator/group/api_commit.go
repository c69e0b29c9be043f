package group

import (
	"context"
	"math"
	"time"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// OffsetCommit returns once the offsets are on every in-sync replica.
func (c *Coordinator) OffsetCommit(ctx context.Context, req *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitResponse {
	all := c.screen(commitRows(req, time.Now().UnixMilli()))
	switch {
	case !all.anyAccepted():
	case req.Version == 0:
		c.refuseLongMetadata(all)
		c.commitV0(ctx, req.Group, all)
	default:
		all.conclude(commitRefusal(c.runtime.Do(ctx, req.Group, func(p *partition) (coordinator.Position, error) {
			if req.Generation >= 0 && p.groups[req.Group] == nil {
				return 0, kerr.IllegalGeneration
			}
			g := p.open(req.Group)
			var refusal *kerr.Error
			p.drive(g, func(now time.Time) {
				refusal = g.allowCommit(identity{req.MemberID, req.InstanceID}, req.Generation, now)
			})
			if refusal != nil {
				return 0, refusal
			}
			c.refuseLongMetadata(all)
			return p.commit(g, nil, all)
		})))
	}

	resp := kmsg.NewPtrOffsetCommitResponse()
	resp.Version = req.Version
	for _, topicRows := range all.byTopic() {
		t := kmsg.NewOffsetCommitResponseTopic()
		t.Topic = topicRows[0].partition.Topic
		for _, r := range topicRows {
			p := kmsg.NewOffsetCommitResponseTopicPartition()
			p.Partition, p.ErrorCode = r.partition.Index, codeOf(r.refusal)
			t.Partitions = append(t.Partitions, p)
		}
		resp.Topics = append(resp.Topics, t)
	}
	return resp
}

func commitRows(req *kmsg.OffsetCommitRequest, now int64) (all rows) {
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			o := offset{value: p.Offset, leaderEpoch: p.LeaderEpoch, metadata: orEmpty(p.Metadata), committedAt: now, expiresAt: none}
			if p.Timestamp != none { // version 1
				o.committedAt = p.Timestamp
			}
			if retention := req.RetentionTimeMillis; retention != none { // versions 2 to 4
				o.expiresAt = now + min(retention, math.MaxInt64-now)
			}
			all = append(all, row{partition: topic.Partition{Topic: t.Topic, Index: p.Partition}, offset: o})
		}
	}
	return all
}

// screen drops repeated rows, and refuses those of partitions that do not exist.
func (c *Coordinator) screen(all rows) rows {
	all, cluster := all.distinct(), c.opts.Metadata.Snapshot()
	for r := range all.accepted {
		if _, ok := cluster.Partition(r.partition); !ok {
			r.refusal = kerr.UnknownTopicOrPartition
		}
	}
	return all
}

// refuseLongMetadata applies offset.metadata.max.bytes, which in spite of its
// name counts Java's characters.
func (c *Coordinator) refuseLongMetadata(all rows) {
	limit := c.opts.Settings.Broker().OffsetMetadataMaxBytes
	for r := range all.accepted {
		if text := r.offset.metadata; len(text) > limit && len(utf16.Encode([]rune(text))) > limit {
			r.refusal = kerr.OffsetMetadataTooLarge
		}
	}
}

// commitRefusal returns what a client is told when its commit has failed.
func commitRefusal(err error) *kerr.Error {
	refusal := refusalOf(err)
	if refusal == kerr.MessageTooLarge || refusal == kerr.RecordListTooLarge {
		return kerr.InvalidCommitOffsetSize
	}
	return refusal
}
