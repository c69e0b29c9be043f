package logfile

import (
	"encoding/binary"
	"fmt"
)

var be = binary.BigEndian

// DamageError says where and how an index, a snapshot or a checkpoint is wrong.
type DamageError struct {
	Position int64 // the byte at which it shows
	Cause    string
}

func (e *DamageError) Error() string { return fmt.Sprintf("at byte %d: %s", e.Position, e.Cause) }

func damageAt(position int64, format string, args ...any) error {
	return &DamageError{Position: position, Cause: fmt.Sprintf(format, args...)}
}

// The sizes of index entries in bytes. An index file is its entries and
// nothing else, though Kafka pads an active segment's with zeros.
const (
	IndexEntrySize     = 8
	TimeIndexEntrySize = 12
	TxnIndexEntrySize  = 34
)

// IndexEntry says at which byte of the segment a read for Offset may start.
//
//	offset - base offset  int32
//	position              int32
type IndexEntry struct {
	Offset   int64
	Position int32
}

// Append encodes the entry for the segment that starts at baseOffset.
func (e IndexEntry) Append(dst []byte, baseOffset int64) []byte {
	dst = be.AppendUint32(dst, uint32(e.Offset-baseOffset))
	return be.AppendUint32(dst, uint32(e.Position))
}

// ParseIndexEntry decodes the first IndexEntrySize bytes of data.
func ParseIndexEntry(data []byte, baseOffset int64) IndexEntry {
	return IndexEntry{Offset: baseOffset + int64(int32At(data, 0)), Position: int32At(data, 4)}
}

// TimeIndexEntry says that Timestamp is the segment's largest up to Offset.
//
//	timestamp             int64
//	offset - base offset  int32
type TimeIndexEntry struct {
	Timestamp int64
	Offset    int64
}

// Append encodes the entry for the segment that starts at baseOffset.
func (e TimeIndexEntry) Append(dst []byte, baseOffset int64) []byte {
	dst = be.AppendUint64(dst, uint64(e.Timestamp))
	return be.AppendUint32(dst, uint32(e.Offset-baseOffset))
}

// ParseTimeIndexEntry decodes the first TimeIndexEntrySize bytes of data.
func ParseTimeIndexEntry(data []byte, baseOffset int64) TimeIndexEntry {
	return TimeIndexEntry{Timestamp: int64At(data, 0), Offset: baseOffset + int64(int32At(data, 8))}
}

// AbortedTxn is an entry of the transaction index of the segment that holds
// the abort marker. On disk its fields follow an int16 version, which is 0.
type AbortedTxn struct {
	ProducerID       int64
	FirstOffset      int64
	LastOffset       int64 // the marker's
	LastStableOffset int64 // the partition's, once the marker was written
}

// Append encodes the entry.
func (t AbortedTxn) Append(dst []byte) []byte {
	dst = be.AppendUint16(dst, 0)
	dst = be.AppendUint64(dst, uint64(t.ProducerID))
	dst = be.AppendUint64(dst, uint64(t.FirstOffset))
	dst = be.AppendUint64(dst, uint64(t.LastOffset))
	return be.AppendUint64(dst, uint64(t.LastStableOffset))
}

// ParseAbortedTxn decodes the entry at the start of data.
func ParseAbortedTxn(data []byte) (AbortedTxn, error) {
	if len(data) < TxnIndexEntrySize {
		return AbortedTxn{}, fmt.Errorf("a transaction index entry has %d bytes, and only %d are left", TxnIndexEntrySize, len(data))
	}
	if version := int16At(data, 0); version != 0 {
		return AbortedTxn{}, fmt.Errorf("a transaction index entry has version %d, and only 0 exists", version)
	}
	return AbortedTxn{
		ProducerID:       int64At(data, 2),
		FirstOffset:      int64At(data, 10),
		LastOffset:       int64At(data, 18),
		LastStableOffset: int64At(data, 26),
	}, nil
}

func int16At(data []byte, at int) int16 { return int16(be.Uint16(data[at:])) }
func int32At(data []byte, at int) int32 { return int32(be.Uint32(data[at:])) }
func int64At(data []byte, at int) int64 { return int64(be.Uint64(data[at:])) }
