// Package memnet is a TCP network in memory for tests, with named hosts and
// faults between them. It starts no goroutines, and waits only on channels and
// timers, so it suits testing/synctest; create it inside the bubble.
//
// Net.mu guards everything, and nothing waits while holding it.
package memnet

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/network"
)

// Any stands for every other host in a fault.
const Any = "*"

// Net is a set of hosts.
type Net struct {
	mu     sync.Mutex
	hosts  map[string]*host // by name, and by address
	lastIP netip.Addr
	faults []*fault
	// conns are the ends not yet closed, by serial number. Keyed by pointer, their order
	// would differ when a simulation seed is replayed.
	conns      map[int]*conn
	lastSerial int
	healed     signal
}

// New returns a network with no hosts.
func New() *Net {
	return &Net{
		hosts:  make(map[string]*host),
		lastIP: netip.AddrFrom4([4]byte{10, 0, 0, 0}),
		conns:  make(map[int]*conn),
	}
}

// Host returns the network as the named host sees it, adding the host on first
// use. Others reach it by its name or its address in 10.0.0.0/8. Each host has
// its own ports, and its own localhost.
func (n *Net) Host(name string) network.Network {
	n.mu.Lock()
	defer n.mu.Unlock()
	if h := n.hosts[name]; h != nil {
		return h
	}
	ip, err := netip.ParseAddr(name)
	for err != nil || n.hosts[ip.String()] != nil {
		n.lastIP = n.lastIP.Next()
		ip, err = n.lastIP, nil
	}
	h := &host{net: n, name: name, ip: ip, listeners: make(map[uint16]*listener)}
	n.hosts[name], n.hosts[ip.String()] = h, h
	return h
}

// OpenConns returns how many ends of connections have not been closed.
func (n *Net) OpenConns() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.conns)
}

// route is one direction between two hosts.
type route struct{ from, to string }

// covers reports whether a fault on r applies to other. Any never matches a host's
// route to itself.
func (r route) covers(other route) bool {
	return r == other || other.from != other.to &&
		(r.from == Any || r.from == other.from) && (r.to == Any || r.to == other.to)
}

func (r route) reverse() route { return route{from: r.to, to: r.from} }

// condition is the sum of the faults on a route.
type condition struct {
	refused, partitioned bool
	delay                time.Duration
}

type fault struct {
	route
	condition
}

// Refuse fails new connections from one host to another, until heal is called.
func (n *Net) Refuse(from, to string) (heal func()) {
	return n.addFault(&fault{route{from, to}, condition{refused: true}})
}

// Delay adds d to all that one host sends another, until heal is called.
func (n *Net) Delay(from, to string, d time.Duration) (heal func()) {
	return n.addFault(&fault{route{from, to}, condition{delay: d}})
}

// Partition holds back all that one host sends another, closes included, until
// heal is called; then it arrives, as TCP would resend it. The other direction
// still flows, but new connections hang both ways.
func (n *Net) Partition(from, to string) (heal func()) {
	return n.addFault(&fault{route{from, to}, condition{partitioned: true}})
}

// Cut resets the connections between two hosts, and drops what was not yet read.
func (n *Net) Cut(a, b string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	between := route{a, b}
	for _, c := range n.conns {
		if between.covers(c.route) || between.covers(c.route.reverse()) {
			c.reset()
		}
	}
}

func (n *Net) addFault(f *fault) (heal func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.faults = append(n.faults, f)
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.faults = slices.DeleteFunc(n.faults, func(other *fault) bool { return other == f })
		for _, c := range n.conns {
			c.releaseHeld()
		}
		n.healed.wake()
	}
}

func (n *Net) conditionOf(r route) (sum condition) {
	for _, f := range n.faults {
		if f.covers(r) {
			sum = condition{sum.refused || f.refused, sum.partitioned || f.partitioned, sum.delay + f.delay}
		}
	}
	return sum
}

// signal wakes the goroutines that wait for a change. The zero signal is ready for use.
type signal struct{ waiting chan struct{} }

func (s *signal) wake() {
	if s.waiting != nil {
		close(s.waiting)
		s.waiting = nil
	}
}

// wait releases n.mu until s is woken, ctx ends or the earliest of times is reached.
// Zero times are ignored.
func (n *Net) wait(ctx context.Context, s *signal, times ...time.Time) {
	if s.waiting == nil {
		s.waiting = make(chan struct{})
	}
	woken := s.waiting
	var timeout <-chan time.Time
	if times = slices.DeleteFunc(times, time.Time.IsZero); len(times) > 0 {
		timer := time.NewTimer(time.Until(slices.MinFunc(times, time.Time.Compare)))
		defer timer.Stop()
		timeout = timer.C
	}
	n.mu.Unlock()
	defer n.mu.Lock()
	select {
	case <-woken:
	case <-timeout:
	case <-ctx.Done():
	}
}

func reached(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }
