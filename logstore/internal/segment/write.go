package segment

import (
	"math"
	"slices"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
)

// maxTailCache bounds the boundaries kept in memory for readers at the tail.
const maxTailCache = 512

// Append writes whole, valid batches with one system call. If it fails, the
// segment is unchanged.
func (s *Segment) Append(batches []byte, settings *config.Topic) error {
	if err := s.log.Append(batches, s.end.Position); err != nil {
		return err
	}
	s.noteAppend(s.end.Position == 0)
	for len(batches) > 0 {
		h, err := record.ParseHeader(batches)
		if err != nil {
			return err
		}
		s.indexBatch(&h, settings)
		batches = batches[h.Size:]
	}
	if s.offsetIndex.shouldWrite() {
		// The entries stay in memory if this fails, and the next WriteIndexes reports why.
		_ = s.writeIndexes(true)
	}
	return nil
}

// indexBatch moves the segment's end past a batch that is in the file, and indexes it.
func (s *Segment) indexBatch(h *record.Header, settings *config.Topic) {
	position := s.end.Position
	s.mu.Lock()
	if position == 0 {
		s.firstTimestamp = max(h.MaxTimestamp, record.NoTimestamp)
	}
	if h.MaxTimestamp > s.maxTimestamp.Timestamp {
		s.maxTimestamp = logfile.TimeIndexEntry{Timestamp: h.MaxTimestamp, Offset: h.LastOffset}
	}
	s.end = Boundary{Offset: h.LastOffset + 1, Position: position + int64(h.Size)}
	if len(s.tailCache) == maxTailCache {
		s.tailCache = slices.Delete(s.tailCache, 0, maxTailCache/2)
	}
	s.tailCache = append(s.tailCache, s.relative(s.end))
	s.mu.Unlock()

	if position-s.indexedPosition > int64(settings.IndexIntervalBytes) && !s.indexFull(settings) {
		var entry [logfile.IndexEntrySize]byte
		s.indexMaxTimestamp()
		s.offsetIndex.add(logfile.IndexEntry{Offset: h.LastOffset, Position: int32(position)}.Append(entry[:0], s.base))
		s.indexedPosition = position
	}
}

func (s *Segment) indexMaxTimestamp() {
	s.mu.Lock()
	largest := s.maxTimestamp
	s.mu.Unlock()
	if largest.Timestamp > s.indexedTimestamp {
		var entry [logfile.TimeIndexEntrySize]byte
		s.timeIndex.add(largest.Append(entry[:0], s.base))
		s.indexedTimestamp = largest.Timestamp
	}
}

// indexFull reports whether an index has no room for another entry, beyond the
// one that Seal needs.
func (s *Segment) indexFull(settings *config.Topic) bool {
	return s.offsetIndex.len() >= settings.SegmentIndexBytes/logfile.IndexEntrySize ||
		s.timeIndex.len() >= settings.SegmentIndexBytes/logfile.TimeIndexEntrySize-1
}

// MaxSize is the largest position that an index entry can express.
const MaxSize = math.MaxInt32

// OffsetFits reports whether an index entry can express offset in a segment at base.
func OffsetFits(base, offset int64) bool { return offset-base <= math.MaxInt32 }

// CanHold reports whether the offset fits the segment; see OffsetFits.
func (s *Segment) CanHold(offset int64) bool { return OffsetFits(s.base, offset) }

// Fit returns how many bytes of whole batches the segment should take. Zero means that the log should roll.
func (s *Segment) Fit(batches []byte, settings *config.Topic, now int64) (size int) {
	used := s.end.Position
	if used > 0 && s.indexFull(settings) {
		return 0
	}
	maxAge := s.maxAge(settings)
	for size < len(batches) {
		batch, _, _ := record.Next(batches[size:])
		if used+int64(size+batch.Size()) > int64(settings.SegmentBytes) || !s.CanHold(batch.LastOffset()) {
			break
		}
		if used == 0 {
			return batch.Size() // The segment's age counts from it.
		}
		if age, err := s.ageAt(batch, settings, now); err != nil || age > maxAge { // A segment whose first batch cannot be read is best closed.
			break
		}
		size += batch.Size()
	}
	return size
}

// maxAge returns the age in milliseconds at which the segment is closed.
func (s *Segment) maxAge(settings *config.Topic) int64 {
	age, jitter := settings.SegmentAge, min(settings.SegmentJitter, settings.SegmentAge)
	if settings.Compact && settings.MaxCompactionLag > 0 {
		age = min(age, settings.MaxCompactionLag) // Only closed segments are compacted.
	}
	return age.Milliseconds() - int64(s.jitter*float64(jitter.Milliseconds()))
}

// AddAborted records a transaction whose abort marker is in this segment.
func (s *Segment) AddAborted(txn logfile.AbortedTxn) {
	var entry [logfile.TxnIndexEntrySize]byte
	s.txnIndex.add(txn.Append(entry[:0]))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abortsBelow = txn.LastOffset + 1
}

// Seal ends the time index with the largest timestamp, where Kafka looks for
// it, and writes the indexes. The segment may still be appended to.
func (s *Segment) Seal() error {
	s.indexMaxTimestamp()
	return s.WriteIndexes()
}

// WriteIndexes writes the index entries that wait in memory.
func (s *Segment) WriteIndexes() error { return s.writeIndexes(false) }

func (s *Segment) writeIndexes(keepBuffers bool) error {
	if s.offsetIndex.missing && s.HasAborts() {
		if err := s.syncTxnIndex(); err != nil {
			return err
		}
	}
	for _, index := range s.indexes() {
		if err := index.writeBuffer(keepBuffers); err != nil {
			return err
		}
	}
	return nil
}

// syncTxnIndex makes a rebuilt transaction index durable before the offset index
// exists, since recovery then trusts it, and cannot tell that it is short.
func (s *Segment) syncTxnIndex() error {
	if err := s.txnIndex.writeBuffer(false); err != nil {
		return err
	}
	if err := s.txnIndex.sync(); err != nil {
		return err
	}
	return s.dir.Sync()
}

// SyncBatches makes the batches durable. It may run beside the writer.
func (s *Segment) SyncBatches() error { return s.log.Sync() }

// Sync makes the batches and the written index entries durable. It may run
// beside the writer.
func (s *Segment) Sync() error {
	for _, index := range s.indexes() {
		if err := index.sync(); err != nil {
			return err
		}
	}
	return s.SyncBatches()
}

// SealAndSync seals and syncs the segment.
func (s *Segment) SealAndSync() error {
	if err := s.Seal(); err != nil {
		return err
	}
	return s.Sync()
}

// DropTailCache frees the memory that speeds up reads at the tail, except for the last boundary.
func (s *Segment) DropTailCache() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cap(s.tailCache) > 1 {
		s.tailCache = []relativeBoundary{s.relative(s.end)}
	}
}
