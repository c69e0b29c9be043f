package logstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/logstore/internal/epoch"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/producer"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// history is what a directory knows of a log before it is opened.
type history struct {
	marks     marks
	clean     bool // the directory was closed in good order
	pointLost bool // the log's recovery point is unknown, rather than zero
}

// loader opens one log, which no one else can see yet.
type loader struct {
	*Log
	ctx context.Context
	history
	segment.Listing
	// lastEpoch is that of the last batch before the part that was replayed.
	lastEpoch  int32
	epochsLost bool
	// epochsBlank means that leader-epoch-checkpoint has no bytes.
	epochsBlank bool
	// altered means that the log was changed after a clean shutdown.
	altered bool
	// replayedTo is the offset up to which rebuildClosed has brought the producers.
	replayedTo int64
	// stalled keeps the recovery point below a segment whose indexes found no room.
	stalled bool
}

// loadLog opens a partition's directory, which may be empty.
func (d *logDir) loadLog(ctx context.Context, partition TopicPartition, past history) (*Log, error) {
	l := &Log{
		store: d.store, partition: partition, dir: d.store.cache.Dir(d.files.Path(partition.String())),
		lastSnapshot: -1, ceiling: noCeiling, jitter: rand.Float64(),
	}
	l.logDir.Store(d)
	l.settings.Store(d.store.settings.Topic(partition.Topic))
	r := loader{Log: l, ctx: ctx, history: past, lastEpoch: record.NoLeaderEpoch}
	if err := r.load(); err != nil {
		l.closeFiles()
		return nil, err
	}
	return l, nil
}

func (r *loader) load() (err error) {
	if r.Listing, err = segment.List(r.dir); err != nil {
		return err
	}
	if err := errors.Join(r.readTopicID(), r.readEpochs()); err != nil {
		return err
	}
	r.rooted.Store(r.clean && len(r.Segments) > 0)
	if !r.clean {
		// After kill -9 the files may exist in the page cache alone.
		r.unsynced |= partNames | partDirectory
	}
	if len(r.Segments) > 0 {
		if err := r.openSegments(); err != nil {
			return err
		}
	}
	start := r.marks[startOffsets]
	if len(r.segments) == 0 || r.segments.Active().End().Offset < start {
		if err := r.startAfresh(start); err != nil {
			return err
		}
	}
	return r.finish()
}

// readTopicID does without a file that is damaged, or that a power cut has torn
// before it had its name: the controller supplies the id again.
func (r *loader) readTopicID() error {
	for _, name := range []string{logfile.PartitionMetadataFile, pendingTopicIDFile} {
		data, err := r.dir.Read(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		id, damage := logfile.ParsePartitionMetadata(data)
		if damage != nil {
			r.logger().Warn(name+" is damaged: the log will take the topic id that the controller sends", "cause", damage)
			return r.dir.Remove(name)
		}
		if r.topicID = id; name == pendingTopicIDFile {
			r.unsynced |= partTopicID
			r.owe(choreFiles)
		}
		break
	}
	return nil
}

func (r *loader) readEpochs() error {
	data, err := r.dir.Read(logfile.LeaderEpochCheckpoint)
	if errors.Is(err, fs.ErrNotExist) {
		r.unsynced |= partNames
		err = r.dir.Write(logfile.LeaderEpochCheckpoint, nil)
	}
	if err != nil {
		return err
	}
	r.epochsBlank = len(data) == 0
	var damage error
	r.epochs, damage = epoch.Parse(data)
	r.epochsLost = damage != nil
	return nil
}

// openSegments trusts the segments below the recovery point, and replays the rest.
func (r *loader) openSegments() error {
	last := len(r.Segments) - 1
	point := r.marks[recoveryPoints]
	if r.pointLost {
		point = r.Segments[last].Base // Damage to a closed segment is then too likely to be real.
	}
	firstDoubtful := last
	if !r.clean {
		firstDoubtful = r.segmentAt(r.marks[recoveryPoints])
	}
	for i, found := range r.Segments[:firstDoubtful] {
		if found.Indexed() {
			r.segments = append(r.segments, segment.Open(r.dir, found, r.Segments[i+1].Base))
		} else if err := r.rebuildClosed(found, r.Segments[i+1].Base); err != nil {
			return err
		}
	}
	if r.clean {
		if ok, err := r.openClean(r.Segments[last]); ok || err != nil {
			return err
		}
		r.logger().Warn("the log is not as it was closed, and is being recovered")
		r.clean, r.altered = false, true
		r.unsynced |= partNames
		r.closeFrom(0)
		r.producers, r.replayedTo = producer.State{}, 0
		return r.openSegments()
	}
	return r.replayFrom(firstDoubtful, point)
}

func (r *loader) segmentAt(offset int64) int {
	after := slices.IndexFunc(r.Segments, func(found segment.Files) bool { return found.Base > offset })
	if after < 0 {
		after = len(r.Segments)
	}
	return max(after-1, 0)
}

func (r *loader) closeFrom(i int) {
	for _, s := range r.segments[i:] {
		s.Close()
	}
	r.segments = r.segments[:i]
}

// openClean opens the active segment by its last few batches, if they are as a
// clean shutdown leaves them.
func (r *loader) openClean(found segment.Files) (ok bool, err error) {
	if !found.Indexed() {
		return false, nil
	}
	active := segment.Open(r.dir, found, math.MaxInt64)
	r.segments = append(r.segments, active)
	if r.lastEpoch, err = active.Activate(); err == nil {
		err = active.CheckLastBatch()
	}
	if err != nil {
		return false, unlessDamage(err)
	}
	end := active.End().Offset
	if end != r.marks[recoveryPoints] && !r.pointLost {
		return false, nil
	}
	r.recoveryPoint = end
	if len(r.Snapshots) == 0 && r.replayedTo == 0 {
		return true, nil // As in Kafka: there was nothing to remember.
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
	if offset == r.replayedTo && !slices.Contains(r.Snapshots, offset) {
		return nil
	}
	return r.repairing(func() (err error) {
		r.producers, r.lastSnapshot, err = r.producersAt(r.segments, r.Snapshots, offset)
		return err
	})
}

// repairing runs a walk over trusted segments, rebuilding the indexes that fail it.
func (r *loader) repairing(walk func() error) error {
	for {
		err := walk()
		if damage := segment.AsDamage(err); damage == nil || !r.reindex(damage) {
			return err
		}
	}
}

// rebuildClosed gives a segment below the recovery point new indexes.
func (r *loader) rebuildClosed(found segment.Files, next int64) error {
	r.logger().Warn("rebuilding a segment's missing or damaged indexes", "segment", found.Base)
	if err := r.restoreProducers(found.Base); err != nil {
		return err
	}
	s, err := r.reset(found)
	if err != nil {
		return err
	}
	if err := r.replay(s, found, false); err != nil {
		return r.belowRecoveryPoint(err)
	}
	s.DropTailCache()
	r.replayedTo = next
	if err := r.persist(s); !files.OutOfSpace(err) {
		return err
	}
	return nil // The indexes serve from memory.
}

// persist makes a replayed segment durable.
func (r *loader) persist(s *segment.Segment) error {
	if err := s.SealAndSync(); err != nil {
		return err
	}
	r.unsynced |= partNames
	return r.syncParts(allParts)
}

func (r *loader) reset(found segment.Files) (*segment.Segment, error) {
	s, err := segment.Reset(r.dir, found)
	r.segments = append(r.segments, s)
	r.unsynced |= partNames
	return s, err
}

func (r *loader) belowRecoveryPoint(err error) error {
	if segment.AsDamage(err) == nil {
		return err
	}
	return fmt.Errorf("%w. That is in data known to have reached the disk, so it is not cut away. "+
		"Remove the partition's directory to copy it from another replica or, to drop all from the damage on, "+
		"set its offset in %s to 0", err, logfile.RecoveryPointCheckpoint)
}

// startAfresh gives the log one empty segment: it is new, or all that survived
// of it had been deleted.
func (r *loader) startAfresh(start int64) error {
	if len(r.segments) > 0 {
		r.logger().Warn("the log ends before its start offset, and starts again there", "end", r.segments.Active().End().Offset, "start", start)
		if err := r.removeNewestFirst(r.segments); err != nil {
			return err
		}
	}
	r.segments, r.producers, r.lastEpoch, r.recoveryPoint = nil, producer.State{}, record.NoLeaderEpoch, start
	r.changeEpochs(r.epochs.TruncateFromEnd(0))
	if len(r.Snapshots) > 0 {
		if err := r.removeSnapshots(func(int64) bool { return true }); err != nil {
			return err
		}
	}
	return r.addSegment(start)
}

// finish derives the log's offsets from its segments, and tidies up.
func (r *loader) finish() error {
	active := r.segments.Active()
	end := active.End().Offset
	if point := r.marks[recoveryPoints]; point > end {
		r.logger().Error("the log ends before its recovery point: records that had reached the disk are gone", "end", end, "recovery_point", point)
	}
	r.offsets = Offsets{Start: max(r.marks[startOffsets], r.segments[0].Base()), Ackable: end, End: end}
	r.recoveryPoint = min(r.recoveryPoint, end)
	r.synced = r.recoveryPoint
	if r.marks[cleanedOffsets] <= end {
		r.firstDirty = r.marks[cleanedOffsets]
	}
	r.expireProducers()
	r.unstableTxns = r.producers.UnstableTxns()
	r.setHighWatermark(r.marks[highWatermarks])
	r.changeEpochs(r.epochs.TruncateFromEnd(end))
	if err := r.checkEpochs(end); err != nil {
		return err
	}
	r.changeEpochs(r.epochs.TruncateFromStart(r.offsets.Start))
	if err := r.removeStaleSnapshots(end); err != nil {
		return err
	}
	if r.clean {
		return nil
	}
	return r.settle(active)
}

func (r *loader) removeStaleSnapshots(end int64) error {
	for _, offset := range r.PendingSnapshots {
		if offset > r.recoveryPoint && offset <= end && r.segments[r.segments.Index(offset)].Base() == offset {
			continue // The segment before it is still not durable.
		}
		if err := r.dir.Remove(segment.PendingSnapshotName(offset)); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(r.Snapshots, func(offset int64) bool { return offset > end }) {
		return nil
	}
	if err := r.removeSnapshots(func(offset int64) bool { return offset > end }); err != nil {
		return err
	}
	return r.dir.Sync()
}

// settle writes what recovery has rebuilt, and has it flushed: at once if
// something relies on that, and otherwise in the background.
func (r *loader) settle(active *segment.Segment) error {
	end := r.offsets.End
	err := active.WriteIndexes()
	if err == nil && active.Base() < r.recoveryPoint && r.lastSnapshot < r.recoveryPoint {
		err = r.persist(active) // The next recovery may trust these indexes.
	}
	if err != nil && !files.OutOfSpace(err) {
		return err
	}
	if end-r.synced >= r.settings.Load().FlushMessages {
		if err := r.syncBatches(); err != nil {
			return err
		}
	}
	if end > r.segments[0].Base() {
		r.owe(choreRecovered)
	}
	return nil
}
