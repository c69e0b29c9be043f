package transport

import (
	"io"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// A large response makes progress each time the client takes writeChunkBytes.
	writeChunkBytes = 256 << 10
	// tlsWriteBytes is the memory that TLS uses for a long write.
	tlsWriteBytes = 2 * tlsBufferBytes
)

// Output buffers the responses for a socket.
type Output struct {
	// Buffer is what has yet to be sent. Start from Begin, and store the result.
	Buffer []byte

	conn    *Conn
	writing stopwatch
	pooled  *buffer
	splices []splice
	// pipelined counts those responses in Buffer. The first was ready at readyAt.
	pipelined int
	readyAt   time.Time
}

// splice is data that writes itself to the socket, as with sendfile, at an offset
// of Buffer.
type splice struct {
	at   int
	data io.WriterTo
}

// Begin returns Buffer, with room to append to.
func (o *Output) Begin() []byte {
	if o.Buffer == nil {
		o.pooled = getBuffer(o.allowance())
		o.Buffer = o.pooled.bytes[:0]
	}
	return o.Buffer
}

// finish buffers a pipelined response.
func (o *Output) finish(response Pending) {
	o.Buffer = response.Finish(o.Begin())
	if o.pipelined++; o.pipelined == 1 {
		o.readyAt = time.Now()
	}
}

func (o *Output) allowance() int { return o.conn.server.opts.AllowanceBytes }

// Room returns how long Buffer may grow by copying data that could be spliced
// instead. That is wanted, unless memory is short.
func (o *Output) Room(wanted int) int {
	if work := o.conn.server.work; work.used.Load() > work.capacity/2 {
		return min(wanted, o.allowance()/4)
	}
	return wanted
}

// Splice has data write itself to the socket once the first at bytes of Buffer
// are sent. It must stay valid until the next Flush.
func (o *Output) Splice(at int, data io.WriterTo) {
	o.splices = append(o.splices, splice{at, data})
}

// Flush sends everything. After an error part of a frame may be missing, so
// the connection must be closed.
func (o *Output) Flush() error {
	if o.Buffer == nil {
		return nil
	}
	defer o.Discard()
	c, now := o.conn, time.Now()
	if err := c.socket.SetWriteDeadline(deadlineAfter(now, c.server.opts.IdleTimeout)); err != nil {
		return err
	}
	if o.pipelined > 0 {
		defer func() { c.server.opts.OnPipelinedSent(o.pipelined, now.Sub(o.readyAt), time.Since(now)) }()
	}
	// A client that never reads this counts as stalled.
	o.writing.start(c.server, now)
	defer o.writing.stop()
	if held := o.heldBytes(); held > 0 {
		c.server.work.forceAcquire(c, held)
		defer c.server.work.release(c, held)
	}

	sent := 0
	for _, s := range o.splices {
		if err := o.write(o.Buffer[sent:s.at]); err != nil {
			return err
		}
		if _, err := s.data.WriteTo(c.socket); err != nil {
			return err
		}
		o.writing.start(c.server, time.Now())
		sent = s.at
	}
	err := o.write(o.Buffer[sent:])
	if !c.answered.Load() && c.key.Load() != int32(kmsg.ApiVersions) {
		c.answered.Store(true)
	}
	return err
}

// heldBytes is the memory that sending takes beyond the allowance.
func (o *Output) heldBytes() (held int64) {
	if cap(o.Buffer) > o.allowance() {
		held = int64(cap(o.Buffer))
	}
	if o.conn.socket != o.conn.raw && (len(o.splices) > 0 || len(o.Buffer) > tlsRecordBytes) {
		held += tlsWriteBytes
	}
	return held
}

func (o *Output) write(data []byte) error {
	for part := range slices.Chunk(data, writeChunkBytes) {
		if _, err := o.conn.socket.Write(part); err != nil {
			return err
		}
		if len(part) == writeChunkBytes {
			o.writing.start(o.conn.server, time.Now())
		}
	}
	return nil
}

// Discard drops what has not been sent. An idle connection keeps no buffer.
func (o *Output) Discard() {
	if o.pooled != nil {
		o.pooled.release()
	}
	clear(o.splices)
	o.Buffer, o.pooled, o.splices, o.pipelined = nil, nil, o.splices[:0], 0
}

func (o *Output) flushIfFull() error {
	if len(o.Buffer) < o.allowance()/2 {
		return nil
	}
	return o.Flush()
}
