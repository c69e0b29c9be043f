package transport

import (
	"crypto/tls"
	"net"
	"sync"
)

const (
	// tlsRecordBytes is the most that one TLS record holds.
	tlsRecordBytes = 16 << 10
	tlsBufferBytes = 128 << 10
)

// TLSConn is the server's end of an encrypted connection. Package tls makes a
// system call for each TLS record of a long write. TLSConn makes one for many.
type TLSConn struct {
	*tls.Conn
	socket *bufferedConn
}

// NewTLSConn does not start the handshake.
func NewTLSConn(socket net.Conn, config *tls.Config) TLSConn {
	wire := &bufferedConn{Conn: socket}
	return TLSConn{tls.Server(wire, config), wire}
}

// Write must not be called concurrently.
func (c TLSConn) Write(p []byte) (int, error) {
	if len(p) <= tlsRecordBytes {
		return c.Conn.Write(p)
	}
	c.socket.startBuffering()
	n, err := c.Conn.Write(p)
	if errFlush := c.socket.stopBuffering(); err == nil && errFlush != nil {
		return 0, errFlush
	}
	return n, err
}

// bufferedConn buffers what is written between startBuffering and stopBuffering.
type bufferedConn struct {
	net.Conn

	// mu is needed because reading can make package tls write.
	mu     sync.Mutex
	buffer *buffer // nil unless buffering
	used   int
}

func (b *bufferedConn) startBuffering() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.buffer = getBuffer(tlsBufferBytes)
}

func (b *bufferedConn) Write(record []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.buffer != nil && b.used+len(record) > tlsBufferBytes {
		if err := b.flush(); err != nil {
			return 0, err
		}
	}
	if b.buffer == nil || len(record) > tlsBufferBytes {
		return b.Conn.Write(record)
	}
	b.used += copy(b.buffer.bytes[b.used:], record)
	return len(record), nil
}

func (b *bufferedConn) flush() error {
	_, err := b.Conn.Write(b.buffer.bytes[:b.used])
	b.used = 0
	return err
}

func (b *bufferedConn) stopBuffering() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.flush()
	b.buffer.release()
	b.buffer = nil
	return err
}
