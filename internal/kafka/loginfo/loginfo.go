// Package loginfo is what a replica knows of its own log, and tells the controller
// when a partition needs a leader: where the log ends, and whether it may have lost
// records. It holds only values, and takes no locks.
package loginfo

import (
	"cmp"
	"encoding/binary"
	"math"
)

// Loss is the set of reasons why a replica's place in the ISR may prove nothing.
// The values are stored and sent.
type Loss uint8

const (
	// Unflushed means that records that were not flushed may be gone, as after a power cut.
	Unflushed Loss = 1 << iota
	// Flushed means that flushed records are gone from the end of the log.
	Flushed
	// Missing means that the log was gone, or is an old copy.
	Missing
	// Replaced means that the broker has run from other directories since it used this one.
	Replaced
	// StaleMetadata means that the log is newer than the cluster's metadata, so the ISR
	// itself may be out of date.
	StaleMetadata
)

// UnknownEnd is the FormerEnd of a log that may have held any number of records.
const UnknownEnd = math.MaxInt64

// Info describes one replica's log.
type Info struct {
	// End is the log end offset, and LastEpoch the leader epoch of the last record, or -1.
	End       int64
	LastEpoch int32
	// LatestEpoch is the highest leader epoch that the log has known, or -1.
	LatestEpoch int32
	Loss        Loss
	// FormerEnd is where the log ended before it lost records, or 0 if it knows of none.
	FormerEnd int64
	// Synced means that every record that was in the log when it was asked is flushed.
	Synced bool
}

// Short reports whether the log is known to have lost records.
func (i Info) Short() bool { return i.FormerEnd > 0 }

// Compare orders two copies of a log. The greater one holds every committed record that
// the other does. Kafka's brokers report no epoch, which leaves only the length.
func (i Info) Compare(other Info) int {
	if i.LastEpoch < 0 || other.LastEpoch < 0 {
		return cmp.Compare(i.End, other.End)
	}
	return cmp.Or(cmp.Compare(i.LastEpoch, other.LastEpoch), cmp.Compare(i.End, other.End))
}

// Encode returns the value of a tagged field.
func (i Info) Encode() []byte {
	data, _ := binary.Append(nil, binary.BigEndian, i) // It fails only for a type of no fixed size.
	return data
}

// Decode undoes Encode, and ignores the fields that a later release may add.
func Decode(data []byte) (i Info, ok bool) {
	_, err := binary.Decode(data, binary.BigEndian, &i)
	return i, err == nil
}

// String gives the gravest reason, as a predicate of the broker.
func (l Loss) String() string {
	switch {
	case l&Missing != 0:
		return "came back without its log, or with an old copy"
	case l&Flushed != 0:
		return "has lost the end of its log"
	case l&Replaced != 0:
		return "ran from another log directory for a time"
	case l&StaleMetadata != 0:
		return "has found that the cluster's metadata is older than the logs"
	case l&Unflushed != 0:
		return "may have lost unflushed records"
	}
	return "has lost nothing"
}
