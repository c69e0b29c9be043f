package codec

import (
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/pierrec/lz4/v4"
)

// blockBytes is the size of an LZ4 block as Kafka writes it.
const blockBytes = 64 << 10

// Writer appends one stream to a slice. Writing to memory cannot fail, so its
// methods return no errors. One that is dropped unfinished leaks nothing.
type Writer struct {
	plain      []byte      // the output, for None
	compressor *compressor // otherwise
}

// NewWriter starts a stream at the end of dst. The codec is one of the five.
func NewWriter(dst []byte, options Options) Writer {
	if options.Codec == None {
		return Writer{plain: dst}
	}
	c := compressors.Get().(*compressor)
	c.start(dst, options)
	return Writer{compressor: c}
}

// Append adds p to the stream.
func (w *Writer) Append(p []byte) {
	c := w.compressor
	if c == nil {
		w.plain = append(w.plain, p...)
		return
	}
	for len(p) > 0 {
		if c.buffered == blockBytes {
			c.flush()
		}
		n := copy(c.block[c.buffered:], p)
		c.buffered, p = c.buffered+n, p[n:]
	}
}

// Len returns the least length that Finish can return.
func (w *Writer) Len() int {
	if w.compressor == nil {
		return len(w.plain)
	}
	return len(w.compressor.out)
}

// Finish ends the stream, and returns dst with it appended.
func (w *Writer) Finish() []byte {
	out := w.plain
	if c := w.compressor; c != nil {
		out = c.finish()
		compressors.Put(c)
	}
	*w = Writer{}
	return out
}

// compressor gathers small writes into blocks, and keeps each codec's tables
// from one stream to the next.
type compressor struct {
	options  Options
	out      sink
	block    [blockBytes]byte
	buffered int

	stream  encoder    // for gzip and zstd
	pool    *sync.Pool // where stream returns
	lz4Fast *lz4.CompressorCCompat
	lz4High *lz4.CompressorCCompatHC
}

type encoder interface {
	io.WriteCloser
	Reset(io.Writer)
}

type sink []byte

func (s *sink) Write(p []byte) (int, error) {
	*s = append(*s, p...)
	return len(p), nil
}

var (
	compressors  = sync.Pool{New: func() any { return new(compressor) }}
	gzipEncoders [gzip.BestCompression + 1]sync.Pool // by level
)

func (c *compressor) start(dst []byte, options Options) {
	c.options, c.out = options, dst
	switch options.Codec {
	case Gzip:
		c.stream, c.pool = gzipEncoder(options.Levels.Gzip)
	case Zstd:
		c.stream, c.pool = zstdEncoder(options.Levels.Zstd)
	case Snappy:
		c.out = append(c.out, xerialHeader...)
	case LZ4:
		c.startLZ4()
	default:
		panic("codec: cannot compress with " + options.Codec.String())
	}
	if c.stream != nil {
		c.stream.Reset(&c.out)
	}
}

func (c *compressor) flush() {
	block := c.block[:c.buffered]
	c.buffered = 0
	switch {
	case len(block) == 0:
	case c.options.Codec == Snappy:
		c.out = appendXerialBlocks(c.out, block)
	case c.options.Codec == LZ4:
		c.writeLZ4(block)
	default:
		_, _ = c.stream.Write(block) // a sink never fails
	}
}

func (c *compressor) finish() []byte {
	c.flush()
	if c.options.Codec == LZ4 {
		c.out = le.AppendUint32(c.out, lz4EndMark)
	}
	if c.stream != nil {
		_ = c.stream.Close() // a sink never fails
		c.pool.Put(c.stream)
	}
	out := c.out
	c.out, c.stream, c.pool = nil, nil, nil
	return out
}

func gzipEncoder(level int) (encoder, *sync.Pool) {
	const zlibDefault = 6
	if level <= 0 {
		level = zlibDefault
	}
	level = min(level, gzip.BestCompression)
	pool := &gzipEncoders[level]
	if idle, ok := pool.Get().(encoder); ok {
		return idle, pool
	}
	w, _ := gzip.NewWriterLevel(nil, level) // the level is in range
	return w, pool
}
