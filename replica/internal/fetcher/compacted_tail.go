package fetcher

import (
	"errors"
	"fmt"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica/internal/fetchsession"
)

// A tailCheck finds the divergence that leader epochs can miss. A leader that
// replicated a compacted log takes each epoch to start at its first surviving
// record, so it reports no diverging epoch for whatever we hold just below that.
// We therefore fetch our uncommitted tail again, only to see how much of it the
// leader has. A replica that starts the epoch in the ISR needs no check.
type tailCheck struct {
	stage tailStage
	// matchedTo is the offset up to which the two logs are known to match.
	matchedTo int64
}

type tailStage int8

const (
	tailUnchecked tailStage = iota
	tailComparing
	tailTrusted
)

// abort gives up a comparison whose bounds may no longer hold.
func (c *tailCheck) abort() {
	if c.stage == tailComparing {
		c.stage = tailUnchecked
	}
}

// checkTail decides, from a response with no diverging epoch, whether the tail
// must be compared. Undetected divergence takes two elections: one of the broker
// that wrote the next epoch, and one of the broker that replicated it.
func (p *Partition) checkTail(data *partitionData) tailStage {
	end := p.log.Offsets().End
	latest, known := p.log.LatestEpoch()
	if !known || p.leaderEpoch-latest < 2 || p.tail.matchedTo >= end || !p.log.Config().Compact {
		return tailTrusted
	}
	switch next, _, err := record.Next(data.RecordBatches); {
	case err != nil && data.HighWatermark <= end:
		return tailUnchecked // We may be caught up, or a limit may have emptied the response.
	case err == nil && next.LeaderEpoch() <= latest:
		return tailTrusted // The leader that wrote our tail also wrote what follows it.
	case err == nil && next.LeaderEpoch() == p.leaderEpoch && next.BaseOffset() == end:
		return tailTrusted // We were caught up when the leader was elected.
	}
	return tailComparing
}

// compareTail takes the leader's batches from matchedTo on. One whose epoch is
// not later than our latest proves that the logs match up to its end.
func (p *Partition) compareTail(batches []byte) error {
	end := p.log.Offsets().End
	latest, _ := p.log.LatestEpoch()
	for rest := batches; len(rest) > 0; {
		batch, after, err := record.Next(rest)
		if errors.Is(err, record.ErrTruncated) && len(rest) < len(batches) {
			break // Kafka cuts a response off at the byte limit.
		}
		if err == nil {
			err = batch.CheckCRC()
		}
		switch {
		case err != nil:
			return err
		case batch.LeaderEpoch() > p.leaderEpoch || batch.LastOffset() < p.tail.matchedTo:
			return fmt.Errorf("the leader sent offset %d of epoch %d; expected an offset of at least %d and an epoch of at most %d",
				batch.LastOffset(), batch.LeaderEpoch(), p.tail.matchedTo, p.leaderEpoch)
		case batch.LeaderEpoch() > latest:
			return p.truncateUnmatchedTail()
		case batch.LastOffset()+1 >= end:
			p.tail.stage = tailTrusted
			return nil
		}
		p.tail.matchedTo, rest = batch.LastOffset()+1, after
	}
	return nil
}

// truncateUnmatchedTail removes what the leader lacks. Each such record was either
// never committed, or has been compacted away in favour of a later one. Tombstones
// and transaction markers stay, because they expire with nothing to replace them.
func (p *Partition) truncateUnmatchedTail() error {
	offset, err := pastTombstonesAndMarkers(p.log, max(p.tail.matchedTo, p.log.Offsets().Start))
	if err != nil {
		return err
	}
	if end := p.log.Offsets().End; offset < end {
		if err := p.log.TruncateTo(offset); err != nil {
			return err
		}
		p.fetcher.m.Logger.Info("dropped records that the leader has compacted away or never had",
			"partition", p.id, "leader", p.fetcher.leader, "from_offset", offset, "to_offset", end)
		p.replica.Notify(fetchsession.StateChanged)
	}
	p.tail.stage = tailTrusted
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
