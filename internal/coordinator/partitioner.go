package coordinator

import (
	"math"
	"unicode/utf16"
)

// PartitionFor returns the partition in which Kafka keeps the state of a group
// or a transactional id: the magnitude of Java's String.hashCode, modulo count.
func PartitionFor(key string, count int32) int32 {
	var hash int32
	var units [2]uint16
	for _, r := range key {
		for _, unit := range utf16.AppendRune(units[:0], r) {
			hash = 31*hash + int32(unit)
		}
	}
	if hash == math.MinInt32 {
		return 0
	}
	return max(hash, -hash) % count
}
