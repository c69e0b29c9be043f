package ibp

import (
	"iter"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// The tagged fields with which a leader has its followers sync. All are at the top
// level of a Fetch, since a field on each partition would cost an allocation each.
const (
	// SyncReportTag holds SyncReports, on a request that names no partition. A leader
	// that understands it sets it, empty, on the response.
	SyncReportTag = 10010

	// SyncStateTag is on a follower's request. For each partition, in order, it has two
	// varlongs: the synced offset, and the offset that the leader last asked to have synced.
	SyncStateTag = 10011

	// SyncToTag is on a response. For each partition, in order, it has a varlong: the
	// offset below which the follower must sync its log, or 0. Zeros at the end are left out.
	SyncToTag = 10012

	// SyncLogStartsTag is empty, on a response. It asks the follower to make the log start
	// offsets that it takes from this response durable before it reports them.
	SyncLogStartsTag = 10013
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
