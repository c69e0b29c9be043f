package group

import (
	"context"
	"math"
	"time"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/coordinator/late"
	"github.com/klamm-mq/klamm/internal/coordinator/offsets"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// OffsetCommit returns once the offsets are on every in-sync replica.
func (c *Coordinator) OffsetCommit(ctx context.Context, req *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitResponse {
	all := c.checkPartitions(c.commitEntries(req, time.Now().UnixMilli()))
	switch {
	case !all.anyAccepted():
	case req.Version == 0:
		c.checkMetadataSize(all)
		c.commitV0(ctx, req.Group, all)
	default:
		all.setError(commitError(c.Do(ctx, req.Group, func(p *partition) (coordinator.Position, error) {
			if req.Generation >= 0 && p.groups[req.Group] == nil {
				return 0, kerr.IllegalGeneration
			}
			g := p.getOrCreate(req.Group)
			var apiErr *kerr.Error
			p.apply(g, func(now time.Time) {
				apiErr = g.validateOffsetCommit(identity{req.MemberID, req.InstanceID}, req.Generation, now)
			})
			if apiErr != nil {
				return 0, apiErr
			}
			return c.commit(ctx, p, g, req.Generation, nil, all)
		})))
	}

	resp := &kmsg.OffsetCommitResponse{Version: req.Version}
	for _, topicEntries := range all.byTopic() {
		t := kmsg.OffsetCommitResponseTopic{Topic: topicEntries[0].Partition.Topic}
		for _, e := range topicEntries {
			p := kmsg.OffsetCommitResponseTopicPartition{Partition: e.Partition.Index, ErrorCode: codeOf(e.Err)}
			t.Partitions = append(t.Partitions, p)
		}
		resp.Topics = append(resp.Topics, t)
	}
	return resp
}

// commit writes the entries that can still be accepted.
func (c *Coordinator) commit(ctx context.Context, p *partition, g *group, generation int32, producer *coordinator.Producer, all entries) (coordinator.Position, error) {
	c.checkMetadataSize(all)
	// If the topic was replaced while the request waited, it is not known which one it is for.
	cluster := c.opts.Metadata.Snapshot()
	for e := range all.accepted {
		if e.Offset.TopicID != offsets.TopicID(cluster, e.Partition) {
			e.Err = kerr.UnknownTopicOrPartition
		}
	}
	if conn := late.FromContext(ctx); conn != nil {
		owner, mayBeLate := offsets.Owner{Generation: max(generation, offsets.None), ProducerID: offsets.None}, false
		if producer != nil {
			owner.ProducerID = producer.ID
		}
		for e := range all.accepted {
			e.Offset.Sender = offsets.Sender{Connection: conn.Number, Owner: owner}
			mayBeLate = mayBeLate || p.offsets.MayBeOvertaken(g.id, e)
		}
		if mayBeLate && !g.refusedCommits.Repeats(conn, all.sum()) {
			return 0, kerr.CoordinatorLoadInProgress // Every client retries it.
		}
	}
	return p.offsets.Commit(g.id, producer, all)
}

func (c *Coordinator) commitEntries(req *kmsg.OffsetCommitRequest, now int64) (all entries) {
	byTimestamps := c.opts.Settings.Broker().AgeByTimestamps
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			o := offsets.Offset{Value: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: orEmpty(p.Metadata), CommitTimestamp: now, ExpireTimestamp: offsets.None}
			if byTimestamps && p.Timestamp != offsets.None { // version 1
				o.CommitTimestamp = p.Timestamp
			}
			if retention := req.RetentionTimeMillis; retention != offsets.None { // versions 2 to 4
				o.ExpireTimestamp = now + min(retention, math.MaxInt64-now)
			}
			all = append(all, offsets.Entry{Partition: topic.Partition{Topic: t.Topic, Index: p.Partition}, Offset: o})
		}
	}
	return all
}

// checkPartitions drops duplicate entries, fails those of unknown partitions, and gives
// the others their topic's id.
func (c *Coordinator) checkPartitions(all entries) entries {
	all, cluster := all.distinct(), c.opts.Metadata.Snapshot()
	for e := range all.accepted {
		if _, ok := cluster.Partition(e.Partition); !ok {
			e.Err = kerr.UnknownTopicOrPartition
		}
		e.Offset.TopicID = offsets.TopicID(cluster, e.Partition)
	}
	return all
}

// checkMetadataSize applies offset.metadata.max.bytes, which in spite of its
// name counts Java's characters.
func (c *Coordinator) checkMetadataSize(all entries) {
	limit := c.opts.Settings.Broker().OffsetMetadataMaxBytes
	for e := range all.accepted {
		if text := e.Offset.Metadata; len(text) > limit && len(utf16.Encode([]rune(text))) > limit {
			e.Err = kerr.OffsetMetadataTooLarge
		}
	}
}

// commitError returns the client's error for a failed commit.
func commitError(err error) *kerr.Error {
	apiErr := toAPIError(err)
	if apiErr == kerr.MessageTooLarge || apiErr == kerr.RecordListTooLarge {
		return kerr.InvalidCommitOffsetSize
	}
	return apiErr
}
