package segment

import (
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/logstore/internal/files"
)

// tail is what the last index entries and the few batches after them tell.
type tail struct {
	end              Boundary
	maxTimestamp     logfile.TimeIndexEntry
	indexedPosition  int64
	indexedTimestamp int64
	leaderEpoch      int32
}

// readTail reads as if the segment ended before the first batch that reaches
// limit. The indexes must hold nothing beyond that.
func (s *Segment) readTail(limit int64) (tail, error) {
	t := tail{end: Boundary{Offset: s.base}, leaderEpoch: record.NoLeaderEpoch}
	t.maxTimestamp = logfile.TimeIndexEntry{Timestamp: record.NoTimestamp, Offset: s.base}
	var rawTime [logfile.TimeIndexEntrySize]byte
	hasTime, err := s.timeIndex.last(rawTime[:])
	if hasTime && err == nil {
		t.maxTimestamp = logfile.ParseTimeIndexEntry(rawTime[:], s.base)
		err = s.checkTimeEntry(t.maxTimestamp)
	}
	if err != nil {
		return t, s.tagDamage(err)
	}
	t.indexedTimestamp = t.maxTimestamp.Timestamp

	raw := make([]byte, logfile.IndexEntrySize)
	indexed, err := s.offsetIndex.last(raw)
	if err != nil {
		return t, s.tagDamage(err)
	}
	if !indexed {
		raw = nil
	}
	if limit <= s.base {
		return t, nil
	}
	c, more := s.scanFromEntry(raw)
	defer c.Close()
	if indexed && more && c.Header.MaxTimestamp > t.indexedTimestamp {
		return t, c.damage("the time index ends before the offset index does")
	}
	t.indexedPosition = c.Position
	for ; more && c.Header.LastOffset < limit; more = c.Next() {
		t.end, t.leaderEpoch = c.after(), c.Header.LeaderEpoch
		if c.Header.MaxTimestamp > t.maxTimestamp.Timestamp {
			t.maxTimestamp = logfile.TimeIndexEntry{Timestamp: c.Header.MaxTimestamp, Offset: c.Header.LastOffset}
		}
		if t.end.Offset == limit {
			break // What follows may be torn.
		}
	}
	return t, c.Err()
}

// Activate prepares a cleanly closed segment for appends, reading only its
// last few batches. It returns the leader epoch of the last one, or -1.
func (s *Segment) Activate() (leaderEpoch int32, err error) { return s.endAt(math.MaxInt64) }

func (s *Segment) endAt(limit int64) (leaderEpoch int32, err error) {
	t, err := s.readTail(limit)
	if err != nil {
		return 0, err
	}
	s.setHoles(slices.DeleteFunc(slices.Clone(s.Holes()), func(h Hole) bool { return h.From.Position >= t.end.Position }))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end, s.maxTimestamp, s.tailCache = t.end, t.maxTimestamp, []relativeBoundary{s.relative(t.end)}
	s.indexedPosition, s.indexedTimestamp = t.indexedPosition, t.indexedTimestamp
	if t.end.Position == 0 {
		s.firstTimestamp = unknownTimestamp
	}
	return t.leaderEpoch, nil
}

// Rewind makes the segment end before the first batch that reaches limit, and
// returns the leader epoch before that, or -1. It truncates the indexes there, or
// where they stop making sense, as those that Kafka preallocates do. The
// log file stays as it is, for Replay or TruncateFile.
func (s *Segment) Rewind(limit int64) (leaderEpoch int32, err error) {
	size := s.Size()
	lastOffset := logfile.IndexEntry{Offset: s.base - 1}
	err = s.offsetIndex.keepWhile(func(raw []byte) bool {
		previous := lastOffset
		lastOffset = logfile.ParseIndexEntry(raw, s.base)
		return previous.Offset < lastOffset.Offset && lastOffset.Offset < limit &&
			previous.Position < lastOffset.Position && int64(lastOffset.Position) < size
	})
	if err != nil {
		return 0, s.tagDamage(err)
	}
	lastTime := logfile.TimeIndexEntry{Timestamp: record.NoTimestamp, Offset: s.base}
	err = s.timeIndex.keepWhile(func(raw []byte) bool {
		previous := lastTime
		lastTime = logfile.ParseTimeIndexEntry(raw, s.base)
		return previous.Timestamp < lastTime.Timestamp && previous.Offset <= lastTime.Offset && lastTime.Offset < limit
	})
	if err != nil {
		return 0, s.tagDamage(err)
	}
	lastMarker := s.base - 1
	err = s.txnIndex.keepWhile(func(raw []byte) bool {
		txn, err := s.parseAborted(raw)
		previous := lastMarker
		lastMarker = txn.LastOffset
		return err == nil && previous < lastMarker && lastMarker < limit
	})
	if err != nil {
		return 0, s.tagDamage(err)
	}
	return s.endAt(limit)
}

// Reset removes a segment's indexes and returns it as if it were empty, for
// Replay. Until it is sealed it has no index files, so that an interrupted
// Replay is never taken for a finished one.
func Reset(dir *files.Dir, found Files) (*Segment, error) {
	s := newSegment(dir, found.Base, logfile.Live)
	s.tailCache, s.arrival.last = []relativeBoundary{{}}, found.ModTime
	if found == (Files{Base: found.Base, TxnIndexSize: Missing, ModTime: found.ModTime}) {
		return s, nil // The segment is empty, and has its indexes.
	}
	s.offsetIndex.missing, s.timeIndex.missing = true, true
	if found.TxnIndexSize != Missing {
		// An offset index that outlived the transaction index would say that nothing was aborted.
		if err := dir.Remove(s.offsetIndex.file.Name()); err != nil {
			return s, err
		}
		if err := dir.Sync(); err != nil {
			return s, err
		}
	}
	return s, s.removeIndexes()
}

// Replay is the arguments of Segment.Replay.
type Replay struct {
	// To has the size of the file, and the next segment's base offset or math.MaxInt64.
	To Boundary
	// Durable is the offset below which the batches had reached the disk.
	Durable  int64
	EpochAt  EpochAt
	Settings *config.Topic
	Buffer   []byte
	Visit    func(*record.Header, record.Batch) error
}

// Replay checks and indexes the batches between the segment's end and the file's, and
// visits each. Damage in durable batches becomes a hole, unless the log ends with it.
// Any other Damage ends the replay.
func (s *Segment) Replay(r Replay) error {
	c := s.scan(s.end, r.To, r.Buffer)
	defer c.Close()
	if r.To.Offset == math.MaxInt64 {
		c.knownEnd = r.Durable
	}
	return c.survey(r.Durable, r.EpochAt, func(batch record.Batch) error {
		if err := r.Visit(&c.Header, batch); err != nil {
			return err
		}
		s.indexBatch(&c.Header, r.Settings)
		return nil
	}, func(h Hole) bool {
		if h.To.Offset == math.MaxInt64 {
			return false
		}
		s.PassHole(h)
		s.notePassedOver()
		return true
	})
}

// CheckLastBatch checks the CRC of the batch that a torn write would damage first. It
// skips one so large that reading it would slow a start.
func (s *Segment) CheckLastBatch() error {
	const maxBytes = 2 << 20
	end := s.End()
	if end.Position == 0 {
		return nil
	}
	last, err := s.Floor(Boundary{Offset: end.Offset, Position: end.Position - 1})
	if err != nil || end.Position-last.Position > maxBytes {
		return err
	}
	c := s.Scan(last.Position, nil)
	defer c.Close()
	if !c.Next() {
		return c.Err()
	}
	_, err = c.Batch()
	return err
}

// TornTail returns the bytes between the segment's end and fileSize, if they are
// what a torn write leaves: few, and with no valid later batch anywhere among them.
func (s *Segment) TornTail(fileSize int64) (tail []byte, torn bool, err error) {
	const maxBytes = 16 << 20
	if fileSize-s.end.Position > maxBytes {
		return nil, false, nil
	}
	tail = make([]byte, fileSize-s.end.Position)
	if err := s.log.ReadAt(tail, s.end.Position); err != nil {
		return nil, false, err
	}
	for rest := tail; len(rest) >= 8; rest = rest[1:] {
		// Every format begins with an offset, which rules out nearly every position.
		if offset := int64(binary.BigEndian.Uint64(rest)); offset <= s.end.Offset || !s.CanHold(offset) {
			continue
		}
		if batch, _, err := record.Next(rest); err == nil && batch.CheckCRC() == nil {
			return nil, false, nil
		}
	}
	return tail, true, nil
}

// TruncateFile removes what follows the segment's end from its file.
func (s *Segment) TruncateFile() error {
	s.preallocatedTo = 0
	return s.log.Truncate(s.end.Position)
}

// Reindexed reports whether ShouldReindex has ever said so.
func (s *Segment) Reindexed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reindexedAt != 0
}

// ShouldReindex reports whether Inspect may cure a cause, which it cannot if it has just failed to.
func (s *Segment) ShouldReindex(cause *Damage) bool {
	const maxCauses = 16
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := time.Now().UnixMilli(); now-s.reindexedAt > time.Minute.Milliseconds() {
		s.reindexedFor = nil
	}
	if slices.Contains(s.reindexedFor, cause.Error()) {
		return false
	}
	s.reindexedFor = append(s.reindexedFor[max(len(s.reindexedFor)-maxCauses, 0):], cause.Error())
	s.reindexedAt = time.Now().UnixMilli()
	return true
}

// Inspect checks every batch without the help of the indexes. It notes the holes, and
// rebuilds the offset and time indexes from the sound batches.
func (s *Segment) Inspect(settings *config.Topic, epochAt EpochAt) error {
	fresh := newSegment(s.dir, s.base, logfile.Live)
	c := s.Scan(0, make([]byte, checkBufferBytes))
	err := c.survey(math.MaxInt64, epochAt, func(record.Batch) error {
		fresh.indexBatch(&c.Header, settings)
		return nil
	}, func(h Hole) bool {
		h.Lost = slices.ContainsFunc(s.Holes(), func(old Hole) bool { return old.Lost && old.From == h.From && old.To == h.To })
		fresh.PassHole(h)
		return true
	})
	if err != nil {
		return err
	}
	if h, ok := s.NextHole(s.Size()); ok && h.From == fresh.end { // No byte shows a missing end.
		fresh.PassHole(h)
	}
	s.setHoles(fresh.Holes())
	s.DropTailCache()
	for _, pair := range [][2]*indexFile{{&s.offsetIndex, &fresh.offsetIndex}, {&s.timeIndex, &fresh.timeIndex}} {
		if err := pair[0].truncate(0); err != nil {
			return err
		}
		pair[0].add(pair[1].buffer)
	}
	s.mu.Lock()
	s.maxTimestamp, s.firstTimestamp = fresh.maxTimestamp, unknownTimestamp
	s.mu.Unlock()
	s.indexedPosition, s.indexedTimestamp = fresh.indexedPosition, fresh.indexedTimestamp
	return s.SealAndSync()
}

// HasAborts reports whether the transaction index has entries.
func (s *Segment) HasAborts() bool { return s.txnIndex.len() > 0 }

// ReplaceAborted gives the transaction index new content. Unlike the others it
// is wrong when it is short, so it is overwritten before it is truncated.
func (s *Segment) ReplaceAborted(txns []logfile.AbortedTxn) error {
	var entries []byte
	for _, txn := range txns {
		entries = txn.Append(entries)
	}
	if err := s.txnIndex.overwrite(entries); err != nil {
		return err
	}
	s.unaudited.Store(false)
	return s.txnIndex.sync()
}
