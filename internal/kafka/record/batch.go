// Package record owns the bytes of record batches, in all three formats: it
// reads them in place, validates what producers send, builds new ones, and
// rewrites them for compaction and for old consumers.
//
// Its errors carry Kafka's codes. Its only locks are those of package codec,
// which it never holds while a caller's code runs.
package record

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record/codec"
)

// Codec is a compression format.
type Codec = codec.Codec

// The codecs, numbered as in a batch's attributes.
const (
	None   = codec.None
	Gzip   = codec.Gzip
	Snappy = codec.Snappy
	LZ4    = codec.LZ4
	Zstd   = codec.Zstd
)

// Levels says how hard each codec works. The zero value is Kafka's defaults.
type Levels = codec.Levels

// What a batch holds in a field that does not apply to it.
const (
	NoTimestamp     = -1
	NoProducerID    = -1
	NoProducerEpoch = -1
	NoSequence      = -1
	NoLeaderEpoch   = -1
)

// HeaderSize is the size of a magic 2 batch without records. It is also enough
// of any batch for ParseHeader.
const HeaderSize = 61

// The layout of a magic 2 batch. The older formats share the offset, the
// length and the magic; legacy.go has the rest of theirs.
const (
	offsetAt          = 0  // int64
	lengthAt          = 8  // int32, of all that follows it
	leaderEpochAt     = 12 // int32
	magicAt           = 16 // int8
	crcAt             = 17 // uint32, CRC-32C of all that follows it
	attributesAt      = 21 // int16, of which the low byte is used
	lastOffsetDeltaAt = 23 // int32
	baseTimestampAt   = 27 // int64
	maxTimestampAt    = 35 // int64
	producerIDAt      = 43 // int64
	producerEpochAt   = 51 // int16
	baseSequenceAt    = 53 // int32
	countAt           = 57 // int32

	framingSize = 12 // the offset and the length
)

// The bits of the attributes.
const (
	codecMask         = 0x07
	logAppendTimeFlag = 0x08
	transactionalFlag = 0x10
	controlFlag       = 0x20
	deleteHorizonFlag = 0x40
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// ErrTruncated means that the data ends within a batch.
var ErrTruncated = errors.New("the data ends within a batch")

// Batch is one whole batch of magic 2, or one top-level message of magic 0 or
// 1. Its methods read in place, and rely on the checks that Next made.
type Batch []byte

// Next splits off the first batch of data. It checks the framing but not the
// CRC. The error is ErrTruncated if the batch is not whole, or data is empty,
// and otherwise CORRUPT_MESSAGE.
func Next(data []byte) (b Batch, rest []byte, err error) {
	size, err := checkFraming(data)
	if err != nil {
		return nil, data, err
	}
	if size > len(data) {
		return nil, data, ErrTruncated
	}
	return Batch(data[:size:size]), data[size:], nil
}

// checkFraming returns the size that the batch at the start of data claims.
func checkFraming(data []byte) (int, error) {
	if len(data) < framingSize {
		return 0, ErrTruncated
	}
	length := int(int32(be.Uint32(data[lengthAt:])))
	if length < smallestBatch(0)-framingSize || length > math.MaxInt32-framingSize {
		return 0, corrupt("no batch can have the length %d", length)
	}
	if len(data) <= magicAt {
		return 0, ErrTruncated
	}
	magic := int8(data[magicAt])
	if magic < 0 || magic > 2 {
		return 0, corrupt("the batch has magic %d, and only 0, 1 and 2 exist", magic)
	}
	size := framingSize + length
	if size < smallestBatch(magic) {
		return 0, corrupt("the batch has %d bytes, and one of magic %d needs at least %d", size, magic, smallestBatch(magic))
	}
	return size, nil
}

func smallestBatch(magic int8) int {
	if magic == 2 {
		return HeaderSize
	}
	return legacyKeyAt(magic) + 8
}

// Magic returns the format's version: 0, 1 or 2.
func (b Batch) Magic() int8 { return int8(b[magicAt]) }

// Size returns the number of bytes that the batch takes in a log.
func (b Batch) Size() int { return len(b) }

// BaseOffset returns the first offset that the batch covers. A compressed
// message of magic 0 or 1 must be decompressed for it, and answers with
// LastOffset if that fails.
func (b Batch) BaseOffset() int64 {
	if b.isWrapper() {
		return b.wrapperBaseOffset()
	}
	return b.int64At(offsetAt)
}

// LastOffset returns the last offset that the batch covers. Compaction may
// have removed its record.
func (b Batch) LastOffset() int64 {
	if b.isLegacy() {
		return b.int64At(offsetAt)
	}
	return b.int64At(offsetAt) + int64(b.int32At(lastOffsetDeltaAt))
}

// Count returns the number of records. A compressed message of magic 0 or 1
// must be decompressed for it, and answers with 0 if that fails.
func (b Batch) Count() int32 {
	switch {
	case !b.isLegacy():
		return b.int32At(countAt)
	case b.isWrapper():
		return b.wrapperCount()
	}
	return 1
}

// LeaderEpoch returns the epoch of the leader that appended the batch, or
// NoLeaderEpoch.
func (b Batch) LeaderEpoch() int32 {
	if b.isLegacy() {
		return NoLeaderEpoch
	}
	return b.int32At(leaderEpochAt)
}

// MaxTimestamp returns the largest timestamp of a record, or NoTimestamp.
func (b Batch) MaxTimestamp() int64 {
	switch b.Magic() {
	case 0:
		return NoTimestamp
	case 1:
		return b.int64At(legacyTimestampAt)
	}
	return b.int64At(maxTimestampAt)
}

// Codec returns how the records are compressed. In a damaged batch it may be
// none of the five.
func (b Batch) Codec() Codec { return Codec(b.attributes() & codecMask) }

// IsLogAppendTime reports whether the broker set the timestamps.
func (b Batch) IsLogAppendTime() bool { return b.attributes()&logAppendTimeFlag != 0 }

// IsTransactional reports whether the batch is part of a transaction.
func (b Batch) IsTransactional() bool { return b.attributes()&transactionalFlag != 0 }

// IsControl reports whether the batch holds a marker rather than data.
func (b Batch) IsControl() bool { return b.attributes()&controlFlag != 0 }

// DeleteHorizon returns the time from which compaction may remove the batch's
// tombstones or its marker, if it has set one.
func (b Batch) DeleteHorizon() (ms int64, ok bool) {
	if b.attributes()&deleteHorizonFlag == 0 {
		return 0, false
	}
	return b.int64At(baseTimestampAt), true
}

// ProducerID returns the id of an idempotent producer, or NoProducerID.
func (b Batch) ProducerID() int64 {
	if b.isLegacy() {
		return NoProducerID
	}
	return b.int64At(producerIDAt)
}

// ProducerEpoch returns the epoch of an idempotent producer, or NoProducerEpoch.
func (b Batch) ProducerEpoch() int16 {
	if b.isLegacy() {
		return NoProducerEpoch
	}
	return int16(be.Uint16(b[producerEpochAt:]))
}

// BaseSequence returns the sequence number of BaseOffset, or NoSequence.
func (b Batch) BaseSequence() int32 {
	if b.isLegacy() {
		return NoSequence
	}
	return b.int32At(baseSequenceAt)
}

// LastSequence returns the sequence number of LastOffset, or NoSequence.
func (b Batch) LastSequence() int32 { return b.SequenceAt(b.LastOffset()) }

// SequenceAt returns the sequence number of one of the batch's offsets, or
// NoSequence.
func (b Batch) SequenceAt(offset int64) int32 {
	base := b.BaseSequence()
	if base < 0 {
		return NoSequence
	}
	return AddSequence(base, int32(offset-b.int64At(offsetAt)))
}

// AddSequence steps a sequence number, forwards or back. After the largest
// int32 comes 0.
func AddSequence(sequence, delta int32) int32 { return (sequence + delta) & math.MaxInt32 }

// SetBaseOffset moves a magic 2 batch, whose CRC does not cover its offset.
// It leaves the older formats alone.
func (b Batch) SetBaseOffset(offset int64) {
	if !b.isLegacy() {
		be.PutUint64(b[offsetAt:], uint64(offset))
	}
}

// SetLeaderEpoch sets the epoch of a magic 2 batch, which its CRC does not cover.
// The older formats have none.
func (b Batch) SetLeaderEpoch(epoch int32) {
	if !b.isLegacy() {
		be.PutUint32(b[leaderEpochAt:], uint32(epoch))
	}
}

// CRC returns the checksum that the batch stores.
func (b Batch) CRC() uint32 {
	if b.isLegacy() {
		return be.Uint32(b[legacyCRCAt:])
	}
	return be.Uint32(b[crcAt:])
}

// CheckCRC returns CORRUPT_MESSAGE unless the bytes match the stored checksum.
func (b Batch) CheckCRC() error { return b.compareCRC(b.computeCRC()) }

// CheckCRCWith is CheckCRC for a batch too large to hold: b is only its first
// HeaderSize bytes or more, and rest reads the others.
func (b Batch) CheckCRCWith(rest io.Reader) error {
	table, from := b.crcCoverage()
	sum := crc32.New(table)
	sum.Write(b[from:])
	if _, err := io.Copy(sum, rest); err != nil {
		return err
	}
	return b.compareCRC(sum.Sum32())
}

func (b Batch) compareCRC(computed uint32) error {
	if computed != b.CRC() {
		return corrupt("the batch stores CRC %d, but its bytes give %d", b.CRC(), computed)
	}
	return nil
}

func (b Batch) computeCRC() uint32 {
	table, from := b.crcCoverage()
	return crc32.Checksum(b[from:], table)
}

func (b Batch) crcCoverage() (table *crc32.Table, from int) {
	if b.isLegacy() {
		return crc32.IEEETable, magicAt
	}
	return castagnoli, attributesAt
}

// setLengthAndCRC sets the length and the CRC of a batch whose other bytes are final.
func (b Batch) setLengthAndCRC() {
	be.PutUint32(b[lengthAt:], uint32(len(b)-framingSize))
	if b.isLegacy() {
		be.PutUint32(b[legacyCRCAt:], b.computeCRC())
	} else {
		be.PutUint32(b[crcAt:], b.computeCRC())
	}
}

// attributes returns only the bits that the batch's format defines.
func (b Batch) attributes() byte {
	switch b.Magic() {
	case 0:
		return b[legacyAttributesAt] & codecMask
	case 1:
		return b[legacyAttributesAt] & (codecMask | logAppendTimeFlag)
	}
	return b[attributesAt+1]
}

func (b Batch) isLegacy() bool       { return b[magicAt] < 2 }
func (b Batch) int32At(at int) int32 { return int32(be.Uint32(b[at:])) }
func (b Batch) int64At(at int) int64 { return int64(be.Uint64(b[at:])) }

func corrupt(format string, args ...any) error {
	return apierr.New(kerr.CorruptMessage, format, args...)
}

func invalid(format string, args ...any) error {
	return apierr.New(kerr.InvalidRecord, format, args...)
}
