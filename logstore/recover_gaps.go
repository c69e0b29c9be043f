package logstore

import (
	"fmt"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// A power cut may keep any of a directory's unsynced names, so the lack of a
// file proves nothing. A gap above the recovery point is therefore a loss unless
// something vouches for it that was written after the offsets before it were safe.

// isLoss tells offsets that a power cut took, while the next segment survived,
// from a gap that compaction made, here or on a leader. Both brokers keep a
// snapshot at the base of every segment.
func (r *loader) isLoss(end, next int64) bool {
	const vast = 1 << 30 // Such a gap starts a segment of its own; see rollFor.
	switch {
	case end == next || r.altered || slices.Contains(r.Snapshots, next):
		return false
	case r.rolledWithin(end, next):
		return true
	case next <= r.marks[cleanedOffsets] || next-end > vast:
		return false
	}
	return !r.settings.Load().Compact || !slices.ContainsFunc(r.Snapshots, func(offset int64) bool { return offset > next })
}

// rolledWithin reports whether the log is known to have reached into a gap.
func (r *loader) rolledWithin(end, next int64) bool {
	return slices.ContainsFunc(r.PendingSnapshots, func(offset int64) bool { return end < offset && offset <= next })
}

// endAtGap ends the log with its i-th segment.
func (r *loader) endAtGap(i int, end, next int64) error {
	if !r.rolledWithin(end, next) {
		return r.setAsideFrom(i+1, end)
	}
	return r.cutTail(i, fmt.Sprintf("offsets %d to %d never reached the disk", end, next-1))
}

// setAsideFrom takes the segments from the i-th on out of the log. It keeps
// their batches, since a log whose other files were removed by hand looks the same.
func (r *loader) setAsideFrom(i int, end int64) error {
	r.logger().Warn("cutting the log at a gap that nothing vouches for: the segments after it are kept as .cut files",
		"dir", r.dir.Path(""), "end_offset", end, "next_segment", r.Segments[i].Base)
	for _, found := range slices.Backward(r.Segments[i:]) {
		name := logfile.SegmentName(found.Base, logfile.Log)
		if err := r.dir.Rename(name, cutName(name)); err != nil {
			return err
		}
		if err := r.removeNewestFirst(segment.Chain{segment.Open(r.dir, found, found.Base)}); err != nil {
			return err
		}
	}
	r.Segments = r.Segments[:i]
	return nil
}

// cutName returns a name for bytes that recovery took out, which no broker reads.
func cutName(file string) string { return fmt.Sprintf("%s.cut-%d", file, time.Now().UnixMilli()) }
