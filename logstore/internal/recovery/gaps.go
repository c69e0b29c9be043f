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

// endAtGap ends the log with its i-th segment. Unless the loss is certain, it keeps
// the later batches: a log whose other files were removed by hand looks the same.
func (l *loader) endAtGap(i int, end, next int64) error {
	if l.rolledWithin(end, next) {
		return l.truncateTail(i, fmt.Sprintf("offsets %d to %d never reached the disk", end, next-1))
	}
	l.Logger.Warn("cutting the log at an unexplained gap: the segments after it are kept as .cut files",
		"dir", l.Dir.Path(""), "end_offset", end, "next_segment", next)
	for _, found := range slices.Backward(l.found.Segments[i+1:]) {
		name := logfile.SegmentName(found.Base, logfile.Log)
		if err := l.Dir.Rename(name, CutName(name)); err != nil {
			return err
		}
		if err := (segment.Chain{segment.Open(l.Dir.Dir, found, found.Base)}).RemoveNewestFirst(); err != nil {
			return err
		}
	}
	return nil
}

// CutName returns a name for bytes that recovery took out of a file. No broker reads it.
func CutName(file string) string { return fmt.Sprintf("%s.cut-%d", file, time.Now().UnixMilli()) }
