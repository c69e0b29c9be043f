// Package flush decides when a log is synced, syncs its files in a safe order,
// and knows how much of it is durable. Offsets says what that means.
//
// Each log has a Flusher. Flushers share a Disk, which bounds concurrent syncs
// or merges them, and a Scheduler, which runs the work that can wait.
//
// Flusher.mu comes after all of the log's locks, and is never held during I/O.
// The lock of a Disk's shared sync is a leaf.
package flush

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/sys/due"
	"github.com/klamm-mq/klamm/logstore/internal/producer"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// Offsets says how much of a log is durable. Each field is at most the next,
// and only a truncation lowers them.
type Offsets struct {
	// Below RecoveryPoint the batches are durable, and so is all that is derived
	// from them: indexes, producer snapshot and leader epochs. Recovery starts here.
	RecoveryPoint int64
	// Below Synced the batches are durable, with the topic id and the names that lead to them.
	Synced int64
	// Below Ackable flush.messages allows an acknowledgement. It equals End
	// unless that many records are unsynced.
	Ackable int64
	// End is the log end offset.
	End int64
}

// Log is what a Flusher needs of its log.
type Log interface {
	// IsOpen is false for good once the log is closed or deleted, or its directory has failed.
	IsOpen() bool
	// Segments returns the segments and the log end offset at one instant.
	Segments() (segment.Chain, int64)
	// LeaderEpochs returns the content for leader-epoch-checkpoint.
	LeaderEpochs() []byte
	// WithLayoutLock runs work while no segment can be truncated, swapped or
	// deleted, unless the log is closed. It reports errors to the log directory.
	WithLayoutLock(work func() error) error
	// WithWriteLock runs work between appends.
	WithWriteLock(work func(*producer.State) error) error
	// WriteIndexes writes the active segment's buffered index entries.
	WriteIndexes() error
	// PublishAckable shows readers the new Offsets.Ackable, in the middle of a flush.
	PublishAckable()
	// Notify follows a flush that may have moved Offsets.Ackable. No lock is held.
	Notify()
}

// Flusher makes one log durable. Appends never wait for it: they only note
// what they wrote, and the next sync covers them all.
type Flusher struct {
	log       Log
	scheduler *Scheduler
	dir       *Dir         // changes under mu and the log's layout and write locks
	synced    atomic.Int64 // a copy of offsets.Synced, for readers that take no lock

	mu            sync.Mutex
	settings      *config.Topic // for flush.messages and flush.ms
	offsets       Offsets
	requested     int64 // RequestSync has scheduled a sync up to here
	unsyncedSince int64 // Unix milliseconds; 0 if flush.ms has nothing to wait for
	pending       [urgencies]Work
	marks         [urgencies]due.Mark // for Scheduler.waiting
	gathering     gathering
	started       bool
	running       bool // a goroutine is doing the immediate work
}

// New returns the Flusher of a log that has just been recovered.
func New(log Log, scheduler *Scheduler, dir *Dir, settings *config.Topic, recoveryPoint, synced, end int64) *Flusher {
	synced = max(recoveryPoint, min(synced, end))
	f := &Flusher{log: log, scheduler: scheduler, dir: dir, settings: settings, offsets: Offsets{recoveryPoint, synced, end, end}}
	f.synced.Store(synced)
	if dir.isUnsynced(metadataFiles) {
		f.schedule(whenIdle, MetadataFiles)
	}
	return f
}

// Offsets returns how much of the log is durable.
func (f *Flusher) Offsets() Offsets {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.offsets
}

// Synced returns Offsets.Synced, and takes no lock.
func (f *Flusher) Synced() int64 { return f.synced.Load() }

// Configure applies a topic's settings, also to the records that are already unsynced.
func (f *Flusher) Configure(settings *config.Topic) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.settings = settings; f.unsyncedSince != 0 {
		f.scheduleLocked(nextTick, afterAppend)
	}
}

// Appended moves the log end offset, at a time in Unix milliseconds, and
// returns Offsets.Ackable. It requests a sync if flush.messages calls for one.
func (f *Flusher) Appended(end, now int64) (ackable int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	o := &f.offsets
	if o.Ackable == o.End && end-o.Synced < f.settings.FlushMessages {
		o.Ackable = end
	} else {
		f.scheduleLocked(immediately, Batches)
	}
	o.End = end
	if f.unsyncedSince == 0 {
		f.unsyncedSince = now
	}
	f.scheduleLocked(nextTick, afterAppend)
	return o.Ackable
}

// RequestSync has Synced moved to offset, or to the end if that is lower. Repeating
// a request costs nothing, since a sync that fails is tried again anyway.
func (f *Flusher) RequestSync(offset int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if offset = min(offset, f.offsets.End); offset > max(f.offsets.Synced, f.requested) {
		f.requested = offset
		f.scheduleLocked(immediately, Batches)
	}
}

// checkInterval applies flush.ms.
func (f *Flusher) checkInterval() {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.unsyncedSince == 0 || f.settings.FlushInterval == config.Forever:
	case time.Now().UnixMilli()-f.unsyncedSince >= f.settings.FlushInterval.Milliseconds():
		f.unsyncedSince = 0
		f.scheduleLocked(immediately, Batches)
	default:
		f.scheduleLocked(nextTick, afterAppend)
	}
}

// markSynced raises Synced and RecoveryPoint, and with them Ackable.
func (f *Flusher) markSynced(synced, recoveryPoint int64) {
	f.mu.Lock()
	f.gathering.endSync()
	o := &f.offsets
	o.Synced, o.RecoveryPoint = max(o.Synced, synced), max(o.RecoveryPoint, recoveryPoint)
	f.synced.Store(o.Synced)
	if o.Synced == o.End {
		f.unsyncedSince = 0
	}
	if o.Synced == o.End || o.End-o.Synced < f.settings.FlushMessages {
		o.Ackable = o.End
	}
	o.Ackable = max(o.Ackable, o.Synced)
	f.mu.Unlock()
	f.log.PublishAckable()
}

// Truncated lowers the offsets to a log that runs from start to end, and
// returns Offsets.Ackable.
func (f *Flusher) Truncated(start, end int64) (ackable int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	o := &f.offsets
	*o = Offsets{min(o.RecoveryPoint, end), min(o.Synced, end), max(min(o.Ackable, end), start), end}
	f.synced.Store(o.Synced)
	f.requested = min(f.requested, o.Synced)
	return o.Ackable
}

// Reset says that the log ends at end in dir, with nothing left to sync: it has
// been emptied, or replaced by its future log. It needs the layout and write locks.
func (f *Flusher) Reset(dir *Dir, end int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dir, f.offsets, f.requested, f.unsyncedSince = dir, Offsets{end, end, end, end}, 0, 0
	f.synced.Store(end)
}

// SyncLater has a changed TopicID or LeaderEpochs synced in the background. Recovery
// can do without them until the recovery point moves. It needs the write lock.
func (f *Flusher) SyncLater(file Item) {
	f.dir.MarkUnsynced(file)
	f.schedule(whenIdle, MetadataFiles)
}

// SyncSoon is SyncLater, but starts at once unless too many logs are asking.
func (f *Flusher) SyncSoon(file Item) {
	f.SyncLater(file)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.pending[immediately]&MetadataFiles == 0 && f.scheduler.Eager.Allow() {
		f.scheduleLocked(immediately, MetadataFiles)
	}
}
