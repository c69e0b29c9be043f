package codec

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"

	"github.com/klauspost/compress/gzip"

	"github.com/klamm-mq/klamm/internal/sys/memlimit"
)

const (
	// readBytes is how much is asked at a time of a format without blocks.
	readBytes = 64 << 10
	// minBufferBytes fits a 64 KiB block behind most of a record.
	minBufferBytes = 128 << 10
)

// Reader decompresses one stream, a block at a time.
type Reader struct {
	options  Options
	slot     *Slot
	src      []byte // not yet decompressed
	buf      []byte // decompressed; the caller has yet to read its tail
	total    int64
	maxBytes int // held at once
	started  bool
	ended    bool

	lz4    lz4Frame
	source bytes.Reader // src, for gzip and zstd
	gzip   gzip.Reader
	zstd   zstdStream
}

var readers = sync.Pool{New: func() any { return new(Reader) }}

// NewReader starts on src, whose codec is not None. With a nil slot the
// caller bounds the number of its Readers itself.
func NewReader(src []byte, options Options, slot *Slot) *Reader {
	r := readers.Get().(*Reader)
	r.options, r.slot, r.src = options, slot, src
	if slot != nil && slot.spare != nil {
		r.buf, slot.spare = slot.spare, nil
	}
	r.buf, r.total, r.started, r.ended = r.buf[:0], 0, false, false
	r.maxBytes = slot.maxRecordBytes()
	slot.countInput(len(src))
	return r
}

// More returns unread followed by further bytes: at least n in all, unless the
// stream ends first. The argument is the tail of the last result, the rest of
// which becomes invalid. Memory grows with what the stream really holds, so n
// may come from untrusted input.
func (r *Reader) More(unread []byte, n int) ([]byte, error) {
	if len(unread) >= n || r.ended {
		return unread, nil
	}
	r.buf = r.buf[:copy(r.buf, unread)]
	for len(r.buf) < n && !r.ended {
		if len(r.buf) >= r.maxBytes {
			return nil, fmt.Errorf("%w: a record has %d bytes, and the limit is %d", ErrTooLarge, n, r.maxBytes)
		}
		if err := r.slot.checkMemory(len(r.buf)); err != nil {
			return nil, err
		}
		before := len(r.buf)
		if err := r.readBlock(); err != nil {
			return nil, err
		}
		r.started = true
		r.total += int64(len(r.buf) - before)
		if limit := r.maxStreamBytes(); r.total > limit {
			return nil, fmt.Errorf("%w: the records have more than %d bytes", ErrTooLarge, limit)
		}
		if err := r.slot.countOutput(len(r.buf) - before); err != nil {
			return nil, err
		}
	}
	return r.buf, nil
}

// maxStreamBytes stops a decompression bomb. Kafka's own producer counts the uncompressed
// bytes of a batch in an int32.
func (r *Reader) maxStreamBytes() int64 { return min(16*int64(r.maxBytes), math.MaxInt32) }

// Close ends the use of the Reader and of all that it returned.
func (r *Reader) Close() {
	r.zstd.release()
	if cap(r.buf) > largeBytes {
		r.buf = nil
	}
	// The pool keeps a Reader for each processor, however few Slots are in use.
	if r.slot != nil && cap(r.buf) > minBufferBytes && memoryLimit.Load() > 0 {
		r.slot.spare, r.buf = r.buf, nil
	}
	r.slot, r.src = nil, nil
	r.source.Reset(nil)
	readers.Put(r)
}

// readBlock appends to buf, or sets ended, or both.
func (r *Reader) readBlock() error {
	switch r.options.Codec {
	case Gzip:
		return r.readGzip()
	case Snappy:
		return r.readSnappy()
	case LZ4:
		return r.readLZ4()
	case Zstd:
		return r.readZstd()
	default:
		return errors.New("the codecs are gzip, snappy, lz4 and zstd")
	}
}

// room returns n bytes just beyond buf.
func (r *Reader) room(n int) []byte {
	needed := len(r.buf) + n
	if needed > cap(r.buf) {
		size := max(needed, min(2*cap(r.buf), r.maxBytes+minBufferBytes), minBufferBytes)
		memlimit.MakeRoom(int64(size))
		r.buf = append(make([]byte, 0, size), r.buf...)
	}
	return r.buf[len(r.buf):needed:needed]
}

// fill takes the first n bytes of the last room into buf.
func (r *Reader) fill(n int) { r.buf = r.buf[:len(r.buf)+n] }

// take splits n bytes off src.
func (r *Reader) take(n uint32) ([]byte, error) {
	if uint64(n) > uint64(len(r.src)) {
		return nil, io.ErrUnexpectedEOF
	}
	head := r.src[:n]
	r.src = r.src[n:]
	return head, nil
}

func (r *Reader) readGzip() error {
	if !r.started {
		r.source.Reset(r.src)
		if err := r.gzip.Reset(&r.source); err != nil {
			return err
		}
	}
	return r.readFrom(&r.gzip)
}

func (r *Reader) readFrom(stream io.Reader) error {
	n, err := stream.Read(r.room(readBytes))
	r.fill(n)
	if err == io.EOF {
		r.ended = true
		return nil
	}
	return err
}
