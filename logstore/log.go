package logstore

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/due"
	"github.com/klamm-mq/klamm/logstore/internal/checkpoint"
	"github.com/klamm-mq/klamm/logstore/internal/epoch"
	"github.com/klamm-mq/klamm/logstore/internal/evicted"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/flush"
	"github.com/klamm-mq/klamm/logstore/internal/logends"
	"github.com/klamm-mq/klamm/logstore/internal/producer"
	"github.com/klamm-mq/klamm/logstore/internal/recovery"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// Log is one replica of a partition. Its methods are safe for concurrent use.
// Once it is deleted they fail with NOT_LEADER_OR_FOLLOWER, and once its
// directory has failed or its Store is closed, with KAFKA_STORAGE_ERROR.
type Log struct {
	store            *Store
	partition        topic.Partition
	flusher          *flush.Flusher // alone knows how much of the log is durable
	checkpointLimits checkpoint.Limits
	ends             logends.Slot
	marks            [jobs]due.Mark // for Store.sweeps
	registered       atomic.Bool

	settings    atomic.Pointer[config.Topic]
	logDir      atomic.Pointer[logDir]
	future      atomic.Pointer[futureLog] // nil unless the log is moving to another directory
	closed      atomic.Pointer[error]
	uncleanable atomic.Bool
	hadDamage   atomic.Bool                    // a segment may have holes
	rewriting   atomic.Bool                    // the log cleaner, or Damage.Mend, is writing .cleaned files
	assigned    atomic.Bool                    // Create has been called with the log's topic id
	cleanup     atomic.Pointer[cleanupHistory] // nil until settings have been in force
	// replicas is nil until a reassignment adds one. Restored metadata lacks unlistedReplicas of them.
	replicas         atomic.Pointer[[]int32]
	unlistedReplicas atomic.Int32
	// generation changes with everything but an append, so that a reader can
	// tell whether what it found without a lock still holds.
	generation atomic.Uint64

	// layoutMu is held to sync, rename or remove files. Appends do not need it.
	layoutMu     sync.Mutex
	pendingSteps []step

	// writeMu is held to change the log's content.
	writeMu    sync.Mutex
	producers  producer.State
	evicted    evicted.Files
	dir        *flush.Dir // changing it takes layoutMu too
	truncating bool       // pendingSteps are a truncation's; changing it takes layoutMu too

	// mu guards what readers see. Those fields that change only under writeMu
	// as well may be read under either: segments, epochs, offsets.End and
	// offsets.Start, topicID and truncations.
	mu           sync.Mutex
	segments     segment.Chain // never changed in place
	offsets      Offsets
	epochs       epoch.Cache
	unstableTxns producer.UnstableTxns
	topicID      topic.ID
	truncations  int   // also counts the changes of holes, after which a copy must begin again too
	firstDirty   int64 // the log cleaner has seen the keys below it
	resume       resumeState
	lagging      map[int32]laggingFollower
	ackableMoved chan struct{} // nil unless someone waits
	onChange     func()
}

// openLog recovers a partition's directory, which may be empty.
func (d *logDir) openLog(ctx context.Context, partition topic.Partition, last recovery.LastRun, recovered func(*Log, recovery.Log)) (*Log, error) {
	s, settings := d.store, d.store.settings.Topic(partition.Topic)
	l := &Log{store: s, partition: partition, dir: flush.NewDir(s.cache.Dir(d.files.Path(partition.String())), d.disk)}
	l.logDir.Store(d)
	l.settings.Store(settings)
	found, err := recovery.Load(ctx, recovery.Options{
		Rebuilder: l.rebuilder(), LastRun: last, CheckedBytes: &s.recoveredBytes,
		SaveProgress: func(point int64) { d.checkpoints.SetRecoveryPoint(partition, point) },
		Saver:        l.saver(last.Checkpoints[checkpoint.LogStart], last.Checkpoints[checkpoint.HighWatermark]),
	})
	if err != nil {
		l.closeFiles()
		return nil, err
	}
	l.segments, l.producers, l.epochs, l.topicID = found.Segments, found.Producers, found.Epochs, found.TopicID
	l.offsets = Offsets{Start: found.Start, Ackable: found.End, End: found.End}
	if firstDirty := last.Checkpoints[checkpoint.FirstDirty]; firstDirty <= found.End {
		l.firstDirty = firstDirty
	}
	l.findCutFiles(found.OtherFiles)
	l.readResumeOffset(found.OtherFiles)
	l.evicted.Adopt(found.OtherFiles)
	l.expireProducers(found.End)
	l.unstableTxns = l.producers.UnstableTxns()
	l.setHighWatermark(last.Checkpoints[checkpoint.HighWatermark])
	l.flusher = flush.New(flushedLog{l}, s.flushes, l.dir, settings, found.RecoveryPoint, last.Synced, found.End)
	if err = l.findPassedOver(found.OtherFiles); err == nil && found.Replayed {
		err = l.flusher.SyncRecovered()
	}
	if err != nil {
		l.closeFiles()
		return nil, err
	}
	l.hadDamage.Store(slices.ContainsFunc(l.segments, func(s *segment.Segment) bool { return len(s.Holes()) > 0 }))
	recovered(l, found)
	return l, nil
}

// configure applies a topic's settings. Changed ones give an uncleanable log another chance.
func (l *Log) configure(settings *config.Topic) {
	if old := l.settings.Swap(settings); l.uncleanable.Load() && !reflect.DeepEqual(old, settings) {
		l.uncleanable.Store(false)
	}
	l.flusher.Configure(settings)
	l.trustSettings()
	l.noteChange()
}

// Partition returns the log's name.
func (l *Log) Partition() topic.Partition { return l.partition }

// TopicID returns the id of the log's topic, or zero.
func (l *Log) TopicID() topic.ID {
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

// view is the log at one instant.
type view struct {
	segments    segment.Chain
	offsets     Offsets
	generation  uint64
	truncations int
	firstDirty  int64
}

func (l *Log) view() view {
	l.mu.Lock()
	defer l.mu.Unlock()
	return view{l.segments, l.offsets, l.generation.Load(), l.truncations, l.firstDirty}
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

// checkOpen fails if the log is closed or deleted, or its directory has failed.
func (l *Log) checkOpen() error {
	if err := l.closed.Load(); err != nil {
		return *err
	}
	return l.logDir.Load().Failure()
}

// markClosed makes every later call fail with the given error. It needs writeMu.
func (l *Log) markClosed(reason error) {
	l.closed.CompareAndSwap(nil, &reason)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setAckable(l.offsets.Ackable) // The waiters find the error.
}

// closeFiles gives up the log's descriptors. It needs layoutMu and writeMu.
func (l *Log) closeFiles() {
	l.dir.Close()
	l.segments.Close()
}

// shutDown closes the log. With flushFirst, it makes all of it durable.
func (l *Log) shutDown(flushFirst bool) (err error) {
	l.lockAll()
	flushFirst = flushFirst && l.checkOpen() == nil
	l.markClosed(apierr.New(kerr.KafkaStorageError, "the log of %s is closed", l.partition))
	l.writeMu.Unlock()
	if flushFirst {
		if err = (flushedLog{l}).afterPendingSteps(l.flusher.SyncForShutdown); err != nil {
			err = errors.Join(err, l.flusher.SyncBatches()) // Even on a full disk, the batches are safe.
			l.logDir.Load().unclean.Store(true)
		}
	}
	l.writeMu.Lock()
	defer l.unlockAll()
	l.closeFiles()
	return l.reportError(err)
}

// reportError passes the error of a file operation on to the log directory,
// which may fail or become full, and returns the error for a client.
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
	return l.logDir.Load().ReportError(err)
}

// reportReadError is reportError for an operation that changes nothing. One file
// that someone has removed does not fail the directory.
func (l *Log) reportReadError(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return apierr.New(kerr.KafkaStorageError, "partition %s has lost a file: %w", l.partition, err)
	}
	return l.reportError(err)
}

func (l *Log) logger() *slog.Logger {
	return l.store.logger.With("partition", l.partition.String())
}
