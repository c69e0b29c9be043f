package logfile

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// EpochEntry says at which offset a leader epoch began.
type EpochEntry struct {
	Epoch       int32
	StartOffset int64
}

// AppendEpochCheckpoint encodes a leader-epoch-checkpoint file.
func AppendEpochCheckpoint(dst []byte, epochs []EpochEntry) []byte {
	dst = appendCheckpointHeader(dst, len(epochs))
	for _, e := range epochs {
		dst = fmt.Appendf(dst, "%d %d\n", e.Epoch, e.StartOffset)
	}
	return dst
}

// ParseEpochCheckpoint decodes a leader-epoch-checkpoint file. It leaves the
// order of the entries for the caller to check.
func ParseEpochCheckpoint(data []byte) ([]EpochEntry, error) {
	var epochs []EpochEntry
	err := parseCheckpoint(data, "an epoch and an offset", func(fields []string) bool {
		if len(fields) != 2 {
			return false
		}
		epoch, epochErr := strconv.ParseInt(fields[0], 10, 32)
		offset, offsetErr := strconv.ParseInt(fields[1], 10, 64)
		epochs = append(epochs, EpochEntry{Epoch: int32(epoch), StartOffset: offset})
		return epochErr == nil && offsetErr == nil
	})
	if err != nil {
		return nil, err
	}
	return epochs, nil
}

// AppendOffsetCheckpoint encodes any of the four offset checkpoints, sorted by
// partition.
func AppendOffsetCheckpoint(dst []byte, offsets map[topic.Partition]int64) []byte {
	dst = appendCheckpointHeader(dst, len(offsets))
	for _, p := range slices.SortedFunc(maps.Keys(offsets), topic.Partition.Compare) {
		dst = fmt.Appendf(dst, "%s %d %d\n", p.Topic, p.Index, offsets[p])
	}
	return dst
}

// ParseOffsetCheckpoint decodes any of the four offset checkpoints.
func ParseOffsetCheckpoint(data []byte) (map[topic.Partition]int64, error) {
	offsets := make(map[topic.Partition]int64)
	err := parseCheckpoint(data, "a topic, a partition and an offset", func(fields []string) bool {
		if len(fields) != 3 {
			return false
		}
		index, indexErr := strconv.ParseInt(fields[1], 10, 32)
		offset, offsetErr := strconv.ParseInt(fields[2], 10, 64)
		offsets[topic.Partition{Topic: fields[0], Index: int32(index)}] = offset
		return indexErr == nil && offsetErr == nil
	})
	if err != nil {
		return nil, err
	}
	return offsets, nil
}

// A checkpoint is text: the version, the number of entries, then one a line.
func appendCheckpointHeader(dst []byte, count int) []byte {
	return fmt.Appendf(dst, "0\n%d\n", count)
}

// parseCheckpoint hands each entry's fields to add. An empty file, which Kafka
// creates before it has entries to write, has no entries.
func parseCheckpoint(data []byte, expected string, add func(fields []string) bool) error {
	number, count, position := 0, 0, int64(0)
	for line := range strings.Lines(string(data)) {
		number++
		text := strings.TrimSpace(line)
		switch number {
		case 1:
			if text != "0" {
				return damageAt(position, "line 1: expected version 0, found %.80q", text)
			}
		case 2:
			var err error
			if count, err = strconv.Atoi(text); err != nil {
				return damageAt(position, "line 2: expected the number of entries, found %.80q", text)
			}
		default:
			if !add(strings.Fields(text)) {
				return damageAt(position, "line %d: expected %s, found %.80q", number, expected, text)
			}
		}
		position += int64(len(line))
	}
	if found := max(number-2, 0); found != count {
		return damageAt(position, "line 2 announces %d entries, but %d follow", count, found)
	}
	return nil
}
