package txn

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/coordinator/late"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/sys/tick"
)

// Every producer retries these, on the same connection.
var (
	errMayBeLate  = apierr.New(kerr.ConcurrentTransactions, "the request may be a delayed one from an earlier transaction; send it again")
	errBeforeLoad = apierr.New(kerr.CoordinatorLoadInProgress, "the request may have been sent before this broker became the coordinator; send it again")
)

// fenceAfterLoad doubts the connections on which a request may have waited while other
// coordinators ended transactions. The fence is not stored: a connection means nothing to
// the next coordinator.
func (e *entry) fenceAfterLoad(returned tick.Tick) {
	if e.state != empty {
		e.lateRequests = late.RaisedAt(returned)
	}
}

// fenceBefore raises the fence if the transition to next calls for it.
func (e *entry) fenceBefore(next transaction) {
	switch {
	case e.producer != next.producer:
		e.lateRequests = late.Fence{} // In an epoch's first transaction no request can be late.
	case e.state == ongoing && next.prepared():
		e.lateRequests.Raise()
	case e.state != ongoing && e.state != empty && next.state == ongoing:
		// A producer may repeat its EndTxn on a connection that it opens after the first took effect.
		e.lateRequests.Raise()
	}
}

// writeRequested is write for a transition of a known id that the request on conn asks for.
func (m *stateManager) writeRequested(id string, next *transaction, conn *late.Conn) error {
	if conn == nil {
		return m.write(id, next)
	}
	e := m.entries[id]
	// The next state tells a commit from an abort.
	if e.lateRequests.Refuses(conn, int64(next.state)) {
		if e.position == 0 { // unchanged since the load
			return errBeforeLoad
		}
		return errMayBeLate
	}
	if err := m.write(id, next); err != nil {
		return err
	}
	e.lateRequests.Accept(conn)
	conn.Coordinated(next.producer.id)
	return nil
}
