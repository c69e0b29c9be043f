package logstore

import (
	"errors"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/logstore/internal/producer"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// noCeiling is Log.ceiling outside a truncation.
const noCeiling = math.MaxInt64

// TruncateTo removes the records from offset on, and the whole of a batch that
// straddles it. Even if there are none, it forgets the epochs that begin at the
// log's end. What it removes stays removed through a power cut.
func (l *Log) TruncateTo(offset int64) error {
	if offset < 0 {
		return apierr.New(kerr.OffsetOutOfRange, "%s cannot be truncated to offset %d", l.partition, offset)
	}
	if done, err := l.truncateEpochsOnly(offset); done {
		return err
	}
	defer l.unlockAll()
	if err := l.lockToChange(); err != nil || offset >= l.offsets.End {
		return err
	}
	end, producers, err := l.stateBefore(offset)
	for damage := segment.AsDamage(err); damage != nil && l.reindex(damage); damage = segment.AsDamage(err) {
		end, producers, err = l.stateBefore(offset)
	}
	if err != nil {
		return l.reportError(err)
	}
	l.logger().Info("truncating the log", "from", l.offsets.End, "to", end)
	if end < l.segments[0].Base() {
		return l.restartAt(end)
	}
	return l.rewrite(end, func() []step { return l.cutAt(end, producers) })
}

// ExpectTruncation says that TruncateTo(offset) is likely to come before done is
// called. A truncation may have to rewrite its directory's checkpoints, and one
// rewrite then serves for all the logs that expect to lose uncommitted records.
// A later call replaces an earlier one.
func (l *Log) ExpectTruncation(offset int64) (done func()) {
	cut := new(max(offset, 0))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expectedCut = cut
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.expectedCut == cut {
			l.expectedCut = nil
		}
	}
}

// truncateEpochsOnly is the usual case, which must not wait for a flush.
func (l *Log) truncateEpochsOnly(offset int64) (done bool, err error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if err := l.checkOpen(); err != nil || offset < l.offsets.End || l.truncating {
		return err != nil, err
	}
	l.mu.Lock()
	changed := l.epochs.TruncateFromEnd(l.offsets.End)
	l.mu.Unlock()
	if changed {
		l.saveSmallFile(partEpochs)
	}
	return true, nil
}

// stateBefore returns where a truncation at offset ends the log, and the
// producers at that point. It changes nothing.
func (l *Log) stateBefore(offset int64) (end int64, producers producer.State, err error) {
	c := l.segments[l.segments.Index(offset)].ScanFrom(offset, nil)
	defer c.Close()
	if c.Next() {
		if offset = min(offset, c.Header.BaseOffset); c.Header.Magic < 2 {
			batch, err := c.Batch() // A compressed message hides its first offset.
			if err != nil {
				return 0, producers, err
			}
			offset = min(offset, batch.BaseOffset())
		}
	} else if c.Err() != nil {
		return 0, producers, c.Err()
	}
	snapshots, err := segment.Snapshots(l.dir)
	if err != nil {
		return 0, producers, err
	}
	producers, _, err = l.producersAt(l.segments, snapshots, offset)
	return offset, producers, err
}

// rewrite runs a change that removes the records from offset on. First the
// checkpoints must stop vouching for them, or a recovery would trust whatever
// takes their place. It needs layoutMu and writeMu.
func (l *Log) rewrite(offset int64, publish func() []step) error {
	// The change may have to write a snapshot and start a segment.
	const snapshotEntryBytes, spareBytes = 46, 64 << 10
	if err := l.logDir.Load().requireSpace(int64(l.producers.Len())*snapshotEntryBytes + spareBytes); err != nil {
		return err
	}
	l.setCeiling(offset)
	if err := l.logDir.Load().lowerCheckpoints(l.partition, offset); err != nil {
		l.setCeiling(noCeiling)
		return err
	}
	l.pendingSteps, l.truncating = append(publish(), l.commitTruncation), true
	return l.runSteps()
}

func (l *Log) setCeiling(ceiling int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ceiling = ceiling
}

// publishTruncation shows readers the log as it will be, and returns the
// segments that it no longer has.
func (l *Log) publishTruncation(kept int, start, end int64, producers producer.State) (dropped segment.Chain) {
	l.producers = producers
	l.expireProducers()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.generation.Add(1)
	l.truncations++
	l.segments, dropped = slices.Clip(l.segments[:kept]), l.segments[kept:]
	l.unstableTxns = l.producers.UnstableTxns()
	l.epochs.TruncateFromEnd(end)
	l.synced, l.recoveryPoint, l.firstDirty = min(l.synced, end), min(l.recoveryPoint, end), min(l.firstDirty, end)
	l.offsets.Start, l.offsets.Ackable, l.offsets.End = start, max(min(l.offsets.Ackable, end), start), end
	l.setHighWatermark(l.offsets.HighWatermark)
	l.wakeAckWaiters()
	return dropped
}

func (l *Log) cutAt(end int64, producers producer.State) []step {
	dropped := l.publishTruncation(l.segments.Index(end)+1, min(l.offsets.Start, end), end, producers)
	return []step{
		func() error { return l.removeNewestFirst(dropped) },
		func() error { return l.removeSnapshots(func(offset int64) bool { return offset > end }) },
		func() error { return l.cutActive(end) },
	}
}

func (l *Log) cutActive(end int64) error {
	active := l.segments.Active()
	_, err := active.Rewind(end)
	if damage := segment.AsDamage(err); damage != nil && l.reindex(damage) {
		_, err = active.Rewind(end)
	}
	if err == nil {
		err = active.TruncateFile()
	}
	if err == nil {
		err = active.Sync()
	}
	// Compaction may have left a gap before the end, which only a segment's name can mark.
	if err == nil && active.End().Offset < end {
		err = l.markEnd(active)
	}
	return err
}

func (l *Log) markEnd(active *segment.Segment) error {
	if err := active.SealAndSync(); err != nil {
		return err
	}
	// The snapshot tells recovery that the gap is no loss.
	if err := l.saveSnapshot(l.offsets.End); err != nil {
		return err
	}
	return l.addSegment(l.offsets.End)
}

// removeNewestFirst leaves a whole prefix of the log wherever the power fails.
func (l *Log) removeNewestFirst(segments segment.Chain) error {
	for _, s := range segments {
		s.Close()
	}
	for _, s := range slices.Backward(segments) {
		if err := s.Remove(); err != nil {
			return err
		}
		if err := l.dir.Sync(); err != nil {
			return err
		}
	}
	return nil
}

// commitTruncation makes the names and the epochs durable before new batches
// can take the old offsets.
func (l *Log) commitTruncation() error {
	l.unsynced |= partEpochs
	err := l.syncPartsLocked(allParts)
	if l.unsynced == partEpochs && isShortage(err) {
		l.owe(choreFiles)
		return nil // The recovery point waits for the file.
	}
	return err
}

// TruncateFullyAndStartAt removes everything. The log then starts and ends at offset.
func (l *Log) TruncateFullyAndStartAt(offset int64) error {
	if offset < 0 {
		return apierr.New(kerr.OffsetOutOfRange, "%s cannot start at offset %d", l.partition, offset)
	}
	defer l.unlockAll()
	if err := l.lockToChange(); err != nil {
		return err
	}
	l.logger().Info("emptying the log", "start", l.offsets.Start, "end", l.offsets.End, "new_start", offset)
	return l.restartAt(offset)
}

func (l *Log) restartAt(offset int64) error {
	return l.rewrite(min(offset, l.offsets.Start), func() []step {
		// Until the new segment exists, readers see an empty log beside the first old one.
		start := l.offsets.Start
		old := slices.Concat(l.segments[:1], l.publishTruncation(1, start, start, producer.State{}))
		return []step{
			func() error { return l.removeNewestFirst(old) },
			func() error { return errors.Join(l.removeSnapshots(func(int64) bool { return true }), l.dir.Sync()) },
			func() error { return l.beginEmptyAt(offset) },
		}
	})
}

func (l *Log) beginEmptyAt(offset int64) error {
	fresh, err := segment.Create(l.dir, offset, logfile.Live)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments = segment.Chain{fresh}
	l.epochs.TruncateFromEnd(0)
	l.offsets = Offsets{offset, offset, offset, offset, offset}
	l.synced, l.recoveryPoint, l.firstDirty, l.unsyncedSince = offset, offset, 0, 0
	return nil
}

// AdvanceLogStartOffset hides the records below offset, and lets retention remove their
// segments. A lower offset than Start changes nothing.
func (l *Log) AdvanceLogStartOffset(offset int64) error {
	if offset <= l.Offsets().Start { // Followers call it with every fetch.
		return l.checkOpen()
	}
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if err := l.checkOpen(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset > l.offsets.HighWatermark {
		return apierr.New(kerr.OffsetOutOfRange, "%s cannot start at offset %d, above its high watermark of %d", l.partition, offset, l.offsets.HighWatermark)
	}
	l.advanceStart(offset)
	if l.DirState() == DirFull {
		l.store.spaceNeeded.raise()
	}
	return nil
}

// advanceStart needs writeMu and mu.
func (l *Log) advanceStart(offset int64) {
	l.offsets.Start = max(l.offsets.Start, offset)
	l.setHighWatermark(l.offsets.HighWatermark)
	if l.epochs.TruncateFromStart(l.offsets.Start) {
		l.unsynced |= partEpochs
		l.owe(choreFiles)
	}
}

// CheckpointLogStartOffset makes Start survive a crash. It writes one file for all the logs
// of a directory, and nothing if that has this log's Start already.
func (l *Log) CheckpointLogStartOffset() error {
	if err := l.checkOpen(); err != nil {
		return err
	}
	d := l.logDir.Load()
	if d.hasStartOf(l) {
		return nil
	}
	return d.checkpoint(startOffsets)
}
