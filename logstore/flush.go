package logstore

import (
	"context"
	"errors"
	"slices"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// flushes is a set of kinds of flush.
type flushes uint8

const (
	// flushBatches makes every batch durable, and nothing that recovery can rebuild.
	flushBatches flushes = 1 << iota
	// flushClosed moves the recovery point to the active segment.
	flushClosed
	// flushEverything moves the recovery point to the end.
	flushEverything
	// flushSmallFiles writes the topic id and the epochs.
	flushSmallFiles
)

// AwaitAckable waits until all that was appended before the call may be
// acknowledged. It returns at once unless flush.messages owes an fsync.
func (l *Log) AwaitAckable(ctx context.Context) error {
	target := l.Offsets().End
	for {
		l.mu.Lock()
		if l.offsets.Ackable >= min(target, l.offsets.End) {
			l.mu.Unlock()
			return nil
		}
		if l.ackableMoved == nil {
			l.ackableMoved = make(chan struct{})
		}
		moved := l.ackableMoved
		l.mu.Unlock()
		if err := l.checkOpen(); err != nil {
			return err
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// wakeAckWaiters needs mu.
func (l *Log) wakeAckWaiters() {
	if l.ackableMoved != nil {
		close(l.ackableMoved)
		l.ackableMoved = nil
	}
}

// advanceEnd needs writeMu and mu.
func (l *Log) advanceEnd(end int64, settings *config.Topic, now int64) {
	o := &l.offsets
	if o.Ackable == o.End && end-l.synced < settings.FlushMessages {
		o.Ackable = end
	} else {
		l.want(flushBatches)
	}
	o.End = end
	if l.unsyncedSince == 0 {
		l.unsyncedSince = now
	}
}

// markSynced records that the batches below offset are durable. It needs mu.
func (l *Log) markSynced(offset int64) {
	o := &l.offsets
	l.synced = max(l.synced, offset)
	if l.synced == o.End {
		l.unsyncedSince = 0
	}
	if l.synced == o.End || o.End-l.synced < l.settings.Load().FlushMessages {
		o.Ackable = o.End
	}
	o.Ackable = max(o.Ackable, l.synced)
	l.wakeAckWaiters()
}

// want has a flush done in the background. All that is wanted while one is
// under way shares the next. It needs mu.
func (l *Log) want(kind flushes) {
	l.wanted |= kind
	if !l.flushing {
		l.flushing = l.store.spawn(l.flushWanted)
	}
}

func (l *Log) flushWanted() {
	for {
		l.mu.Lock()
		l.flushing = l.wanted != 0
		more := l.flushing
		l.mu.Unlock()
		if !more {
			return
		}
		turns := l.logDir.Load().flushTurns
		turns <- struct{}{}
		_ = l.flush(0)
		<-turns
	}
}

// flush does the given flushes and those that are wanted. It reports a failure
// to the directory, and has the flush tried again unless that has failed too.
func (l *Log) flush(kinds flushes) error {
	l.layoutMu.Lock()
	l.mu.Lock()
	kinds, l.wanted = kinds|l.wanted, 0
	settled := l.offsets.Ackable
	l.mu.Unlock()
	err := l.checkOpen()
	if err == nil {
		err = l.reportError(l.flushLocked(kinds))
	}
	l.layoutMu.Unlock()

	if err != nil {
		l.owe(choreRetry)
	}
	if l.Offsets().Ackable != settled {
		l.notify()
	}
	return err
}

// flushLocked needs layoutMu.
func (l *Log) flushLocked(kinds flushes) error {
	if err := l.finishPendingSteps(); err != nil && (l.truncating || !errors.Is(err, ErrResourceExhausted)) {
		return err
	}
	// Batches go first: producers wait for them, and they need no free space.
	if kinds&flushBatches != 0 {
		if err := l.syncBatches(); err != nil {
			return err
		}
	}
	if kinds&(flushClosed|flushEverything) != 0 {
		if err := l.advanceRecoveryPoint(kinds&flushEverything != 0); err != nil {
			return err
		}
	}
	if kinds&flushSmallFiles == 0 {
		return nil
	}
	return l.syncParts(smallFiles)
}

func (l *Log) syncBatches() error {
	l.mu.Lock()
	segments, end, synced := l.segments.From(l.synced), l.offsets.End, l.synced
	l.mu.Unlock()
	if synced == end {
		return nil
	}
	for _, s := range segments {
		if err := s.SyncBatches(); err != nil {
			return err
		}
	}
	if err := l.syncParts(partNames | partDirectory); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.markSynced(end)
	return nil
}

// advanceRecoveryPoint makes the closed segments durable, or all of them, with
// everything that recovery would otherwise rebuild.
func (l *Log) advanceRecoveryPoint(toEnd bool) error {
	point, segments, snapshots, err := l.prepareRecoveryPoint(toEnd)
	if err != nil || len(segments)+len(snapshots) == 0 {
		return err
	}
	for _, s := range segments {
		if err := s.Sync(); err != nil {
			return err
		}
	}
	if err := l.syncParts(allParts); err != nil {
		return err
	}
	// A snapshot's name says that all before it is durable.
	for _, offset := range snapshots {
		if err := l.commitSnapshot(offset); err != nil {
			return err
		}
	}
	if err := l.syncParts(partNames); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recoveryPoint = max(l.recoveryPoint, point)
	l.markSynced(point)
	return nil
}

// prepareRecoveryPoint writes what is only in memory, and says what to sync.
func (l *Log) prepareRecoveryPoint(toEnd bool) (point int64, segments segment.Chain, snapshots []int64, err error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.mu.Lock()
	from := l.recoveryPoint
	l.mu.Unlock()

	segments = l.segments.From(from)
	point = min(segments.Active().Base(), l.offsets.End)
	// A snapshot at the end lets the next start skip the batches before it.
	snapshotDue := l.lastSnapshot != l.offsets.End && l.segments[0].Base() < l.offsets.End
	if toEnd && (from < l.offsets.End || snapshotDue) {
		point = l.offsets.End
		if snapshotDue {
			err = l.writeSnapshot()
		}
	} else {
		segments = segments[:len(segments)-1]
	}
	for _, s := range segments {
		if err == nil {
			err = s.Seal()
		}
	}
	snapshots = slices.DeleteFunc(slices.Clone(l.pendingSnapshots), func(offset int64) bool { return offset > point })
	return point, segments, snapshots, err
}

// commitSnapshot needs layoutMu. Snapshots stay at the segments' bases, and at
// one later offset at most.
func (l *Log) commitSnapshot(offset int64) error {
	if err := l.dir.SyncFile(segment.PendingSnapshotName(offset)); err != nil {
		return err
	}
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if err := l.dir.Rename(segment.PendingSnapshotName(offset), segment.SnapshotName(offset)); err != nil {
		return err
	}
	l.pendingSnapshots = slices.DeleteFunc(l.pendingSnapshots, func(pending int64) bool { return pending == offset })
	l.unsynced |= partNames
	previous := l.lastSnapshot
	l.lastSnapshot = offset
	if previous < 0 || previous == offset || l.segments[l.segments.Index(previous)].Base() == previous {
		return nil
	}
	return l.dir.Remove(segment.SnapshotName(previous))
}
