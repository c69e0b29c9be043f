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

// RetainedBatches is how many batches a producer may have in flight, and so resend.
const RetainedBatches = 5

const none = -1

// BatchMetadata is a batch that is in the log.
type BatchMetadata struct {
	LastOffset   int64
	Timestamp    int64
	LastSequence int32
	OffsetDelta  int32
}

func metadataOf(h *record.Header) BatchMetadata {
	delta := int32(h.LastOffset - h.BaseOffset)
	w := BatchMetadata{LastOffset: h.LastOffset, Timestamp: h.MaxTimestamp, LastSequence: record.NoSequence, OffsetDelta: delta}
	if h.BaseSequence != record.NoSequence {
		w.LastSequence = record.AddSequence(h.BaseSequence, delta)
	}
	return w
}

// BaseOffset returns the batch's first offset.
func (w BatchMetadata) BaseOffset() int64 { return w.LastOffset - int64(w.OffsetDelta) }

type entry struct {
	batches          [RetainedBatches]BatchMetadata // newest first
	timestamp        int64
	txnStart         int64
	coordinatorEpoch int32
	epoch            int16
	count            int8
	// fromSnapshot says that a snapshot, which keeps one batch, hid the earlier ones.
	fromSnapshot bool
}

func (s *entry) lastSequence() int32 {
	if s.count == 0 {
		return record.NoSequence
	}
	return s.batches[0].LastSequence
}

// State is the state of all producers of a log. The zero value is empty.
type State struct {
	producers     map[int64]*entry
	openTxns      []int64 // the first offsets of open transactions, rising
	verifications map[int64]verification
}

// Len returns the number of producers.
func (t *State) Len() int { return len(t.producers) }

// Batch is a batch as far as producers are concerned.
type Batch struct {
	*record.Header
	// Marker is valid if Ends is set.
	Marker  record.Marker
	EndsTxn bool
}

// ParseBatch reads a batch, whose body is needed only if it is a control batch.
func ParseBatch(h *record.Header, batch record.Batch) (Batch, error) {
	e := Batch{Header: h}
	if !h.IsControl {
		return e, nil
	}
	marker, err := batch.Marker()
	if errors.Is(err, record.ErrNoMarker) {
		return e, nil
	}
	e.Marker, e.EndsTxn = marker, err == nil
	return e, err
}

// TxnChange is what a batch did to its producer's transaction.
type TxnChange struct {
	Began, Ended, Aborted bool
	// Txn has only its first offset unless the transaction has ended.
	Txn logfile.AbortedTxn
}

// Apply takes in a batch that is in the log. It refuses nothing: the leader
// that wrote the batch has judged it.
func (t *State) Apply(e Batch) TxnChange {
	if e.ProducerID < 0 {
		return TxnChange{}
	}
	if e.IsTransactional {
		delete(t.verifications, e.ProducerID)
	}
	if e.IsControl && !e.EndsTxn {
		return TxnChange{}
	}
	s := t.producers[e.ProducerID]
	if s == nil {
		s = t.add(e.ProducerID)
	}
	if s.epoch != e.ProducerEpoch {
		s.epoch, s.count, s.fromSnapshot = e.ProducerEpoch, 0, false
	}
	s.timestamp = e.MaxTimestamp
	if e.EndsTxn {
		return t.endTransaction(s, e)
	}
	copy(s.batches[1:], s.batches[:])
	s.batches[0], s.count = metadataOf(e.Header), min(s.count+1, RetainedBatches)
	if !e.IsTransactional || s.txnStart != none {
		return TxnChange{}
	}
	s.txnStart = e.BaseOffset
	t.openTxns = append(t.openTxns, s.txnStart)
	return TxnChange{Began: true, Txn: logfile.AbortedTxn{FirstOffset: s.txnStart}}
}

func (t *State) add(id int64) *entry {
	if t.producers == nil {
		t.producers = make(map[int64]*entry)
	}
	s := &entry{epoch: record.NoProducerEpoch, txnStart: none, coordinatorEpoch: none}
	t.producers[id] = s
	return s
}

func (t *State) endTransaction(s *entry, e Batch) TxnChange {
	s.coordinatorEpoch = e.Marker.CoordinatorEpoch
	if s.txnStart == none {
		return TxnChange{}
	}
	txn := logfile.AbortedTxn{ProducerID: e.ProducerID, FirstOffset: s.txnStart, LastOffset: e.BaseOffset, LastStableOffset: e.BaseOffset + 1}
	if i, found := slices.BinarySearch(t.openTxns, s.txnStart); found {
		t.openTxns = slices.Delete(t.openTxns, i, i+1)
	}
	if len(t.openTxns) > 0 {
		txn.LastStableOffset = t.openTxns[0]
	}
	s.txnStart = none
	return TxnChange{Ended: true, Aborted: !e.Marker.Commit, Txn: txn}
}

// Expire forgets the producers and verifications that are not newer than
// horizon, a time in Unix milliseconds. An open transaction never expires.
func (t *State) Expire(cutoff int64) {
	before := len(t.producers)
	maps.DeleteFunc(t.producers, func(_ int64, s *entry) bool { return s.txnStart == none && s.timestamp <= cutoff })
	maps.DeleteFunc(t.verifications, func(_ int64, v verification) bool { return v.startedAt <= cutoff })
	if len(t.producers) < before/2 { // A map never gives memory back.
		t.producers = maps.Collect(maps.All(t.producers))
	}
}

// Limit makes room if more than most producers have no open transaction, by
// forgetting the longest silent eighth of them. It returns their number.
func (t *State) Limit(limit int) int {
	if len(t.producers)-len(t.openTxns) <= limit {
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
	idle = idle[:max(len(idle)-(limit-limit/8), 0)]
	for _, id := range idle {
		delete(t.producers, id)
	}
	return len(idle)
}

// Entries returns the table as a snapshot holds it, by producer id.
func (t *State) Entries() []logfile.ProducerEntry {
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

// Snapshot returns the content of a producer snapshot file.
func (t *State) Snapshot() []byte { return logfile.AppendSnapshot(nil, t.Entries()) }

// Restore returns the table that a snapshot holds.
func Restore(entries []logfile.ProducerEntry) State {
	var t State
	for _, e := range entries {
		s := t.add(e.ProducerID)
		s.epoch, s.timestamp, s.coordinatorEpoch = e.Epoch, e.Timestamp, e.CoordinatorEpoch
		if e.LastOffset >= 0 {
			s.batches[0], s.count, s.fromSnapshot = BatchMetadata{e.LastOffset, e.Timestamp, e.LastSequence, e.OffsetDelta}, 1, true
		}
		if e.TxnFirstOffset >= 0 {
			s.txnStart = e.TxnFirstOffset
			t.openTxns = append(t.openTxns, s.txnStart)
		}
	}
	slices.Sort(t.openTxns)
	return t
}
