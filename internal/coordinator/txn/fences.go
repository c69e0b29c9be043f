package txn

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/coordinator/late"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/sys/tick"
)

// Every producer retries these, on the same connection.
var (
	errMayBeLate  = apierr.New(kerr.ConcurrentTransactions, "the request may be a delayed one from an earlier transaction; send it again")
	errBeforeLoad = apierr.New(kerr.CoordinatorLoadInProgress, "the request may have been sent before this broker became the coordinator; send it again")
)

// fences keep a transactional id's late requests from changing its state. They are not
// stored: a connection means nothing to the next coordinator.
type fences struct {
	// epochFence is for InitProducerId, and is raised with each epoch. If transactions
	// raised it, a busy producer could keep its successor out.
	epochFence late.Fence
	// txnFence is for the other requests. In an epoch's first transaction none can be late.
	txnFence late.Fence
}

// loaded raises the fences for whatever other coordinators have done.
func (f *fences) loaded(t transaction, elected tick.Tick) {
	f.epochFence = late.RaisedAt(elected)
	if t.state != empty {
		f.txnFence = late.RaisedAt(elected)
	}
}

// changed raises the fence that a transition calls for.
func (f *fences) changed(from, to transaction) {
	switch {
	case from.producer != to.producer:
		f.epochFence.Raise()
		f.txnFence = late.Fence{}
	case from.state == ongoing && to.prepared():
		f.txnFence.Raise()
	case from.state != ongoing && from.state != empty && to.state == ongoing:
		// A producer may repeat its EndTxn on a connection that it opens after the first took effect.
		f.txnFence.Raise()
	}
}

func (f *fences) of(request kmsg.Key) *late.Fence {
	if request == kmsg.InitProducerID {
		return &f.epochFence
	}
	return &f.txnFence
}

// writeRequested is write for a transition that the request on conn asks for.
func (m *stateManager) writeRequested(id string, next *transaction, conn *late.Conn, request kmsg.Key) error {
	// The next state tells a commit from an abort.
	if e, known := m.entries[id]; known && e.of(request).Refuses(conn, int64(next.state)) {
		if e.position == 0 { // unchanged since the load
			return errBeforeLoad
		}
		return errMayBeLate
	}
	if err := m.write(id, next); err != nil {
		return err
	}
	m.entries[id].of(request).Accept(conn)
	if request != kmsg.InitProducerID {
		conn.Coordinated(next.producer.id)
	}
	return nil
}
