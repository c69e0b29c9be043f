package logstore

import "github.com/klamm-mq/klamm/logstore/internal/flush"

// AssignEpochStartOffset records in the leader epoch cache that this replica leads
// from the log's end on, and returns that offset. It waits for no fsync, and works
// on a full disk.
func (l *Log) AssignEpochStartOffset(leaderEpoch int32) (startOffset int64, err error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if err := l.checkWritable(); err != nil {
		return 0, err
	}
	l.mu.Lock()
	changed := l.epochs.Assign(leaderEpoch, l.offsets.End)
	l.mu.Unlock()
	if changed {
		l.flusher.SyncSoon(flush.LeaderEpochs)
	}
	return l.offsets.End, nil
}

// LatestEpoch returns the newest leader epoch that the log knows.
func (l *Log) LatestEpoch() (int32, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.Latest()
}

// EpochAt returns the leader epoch in which an offset was written.
func (l *Log) EpochAt(offset int64) (int32, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.At(offset)
}

// EndOffsetForEpoch answers OffsetForLeaderEpoch: the newest epoch that is not above
// the given one, and where it ended. It has no answer for an epoch above all.
func (l *Log) EndOffsetForEpoch(epoch int32) (EpochEndOffset, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	found, end, ok := l.epochs.EndOffsetFor(epoch, l.offsets.End)
	return EpochEndOffset{Epoch: found, EndOffset: end}, ok
}

// truncateEpochsOnly is the usual case of TruncateTo, which must not wait for a flush.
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
		l.flusher.SyncSoon(flush.LeaderEpochs)
	}
	return true, nil
}
