package logstore

import (
	"errors"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/producer"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// maxLookupAttempts bounds how often a reader starts again because the log's
// files changed under it, before it makes them stand still.
const maxLookupAttempts = 16

// search runs a search without locks, and again if the log's files changed
// meanwhile or an index had to be rebuilt.
func (l *Log) search(search func(view) error) error {
	for range maxLookupAttempts {
		if err := l.checkOpen(); err != nil {
			return err
		}
		v := l.view()
		err := search(v)
		if l.generation.Load() != v.generation {
			continue
		}
		if err == nil {
			return nil
		}
		if !l.repairForRetry(v, err) {
			return l.reportReadError(err)
		}
	}
	l.layoutMu.Lock()
	defer l.layoutMu.Unlock()
	if err := l.checkOpen(); err != nil {
		return err
	}
	return l.reportReadError(search(l.view()))
}

// repairForRetry waits for a change that may explain an error, or else repairs what it
// can. It reports whether a second try may end differently.
func (l *Log) repairForRetry(seen view, err error) bool {
	damage := segment.AsDamage(err)
	if damage == nil && !errors.Is(err, files.ErrClosed) {
		return false
	}
	l.lockAll()
	defer l.unlockAll()
	return l.generation.Load() != seen.generation || l.checkOpen() != nil || damage != nil && l.reindex(damage)
}

// reindex answers damage by rebuilding the segment's indexes, and reports
// whether a second try may end differently. It needs layoutMu and writeMu.
func (l *Log) reindex(damage *segment.Damage) bool {
	if damage.Segment == nil {
		return false
	}
	tried, err := damage.Segment.Reindex(indexing(l.settings.Load()))
	if !tried {
		return false
	}
	if err == nil && damage.Segment.HasAborts() {
		err = l.reindexAborts(damage.Segment)
	}
	l.generation.Add(1)
	if inBatches := segment.AsDamage(err); inBatches != nil {
		l.logger().Error("a segment is damaged: reads of that place fail, and nothing has been cut", "dir", l.dir.Path(""), "cause", inBatches)
		return true
	}
	l.logger().Warn("rebuilt a segment's indexes", "segment", damage.Segment.Base(), "cause", damage)
	_ = l.reportReadError(err) // Without room on the disk, the new entries serve from memory.
	return true
}

// reindexAborts rebuilds a transaction index by following the producers through its segment.
func (l *Log) reindexAborts(s *segment.Segment) error {
	snapshots, err := segment.Snapshots(l.dir)
	if err != nil {
		return err
	}
	producers, _, err := l.producersAt(l.segments, snapshots, s.Base())
	if err != nil {
		return err
	}
	var aborted []logfile.AbortedTxn
	err = l.follow(&producers, segment.Chain{s}, s.Base(), s.End().Offset, func(outcome producer.TxnChange) {
		if outcome.Aborted {
			aborted = append(aborted, outcome.Txn)
		}
	})
	if err != nil {
		return err
	}
	return s.ReplaceAborted(aborted)
}
