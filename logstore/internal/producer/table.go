// Package producer owns what one log knows of idempotent and transactional
// producers: their epochs, their last batches and their open transactions. It
// does no I/O and takes no locks.
package producer

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
)

// Remembered is how many batches a producer may have in flight, and so resend.
const Remembered = 5

const none = -1

// Written is a batch that is in the log.
type Written struct {
	LastOffset   int64
	Timestamp    int64
	LastSequence int32
	OffsetDelta  int32
}

func written(h *record.Header) Written {
	delta := int32(h.LastOffset - h.BaseOffset)
	w := Written{LastOffset: h.LastOffset, Timestamp: h.MaxTimestamp, LastSequence: record.NoSequence, OffsetDelta: delta}
	if h.BaseSequence != record.NoSequence {
		w.LastSequence = record.AddSequence(h.BaseSequence, delta)
	}
	return w
}

// BaseOffset returns the batch's first offset.
func (w Written) BaseOffset() int64 { return w.LastOffset - int64(w.OffsetDelta) }

type state struct {
	batches          [Remembered]Written // newest first
	timestamp        int64
	txnStart         int64
	coordinatorEpoch int32
	epoch            int16
	count            int8
	// partial says that a snapshot, which keeps one batch, hid the earlier ones.
	partial bool
}

func (s *state) lastSequence() int32 {
	if s.count == 0 {
		return record.NoSequence
	}
	return s.batches[0].LastSequence
}

// Table is the state of all producers of a log. The zero value is empty.
type Table struct {
	producers     map[int64]*state
	open          []int64 // the first offsets of open transactions, rising
	verifications map[int64]verification
}

// Len returns the number of producers.
func (t *Table) Len() int { return len(t.producers) }

// Event is a batch as far as producers are concerned.
type Event struct {
	*record.Header
	// Marker is valid if Ends is set.
	Marker record.Marker
	Ends   bool
}

// EventOf reads a batch, whose body is needed only if it is a control batch.
func EventOf(h *record.Header, batch record.Batch) (Event, error) {
	e := Event{Header: h}
	if !h.IsControl {
		return e, nil
	}
	marker, err := batch.Marker()
	if errors.Is(err, record.ErrNoMarker) {
		return e, nil
	}
	e.Marker, e.Ends = marker, err == nil
	return e, err
}

// Outcome is what a batch did to its producer's transaction.
type Outcome struct {
	Began, Ended, Aborted bool
	// Txn has only its first offset unless the transaction has ended.
	Txn logfile.AbortedTxn
}

// Apply takes in a batch that is in the log. It refuses nothing: the leader
// that wrote the batch has judged it.
func (t *Table) Apply(e Event) Outcome {
	if e.ProducerID < 0 {
		return Outcome{}
	}
	if e.IsTransactional {
		delete(t.verifications, e.ProducerID)
	}
	if e.IsControl && !e.Ends {
		return Outcome{}
	}
	s := t.producers[e.ProducerID]
	if s == nil {
		s = t.add(e.ProducerID)
	}
	if s.epoch != e.ProducerEpoch {
		s.epoch, s.count, s.partial = e.ProducerEpoch, 0, false
	}
	s.timestamp = e.MaxTimestamp
	if e.Ends {
		return t.endTransaction(s, e)
	}
	copy(s.batches[1:], s.batches[:])
	s.batches[0], s.count = written(e.Header), min(s.count+1, Remembered)
	if !e.IsTransactional || s.txnStart != none {
		return Outcome{}
	}
	s.txnStart = e.BaseOffset
	t.open = append(t.open, s.txnStart)
	return Outcome{Began: true, Txn: logfile.AbortedTxn{FirstOffset: s.txnStart}}
}

func (t *Table) add(id int64) *state {
	if t.producers == nil {
		t.producers = make(map[int64]*state)
	}
	s := &state{epoch: record.NoProducerEpoch, txnStart: none, coordinatorEpoch: none}
	t.producers[id] = s
	return s
}

func (t *Table) endTransaction(s *state, e Event) Outcome {
	s.coordinatorEpoch = e.Marker.CoordinatorEpoch
	if s.txnStart == none {
		return Outcome{}
	}
	txn := logfile.AbortedTxn{ProducerID: e.ProducerID, FirstOffset: s.txnStart, LastOffset: e.BaseOffset, LastStableOffset: e.BaseOffset + 1}
	if i, found := slices.BinarySearch(t.open, s.txnStart); found {
		t.open = slices.Delete(t.open, i, i+1)
	}
	if len(t.open) > 0 {
		txn.LastStableOffset = t.open[0]
	}
	s.txnStart = none
	return Outcome{Ended: true, Aborted: !e.Marker.Commit, Txn: txn}
}

// Expire forgets the producers and verifications that are not newer than
// horizon, a time in Unix milliseconds. An open transaction never expires.
func (t *Table) Expire(horizon int64) {
	before := len(t.producers)
	maps.DeleteFunc(t.producers, func(_ int64, s *state) bool { return s.txnStart == none && s.timestamp <= horizon })
	maps.DeleteFunc(t.verifications, func(_ int64, v verification) bool { return v.startedAt <= horizon })
	if len(t.producers) < before/2 { // A map never gives memory back.
		t.producers = maps.Collect(maps.All(t.producers))
	}
}

// Limit makes room if more than most producers have no open transaction, by
// forgetting the longest silent eighth of them. It returns their number.
func (t *Table) Limit(most int) int {
	if len(t.producers)-len(t.open) <= most {
		return 0
	}
	var idle []int64
	for id, s := range t.producers {
		if s.txnStart == none {
			idle = append(idle, id)
		}
	}
	// Offsets, unlike timestamps, are not the clients' to choose.
	slices.SortFunc(idle, func(a, b int64) int {
		return cmp.Or(cmp.Compare(t.producers[a].batches[0].LastOffset, t.producers[b].batches[0].LastOffset), cmp.Compare(a, b))
	})
	idle = idle[:max(len(idle)-(most-most/8), 0)]
	for _, id := range idle {
		delete(t.producers, id)
	}
	return len(idle)
}

// Entries returns the table as a snapshot holds it, by producer id.
func (t *Table) Entries() []logfile.ProducerEntry {
	entries := make([]logfile.ProducerEntry, 0, len(t.producers))
	for _, id := range slices.Sorted(maps.Keys(t.producers)) {
		s := t.producers[id]
		entry := logfile.ProducerEntry{
			ProducerID: id, Epoch: s.epoch, LastSequence: s.lastSequence(), LastOffset: none,
			Timestamp: s.timestamp, CoordinatorEpoch: s.coordinatorEpoch, TxnFirstOffset: s.txnStart,
		}
		if s.count > 0 {
			entry.LastOffset, entry.OffsetDelta = s.batches[0].LastOffset, s.batches[0].OffsetDelta
		}
		entries = append(entries, entry)
	}
	return entries
}

// Restore returns the table that a snapshot holds.
func Restore(entries []logfile.ProducerEntry) Table {
	var t Table
	for _, e := range entries {
		s := t.add(e.ProducerID)
		s.epoch, s.timestamp, s.coordinatorEpoch = e.Epoch, e.Timestamp, e.CoordinatorEpoch
		if e.LastOffset >= 0 {
			s.batches[0], s.count, s.partial = Written{e.LastOffset, e.Timestamp, e.LastSequence, e.OffsetDelta}, 1, true
		}
		if e.TxnFirstOffset >= 0 {
			s.txnStart = e.TxnFirstOffset
			t.open = append(t.open, s.txnStart)
		}
	}
	slices.Sort(t.open)
	return t
}
