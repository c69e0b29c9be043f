package coordinator

import (
	"context"
	"errors"
	"time"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/tick"
)

// Log is what a Runtime needs of the partitions that this broker leads. Its
// errors carry Kafka's codes: NOT_LEADER_OR_FOLLOWER if leaderEpoch is not the
// current leadership, and REQUEST_TIMED_OUT if ctx ends.
type Log interface {
	Bounds(tp topic.Partition) (Bounds, error)
	// Read appends committed batches to dst, from the one that holds offset or
	// else the next: at least one, and about maxBytes. The last may be cut short.
	// It fails at damaged batches until they are mended, or known to be lost.
	Read(dst []byte, tp topic.Partition, offset int64, maxBytes int) ([]byte, error)
	// Append writes one batch to the local log, and does not keep it.
	Append(tp topic.Partition, leaderEpoch int32, batch []byte, flush Flush) (Appended, error)
	// AwaitCommitted returns once the high watermark has reached end.
	AwaitCommitted(ctx context.Context, tp topic.Partition, leaderEpoch int32, end int64) error
}

// Bounds are a log's start offset, high watermark and end offset.
type Bounds struct {
	Start, HighWatermark, End int64
	// Returned is when this broker became the leader again, or zero if it has not led before.
	Returned tick.Tick
}

// Flush says whether a write must reach the disk before it commits.
type Flush int8

const (
	// AwaitFlush makes a write as durable as any with acks=all.
	AwaitFlush Flush = iota
	// SkipFlush lets a power failure take a committed write, unless a later one was flushed.
	// It is only for __consumer_offsets, where logstore takes no such loss for a short log.
	SkipFlush
)

// Appended is a batch that is in the local log.
type Appended struct {
	Base, End int64
	// Wait returns once the batch may be acknowledged under acks=all. It is nil if it already may.
	Wait func(context.Context) error
}

// Record is one change to the state. A nil Value deletes the key.
type Record struct {
	Key, Value []byte
	// Headers hold what Kafka's formats have no field for. Kafka ignores them, and its
	// compaction keeps them.
	Headers []record.HeaderField
	// A batch skips its flush only if all of its records do.
	Flush Flush
}

// Producer identifies the owner of a transaction.
type Producer struct {
	ID    int64
	Epoch int16
}

// Write appends records as one batch, so that all of them commit or none. Call
// it from an operation, and change the state only if it succeeds. It does not
// wait for replication. Its errors are those of Runtime.Do, and the log's own,
// such as MESSAGE_TOO_LARGE.
func (s *Shard) Write(records ...Record) (Position, error) {
	return s.write(record.BuilderOptions{Codec: s.codec}, records)
}

// WriteInTransaction is Write for records that count only if the producer's
// transaction commits.
func (s *Shard) WriteInTransaction(producer Producer, records ...Record) (Position, error) {
	return s.write(record.BuilderOptions{
		Codec:         s.codec,
		ProducerID:    producer.ID,
		ProducerEpoch: producer.Epoch,
		Transactional: true,
	}, records)
}

// WriteTombstones is WriteBatches for the deletion of keys.
func WriteTombstones[K any](s *Shard, keys []K, batchBytes int, encode func(K) []byte, deleted func(K, Position)) error {
	return WriteBatches(s, keys, batchBytes, func(key K) Record { return Record{Key: encode(key)} }, deleted)
}

// WriteBatches writes a record for each item, in batches of one record or else at most
// about batchBytes. After each batch is appended, it calls written for the items in it.
// Call it from an operation.
func WriteBatches[T any](s *Shard, items []T, batchBytes int, encode func(T) Record, written func(T, Position)) error {
	const recordOverhead = 16
	for len(items) > 0 {
		var records []Record
		for size := 0; len(records) < len(items); {
			r := encode(items[len(records)])
			if size += len(r.Key) + len(r.Value) + recordOverhead; size > batchBytes && len(records) > 0 {
				break
			}
			records = append(records, r)
		}
		position, err := s.Write(records...)
		if err != nil {
			return err
		}
		for _, item := range items[:len(records)] {
			written(item, position)
		}
		items = items[len(records):]
	}
	return nil
}

// WriteMarker is Write for the marker that ends the producer's transaction.
func (s *Shard) WriteMarker(producer Producer, marker record.Marker) (Position, error) {
	return s.append(record.AppendMarker(nil, producer.ID, producer.Epoch, marker, time.Now().UnixMilli()), AwaitFlush)
}

func (s *Shard) write(opts record.BuilderOptions, records []Record) (Position, error) {
	if len(records) == 0 {
		return 0, nil
	}
	builder, now, flush := record.NewBuilder(opts), time.Now().UnixMilli(), SkipFlush
	for _, r := range records {
		builder.Add(now, r.Key, r.Value, r.Headers...)
		if r.Flush == AwaitFlush {
			flush = AwaitFlush
		}
	}
	return s.append(builder.Finish(), flush)
}

func (s *Shard) append(batch []byte, flush Flush) (Position, error) {
	if s.ctx.Err() != nil {
		return 0, s.errUnloaded()
	}
	appended, err := s.log.Append(s.partition, s.Epoch(), batch, flush)
	if err != nil {
		// A failed append may still have written the batch.
		if bounds, boundsErr := s.log.Bounds(s.partition); boundsErr == nil && bounds.End != s.end {
			return 0, s.reloadAfter(err)
		}
		return 0, s.translateError(err)
	}
	if appended.Base != s.end {
		return 0, s.reloadAfter(errors.New("something else wrote to it"))
	}
	s.end, s.lastAppend = appended.End, appended
	return Position(appended.End), nil
}

// reloadAfter reloads the partition, because the state no longer matches the log.
func (s *Shard) reloadAfter(cause error) error {
	s.logger.Warn("a coordinator partition's log has changed unexpectedly; loading it again", "cause", cause)
	s.reload()
	return s.errUnloaded()
}
