package segment

import (
	"fmt"
	"math"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
)

// FirstTimestamp returns the largest timestamp of the first batch, or -1.
func (s *Segment) FirstTimestamp() (int64, error) {
	s.mu.Lock()
	timestamp := s.firstTimestamp
	s.mu.Unlock()
	if timestamp != unknownTimestamp {
		return timestamp, nil
	}
	c := s.Scan(0, nil)
	defer c.Close()
	if !c.Next() {
		return record.NoTimestamp, c.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.firstTimestamp == unknownTimestamp && s.end.Position > 0 {
		s.firstTimestamp = max(c.Header.MaxTimestamp, record.NoTimestamp)
	}
	return c.Header.MaxTimestamp, nil
}

// MaxTimestamp returns the segment's largest timestamp, or -1, with an offset in the
// first batch that has it.
func (s *Segment) MaxTimestamp() (logfile.TimeIndexEntry, error) {
	s.mu.Lock()
	largest := s.maxTimestamp
	s.mu.Unlock()
	if largest.Timestamp != unknownTimestamp {
		return largest, nil
	}
	found, err := s.readTail(math.MaxInt64)
	if err != nil {
		return largest, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.maxTimestamp.Timestamp == unknownTimestamp {
		s.maxTimestamp = found.maxTimestamp
	}
	return s.maxTimestamp, nil
}

// TimestampAndOffset is a record that was found by its timestamp.
type TimestampAndOffset struct {
	Offset, Timestamp int64
	LeaderEpoch       int32
}

// FindByTimestamp returns the first record from fromOffset on whose timestamp is at
// least ms.
func (s *Segment) FindByTimestamp(ms, fromOffset int64) (TimestampAndOffset, bool, error) {
	var raw [logfile.TimeIndexEntrySize]byte
	n, err := s.timeIndex.search(0.5, raw[:], func(raw []byte) bool {
		return logfile.ParseTimeIndexEntry(raw, s.base).Timestamp <= ms
	})
	start := fromOffset
	if n > 0 && err == nil {
		entry := logfile.ParseTimeIndexEntry(raw[:], s.base)
		start, err = max(start, entry.Offset), s.checkTimeEntry(entry)
	}
	if err != nil {
		return TimestampAndOffset{}, false, s.tagDamage(err)
	}
	c := s.ScanFrom(start, nil)
	defer c.Close()
	for c.Next() {
		if c.Header.MaxTimestamp < ms {
			continue
		}
		batch, err := c.Batch()
		if err != nil {
			return TimestampAndOffset{}, false, err
		}
		offset, timestamp, found, err := batch.FirstAtOrAfter(ms, fromOffset)
		if found || err != nil {
			return TimestampAndOffset{offset, timestamp, c.Header.LeaderEpoch}, found, err
		}
	}
	return TimestampAndOffset{}, false, c.Err()
}

// checkTimeEntry compares an entry of the time index with the batch it names.
func (s *Segment) checkTimeEntry(entry logfile.TimeIndexEntry) error {
	c := s.ScanFrom(entry.Offset, nil)
	defer c.Close()
	if c.Next() && c.Header.MaxTimestamp == entry.Timestamp && entry.Offset >= s.base {
		return nil
	}
	if c.Err() != nil {
		return c.Err()
	}
	return c.damage(fmt.Sprintf("the time index puts timestamp %d here", entry.Timestamp))
}

// MaxTimestampFrom returns the largest timestamp of the records from an offset on, or -1.
func (s *Segment) MaxTimestampFrom(offset int64) (int64, error) {
	whole, err := s.MaxTimestamp()
	if err != nil || offset <= s.base {
		return whole.Timestamp, err
	}
	// The index cannot tell whether its record is below the log start offset.
	if _, found, err := s.FindByTimestamp(whole.Timestamp, offset); found || err != nil {
		return whole.Timestamp, err
	}
	largest := int64(record.NoTimestamp)
	err = s.walk(offset, math.MaxInt64, nil, func(c *Cursor) error {
		if c.Header.BaseOffset >= offset {
			largest = max(largest, c.Header.MaxTimestamp)
			return nil
		}
		batch, err := c.Batch()
		if err != nil {
			return err
		}
		for r, err := range batch.Records() {
			if err != nil {
				return err
			}
			if r.Offset >= offset {
				largest = max(largest, r.Timestamp)
			}
		}
		return nil
	})
	return largest, err
}
