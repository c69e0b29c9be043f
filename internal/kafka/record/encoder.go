package record

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"

	"github.com/klamm-mq/klamm/internal/kafka/record/codec"
)

// encoder appends one magic 2 batch to a slice.
type encoder struct {
	header     Header // as given, with Count and MaxTimestamp kept up to date
	start      int    // where the batch begins in the output
	out        codec.Writer
	attributes byte
	// baseTimestamp is the first record's, unless it is the delete horizon.
	baseTimestamp int64
}

// newEncoder takes the offsets, the leader epoch, the codec, the producer and
// the two flags from h. Records may take LastOffset further.
func newEncoder(dst []byte, h Header, levels Levels) encoder {
	h.Count, h.MaxTimestamp = 0, NoTimestamp
	e := encoder{header: h, start: len(dst), attributes: byte(h.Codec), baseTimestamp: NoTimestamp}
	if h.IsTransactional {
		e.attributes |= transactionalFlag
	}
	if h.IsControl {
		e.attributes |= controlFlag
	}
	var blank [HeaderSize]byte
	e.out = codec.NewWriter(append(dst, blank[:]...), codec.Options{Codec: h.Codec, Levels: levels})
	return e
}

// setDeleteHorizon must precede the first record.
func (e *encoder) setDeleteHorizon(ms int64) {
	e.attributes |= deleteHorizonFlag
	e.baseTimestamp = ms
}

func (e *encoder) setAppendTime(ms int64) {
	e.attributes |= logAppendTimeFlag
	e.header.MaxTimestamp = ms
}

func (e *encoder) add(r Record) {
	h := &e.header
	if h.Count == 0 && e.attributes&deleteHorizonFlag == 0 {
		e.baseTimestamp = r.Timestamp
	}
	if e.attributes&logAppendTimeFlag == 0 {
		h.MaxTimestamp = max(h.MaxTimestamp, r.Timestamp)
	}
	h.Count++
	h.LastOffset = max(h.LastOffset, r.Offset)
	if r.headers == nil {
		r.headers = []byte{0}
	}

	timestampDelta, offsetDelta := r.Timestamp-e.baseTimestamp, r.Offset-h.BaseOffset
	length := 1 + varintSize(timestampDelta) + varintSize(offsetDelta) +
		varintSize(lengthOf(r.Key)) + len(r.Key) + varintSize(lengthOf(r.Value)) + len(r.Value) + len(r.headers)

	var scratch [1 + 4*binary.MaxVarintLen64]byte
	head := append(binary.AppendVarint(scratch[:0], int64(length)), 0)
	head = binary.AppendVarint(binary.AppendVarint(head, timestampDelta), offsetDelta)
	e.out.Append(binary.AppendVarint(head, lengthOf(r.Key)))
	e.out.Append(r.Key)
	e.out.Append(binary.AppendVarint(scratch[:0], lengthOf(r.Value)))
	e.out.Append(r.Value)
	e.out.Append(r.headers)
}

func (e *encoder) finish() []byte {
	dst := e.out.Finish()
	h, b := &e.header, Batch(dst[e.start:])
	be.PutUint64(b[offsetAt:], uint64(h.BaseOffset))
	be.PutUint32(b[leaderEpochAt:], uint32(h.LeaderEpoch))
	b[magicAt] = 2
	b[attributesAt+1] = e.attributes
	be.PutUint32(b[lastOffsetDeltaAt:], uint32(h.LastOffset-h.BaseOffset))
	be.PutUint64(b[baseTimestampAt:], uint64(e.baseTimestamp))
	be.PutUint64(b[maxTimestampAt:], uint64(h.MaxTimestamp))
	be.PutUint64(b[producerIDAt:], uint64(h.ProducerID))
	be.PutUint16(b[producerEpochAt:], uint16(h.ProducerEpoch))
	be.PutUint32(b[baseSequenceAt:], uint32(h.BaseSequence))
	be.PutUint32(b[countAt:], uint32(h.Count))
	b.setLengthAndCRC()
	return dst
}

func lengthOf(nullable []byte) int64 {
	if nullable == nil {
		return -1
	}
	return int64(len(nullable))
}

func varintSize(value int64) int {
	zigzag := uint64(value<<1 ^ value>>63)
	return (bits.Len64(zigzag|1) + 6) / 7
}

// legacyEncoder appends records of magic 0 or 1 to a slice: as plain messages,
// or inside one wrapper if there is a codec. Headers are lost.
type legacyEncoder struct {
	magic      int8
	codec      Codec
	attributes byte // but for the codec

	start                   int
	out                     codec.Writer
	count                   int
	firstOffset, lastOffset int64
	maxTimestamp            int64
	scratch                 [legacyTimestampAt + 8 + 4 + 4]byte
}

// newLegacyEncoder takes the codec and the kind of timestamp from like.
func newLegacyEncoder(dst []byte, magic int8, like Batch) *legacyEncoder {
	e := &legacyEncoder{magic: magic, codec: like.Codec(), start: len(dst), maxTimestamp: NoTimestamp}
	if magic == 1 && like.IsLogAppendTime() {
		e.attributes = logAppendTimeFlag
	}
	if e.codec != None {
		dst = append(dst, make([]byte, smallestBatch(magic))...)
	}
	e.out = codec.NewWriter(dst, codec.Options{Codec: e.codec, Magic0: magic == 0})
	return e
}

func (e *legacyEncoder) add(r Record) {
	if e.count == 0 {
		e.firstOffset = r.Offset
	}
	e.count++
	e.lastOffset, e.maxTimestamp = r.Offset, max(e.maxTimestamp, r.Timestamp)
	if e.magic == 1 && e.codec != None {
		r.Offset -= e.firstOffset
	}

	lengths := e.scratch[:smallestBatch(e.magic)]
	e.putFields(lengths, r.Offset, e.attributes, r.Timestamp, lengthOf(r.Key), lengthOf(r.Value))
	head, valueLength := lengths[:len(lengths)-4], lengths[len(lengths)-4:]
	var crc uint32
	for _, part := range [...][]byte{head[magicAt:], r.Key, valueLength, r.Value} {
		crc = crc32.Update(crc, crc32.IEEETable, part)
	}
	be.PutUint32(head[lengthAt:], uint32(len(lengths)-framingSize+len(r.Key)+len(r.Value)))
	be.PutUint32(head[legacyCRCAt:], crc)
	for _, part := range [...][]byte{head, r.Key, valueLength, r.Value} {
		e.out.Append(part)
	}
}

// putFields lays out a message as if its key were empty, but for its length
// and its CRC.
func (e *legacyEncoder) putFields(message []byte, offset int64, attributes byte, timestamp, keyLength, valueLength int64) {
	be.PutUint64(message[offsetAt:], uint64(offset))
	message[magicAt], message[legacyAttributesAt] = byte(e.magic), attributes
	if e.magic == 1 {
		be.PutUint64(message[legacyTimestampAt:], uint64(timestamp))
	}
	be.PutUint32(message[legacyKeyAt(e.magic):], uint32(keyLength))
	be.PutUint32(message[legacyKeyAt(e.magic)+4:], uint32(valueLength))
}

// finish appends nothing if there were no records: these formats cannot say so.
func (e *legacyEncoder) finish() []byte {
	dst := e.out.Finish()
	if e.count == 0 {
		return dst[:e.start]
	}
	if e.codec != None {
		wrapper := Batch(dst[e.start:])
		e.putFields(wrapper, e.lastOffset, e.attributes|byte(e.codec), e.maxTimestamp, -1, int64(len(wrapper)-smallestBatch(e.magic)))
		wrapper.setLengthAndCRC()
	}
	return dst
}
