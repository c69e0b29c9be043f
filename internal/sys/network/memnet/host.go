package memnet

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"time"
)

const (
	firstFreePort = 32768
	freePorts     = 28000
	backlog       = 4096
)

// host implements network.Network.
type host struct {
	net       *Net
	name      string
	ip        netip.Addr
	listeners map[uint16]*listener
	portsUsed int
}

func loopback() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

// resolve returns the host that address leads to from h.
func (h *host) resolve(address string) (*host, netip.AddrPort, error) {
	name, portText, err := net.SplitHostPort(address)
	if err != nil {
		return nil, netip.AddrPort{}, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, netip.AddrPort{}, &net.AddrError{Err: "invalid port", Addr: portText}
	}
	target := h
	ip, _ := netip.ParseAddr(name) // a name gives the zero Addr
	switch {
	case name == "":
		ip = netip.IPv4Unspecified()
	case name == "localhost":
		ip = loopback()
	case ip.IsLoopback() || ip.IsUnspecified():
	case h.net.hosts[name] != nil:
		target = h.net.hosts[name]
		ip = target.ip
	default:
		return nil, netip.AddrPort{}, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
	}
	return target, netip.AddrPortFrom(ip, uint16(port)), nil
}

func (h *host) freePort() (uint16, error) {
	for range freePorts {
		port := uint16(firstFreePort + h.portsUsed%freePorts)
		h.portsUsed++
		if h.listeners[port] == nil {
			return port, nil
		}
	}
	return 0, syscall.EADDRINUSE
}

// Listen implements network.Network.
func (h *host) Listen(_ context.Context, address string) (net.Listener, error) {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	owner, addr, err := h.resolve(address)
	port := addr.Port()
	switch {
	case err != nil:
	case owner != h:
		err = syscall.EADDRNOTAVAIL
	case port == 0:
		port, err = h.freePort()
	case h.listeners[port] != nil:
		err = syscall.EADDRINUSE
	}
	if err != nil {
		return nil, opError("listen", addr, err)
	}
	h.listeners[port] = &listener{host: h, addr: netip.AddrPortFrom(addr.Addr(), port)}
	return h.listeners[port], nil
}

// Dial implements network.Network. It takes one round trip.
func (h *host) Dial(ctx context.Context, address string) (net.Conn, error) {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	target, remote, err := h.resolve(address)
	if err == nil {
		err = h.net.roundTrip(ctx, route{h.name, target.name})
	}
	if err != nil {
		return nil, opError("dial", remote, err)
	}
	if remote.Addr().IsUnspecified() {
		remote = netip.AddrPortFrom(loopback(), remote.Port())
	}
	out, l := route{h.name, target.name}, target.listeners[remote.Port()]
	if l == nil || !l.accepts(remote.Addr()) || len(l.waiting) >= backlog || h.net.conditionOf(out).refused {
		return nil, opError("dial", remote, syscall.ECONNREFUSED)
	}
	port, err := h.freePort()
	if err != nil {
		return nil, opError("dial", remote, err)
	}
	local := netip.AddrPortFrom(h.ip, port)
	if remote.Addr().IsLoopback() {
		local = netip.AddrPortFrom(remote.Addr(), port)
	}
	client := &conn{net: h.net, route: out, local: local}
	client.peer = &conn{net: h.net, route: out.reverse(), local: remote, peer: client}
	for _, end := range []*conn{client, client.peer} {
		h.net.lastSerial++
		end.serial, h.net.conns[h.net.lastSerial] = h.net.lastSerial, end
	}
	l.waiting = append(l.waiting, client.peer)
	l.changed.wake()
	return client, nil
}

func (n *Net) roundTrip(ctx context.Context, out route) error {
	var answered time.Time
	for ctx.Err() == nil {
		there, back := n.conditionOf(out), n.conditionOf(out.reverse())
		if there.partitioned || back.partitioned {
			answered = time.Time{}
		} else if answered.IsZero() {
			answered = time.Now().Add(there.delay + back.delay)
		}
		if reached(answered) {
			return nil
		}
		n.wait(ctx, &n.healed, answered)
	}
	return ctx.Err()
}

func opError(op string, addr netip.AddrPort, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Addr: net.TCPAddrFromAddrPort(addr), Err: err}
}

type listener struct {
	host    *host
	addr    netip.AddrPort
	waiting []*conn
	closed  bool
	changed signal
}

func (l *listener) accepts(ip netip.Addr) bool {
	return l.addr.Addr().IsUnspecified() || l.addr.Addr() == ip
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.addr) }

func (l *listener) Accept() (net.Conn, error) {
	n := l.host.net
	n.mu.Lock()
	defer n.mu.Unlock()
	for len(l.waiting) == 0 {
		if l.closed {
			return nil, opError("accept", l.addr, net.ErrClosed)
		}
		n.wait(context.Background(), &l.changed)
	}
	c := l.waiting[0]
	l.waiting = l.waiting[1:]
	return c, nil
}

func (l *listener) Close() error {
	n := l.host.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if l.closed {
		return opError("close", l.addr, net.ErrClosed)
	}
	for _, c := range l.waiting {
		c.reset()
		delete(n.conns, c.serial)
	}
	l.closed, l.waiting = true, nil
	delete(l.host.listeners, l.addr.Port())
	l.changed.wake()
	return nil
}
