package logstore

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/logstore/internal/checkpoint"
	"github.com/klamm-mq/klamm/logstore/internal/flush"
)

// Offsets returns the log's positions. It never waits for I/O.
func (l *Log) Offsets() Offsets {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.offsets
}

// SetHighWatermark moves the high watermark, either way, to the nearest offset
// between Start and Ackable, and reports whether it changed. It never waits
// for I/O.
func (l *Log) SetHighWatermark(offset int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.offsets.HighWatermark
	l.setHighWatermark(offset)
	return l.offsets.HighWatermark != before
}

// setHighWatermark also moves the last stable offset. It needs mu.
func (l *Log) setHighWatermark(offset int64) {
	o, before := &l.offsets, l.offsets
	o.HighWatermark = min(max(offset, o.Start), o.Ackable)
	o.LastStable = max(l.unstableTxns.LastStable(o.HighWatermark), o.Start)
	if *o != before {
		l.noteChange()
		l.store.outdateCheckpoint(checkpoint.HighWatermark)
	}
}

// Synced returns the offset below which no power cut can take a record. It never waits for I/O.
func (l *Log) Synced() int64 { return l.flusher.Synced() }

// RequestSync starts to make the records below offset durable, if they are not.
// OnChange's callback follows. It never waits for I/O.
func (l *Log) RequestSync(offset int64) {
	if offset > l.Synced() {
		l.flusher.RequestSync(offset)
	}
}

// CountWaiting comes before RequestSync for a batch whose producer waits for the sync.
// The batches that a producer has in flight then share one.
func (l *Log) CountWaiting() { l.flusher.CountWaiting() }

// Sync returns once all that was appended before the call is durable. Calls that
// overlap share an fsync, and a log that is durable already costs none.
func (l *Log) Sync(ctx context.Context) error {
	target := l.Offsets().End
	l.RequestSync(target)
	return l.awaitFlush(ctx, func(o flush.Offsets) bool { return o.Synced >= min(target, o.End) })
}

// AwaitAckable waits until all that was appended before the call may be
// acknowledged. It returns at once unless flush.messages calls for an fsync.
func (l *Log) AwaitAckable(ctx context.Context) error {
	target := l.Offsets().End
	return l.awaitFlush(ctx, func(flush.Offsets) bool { return l.offsets.Ackable >= min(target, l.offsets.End) })
}

func (l *Log) awaitFlush(ctx context.Context, done func(flush.Offsets) bool) error {
	for {
		l.mu.Lock()
		if done(l.flusher.Offsets()) {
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

// setAckable publishes the flusher's offset, and wakes awaitFlush. It needs mu.
func (l *Log) setAckable(offset int64) {
	l.offsets.Ackable = offset
	if l.ackableMoved != nil {
		close(l.ackableMoved)
		l.ackableMoved = nil
	}
}

// OnChange sets the one function to call when Ackable, Start or the synced offset
// may have moved in the background. It must not block for long.
func (l *Log) OnChange(callback func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onChange = callback
}

func (l *Log) notify() {
	l.mu.Lock()
	callback := l.onChange
	l.mu.Unlock()
	if callback != nil {
		callback()
	}
}

// AdvanceLogStartOffset hides the records below offset, and lets retention
// delete their segments. A lower offset than Start changes nothing.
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
		l.store.spaceNeeded.Send()
	}
	return nil
}

// advanceStart needs writeMu and mu.
func (l *Log) advanceStart(offset int64) {
	l.offsets.Start = max(l.offsets.Start, offset)
	l.noteChange()
	l.store.outdateCheckpoint(checkpoint.LogStart)
	l.setHighWatermark(l.offsets.HighWatermark)
	if l.epochs.TruncateFromStart(l.offsets.Start) {
		l.flusher.SyncLater(flush.LeaderEpochs)
	}
}

// CheckpointLogStartOffset makes Start survive a crash. It writes one file for all
// the logs of a directory, and nothing if that has this log's Start already.
func (l *Log) CheckpointLogStartOffset() error { return l.checkpoint(checkpoint.LogStart) }

// checkpoint writes a file of the log's directory, unless it has this log's offset already.
func (l *Log) checkpoint(kind checkpoint.Kind) error {
	checkpoints := l.logDir.Load().checkpoints
	if err := l.checkOpen(); err != nil || checkpoints.Has(kind, l.partition, l.checkpointOffsets()[kind]) {
		return err
	}
	return checkpoints.Write(kind)
}

func (l *Log) checkpointOffsets() checkpoint.Offsets {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.checkpointLimits.Apply(checkpoint.Offsets{
		checkpoint.RecoveryPoint: l.flusher.Offsets().RecoveryPoint, checkpoint.HighWatermark: l.highWatermarkToKeep(),
		checkpoint.LogStart: l.offsets.Start, checkpoint.FirstDirty: l.firstDirty,
	})
}

// highWatermarkToKeep is what a start after a power cut takes as proof that the log had those
// records. It needs mu.
func (l *Log) highWatermarkToKeep() int64 {
	if l.keepsOnlySynced() {
		l.RequestSync(l.offsets.HighWatermark) // for the next checkpoint
		return min(l.offsets.HighWatermark, l.Synced())
	}
	return l.offsets.HighWatermark
}

// keepsOnlySynced reports whether the log's writer has synced every record that it needs. The
// group coordinator commits others without a sync, and their loss must not stop an election.
func (l *Log) keepsOnlySynced() bool {
	return l.partition.Topic == topic.ConsumerOffsets && l.Config().SyncAcks
}
