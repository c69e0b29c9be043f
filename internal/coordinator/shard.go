package coordinator

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/backoff"
	"github.com/klamm-mq/klamm/internal/sys/tick"
)

// retry is the fixed wait before a failed load, or a failed wait for replication, is retried.
var retry = backoff.Exponential{First: 250 * time.Millisecond, Max: 250 * time.Millisecond}

// Position is the end offset of a write. A State keeps the Position of the write
// that last changed a value, and a response that shows the value waits for the high
// watermark to reach it. Zero needs no wait, which suits all replayed state.
type Position int64

// Shard is a State's handle on its partition, for one leadership. An operation is
// State.Start, or a function run by Do, Then or Schedule. Operations run one at a
// time and must not block.
type Shard struct {
	partition     topic.Partition
	log           Log
	metadata      *metadata.Cache
	codec         record.Codec
	commitTimeout time.Duration
	logger        *slog.Logger
	tasks         *sync.WaitGroup
	reload        func()

	ctx    context.Context // ends with the leadership
	cancel context.CancelFunc
	epoch  atomic.Int32

	// firing lets one due timer at a time wait for mu, so that requests do not queue
	// behind all of them.
	firing sync.Mutex

	mu            sync.Mutex
	end           int64    // of the log, as the state reflects it
	highWatermark int64    // as last seen
	lastAppend    Appended // the running operation's last write
	returned      tick.Tick
	timers        map[TimerKey]*time.Timer
}

func (s *Shard) open(leaderEpoch int32) {
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.epoch.Store(leaderEpoch)
	// Only operations start tasks. Holding this count until the last operation has ended
	// keeps Close from returning early.
	s.tasks.Add(1)
	context.AfterFunc(s.ctx, func() {
		defer s.tasks.Done()
		s.mu.Lock()
		defer s.mu.Unlock()
		for key := range s.timers {
			s.Cancel(key)
		}
	})
}

// Partition returns the partition that holds the state.
func (s *Shard) Partition() topic.Partition { return s.partition }

// Epoch returns the partition's leader epoch, which may rise during a leadership.
func (s *Shard) Epoch() int32 { return s.epoch.Load() }

// Returned returns when the leadership began, or zero if no request can have been sent to
// an earlier one on this broker. Call it from an operation.
func (s *Shard) Returned() tick.Tick { return s.returned }

// Metadata returns the broker's current view of the cluster.
func (s *Shard) Metadata() *metadata.Snapshot { return s.metadata.Snapshot() }

// Logger returns a logger that names the partition.
func (s *Shard) Logger() *slog.Logger { return s.logger }

// End returns the Position that everything in the state depends on. Call it
// from an operation.
func (s *Shard) End() Position { return Position(s.end) }

// HighWatermark is for an operation that responds with older values instead of
// waiting for replication.
func (s *Shard) HighWatermark() Position {
	if s.highWatermark < s.end {
		if bounds, err := s.log.Bounds(s.partition); err == nil {
			s.highWatermark = max(s.highWatermark, bounds.HighWatermark)
		}
	}
	return Position(s.highWatermark)
}

// run runs op as an operation. It returns false if the leadership has ended.
func (s *Shard) run(op func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	op()
	s.lastAppend = Appended{}
	return true
}

// Do is Runtime.Do for this leadership only. An operation must not call it.
func (s *Shard) Do(ctx context.Context, op func() (Position, error)) error {
	var (
		wait  func(context.Context) error
		opErr error
	)
	if !s.run(func() {
		var position Position
		position, opErr = op()
		wait = s.waitFor(position)
	}) {
		return s.errUnloaded()
	}
	if err := s.await(ctx, wait); err != nil {
		return err
	}
	return opErr
}

// waitFor returns how to wait for position, or nil if there is no need. A
// writer needs enough replicas; a reader, like any consumer, needs only the
// high watermark.
func (s *Shard) waitFor(position Position) func(context.Context) error {
	end, written := int64(position), s.lastAppend
	switch {
	case written.Wait != nil && end > written.Base:
		return written.Wait
	case end > s.highWatermark && position > s.HighWatermark():
		return func(ctx context.Context) error { return s.awaitHighWatermark(ctx, end) }
	}
	return nil
}

func (s *Shard) awaitHighWatermark(ctx context.Context, end int64) error {
	return s.log.AwaitCommitted(ctx, s.partition, s.Epoch(), end)
}

func (s *Shard) await(ctx context.Context, wait func(context.Context) error) error {
	if wait == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.commitTimeout)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	err := wait(ctx)
	// Once the leadership ends, the log may be truncated and the same offsets written again.
	if s.ctx.Err() != nil {
		return s.errUnloaded()
	}
	return s.translateError(err)
}

// Then runs next as an operation when position is committed, or with the error
// that Do would return. It never runs after the leadership. Call it from an operation.
func (s *Shard) Then(position Position, next func(error)) {
	wait := s.waitFor(position)
	s.Go(func(ctx context.Context) {
		err := s.await(ctx, wait)
		s.run(func() { next(err) })
	})
}

// Go runs task in the background, with a context that ends with the leadership.
// Call it from an operation.
func (s *Shard) Go(task func(context.Context)) {
	s.tasks.Go(func() { task(s.ctx) })
}

// AwaitCommitted waits for position however long that takes, and returns
// false if the leadership ends first. It is for tasks, not for operations.
func (s *Shard) AwaitCommitted(position Position) bool {
	for s.awaitHighWatermark(s.ctx, int64(position)) != nil {
		if !retry.Wait(s.ctx, 0, nil) {
			return false
		}
	}
	return s.ctx.Err() == nil
}

// Await waits for a later operation to send a request's response on reply, which
// needs a buffer. It fails when the leadership or ctx ends.
func Await[T any](ctx context.Context, s *Shard, reply <-chan T) (resp T, err error) {
	select {
	case resp = <-reply:
	case <-s.ctx.Done():
		err = s.errUnloaded()
	case <-ctx.Done():
		err = apierr.New(kerr.RequestTimedOut, "the request ended before its response: %w", ctx.Err())
	}
	return resp, err
}

func (s *Shard) errUnloaded() error {
	return apierr.New(kerr.NotCoordinator, "this broker no longer coordinates %s", s.partition)
}

// translateError maps the log's errors to those that a coordinator's clients handle.
// It wraps the cause.
func (s *Shard) translateError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kerr.NotLeaderForPartition), errors.Is(err, kerr.FencedLeaderEpoch), errors.Is(err, kerr.KafkaStorageError):
		return apierr.New(kerr.NotCoordinator, "writing to %s: %w", s.partition, err)
	case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.NotEnoughReplicas), errors.Is(err, kerr.NotEnoughReplicasAfterAppend):
		return apierr.New(kerr.CoordinatorNotAvailable, "writing to %s: %w", s.partition, err)
	}
	return err
}
