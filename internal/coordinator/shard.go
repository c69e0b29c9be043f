package coordinator

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// retryDelay spaces out attempts on a log that refuses a load or a wait.
const retryDelay = 250 * time.Millisecond

// Position is the end offset of a write. State remembers the Position of the
// write that last changed it, and an answer that reveals it depends on that.
// Zero depends on nothing, which is right for everything that was replayed.
type Position int64

// Shard is a State's handle on its partition, for one tenure. An operation is
// a function run by Do, Then or Schedule, or State.Start. Operations run one at
// a time and must not block.
type Shard struct {
	partition     topic.Partition
	log           Log
	codec         record.Codec
	commitTimeout time.Duration
	logger        *slog.Logger
	tasks         *sync.WaitGroup
	reload        func()

	ctx    context.Context // ends with the tenure
	cancel context.CancelFunc
	epoch  atomic.Int32

	mu            sync.Mutex
	end           int64    // of the log, as the state reflects it
	highWatermark int64    // at most the high watermark
	lastAppend    Appended // the running operation's last write
	timers        timers
}

func (s *Shard) open(leaderEpoch int32) {
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.epoch.Store(leaderEpoch)
	// Only operations start tasks, so this count, held until the last of them
	// is over, keeps Close from returning early.
	s.tasks.Add(1)
	context.AfterFunc(s.ctx, func() {
		defer s.tasks.Done()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.disarm()
	})
}

// Partition returns the partition that holds the state.
func (s *Shard) Partition() topic.Partition { return s.partition }

// Epoch returns the partition's leader epoch, which may rise during a tenure.
func (s *Shard) Epoch() int32 { return s.epoch.Load() }

// Logger returns a logger that names the partition.
func (s *Shard) Logger() *slog.Logger { return s.logger }

// End returns the Position that everything in the state depends on. Call it
// from an operation.
func (s *Shard) End() Position { return Position(s.end) }

// Committed returns how much is committed, for an operation that answers from
// older values rather than wait.
func (s *Shard) Committed() Position {
	if s.highWatermark < s.end {
		if bounds, err := s.log.Bounds(s.partition); err == nil {
			s.highWatermark = max(s.highWatermark, bounds.HighWatermark)
		}
	}
	return Position(s.highWatermark)
}

// run runs op as an operation, and reports whether the tenure allowed it.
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

// Do is Runtime.Do for this tenure only. An operation must not call it.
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
	case end > s.highWatermark && position > s.Committed():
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
	// After the tenure the log may be cut, and the same offsets written anew.
	if s.ctx.Err() != nil {
		return s.errUnloaded()
	}
	return s.translateError(err)
}

// Then runs next as an operation when position is committed, or with the error
// that Do would return. It never runs after the tenure. Call it from an operation.
func (s *Shard) Then(position Position, next func(error)) {
	wait := s.waitFor(position)
	s.Go(func(ctx context.Context) {
		err := s.await(ctx, wait)
		s.run(func() { next(err) })
	})
}

// Go runs task in the background, with a context that ends with the tenure.
// Call it from an operation.
func (s *Shard) Go(task func(context.Context)) {
	s.tasks.Go(func() { task(s.ctx) })
}

// AwaitCommitted waits for position however long that takes, and returns
// false if the tenure ends first. It is for tasks, not for operations.
func (s *Shard) AwaitCommitted(position Position) bool {
	for s.awaitHighWatermark(s.ctx, int64(position)) != nil {
		if !s.waitToRetry() {
			return false
		}
	}
	return s.ctx.Err() == nil
}

// waitToRetry waits before a retry, and reports whether the tenure goes on.
func (s *Shard) waitToRetry() bool {
	select {
	case <-s.ctx.Done():
		return false
	case <-time.After(retryDelay):
		return true
	}
}

// Await parks a request until a later operation answers it on reply, which
// needs a buffer. It fails when the tenure or ctx ends.
func Await[T any](ctx context.Context, s *Shard, reply <-chan T) (answer T, err error) {
	select {
	case answer = <-reply:
	case <-s.ctx.Done():
		err = s.errUnloaded()
	case <-ctx.Done():
		err = apierr.New(kerr.RequestTimedOut, "the request ended before its answer: %w", ctx.Err())
	}
	return answer, err
}

func (s *Shard) errUnloaded() error {
	return apierr.New(kerr.NotCoordinator, "this broker no longer coordinates %s", s.partition)
}

// translateError turns the log's refusals into those that a coordinator's clients
// act on. The cause stays in the chain.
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
