package late

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/sys/tick"
)

// maxRefusals is how many refused requests a Fence remembers. A producer has at most
// five batches in flight, and few connections.
const maxRefusals = 32

// Fence refuses those of one sender's requests that may have been sent before it was
// last raised. The zero value refuses none.
type Fence struct {
	raised   tick.Tick
	current  uint64 // the connection of the last accepted request
	refusals []refusal
}

type refusal struct {
	conn    uint64
	request int64
	at      tick.Tick
}

// RaisedAt returns a Fence that trusts no connection from before the given tick.
func RaisedAt(at tick.Tick) Fence { return Fence{raised: at} }

// Raise marks the end of what earlier requests may act on. It must follow from the last
// accepted request, since whatever comes after that on its connection is trusted.
func (f *Fence) Raise() { f.raised, f.refusals = tick.Next(), nil }

// Refuses reports whether the request on c may be late. request tells it from the
// sender's other requests, and is the same when it is repeated.
func (f *Fence) Refuses(c *Conn, request int64) bool {
	if c == nil || f.raised == 0 || c.Number == f.current || c.Opened >= f.raised && !c.Closed() {
		return false
	}
	i := slices.IndexFunc(f.refusals, func(r refusal) bool { return r.conn == c.Number && r.request == request })
	if i >= 0 {
		// A copy that came before the refusal does not show that anyone read it.
		return c.Read < f.refusals[i].at
	}
	if len(f.refusals) == maxRefusals {
		f.refusals = slices.Delete(f.refusals, 0, 1)
	}
	f.refusals = append(f.refusals, refusal{c.Number, request, tick.Next()})
	return true
}

// Accept notes that the request on c has taken effect.
func (f *Fence) Accept(c *Conn) {
	f.current = 0
	if c != nil {
		f.current = c.Number
	}
}
