package checkpoint

import "sync/atomic"

// Limits keeps one log's checkpoints below a truncation that is under way or
// expected. The zero value sets no limit.
type Limits struct {
	ceiling  atomic.Pointer[ceiling]
	expected atomic.Pointer[int64]
}

type ceiling struct{ offset, highWatermark int64 }

// SetCeiling caps all of the log's offsets, until ClearCeiling. Only the high watermark
// stays at or above the given one, so that a crash does not hide what was committed.
func (l *Limits) SetCeiling(offset, highWatermark int64) {
	l.ceiling.Store(&ceiling{offset, highWatermark})
}

// ClearCeiling ends a truncation.
func (l *Limits) ClearCeiling() { l.ceiling.Store(nil) }

// Expect lowers the recovery point for a truncation that is likely to come
// before done is called. A later call replaces an earlier one.
func (l *Limits) Expect(offset int64) (done func()) {
	l.expected.Store(&offset)
	return func() { l.expected.CompareAndSwap(&offset, nil) }
}

// Apply returns what may be checkpointed of the log's offsets. The caller holds
// the lock under which it read them, so that no truncation ends in between.
func (l *Limits) Apply(offsets Offsets) Offsets {
	if expected := l.expected.Load(); expected != nil {
		// The truncation may never come, and recovery must not replay what the log cleaner may have changed.
		offsets[RecoveryPoint] = min(offsets[RecoveryPoint], max(*expected, offsets[HighWatermark], offsets[FirstDirty]))
	}
	if ceiling := l.ceiling.Load(); ceiling != nil {
		for kind := range kinds {
			offsets[kind] = min(offsets[kind], ceiling.offset)
		}
		offsets[HighWatermark] = max(offsets[HighWatermark], ceiling.highWatermark)
	}
	return offsets
}
