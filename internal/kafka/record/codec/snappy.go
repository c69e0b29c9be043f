package codec

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
)

// Java frames snappy in the "xerial" way: this header (a magic, a version and
// the oldest version that can read it), then blocks that each follow a
// big-endian length. Other clients send one bare block.
const (
	xerialMagic      = "\x82SNAPPY\x00"
	xerialHeader     = xerialMagic + "\x00\x00\x00\x01\x00\x00\x00\x01"
	xerialBlockBytes = 32 << 10
)

// maxSnappyRatio bounds what a block can truly hold: at best, 3 bytes copy 64.
const maxSnappyRatio = 22

func (r *Reader) readSnappy() error {
	// Streams may be joined, so a header can stand before any block.
	if len(r.src) >= len(xerialHeader) && bytes.HasPrefix(r.src, []byte(xerialMagic)) {
		r.src = r.src[len(xerialHeader):]
		return nil
	}
	if !r.started {
		r.ended = true
		return r.decodeSnappy(r.src)
	}
	if len(r.src) == 0 {
		r.ended = true
		return nil
	}
	length, err := r.take(4)
	if err != nil {
		return err
	}
	block, err := r.take(binary.BigEndian.Uint32(length))
	if err != nil {
		return err
	}
	return r.decodeSnappy(block)
}

func (r *Reader) decodeSnappy(block []byte) error {
	size, err := snappy.DecodedLen(block)
	switch {
	case err != nil:
		return err
	case size/maxSnappyRatio > len(block):
		return fmt.Errorf("a block of %d bytes claims to hold %d", len(block), size)
	case len(r.buf)+size > r.maxBytes+xerialBlockBytes:
		return fmt.Errorf("%w: a block holds %d bytes, and the limit is %d", ErrTooLarge, size, r.maxBytes)
	}
	if err := r.slot.checkMemory(len(r.buf) + size); err != nil {
		return err
	}
	// The lenient decoder would accept S2's extensions, which no consumer reads.
	if _, err := snappy.DecodeStrict(r.room(size), block); err != nil {
		return err
	}
	r.fill(size)
	return nil
}

func appendXerialBlocks(dst, data []byte) []byte {
	for block := range slices.Chunk(data, xerialBlockBytes) {
		dst = slices.Grow(dst, 4+s2.MaxEncodedLen(len(block)))
		encoded := s2.EncodeSnappy(dst[len(dst)+4:cap(dst)], block)
		dst = binary.BigEndian.AppendUint32(dst, uint32(len(encoded)))
		dst = dst[:len(dst)+len(encoded)]
	}
	return dst
}
