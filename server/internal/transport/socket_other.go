//go:build !linux

package transport

import "net"

// Elsewhere, a parked request runs its course, and the kernel sizes its buffers.

func peerClosed(net.Conn) bool { return false }

func limitUnsent(net.Conn, int) {}
