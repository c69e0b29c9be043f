package transport

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/tick"
)

const (
	// A connection's buffer starts small, and grows to its allowance if its
	// traffic fills it.
	firstBufferBytes = 4 << 10
	// A large frame makes progress each time 1/progressSteps of it arrives.
	progressSteps = 8

	lengthBytes = 4
	// A frame's length and API key are enough to refuse it.
	prefixBytes = lengthBytes + 2
	// The shortest request is a key, a version and a correlation id.
	minFrameBytes = 8

	// minWait is more than it takes to read bytes that have already arrived.
	minWait = 100 * time.Microsecond
)

var errIdle = errors.New("idle for longer than connections.max.idle.ms")

// input is the bytes read from a socket and not yet handled.
type input struct {
	buffer     *buffer
	start, end int
	// filled means that the last read filled the buffer.
	filled bool
	// lastRead is when the last read returned, and arrived is when its bytes may have come.
	lastRead, arrived tick.Tick
}

// noteRead times a read that began at the given tick and time. Unless it is seen to have
// waited, its bytes may have been there ever since the read before.
func (in *input) noteRead(began tick.Tick, beganAt time.Time) {
	in.arrived, in.lastRead = in.lastRead, tick.Now()
	if in.arrived != in.lastRead && (in.lastRead != began || time.Since(beganAt) >= minWait) {
		in.arrived = in.lastRead
	}
}

func (in *input) unread() []byte {
	if in.buffer == nil {
		return nil
	}
	return in.buffer.bytes[in.start:in.end]
}

// makeRoom moves the unread bytes to the front of a buffer that can hold need bytes.
func (in *input) makeRoom(need, allowanceBytes int) {
	target := in.buffer
	switch {
	case target == nil:
		target = getBuffer(firstBufferBytes)
	case len(target.bytes) < allowanceBytes && (in.filled || need > len(target.bytes)):
		target = getBuffer(allowanceBytes)
	}
	in.start, in.end = 0, copy(target.bytes, in.unread())
	if target != in.buffer {
		in.release()
		in.buffer = target
	}
}

func (in *input) release() {
	if in.buffer != nil {
		in.buffer.release()
		in.buffer = nil
	}
}

// frame is one request. A large one holds a buffer, and part of the budget.
type frame struct {
	bytes  []byte
	buffer *buffer
	budget *budget
	charge int64
}

func (f frame) release(c *Conn) {
	if f.buffer == nil {
		return
	}
	// A large buffer is not pooled: the pool keeps one for each processor, outside
	// any budget.
	if f.charge <= f.budget.capacity/8 {
		f.buffer.release()
	}
	f.budget.release(c, f.charge)
}

func (c *Conn) nextFrame() (frame, error) {
	if err := c.fill(1); err != nil {
		return frame{}, err
	}
	c.Timing.Read, c.Timing.Arrived = c.in.lastRead, c.in.arrived
	if err := c.fill(lengthBytes); err != nil {
		return frame{}, err
	}
	size := int(int32(binary.BigEndian.Uint32(c.in.unread())))
	if size < minFrameBytes || size > c.server.opts.MaxFrameBytes {
		return frame{}, fmt.Errorf("a frame begins %q, which claims %d bytes; the limit, from socket.request.max.bytes or memory, is %d",
			c.in.unread()[:lengthBytes], size, c.server.opts.MaxFrameBytes)
	}
	if err := c.fill(prefixBytes); err != nil {
		return frame{}, err
	}
	prefix := c.in.unread()
	key := int16(binary.BigEndian.Uint16(prefix[lengthBytes:]))
	switch limit := c.server.opts.MaxRequestBytes(key); {
	case limit == 0:
		return frame{}, fmt.Errorf("this broker serves no API %d; the frame begins %q", key, prefix[:prefixBytes])
	case size > limit:
		return frame{}, fmt.Errorf("a request of API %d has %d bytes, and the limit is %d", key, size, limit)
	case lengthBytes+size > c.server.opts.AllowanceBytes:
		return c.readLargeFrame(size)
	}
	if err := c.fill(lengthBytes + size); err != nil {
		return frame{}, err
	}
	bytes := c.in.unread()[lengthBytes:][:size:size]
	c.in.start += lengthBytes + size
	return frame{bytes: bytes}, nil
}

// fill reads until need bytes are buffered.
func (c *Conn) fill(need int) error {
	for len(c.in.unread()) < need {
		if err := c.flushBeforeWaiting(); err != nil {
			return err
		}
		c.in.makeRoom(need, c.server.opts.AllowanceBytes)
		room := c.in.buffer.bytes[c.in.end:]
		n, err := c.read(room, c.in.end > 0)
		if err != nil {
			return err
		}
		c.in.end, c.in.filled = c.in.end+n, n == len(room)
	}
	return nil
}

func (c *Conn) readLargeFrame(size int) (frame, error) {
	// A length alone reserves nothing: the sender must first fill its allowance.
	if err := c.fill(c.server.opts.AllowanceBytes); err != nil {
		return frame{}, err
	}
	if err := c.flushBeforeWaiting(); err != nil {
		return frame{}, err
	}
	f := frame{budget: c.server.frames}
	if int64(size) > f.budget.capacity/8 {
		f.budget = c.server.hugeFrames
	}
	var err error
	if f.charge, err = f.budget.acquire(c, int64(bufferBytes(size))); err != nil {
		return frame{}, err
	}
	f.buffer = getBuffer(size)
	f.bytes = f.buffer.bytes[:size:size]
	have := copy(f.bytes, c.in.unread()[lengthBytes:])
	c.in.start = c.in.end

	if err := c.readRest(f.bytes[have:]); err != nil {
		f.release(c)
		return frame{}, incompleteFrameError(err)
	}
	return f, nil
}

// readRest has one deadline for the whole frame, so that a slow sender cannot hold
// the budget for long.
func (c *Conn) readRest(rest []byte) error {
	if err := c.socket.SetReadDeadline(deadlineAfter(time.Now(), c.server.opts.StallTimeout)); err != nil {
		return err
	}
	defer c.reading.stop()
	stride, sinceProgress := len(rest)/progressSteps, len(rest)
	for len(rest) > 0 {
		if sinceProgress >= stride {
			c.reading.start(c.server, time.Now())
			sinceProgress = 0
		}
		n, err := c.socket.Read(rest)
		if rest, sinceProgress = rest[n:], sinceProgress+n; err != nil && len(rest) > 0 {
			return err
		}
	}
	return nil
}

func (c *Conn) read(room []byte, midFrame bool) (int, error) {
	timeout := c.server.opts.IdleTimeout
	if midFrame {
		timeout = c.server.opts.StallTimeout
	}
	now := time.Now()
	if err := c.socket.SetReadDeadline(deadlineAfter(now, timeout)); err != nil {
		return 0, err
	}
	began := tick.Now()
	n, err := c.socket.Read(room)
	c.in.noteRead(began, now)
	switch {
	case n > 0 || err == nil:
		return n, nil
	case midFrame:
		return 0, incompleteFrameError(err)
	case !errors.Is(err, os.ErrDeadlineExceeded):
		return 0, err
	case c.pending.Load() > 0:
		return 0, nil // the client is waiting for a response
	}
	return 0, errIdle
}

func incompleteFrameError(err error) error {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errors.New("a frame stalled for longer than request.timeout.ms")
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the client disconnected in the middle of a frame")
	}
	return err
}

// deadlineAfter treats a timeout that is not positive as none.
func deadlineAfter(now time.Time, timeout time.Duration) time.Time {
	if timeout <= 0 {
		return time.Time{}
	}
	return now.Add(timeout)
}
