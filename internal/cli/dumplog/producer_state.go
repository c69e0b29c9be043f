package dumplog

import (
	"errors"
	"fmt"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
)

type abortedTxnEntry struct {
	origin
	ProducerID       int64 `json:"producerId"`
	FirstOffset      int64 `json:"firstOffset"`
	LastOffset       int64 `json:"lastOffset"`
	LastStableOffset int64 `json:"lastStableOffset"`
}

func (e abortedTxnEntry) appendText(dst []byte) []byte {
	return fmt.Appendf(dst, "version: 0 producerId: %d firstOffset: %d lastOffset: %d lastStableOffset: %d",
		e.ProducerID, e.FirstOffset, e.LastOffset, e.LastStableOffset)
}

func (d *dumper) dumpTxnIndex(f *file) error {
	lastMarker := int64(-1)
	for position := int64(0); position < f.size && !d.stopped; position += logfile.TxnIndexEntrySize {
		data, err := f.read(position, logfile.TxnIndexEntrySize)
		if err != nil {
			return err
		}
		t, err := logfile.ParseAbortedTxn(data)
		if err != nil {
			d.reportDamage(position, "%v", err)
			continue
		}
		d.print(abortedTxnEntry{d.origin("aborted"), t.ProducerID, t.FirstOffset, t.LastOffset, t.LastStableOffset})
		if t.LastOffset <= lastMarker || t.FirstOffset > t.LastOffset {
			d.reportDamage(position, "a transaction from offset %d to %d is out of order, after one that ends at %d", t.FirstOffset, t.LastOffset, lastMarker)
		}
		lastMarker = t.LastOffset
	}
	return nil
}

type producerEntry struct {
	origin
	ProducerID       int64  `json:"producerId"`
	ProducerEpoch    int16  `json:"producerEpoch"`
	CoordinatorEpoch int32  `json:"coordinatorEpoch"`
	TxnFirstOffset   *int64 `json:"currentTxnFirstOffset"`
	LastTimestamp    int64  `json:"lastTimestamp"`
	*lastBatch              // nil if the producer has written only markers
}

type lastBatch struct {
	FirstSequence int32 `json:"firstSequence"`
	LastSequence  int32 `json:"lastSequence"`
	LastOffset    int64 `json:"lastOffset"`
	OffsetDelta   int32 `json:"offsetDelta"`
}

func (e producerEntry) appendText(dst []byte) []byte {
	dst = fmt.Appendf(dst, "producerId: %d producerEpoch: %d coordinatorEpoch: %d currentTxnFirstOffset: %s lastTimestamp: %d ",
		e.ProducerID, e.ProducerEpoch, e.CoordinatorEpoch, optionalLong(e.TxnFirstOffset), e.LastTimestamp)
	if e.lastBatch == nil {
		return dst
	}
	return fmt.Appendf(dst, "firstSequence: %d lastSequence: %d lastOffset: %d offsetDelta: %d timestamp: %d",
		e.FirstSequence, e.LastSequence, e.LastOffset, e.OffsetDelta, e.LastTimestamp)
}

func (d *dumper) dumpSnapshot(f *file) error {
	for p, err := range logfile.ReadSnapshot(f.stream(0, f.size)) {
		if damage, ok := errors.AsType[*logfile.DamageError](err); ok {
			d.reportDamage(damage.Position, "%s", damage.Cause)
			return nil
		}
		if err != nil || d.stopped {
			return err
		}
		d.print(producerEntry{
			origin: d.origin("producer"), ProducerID: p.ProducerID, ProducerEpoch: p.Epoch, CoordinatorEpoch: p.CoordinatorEpoch,
			TxnFirstOffset: ptrIf(p.TxnFirstOffset >= 0, p.TxnFirstOffset), LastTimestamp: p.Timestamp,
			lastBatch: ptrIf(p.LastOffset >= 0, lastBatch{
				FirstSequence: record.AddSequence(p.LastSequence, -p.OffsetDelta), LastSequence: p.LastSequence,
				LastOffset: p.LastOffset, OffsetDelta: p.OffsetDelta,
			}),
		})
	}
	return nil
}
