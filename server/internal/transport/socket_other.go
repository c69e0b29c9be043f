//go:build !linux

package transport

import "net"

// On other systems, a parked request waits until its timeout, and the kernel sizes its buffers.

func peerClosed(net.Conn) bool { return false }

func limitUnsent(net.Conn, int) {}
