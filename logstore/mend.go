package logstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/logstore/internal/cleaner"
	"github.com/klamm-mq/klamm/logstore/internal/cut"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/flush"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// ErrNoCopy says that a replica does not have the damaged records, or not sound.
var ErrNoCopy = errors.New("the replica has no sound copy")

// ErrCopyExpired says that a replica's log cleaner may have removed a tombstone or a marker from
// the damaged offsets. With its copy, this log would keep the records that those applied to.
var ErrCopyExpired = errors.New("compaction may have removed a tombstone or a transaction marker from it, so this replica has to follow that one, and start afresh")

var errDamageChanged = errors.New("the log has changed since the damage was listed")

// Mend replaces the damage, or its beginning, with another replica's committed batches
// from First on, which come with its ResumeOffset. The damaged bytes are set aside first,
// and a crash at any point is safe.
func (d Damage) Mend(theirs []byte, resumeOffset int64) error {
	own, err := d.segment.ReadHole(d.hole)
	if err != nil {
		return d.log.reportReadError(err)
	}
	if batches, next := d.usable(theirs); next > d.First || d.First == d.Next {
		if resumeOffset > d.First && d.First < d.Next && !d.fitsExactly(batches, next) && d.hasGaps(batches, next) {
			return ErrCopyExpired
		}
		return d.replace(batches, next)
	}
	// If both have the same batch, and only its epoch was in doubt, the leader epoch cache is wrong.
	if batch, _, err := record.Next(own); err != nil || !bytes.HasPrefix(theirs, own) || batch.CheckCRC() != nil || batch.BaseOffset() != d.hole.From.Offset {
		return ErrNoCopy
	}
	d.segment.ConfirmEpochs()
	return d.replace(own, d.Next)
}

// usable returns those of another replica's batches that belong in the hole, and the offset
// up to which they are all that does. Only compaction, or an exact fit, excuses a gap.
func (d Damage) usable(theirs []byte) (batches []byte, next int64) {
	epochAt, compactedTo := d.log.epochsNow(), d.log.CompactedTo()
	epochAfter, _ := epochAt(d.Next)
	size, dense, denseNext := 0, 0, d.First
	for next = d.hole.From.Offset; next < d.Next; {
		batch, _, err := record.Next(theirs[size:])
		if err != nil || batch.CheckCRC() != nil || batch.BaseOffset() < next {
			break
		}
		// A batch of the same offset and epoch is the same batch. A cache that was made without the
		// hole's batches has the next epoch begin late, and compaction blurs where epochs begin.
		epoch, known := epochAt(batch.LastOffset())
		if theirs := batch.LeaderEpoch(); known && (theirs < epoch || theirs > epochAfter) && batch.BaseOffset() >= compactedTo {
			break
		}
		if batch.LastOffset() >= d.Next {
			if batch.Header().BaseOffset >= d.Next {
				next = d.Next
			}
			break
		}
		if next = batch.LastOffset() + 1; dense == size && batch.BaseOffset() <= denseNext {
			dense, denseNext = size+batch.Size(), next
		}
		size += batch.Size()
	}
	if d.First < d.Next && (d.log.Config().Compact || d.First < compactedTo || d.fitsExactly(theirs[:size], next)) {
		return theirs[:size], next
	}
	return theirs[:dense], denseNext
}

func (d Damage) fitsExactly(batches []byte, next int64) bool {
	return next == d.Next && len(batches) > 0 && int64(len(batches)) == d.hole.Size()
}

// hasGaps reports whether batches lack a record for any offset between the hole's start and next.
func (d Damage) hasGaps(batches []byte, next int64) bool {
	missing := next - d.hole.From.Offset
	for batch, rest, err := record.Next(batches); err == nil; batch, rest, err = record.Next(rest) {
		missing -= int64(batch.Count())
	}
	return missing > 0
}

// GiveUp is for damage of which no replica has a sound copy. If it is all in fields that no
// CRC covers, and the log implies their values, it is mended. Otherwise reads skip it.
func (d Damage) GiveUp() error {
	own, err := d.segment.ReadHole(d.hole)
	if err != nil {
		return d.log.reportReadError(err)
	}
	if d.restoreHeader(own) {
		return d.replace(own, d.Next)
	}
	l := d.log
	if o := l.Offsets(); d.Next >= o.End {
		return d.endWithEmptyBatch(o.HighWatermark)
	}
	defer l.unlockAll()
	if err := d.lock(); err != nil || d.Lost {
		return err
	}
	lost := d.hole
	lost.Lost = true
	d.segment.ReplaceHole(d.hole, lost)
	l.holesChanged()
	l.logger().Error("records are damaged, and no replica has a sound copy: readers skip them", "from_offset", d.First, "to_offset", d.Next-1, "file", d.Path)
	return nil
}

// endWithEmptyBatch is GiveUp at the end of a log, which readers reach only through a batch.
func (d Damage) endWithEmptyBatch(highWatermark int64) error {
	builder := record.NewBuilder(record.BuilderOptions{BaseOffset: d.Next - 1})
	builder.Add(record.NoTimestamp, nil, nil)
	empty, err := record.Retain(nil, builder.Finish(), func(record.Record) bool { return false }, record.RetainOptions{KeepEmpty: true})
	if err != nil {
		return err
	}
	epoch, _ := d.log.epochsNow()(d.Next - 1)
	record.Batch(empty).SetLeaderEpoch(epoch)
	return d.rewriteSegment(empty, d.Next, highWatermark)
}

// restoreHeader reports whether data is one batch with exactly the hole's offsets, once it has
// the header that they imply.
func (d Damage) restoreHeader(data []byte) bool {
	const lengthAt, lengthEnd, magicAt = 8, 12, 16
	epoch, known := d.log.epochsNow()(d.Next - 1)
	if !known || len(data) < record.HeaderSize {
		return false
	}
	binary.BigEndian.PutUint32(data[lengthAt:], uint32(len(data)-lengthEnd))
	data[magicAt] = 2
	batch := record.Batch(data)
	batch.SetBaseOffset(d.hole.From.Offset)
	batch.SetLeaderEpoch(epoch)
	return batch.CheckCRC() == nil && batch.LastOffset()+1 == d.Next
}

// lock is lockToChange, if the damage is still there.
func (d Damage) lock() error {
	if err := d.log.lockToChange(); err != nil {
		return err
	}
	if !d.Remains() {
		return errDamageChanged
	}
	return nil
}

// replace puts batches in the place of the hole's offsets below next.
func (d Damage) replace(batches []byte, next int64) (err error) {
	l, spare := d.log, d.hole.Size()-int64(len(batches))
	if err := d.backdateEpochs(batches); err != nil {
		return err
	}
	if next == d.Next && spare == 0 || next < d.Next && spare > 0 || spare < 0 && d.canExtend(len(batches)) {
		err = d.fill(batches, next)
	} else {
		err = d.rewriteSegment(batches, next, 0)
	}
	if err == nil {
		l.store.mendedBytes.Add(int64(len(batches)))
		l.logger().Warn("mended damaged records", "from_offset", d.First, "to_offset", next-1, "file", d.Path)
	}
	return err
}

// canExtend reports whether the hole is the end of a closed segment that has room for so many bytes.
func (d Damage) canExtend(bytes int) bool {
	return d.hole.To.Position == d.segment.Size() && d.segment != d.log.view().segments.Active() &&
		d.hole.From.Position+int64(bytes) <= segment.MaxSize && !d.log.Config().Compact && d.First >= d.log.CompactedTo()
}

// backdateEpochs tells the leader epoch cache of the epochs that began in the hole.
func (d Damage) backdateEpochs(batches []byte) error {
	l := d.log
	defer l.unlockAll()
	if err := d.lock(); err != nil {
		return err
	}
	changed := false
	l.mu.Lock()
	epochAfter, _ := l.epochs.At(d.Next)
	for batch, rest, err := record.Next(batches); err == nil && batch.LeaderEpoch() <= epochAfter; batch, rest, err = record.Next(rest) {
		changed = l.epochs.Backdate(batch.LeaderEpoch(), max(batch.BaseOffset(), d.First)) || changed
	}
	l.mu.Unlock()
	if changed {
		l.flusher.SyncSoon(flush.LeaderEpochs)
	}
	return nil
}

// fill mends in place, which is possible unless the replicas have been compacted differently.
func (d Damage) fill(batches []byte, next int64) error {
	l, rest := d.log, d.hole
	defer l.unlockAll()
	if err := d.lock(); err != nil {
		return err
	}
	rest.From, rest.Lost = segment.Boundary{Offset: next, Position: d.hole.From.Position + int64(len(batches))}, false
	rest.To.Position = max(rest.To.Position, rest.From.Position)
	if err := l.setAside(d.segment, segment.Hole{From: d.hole.From, To: rest.From}, 0); err != nil {
		return err
	}
	if err := d.segment.Fill(d.hole, batches); err != nil {
		return l.reportError(err)
	}
	defer l.holesChanged()
	if d.segment.ReplaceHole(d.hole, rest); rest.From != rest.To {
		return nil
	}
	if err := d.segment.Inspect(l.Config(), l.epochs.At); err != nil {
		return l.reportError(err)
	}
	return l.reapply(d.segment)
}

// rewriteSegment mends in a copy of the segment, which is swapped in as the log cleaner's are.
// The damaged records below lostBelow are set aside as committed ones that have left the log.
func (d Damage) rewriteSegment(batches []byte, next, lostBelow int64) error {
	l, from, to := d.log, d.hole.From.Position, d.hole.To.Position
	if !l.rewriting.CompareAndSwap(false, true) {
		return errPostponed
	}
	defer l.rewriting.Store(false)
	if next < d.Next {
		to = from // The damaged bytes stay, for the offsets that are still wanted.
	}
	seen, err := d.prepareRewrite(lostBelow)
	if err == nil {
		err = l.flusher.Flush(flush.ClosedSegments)
	}
	if err != nil {
		return err
	}
	copied, err := d.segment.Splice(from, to, batches, l.Config(), l.epochsNow())
	if err != nil {
		return l.reportError(err)
	}
	if err := (&cleaning{log: l, seen: seen}).swap(segment.Chain{d.segment}, copied, cleaner.Progress{}); err != nil {
		return err
	}
	defer l.unlockAll()
	if err := l.lockToChange(); err != nil || !slices.Contains(l.segments, copied) {
		return err
	}
	defer l.holesChanged()
	l.mu.Lock()
	l.firstDirty = min(l.firstDirty, d.hole.From.Offset) // The copy may have records that were compacted away here.
	l.mu.Unlock()
	if err := l.reapply(copied); err != nil {
		return err
	}
	l.repairTxnIndexes() // The copy may have aborted records that were compacted away here.
	return nil
}

func (d Damage) prepareRewrite(lostBelow int64) (view, error) {
	l := d.log
	defer l.unlockAll()
	err := d.lock()
	if err == nil {
		err = l.logDir.Load().requireSpace(d.segment.Size())
	}
	if err == nil && d.segment == l.segments.Active() {
		err = l.reportError(l.roll(l.offsets.End))
	}
	if err == nil {
		err = l.setAside(d.segment, d.hole, lostBelow)
	}
	return l.view(), err
}

// reapply rebuilds the producer state and the transaction indexes from a mended segment on,
// if they were derived without its damaged batches. It needs layoutMu and writeMu.
func (l *Log) reapply(mended *segment.Segment) error {
	if !mended.PassedOver() {
		return nil
	}
	producers, err := l.rebuilder().Reapply(l.segments, mended)
	for err != nil && l.reindex(err) { // It has met damage that was not known.
		producers, err = l.rebuilder().Reapply(l.segments, mended)
	}
	if err == nil && len(mended.Holes()) == 0 {
		err = mended.ClearPassedOver()
	}
	if err != nil {
		return l.reportError(err)
	}
	l.producers = producers
	l.expireProducers(l.offsets.End)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unstableTxns = l.producers.UnstableTxns()
	l.setHighWatermark(l.offsets.HighWatermark)
	return nil
}

// findPassedOver finds again the holes without which an earlier run has derived the producer
// state. If they have been mended since, it derives the state again. The log is not shared yet.
func (l *Log) findPassedOver(names []string) error {
	segments := l.segments.AdoptPassedOver(names)
	for _, s := range segments {
		if err := s.Inspect(l.Config(), l.epochs.At); err != nil && !files.OutOfSpace(err) {
			return err
		}
	}
	for _, s := range segments {
		if len(s.Holes()) == 0 && l.checkEnd(l.segments, s) == nil {
			_ = l.reapply(s) // It has reported any error, and the next start tries again.
		}
	}
	return nil
}

// setAside copies a hole's bytes to a cut file. It needs layoutMu.
func (l *Log) setAside(s *segment.Segment, h segment.Hole, highWatermark int64) error {
	size, err := s.FileSize()
	if err != nil {
		return l.reportReadError(err)
	}
	h.To = segment.Boundary{Offset: max(h.To.Offset, h.From.Offset+1), Position: min(h.To.Position, size)}
	if h.Size() <= 0 {
		return nil
	}
	saver := l.saver(l.Offsets().Start, highWatermark)
	file, err := saver.CopyTail(cut.Tail{Base: s.Base(), From: h.From, To: h.To})
	saver.Saved(file)
	return l.reportError(err)
}

// setAsideHoles comes before segments are replaced by copies without their holes. It needs layoutMu.
func (l *Log) setAsideHoles(segments segment.Chain) error {
	for _, s := range segments {
		for _, h := range s.Holes() {
			if err := l.setAside(s, h, l.Offsets().HighWatermark); err != nil {
				return err
			}
		}
	}
	return nil
}
