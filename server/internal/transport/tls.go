package transport

import (
	"crypto/tls"
	"net"
	"sync"
)

const (
	// recordBytes is the most that one TLS record holds.
	recordBytes = 16 << 10
	batchBytes  = 128 << 10
)

// TLSConn is the server's end of an encrypted connection. Where package tls
// makes a system call for each record of a long write, it makes one for many.
type TLSConn struct {
	*tls.Conn
	wire *batcher
}

// NewTLSConn does not start the handshake.
func NewTLSConn(socket net.Conn, config *tls.Config) TLSConn {
	wire := &batcher{Conn: socket}
	return TLSConn{tls.Server(wire, config), wire}
}

// Write must not be called concurrently.
func (c TLSConn) Write(p []byte) (int, error) {
	if len(p) <= recordBytes {
		return c.Conn.Write(p)
	}
	c.wire.hold()
	n, err := c.Conn.Write(p)
	if errRelease := c.wire.release(); err == nil && errRelease != nil {
		return 0, errRelease
	}
	return n, err
}

// batcher gathers what is written between hold and release.
type batcher struct {
	net.Conn

	// mu is needed because reading can make package tls write.
	mu    sync.Mutex
	batch *buffer // nil unless holding
	used  int
}

func (b *batcher) hold() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.batch = getBuffer(batchBytes)
}

func (b *batcher) Write(record []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.batch != nil && b.used+len(record) > batchBytes {
		if err := b.flush(); err != nil {
			return 0, err
		}
	}
	if b.batch == nil || len(record) > batchBytes {
		return b.Conn.Write(record)
	}
	b.used += copy(b.batch.bytes[b.used:], record)
	return len(record), nil
}

func (b *batcher) flush() error {
	_, err := b.Conn.Write(b.batch.bytes[:b.used])
	b.used = 0
	return err
}

func (b *batcher) release() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.flush()
	b.batch.release()
	b.batch = nil
	return err
}
