package recovery

import (
	"fmt"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/logstore/internal/checkpoint"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// A power cut may keep any of a directory's unsynced names, so the lack of a
// file proves nothing. A gap above the recovery point is therefore lost data,
// unless it is explained by a file written after the offsets before it were durable.

// isLoss tells offsets that a power cut took, while the next segment survived,
// from a gap that compaction made, here or on a leader. Both Klamm and Kafka
// keep a snapshot at the base of every segment.
func (r *loader) isLoss(end, next int64) bool {
	const hugeGap = 1 << 30 // Such a gap starts a segment of its own; see segment.OffsetFits.
	switch {
	case end == next || r.CleanShutdown || slices.Contains(r.found.Snapshots, next):
		return false
	case r.rolledWithin(end, next):
		return true
	case next <= r.Checkpoints[checkpoint.FirstDirty] || next-end > hugeGap:
		return false
	}
	return !r.Settings.Compact || !slices.ContainsFunc(r.found.Snapshots, func(offset int64) bool { return offset > next })
}

// rolledWithin reports whether the log is known to have reached into a gap.
func (r *loader) rolledWithin(end, next int64) bool {
	return slices.ContainsFunc(r.found.PendingSnapshots, func(offset int64) bool { return end < offset && offset <= next })
}

// endAtGap ends the log with its i-th segment. Unless the loss is certain, it keeps
// the later batches: a log whose other files were removed by hand looks the same.
func (r *loader) endAtGap(i int, end, next int64) error {
	if r.rolledWithin(end, next) {
		return r.truncateTail(i, fmt.Sprintf("offsets %d to %d never reached the disk", end, next-1))
	}
	r.Logger.Warn("cutting the log at an unexplained gap: the segments after it are kept as .cut files",
		"dir", r.Dir.Path(""), "end_offset", end, "next_segment", next)
	for _, found := range slices.Backward(r.found.Segments[i+1:]) {
		name := logfile.SegmentName(found.Base, logfile.Log)
		if err := r.Dir.Rename(name, CutName(name)); err != nil {
			return err
		}
		if err := (segment.Chain{segment.Open(r.Dir.Dir, found, found.Base)}).RemoveNewestFirst(); err != nil {
			return err
		}
	}
	return nil
}

// CutName returns a name for bytes that recovery took out of a file. No broker reads it.
func CutName(file string) string { return fmt.Sprintf("%s.cut-%d", file, time.Now().UnixMilli()) }
