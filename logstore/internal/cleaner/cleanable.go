package cleaner

import (
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// Cleanable is the dirty part of a log that the cleaner may compact.
type Cleanable struct {
	// FirstUncleanable is a segment's base offset. Every transaction below it has ended.
	FirstDirty, FirstUncleanable int64
	// Ratio is the dirty share of the bytes below FirstUncleanable.
	Ratio float64
	// Due says that min.cleanable.dirty.ratio or max.compaction.lag.ms is exceeded.
	Due bool
}

// Measure finds what is cleanable in the segments that lie wholly below limit.
// The function ago returns the Unix milliseconds before which a period has passed.
func Measure(segments segment.Chain, firstDirty, limit int64, settings *config.Topic, ago func(time.Duration) int64) (Cleanable, error) {
	first, end := segments.Index(firstDirty), segments.Index(limit)
	overdue := false
	for i := first; i < end; i++ {
		if settings.MinCompactionLag > 0 {
			if last, err := segments[i:].NewestTime(settings); err != nil {
				return Cleanable{}, err
			} else if last > ago(settings.MinCompactionLag) {
				end = i
				break
			}
		}
		if settings.MaxCompactionLag != config.Forever && !overdue {
			oldest, err := segments[i].OldestTime(settings)
			if err != nil {
				return Cleanable{}, err
			}
			overdue = oldest >= 0 && oldest < ago(settings.MaxCompactionLag)
		}
	}
	c := Cleanable{FirstDirty: firstDirty, FirstUncleanable: segments[end].Base()}
	if dirty := segments[min(first, end):end].Size(); dirty > 0 && c.FirstDirty < c.FirstUncleanable {
		c.Ratio = float64(dirty) / float64(segments[:end].Size())
		c.Due = overdue || c.Ratio > settings.MinCleanableDirtyRatio
	}
	return c, nil
}
