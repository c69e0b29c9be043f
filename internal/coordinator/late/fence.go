package late

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/sys/tick"
)

// Fence refuses those of one sender's requests that may have been sent before it was
// last raised. The zero value refuses none.
type Fence struct {
	raised   tick.Tick
	current  uint64 // the connection of the last accepted request
	refusals Refusals
}

// RaisedAt returns a Fence that trusts no connection from before the given tick.
func RaisedAt(at tick.Tick) Fence { return Fence{raised: at} }

// Raise marks the end of what earlier requests may act on. It must follow from the last
// accepted request, since whatever comes after that on its connection is trusted.
func (f *Fence) Raise() { f.raised, f.refusals = tick.Next(), nil }

// Refuses reports whether the request on c may be late. request is as for Refusals.Repeats.
func (f *Fence) Refuses(c *Conn, request int64) bool {
	if c == nil || f.raised == 0 || c.Number == f.current || c.Opened >= f.raised && !c.Closed() {
		return false
	}
	return !f.refusals.Repeats(c, request)
}

// Accept notes that the request on c has taken effect.
func (f *Fence) Accept(c *Conn) {
	f.current = 0
	if c != nil {
		f.current = c.Number
	}
}

// maxRefusals is how many refused requests are remembered. A producer has at most five
// batches in flight, and few connections.
const maxRefusals = 32

// Refusals are the last requests that were refused because they may be late.
type Refusals []refusal

type refusal struct {
	conn    uint64
	request int64
	at      tick.Tick
}

// Repeats reports whether the request on c answers its own refusal, which shows that its
// client is waiting for it. If not, the caller must refuse it. request tells it from the
// sender's other requests.
func (rs *Refusals) Repeats(c *Conn, request int64) bool {
	if i := slices.IndexFunc(*rs, func(r refusal) bool { return r.conn == c.Number && r.request == request }); i >= 0 {
		return c.Read >= (*rs)[i].at && !c.Closed()
	}
	if len(*rs) == maxRefusals {
		*rs = slices.Delete(*rs, 0, 1)
	}
	*rs = append(*rs, refusal{c.Number, request, tick.Next()})
	return false
}
