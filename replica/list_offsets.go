package replica

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/logstore"
)

// The timestamps that ListOffsets reads as questions.
const (
	latestOffset        = -1
	earliestOffset      = -2
	largestTimestamp    = -3
	earliestLocalOffset = -4
	latestTieredOffset  = -5
)

// consumerReplica is the replica id of an ordinary client.
const consumerReplica = -1

// understands reports whether a version of ListOffsets can ask for timestamp.
func understands(version int16, timestamp int64) bool {
	switch timestamp {
	case largestTimestamp:
		return version >= 7
	case earliestLocalOffset:
		return version >= 8
	case latestTieredOffset:
		return version >= 9
	}
	return timestamp >= earliestOffset
}

// ListOffsets finds offsets by time, and the two ends of logs.
func (m *Manager) ListOffsets(req *kmsg.ListOffsetsRequest) *kmsg.ListOffsetsResponse {
	mentions := make(map[logstore.TopicPartition]int)
	for _, t := range req.Topics {
		for _, ask := range t.Partitions {
			mentions[logstore.TopicPartition{Topic: t.Topic, Index: ask.Partition}]++
		}
	}
	resp := kmsg.NewPtrListOffsetsResponse()
	resp.Version = req.Version
	for _, t := range req.Topics {
		answers := kmsg.NewListOffsetsResponseTopic()
		answers.Topic = t.Topic
		for _, ask := range t.Partitions {
			id := logstore.TopicPartition{Topic: t.Topic, Index: ask.Partition}
			answer := kmsg.NewListOffsetsResponseTopicPartition()
			answer.Partition = ask.Partition
			switch {
			case mentions[id] > 1 && req.Version > 0:
				answer.ErrorCode = kerr.InvalidRequest.Code
			case !understands(req.Version, ask.Timestamp):
				answer.ErrorCode = kerr.UnsupportedVersion.Code
			default:
				answer.ErrorCode = apierr.Code(m.listOffset(req, id, ask, &answer))
			}
			answers.Partitions = append(answers.Partitions, answer)
		}
		resp.Topics = append(resp.Topics, answers)
	}
	return resp
}

func (m *Manager) listOffset(req *kmsg.ListOffsetsRequest, id logstore.TopicPartition, ask kmsg.ListOffsetsRequestTopicPartition, answer *kmsg.ListOffsetsResponseTopicPartition) error {
	p, err := m.acquire(id, ask.CurrentLeaderEpoch, audience(req.ReplicaID != debugReplica))
	if err != nil {
		return err
	}
	defer p.role.RUnlock()

	offsets := p.log.Offsets()
	visible := offsets.Ackable
	// A new leader's high watermark may trail its predecessor's, and a client
	// must not see the end of the log move backwards (KIP-207).
	var tooEarly error
	if req.ReplicaID == consumerReplica {
		visible = offsets.HighWatermark
		if req.IsolationLevel == readCommitted {
			visible = offsets.LastStable
		}
		if offsets.HighWatermark < p.tracker.EpochStart() {
			tooEarly = kerr.OffsetNotAvailable
			if req.Version < 5 {
				tooEarly = kerr.LeaderNotAvailable
			}
		}
	}

	var found logstore.TimestampAndOffset
	var ok bool
	switch {
	case req.Version == 0:
		answer.OldStyleOffsets, err = p.segmentOffsets(ask, visible)
		return err
	case ask.Timestamp == earliestOffset, ask.Timestamp == earliestLocalOffset:
		answer.Offset = offsets.Start
		if epoch, known := p.log.EpochAt(offsets.Start); known {
			answer.LeaderEpoch = epoch
		}
		return nil
	case ask.Timestamp == latestOffset && tooEarly == nil:
		answer.Offset, answer.LeaderEpoch = visible, p.leaderEpoch
	case ask.Timestamp == largestTimestamp:
		found, ok, err = p.log.OffsetOfMaxTimestamp()
	case ask.Timestamp >= 0:
		found, ok, err = p.log.OffsetForTimestamp(ask.Timestamp)
	}
	switch {
	case err != nil:
		return err
	case !ok || found.Offset >= visible:
		return tooEarly
	}
	answer.Offset, answer.Timestamp, answer.LeaderEpoch = found.Offset, found.Timestamp, found.LeaderEpoch
	return nil
}

// segmentOffsets answers version 0, which lists where segments begin, newest first.
func (p *partition) segmentOffsets(ask kmsg.ListOffsetsRequestTopicPartition, visible int64) ([]int64, error) {
	offsets, err := p.log.SegmentOffsetsBefore(ask.Timestamp, max(int(ask.MaxNumOffsets), 0))
	for i := range offsets {
		offsets[i] = min(offsets[i], visible)
	}
	return slices.Compact(offsets), err
}

// OffsetForLeaderEpoch tells where leader epochs end, so that a consumer or an
// older follower can notice truncation (KIP-320).
func (m *Manager) OffsetForLeaderEpoch(req *kmsg.OffsetForLeaderEpochRequest) *kmsg.OffsetForLeaderEpochResponse {
	resp := kmsg.NewPtrOffsetForLeaderEpochResponse()
	resp.Version = req.Version
	for _, t := range req.Topics {
		answers := kmsg.NewOffsetForLeaderEpochResponseTopic()
		answers.Topic = t.Topic
		for _, ask := range t.Partitions {
			answer := kmsg.NewOffsetForLeaderEpochResponseTopicPartition()
			answer.Partition, answer.LeaderEpoch, answer.EndOffset = ask.Partition, -1, -1
			p, err := m.acquire(logstore.TopicPartition{Topic: t.Topic, Index: ask.Partition}, ask.CurrentLeaderEpoch, leaderOnly)
			if answer.ErrorCode = apierr.Code(err); err == nil {
				if end, known := p.log.EndOffsetForEpoch(ask.LeaderEpoch); known {
					answer.LeaderEpoch, answer.EndOffset = end.Epoch, end.EndOffset
				}
				p.role.RUnlock()
			}
			answers.Partitions = append(answers.Partitions, answer)
		}
		resp.Topics = append(resp.Topics, answers)
	}
	return resp
}
