package codec

import (
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/klamm-mq/klamm/internal/sys/memlimit"
)

const (
	// maxZstdWindow is what level 22 asks for, and the most that the C library
	// in Kafka and its clients will decode.
	maxZstdWindow = 128 << 20
	// wholeZstdBytes is the largest stream that is decoded in one call, which
	// needs neither a window nor a copy out of it.
	wholeZstdBytes = 1 << 20
)

// zstdStream is the decoder that a Reader is using.
type zstdStream struct {
	decoder   *zstd.Decoder
	shared    bool // it belongs to idleZstd
	streaming bool
}

// idleZstd holds a decoder for every Slot. Each is tiny until it is used. They
// are made up front, and not kept in a sync.Pool, because a decoder holds a
// channel: one made inside a synctest bubble is fatal to use in the next.
var idleZstd = func() *zstdDecoders {
	d := &zstdDecoders{idle: make([]*zstd.Decoder, len(slots)+1)}
	for i := range d.idle {
		d.idle[i] = newZstdDecoder()
	}
	return d
}()

type zstdDecoders struct {
	mu   sync.Mutex
	idle []*zstd.Decoder
}

func (d *zstdDecoders) get() zstdStream {
	d.mu.Lock()
	defer d.mu.Unlock()
	last := len(d.idle) - 1
	if last < 0 {
		return zstdStream{decoder: newZstdDecoder()}
	}
	decoder := d.idle[last]
	d.idle = d.idle[:last]
	return zstdStream{decoder: decoder, shared: true}
}

func (d *zstdDecoders) put(decoder *zstd.Decoder) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.idle = append(d.idle, decoder)
}

// newZstdDecoder returns a decoder that starts no goroutine, so needs no Close.
func newZstdDecoder() *zstd.Decoder {
	decoder, _ := zstd.NewReader(nil, // the options are in range
		zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxWindow(maxZstdWindow))
	return decoder
}

func (s *zstdStream) release() {
	if s.shared {
		if s.streaming {
			_ = s.decoder.ResetWithOptions(nil, zstd.WithDecoderMaxWindow(maxZstdWindow)) // as it was made
		}
		idleZstd.put(s.decoder)
	}
	*s = zstdStream{}
}

func (r *Reader) readZstd() error {
	if r.started {
		return r.readFrom(r.zstd.decoder)
	}
	var header zstd.Header
	if err := header.Decode(r.src); err != nil {
		return err
	}
	window := header.WindowSize
	if header.SingleSegment {
		window = header.FrameContentSize
	}
	if window > maxZstdWindow {
		return errWindow(window, maxZstdWindow)
	}

	r.zstd = idleZstd.get()
	// Java's frames do not state their size, so it may take a try to find out.
	if header.FrameContentSize <= wholeZstdBytes && len(r.src) <= wholeZstdBytes/2 {
		whole, err := r.zstd.decoder.DecodeAll(r.src, r.room(wholeZstdBytes)[:0])
		if err == nil && len(whole) <= wholeZstdBytes {
			r.fill(len(whole))
			r.ended = true
			return nil
		}
		if err != nil && !errors.Is(err, zstd.ErrDecoderSizeExceeded) && len(whole) < wholeZstdBytes/2 {
			return err
		}
	}
	return r.startZstdStream(window)
}

func errWindow(window, limit uint64) error {
	return fmt.Errorf("%w: the frame needs a window of %d bytes, and the limit is %d", ErrTooLarge, window, limit)
}

func (r *Reader) startZstdStream(window uint64) error {
	r.source.Reset(r.src)
	if window > largeBytes {
		limit := uint64(min(r.maxBytes, maxZstdWindow))
		if window > limit {
			return errWindow(window, limit)
		}
		if err := r.slot.checkMemory(int(window)); err != nil {
			return err
		}
		memlimit.MakeRoom(int64(window))
		// A shared decoder would keep the window for ever.
		r.zstd.release()
		r.zstd = zstdStream{decoder: newZstdDecoder()}
		return r.zstd.decoder.ResetWithOptions(&r.source, zstd.WithDecoderMaxWindow(limit))
	}
	r.zstd.streaming = true
	return r.zstd.decoder.ResetWithOptions(&r.source, zstd.WithDecoderMaxWindow(largeBytes))
}

var zstdEncoders [zstd.SpeedBestCompression + 1]sync.Pool // by speed

func zstdEncoder(level int) (encoder, *sync.Pool) {
	speed := zstd.SpeedDefault
	if level != 0 {
		speed = min(zstd.EncoderLevelFromZstd(level), zstd.SpeedBestCompression)
	}
	pool := &zstdEncoders[speed]
	if idle, ok := pool.Get().(encoder); ok {
		return idle, pool
	}
	// The batch has a CRC already, and is rarely larger than this window.
	w, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(speed), zstd.WithEncoderConcurrency(1), // the options are in range
		zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20), zstd.WithZeroFrames(true))
	return w, pool
}
