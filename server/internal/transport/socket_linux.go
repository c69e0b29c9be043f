package transport

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// peerClosed reports whether the peer has ended its stream, without reading from it.
func peerClosed(socket net.Conn) (closed bool) {
	control(socket, func(fd uintptr) {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
		closed = err == nil && n > 0
	})
	return closed
}

// limitUnsent bounds the data that the kernel holds for a client that does not read.
// Unlike a small send buffer, it does not slow down one that does.
func limitUnsent(socket net.Conn, bytes int) {
	control(socket, func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, bytes) // the socket works without it
	})
}

// control does nothing with a socket that has no descriptor, or is closed.
func control(socket net.Conn, use func(fd uintptr)) {
	if conn, ok := socket.(syscall.Conn); ok {
		if raw, err := conn.SyscallConn(); err == nil {
			_ = raw.Control(use)
		}
	}
}
