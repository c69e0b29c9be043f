package logstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/logstore/internal/cleaner"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// errPostponed ends a compaction that may well succeed another time.
var errPostponed = errors.New("the compaction is postponed")

// dirt is the part of a log that compaction may take on.
type dirt struct {
	log         *Log
	from, limit int64
	share       float64 // of the bytes below limit
	due         bool
}

// compact cleans the logs that are due, the dirtiest first, until none is.
func (s *Store) compact() {
	for progress := true; progress && s.settings.Broker().CleanerEnable; {
		var due []dirt
		s.eachLog(func(l *Log) {
			if !l.settings.Load().Compact || l.uncleanable.Load() || l.future.Load() != nil {
				return
			}
			// Kafka's cleaner also sees to the retention of the logs that it compacts.
			_ = l.applyRetention() // The retention sweep reports it.
			if d, err := l.measureDirt(); err != nil {
				l.giveUpCleaning(err)
			} else if d.due {
				due = append(due, d)
			}
		})
		slices.SortFunc(due, func(a, b dirt) int { return cmp.Compare(b.share, a.share) })

		broker := s.settings.Broker()
		var group errgroup.Group
		var cleaned atomic.Bool
		group.SetLimit(max(broker.CleanerThreads, 1))
		for _, d := range due {
			group.Go(func() error {
				if d.log.compact(broker) {
					cleaned.Store(true)
				}
				return nil
			})
		}
		_ = group.Wait() // Each log has reported its own trouble.
		if progress = cleaned.Load(); progress {
			s.checkpoint(cleanedOffsets)
		}
	}
}

func (l *Log) measureDirt() (d dirt, err error) {
	err = l.search(func(v view) (err error) {
		d, err = l.dirtIn(v)
		return err
	})
	return d, err
}

func (l *Log) dirtIn(v view) (dirt, error) {
	settings, now := l.settings.Load(), time.Now().UnixMilli()
	l.mu.Lock()
	// A record that a power cut could still take must not replace one that it could not.
	d := dirt{log: l, from: max(l.firstDirty, v.offsets.Start), limit: min(v.offsets.LastStable, l.recoveryPoint)}
	l.mu.Unlock()

	first, end := v.segments.Index(d.from), v.segments.Index(d.limit)
	overdue := false
	for i := first; i < end; i++ {
		if settings.MinCompactionLag > 0 {
			if last, err := v.segments[i].LargestTimestamp(); err != nil {
				return d, err
			} else if last > now-settings.MinCompactionLag.Milliseconds() {
				end = i
				break
			}
		}
		if settings.MaxCompactionLag != config.Forever && !overdue {
			oldest, err := v.segments[i].FirstTimestamp()
			if err != nil {
				return d, err
			}
			overdue = oldest >= 0 && oldest < now-settings.MaxCompactionLag.Milliseconds()
		}
	}
	d.limit = v.segments[end].Base()
	if dirty := v.segments[min(first, end):end].Size(); dirty > 0 && d.from < d.limit {
		d.share = float64(dirty) / float64(v.segments[:end].Size())
		d.due = overdue || d.share > settings.MinCleanableDirtyRatio
	}
	return d, nil
}

// compact makes one pass over the log, and reports whether that got further.
func (l *Log) compact(broker *config.Broker) bool {
	l.writeMu.Lock()
	v, dir, producers := l.view(), l.dir, l.producers.Entries()
	l.writeMu.Unlock()
	d, err := l.dirtIn(v)
	if err != nil || !d.due || l.store.ctx.Err() != nil || !l.settings.Load().Compact {
		return false // The next round measures it again.
	}
	// No power cut may reopen a transaction whose records have replaced others. Nor
	// may a recovery replay what has been compacted: it would miss producers and epochs.
	if l.flush(flushBatches) != nil || l.logDir.Load().checkpoint(recoveryPoints) != nil {
		return false
	}
	settings, threads, began := l.settings.Load(), max(broker.CleanerThreads, 1), time.Now()
	cleanedTo, err := cleaner.Run(cleaner.Job{
		Segments: v.segments, FirstDirty: d.from, FirstUncleanable: d.limit, LogEnd: v.offsets.End, Producers: producers,
		Now: began.UnixMilli(), DeleteRetention: settings.DeleteRetention.Milliseconds(),
		SegmentBytes: settings.SegmentBytes, Indexing: indexing(settings),
		OffsetMapBytes: min(broker.CleanerDedupeBufferBytes, l.store.maxCleanerBytes) / int64(threads), LoadFactor: broker.CleanerLoadFactor,
		BufferBytes: broker.CleanerIOBufferBytes / threads,
		Create:      func(base int64) (*segment.Segment, error) { return segment.Create(dir, base, logfile.Cleaned) },
		Swap:        func(old segment.Chain, cleaned *segment.Segment) error { return l.swap(v, old, cleaned) },
		Throttle: func(bytes int, writing bool) error {
			if err := l.mayCompact(bytes, writing); err != nil {
				return err
			}
			return l.store.cleanerThrottle.wait(l.store.ctx, bytes)
		},
	})
	if err != nil {
		l.failCleaning(v, err)
		return false
	}
	l.logger().Info("compacted the log", "up_to", cleanedTo, "size_bytes", l.Size(), "took", time.Since(began).Round(time.Millisecond))
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.truncations == v.truncations {
		l.firstDirty = cleanedTo
	}
	return true
}

// mayCompact lets the cleaner use half of the reserve, since it frees space.
func (l *Log) mayCompact(bytes int, writing bool) error {
	if l.checkOpen() != nil || !l.settings.Load().Compact {
		return errPostponed
	}
	if !writing {
		return nil
	}
	free, reserve, err := l.logDir.Load().freeSpace()
	if err == nil && free+reserve/2 < int64(bytes) {
		return errPostponed
	}
	return err
}

func (l *Log) failCleaning(seen view, err error) {
	l.lockAll()
	damage := segment.AsDamage(err)
	passing := errors.Is(err, errPostponed) || errors.Is(err, files.ErrClosed) || errors.Is(err, context.Canceled) ||
		l.checkOpen() != nil || l.truncations != seen.truncations ||
		damage != nil && slices.Contains(l.segments, damage.Segment) && l.reindex(damage)
	l.unlockAll()
	if !passing && !files.OutOfSpace(err) {
		l.giveUpCleaning(l.reportReadError(err))
	}
}

func (l *Log) giveUpCleaning(err error) {
	if l.checkOpen() == nil && !files.OutOfDescriptors(err) {
		l.uncleanable.Store(true)
		l.logger().Error("a partition cannot be compacted, and is left alone until its settings change or the broker restarts", "cause", err)
	}
}

// swap puts a compacted segment in the place of those that it was made from.
func (l *Log) swap(seen view, old segment.Chain, cleaned *segment.Segment) error {
	l.layoutMu.Lock()
	defer l.layoutMu.Unlock()
	now := l.view()
	first := slices.Index(now.segments, old[0])
	if l.checkOpen() != nil || l.finishPendingSteps() != nil || now.truncations != seen.truncations || first < 0 {
		return errors.Join(errPostponed, cleaned.Remove())
	}
	// Each step must be durable before the next, since List judges by the names that it finds.
	err := l.dir.Sync()
	if err == nil {
		err = cleaned.ChangeSuffixes(logfile.Swap)
	}
	if err != nil {
		return errors.Join(err, cleaned.RemoveCleaned())
	}
	// From here on the next start would finish the swap, so there is no way back.
	l.pendingSteps = l.publishSwap(first, old, cleaned)
	if err := l.runSteps(); err != nil {
		return errors.Join(errPostponed, err)
	}
	return nil
}

// publishSwap shows readers the compacted segment, and returns what is left to do.
func (l *Log) publishSwap(first int, old segment.Chain, cleaned *segment.Segment) []step {
	l.writeMu.Lock()
	l.mu.Lock()
	next := l.segments[first+len(old)].Base()
	l.segments = slices.Concat(l.segments[:first], segment.Chain{cleaned}, l.segments[first+len(old):])
	l.generation.Add(1)
	l.mu.Unlock()
	l.writeMu.Unlock()

	steps := []step{l.dir.Sync}
	if len(old) > 1 {
		steps = append(steps, func() error {
			l.writeMu.Lock()
			defer l.writeMu.Unlock()
			return l.removeSnapshots(func(offset int64) bool { return cleaned.Base() < offset && offset < next })
		})
	}
	for _, s := range old {
		s.Close()
		steps = append(steps, func() error { return l.deleteSegment(s) })
	}
	return append(steps, l.dir.Sync, func() error { return cleaned.ChangeSuffixes(logfile.Live) }, l.dir.Sync)
}
