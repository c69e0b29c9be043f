package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/pierrec/lz4/v4"
)

var le = binary.LittleEndian

// The LZ4 frame format. We read it ourselves in order to accept exactly what
// Java's consumers can read, which is not what the library accepts.
const (
	lz4Magic   = 0x184d2204
	lz4EndMark = 0
	lz4Stored  = 1 << 31 // in a block's length: it is not compressed

	lz4Version         = 0x40
	lz4Independent     = 0x20
	lz4BlockChecksum   = 0x10
	lz4ContentSize     = 0x08
	lz4ContentChecksum = 0x04
	lz4Optional        = lz4BlockChecksum | lz4ContentSize | lz4ContentChecksum

	lz4Blocks64KiB = 0x40
	lz4Blocks4MiB  = 0x70

	// maxLZ4Ratio bounds what a block can hold: a byte lengthens a match by 255.
	maxLZ4Ratio = 256
)

type lz4Frame struct {
	flags      byte
	blockBytes int
}

func (r *Reader) readLZ4() error {
	if !r.started {
		return r.readLZ4Header()
	}
	word, err := r.take(4)
	if err != nil {
		return err
	}
	length := le.Uint32(word) &^ lz4Stored
	if length == lz4EndMark {
		// Kafka neither verifies the content checksum nor looks beyond it.
		r.ended = true
		if r.lz4.flags&lz4ContentChecksum != 0 {
			_, err = r.take(4)
		}
		return err
	}
	if int(length) > r.lz4.blockBytes {
		return fmt.Errorf("a block has %d bytes, and its frame allows %d", length, r.lz4.blockBytes)
	}
	block, err := r.takeLZ4Block(length)
	if err != nil {
		return err
	}
	if le.Uint32(word)&lz4Stored != 0 {
		r.fill(copy(r.room(len(block)), block))
		return nil
	}
	n, err := lz4.UncompressBlock(block, r.room(min(r.lz4.blockBytes, maxLZ4Ratio*len(block))))
	r.fill(n)
	return err
}

func (r *Reader) takeLZ4Block(length uint32) ([]byte, error) {
	block, err := r.take(length)
	if err != nil || r.lz4.flags&lz4BlockChecksum == 0 {
		return block, err
	}
	sum, err := r.take(4)
	if err == nil && le.Uint32(sum) != xxh32(block) {
		err = errors.New("a block does not match its checksum")
	}
	return block, err
}

func (r *Reader) readLZ4Header() error {
	frame := r.src
	head, err := r.take(6)
	if err != nil {
		return err
	}
	flags, blocks := head[4], head[5]
	switch {
	case le.Uint32(head) != lz4Magic:
		return errors.New("the data is not an LZ4 frame")
	case flags&lz4Independent == 0:
		return errors.New("its blocks depend on each other, which Java consumers cannot read")
	case flags&^lz4Optional != lz4Version|lz4Independent, blocks&^lz4Blocks4MiB != 0, blocks < lz4Blocks64KiB:
		return fmt.Errorf("the frame descriptor %#x is not one that Kafka knows", head[4:])
	}
	r.lz4 = lz4Frame{flags: flags, blockBytes: 1 << (8 + 2*(blocks>>4))}

	rest := uint32(1)
	if flags&lz4ContentSize != 0 {
		rest += 8
	}
	if _, err := r.take(rest); err != nil {
		return err
	}
	if sumAt := 5 + rest; !r.options.Magic0 && frame[sumAt] != lz4HeaderChecksum(frame[4:sumAt]) {
		return errors.New("the frame descriptor does not match its checksum")
	}
	return nil
}

func lz4HeaderChecksum(descriptor []byte) byte { return byte(xxh32(descriptor) >> 8) }

func (c *compressor) startLZ4() {
	covered := len(c.out)
	c.out = append(le.AppendUint32(c.out, lz4Magic), lz4Version|lz4Independent, lz4Blocks64KiB)
	if !c.options.Magic0 { // whose checksum wrongly takes in the magic
		covered += 4
	}
	c.out = append(c.out, lz4HeaderChecksum(c.out[covered:]))
}

func (c *compressor) writeLZ4(block []byte) {
	c.out = slices.Grow(c.out, 4+lz4.CompressBlockBound(len(block)))
	n, err := c.compressLZ4(block, c.out[len(c.out)+4:cap(c.out)])
	if err != nil || n == 0 || n >= len(block) {
		c.out = append(le.AppendUint32(c.out, uint32(len(block))|lz4Stored), block...)
		return
	}
	c.out = le.AppendUint32(c.out, uint32(n))
	c.out = c.out[:len(c.out)+n]
}

func (c *compressor) compressLZ4(block, dst []byte) (int, error) {
	const kafkaDefault = 9
	level := c.options.Levels.LZ4
	if level <= 0 || level == kafkaDefault {
		if c.lz4Fast == nil {
			c.lz4Fast = new(lz4.CompressorCCompat)
		}
		return c.lz4Fast.CompressBlock(block, dst)
	}
	if c.lz4High == nil {
		c.lz4High = new(lz4.CompressorCCompatHC)
	}
	c.lz4High.Level = min(lz4.CompressionLevel(level), lz4.CCompatLevel12)
	return c.lz4High.CompressBlock(block, dst)
}
