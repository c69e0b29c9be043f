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

// This file is the transaction state machine. Each transition takes a transaction,
// an event and the time, and returns the next transaction, or nil if nothing
// changes.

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

	// maxClientEpoch leaves one more producer epoch, to fence the producer that has it.
	maxClientEpoch = math.MaxInt16 - 1
)

// producer is a producer id and its epoch.
type producer struct {
	id    int64
	epoch int16
}

var noProducer = producer{id: noProducerID, epoch: -1}

var (
	// errMarkersPending rejects a request that can succeed once the markers are written.
	errMarkersPending = apierr.New(kerr.ConcurrentTransactions, "the previous transaction's markers are still being written")

	// errNeedsProducerID tells the caller to retry with a new producer id.
	errNeedsProducerID = errors.New("a new producer id is needed")
)

// transaction is the state of one transactional id. It is never modified.
type transaction struct {
	producer producer
	// lastProducer requested the current epoch, and may retry if it missed the response.
	// It is not stored, so after a failover such a retry is fenced.
	lastProducer producer

	state         kmsg.TransactionState
	partitions    []topic.Partition // sorted
	timeoutMillis int32
	startMillis   int64 // of the open or latest transaction, or neverStarted
	updateMillis  int64
}

// unknownID is the state of an id that was never initialised, or has expired.
var unknownID = transaction{producer: noProducer, lastProducer: noProducer, startMillis: neverStarted}

func (t transaction) exists() bool { return t.producer.id != noProducerID }

// prepared reports whether the state is PrepareCommit or PrepareAbort, in which
// markers are pending.
func (t transaction) prepared() bool { return t.state == prepareCommit || t.state == prepareAbort }

func (t transaction) has(tp topic.Partition) bool {
	_, ok := slices.BinarySearchFunc(t.partitions, tp, topic.Partition.Compare)
	return ok
}

func (t transaction) transitionTo(state kmsg.TransactionState, now time.Time) *transaction {
	t.state, t.updateMillis = state, now.UnixMilli()
	return &t
}

func (t transaction) checkProducer(p producer) error {
	switch {
	case !t.exists():
		return apierr.New(kerr.InvalidProducerIDMapping, "the transactional id was never initialised, or has expired")
	case p.id != t.producer.id:
		return apierr.New(kerr.InvalidProducerIDMapping, "the transactional id belongs to producer %d, not %d", t.producer.id, p.id)
	case p.epoch != t.producer.epoch:
		return t.errFenced(p)
	}
	return nil
}

func (t transaction) errFenced(p producer) error {
	return apierr.New(kerr.ProducerFenced, "producer %d at epoch %d is fenced: the transactional id is now with producer %d at epoch %d",
		p.id, p.epoch, t.producer.id, t.producer.epoch)
}

// initRequest is an InitProducerId request.
type initRequest struct {
	// expected is noProducer for a new producer instance. Otherwise it is the sender,
	// which wants its epoch bumped (KIP-360).
	expected      producer
	timeoutMillis int32
	newProducerID int64 // or noProducerID
}

// initialize bumps the producer epoch, or assigns a new producer id. If a
// transaction is ongoing, it returns both that transaction's abort and
// errMarkersPending.
func (t transaction) initialize(in initRequest, now time.Time) (*transaction, error) {
	if in.expected != noProducer && t.exists() && in.expected != t.producer {
		if in.expected == t.lastProducer {
			return nil, nil
		}
		return nil, t.errFenced(in.expected)
	}
	switch {
	case t.state == ongoing:
		return t.fence(now), errMarkersPending
	case t.prepared():
		return nil, errMarkersPending
	case t.exists() && t.producer.epoch < maxClientEpoch:
		t.producer.epoch++
	case in.newProducerID == noProducerID:
		return nil, errNeedsProducerID
	default:
		t.producer = producer{id: in.newProducerID}
	}
	t.lastProducer, t.timeoutMillis, t.startMillis = in.expected, in.timeoutMillis, neverStarted
	return t.transitionTo(empty, now), nil
}

// fence aborts the ongoing transaction under an epoch that no client is given, so
// that its markers also fence the producer on every partition that it wrote to.
func (t transaction) fence(now time.Time) *transaction {
	t.producer.epoch = min(t.producer.epoch, maxClientEpoch) + 1
	t.lastProducer = noProducer
	return t.transitionTo(prepareAbort, now)
}

// add adds partitions to the ongoing transaction, or starts one with them.
func (t transaction) add(p producer, partitions []topic.Partition, now time.Time) (*transaction, error) {
	if err := t.checkCanWrite(p); err != nil {
		return nil, err
	}
	all := sortedSet(slices.Concat(t.partitions, partitions))
	if t.state != ongoing {
		t.startMillis = now.UnixMilli()
	} else if len(all) == len(t.partitions) {
		return nil, nil
	}
	t.partitions = all
	return t.transitionTo(ongoing, now), nil
}

// checkCanWrite returns an error if p may not write to any partition at present.
func (t transaction) checkCanWrite(p producer) error {
	if err := t.checkProducer(p); err != nil {
		return err
	}
	if t.prepared() {
		return errMarkersPending
	}
	return nil
}

// end moves to PrepareCommit or PrepareAbort. A retry succeeds at once: if it waited
// for the markers, a stale request could end the next transaction.
func (t transaction) end(p producer, commit bool, now time.Time) (*transaction, error) {
	if err := t.checkProducer(p); err != nil {
		return nil, err
	}
	verb, prepared, completed := "abort", prepareAbort, completeAbort
	if commit {
		verb, prepared, completed = "commit", prepareCommit, completeCommit
	}
	switch t.state {
	case ongoing:
		return t.transitionTo(prepared, now), nil
	case prepared, completed:
		return nil, nil
	default:
		return nil, apierr.New(kerr.InvalidTxnState, "a transaction in state %s cannot %s", t.state, verb)
	}
}

// complete moves to CompleteCommit or CompleteAbort, after the last marker is written.
func (t transaction) complete(now time.Time) *transaction {
	t.partitions = nil
	if t.state == prepareCommit {
		return t.transitionTo(completeCommit, now)
	}
	return t.transitionTo(completeAbort, now)
}

// deadline is when the ongoing transaction times out.
func (t transaction) deadline() time.Time {
	return time.UnixMilli(t.startMillis + int64(t.timeoutMillis))
}

// expired reports whether the transactional id has been idle for longer than expiration.
func (t transaction) expired(now time.Time, expiration time.Duration) bool {
	return t.state != ongoing && !t.prepared() && now.UnixMilli()-t.updateMillis >= expiration.Milliseconds()
}
