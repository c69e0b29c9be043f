package recovery

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/logstore/internal/checkpoint"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/producer"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// replayFrom checks the segments from the i-th on, and ends the log at the first
// damage. Below the trusted offset, only a torn tail may be truncated.
func (r *loader) replayFrom(i int, trusted int64) error {
	r.RecoveryPoint = r.Checkpoints[checkpoint.RecoveryPoint]
	found := r.found.Segments
	s, err := r.resume(found[i])
	for ; err == nil; i++ {
		err = r.replay(s, found[i], true)
		if damage := segment.AsDamage(err); damage != nil {
			if s.End().Offset < trusted {
				r.SaveProgress(trusted) // So that the next start decides alike.
				if err := r.saveTornTail(i, damage); err != nil {
					return err
				}
			}
			return r.truncateTail(i, damage.Error())
		}
		if err != nil || i == len(found)-1 {
			break
		}
		next := found[i+1]
		if end := s.End().Offset; end > next.Base {
			return &segment.Damage{File: logfile.SegmentName(next.Base, logfile.Log), Cause: fmt.Sprintf("the segment before it reaches offset %d", end)}
		} else if end >= trusted && r.isLoss(end, next.Base) {
			return r.endAtGap(i, end, next.Base)
		}
		if err = r.advanceRecoveryPoint(s, next.Base); err == nil {
			s, err = r.openUnindexed(next)
		}
	}
	return err
}

// resume opens the first segment to replay: after the newest snapshot below the
// recovery point, whose indexes were synced with it, or else from its start.
func (r *loader) resume(found segment.Files) (*segment.Segment, error) {
	if found.Indexed() {
		producers, offset, err := r.readSnapshot(r.found.Snapshots, found.Base+1, r.RecoveryPoint)
		if err != nil {
			return nil, err
		}
		if offset >= 0 {
			s := segment.Open(r.Dir.Dir, found, math.MaxInt64)
			r.lastEpoch, err = s.Rewind(offset)
			if err == nil && s.Size() == found.LogSize {
				err = s.CheckLastBatch()
			}
			if err == nil && s.End().Offset == offset {
				r.Segments, r.Producers, r.Dir.LatestSnapshot = append(r.Segments, s), producers, offset
				return s, nil
			}
			s.Close()
			if unlessDamage(err) != nil {
				return nil, err
			}
			r.lastEpoch = record.NoLeaderEpoch
		}
	}
	if err := r.restoreProducers(found.Base); err != nil {
		return nil, err
	}
	return r.openUnindexed(found)
}

const replayBufferSize = 256 << 10

var replayBuffers = sync.Pool{New: func() any { return new([replayBufferSize]byte) }}

// replay checks and indexes the rest of a segment's file.
func (r *loader) replay(s *segment.Segment, found segment.Files, observeEpochs bool) error {
	buffer := replayBuffers.Get().(*[replayBufferSize]byte)
	defer replayBuffers.Put(buffer)
	unreported := 0
	defer func() { r.CheckedBytes.Add(int64(unreported)) }()
	return s.Replay(found.LogSize, r.Settings, buffer[:], func(h *record.Header, batch record.Batch) error {
		parsed, err := producer.ParseBatch(h, batch)
		if err != nil {
			return err
		}
		if change := r.Producers.Apply(parsed); change.Aborted {
			s.AddAborted(change.Txn)
		}
		r.Producers.Limit(r.MaxProducers)
		if observeEpochs {
			r.observeEpoch(h)
		}
		if unreported += h.Size; unreported < replayBufferSize {
			return nil
		}
		r.CheckedBytes.Add(int64(unreported))
		unreported = 0
		return r.ctx.Err()
	})
}

// advanceRecoveryPoint makes a replayed segment durable, so that an interrupted
// recovery goes on after it.
func (r *loader) advanceRecoveryPoint(s *segment.Segment, next int64) error {
	s.DropTailCache()
	if err := errors.Join(r.ctx.Err(), r.checkEpochs(next)); err != nil {
		return err
	}
	err := r.syncSegment(s)
	if err == nil {
		err = r.syncSnapshot(next)
	}
	switch {
	case files.OutOfSpace(err):
		r.outOfSpace = true
	case err != nil:
		return err
	case !r.outOfSpace:
		r.RecoveryPoint, r.Dir.LatestSnapshot = max(r.RecoveryPoint, next), next
		r.SaveProgress(r.RecoveryPoint)
	}
	return nil
}

// syncSnapshot prefers a valid snapshot that is there already, since it may know
// more than a compacted segment can tell.
func (r *loader) syncSnapshot(offset int64) error {
	producers, at, err := r.readSnapshot(r.found.Snapshots, offset, offset)
	if err != nil {
		return err
	}
	if at < 0 {
		return r.Dir.SaveSnapshot(offset, &r.Producers)
	}
	r.Producers = producers
	return r.Dir.SyncFile(segment.SnapshotName(offset))
}

// saveTornTail allows damage in trusted data to be truncated if no valid batch
// would go with it. It first copies the bytes to a file that no broker reads.
func (r *loader) saveTornTail(i int, damage *segment.Damage) error {
	if i < len(r.found.Segments)-1 {
		return belowRecoveryPoint(damage)
	}
	tail, torn, err := r.Segments.Active().TornTail(r.found.Segments[i].LogSize)
	if err != nil {
		return err
	}
	if !torn {
		return belowRecoveryPoint(damage)
	}
	name := CutName(damage.File)
	if err := r.Dir.ReplaceAndSync(name, tail); err != nil {
		return err
	}
	r.Logger.Error("the log's tail is torn although it had reached the disk: its bytes are kept in a file", "file", r.Dir.Path(name), "cause", damage)
	return nil
}

// truncateTail ends the log after the last valid batch of the i-th segment.
func (r *loader) truncateTail(i int, cause string) error {
	s := r.Segments.Active()
	lost := r.found.Segments[i].LogSize - s.Size()
	var later segment.Chain
	for _, found := range r.found.Segments[i+1:] {
		lost += found.LogSize
		later = append(later, segment.Open(r.Dir.Dir, found, found.Base))
	}
	r.Logger.Warn("cutting the log's tail, which was not completely written",
		"file", r.Dir.Path(logfile.SegmentName(s.Base(), logfile.Log)), "position", s.Size(), "end_offset", s.End().Offset,
		"removed_bytes", lost, "removed_segments", len(later), "cause", cause)
	if err := later.RemoveNewestFirst(); err != nil {
		return err
	}
	if err := s.TruncateFile(); err != nil {
		return err
	}
	return s.SyncBatches()
}
