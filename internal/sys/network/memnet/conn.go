package memnet

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// windowBytes is how much may be written and not yet read before a writer waits.
const windowBytes = 256 << 10

// packet is part of a write or, without data, the end of the stream.
type packet struct {
	data []byte
	// arrives is zero while a partition holds the packet back.
	arrives time.Time
}

// conn is one end of a connection.
type conn struct {
	net    *Net
	route  route // of what this end sends
	local  netip.AddrPort
	peer   *conn
	serial int

	inbox      []packet
	inboxBytes int

	readDeadline, writeDeadline time.Time
	// writing keeps concurrent writes from interleaving.
	writing                       bool
	closed, writeClosed, wasReset bool
	changed                       signal
}

func (c *conn) Read(p []byte) (int, error) {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	for {
		if err := c.usable(c.readDeadline); err != nil {
			return 0, opError("read", c.peer.local, err)
		}
		n := c.drain(p)
		var next packet
		if len(c.inbox) > 0 {
			next = c.inbox[0]
		}
		switch {
		case n > 0 || len(p) == 0:
			c.peer.changed.wake()
			return n, nil
		case reached(next.arrives) && next.data == nil:
			return 0, io.EOF
		}
		c.net.wait(context.Background(), &c.changed, c.readDeadline, next.arrives)
	}
}

// drain moves the bytes that have arrived into p.
func (c *conn) drain(p []byte) (n int) {
	for n < len(p) && len(c.inbox) > 0 && c.inbox[0].data != nil && reached(c.inbox[0].arrives) {
		next := &c.inbox[0]
		copied := copy(p[n:], next.data)
		n += copied
		if next.data = next.data[copied:]; len(next.data) == 0 {
			*next = packet{}
			c.inbox = c.inbox[1:]
		}
	}
	c.inboxBytes -= n
	return n
}

func (c *conn) Write(p []byte) (n int, err error) {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	for c.writing {
		c.net.wait(context.Background(), &c.changed)
	}
	c.writing = true
	defer func() {
		c.writing = false
		c.changed.wake()
	}()
	for {
		peerClosedAt := c.peerCloseArrives()
		if err = c.usable(c.writeDeadline); err == nil && (c.writeClosed || reached(peerClosedAt)) {
			err = syscall.EPIPE
		}
		if err != nil {
			return n, opError("write", c.peer.local, err)
		}
		if size := min(len(p)-n, windowBytes-c.peer.inboxBytes); size > 0 {
			c.send(bytes.Clone(p[n : n+size]))
			n += size
		}
		if n == len(p) {
			return n, nil
		}
		c.net.wait(context.Background(), &c.changed, c.writeDeadline, peerClosedAt)
	}
}

// peerCloseArrives returns when this end learns that the peer has closed, or zero.
func (c *conn) peerCloseArrives() time.Time {
	if !c.peer.closed || len(c.inbox) == 0 {
		return time.Time{}
	}
	return c.inbox[len(c.inbox)-1].arrives
}

func (c *conn) usable(deadline time.Time) error {
	switch {
	case c.closed:
		return net.ErrClosed
	case c.wasReset:
		return syscall.ECONNRESET
	case reached(deadline):
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (c *conn) send(data []byte) {
	c.peer.inbox = append(c.peer.inbox, packet{data: data, arrives: c.arrival()})
	c.peer.inboxBytes += len(data)
	c.peer.changed.wake()
}

// arrival returns when what this end sends now will arrive, or zero.
func (c *conn) arrival() time.Time {
	if condition := c.net.conditionOf(c.route); !condition.partitioned {
		return time.Now().Add(condition.delay)
	}
	return time.Time{}
}

// releaseHeld delivers the packets that a network partition held back, if it has healed.
func (c *conn) releaseHeld() {
	arrives := c.peer.arrival()
	for i := range c.inbox {
		if c.inbox[i].arrives.IsZero() {
			c.inbox[i].arrives = arrives
		}
	}
	c.changed.wake()
}

// reset resets both ends.
func (c *conn) reset() {
	for _, end := range []*conn{c, c.peer} {
		end.wasReset, end.inbox, end.inboxBytes = true, nil, 0
		end.changed.wake()
	}
}

// update changes this end's state, unless it is closed.
func (c *conn) update(op string, change func()) error {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	if c.closed {
		return opError(op, c.peer.local, net.ErrClosed)
	}
	change()
	c.changed.wake()
	return nil
}

func (c *conn) closeWrite() {
	if !c.writeClosed {
		c.writeClosed = true
		c.send(nil)
	}
}

// CloseWrite ends the stream to the peer, as net.TCPConn's does.
func (c *conn) CloseWrite() error { return c.update("close", c.closeWrite) }

func (c *conn) Close() error {
	return c.update("close", func() {
		c.closeWrite()
		c.closed, c.inbox = true, nil
		delete(c.net.conns, c.serial)
		c.peer.changed.wake()
	})
}

func (c *conn) SetDeadline(t time.Time) error {
	return c.update("set", func() { c.readDeadline, c.writeDeadline = t, t })
}

func (c *conn) SetReadDeadline(t time.Time) error {
	return c.update("set", func() { c.readDeadline = t })
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	return c.update("set", func() { c.writeDeadline = t })
}

func (c *conn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.local) }
func (c *conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.peer.local) }
