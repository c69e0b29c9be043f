package record

import (
	"errors"

	"github.com/klamm-mq/klamm/internal/kafka/record/codec"
)

// The layout of a message of magic 0 or 1, after its offset and length. It ends
// with a key and a value, each after an int32 length, which is -1 for null.
//
// A compressed message is a wrapper: its value is a run of plain messages, and
// its offset is that of the last. Inside, the offsets are absolute in magic 0
// and relative in magic 1.
const (
	legacyCRCAt        = 12 // uint32, CRC-32 of all that follows it
	legacyAttributesAt = 17 // int8
	legacyTimestampAt  = 18 // int64, in magic 1 only
)

func legacyKeyAt(magic int8) int { return legacyTimestampAt + 8*int(magic) }

func (b Batch) isWrapper() bool { return b.isLegacy() && b.Codec() != None }

// legacyRecord reads a message as it stands, without decompressing it.
func (b Batch) legacyRecord() (Record, error) {
	f := fields{rest: b[legacyKeyAt(b.Magic()):]}
	r := Record{Offset: b.LastOffset(), Timestamp: b.MaxTimestamp(), message: b}
	if r.Key, r.Value = f.legacyBytes(), f.legacyBytes(); f.overrun {
		return Record{}, corrupt("the key or value of a message overruns its %d bytes", len(b))
	}
	return r, nil
}

func (f *fields) legacyBytes() []byte {
	length := f.take(4)
	if length == nil {
		return nil
	}
	return f.take(int32(be.Uint32(length)))
}

func (b Batch) eachLegacy(slot *codec.Slot, visit func(Record) bool) error {
	if !b.isWrapper() {
		r, err := b.legacyRecord()
		if err == nil {
			visit(r)
		}
		return err
	}
	shift, err := b.innerShift(slot)
	if err != nil {
		return err
	}
	return b.eachInner(slot, func(r Record) bool {
		r.Offset += shift
		return visit(r)
	})
}

// innerShift returns what makes a wrapper's inner offsets absolute. It follows
// from the last of them, so it costs a pass of its own.
func (b Batch) innerShift(slot *codec.Slot) (int64, error) {
	// Some librdkafka versions send 0 for the wrapper's offset.
	if b.Magic() == 0 || b.LastOffset() == 0 {
		return 0, nil
	}
	var last int64
	err := b.eachInner(slot, func(r Record) bool {
		last = r.Offset
		return true
	})
	if err == nil && last > b.LastOffset() {
		err = invalid("a compressed message at offset %d holds one at relative offset %d", b.LastOffset(), last)
	}
	return b.LastOffset() - last, err
}

// eachInner visits a wrapper's messages with their offsets as stored.
func (b Batch) eachInner(slot *codec.Slot, visit func(Record) bool) error {
	wrapper, err := b.legacyRecord()
	switch {
	case err != nil:
		return err
	case b.Codec() == Zstd:
		return invalid("zstd needs magic 2, and the message has magic %d", b.Magic())
	case wrapper.Value == nil:
		return invalid("a compressed message has a null value")
	}
	c := newCursor(b, wrapper.Value, slot)
	defer c.close()
	for count := 0; ; count++ {
		inner, err := c.nextMessage()
		switch {
		case errors.Is(err, ErrTruncated) && count == 0:
			return invalid("a compressed message holds no messages")
		case errors.Is(err, ErrTruncated): // Kafka ignores a partial tail here too
			return nil
		case err != nil:
			return err
		case inner.Magic() == 2 || inner.Codec() != None:
			return invalid("a compressed message may hold only plain messages of magic 0 or 1")
		}
		r, err := inner.legacyRecord()
		if b.IsLogAppendTime() {
			r.Timestamp = b.MaxTimestamp()
		}
		if err != nil || !visit(r) {
			return err
		}
	}
}

func (c *cursor) nextMessage() (Batch, error) {
	if err := c.fill(magicAt + 1); err != nil {
		return nil, err
	}
	size, err := checkFraming(c.data)
	if err != nil {
		return nil, err
	}
	if err := c.fill(size); err != nil {
		return nil, err
	}
	var message Batch
	message, c.data, err = Next(c.data)
	return message, err
}

func (b Batch) wrapperBaseOffset() int64 {
	first := b.LastOffset()
	_ = b.eachLegacy(nil, func(r Record) bool { // the caller has no use for the cause
		first = r.Offset
		return false
	})
	return first
}

func (b Batch) wrapperCount() int32 {
	var count int32
	if b.eachInner(nil, func(Record) bool { count++; return true }) != nil {
		return 0
	}
	return count
}
