package logstore

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/sys/wake"
	"github.com/klamm-mq/klamm/logstore/internal/checkpoint"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// deletionQueue holds the renamed files and directories that wait for
// file.delete.delay.ms. The next Load finds by their names those left at Close.
type deletionQueue struct {
	mu    sync.Mutex
	items []pendingDelete
}

type pendingDelete struct {
	dir  *logDir
	path string
	due  time.Time
}

func (s *Store) scheduleDeletion(d *logDir, path string, delay time.Duration) {
	s.deletions.mu.Lock()
	s.deletions.items = append(s.deletions.items, pendingDelete{d, path, time.Now().Add(delay)})
	s.deletions.mu.Unlock()
	s.deletionsChanged.Send()
}

// deleteSegment renames a segment to .deleted, and queues its removal.
func (l *Log) deleteSegment(s *segment.Segment) error {
	path, err := s.MarkDeleted()
	if files.OutOfSpace(err) {
		return s.Remove() // Even a rename may need a block.
	}
	if path != "" {
		l.store.scheduleDeletion(l.logDir.Load(), path, l.settings.Load().FileDeleteDelay)
	}
	return err
}

// takeDue returns what can be removed, and how long until the next item is due.
func (q *deletionQueue) takeDue() (due []pendingDelete, wait time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now, wait := time.Now(), config.Forever
	q.items = slices.DeleteFunc(q.items, func(item pendingDelete) bool {
		if item.due.After(now) && item.dir.state() == DirOnline {
			wait = min(wait, item.due.Sub(now))
			return false
		}
		due = append(due, item)
		return true
	})
	return due, wait
}

// SyncDeletions returns once no power cut can bring back a log that Delete has
// removed. One call covers any number of them.
func (s *Store) SyncDeletions() error {
	var errs error
	for _, d := range s.dirs {
		if err := d.Failure(); err == nil {
			errs = errors.Join(errs, d.ReportError(d.files.Sync()))
			// A recovery point that stayed would make a later topic of the name look lost.
			// But a full disk must not prevent a deletion.
			_ = d.checkpoints.Write(checkpoint.RecoveryPoint)
		} else if d.unsyncedDeletes.Load() {
			errs = errors.Join(errs, err)
		}
	}
	return errs
}

func (d *logDir) syncDeletes() {
	if !d.unsyncedDeletes.Swap(false) {
		return
	}
	if err := d.files.Sync(); err != nil {
		d.unsyncedDeletes.Store(true) // before SyncDeletions can see the failure
		_ = d.ReportError(err)
	}
}

func (s *Store) deletionLoop() {
	for wait := time.Duration(0); wake.On(s.ctx, s.deletionsChanged, wait); {
		var due []pendingDelete
		due, wait = s.deletions.takeDue()
		// Until its rename is durable, a half-removed log could come back.
		for _, d := range s.liveDirs() {
			d.syncDeletes()
		}
		// A recovery point that outlasted its log's directory would look like a loss.
		if slices.ContainsFunc(due, func(item pendingDelete) bool { return strings.HasSuffix(item.path, string(logfile.DirDelete)) }) {
			s.checkpoint(checkpoint.RecoveryPoint)
		}
		for _, item := range due {
			if s.ctx.Err() != nil || item.dir.Failure() != nil {
				continue
			}
			if err := s.fs.RemoveAll(item.path); err != nil {
				s.logger.Warn("cannot remove deleted data; the next start tries again", "path", item.path, "cause", err)
			}
		}
		if wait = min(wait, s.sweepCutFiles()); len(due) > 0 {
			wait = 0 // More may have become due meanwhile.
		}
	}
}
