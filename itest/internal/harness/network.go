package harness

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/testing/testenv"
)

// A Network carries connections between named hosts through loopback proxies, and
// injects faults into them. It needs no privileges. A fault may be injected from any
// goroutine, and returns the function that ends it.
type Network struct {
	mu      sync.Mutex
	faults  []*linkFault
	relays  map[*relay]struct{}
	changed chan struct{} // closed and replaced when faults change
}

// NewNetwork returns a network with no routes and no faults.
func NewNetwork() *Network {
	return &Network{relays: map[*relay]struct{}{}, changed: make(chan struct{})}
}

// Hosts are the names of some of a Network's hosts.
type Hosts []string

type linkFault struct {
	from, to      Hosts
	drops, resets bool
	delay         time.Duration
}

func (f *linkFault) covers(from, to string) bool {
	return from != to && slices.Contains(f.from, from) && slices.Contains(f.to, to)
}

// Drop drops the packets of one direction. Data and closes on open connections arrive
// once the fault ends, as TCP would retransmit them. Neither side can open a new
// connection.
func (n *Network) Drop(from, to Hosts) (heal func()) {
	return n.inject(&linkFault{from: from, to: to, drops: true})
}

// Reject resets existing and new connections from the callers to the callees, and loses
// the data in flight. Connections the other way are unaffected.
func (n *Network) Reject(callers, callees Hosts) (heal func()) {
	return n.inject(&linkFault{from: callers, to: callees, resets: true})
}

// Delay delays each write in one direction.
func (n *Network) Delay(from, to Hosts, delay time.Duration) (heal func()) {
	return n.inject(&linkFault{from: from, to: to, delay: delay})
}

func (n *Network) inject(fault *linkFault) (heal func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.faults = append(n.faults, fault)
	for r := range n.relays {
		if fault.resets && fault.covers(r.caller, r.callee) {
			r.reset()
		}
	}
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.faults = slices.DeleteFunc(n.faults, func(f *linkFault) bool { return f == fault })
		close(n.changed)
		n.changed = make(chan struct{})
	}
}

// linkState returns the combined faults of one direction.
func (n *Network) linkState(from, to string) (sum linkFault, changed <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, f := range n.faults {
		if f.covers(from, to) {
			sum.drops, sum.resets, sum.delay = sum.drops || f.drops, sum.resets || f.resets, sum.delay+f.delay
		}
	}
	return sum, n.changed
}

// awaitUnblocked returns once bytes can go in a direction, or ctx has ended.
func (n *Network) awaitUnblocked(ctx context.Context, from, to string) {
	if link, _ := n.linkState(from, to); link.delay > 0 {
		time.Sleep(link.delay)
	}
	for link, changed := n.linkState(from, to); link.drops; link, changed = n.linkState(from, to) {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// Callers returns the hosts that have a connection open to a host.
func (n *Network) Callers(callee string) Hosts {
	n.mu.Lock()
	defer n.mu.Unlock()
	var callers Hosts
	for r := range n.relays {
		if r.callee == callee {
			callers = append(callers, r.caller)
		}
	}
	slices.Sort(callers)
	return slices.Compact(callers)
}

// A route is a proxy's address and where it leads.
type route struct {
	addr, target string
	callee       string
	// identify names a connection's caller. It may read from the connection, and
	// returns the stream to pass on in its place.
	identify func(conn io.Reader) (caller string, stream io.Reader, err error)
}

// Route returns an address at which one host reaches the target of another,
// until the test ends.
func (n *Network) Route(t testing.TB, caller, callee, target string) string {
	t.Helper()
	addr := testenv.FreeAddr(t)
	n.serve(t, route{addr, target, callee, func(conn io.Reader) (string, io.Reader, error) { return caller, conn, nil }})
	return addr
}

func (n *Network) serve(t testing.TB, via route) {
	t.Helper()
	listener, err := net.Listen("tcp", via.addr)
	Must(t, err)
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context())) // clients close in later cleanups
	var relays sync.WaitGroup
	relays.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			relays.Go(func() { n.proxy(ctx, via, conn.(*net.TCPConn)) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		cancel()
		relays.Wait()
	})
}

// A relay is one connection through a proxy.
type relay struct {
	caller, callee string
	reset          context.CancelFunc
}

func (n *Network) proxy(ctx context.Context, via route, in *net.TCPConn) {
	ctx, reset := context.WithCancel(ctx)
	defer reset()
	defer resetWith(ctx, in)()
	caller, stream, err := via.identify(in)
	if err != nil {
		return
	}
	r := &relay{caller, via.callee, reset}
	n.mu.Lock()
	n.relays[r] = struct{}{}
	n.mu.Unlock()
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.relays, r)
	}()

	there, _ := n.linkState(caller, via.callee)
	back, _ := n.linkState(via.callee, caller)
	if there.drops || back.drops {
		// The kernel has already accepted the connection, so silence stands in for a
		// lost handshake.
		n.awaitUnblocked(ctx, caller, via.callee)
		n.awaitUnblocked(ctx, via.callee, caller)
	}
	if there.drops || back.drops || there.resets {
		_ = in.SetLinger(0) // fails only if it is closed
		return
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", via.target)
	if err != nil {
		_ = in.SetLinger(0) // likewise
		return
	}
	out := conn.(*net.TCPConn)
	defer resetWith(ctx, out)()
	var responses sync.WaitGroup
	responses.Go(func() { n.pump(ctx, r, via.callee, caller, out, in) })
	n.pump(ctx, r, caller, via.callee, stream, out)
	responses.Wait()
}

// resetWith resets conn when ctx ends, unless the returned function closed it.
func resetWith(ctx context.Context, conn *net.TCPConn) (closeConn func()) {
	reset := func() {
		_ = conn.SetLinger(0) // fails only if it is closed
		conn.Close()
	}
	stop := context.AfterFunc(ctx, reset)
	return func() {
		if stop(); ctx.Err() != nil {
			reset()
		}
		conn.Close()
	}
}

// pump forwards one direction, including its EOF or reset.
func (n *Network) pump(ctx context.Context, r *relay, from, to string, source io.Reader, sink *net.TCPConn) {
	buffer := make([]byte, 16<<10)
	for {
		size, err := source.Read(buffer)
		if n.awaitUnblocked(ctx, from, to); ctx.Err() != nil {
			return
		}
		if _, err := sink.Write(buffer[:size]); err != nil {
			n.awaitUnblocked(ctx, to, from) // the reset has to travel too
			r.reset()
			return
		}
		if errors.Is(err, io.EOF) && sink.CloseWrite() == nil {
			return
		}
		if err != nil {
			r.reset()
			return
		}
	}
}
