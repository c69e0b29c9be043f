package flush

import (
	"context"
	"iter"
	"time"

	"golang.org/x/time/rate"

	"github.com/klamm-mq/klamm/internal/sys/due"
	"github.com/klamm-mq/klamm/internal/sys/stat"
	"github.com/klamm-mq/klamm/internal/sys/wake"
	"github.com/klamm-mq/klamm/logstore/internal/files"
)

const (
	// Delay is how long index entries and metadata files may wait, so that many
	// changes share one write.
	Delay = time.Second
	// MaxConcurrent bounds the threads that wait for one disk.
	MaxConcurrent = 32
	// EagerBurst and eagerPerSecond are the burst and the rate at which logs may sync
	// their metadata files without delay.
	EagerBurst, eagerPerSecond = 256, 32
)

// urgency says when scheduled Work is done.
type urgency int

const (
	immediately urgency = iota // by a goroutine that the log borrows
	nextTick                   // by RunTicks
	whenIdle                   // by RunIdle
	urgencies
)

// Disk is the log directory that holds a set of logs. Each immediate flush
// takes one of its Slots, unless it shares a sync with others.
type Disk struct {
	dir    *files.Dir
	Slots  chan struct{}
	shared sharedSync
}

// NewDisk returns the Disk of a log directory.
func NewDisk(dir *files.Dir) *Disk {
	return &Disk{dir: dir, Slots: make(chan struct{}, MaxConcurrent), shared: sharedSync{syncVolume: dir.SyncVolume}}
}

// Scheduler runs the background work of all Flushers. Its loops sleep while there is none.
type Scheduler struct {
	// Eager limits the logs whose metadata files do not wait for RunIdle.
	Eager *rate.Limiter
	// SyncTimes are how long each sync of a log's batches took.
	SyncTimes stat.Histogram

	spawn   func(job func()) bool
	waiting [urgencies]due.Set[*Flusher]
	due     [urgencies]wake.Signal
}

// NewScheduler returns a Scheduler without work. Spawn
// starts a goroutine, or returns false during shutdown.
func NewScheduler(spawn func(job func()) bool) *Scheduler {
	return &Scheduler{
		Eager: rate.NewLimiter(eagerPerSecond, EagerBurst), spawn: spawn,
		due: [urgencies]wake.Signal{nextTick: wake.NewSignal(), whenIdle: wake.NewSignal()},
	}
}

// Start follows the opening of the log. Until then, the work that can wait does.
func (f *Flusher) Start() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.started = true
	for _, when := range []urgency{nextTick, whenIdle} {
		if f.pending[when] != 0 {
			f.enqueue(when)
		}
	}
}

func (f *Flusher) enqueue(when urgency) {
	f.scheduler.waiting[when].Add(&f.marks[when], f)
	f.scheduler.due[when].Send()
}

// withWork yields the Flushers of open logs that have scheduled work, until ctx ends.
func (s *Scheduler) withWork(ctx context.Context, when urgency) iter.Seq[*Flusher] {
	return func(yield func(*Flusher) bool) {
		s.waiting[when].Take(func(f *Flusher) bool { return ctx.Err() == nil && (!f.log.IsOpen() || yield(f)) })
	}
}

// await waits for work, and then for more to gather. It returns false once ctx has ended.
func (s *Scheduler) await(ctx context.Context, when urgency, delay func() time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-s.due[when]:
	}
	return wake.After(ctx, max(min(delay(), Delay), time.Millisecond))
}

// RunTicks does the delayed work that waits for no fsync, until ctx ends. The
// interval is log.flush.scheduler.interval.ms, of which at most Delay is used.
func (s *Scheduler) RunTicks(ctx context.Context, interval func() time.Duration) {
	for s.await(ctx, nextTick, interval) {
		for f := range s.withWork(ctx, nextTick) {
			work := f.take(nextTick)
			if work&afterAppend != 0 {
				if f.log.WriteIndexes() != nil {
					f.schedule(nextTick, afterAppend)
				}
				f.checkInterval()
			}
			if work &^= afterAppend; work != 0 {
				f.Request(work)
			}
		}
	}
}

// RunIdle does the syncs for which nobody waits, until ctx ends. It takes one
// log at a time, so as not to delay an fsync that a producer needs. It calls
// checkpoint after a round that has moved recovery points.
func (s *Scheduler) RunIdle(ctx context.Context, checkpoint func()) {
	for s.await(ctx, whenIdle, func() time.Duration { return Delay }) {
		var done Work
		for f := range s.withWork(ctx, whenIdle) {
			if work := f.take(whenIdle); work != 0 && !f.addIfRunning(work) {
				done |= work
				_ = f.Flush(work) // The log has reported it, and it is tried again.
			}
		}
		if done&Everything != 0 {
			checkpoint()
		}
	}
}

// Request starts work in the background. All that is requested during one flush shares the next.
func (f *Flusher) Request(work Work) { f.schedule(immediately, work) }

// RetryLater has a flush tried at the next tick, after a lack of disk space or descriptors.
func (f *Flusher) RetryLater() { f.schedule(nextTick, Batches|ClosedSegments) }

func (f *Flusher) schedule(when urgency, work Work) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.scheduleLocked(when, work)
}

func (f *Flusher) scheduleLocked(when urgency, work Work) {
	switch {
	case when == immediately && !f.running:
		f.running = f.scheduler.spawn(f.run)
	case when != immediately && f.pending[when] == 0 && f.started:
		f.enqueue(when)
	}
	f.pending[when] |= work
}

// addIfRunning leaves work to the goroutine that is flushing the log, if there is one.
// Waiting for it would let one slow fsync hold up the work of all other logs.
func (f *Flusher) addIfRunning(work Work) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.running {
		f.pending[immediately] |= work
	}
	return f.running
}

func (f *Flusher) take(when urgency) (work Work) {
	f.mu.Lock()
	defer f.mu.Unlock()
	work, f.pending[when] = f.pending[when], 0
	return work
}

// run flushes until nothing more is requested.
func (f *Flusher) run() {
	for {
		f.mu.Lock()
		f.running = f.pending[immediately] != 0
		more, disk := f.running, f.dir.disk
		f.mu.Unlock()
		if !more {
			return
		}
		disk.shared.flushing.Add(1)
		files.Yield() // Appends that are ready to run then share this sync.
		f.gather()
		if !f.flushShared(disk) {
			began := time.Now()
			disk.Slots <- struct{}{}
			_ = f.Flush(0) // The log has reported it, and it is tried again.
			<-disk.Slots
			disk.shared.ownSyncTime.Store(int64(time.Since(began)))
		}
		disk.shared.flushing.Add(-1)
	}
}
