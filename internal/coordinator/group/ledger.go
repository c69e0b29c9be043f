package group

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// none fills a number that is absent, on the wire and in records.
const none = -1

// offset is a consumer's place in a partition.
type offset struct {
	value       int64
	leaderEpoch int32
	metadata    string
	committedAt int64 // Unix milliseconds
	expiresAt   int64 // none, unless the client chose its own retention
	// written orders the records for one partition. The later one wins, as it
	// does in compaction, whichever transaction ends first.
	written coordinator.Position
}

var noOffset = offset{value: none, leaderEpoch: none, expiresAt: none}

// ledger holds a group's offsets as of the end of the log, and enough of the
// past to answer as of its high watermark.
type ledger struct {
	current map[topic.Partition]offset
	// staged holds the offsets of open transactions, by producer id.
	staged map[int64]map[topic.Partition]offset
	// replaced holds what uncommitted writes have overwritten, oldest first.
	replaced []replacement
	// erased is the last deletion. Deletions are rare, so readers wait for them.
	erased coordinator.Position
}

type replacement struct {
	partition topic.Partition
	former    offset
	existed   bool
	at        coordinator.Position
}

// set makes o current for readers from position at, which is zero in a replay.
func (l *ledger) set(tp topic.Partition, o offset, at coordinator.Position) {
	if at != 0 {
		former, existed := l.current[tp]
		l.replaced = append(l.replaced, replacement{tp, former, existed, at})
	}
	put(&l.current, tp, o)
}

func (l *ledger) stage(producerID int64, tp topic.Partition, o offset) {
	offsets := l.staged[producerID]
	put(&offsets, tp, o)
	put(&l.staged, producerID, offsets)
}

// endTransaction applies a marker that ends at position at.
func (l *ledger) endTransaction(producerID int64, commit bool, at coordinator.Position) {
	for tp, o := range l.staged[producerID] {
		if commit && o.written > l.current[tp].written {
			l.set(tp, o, at)
		}
	}
	delete(l.staged, producerID)
}

// erase applies a tombstone. It also takes the offsets of open transactions,
// whose records compaction will drop in its favour.
func (l *ledger) erase(tp topic.Partition, at coordinator.Position) {
	delete(l.current, tp)
	for producerID, offsets := range l.staged {
		if delete(offsets, tp); len(offsets) == 0 {
			delete(l.staged, producerID)
		}
	}
	l.erased = at
}

// settle forgets the past up to committed.
func (l *ledger) settle(committed coordinator.Position) {
	l.replaced = slices.DeleteFunc(l.replaced, func(r replacement) bool { return r.at <= committed })
}

func (l *ledger) isEmpty() bool { return len(l.current) == 0 && len(l.staged) == 0 }

func (l *ledger) isStaged(tp topic.Partition) bool {
	for _, offsets := range l.staged {
		if _, ok := offsets[tp]; ok {
			return true
		}
	}
	return false
}

// lastWritten returns the position of a partition's newest offset, staged or
// not, or zero if it has none.
func (l *ledger) lastWritten(tp topic.Partition) coordinator.Position {
	last := l.current[tp].written
	for _, offsets := range l.staged {
		last = max(last, offsets[tp].written)
	}
	return last
}

// partitions returns, in order, those that have an offset, staged or not.
func (l *ledger) partitions() []topic.Partition {
	return l.partitionsWhere(func(topic.Partition) bool { return true })
}

func (l *ledger) partitionsWhere(keep func(topic.Partition) bool) (kept []topic.Partition) {
	collect := func(offsets map[topic.Partition]offset) {
		for tp := range offsets {
			if keep(tp) {
				kept = append(kept, tp)
			}
		}
	}
	collect(l.current)
	for _, offsets := range l.staged {
		collect(offsets)
	}
	slices.SortFunc(kept, topic.Partition.Compare)
	return slices.Compact(kept)
}

// view is a ledger as of some committed position. It lasts for one operation.
type view struct {
	*ledger
	former map[topic.Partition]replacement
}

func (l *ledger) asOf(committed coordinator.Position) view {
	l.settle(committed)
	v := view{ledger: l}
	// What came before the last deletion is committed when the reader's wait ends.
	for _, r := range slices.Backward(l.replaced) {
		if r.at > l.erased {
			put(&v.former, r.partition, r)
		}
	}
	return v
}

func (v view) get(tp topic.Partition) (offset, bool) {
	if r, ok := v.former[tp]; ok {
		return r.former, r.existed
	}
	o, ok := v.current[tp]
	return o, ok
}

// isStable reports whether no write or transaction is about to change an offset.
func (v view) isStable(tp topic.Partition) bool {
	_, changing := v.former[tp]
	return !changing && !v.isStaged(tp)
}
