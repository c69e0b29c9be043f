package logstore

import (
	"time"

	"github.com/klamm-mq/klamm/internal/config"
)

// A chore is work that a log leaves for one of two sweeps, which run only
// while some log has any.
const (
	choreSpill     uint32 = 1 << iota // write buffered index entries, and see to flush.ms
	choreRetry                        // a flush or a step found no space or no descriptor
	choreFiles                        // sync partition.metadata and leader-epoch-checkpoint
	choreRecovered                    // flush what recovery has checked
)

// owe notes a chore. It takes no lock unless the chore is new.
func (l *Log) owe(chore uint32) {
	if l.chores.Load()&chore != 0 {
		return
	}
	l.chores.Or(chore)
	if chore&(choreSpill|choreRetry) != 0 {
		l.store.spillDue.raise()
	} else {
		l.store.persistDue.raise()
	}
}

func (l *Log) take(chore uint32) bool {
	return l.chores.Load()&chore != 0 && l.chores.And(^chore)&chore != 0
}

// spillLoop does the chores that wait for no fsync.
func (s *Store) spillLoop() {
	for await(s.ctx, s.spillDue, config.Forever) && await(s.ctx, nil, max(min(s.settings.Broker().LogFlushSchedulerInterval, sweepInterval), time.Millisecond)) {
		s.eachLog(func(l *Log) {
			if l.take(choreSpill) {
				l.spill()
				l.flushIfOverdue()
			}
			if l.take(choreRetry) {
				l.retryFlush()
			}
		})
	}
}

func (l *Log) spill() {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.checkOpen() == nil && l.reportError(l.segments.Active().WriteIndexes()) != nil {
		l.owe(choreSpill)
	}
}

func (l *Log) flushIfOverdue() {
	limit := l.settings.Load().FlushInterval
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unsyncedSince == 0 || limit == config.Forever {
		return
	}
	if time.Now().UnixMilli()-l.unsyncedSince >= limit.Milliseconds() {
		l.unsyncedSince = 0
		l.want(flushBatches)
	} else {
		l.owe(choreSpill)
	}
}

func (l *Log) retryFlush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.want(flushBatches | flushClosed)
}

// persistLoop does the chores that wait for the disk, one log at a time, so
// that they never crowd out an fsync on which a producer waits.
func (s *Store) persistLoop() {
	for await(s.ctx, s.persistDue, config.Forever) && await(s.ctx, nil, sweepInterval) {
		recovered := false
		s.eachLog(func(l *Log) {
			if l.take(choreRecovered) {
				recovered = true
				_ = l.flush(flushEverything)
			}
			if l.take(choreFiles) {
				l.syncSmallFiles()
			}
		})
		if recovered {
			s.checkpoint(recoveryPoints)
		}
	}
}

// catchUpRecoveryPoint completes the work of flush.messages and flush.ms, which
// sync only the batches.
func (l *Log) catchUpRecoveryPoint() {
	l.mu.Lock()
	behind := l.recoveryPoint < l.synced
	l.mu.Unlock()
	if behind {
		_ = l.flush(flushEverything)
	}
}
