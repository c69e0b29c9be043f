package coordinator

import (
	"context"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// Log is what a Runtime needs of the partitions that this broker leads. Its
// errors carry Kafka's codes: NOT_LEADER_OR_FOLLOWER if leaderEpoch is not the
// current leadership, and REQUEST_TIMED_OUT if ctx ends.
type Log interface {
	Bounds(tp topic.Partition) (Bounds, error)
	// Read appends committed batches to dst, from the one that holds offset or
	// else the next: at least one, and about maxBytes. The last may be cut short.
	Read(dst []byte, tp topic.Partition, offset int64, maxBytes int) ([]byte, error)
	// Append writes one batch to the local log, and does not keep it.
	Append(tp topic.Partition, leaderEpoch int32, batch []byte) (Appended, error)
	// AwaitCommitted returns once the high watermark has reached end.
	AwaitCommitted(ctx context.Context, tp topic.Partition, leaderEpoch int32, end int64) error
}

// Bounds are a log's start offset, high watermark and end offset.
type Bounds struct{ Start, HighWatermark, End int64 }

// Appended is a batch that is in the local log.
type Appended struct {
	Base, End int64
	// Wait returns once the batch may be acknowledged under acks=all.
	Wait func(context.Context) error
}
