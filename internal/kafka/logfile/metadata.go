package logfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// AppendPartitionMetadata encodes a partition.metadata file.
func AppendPartitionMetadata(dst []byte, id topic.ID) []byte {
	return fmt.Appendf(dst, "version: 0\ntopic_id: %s", id)
}

// ParsePartitionMetadata decodes a partition.metadata file. A later version
// may add lines, which are ignored.
func ParsePartitionMetadata(data []byte) (topic.ID, error) {
	first, rest, _ := strings.Cut(string(data), "\n")
	second, _, _ := strings.Cut(rest, "\n")

	version, ok := strings.CutPrefix(first, "version:")
	if _, err := strconv.ParseUint(strings.TrimSpace(version), 10, 31); !ok || err != nil {
		return topic.ID{}, fmt.Errorf(`line 1: expected "version: 0", found %.80q`, first)
	}
	text, ok := strings.CutPrefix(second, "topic_id:")
	if !ok {
		return topic.ID{}, fmt.Errorf(`line 2: expected "topic_id: " and an id, found %.80q`, second)
	}
	id, err := topic.ParseID(strings.TrimSpace(text))
	if err != nil {
		return topic.ID{}, fmt.Errorf("line 2: %w", err)
	}
	if id.IsZero() {
		return topic.ID{}, errors.New("line 2: the topic id is all zeros")
	}
	return id, nil
}

// AppendCleanShutdown encodes the clean shutdown file. A broker in ZooKeeper
// mode writes -1 for its epoch.
func AppendCleanShutdown(dst []byte, brokerEpoch int64) []byte {
	return fmt.Appendf(dst, `{"version":0,"brokerEpoch":%d}`, brokerEpoch)
}

// ParseCleanShutdown returns the broker epoch in a clean shutdown file, or
// -1. The file counts whatever it holds: before Kafka 3.7 it was empty.
func ParseCleanShutdown(data []byte) (brokerEpoch int64) {
	marker := struct {
		BrokerEpoch int64 `json:"brokerEpoch"`
	}{BrokerEpoch: -1}
	if json.Unmarshal(data, &marker) != nil {
		return -1
	}
	return marker.BrokerEpoch
}
