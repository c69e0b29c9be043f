// Package network is the interface through which a broker listens and dials, so that a
// test can run a whole cluster on a simulated network. It takes no locks.
package network

import (
	"context"
	"net"
)

// Network makes TCP connections. Addresses have the form host:port.
type Network interface {
	Listen(ctx context.Context, address string) (net.Listener, error)
	Dial(ctx context.Context, address string) (net.Conn, error)
}

// TCP is the operating system's network.
type TCP struct{}

// Listen implements Network.
func (TCP) Listen(ctx context.Context, address string) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp", address)
}

// Dial implements Network.
func (TCP) Dial(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}
