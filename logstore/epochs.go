package logstore

import (
	"github.com/klamm-mq/klamm/internal/logfile"
	"github.com/klamm-mq/klamm/logstore/internal/files"
)

// epochFileState compares leader-epoch-checkpoint with the history in memory.
type epochFileState int8

const (
	epochFileCurrent epochFileState = iota
	epochFileBlank                  // it has no bytes, and there are no epochs
	epochFileStale
)

// BeginEpoch records that this replica leads from the log's end on, and returns
// that offset. It waits for no fsync, and works on a full disk.
func (l *Log) BeginEpoch(leaderEpoch int32) (startOffset int64, err error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if err := l.usable(); err != nil {
		return 0, err
	}
	l.mu.Lock()
	changed := l.epochs.Begin(leaderEpoch, l.offsets.End)
	l.mu.Unlock()
	if changed {
		err = l.saveEpochs()
	}
	return l.offsets.End, err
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

// EndOfEpoch answers OffsetForLeaderEpoch: the newest epoch that is not above
// the given one, and where it ended. It has no answer for an epoch above all.
func (l *Log) EndOfEpoch(epoch int32) (EpochEnd, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	found, end, ok := l.epochs.End(epoch, l.offsets.End)
	if !ok {
		return EpochEnd{Epoch: -1, EndOffset: -1}, false
	}
	return EpochEnd{Epoch: found, EndOffset: end}, true
}

// saveEpochs writes the changed history. Recovery can rebuild it, so the file
// needs to be durable only before the recovery point moves. It needs writeMu.
func (l *Log) saveEpochs() error {
	l.owe(choreFiles)
	err := l.writeEpochs()
	if reported := l.fault(err); !files.OutOfSpace(err) && !files.OutOfDescriptors(err) {
		return reported
	}
	return nil
}

func (l *Log) writeEpochs() error {
	write := l.dir.Replace
	if l.epochFile == epochFileBlank {
		write = l.dir.Write // There is nothing to lose, and it spares a new topic a rename for each partition.
	}
	l.epochFile = epochFileStale
	l.unsynced |= partEpochs | partNames
	if err := write(logfile.LeaderEpochCheckpoint, l.epochs.Encode()); err != nil {
		return err
	}
	l.epochFile = epochFileCurrent
	return nil
}
