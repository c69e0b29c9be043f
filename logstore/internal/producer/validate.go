package producer

import (
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record"
)

// FindDuplicate finds the batch that h repeats.
func (t *State) FindDuplicate(h *record.Header) (BatchMetadata, bool) {
	s := t.producers[h.ProducerID]
	if s == nil || s.epoch != h.ProducerEpoch {
		return BatchMetadata{}, false
	}
	incoming := metadataOf(h)
	for _, w := range s.batches[:s.count] {
		if w.LastSequence == incoming.LastSequence && w.OffsetDelta == incoming.OffsetDelta {
			return w, true
		}
	}
	return BatchMetadata{}, false
}

// MayRepeatEarlierBatch reports whether h may repeat a batch that a snapshot left out, and
// the offset before which to look for it. Recall takes what was found.
func (t *State) MayRepeatEarlierBatch(h *record.Header) (before int64, ok bool) {
	s := t.producers[h.ProducerID]
	if s == nil || !s.fromSnapshot || s.count == RetainedBatches || s.epoch != h.ProducerEpoch || h.BaseSequence > s.lastSequence() {
		return 0, false
	}
	return s.batches[s.count-1].BaseOffset(), true
}

// AddEarlierBatches offers a producer's earlier batches, in the log's order, and reports
// whether there is room for still earlier ones.
func (t *State) AddEarlierBatches(producerID int64, earlier []record.Header) bool {
	s := t.producers[producerID]
	s.fromSnapshot = false
	for _, h := range slices.Backward(earlier) {
		if s.count < RetainedBatches && h.ProducerEpoch == s.epoch {
			s.batches[s.count] = metadataOf(&h)
			s.count++
		}
	}
	return s.count < RetainedBatches
}

// Validate says why a leader must refuse a batch that is no duplicate.
func (t *State) Validate(e Batch, checkSequence bool) error {
	if e.ProducerID < 0 || e.IsControl && !e.EndsTxn {
		return nil
	}
	s := t.producers[e.ProducerID]
	if s != nil && e.ProducerEpoch < s.epoch {
		return apierr.New(kerr.InvalidProducerEpoch, "producer %d wrote with epoch %d, but has reached epoch %d", e.ProducerID, e.ProducerEpoch, s.epoch)
	}
	if e.EndsTxn {
		if s != nil && e.Marker.CoordinatorEpoch < s.coordinatorEpoch {
			return apierr.New(kerr.TransactionCoordinatorFenced, "a marker for producer %d comes from coordinator epoch %d, but epoch %d has written one",
				e.ProducerID, e.Marker.CoordinatorEpoch, s.coordinatorEpoch)
		}
		return nil
	}
	if checkSequence {
		if expected, ok := t.checkSequence(s, e.Header); !ok {
			return apierr.New(kerr.OutOfOrderSequenceNumber, "producer %d sent sequence %d in epoch %d, where %d is due", e.ProducerID, e.BaseSequence, e.ProducerEpoch, expected)
		}
	}
	if s != nil && s.txnStart != none && !e.IsTransactional {
		return apierr.New(kerr.InvalidTxnState, "producer %d wrote outside the transaction that it has open since offset %d", e.ProducerID, s.txnStart)
	}
	return nil
}

func (t *State) checkSequence(s *entry, h *record.Header) (expected int32, ok bool) {
	// An earlier batch that is still being verified must not be overtaken.
	if v, waiting := t.verifications[h.ProducerID]; waiting && h.BaseSequence > v.lowestSequence {
		return v.lowestSequence, false
	}
	switch {
	case s == nil || s.epoch == record.NoProducerEpoch:
		return 0, true // Its earlier batches may have expired.
	case s.epoch == h.ProducerEpoch && s.lastSequence() != record.NoSequence:
		expected = record.AddSequence(s.lastSequence(), 1)
	}
	return expected, h.BaseSequence == expected
}

// verification is a question to the coordinator: may this producer begin a
// transaction here? Any marker or transactional batch makes the answer stale.
type verification struct {
	token          uint64
	startedAt      int64
	lowestSequence int32
	epoch          int16
}

// InTransaction reports whether the producer has a transaction open.
func (t *State) InTransaction(producerID int64) bool {
	s := t.producers[producerID]
	return s != nil && s.txnStart != none
}

// BeginVerification returns the token, never 0, that Verified will accept. It
// refuses to have more than most producers waiting.
func (t *State) BeginVerification(producerID int64, epoch int16, sequence int32, now int64, limit int) (uint64, error) {
	v, ok := t.verifications[producerID]
	switch {
	case !ok && len(t.verifications) >= limit:
		return 0, apierr.New(kerr.NotEnoughReplicas, "%d producers already wait to begin a transaction on this partition", limit)
	case !ok:
		v = verification{token: rand.Uint64() | 1, startedAt: now, lowestSequence: sequence, epoch: epoch}
	case epoch > v.epoch || epoch == v.epoch && sequence < v.lowestSequence:
		v.epoch, v.lowestSequence = epoch, sequence
	}
	if t.verifications == nil {
		t.verifications = make(map[int64]verification)
	}
	t.verifications[producerID] = v
	return v.token, nil
}

// Verified reports whether the producer may write a transactional batch.
func (t *State) Verified(producerID int64, token uint64) bool {
	return t.InTransaction(producerID) || token != 0 && t.verifications[producerID].token == token
}
