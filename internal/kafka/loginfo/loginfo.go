// Package loginfo is what a replica knows of its own log, and tells the controller
// when a partition needs a leader: where the log ends, and whether it may have lost
// records. It holds only values, and takes no locks.
package loginfo

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/ibp"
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
	// Copied means that the directory is a copy of a running broker's, which may have gone on.
	Copied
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
	// Unlisted counts the replicas that the log knows of, and metadata from a backup does not.
	Unlisted int32
	// Synced means that every record that was in the log when it was asked is flushed.
	Synced bool
}

// Short reports whether the log is known to have lost records.
func (i Info) Short() bool { return i.FormerEnd > 0 }

// BetterThan compares two copies of a log. The better one holds every committed record
// that the other does. Among equals, it is the one that has lost nothing.
func (i Info) BetterThan(other Info) bool {
	order := cmp.Compare(i.End, other.End)
	if i.LastEpoch >= 0 && other.LastEpoch >= 0 {
		order = cmp.Or(cmp.Compare(i.LastEpoch, other.LastEpoch), order)
	}
	return order > 0 || order == 0 && other.Short() && !i.Short()
}

// Encode returns the value of a tagged field.
func (i Info) Encode() []byte {
	data, _ := binary.Append(nil, binary.BigEndian, i) // It fails only for a type of no fixed size.
	return data
}

// FromListOffsets reads the answer to ibp.LogInfoTag, and returns nil for an error. Kafka
// ignores the tag, and gives only the log end offset.
func FromListOffsets(p kmsg.ListOffsetsResponseTopicPartition) *Info {
	if p.ErrorCode != 0 || p.Offset < 0 {
		return nil
	}
	info := &Info{End: p.Offset, LastEpoch: -1, LatestEpoch: -1}
	// A later release may add fields. A value that is absent or too short changes nothing.
	value, _ := ibp.Tag(&p.UnknownTags, ibp.LogInfoTag)
	_, _ = binary.Decode(value, binary.BigEndian, info)
	return info
}

// String gives the gravest reason, as a predicate of the broker.
func (l Loss) String() string {
	switch {
	case l&Missing != 0:
		return "came back without its log, or with an old copy"
	case l&Flushed != 0:
		return "has lost the end of its log"
	case l&Copied != 0:
		return "came back with a copy of its log directory, made while it ran"
	case l&Replaced != 0:
		return "ran from another log directory for a time"
	case l&StaleMetadata != 0:
		return "has found that the cluster's metadata is older than the logs"
	case l&Unflushed != 0:
		return "may have lost unflushed records"
	}
	return "has lost nothing"
}
