package recovery

import (
	"fmt"
	"slices"

	"github.com/klamm-mq/klamm/logstore/internal/checkpoint"
)

// A power cut may keep any of a directory's unsynced names, so the lack of a
// file proves nothing. A gap above the recovery point is therefore lost data,
// unless it is explained by a file written after the offsets before it were durable.

// isLoss tells offsets that a power cut took, while the next segment survived,
// from a gap that compaction made, here or on a leader. Both Klamm and Kafka
// keep a snapshot at the base of every segment.
func (l *loader) isLoss(end, next int64) bool {
	const hugeGap = 1 << 30 // Such a gap starts a segment of its own; see segment.OffsetFits.
	switch {
	case end == next || l.CleanShutdown || slices.Contains(l.found.Snapshots, next):
		return false
	case l.rolledWithin(end, next):
		return true
	case next <= l.Checkpoints[checkpoint.FirstDirty] || next-end > hugeGap:
		return false
	}
	return !l.Settings.Compact || !slices.ContainsFunc(l.found.Snapshots, func(offset int64) bool { return offset > next })
}

// rolledWithin reports whether the log is known to have reached into a gap.
func (l *loader) rolledWithin(end, next int64) bool {
	return slices.ContainsFunc(l.found.PendingSnapshots, func(offset int64) bool { return end < offset && offset <= next })
}

// gapCause says whether the loss is certain: a log whose other files were removed by hand looks the same.
func (l *loader) gapCause(end, next int64) string {
	if l.rolledWithin(end, next) {
		return fmt.Sprintf("offsets %d to %d never reached the disk", end, next-1)
	}
	return fmt.Sprintf("nothing explains the gap from offset %d to %d", end, next-1)
}
