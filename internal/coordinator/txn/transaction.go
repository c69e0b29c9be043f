package txn

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// This file is the state machine. Each rule takes a transaction, an event and
// the time, and returns the next transaction, or nil if nothing changes.

const (
	empty          = kmsg.TransactionStateEmpty
	ongoing        = kmsg.TransactionStateOngoing
	prepareCommit  = kmsg.TransactionStatePrepareCommit
	prepareAbort   = kmsg.TransactionStatePrepareAbort
	completeCommit = kmsg.TransactionStateCompleteCommit
	completeAbort  = kmsg.TransactionStateCompleteAbort
)

const (
	noProducerID = -1
	neverStarted = -1

	// lastClientEpoch leaves one more epoch, with which to fence its holder.
	lastClientEpoch = math.MaxInt16 - 1
)

// producer is one incarnation of a transactional id.
type producer struct {
	id    int64
	epoch int16
}

var noProducer = producer{id: noProducerID, epoch: -1}

var (
	// errEnding refuses what can go ahead once the markers are written.
	errEnding = apierr.New(kerr.ConcurrentTransactions, "the previous transaction's markers are still being written")

	// errNeedsProducerID asks for the event again, with an unused producer id.
	errNeedsProducerID = errors.New("a new producer id is needed")
)

// transaction is the state of one transactional id. It is never modified.
type transaction struct {
	owner producer
	// predecessor asked for the owner's epoch, and may ask again if it missed the
	// answer. It is not stored, so such a retry is fenced after a failover.
	predecessor producer

	status        kmsg.TransactionState
	partitions    []topic.Partition // sorted
	timeoutMillis int32
	startMillis   int64 // of the open or latest transaction, or neverStarted
	updateMillis  int64
}

// unknownID is the state of an id that was never initialised, or has expired.
var unknownID = transaction{owner: noProducer, predecessor: noProducer, startMillis: neverStarted}

func (t transaction) exists() bool { return t.owner.id != noProducerID }

// ending reports whether the outcome is decided and its markers are owed.
func (t transaction) ending() bool { return t.status == prepareCommit || t.status == prepareAbort }

func (t transaction) has(tp topic.Partition) bool {
	_, ok := slices.BinarySearchFunc(t.partitions, tp, topic.Partition.Compare)
	return ok
}

func (t transaction) becomes(status kmsg.TransactionState, now time.Time) *transaction {
	t.status, t.updateMillis = status, now.UnixMilli()
	return &t
}

func (t transaction) checkOwner(p producer) error {
	switch {
	case !t.exists():
		return apierr.New(kerr.InvalidProducerIDMapping, "the transactional id was never initialised, or has expired")
	case p.id != t.owner.id:
		return apierr.New(kerr.InvalidProducerIDMapping, "the transactional id belongs to producer %d, not %d", t.owner.id, p.id)
	case p.epoch != t.owner.epoch:
		return t.errFenced(p)
	}
	return nil
}

func (t transaction) errFenced(p producer) error {
	return apierr.New(kerr.ProducerFenced, "producer %d at epoch %d is fenced: the transactional id is now with producer %d at epoch %d",
		p.id, p.epoch, t.owner.id, t.owner.epoch)
}

// initialization is an InitProducerId request.
type initialization struct {
	// claimed is noProducer from a new instance, and otherwise the sender, who
	// wants its own epoch raised (KIP-360).
	claimed       producer
	timeoutMillis int32
	unusedID      int64 // or noProducerID
}

// initialize gives the id a new owner. If a transaction is open, it returns
// both that transaction's abort and errEnding.
func (t transaction) initialize(in initialization, now time.Time) (*transaction, error) {
	if in.claimed != noProducer && t.exists() && in.claimed != t.owner {
		if in.claimed == t.predecessor {
			return nil, nil
		}
		return nil, t.errFenced(in.claimed)
	}
	switch {
	case t.status == ongoing:
		return t.fence(now), errEnding
	case t.ending():
		return nil, errEnding
	case t.exists() && t.owner.epoch < lastClientEpoch:
		t.owner.epoch++
	case in.unusedID == noProducerID:
		return nil, errNeedsProducerID
	default:
		t.owner = producer{id: in.unusedID}
	}
	t.predecessor, t.timeoutMillis, t.startMillis = in.claimed, in.timeoutMillis, neverStarted
	return t.becomes(empty, now), nil
}

// fence aborts the open transaction under an epoch that no client is given, so
// that its markers also shut the owner out of every partition that it wrote to.
func (t transaction) fence(now time.Time) *transaction {
	t.owner.epoch = min(t.owner.epoch, lastClientEpoch) + 1
	t.predecessor = noProducer
	return t.becomes(prepareAbort, now)
}

// add puts partitions in the open transaction, or opens one with them.
func (t transaction) add(p producer, partitions []topic.Partition, now time.Time) (*transaction, error) {
	if err := t.checkWriter(p); err != nil {
		return nil, err
	}
	all := sortedSet(slices.Concat(t.partitions, partitions))
	if t.status != ongoing {
		t.startMillis = now.UnixMilli()
	} else if len(all) == len(t.partitions) {
		return nil, nil
	}
	t.partitions = all
	return t.becomes(ongoing, now), nil
}

// checkWriter says why p may not write now, to any partition.
func (t transaction) checkWriter(p producer) error {
	if err := t.checkOwner(p); err != nil {
		return err
	}
	if t.ending() {
		return errEnding
	}
	return nil
}

// end decides the outcome. Repeating a decision succeeds at once: waiting for
// the markers instead could let a stale request meet the next transaction.
func (t transaction) end(p producer, commit bool, now time.Time) (*transaction, error) {
	if err := t.checkOwner(p); err != nil {
		return nil, err
	}
	verb, prepared, completed := "abort", prepareAbort, completeAbort
	if commit {
		verb, prepared, completed = "commit", prepareCommit, completeCommit
	}
	switch t.status {
	case ongoing:
		return t.becomes(prepared, now), nil
	case prepared, completed:
		return nil, nil
	default:
		return nil, apierr.New(kerr.InvalidTxnState, "a transaction in state %s cannot %s", t.status, verb)
	}
}

// complete follows the last marker of an ending transaction.
func (t transaction) complete(now time.Time) *transaction {
	t.partitions = nil
	if t.status == prepareCommit {
		return t.becomes(completeCommit, now)
	}
	return t.becomes(completeAbort, now)
}

// deadline is when the open transaction has run out of time.
func (t transaction) deadline() time.Time {
	return time.UnixMilli(t.startMillis + int64(t.timeoutMillis))
}

// expired reports whether the id has been idle long enough to be forgotten.
func (t transaction) expired(now time.Time, expiration time.Duration) bool {
	return t.status != ongoing && !t.ending() && now.UnixMilli()-t.updateMillis >= expiration.Milliseconds()
}
