package logstore

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/producer"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// replayFrom checks the segments from the i-th on, and ends the log at the first
// damage. Below the trusted offset, only a torn tail may be cut.
func (r *loader) replayFrom(i int, trusted int64) error {
	r.recoveryPoint = r.marks[recoveryPoints]
	s, err := r.resume(r.Segments[i])
	for ; err == nil; i++ {
		err = r.replay(s, r.Segments[i], true)
		if damage := segment.AsDamage(err); damage != nil {
			if s.End().Offset < trusted {
				r.logDir.Load().noteProgress(r.partition, trusted) // So that the next start judges alike.
				if err := r.saveTornTail(i, damage); err != nil {
					return err
				}
			}
			return r.cutTail(i, damage.Error())
		}
		if err != nil || i == len(r.Segments)-1 {
			break
		}
		next := r.Segments[i+1]
		if end := s.End().Offset; end > next.Base {
			return &segment.Damage{File: logfile.SegmentName(next.Base, logfile.Log), Cause: fmt.Sprintf("the segment before it reaches offset %d", end)}
		} else if end >= trusted && r.isLoss(end, next.Base) {
			return r.endAtGap(i, end, next.Base)
		}
		if err = r.keepProgress(s, next.Base); err == nil {
			s, err = r.reset(next)
		}
	}
	return err
}

// resume opens the first segment to replay: after the newest snapshot below the
// recovery point, whose indexes were synced with it, or else from its start.
func (r *loader) resume(found segment.Files) (*segment.Segment, error) {
	if found.Indexed() {
		producers, offset, ok, err := r.readSnapshot(r.Snapshots, found.Base+1, r.recoveryPoint)
		if err != nil {
			return nil, err
		}
		if ok {
			s := segment.Open(r.dir, found, math.MaxInt64)
			r.segments = append(r.segments, s)
			r.lastEpoch, err = s.Rewind(offset)
			if err == nil && s.Size() == found.LogSize {
				err = s.CheckLastBatch()
			}
			if err == nil && s.End().Offset == offset {
				r.producers, r.lastSnapshot = producers, offset
				return s, nil
			}
			if unlessDamage(err) != nil {
				return nil, err
			}
			r.lastEpoch = record.NoLeaderEpoch
			r.closeFrom(len(r.segments) - 1)
		}
	}
	if err := r.restoreProducers(found.Base); err != nil {
		return nil, err
	}
	return r.reset(found)
}

const replayBufferSize = 256 << 10

var replayBuffers = sync.Pool{New: func() any { return new([replayBufferSize]byte) }}

// replay takes in the rest of a segment's file.
func (r *loader) replay(s *segment.Segment, found segment.Files, observeEpochs bool) error {
	buffer := replayBuffers.Get().(*[replayBufferSize]byte)
	defer replayBuffers.Put(buffer)
	limit, unreported := r.store.maxProducers, 0
	defer func() { r.store.recoveredBytes.Add(int64(unreported)) }()
	return s.Replay(found.LogSize, indexing(r.settings.Load()), buffer[:], func(h *record.Header, batch record.Batch) error {
		event, err := producer.ParseBatch(h, batch)
		if err != nil {
			return err
		}
		if outcome := r.producers.Apply(event); outcome.Aborted {
			s.AddAborted(outcome.Txn)
		}
		r.producers.Limit(limit)
		if observeEpochs {
			r.observeEpoch(h)
		}
		if unreported += h.Size; unreported < replayBufferSize {
			return nil
		}
		r.store.recoveredBytes.Add(int64(unreported))
		unreported = 0
		return r.ctx.Err()
	})
}

// keepProgress makes a replayed segment durable, so that a recovery that is
// interrupted goes on after it.
func (r *loader) keepProgress(s *segment.Segment, next int64) error {
	s.DropTailCache()
	if err := errors.Join(r.ctx.Err(), r.checkEpochs(next)); err != nil {
		return err
	}
	err := r.persist(s)
	if err == nil {
		err = r.keepSnapshot(next)
	}
	if r.stalled = r.stalled || files.OutOfSpace(err); err != nil && !files.OutOfSpace(err) {
		return err
	}
	if !r.stalled {
		r.recoveryPoint, r.lastSnapshot = max(r.recoveryPoint, next), next
		r.logDir.Load().noteProgress(r.partition, r.recoveryPoint)
	}
	return nil
}

// keepSnapshot prefers a sound snapshot that is there already, since it may know
// more than a compacted segment can tell.
func (r *loader) keepSnapshot(offset int64) error {
	producers, _, found, err := r.readSnapshot(r.Snapshots, offset, offset)
	if err != nil {
		return err
	}
	if !found {
		return r.saveSnapshot(offset)
	}
	r.producers = producers
	return r.dir.SyncFile(segment.SnapshotName(offset))
}

// saveTornTail allows damage in trusted data to be cut if no sound batch would go
// with it. It first copies the bytes to a file that no broker reads.
func (r *loader) saveTornTail(i int, damage *segment.Damage) error {
	if i < len(r.Segments)-1 {
		return r.belowRecoveryPoint(damage)
	}
	s := r.segments.Active()
	tail, torn, err := s.TornTail(r.Segments[i].LogSize)
	if err != nil {
		return err
	}
	if !torn {
		return r.belowRecoveryPoint(damage)
	}
	name := cutName(damage.File)
	if err := r.dir.ReplaceAndSync(name, tail); err != nil {
		return err
	}
	r.logger().Error("the log's tail is torn although it had reached the disk: its bytes are kept in a file", "file", r.dir.Path(name), "cause", damage)
	return nil
}

// cutTail ends the log after the last sound batch of the i-th segment.
func (r *loader) cutTail(i int, cause string) error {
	s := r.segments.Active()
	lost := r.Segments[i].LogSize - s.Size()
	var later segment.Chain
	for _, found := range r.Segments[i+1:] {
		lost += found.LogSize
		later = append(later, segment.Open(r.dir, found, found.Base))
	}
	r.logger().Warn("cutting the log's tail, which was not completely written",
		"file", r.dir.Path(logfile.SegmentName(s.Base(), logfile.Log)), "position", s.Size(), "end_offset", s.End().Offset,
		"removed_bytes", lost, "removed_segments", len(later), "cause", cause)
	if err := r.removeNewestFirst(later); err != nil {
		return err
	}
	if err := s.TruncateFile(); err != nil {
		return err
	}
	return s.SyncBatches()
}
