// Package codec owns the five compression formats as Kafka frames them, and
// the memory that they take.
//
// Both directions stream: a Reader holds one block and the record being read,
// never the whole batch. Work that a client can cause runs in a Slot, which
// bounds how much of it there is at once.
//
// Lock order: a Slot, then the list of idle zstd decoders. They are mutexes,
// not channels, because the package outlives any one testing/synctest bubble;
// their holders only compute.
package codec

import (
	"errors"
	"fmt"
	"slices"
)

// Codec is a compression format.
type Codec int8

// The codecs, numbered as in a batch's attributes.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

var names = [...]string{None: "none", Gzip: "gzip", Snappy: "snappy", LZ4: "lz4", Zstd: "zstd"}

// String returns the name that Kafka's producers use.
func (c Codec) String() string {
	if c < None || c > Zstd {
		return fmt.Sprintf("unknown(%d)", int8(c))
	}
	return names[c]
}

// ByName is the inverse of String. Any other name, such as "uncompressed", gives None.
func ByName(name string) Codec { return max(Codec(slices.Index(names[:], name)), None) }

// Levels holds compression.gzip.level, compression.lz4.level and
// compression.zstd.level. Zero means Kafka's default, and a level out of range
// means the nearest in range.
type Levels struct {
	Gzip int // 1 to 9, or -1 for the default
	LZ4  int // 1 to 17; as in Kafka, the default of 9 selects the fast compressor
	Zstd int // -131072 to 22, mapped onto the four speeds of the encoder
}

// Options describes one compressed stream.
type Options struct {
	Codec Codec
	// Magic0 selects the LZ4 header checksum that message format 0 got wrong.
	Magic0 bool
	// Levels matters only to a Writer.
	Levels Levels
}

// MaxRecordBytes is the most that a Reader holds at once: one record, or one
// unframed snappy block. SetMemoryLimit lowers it for work in a Slot.
const MaxRecordBytes = 256 << 20

// ErrTooLarge means that valid data would take too much memory or time.
var ErrTooLarge = errors.New("too large to decompress")
