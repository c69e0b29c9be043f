package replica

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/logstore"
)

// divergence is where to cut a log that the leader says diverges. If we never
// saw the epoch that the leader names, the next fetch quotes an earlier one,
// and so on until the two agree (KIP-279).
func divergence(log *logstore.Log, answer *kmsg.FetchResponseTopicPartition) int64 {
	cut := min(answer.DivergingEpoch.EndOffset, log.Offsets().End)
	if ours, known := log.EndOffsetForEpoch(answer.DivergingEpoch.Epoch); known {
		cut = min(cut, ours.EndOffset)
	}
	return cut
}

// truncate cuts the log at offset. The leader has said that its log, as far as
// it resembles ours, ends at leaderEnd.
func (w *follow) truncate(log *logstore.Log, offset, leaderEnd int64) error {
	p, before := w.partition, log.Offsets()
	if err := log.TruncateTo(offset); err != nil {
		return err
	}
	end := log.Offsets().End
	switch lost := before.HighWatermark - max(offset, before.Start); {
	case lost > 0 && log.Config().Compact && leaderEnd >= before.HighWatermark:
		// A leader that copied a compacted log never saw the epochs that
		// compaction had emptied. From here, that looks the same as a loss.
		p.m.log.Warn("dropped records of epochs that the leader has either compacted away or lost",
			"partition", p.id, "leader", p.role.Leader, "from_offset", end, "records", lost)
	case lost > 0:
		// Only an unclean election does this, or a leader that lost unflushed
		// records (KIP-966).
		p.m.log.Error("the new leader lacks committed records, so they are being dropped here too",
			"partition", p.id, "leader", p.role.Leader, "from_offset", end, "records", lost, "records_since_start", p.m.lostRecords.Add(lost))
	case end < before.End:
		p.m.log.Info("dropped uncommitted records that the new leader lacks",
			"partition", p.id, "leader", p.role.Leader, "from_offset", end, "records", before.End-end)
	}
	p.notify(roleChanged)
	return nil
}

// resync moves logs whose end lies outside the leader's log back into it.
func (f *fetcher) resync(follows []*follow, settings *config.Broker) error {
	if len(follows) == 0 {
		return nil
	}
	ends, err := f.listOffsets(follows, latestTimestamp, settings)
	if err != nil {
		return err
	}
	starts, err := f.listOffsets(follows, earliestTimestamp, settings)
	if err != nil {
		return err
	}
	for _, w := range follows {
		start, hasStart := starts[w.partition.id]
		end, hasEnd := ends[w.partition.id]
		err := error(kerr.OffsetOutOfRange)
		if hasStart && hasEnd {
			err = w.act(func(log *logstore.Log) error { return w.moveInto(log, start, end) })
		}
		if err != nil {
			f.fail(w, err)
		} else {
			f.begin(w)
		}
	}
	return nil
}

func (w *follow) moveInto(log *logstore.Log, leaderStart, leaderEnd int64) error {
	switch end := log.Offsets().End; {
	case end > leaderEnd:
		return w.truncate(log, leaderEnd, leaderEnd)
	case end < leaderStart:
		p := w.partition
		p.m.log.Info("the leader's log starts past the end of ours, so ours starts anew", "partition", p.id, "end", end, "leader_start", leaderStart)
		defer p.notify(roleChanged)
		return log.TruncateFullyAndStartAt(leaderStart)
	default:
		return fmt.Errorf("the leader refuses offset %d, although its log spans %d to %d", end, leaderStart, leaderEnd)
	}
}

// listOffsets leaves out the partitions for which the leader gave an error.
func (f *fetcher) listOffsets(follows []*follow, which int64, settings *config.Broker) (map[logstore.TopicPartition]int64, error) {
	req := kmsg.NewPtrListOffsetsRequest()
	req.Version, req.ReplicaID = f.m.opts.Cluster.RequestVersion(kmsg.ListOffsets), f.m.opts.BrokerID
	for _, w := range follows {
		ask := kmsg.NewListOffsetsRequestTopicPartition()
		ask.Partition, ask.CurrentLeaderEpoch, ask.Timestamp = w.partition.id.Index, w.leaderEpoch, which
		t := kmsg.NewListOffsetsRequestTopic()
		t.Topic, t.Partitions = w.partition.id.Topic, append(t.Partitions, ask)
		req.Topics = append(req.Topics, t)
	}
	resp, err := f.send(req, settings.ReplicaSocketTimeout)
	if err != nil {
		return nil, err
	}
	offsets := make(map[logstore.TopicPartition]int64, len(follows))
	for _, t := range resp.(*kmsg.ListOffsetsResponse).Topics {
		for _, answer := range t.Partitions {
			if answer.ErrorCode == 0 && answer.Offset >= 0 {
				offsets[logstore.TopicPartition{Topic: t.Topic, Index: answer.Partition}] = answer.Offset
			}
		}
	}
	return offsets, nil
}
