package coordinator

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/record"
)

// maxReadBytes keeps a load's buffer small, whatever the settings allow.
// Larger reads are no faster.
const maxReadBytes = 1 << 20

// Entry is one record of the log, or one transaction marker. Its bytes are
// valid only during Replay.
type Entry struct {
	Offset int64
	// Timestamp is a record's, in Unix milliseconds.
	Timestamp int64
	// Record has a nil Value in a tombstone, and is empty for a marker.
	Record
	// Producer is set if the entry belongs to a transaction.
	Producer *Producer
	// Marker is set if the entry ends Producer's transaction.
	Marker *record.Marker
}

// Decode checks the version that every key and value begins with, and then gives
// data to read. what names data in the error.
func Decode(data []byte, what string, newest uint16, read func([]byte) error) error {
	if len(data) < 2 {
		return fmt.Errorf("%s of %d bytes has no version", what, len(data))
	}
	if version := binary.BigEndian.Uint16(data); version > newest {
		return fmt.Errorf("%s has version %d, and the newest known is %d", what, version, newest)
	}
	if err := read(data); err != nil {
		return fmt.Errorf("reading %s: %w", what, err)
	}
	return nil
}

// load retries until the partition is loaded, or the leadership ends. Serving a part
// of the state would return stale offsets and epochs.
func (r *Runtime[S]) load(l *leadership[S]) {
	s, began := l.shard, time.Now()
	for reported := false; ; {
		err := r.tryLoad(l, began)
		if err == nil {
			s.logger.Debug("coordinator partition loaded", "epoch", s.Epoch(), "took", time.Since(began))
			return
		}
		if !retry.Wait(s.ctx, 0, nil) {
			return
		}
		if !reported && !errors.Is(err, kerr.NotLeaderForPartition) {
			s.logger.Error("cannot load a coordinator partition; retrying", "error", err)
			reported = true
		}
	}
}

func (r *Runtime[S]) tryLoad(l *leadership[S], began time.Time) error {
	s := l.shard
	bounds, err := s.log.Bounds(s.partition)
	if err != nil {
		return err
	}
	// The previous leader may have acknowledged records above our high watermark, so the
	// load must reach the log end offset. Those records could still be lost if this
	// broker fails, so wait until they are committed.
	if err := s.awaitHighWatermark(s.ctx, bounds.End); err != nil {
		return err
	}
	if r.opts.BeforeLoad != nil {
		if err := r.opts.BeforeLoad(s.ctx, s); err != nil {
			return err
		}
	}
	select {
	case r.loadSlots <- struct{}{}:
		defer func() { <-r.loadSlots }()
	case <-s.ctx.Done():
		return s.errUnloaded()
	}
	state := r.opts.NewState(s)
	if err := s.replay(state, bounds.Start, bounds.End, min(r.opts.ReadBytes, maxReadBytes)); err != nil {
		return err
	}
	if !s.run(func() {
		s.end, s.highWatermark, l.state = bounds.End, bounds.End, state
		s.returned = max(s.returned, bounds.Returned)
		state.Start()
		for _, op := range l.deferred {
			op(state)
		}
		l.deferred, l.took = nil, time.Since(began)
		close(l.loaded)
	}) {
		return s.errUnloaded()
	}
	return nil
}

func (s *Shard) replay(state State, next, end int64, readBytes int) error {
	var (
		buffer  []byte
		skipped skippedRecords
	)
	for next < end && s.ctx.Err() == nil {
		var err error
		if buffer, err = s.log.Read(buffer[:0], s.partition, next, readBytes); err != nil {
			return fmt.Errorf("reading at offset %d: %w", next, err)
		}
		if len(buffer) == 0 {
			break // compaction left nothing more
		}
		from := next
		for rest := buffer; next < end; {
			var batch record.Batch
			if batch, rest, err = record.Next(rest); err != nil {
				break
			}
			// Skipping it would take its keys back to older values. The next read finds the damage.
			if err := batch.CheckCRC(); err != nil {
				return fmt.Errorf("the batch at offset %d: %w", batch.BaseOffset(), err)
			}
			replayBatch(state, batch, next, &skipped)
			next = max(next, batch.LastOffset()+1)
		}
		if next == from {
			return fmt.Errorf("no whole batch at offset %d: %w", from, err)
		}
	}
	if skipped.count > 0 {
		s.logger.Error("skipped unreadable entries while loading", "count", skipped.count, "first", skipped.first)
	}
	return nil
}

// skippedRecords counts the records that a load could not decode. Reading them again
// would not help, and one bad record must not make every other key unavailable.
type skippedRecords struct {
	count int
	first error
}

func (s *skippedRecords) add(offset int64, err error) {
	if err == nil {
		return
	}
	if s.count++; s.first == nil {
		s.first = fmt.Errorf("offset %d: %w", offset, err)
	}
}

func replayBatch(state State, batch record.Batch, from int64, skipped *skippedRecords) {
	var producer *Producer
	if batch.IsTransactional() {
		producer = &Producer{ID: batch.ProducerID(), Epoch: batch.ProducerEpoch()}
	}
	if batch.IsControl() {
		marker, err := batch.Marker()
		if producer == nil || errors.Is(err, record.ErrNoMarker) {
			return // compaction empties a marker's batch once its transaction is gone
		}
		if err == nil {
			err = state.Replay(Entry{Offset: batch.LastOffset(), Producer: producer, Marker: &marker})
		}
		skipped.add(batch.LastOffset(), err)
		return
	}
	var headers []record.HeaderField
	for r, err := range batch.Records() {
		if err != nil {
			skipped.add(batch.LastOffset(), err)
			return
		}
		if r.Offset < from {
			continue
		}
		headers = headers[:0]
		for key, value := range r.Headers() {
			headers = append(headers, record.HeaderField{Key: string(key), Value: value})
		}
		skipped.add(r.Offset, state.Replay(Entry{Offset: r.Offset, Timestamp: r.Timestamp, Record: Record{Key: r.Key, Value: r.Value, Headers: headers}, Producer: producer}))
	}
}
