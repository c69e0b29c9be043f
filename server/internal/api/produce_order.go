package api

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/coordinator/late"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// appendInOrder appends a batch that has no error yet, unless it would overtake its
// producer's first batch, which was rejected and will be sent again.
func (h *Handler) appendInOrder(a *partitionAppend) {
	if a.err == nil && h.rejections.Any() {
		if a.err = h.checkOrder(a); a.err != nil {
			return
		}
	}
	if a.err == nil {
		a.write, a.err = h.Replicas.Append(a.id, a.batches, a.options)
	}
	if a.err != nil {
		// A name that is not valid could take much memory.
		if w, sequence, ok := writerOf(a); ok && topic.ValidateName(a.id.Topic) == nil {
			h.rejections.Add(w, sequence)
		}
	}
}

func (h *Handler) checkOrder(a *partitionAppend) error {
	w, sequence, ok := writerOf(a)
	if !ok {
		return nil
	}
	rejected, found := h.rejections.Lowest(w)
	if !found || sequence <= rejected {
		return nil
	}
	log, err := h.Replicas.LeaderLog(a.id)
	if err != nil || log.ProducerHistory(w.ProducerID, w.Epoch).Known {
		return err
	}
	return apierr.New(kerr.OutOfOrderSequenceNumber, "producer %d sent sequence %d, but its batch with sequence %d was rejected", w.ProducerID, sequence, rejected)
}

// writerOf reads the batch of an idempotent or transactional producer.
func writerOf(a *partitionAppend) (w late.Writer, sequence int32, ok bool) {
	batch, _, err := record.Next(a.batches)
	if err != nil || batch.ProducerID() < 0 || batch.BaseSequence() < 0 {
		return w, 0, false
	}
	return late.Writer{Partition: a.id, ProducerID: batch.ProducerID(), Epoch: batch.ProducerEpoch()}, batch.BaseSequence(), true
}
