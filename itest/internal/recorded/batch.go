package recorded

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A batch describes the records of a Produce.
type batch struct {
	Magic         int8
	Attributes    int16
	Count         int32
	Key, Value    []byte
	Timestamp     int64 // of the first record; each next one is 10 later
	ProducerID    int64
	ProducerEpoch int16
	Sequence      int32

	// These make the batch invalid.
	BaseOffset int64
	ExtraCount int32 // added to the declared count
	Stride     int32 // between the records' offset deltas
	BadCRC     bool
	Copies     int
	Cut        int // bytes dropped from the end
}

var defaultBatch = batch{Magic: 2, Count: 1, Value: []byte("v"), Timestamp: 1000, ProducerID: -1, ProducerEpoch: -1, Sequence: -1, Stride: 1, Copies: 1}

const (
	codecMask = 7
	codecGzip = 1
)

func (b batch) encode() []byte {
	encode := b.encodeCurrent
	if b.Magic < 2 {
		encode = b.encodeLegacy
	}
	data := encode()
	if b.BadCRC {
		data[len(data)-1]++
	}
	data = bytes.Repeat(data, b.Copies)
	return data[:len(data)-b.Cut]
}

func (b batch) encodeCurrent() []byte {
	header := kmsg.RecordBatch{
		FirstOffset: b.BaseOffset, PartitionLeaderEpoch: -1, Magic: b.Magic, Attributes: b.Attributes,
		LastOffsetDelta: b.Count + b.ExtraCount - 1, NumRecords: b.Count + b.ExtraCount,
		FirstTimestamp: b.Timestamp, MaxTimestamp: b.Timestamp + 10*int64(b.Count-1),
		ProducerID: b.ProducerID, ProducerEpoch: b.ProducerEpoch, FirstSequence: b.Sequence,
	}
	for i := range b.Count {
		record := kmsg.Record{OffsetDelta: i * b.Stride, TimestampDelta64: 10 * int64(i), Key: b.Key, Value: b.Value}
		record.Length = int32(len(record.AppendTo(nil)) - 1) // less the one byte of a zero length
		header.Records = record.AppendTo(header.Records)
	}
	header.Records = b.compress(header.Records)
	data := header.AppendTo(nil)
	binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

func (b batch) encodeLegacy() (data []byte) {
	for i := range int64(b.Count) {
		data = append(data, b.message(i, 0, b.Key, b.Value)...)
	}
	if b.Attributes&codecMask != 0 {
		return b.message(int64(b.Count-1), int8(b.Attributes), nil, b.compress(data))
	}
	return data
}

func (b batch) message(offset int64, attributes int8, key, value []byte) []byte {
	data := (&kmsg.MessageV0{Offset: offset, Attributes: attributes, Key: key, Value: value}).AppendTo(nil)
	if b.Magic == 1 {
		data = (&kmsg.MessageV1{Offset: offset, Magic: 1, Attributes: attributes, Timestamp: b.Timestamp, Key: key, Value: value}).AppendTo(nil)
	}
	binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[12:], crc32.ChecksumIEEE(data[16:]))
	return data
}

// compress supports only gzip. A batch that names another codec is left uncompressed,
// and so is invalid.
func (b batch) compress(data []byte) []byte {
	if b.Attributes&codecMask != codecGzip {
		return data
	}
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write(data) // a buffer takes everything
	writer.Close()
	return packed.Bytes()
}

// showBatches gives each whole batch's offset, magic and attributes. Kafka may
// end an answer with part of a batch, which clients drop.
func showBatches(data []byte) string {
	var shown []string
	for len(data) >= 12 {
		size := 12 + int(binary.BigEndian.Uint32(data[8:]))
		if size > len(data) || size < 26 {
			break
		}
		magic, attributes := data[16], data[17]
		if magic == 2 {
			attributes = data[22]
		}
		shown = append(shown, fmt.Sprintf("%d:m%d:a%d", binary.BigEndian.Uint64(data), magic, attributes))
		data = data[size:]
	}
	return "(" + strings.Join(shown, " ") + ")"
}
