package logstore

import (
	"errors"

	"github.com/klamm-mq/klamm/logstore/internal/checkpoint"
	"github.com/klamm-mq/klamm/logstore/internal/producer"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// flushedLog is a Log as its flusher sees it. It implements flush.Log.
type flushedLog struct{ *Log }

func (l flushedLog) IsOpen() bool { return l.checkOpen() == nil }

func (l flushedLog) Segments() (segment.Chain, int64) {
	v := l.view()
	return v.segments, v.offsets.End
}

func (l flushedLog) LeaderEpochs() []byte {
	l.mu.Lock()
	epochs := l.epochs.Clone() // Readers do not wait for the encoding.
	l.mu.Unlock()
	return epochs.Encode()
}

func (l flushedLog) WithLayoutLock(work func() error) error {
	l.layoutMu.Lock()
	defer l.layoutMu.Unlock()
	if err := l.checkOpen(); err != nil {
		return err
	}
	return l.reportError(l.afterPendingSteps(work))
}

// afterPendingSteps lets a flush pass a swap that waits for disk space, but not a truncation.
func (l flushedLog) afterPendingSteps(work func() error) error {
	if err := l.finishPendingSteps(); err != nil && (l.truncating || !errors.Is(err, ErrResourceExhausted)) {
		return err
	}
	return work()
}

func (l flushedLog) WithWriteLock(work func(*producer.State) error) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	return work(&l.producers)
}

func (l flushedLog) WriteIndexes() error {
	l.RecordEnds()
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if err := l.checkOpen(); err != nil {
		return err
	}
	return l.reportError(l.segments.Active().WriteIndexes())
}

func (l flushedLog) PublishAckable() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setAckable(l.flusher.Offsets().Ackable)
	l.noteChange()
	l.store.outdateCheckpoint(checkpoint.RecoveryPoint)
	if l.keepsOnlySynced() {
		l.store.outdateCheckpoint(checkpoint.HighWatermark)
	}
}

func (l flushedLog) Notify() { l.notify() }
