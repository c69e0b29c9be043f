package logstore

import (
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

func (s *Store) applyRetention() {
	s.eachLog(func(l *Log) {
		if err := l.applyRetention(); err != nil && l.checkOpen() == nil {
			l.logger().Warn("retention has skipped a partition", "cause", err)
		}
		for _, segment := range l.view().segments {
			segment.DropTailCache()
		}
	})
}

func (l *Log) applyRetention() error {
	var seen view
	var expired int
	err := l.search(func(v view) (err error) {
		seen = v
		expired, err = v.expired(l.settings.Load(), time.Now().UnixMilli())
		return err
	})
	if err != nil || expired == 0 {
		return err
	}
	l.layoutMu.Lock()
	err = l.reportError(l.dropOldest(seen, expired))
	l.layoutMu.Unlock()
	l.notify()
	return err
}

// expired counts the oldest segments that may go. None may reach beyond the
// high watermark, which the log's start must never pass.
func (v view) expired(settings *config.Topic, now int64) (int, error) {
	excess := int64(-1)
	if settings.Delete && settings.RetentionBytes >= 0 {
		excess = v.segments.Size() - settings.RetentionBytes
	}
	for i, s := range v.segments {
		next, size, active := v.offsets.End, s.Size(), i == len(v.segments)-1
		if !active {
			next = v.segments[i+1].Base()
		}
		if next > v.offsets.HighWatermark || active && size == 0 {
			return i, nil
		}
		if excess -= size; excess >= 0 || !active && next <= v.offsets.Start {
			continue
		}
		if !settings.Delete || settings.Retention < 0 {
			return i, nil
		}
		last, err := s.LargestTimestamp()
		if segment.AsDamage(err) != nil && s.Reindexed() {
			last, err = s.ModTime() // Or it would keep all later segments for ever.
		}
		if err != nil || now-last <= settings.Retention.Milliseconds() {
			return i, err
		}
	}
	return len(v.segments), nil
}

// dropOldest removes the first n segments of a view, unless it is out of date.
// It needs layoutMu.
func (l *Log) dropOldest(seen view, n int) error {
	if err := l.checkOpen(); err != nil {
		return err
	}
	if err := l.finishPendingSteps(); err != nil || l.generation.Load() != seen.generation {
		return err
	}
	if n == len(seen.segments) {
		rolled, err := l.rollIfAt(seen)
		if err != nil && !files.OutOfSpace(err) {
			return err
		}
		if !rolled {
			n--
		}
	}
	if n == 0 {
		return nil
	}
	// The segment that remains, and the snapshot at its start, must outlast those that go.
	if err := l.advanceRecoveryPoint(false); err != nil && !files.OutOfSpace(err) {
		return err
	}
	if err := l.syncParts(partNames); err != nil {
		return err
	}

	l.writeMu.Lock()
	l.mu.Lock()
	dropped, start := l.segments[:n], l.segments[n].Base()
	if start > l.offsets.HighWatermark { // It was lowered meanwhile.
		l.mu.Unlock()
		l.writeMu.Unlock()
		return nil
	}
	l.segments = slices.Clone(l.segments[n:])
	l.generation.Add(1)
	l.advanceStart(start)
	l.mu.Unlock()
	err := l.removeSnapshots(func(offset int64) bool { return offset < start })
	l.writeMu.Unlock()

	l.logger().Info("retention removes segments", "segments", n, "bytes", dropped.Size(), "new_start", start)
	for _, s := range dropped {
		s.Close()
	}
	for _, s := range dropped {
		if err == nil {
			err = l.deleteSegment(s)
		}
		if err == nil {
			err = l.dir.Sync() // Oldest first, so that no power cut leaves a hole.
		}
	}
	return err
}

// rollIfAt closes the active segment if nothing was appended since the view.
func (l *Log) rollIfAt(seen view) (bool, error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.offsets.End != seen.offsets.End || l.segments.Active() != seen.segments.Active() || l.offsets.End == l.segments.Active().Base() {
		return false, nil
	}
	err := l.roll(l.offsets.End)
	return err == nil, err
}

func (l *Log) deleteSegment(s *segment.Segment) error {
	path, err := s.MarkDeleted()
	if files.OutOfSpace(err) {
		return s.Remove() // Even a rename may need a block.
	}
	if path != "" {
		l.store.scheduleDeletion(l.logDir.Load(), path, l.settings.Load().FileDeleteDelay)
	}
	return err
}
