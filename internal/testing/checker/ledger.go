package checker

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// ledger is what the clients were told. It objects as soon as two answers
// contradict each other, and is held against the cluster in the end.
type ledger struct {
	j *Judge

	mu           sync.Mutex
	told         map[topic.Partition]map[int64]testimony
	newest       map[topic.Partition]int64
	transactions map[string]*transaction
	producerIDs  map[int64]string
	offsets      map[offsetKey]*register
	// assignments has, by generation, the leader's mark on the one that members were given.
	assignments map[int32]string
	generation  int32
	// trimmedTo is the highest offset that DeleteRecords was asked for.
	trimmedTo  int64
	partitions int32 // of trimmedTopic, at least
	setting    register
	// doomed are the scratch topics whose deletion was asked for, and whether it was accepted.
	doomed map[topic.ID]bool
	// buried are the values that those topics held.
	buried map[string]bool
}

// entry is a record's content. No two records have the same value.
type entry struct{ key, value string }

// testimony is the first word of a committed record.
type testimony struct {
	entry
	witness string
	at      time.Duration
}

func (t testimony) String() string {
	return fmt.Sprintf("%q (told to %s at %.3fs)", t.value, t.witness, t.at.Seconds())
}

func newLedger(j *Judge) *ledger {
	return &ledger{
		j: j, told: make(map[topic.Partition]map[int64]testimony), newest: make(map[topic.Partition]int64),
		transactions: make(map[string]*transaction), producerIDs: make(map[int64]string), offsets: make(map[offsetKey]*register),
		assignments: make(map[int32]string), doomed: make(map[topic.ID]bool), buried: make(map[string]bool),
	}
}

func (l *ledger) with(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

// saw notes a record that was acknowledged or consumed.
func (l *ledger) saw(c *client, partition topic.Partition, offset int64, e entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.buried[e.value] {
		l.j.Failf("%s found %q, of a deleted topic, at offset %d of %s", c.name, e.value, offset, partition)
	}
	if before, ok := l.told[partition][offset]; ok {
		if before.entry != e {
			l.j.Failf("%s has %q at offset %d of %s, which held %v", c.name, e.value, offset, partition, before)
		}
		return
	}
	if l.told[partition] == nil {
		l.told[partition] = make(map[int64]testimony)
	}
	l.told[partition][offset] = testimony{e, c.name, time.Since(l.j.began)}
	l.newest[partition] = max(l.newest[partition], offset)
}

func (l *ledger) acknowledged(c *client, b batch, offset int64) {
	for i, e := range b.entries {
		l.saw(c, b.to, offset+int64(i), e)
	}
	l.j.Count(Records, len(b.entries))
}

func (l *ledger) claimProducerID(c *client, id int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other, taken := l.producerIDs[id]; taken && other != c.name {
		l.j.Failf("%s and %s both got producer id %d", other, c.name, id)
	}
	l.producerIDs[id] = c.name
}

// register is a positive number with one writer. It must hold the last value
// that was acknowledged, or one whose write was not answered and may land at any time.
type register struct {
	acknowledged int64
	unanswered   []int64
}

func (r *register) wrote(value int64, err error) {
	if err == nil {
		r.acknowledged = value
	} else {
		r.unanswered = append(r.unanswered, value)
	}
}

// admits takes any value below 1 for none.
func (r *register) admits(value int64) bool {
	return max(value, 0) == r.acknowledged || slices.Contains(r.unanswered, value)
}

type offsetKey struct {
	group     string
	partition topic.Partition
}

func (l *ledger) committedOffset(key offsetKey, offset int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.offsets[key] == nil {
		l.offsets[key] = new(register)
	}
	l.offsets[key].wrote(offset, err)
}

type outcome string

const (
	open       outcome = "not asked to commit"
	committing outcome = "asked to commit"
	committed  outcome = "committed"
	aborted    outcome = "aborted"
)

// transaction also commits offset to group.
type transaction struct {
	outcome outcome
	group   string
	offset  int64
}

// decided notes what a witness has learned of a transaction. Only its producer's
// wish can commit one, and an outcome is final.
func (l *ledger) decided(witness, name string, how outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	txn := l.transactions[name]
	switch {
	case txn == nil:
		l.j.Failf("%s finds a transaction %q that nobody began", witness, name)
	case how == committing:
		if txn.outcome == open {
			txn.outcome = how
		}
	case txn.outcome == how || txn.outcome == committing || txn.outcome == open && how == aborted:
		txn.outcome = how
	default:
		l.j.Failf("%s finds transaction %s %s, and it was %s", witness, name, how, txn.outcome)
	}
}
