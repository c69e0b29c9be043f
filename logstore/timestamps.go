package logstore

import (
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// The special timestamps of ListOffsets.
const (
	latestTimestamp   = -1
	earliestTimestamp = -2
)

// OffsetForTimestamp returns the first record from Start on whose timestamp is
// at least ms. It may lie at or above the high watermark.
func (l *Log) OffsetForTimestamp(ms int64) (TimestampAndOffset, bool, error) {
	return l.searchByTimestamp(func(v view) (TimestampAndOffset, bool, error) {
		for _, s := range v.segments.From(v.offsets.Start) {
			largest, err := s.MaxTimestamp()
			if err != nil {
				return TimestampAndOffset{}, false, err
			}
			if largest.Timestamp < ms {
				continue
			}
			if result, found, err := s.FindByTimestamp(ms, v.offsets.Start); found || err != nil {
				return result, found, err
			}
		}
		return TimestampAndOffset{}, false, nil
	})
}

// OffsetOfMaxTimestamp returns the first record from Start on that has the
// largest timestamp. It may lie at or above the high watermark.
func (l *Log) OffsetOfMaxTimestamp() (TimestampAndOffset, bool, error) {
	return l.searchByTimestamp(func(v view) (TimestampAndOffset, bool, error) {
		var holder *segment.Segment
		largest := int64(record.NoTimestamp)
		for _, s := range v.segments.From(v.offsets.Start) {
			timestamp, err := s.MaxTimestampFrom(v.offsets.Start)
			if err != nil {
				return TimestampAndOffset{}, false, err
			}
			if timestamp > largest {
				holder, largest = s, timestamp
			}
		}
		if holder == nil {
			return TimestampAndOffset{}, false, nil
		}
		return holder.FindByTimestamp(largest, v.offsets.Start)
	})
}

func (l *Log) searchByTimestamp(find func(view) (TimestampAndOffset, bool, error)) (TimestampAndOffset, bool, error) {
	files.Yield()
	var result TimestampAndOffset
	var found bool
	err := l.search(func(v view) (err error) {
		// While a truncation is unfinished, the files hold more than the log does.
		if found = false; v.offsets.Start < v.offsets.End {
			result, found, err = find(v)
			found = found && result.Offset < v.offsets.End
		}
		return err
	})
	if err != nil || !found {
		return TimestampAndOffset{Offset: -1, Timestamp: record.NoTimestamp, LeaderEpoch: record.NoLeaderEpoch}, false, err
	}
	return result, true, nil
}

// SegmentOffsetsBefore answers ListOffsets v0: the first offsets of at most
// limit segments that were last written by the time ms, newest first. The log's
// end counts as a segment written now. -1 means now, and -2 the oldest segment.
func (l *Log) SegmentOffsetsBefore(ms int64, limit int) ([]int64, error) {
	var offsets []int64
	err := l.search(func(v view) error {
		offsets = nil
		if ms == earliestTimestamp {
			offsets = append(offsets, v.offsets.Start)
			return nil
		}
		reached := ms == latestTimestamp
		if v.segments.Active().Size() > 0 && (reached || time.Now().UnixMilli() <= ms) {
			offsets, reached = append(offsets, v.offsets.End), true
		}
		for _, s := range slices.Backward(v.segments) {
			if !reached {
				modified, err := s.ModTime()
				if err != nil {
					return err
				}
				reached = modified <= ms
			}
			if reached {
				offsets = append(offsets, max(s.Base(), v.offsets.Start))
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return offsets[:min(max(limit, 0), len(offsets))], nil
}
