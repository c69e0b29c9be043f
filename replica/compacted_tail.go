package replica

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/logstore"
)

// A tailCheck finds the divergence that epochs can miss. A leader that copied a
// compacted log takes an epoch to begin at its first surviving record, and so
// vouches for whatever we hold just below that. So we fetch our uncommitted tail
// again, only to see how much of it the leader has.
type tailCheck struct {
	stage tailStage
	// sharedTo is the end of what the two logs are known to share.
	sharedTo int64
}

type tailStage int8

const (
	tailUnchecked tailStage = iota
	tailComparing
	tailTrusted
)

// interrupt gives up a comparison whose bounds may no longer hold.
func (c *tailCheck) interrupt() {
	if c.stage == tailComparing {
		c.stage = tailUnchecked
	}
}

// judgeTail decides, by an answer that names no divergence, whether the tail needs
// comparing. A stray record takes two elections: one for who wrote the next
// epoch, and one for the copier. A replica that compares is never in the ISR.
func (w *follow) judgeTail(answer *kmsg.FetchResponseTopicPartition) tailStage {
	log := w.partition.log
	end := log.Offsets().End
	latest, known := log.LatestEpoch()
	if !known || w.leaderEpoch-latest < 2 || w.tail.sharedTo >= end || !log.Config().Compact {
		return tailTrusted
	}
	switch next, _, err := record.Next(answer.RecordBatches); {
	case err != nil && answer.HighWatermark <= end:
		return tailUnchecked // We may be level, or a limit may have emptied the answer.
	case err == nil && next.LeaderEpoch() <= latest:
		return tailTrusted // The writer of our tail went on from it.
	case err == nil && next.LeaderEpoch() == w.leaderEpoch && next.BaseOffset() == end:
		return tailTrusted // We were level when the leader was elected.
	}
	return tailComparing
}

// compareTail takes the leader's batches from sharedTo on. Those that are not of
// a later epoch than ours prove all that lies before them.
func (w *follow) compareTail(log *logstore.Log, batches []byte) error {
	end := log.Offsets().End
	latest, _ := log.LatestEpoch()
	for rest := batches; len(rest) > 0; {
		batch, after, err := record.Next(rest)
		if errors.Is(err, record.ErrTruncated) && len(rest) < len(batches) {
			break // Kafka ends an answer at the byte limit.
		}
		if err == nil {
			err = batch.CheckCRC()
		}
		switch {
		case err != nil:
			return err
		case batch.LeaderEpoch() > w.leaderEpoch || batch.LastOffset() < w.tail.sharedTo:
			return fmt.Errorf("the leader sent offset %d of epoch %d, where %d or more is due, of epoch %d at most",
				batch.LastOffset(), batch.LeaderEpoch(), w.tail.sharedTo, w.leaderEpoch)
		case batch.LeaderEpoch() > latest:
			return w.dropStrays(log)
		case batch.LastOffset()+1 >= end:
			w.tail.stage = tailTrusted
			return nil
		}
		w.tail.sharedTo, rest = batch.LastOffset()+1, after
	}
	return nil
}

// dropStrays cuts what the leader lacks. Each such record was either never
// committed, or has been compacted away in favour of a later one. Tombstones and
// markers are the exception, as they expire without a successor, so they stay.
func (w *follow) dropStrays(log *logstore.Log) error {
	cut, err := pastTombstonesAndMarkers(log, max(w.tail.sharedTo, log.Offsets().Start))
	if err != nil {
		return err
	}
	if p, end := w.partition, log.Offsets().End; cut < end {
		if err := log.TruncateTo(cut); err != nil {
			return err
		}
		p.m.log.Info("dropped records that the leader has compacted away or never had",
			"partition", p.id, "leader", p.role.Leader, "from_offset", cut, "to_offset", end)
		p.notify(roleChanged)
	}
	w.tail.stage = tailTrusted
	return nil
}

// pastTombstonesAndMarkers returns the end of the last batch that holds one, or
// from if there is none after it.
func pastTombstonesAndMarkers(log *logstore.Log, from int64) (int64, error) {
	const readBytes = 1 << 20
	var batches []byte
	for past, next := from, from; ; {
		slice, err := log.Read(logstore.ReadOptions{Offset: next, MaxBytes: readBytes, AtLeastOne: true})
		if err != nil {
			return 0, err
		}
		batches, err = slice.AppendTo(batches[:0])
		slice.Release()
		if err != nil || len(batches) == 0 {
			return past, err
		}
		for rest := batches; len(rest) > 0; {
			var batch record.Batch
			if batch, rest, err = record.Next(rest); err != nil {
				return 0, err
			}
			if next = batch.LastOffset() + 1; holdsTombstoneOrMarker(batch) {
				past = next
			}
		}
	}
}

// holdsTombstoneOrMarker errs on the side of keeping a batch that cannot be read.
func holdsTombstoneOrMarker(batch record.Batch) bool {
	if batch.IsControl() {
		return true
	}
	for r, err := range batch.Records() {
		if err != nil || r.Value == nil {
			return true
		}
	}
	return false
}
