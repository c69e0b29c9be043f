// Package recovery turns a partition's directory into a consistent log, after a
// clean shutdown or a crash. It also rebuilds indexes and producer state from
// the batches, for a log that is open.
//
// It trusts what lies below the recovery point, and checks every batch above.
// The result is a prefix of the log with all that was durable: damage above the
// recovery point ends the log, and damage below it is an error, unless it is a
// torn tail. A crash during recovery leaves a directory that recovers alike.
//
// It takes no locks: nobody else sees a log while it loads.
package recovery

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"sync/atomic"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/logstore/internal/checkpoint"
	"github.com/klamm-mq/klamm/logstore/internal/epoch"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/flush"
	"github.com/klamm-mq/klamm/logstore/internal/producer"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// LastRun is what a log directory knows of a log before it is opened. The zero
// value suits a new log.
type LastRun struct {
	Checkpoints   checkpoint.Offsets
	CleanShutdown bool
	// RecoveryPointLost means that the recovery point is unknown, rather than zero.
	RecoveryPointLost bool
}

// Options are the arguments of Load.
type Options struct {
	Rebuilder
	LastRun
	// CheckedBytes counts the bytes of the batches that are replayed.
	CheckedBytes *atomic.Int64
	// SaveProgress takes the recovery point that the next start should use.
	SaveProgress func(recoveryPoint int64)
}

// Log is a recovered log. What in it is not durable yet is marked in its flush.Dir.
type Log struct {
	Segments  segment.Chain
	Producers producer.State
	Epochs    epoch.Cache
	TopicID   topic.ID

	Start, RecoveryPoint, End int64
	// Replayed is false if the log was as a clean shutdown leaves it.
	Replayed bool
}

// loader is the state of one Load.
type loader struct {
	Options
	Log
	ctx   context.Context
	found segment.Listing
	// lastEpoch is that of the last batch before the part that was replayed.
	lastEpoch int32
	// epochsLost and epochsBlank mean that leader-epoch-checkpoint is unusable, and has no bytes.
	epochsLost, epochsBlank bool
	// rebuiltTo is the offset up to which rebuildClosed has brought the producers.
	rebuiltTo int64
	// outOfSpace keeps the recovery point below a segment whose indexes could not be written.
	outOfSpace bool
}

// Load recovers the log in a partition's directory, which may be empty.
func Load(ctx context.Context, options Options) (Log, error) {
	r := loader{Options: options, ctx: ctx, lastEpoch: record.NoLeaderEpoch}
	r.Replayed = !r.CleanShutdown
	if err := r.load(); err != nil {
		r.Segments.Close()
		return Log{}, err
	}
	return r.Log, nil
}

func (r *loader) load() (err error) {
	if r.found, err = segment.List(r.Dir.Dir); err != nil {
		return err
	}
	if err := errors.Join(r.readTopicID(), r.readEpochs()); err != nil {
		return err
	}
	if !r.CleanShutdown {
		// After kill -9 the files may exist in the page cache alone.
		r.Dir.MarkUnsynced(flush.Entries | flush.ParentEntry | flush.FirstSegment)
	}
	if len(r.found.Segments) == 0 {
		r.Dir.MarkUnsynced(flush.FirstSegment)
	} else if err := r.openSegments(); err != nil {
		return err
	}
	start := r.Checkpoints[checkpoint.LogStart]
	if len(r.Segments) == 0 || r.Segments.Active().End().Offset < start {
		if err := r.startEmptyAt(start); err != nil {
			return err
		}
	}
	return r.finish()
}

// readTopicID does without a file that is damaged, or that a power cut tore
// before it was renamed: the controller supplies the id again.
func (r *loader) readTopicID() error {
	for _, name := range []string{logfile.PartitionMetadataFile, flush.PendingTopicIDFile} {
		data, err := r.Dir.Read(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		id, damage := logfile.ParsePartitionMetadata(data)
		if damage != nil {
			r.Logger.Warn(name+" is damaged: the log will take the topic id that the controller sends", "cause", damage)
			return r.Dir.Remove(name)
		}
		if r.TopicID = id; name == flush.PendingTopicIDFile {
			r.Dir.MarkUnsynced(flush.TopicID)
		}
		break
	}
	return nil
}

// openSegments trusts the segments below the recovery point, and replays the rest.
func (r *loader) openSegments() error {
	found, point := r.found.Segments, r.Checkpoints[checkpoint.RecoveryPoint]
	last := len(found) - 1
	firstUnflushed := last
	for r.Replayed && firstUnflushed > 0 && found[firstUnflushed].Base > point {
		firstUnflushed--
	}
	for i, closed := range found[:firstUnflushed] {
		if closed.Indexed() {
			r.Segments = append(r.Segments, segment.Open(r.Dir.Dir, closed, found[i+1].Base))
		} else if err := r.rebuildClosed(closed, found[i+1].Base); err != nil {
			return err
		}
	}
	if r.Replayed {
		if r.RecoveryPointLost {
			point = found[last].Base // Damage to a closed segment is then too likely to be real.
		}
		return r.replayFrom(firstUnflushed, point)
	}
	if ok, err := r.openClean(found[last]); ok || err != nil {
		return err
	}
	r.Logger.Warn("the log is not as it was closed, and is being recovered")
	r.Dir.MarkUnsynced(flush.Entries)
	r.Segments.Close()
	r.Segments, r.Producers, r.rebuiltTo, r.Replayed = nil, producer.State{}, 0, true
	return r.openSegments()
}

// openClean opens the active segment by its last few batches, if they are as a
// clean shutdown leaves them.
func (r *loader) openClean(found segment.Files) (ok bool, err error) {
	if !found.Indexed() {
		return false, nil
	}
	active := segment.Open(r.Dir.Dir, found, math.MaxInt64)
	r.Segments = append(r.Segments, active)
	if r.lastEpoch, err = active.Activate(); err == nil {
		err = active.CheckLastBatch()
	}
	if err != nil {
		return false, unlessDamage(err)
	}
	end := active.End().Offset
	if end != r.Checkpoints[checkpoint.RecoveryPoint] && !r.RecoveryPointLost {
		return false, nil
	}
	r.RecoveryPoint = end
	if len(r.found.Snapshots) == 0 && r.rebuiltTo == 0 {
		return true, nil // As in Kafka: without a snapshot, there is no producer state.
	}
	return true, r.restoreProducers(end)
}

func unlessDamage(err error) error {
	if segment.AsDamage(err) != nil {
		return nil //nolint:nilerr // The caller has a slower way, which will meet the damage again.
	}
	return err
}

func (r *loader) restoreProducers(offset int64) error {
	if offset == r.rebuiltTo && !slices.Contains(r.found.Snapshots, offset) {
		return nil
	}
	return r.withReindexing(func() (err error) {
		r.Producers, r.Dir.LatestSnapshot, err = r.producersAt(r.Segments, r.found.Snapshots, offset)
		return err
	})
}

// withReindexing runs a walk over trusted segments, rebuilding the indexes that fail it.
func (r *loader) withReindexing(walk func() error) error {
	for {
		if err := walk(); !r.Reindex(r.Segments, err) {
			return err
		}
	}
}

// rebuildClosed gives a segment below the recovery point new indexes.
func (r *loader) rebuildClosed(found segment.Files, next int64) error {
	r.Logger.Warn("rebuilding a segment's missing or damaged indexes", "segment", found.Base)
	if err := r.restoreProducers(found.Base); err != nil {
		return err
	}
	s, err := r.openUnindexed(found)
	if err != nil {
		return err
	}
	if err := r.replay(s, found, false); err != nil {
		return belowRecoveryPoint(err)
	}
	s.DropTailCache()
	r.rebuiltTo = next
	if err := r.syncSegment(s); !files.OutOfSpace(err) {
		return err
	}
	return nil // The indexes serve from memory.
}

// syncSegment makes a replayed segment durable.
func (r *loader) syncSegment(s *segment.Segment) error {
	if err := s.SealAndSync(); err != nil {
		return err
	}
	r.Dir.MarkUnsynced(flush.Entries)
	return r.Dir.SyncItems(flush.AllItems, r.Epochs.Encode)
}

// openUnindexed adds a segment that is to be replayed from its start.
func (r *loader) openUnindexed(found segment.Files) (*segment.Segment, error) {
	s, err := segment.Reset(r.Dir.Dir, found)
	r.Segments = append(r.Segments, s)
	r.Dir.MarkUnsynced(flush.Entries)
	return s, err
}

func belowRecoveryPoint(err error) error {
	if segment.AsDamage(err) == nil {
		return err
	}
	return fmt.Errorf("%w. That is in data known to have reached the disk, so it is not truncated. "+
		"Remove the partition's directory to copy it from another replica or, to drop all from the damage on, "+
		"set its offset in %s to 0", err, logfile.RecoveryPointCheckpoint)
}

// startEmptyAt gives the log one empty segment: it is new, or all that survived
// of it lies below the log start offset.
func (r *loader) startEmptyAt(start int64) error {
	if len(r.Segments) > 0 {
		r.Logger.Warn("the log ends before its start offset, and starts again there", "end", r.Segments.Active().End().Offset, "start", start)
		if err := r.Segments.RemoveNewestFirst(); err != nil {
			return err
		}
	}
	r.Segments, r.Producers, r.lastEpoch, r.RecoveryPoint = nil, producer.State{}, record.NoLeaderEpoch, start
	r.markEpochs(r.Epochs.TruncateFromEnd(0))
	if len(r.found.Snapshots) > 0 {
		if err := r.Dir.RemoveSnapshots(func(int64) bool { return true }); err != nil {
			return err
		}
	}
	s, err := r.Dir.CreateSegment(start)
	if err == nil {
		r.Segments = segment.Chain{s}
	}
	return err
}

// finish derives the log's offsets from its segments, and makes the other files agree.
func (r *loader) finish() error {
	active := r.Segments.Active()
	r.Start, r.End = max(r.Checkpoints[checkpoint.LogStart], r.Segments[0].Base()), active.End().Offset
	if point := r.Checkpoints[checkpoint.RecoveryPoint]; point > r.End {
		r.Logger.Error("the log ends before its recovery point: records that had reached the disk are gone", "end", r.End, "recovery_point", point)
	}
	r.RecoveryPoint = min(r.RecoveryPoint, r.End)
	r.markEpochs(r.Epochs.TruncateFromEnd(r.End))
	if err := r.checkEpochs(r.End); err != nil {
		return err
	}
	r.markEpochs(r.Epochs.TruncateFromStart(r.Start))
	if err := r.removeStaleSnapshots(); err != nil || !r.Replayed {
		return err
	}
	err := active.WriteIndexes()
	if err == nil && active.Base() < r.RecoveryPoint && r.Dir.LatestSnapshot < r.RecoveryPoint {
		err = r.syncSegment(active) // The next recovery may trust these indexes.
	}
	if files.OutOfSpace(err) {
		return nil // The indexes serve from memory.
	}
	return err
}

func (r *loader) removeStaleSnapshots() error {
	beyondEnd := func(offset int64) bool { return offset > r.End }
	for _, offset := range r.found.PendingSnapshots {
		if offset > r.RecoveryPoint && offset <= r.End && r.Segments[r.Segments.Index(offset)].Base() == offset {
			continue // The segment before it is still not durable.
		}
		if err := r.Dir.Remove(segment.PendingSnapshotName(offset)); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(r.found.Snapshots, beyondEnd) {
		return nil
	}
	if err := r.Dir.RemoveSnapshots(beyondEnd); err != nil {
		return err
	}
	return r.Dir.Sync()
}
