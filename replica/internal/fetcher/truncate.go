package fetcher

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/replica/internal/fetchsession"
)

func hasDivergingEpoch(data *partitionData) bool { return data.DivergingEpoch.Epoch >= 0 }

// truncationOffset is where to truncate for the leader's diverging epoch. If our
// log lacks that epoch, the next fetch names an earlier one, and so on until the
// two logs agree (KIP-279).
func (p *Partition) truncationOffset(data *partitionData) int64 {
	offset := min(data.DivergingEpoch.EndOffset, p.log.Offsets().End)
	if ours, known := p.log.EndOffsetForEpoch(data.DivergingEpoch.Epoch); known {
		offset = min(offset, ours.EndOffset)
	}
	return offset
}

// truncateWithoutEpochs truncates a log in an old message format to its high
// watermark. It has no leader epochs for the leader to compare, so only what it
// knows to be committed is safe.
func (p *Partition) truncateWithoutEpochs() error {
	offsets := p.log.Offsets()
	if _, hasEpochs := p.log.LatestEpoch(); hasEpochs || offsets.HighWatermark == offsets.End {
		return nil
	}
	return p.truncate(offsets.HighWatermark, offsets.End)
}

// truncateIfDivergedBelowLeaderStart empties a log that ends at the leader's log
// start offset, in the middle of one of the leader's batches. The logs diverged
// below that offset, where the leader has no epochs left to detect it with.
func (p *Partition) truncateIfDivergedBelowLeaderStart(data *partitionData) error {
	offsets := p.log.Offsets()
	if offsets.End > data.LogStartOffset || offsets.Start == offsets.End {
		return nil
	}
	if first, _, err := record.Next(data.RecordBatches); err == nil && first.BaseOffset() < offsets.End {
		return p.log.TruncateFullyAndStartAt(offsets.End)
	}
	return nil
}

// truncate truncates the log to offset, and logs what that removes. leaderEnd is
// the end offset that the leader gave, of the diverging epoch or of its log.
func (p *Partition) truncate(offset, leaderEnd int64) error {
	m, leader, before := p.fetcher.m, p.fetcher.leader, p.log.Offsets()
	// The leader may step down when it learns that it lacks committed records.
	if offset < before.HighWatermark && p.objection == nil {
		p.objection = &offset
		return nil
	}
	p.objection = nil
	if err := p.log.TruncateTo(offset); err != nil {
		return err
	}
	end := p.log.Offsets().End
	switch lost := before.HighWatermark - max(offset, before.Start); {
	case lost > 0 && p.log.Config().Compact && leaderEnd >= before.HighWatermark:
		// A leader that replicated a compacted log never saw the epochs that
		// compaction had emptied. A follower cannot tell that from data loss.
		m.Logger.Warn("dropped records of epochs that the leader has either compacted away or lost",
			"partition", p.id, "leader", leader, "from_offset", end, "records", lost)
	case lost > 0:
		// Only an unclean leader election does this, or a leader that lost
		// unflushed records (KIP-966).
		m.Logger.Error("the new leader lacks committed records, so they are being dropped here too",
			"partition", p.id, "leader", leader, "from_offset", end, "records", lost, "records_since_start", m.LostRecords.Add(lost))
	case end < before.End:
		m.Logger.Info("dropped uncommitted records that the new leader lacks",
			"partition", p.id, "leader", leader, "from_offset", end, "records", before.End-end)
	}
	p.replica.Notify(fetchsession.StateChanged)
	return nil
}

// handleOffsetOutOfRange resets the logs whose end lies outside the leader's log.
func (f *fetcher) handleOffsetOutOfRange(partitions []*Partition) error {
	const latestTimestamp, earliestTimestamp = -1, -2
	if len(partitions) == 0 {
		return nil
	}
	ends, err := f.listOffsets(partitions, latestTimestamp)
	if err != nil {
		return err
	}
	starts, err := f.listOffsets(partitions, earliestTimestamp)
	if err != nil {
		return err
	}
	for _, p := range partitions {
		start, hasStart := starts[p.id]
		end, hasEnd := ends[p.id]
		err := error(kerr.OffsetOutOfRange)
		if hasStart && hasEnd {
			err = p.write(func() error { return p.resetOffset(start, end) })
		}
		if err != nil {
			f.handleError(p, err)
		} else {
			f.schedule(p)
		}
	}
	return nil
}

func (p *Partition) resetOffset(leaderStart, leaderEnd int64) error {
	switch end := p.log.Offsets().End; {
	case end > leaderEnd:
		return p.truncate(leaderEnd, leaderEnd)
	case end < leaderStart:
		p.fetcher.m.Logger.Info("truncating the whole log, which ends below the leader's log start offset", "partition", p.id, "end", end, "leader_start", leaderStart)
		defer p.replica.Notify(fetchsession.StateChanged)
		return p.log.TruncateFullyAndStartAt(leaderStart)
	default:
		return fmt.Errorf("the leader says that offset %d is out of range, although its log spans %d to %d", end, leaderStart, leaderEnd)
	}
}

// listOffsets leaves out the partitions for which the leader gave an error.
func (f *fetcher) listOffsets(partitions []*Partition, timestamp int64) (map[topic.Partition]int64, error) {
	req := kmsg.NewPtrListOffsetsRequest()
	req.Version, req.ReplicaID = f.m.Cluster.RequestVersion(kmsg.ListOffsets), f.m.BrokerID
	for _, p := range partitions {
		part := kmsg.NewListOffsetsRequestTopicPartition()
		part.Partition, part.CurrentLeaderEpoch, part.Timestamp = p.id.Index, p.leaderEpoch, timestamp
		t := kmsg.NewListOffsetsRequestTopic()
		t.Topic, t.Partitions = p.id.Topic, append(t.Partitions, part)
		req.Topics = append(req.Topics, t)
	}
	resp, err := f.send(req, f.m.Settings().ReplicaSocketTimeout)
	if err != nil {
		return nil, err
	}
	offsets := make(map[topic.Partition]int64, len(partitions))
	for _, t := range resp.(*kmsg.ListOffsetsResponse).Topics {
		for _, part := range t.Partitions {
			if part.ErrorCode == 0 && part.Offset >= 0 {
				offsets[topic.Partition{Topic: t.Topic, Index: part.Partition}] = part.Offset
			}
		}
	}
	return offsets, nil
}
