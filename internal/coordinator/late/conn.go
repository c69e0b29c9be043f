// Package late keeps a delayed request of one transaction from acting on the next.
//
// A producer's transactions share its epoch, so a request does not say which one it
// belongs to. Its connection often does. A connection keeps its requests in order, and a
// client that stops waiting for a response gives the connection up. So a request cannot
// be late if its connection was opened after the last transaction ended, or is the one
// on which the producer went on from there.
//
// Any other request is refused, with an error that producers retry. Nobody reads the
// response to a late request, so that is the end of it. A live client repeats its
// request, and is let through.
//
// Rejections keeps order of another kind: between a producer's first batches.
//
// A Fence is guarded by its owner. Writers.mu and Rejections.mu are leaves.
package late

import (
	"context"
	"sync/atomic"

	"github.com/klamm-mq/klamm/internal/sys/tick"
)

// Conn is a connection, and the request that it is serving. A nil *Conn is a call within
// the broker, which is never late.
type Conn struct {
	// Number identifies the connection, and is not zero.
	Number uint64
	Opened tick.Tick
	// Closed reports whether the client has closed its end.
	Closed func() bool

	// Read is when the request's first byte was read. Arrived is earlier if the byte
	// may have waited while the connection was busy.
	Read, Arrived tick.Tick

	coordinated atomic.Pointer[coordination]
}

// coordination is a connection's last request that changed a transaction.
type coordination struct {
	producerID int64
	at         tick.Tick
}

// Coordinated notes that the request has changed the producer's transaction.
func (c *Conn) Coordinated(producerID int64) {
	if c != nil {
		c.coordinated.Store(&coordination{producerID, tick.Now()})
	}
}

type contextKey struct{}

// NewContext returns a context for the requests of c.
func NewContext(ctx context.Context, c *Conn) context.Context {
	return context.WithValue(ctx, contextKey{}, c)
}

// FromContext returns the connection of a request, or nil.
func FromContext(ctx context.Context) *Conn {
	c, _ := ctx.Value(contextKey{}).(*Conn)
	return c
}
