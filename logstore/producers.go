package logstore

import (
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/logstore/internal/producer"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// recallBytes is how far back to look for the batches that a snapshot left out.
const recallBytes = 16 << 20

// Producers returns the producers that the log remembers, by id.
func (l *Log) Producers() []ProducerState {
	l.writeMu.Lock()
	entries := l.producers.Entries()
	l.writeMu.Unlock()
	states := make([]ProducerState, len(entries))
	for i, e := range entries {
		states[i] = ProducerState{
			ProducerID: e.ProducerID, ProducerEpoch: e.Epoch, LastSequence: e.LastSequence,
			LastTimestamp: e.Timestamp, CoordinatorEpoch: e.CoordinatorEpoch, TxnStartOffset: e.TxnFirstOffset,
		}
	}
	return states
}

// BeginVerification says whether the coordinator must be asked before the
// producer's next transactional batch, which is so unless its transaction is
// open here. The Guard goes with that append, and fails it if a marker has
// arrived since the question.
func (l *Log) BeginVerification(producerID int64, epoch int16, sequence int32) (g VerificationGuard, needed bool, err error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if err := l.checkOpen(); err != nil {
		return VerificationGuard{}, false, err
	}
	if l.producers.InTransaction(producerID) {
		return VerificationGuard{}, false, nil
	}
	token, err := l.producers.BeginVerification(producerID, epoch, sequence, time.Now().UnixMilli(), l.store.maxProducers)
	return VerificationGuard{token}, err == nil, err
}

func (l *Log) checkProducer(h *record.Header, batch record.Batch, options AppendOptions) error {
	if h.ProducerID < 0 {
		return nil
	}
	if options.RequireGuard && h.IsTransactional && !h.IsControl && !l.producers.Verified(h.ProducerID, options.Guard.token) {
		return apierr.New(kerr.InvalidTxnState, "producer %d has no transaction that includes %s", h.ProducerID, l.partition)
	}
	event, err := producer.ParseBatch(h, batch)
	if err != nil {
		return err
	}
	return l.producers.Validate(event, options.Origin == FromClient)
}

func (l *Log) findDuplicate(h *record.Header) (earlier producer.BatchMetadata, found bool, err error) {
	if h.ProducerID < 0 {
		return earlier, false, nil
	}
	if earlier, found = l.producers.FindDuplicate(h); found {
		return earlier, true, nil
	}
	before, ok := l.producers.MayRepeatEarlierBatch(h)
	if !ok {
		return earlier, false, nil
	}
	recalled, err := l.recall(h.ProducerID, before)
	// Past damage, the answer is the one that Kafka always gives.
	if segment.AsDamage(err) != nil {
		err = nil
	}
	if err != nil {
		// A producer tries again after this. Told that it is out of order, it might send the batch as a new one.
		return earlier, false, l.reportError(err)
	}
	l.producers.AddEarlierBatches(h.ProducerID, recalled)
	earlier, found = l.producers.FindDuplicate(h)
	return earlier, found, nil
}

// recall searches the segments backwards for a producer's last few batches before an
// offset. With an error, it returns those that it had found by then.
func (l *Log) recall(producerID, before int64) (recalled []record.Header, err error) {
	budget := int64(recallBytes)
	for i := l.segments.Index(before); i >= 0 && budget > 0 && len(recalled) < producer.RetainedBatches-1; i-- {
		headers, searched, err := batchesOf(producerID, l.segments[i], before, budget)
		if err != nil {
			return recalled, err
		}
		recalled, budget = append(headers, recalled...), budget-searched
	}
	return recalled, nil
}

// batchesOf returns the headers of a producer's last few batches before an
// offset, and the number of bytes that it searched.
func batchesOf(producerID int64, s *segment.Segment, before, budget int64) (found []record.Header, searched int64, err error) {
	end, err := s.Locate(before)
	if err != nil {
		return nil, 0, err
	}
	from, err := s.Floor(segment.Boundary{Offset: before, Position: max(end.Position-budget, 0)})
	if err != nil {
		return nil, 0, err
	}
	c := s.Scan(from.Position, nil)
	defer c.Close()
	for c.Next() && c.Position < end.Position {
		if c.Header.ProducerID == producerID && !c.Header.IsControl {
			found = append(found[max(len(found)-producer.RetainedBatches, 0):], c.Header)
		}
	}
	if c.Err() != nil {
		return nil, 0, c.Err()
	}
	return found, end.Position - from.Position, nil
}

// limitProducers needs writeMu.
func (l *Log) limitProducers() {
	limit := l.store.maxProducers
	if forgotten := l.producers.Limit(limit); forgotten > 0 {
		l.logger().Warn("too many producers: the longest silent ones expire early", "limit", limit, "expired", forgotten)
	}
}

// expireProducers needs writeMu.
func (l *Log) expireProducers() {
	l.producers.Expire(time.Now().UnixMilli() - l.store.settings.Broker().ProducerIDExpiration.Milliseconds())
	l.limitProducers()
}

// writeSnapshot saves the producers under a temporary name, which the next
// flush that reaches the present end takes away. It needs writeMu.
func (l *Log) writeSnapshot() error {
	end := l.offsets.End
	if slices.Contains(l.pendingSnapshots, end) {
		return nil
	}
	name := segment.PendingSnapshotName(end)
	if err := l.dir.Write(name, logfile.AppendSnapshot(nil, l.producers.Entries())); err != nil {
		return errors.Join(err, l.dir.Remove(name))
	}
	l.pendingSnapshots = append(l.pendingSnapshots, end)
	return nil
}

// saveSnapshot is writeSnapshot for a log whose batches are all durable. It
// avoids the temporary name, which would make a gap before offset look like a loss.
func (l *Log) saveSnapshot(offset int64) error {
	name := segment.SnapshotName(offset)
	if err := l.dir.Write(name, logfile.AppendSnapshot(nil, l.producers.Entries())); err != nil {
		return err
	}
	return errors.Join(l.dir.SyncFile(name), l.dir.Sync())
}

// removeSnapshots removes the snapshots whose offsets are doomed. It needs
// layoutMu and writeMu.
func (l *Log) removeSnapshots(obsolete func(offset int64) bool) error {
	snapshots, err := segment.Snapshots(l.dir)
	if err != nil {
		return err
	}
	if obsolete(l.lastSnapshot) {
		l.lastSnapshot = -1
	}
	for _, offset := range snapshots {
		if obsolete(offset) {
			err = errors.Join(err, l.dir.Remove(segment.SnapshotName(offset)))
		}
	}
	l.pendingSnapshots = slices.DeleteFunc(l.pendingSnapshots, func(offset int64) bool {
		if !obsolete(offset) {
			return false
		}
		failure := l.dir.Remove(segment.PendingSnapshotName(offset))
		err = errors.Join(err, failure)
		return failure == nil
	})
	return err
}

// readSnapshot returns the newest sound snapshot between two offsets. It
// removes the damaged ones that it meets.
func (l *Log) readSnapshot(snapshots []int64, from, to int64) (table producer.State, at int64, found bool, err error) {
	for _, offset := range slices.Backward(snapshots) {
		if offset < from || offset > to {
			continue
		}
		name := segment.SnapshotName(offset)
		data, err := l.dir.Read(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return table, 0, false, err
		}
		entries, damage := logfile.ParseSnapshot(data)
		if damage == nil {
			return producer.Restore(entries), offset, true, nil
		}
		l.logger().Warn("a producer snapshot is damaged, and will be rebuilt from the log", "file", name, "cause", damage)
		if err := l.dir.Remove(name); err != nil {
			return table, 0, false, err
		}
	}
	return table, from, false, nil
}

// producersAt rebuilds the producers' state as it was at an offset. It also
// returns the offset of the snapshot that it began with, or -1.
func (l *Log) producersAt(segments segment.Chain, snapshots []int64, offset int64) (producer.State, int64, error) {
	oldest := offset
	if len(segments) > 0 {
		oldest = min(segments[0].Base(), offset)
	}
	table, from, found, err := l.readSnapshot(snapshots, oldest, offset)
	if err != nil {
		return table, -1, err
	}
	err = l.follow(&table, segments, from, offset, func(producer.TxnChange) {})
	if !found {
		from = -1
	}
	return table, from, err
}

// follow applies the batches between two offsets to a table.
func (l *Log) follow(table *producer.State, segments segment.Chain, from, below int64, visit func(producer.TxnChange)) error {
	limit := l.store.maxProducers
	return segments.Walk(from, below, nil, func(c *segment.Cursor) (err error) {
		var batch record.Batch
		if c.Header.IsControl {
			if batch, err = c.Batch(); err != nil {
				return err
			}
		}
		event, err := producer.ParseBatch(&c.Header, batch)
		visit(table.Apply(event))
		table.Limit(limit)
		return err
	})
}
