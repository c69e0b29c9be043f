package transport

import (
	"io"
	"net"
	"time"
)

// gatherBytes is the room for responses that are sent in one write.
const gatherBytes = 64 << 10

// Output gathers responses on their way to a socket.
type Output struct {
	// Buffer is what has yet to be sent. Start from Begin, and store the result.
	Buffer []byte

	socket  net.Conn
	timeout time.Duration
	pooled  *buffer
	splices []splice
}

// splice is data that goes to the socket by itself, at an offset of Buffer.
type splice struct {
	at   int
	data io.WriterTo
}

// Begin returns Buffer, with room to append to.
func (o *Output) Begin() []byte {
	if o.Buffer == nil {
		o.pooled = getBuffer(gatherBytes)
		o.Buffer = o.pooled.bytes[:0]
	}
	return o.Buffer
}

// Splice has data write itself to the socket once the first at bytes of Buffer
// have gone. It must stay valid until the next Flush.
func (o *Output) Splice(at int, data io.WriterTo) {
	o.splices = append(o.splices, splice{at, data})
}

// Flush sends everything. After an error the connection is out of step, and
// must be closed.
func (o *Output) Flush() error {
	if o.Buffer == nil {
		return nil
	}
	defer o.Discard()
	if err := o.socket.SetWriteDeadline(deadlineAfter(o.timeout)); err != nil {
		return err
	}
	sent := 0
	for _, s := range o.splices {
		if _, err := o.socket.Write(o.Buffer[sent:s.at]); err != nil {
			return err
		}
		if _, err := s.data.WriteTo(o.socket); err != nil {
			return err
		}
		sent = s.at
	}
	if sent == len(o.Buffer) {
		return nil
	}
	_, err := o.socket.Write(o.Buffer[sent:])
	return err
}

// Discard drops what has not been sent. An idle connection keeps no buffer.
func (o *Output) Discard() {
	if o.pooled != nil {
		o.pooled.release()
	}
	clear(o.splices)
	o.Buffer, o.pooled, o.splices = nil, nil, o.splices[:0]
}

func (o *Output) flushIfFull() error {
	if len(o.Buffer) < gatherBytes/2 {
		return nil
	}
	return o.Flush()
}
