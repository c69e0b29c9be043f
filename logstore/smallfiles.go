package logstore

import (
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/logstore/internal/files"
)

// Kafka does not start from a torn partition.metadata or leader-epoch-checkpoint,
// so each gets its content under a temporary name, and its own name only once
// that is durable. It happens in the background.

// parts is a set of the things beside segments that a log must make durable.
type parts uint8

const (
	partTopicID   parts = 1 << iota // partition.metadata
	partEpochs                      // leader-epoch-checkpoint
	partNames                       // the entries of the log's directory
	partDirectory                   // the directory's own entry

	smallFiles = partTopicID | partEpochs
	allParts   = smallFiles | partNames | partDirectory
)

// pendingTopicIDFile keeps the topic id through a kill until it is durable.
const pendingTopicIDFile = logfile.PartitionMetadataFile + logfile.TempSuffix

// A few logs have their small files written at once. The rest of a crowd wait
// for the sweep, which takes one at a time.
const promptLogs, promptLogsPerSecond = 256, 32

// saveSmallFile has a changed file written. Recovery can do without it until
// the recovery point moves. It needs writeMu.
func (l *Log) saveSmallFile(file parts) {
	l.unsynced |= file
	l.owe(choreFiles)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wanted&flushSmallFiles == 0 && l.store.prompt.Allow() {
		l.want(flushSmallFiles)
		if l.offsets.End == 0 {
			l.debuting.Store(true)
		}
	}
}

// finishDebut lets whoever has written a log's first record find its small
// files, as with Kafka. A log in a crowd does not wait. It needs no lock held.
func (l *Log) finishDebut() {
	if l.debuting.Load() {
		l.syncSmallFiles()
		l.debuting.Store(false)
	}
}

func (l *Log) syncSmallFiles() {
	l.layoutMu.Lock()
	defer l.layoutMu.Unlock()
	if l.checkOpen() == nil && l.reportError(l.syncParts(smallFiles|partNames)) != nil {
		l.owe(choreFiles)
	}
}

// syncParts makes those of the given parts durable that have changed. It needs
// layoutMu, and holds writeMu only to see which they are.
func (l *Log) syncParts(which parts) error {
	l.writeMu.Lock()
	due, epochs := l.takeUnsynced(which)
	l.writeMu.Unlock()
	left, err := l.syncNow(due, epochs)
	if left != 0 {
		l.writeMu.Lock()
		l.unsynced |= left
		l.writeMu.Unlock()
	}
	return err
}

// syncPartsLocked is syncParts for a caller that holds writeMu too.
func (l *Log) syncPartsLocked(which parts) error {
	left, err := l.syncNow(l.takeUnsynced(which))
	l.unsynced |= left
	return err
}

// takeUnsynced needs writeMu.
func (l *Log) takeUnsynced(which parts) (due parts, epochs []byte) {
	if due = l.unsynced & which; due&partEpochs != 0 {
		epochs = l.epochs.Encode()
	}
	if due&smallFiles != 0 {
		due |= partNames
	}
	l.unsynced &^= due
	return due, epochs
}

// syncNow returns the parts that are still not durable. The epochs need room on
// the disk, and the lack of it holds up no other part.
func (l *Log) syncNow(due parts, epochs []byte) (left parts, err error) {
	var shortage error
	if due&partEpochs != 0 {
		if shortage = l.dir.Replace(logfile.LeaderEpochCheckpoint, epochs); shortage != nil {
			left = partEpochs
		}
	}
	if left != 0 && !isShortage(shortage) {
		return due, shortage
	}
	if due&partTopicID != 0 {
		if err := l.dir.SyncFile(pendingTopicIDFile); err != nil {
			return due, failedSync(err)
		}
		if err := l.dir.Rename(pendingTopicIDFile, logfile.PartitionMetadataFile); err != nil {
			return due, err
		}
	}
	if due&partNames != 0 {
		err = l.dir.Sync()
	}
	if due&partDirectory != 0 && err == nil {
		err = l.logDir.Load().files.Sync()
	}
	if err != nil {
		return due &^ partTopicID, failedSync(err)
	}
	if due&partNames != 0 {
		l.rooted.Store(true)
	}
	return left, shortage
}

func failedSync(err error) error {
	if files.OutOfDescriptors(err) {
		return err
	}
	return files.Fatal(err)
}

func isShortage(err error) bool { return files.OutOfSpace(err) || files.OutOfDescriptors(err) }
