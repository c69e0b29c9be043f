package flush

// An fsync costs several writes and a flush of the disk's cache, however little it has to
// sync. So while many logs of a Disk wait at once, they share one sync of its volume.
// That also writes whatever else is dirty there, and may take long. The logs then go
// back to their own fsyncs.

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/logstore/internal/files"
)

const (
	// minSharers is how many logs must be flushing at once for them to share
	// syncs, which they then do for at least shareFor.
	minSharers, shareFor = 16, 100 * time.Millisecond
	// A shared sync is slow if it takes twice as long as a log's own, within these limits.
	minPatience, maxPatience = 25 * time.Millisecond, 500 * time.Millisecond
	// pauseFactor keeps slow syncs of the volume to a small share of the time.
	pauseFactor = 10
)

// errNotShared tells a log to sync by itself.
var errNotShared = errors.New("no shared sync covers the log")

// sharedSync syncs one volume for many logs.
type sharedSync struct {
	syncVolume func() (files.Volume, error)

	flushing atomic.Int32 // logs with immediate work
	// ownSyncTime is how long the latest log that synced by itself had to wait.
	ownSyncTime atomic.Int64

	mu                     sync.Mutex
	next                   *round // not begun, so it will cover what has been written
	running                bool
	began                  time.Time // of the round under way
	shareUntil, pauseUntil time.Time
}

// round is one sync of a volume.
type round struct {
	done   chan struct{}
	volume files.Volume
	err    error
}

func (s *sharedSync) patience() time.Duration {
	return min(max(minPatience, 2*time.Duration(s.ownSyncTime.Load())), maxPatience)
}

// pays reports whether a log should share a sync.
func (s *sharedSync) pays() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if s.flushing.Load() >= minSharers {
		s.shareUntil = now.Add(shareFor)
	}
	return now.Before(s.shareUntil) && !now.Before(s.pauseUntil) && (!s.running || now.Sub(s.began) < s.patience())
}

// await returns once a sync of the volume that began after the call has ended, or errNotShared.
func (s *sharedSync) await(volume files.Volume, spawn func(func()) bool) error {
	s.mu.Lock()
	if !s.running {
		s.running, s.began = spawn(s.run), time.Now()
	}
	if s.next == nil {
		s.next = &round{done: make(chan struct{})}
	}
	r := s.next
	s.mu.Unlock()

	select {
	case <-r.done:
	case <-time.After(2 * s.patience()): // for the round under way, and the next
		return errNotShared
	}
	if r.volume != volume || errors.Is(r.err, files.ErrNoVolumeSync) {
		return errNotShared // A partition's directory may be a link to another volume.
	}
	return r.err
}

func (s *sharedSync) run() {
	files.Yield() // Logs that are ready to run then share the first round.
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.next != nil {
		r, began := s.next, time.Now()
		s.next, s.began = nil, began
		s.mu.Unlock()
		r.volume, r.err = s.syncVolume()
		close(r.done)
		s.mu.Lock()
		if took := time.Since(began); took > s.patience() || r.err != nil {
			s.pauseUntil = time.Now().Add(pauseFactor * max(took, minPatience))
		}
	}
	s.running = false
}

// flushShared does the immediate work by a shared sync, and reports whether it could.
func (f *Flusher) flushShared(disk *Disk) bool {
	if !disk.shared.pays() {
		return false
	}
	work, shared := f.take(immediately), false
	if work == Batches {
		// An error fails the log directory, or is one that the log's own flush can meet again.
		_ = f.log.WithLayoutLock(func() error {
			err := f.shareSync()
			if shared = err == nil; errors.Is(err, errNotShared) {
				return nil
			}
			return err
		})
	}
	if shared {
		f.log.Notify()
	} else {
		f.Request(work)
	}
	return shared
}

// shareSync is SyncBatches for a log that needs only its active segment, and names, synced.
// It needs the layout lock.
func (f *Flusher) shareSync() error {
	synced := f.Synced()
	segments, end := f.log.Segments()
	if synced == end {
		return nil
	}
	file := segments.Active().LogFile()
	volume := file.Volume()
	if volume == 0 || synced < segments.Active().Base() || f.dir.isUnsynced(TopicID) {
		return errNotShared
	}
	names := f.dir.take(Entries | ParentEntry)
	if err := f.dir.disk.shared.await(volume, f.scheduler.spawn); err != nil {
		f.dir.MarkUnsynced(names)
		return err
	}
	if names&Entries != 0 {
		f.dir.take(FirstSegment)
	}
	if err := file.CheckWriteBack(); err != nil {
		return err
	}
	f.markSynced(end, 0)
	return nil
}
