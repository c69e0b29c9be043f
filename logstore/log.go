package logstore

import (
	"errors"
	"io/fs"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/logstore/internal/epoch"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/producer"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// Log is one replica of a partition. Its methods are safe for concurrent use.
// Once it is deleted they fail with NOT_LEADER_OR_FOLLOWER, and once its
// directory has failed or its Store is closed, with KAFKA_STORAGE_ERROR.
type Log struct {
	store     *Store
	partition TopicPartition
	settings  atomic.Pointer[config.Topic]
	logDir    atomic.Pointer[logDir]
	future    atomic.Pointer[futureLog]
	closed    atomic.Pointer[error]
	chores    atomic.Uint32
	// generation changes with everything but an append, so that a reader can
	// tell whether what it found without a lock still holds.
	generation  atomic.Uint64
	uncleanable atomic.Bool
	debuting    atomic.Bool // the first append is to wait for the small files

	// layoutMu is held to sync, rename or remove files. Appends do not need it.
	layoutMu     sync.Mutex
	lastSnapshot int64 // the offset of the newest durable snapshot, or -1
	pendingSteps []step
	// rooted means that the name of the first segment is durable.
	rooted atomic.Bool

	// writeMu is held to change the log's content.
	writeMu          sync.Mutex
	dir              *files.Dir // changing it takes layoutMu too
	producers        producer.State
	pendingSnapshots []int64
	unsynced         parts
	truncating       bool    // a truncation is unfinished; changing it takes layoutMu too
	jitter           float64 // the share of segment.jitter.ms by which the active segment rolls early

	// mu guards what readers see. Those fields that change only under writeMu
	// as well may be read under either: segments, epochs, offsets.End and
	// offsets.Start, topicID and truncations.
	mu           sync.Mutex
	segments     segment.Chain // never changed in place
	offsets      Offsets
	epochs       epoch.Cache
	unstableTxns producer.UnstableTxns
	topicID      TopicID
	truncations  int
	// Batches below synced are durable. Below recoveryPoint, so is all that is
	// derived from them. Compaction has seen the keys below firstDirty.
	synced, recoveryPoint, firstDirty int64
	// ceiling bounds what checkpoints say while a truncation is being prepared.
	ceiling       int64
	expectedCut   *int64 // see ExpectTruncation
	unsyncedSince int64  // Unix milliseconds; 0 if nothing is owed under flush.ms
	wanted        flushes
	flushing      bool
	ackableMoved  chan struct{} // nil unless someone waits
	onChange      func()
}

// Partition returns the log's name.
func (l *Log) Partition() TopicPartition { return l.partition }

// TopicID returns the id of the log's topic, or zero.
func (l *Log) TopicID() TopicID {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.topicID
}

// Config returns the settings in force.
func (l *Log) Config() *config.Topic { return l.settings.Load() }

// DirState returns the health of the directory that holds the log. It takes no lock.
func (l *Log) DirState() DirState { return l.logDir.Load().state() }

// Size returns the number of bytes of batches.
func (l *Log) Size() int64 { return l.view().segments.Size() }

// Offsets returns the log's positions. It never waits for I/O.
func (l *Log) Offsets() Offsets {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.offsets
}

// SetHighWatermark moves the high watermark, either way, to the nearest offset
// between Start and Settled, and reports whether it changed. It never waits
// for I/O.
func (l *Log) SetHighWatermark(offset int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.offsets.HighWatermark
	l.setHighWatermark(offset)
	return l.offsets.HighWatermark != before
}

// setHighWatermark needs mu.
func (l *Log) setHighWatermark(offset int64) {
	o := &l.offsets
	o.HighWatermark = min(max(offset, o.Start), o.Ackable)
	o.LastStable = max(l.unstableTxns.LastStable(o.HighWatermark), o.Start)
}

// OnChange sets the one function to call when Settled or Start has moved in
// the background. It must not block for long.
func (l *Log) OnChange(callback func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onChange = callback
}

func (l *Log) notify() {
	l.mu.Lock()
	callback := l.onChange
	l.mu.Unlock()
	if callback != nil {
		callback()
	}
}

// view is the log at one instant.
type view struct {
	segments    segment.Chain
	offsets     Offsets
	generation  uint64
	truncations int
}

func (l *Log) view() view {
	l.mu.Lock()
	defer l.mu.Unlock()
	return view{l.segments, l.offsets, l.generation.Load(), l.truncations}
}

// checkOpen says why the log no longer serves.
func (l *Log) checkOpen() error {
	if err := l.closed.Load(); err != nil {
		return *err
	}
	return l.logDir.Load().failure()
}

// lockAll excludes everyone but readers.
func (l *Log) lockAll() {
	l.layoutMu.Lock()
	l.writeMu.Lock()
}

func (l *Log) unlockAll() {
	l.writeMu.Unlock()
	l.layoutMu.Unlock()
}

// markClosed makes every later call fail with the given error. It needs writeMu.
func (l *Log) markClosed(reason error) {
	l.closed.CompareAndSwap(nil, &reason)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wakeAckWaiters()
}

// closeFiles gives up the log's descriptors. It needs layoutMu and writeMu.
func (l *Log) closeFiles() {
	l.dir.Close()
	for _, s := range l.segments {
		s.Close()
	}
}

// reportError turns the error of a file operation into the one for a client, and
// lets the directory draw its conclusion.
func (l *Log) reportError(err error) error {
	if err == nil {
		return nil
	}
	if damage := segment.AsDamage(err); damage != nil {
		return apierr.New(kerr.CorruptMessage, "partition %s: %s", l.partition, damage.Error())
	}
	if _, coded := errors.AsType[*kerr.Error](err); coded {
		return err
	}
	if errors.Is(err, files.ErrClosed) {
		if reason := l.checkOpen(); reason != nil {
			return reason
		}
		return apierr.New(kerr.KafkaStorageError, "the files of %s were being replaced", l.partition)
	}
	return l.logDir.Load().reportError(err)
}

// reportReadError is fault for an operation that changes nothing. One file that
// someone has removed does not condemn the disk.
func (l *Log) reportReadError(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return apierr.New(kerr.KafkaStorageError, "partition %s has lost a file: %w", l.partition, err)
	}
	return l.reportError(err)
}

func (l *Log) logger() *slog.Logger {
	return l.store.logger.With("partition", l.partition.String())
}

func indexing(c *config.Topic) segment.Indexing {
	return segment.Indexing{IntervalBytes: c.IndexIntervalBytes, MaxBytes: c.SegmentIndexBytes}
}
