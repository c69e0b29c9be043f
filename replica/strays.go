package replica

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/record"
	"github.com/klamm-mq/klamm/logstore"
)

// A tailCheck finds the divergence that epochs can miss. A leader that copied a
// compacted log takes an epoch to begin at its first surviving record, and so
// vouches for whatever we hold just below that. So we fetch our uncommitted tail
// again, only to see how much of it the leader has.
type tailCheck struct {
	stage tailStage
	// sharedTo is the end of what the two logs are known to share, while comparing.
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

// judgeTail decides, by the first answer that names no divergence, whether the
// tail needs comparing. A stray record takes two elections: one for who wrote
// the next epoch, and one for the copier. That epoch lies beyond our end.
func (w *follow) judgeTail(answer *kmsg.FetchResponseTopicPartition) tailCheck {
	log := w.partition.log
	offsets := log.Offsets()
	from := max(offsets.HighWatermark, answer.LogStartOffset)
	latest, known := log.LatestEpoch()
	missedElections := !w.inISR && known && w.leaderEpoch-latest >= 2
	behind := len(answer.RecordBatches) > 0 || answer.HighWatermark > offsets.End
	if log.Config().Compact && missedElections && behind && from < offsets.End {
		return tailCheck{stage: tailComparing, sharedTo: from}
	}
	return tailCheck{stage: tailTrusted}
}

// compareTail takes the leader's batches from sharedTo on. One of our latest epoch
// has the same writer as our tail, which proves all that lies before it.
func (w *follow) compareTail(log *logstore.Log, batches []byte) error {
	end, began := log.Offsets().End, w.tail.sharedTo
	latest, _ := log.LatestEpoch()
	for rest := batches; len(rest) > 0; {
		batch, after, err := record.Next(rest)
		if err != nil || batch.CheckCRC() != nil || batch.LeaderEpoch() > w.leaderEpoch {
			break
		}
		if batch.LeaderEpoch() > latest {
			return w.dropStrays(log)
		}
		if w.tail.sharedTo = max(w.tail.sharedTo, batch.LastOffset()+1); w.tail.sharedTo >= end {
			w.tail.stage = tailTrusted
			return nil
		}
		rest = after
	}
	if len(batches) > 0 && w.tail.sharedTo == began {
		return errors.New("the leader sent no sound batch to compare our log with")
	}
	return nil
}

// dropStrays cuts what the leader lacks. Each such record was either never
// committed, or has been compacted away in favour of a later one. Tombstones and
// markers are the exception, as they expire without a successor, so they stay.
func (w *follow) dropStrays(log *logstore.Log) error {
	cut, err := pastLastVerdict(log, w.tail.sharedTo)
	if err != nil {
		return err
	}
	if p, end := w.partition, log.Offsets().End; cut < end {
		if err := log.TruncateTo(cut); err != nil {
			return err
		}
		p.m.log.Info("dropped records that the leader has compacted away or never had",
			"partition", p.id, "leader", p.leader, "from_offset", cut, "to_offset", end)
		p.announce(roleChanged)
	}
	w.tail.stage = tailTrusted
	return nil
}

// pastLastVerdict returns the end of the last batch that holds a tombstone or a
// transaction's marker, or from if there is none after it.
func pastLastVerdict(log *logstore.Log, from int64) (int64, error) {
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
			if next = batch.LastOffset() + 1; holdsVerdict(batch) {
				past = next
			}
		}
	}
}

// holdsVerdict errs on the side of keeping a batch that cannot be read.
func holdsVerdict(batch record.Batch) bool {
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
