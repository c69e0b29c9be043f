package logstore

import (
	"errors"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/apierr"
	"github.com/klamm-mq/klamm/internal/logfile"
	"github.com/klamm-mq/klamm/logstore/internal/files"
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
	l.lockAll()
	defer l.unlockAll()
	if err := l.usable(); err != nil || offset >= l.offsets.End {
		return err
	}
	end, producers, err := l.stateBefore(offset)
	for damage := segment.AsDamage(err); damage != nil && l.reindex(damage); damage = segment.AsDamage(err) {
		end, producers, err = l.stateBefore(offset)
	}
	if err != nil {
		return l.fault(err)
	}
	l.logger().Info("truncating the log", "from", l.offsets.End, "to", end)
	if end < l.segments[0].Base() {
		return l.restartAt(end)
	}
	return l.rewrite(end, func() error { return l.cutAt(end, producers) })
}

// truncateEpochsOnly is the usual case, which must not wait for a flush.
func (l *Log) truncateEpochsOnly(offset int64) (done bool, err error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if err := l.usable(); err != nil || offset < l.offsets.End {
		return err != nil, err
	}
	l.mu.Lock()
	changed := l.epochs.DropFrom(l.offsets.End)
	l.mu.Unlock()
	if changed {
		err = l.saveEpochs()
	}
	return true, err
}

// stateBefore returns where a truncation at offset ends the log, and the
// producers at that point. It changes nothing.
func (l *Log) stateBefore(offset int64) (end int64, producers producer.Table, err error) {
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
func (l *Log) rewrite(offset int64, change func() error) error {
	// The change may have to write a snapshot and start a segment.
	const snapshotEntryBytes, spareBytes = 46, 64 << 10
	if err := l.home.Load().require(int64(l.producers.Len())*snapshotEntryBytes + spareBytes); err != nil {
		return err
	}
	setCeiling := func(ceiling int64) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.ceiling = ceiling
	}
	setCeiling(offset)
	defer setCeiling(noCeiling)
	if err := l.home.Load().lowerCheckpoints(l.partition, offset); err != nil {
		return err
	}
	defer l.generation.Add(1)
	// Memory is ahead of the files from here on, so there is no way back.
	return l.fault(files.Fatal(change()))
}

// publishTruncation shows readers the log as it will be, and returns the
// segments that it no longer has.
func (l *Log) publishTruncation(kept int, start, end int64, producers producer.Table) (dropped segment.Chain) {
	l.producers = producers
	l.expireProducers()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.generation.Add(1)
	l.truncations++
	l.segments, dropped = slices.Clip(l.segments[:kept]), l.segments[kept:]
	l.unstable = l.producers.Unstable()
	l.epochs.DropFrom(end)
	l.synced, l.recoveryPoint, l.cleanedTo = min(l.synced, end), min(l.recoveryPoint, end), min(l.cleanedTo, end)
	l.offsets.Start, l.offsets.Settled, l.offsets.End = start, max(min(l.offsets.Settled, end), start), end
	l.placeHighWatermark(l.offsets.HighWatermark)
	l.wakeSettled()
	return dropped
}

func (l *Log) cutAt(end int64, producers producer.Table) error {
	dropped := l.publishTruncation(l.segments.Index(end)+1, min(l.offsets.Start, end), end, producers)
	if err := l.removeNewestFirst(dropped); err != nil {
		return err
	}
	if err := l.removeSnapshots(func(offset int64) bool { return offset > end }); err != nil {
		return err
	}
	active := l.segments.Active()
	_, err := active.Rewind(end)
	if damage := segment.AsDamage(err); damage != nil && l.reindex(damage) {
		_, err = active.Rewind(end)
	}
	if err == nil {
		err = active.Cut()
	}
	if err == nil {
		err = active.Sync()
	}
	// Compaction may have left a gap before the end, which only a segment's name can mark.
	if err == nil && active.End().Offset < end {
		err = l.markEnd(active)
	}
	if err != nil {
		return err
	}
	return l.commitTruncation()
}

func (l *Log) markEnd(active *segment.Segment) error {
	if err := active.Finish(); err != nil {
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
	l.epochFile = epochFileStale
	l.owe(choreFiles)
	due, err := l.takeUnsynced(allParts)
	if files.OutOfSpace(err) || files.OutOfDescriptors(err) {
		err = nil // The recovery point waits for the file.
	}
	if err != nil {
		return err
	}
	return l.syncNow(due)
}

// RestartAt removes everything. The log then starts and ends at offset.
func (l *Log) RestartAt(offset int64) error {
	if offset < 0 {
		return apierr.New(kerr.OffsetOutOfRange, "%s cannot start at offset %d", l.partition, offset)
	}
	l.lockAll()
	defer l.unlockAll()
	if err := l.usable(); err != nil {
		return err
	}
	l.logger().Info("emptying the log", "start", l.offsets.Start, "end", l.offsets.End, "new_start", offset)
	return l.restartAt(offset)
}

func (l *Log) restartAt(offset int64) error {
	return l.rewrite(min(offset, l.offsets.Start), func() error {
		// Until the new segment exists, readers see an empty log beside the first old one.
		start := l.offsets.Start
		old := slices.Concat(l.segments[:1], l.publishTruncation(1, start, start, producer.Table{}))
		if err := l.removeNewestFirst(old); err != nil {
			return err
		}
		if err := errors.Join(l.removeSnapshots(func(int64) bool { return true }), l.dir.Sync()); err != nil {
			return err
		}
		fresh, err := segment.Create(l.dir, offset, logfile.Live)
		if err != nil {
			return err
		}
		l.mu.Lock()
		l.segments = segment.Chain{fresh}
		l.epochs.DropFrom(0)
		l.offsets = Offsets{offset, offset, offset, offset, offset}
		l.synced, l.recoveryPoint, l.cleanedTo, l.unsyncedSince = offset, offset, 0, 0
		l.mu.Unlock()
		return l.commitTruncation()
	})
}

// AdvanceStart hides the records below offset, and lets retention remove their
// segments. A lower offset than Start changes nothing.
func (l *Log) AdvanceStart(offset int64) error {
	if offset <= l.Offsets().Start { // Followers call it with every fetch.
		return l.usable()
	}
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if err := l.usable(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset > l.offsets.HighWatermark {
		return apierr.New(kerr.OffsetOutOfRange, "%s cannot start at offset %d, above its high watermark of %d", l.partition, offset, l.offsets.HighWatermark)
	}
	l.raiseStart(offset)
	if l.DirState() == DirFull {
		l.store.spaceNeeded.raise()
	}
	return nil
}

// raiseStart needs writeMu and mu.
func (l *Log) raiseStart(offset int64) {
	l.offsets.Start = max(l.offsets.Start, offset)
	l.placeHighWatermark(l.offsets.HighWatermark)
	if l.epochs.DropBefore(l.offsets.Start) {
		l.epochFile = epochFileStale
		l.owe(choreFiles)
	}
}

// PersistStart makes Start survive a crash. It writes one file for all the logs
// of a directory, and nothing if that is up to date.
func (l *Log) PersistStart() error {
	if err := l.usable(); err != nil {
		return err
	}
	return l.home.Load().checkpoint(startOffsets)
}
