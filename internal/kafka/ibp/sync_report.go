package ibp

import (
	"iter"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// SyncReport tells a leader how far a follower has synced one partition.
type SyncReport struct {
	Partition   topic.Partition
	TopicID     topic.ID
	LeaderEpoch int32
	Synced      int64
}

// Append adds the report to the value of a SyncReportTag.
func (r SyncReport) Append(dst []byte) []byte {
	dst = kbin.AppendUuid(kbin.AppendCompactString(dst, r.Partition.Topic), r.TopicID)
	return kbin.AppendInt64(kbin.AppendInt32(kbin.AppendInt32(dst, r.Partition.Index), r.LeaderEpoch), r.Synced)
}

// SyncReports yields the whole reports in the value of a SyncReportTag.
func SyncReports(value []byte) iter.Seq[SyncReport] {
	return func(yield func(SyncReport) bool) {
		for in := (kbin.Reader{Src: value}); len(in.Src) > 0; {
			var r SyncReport
			r.Partition.Topic, r.TopicID = in.CompactString(), in.Uuid()
			r.Partition.Index, r.LeaderEpoch, r.Synced = in.Int32(), in.Int32(), in.Int64()
			if !in.Ok() || !yield(r) {
				return
			}
		}
	}
}
