package coordinator

import (
	"math"
	"strings"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
)

// Locate returns the partition of an internal topic that holds a key's state.
// If the topic is unknown, that is a guess from the configured count.
func Locate(cluster *metadata.Snapshot, name, key string, configured int32) (partition int32, topicKnown bool) {
	t, known := cluster.Topic(name)
	if !known {
		return PartitionFor(key, configured), false
	}
	// Metadata omits a partition that has never had a leader, so use the highest index.
	// A wrong count would map nearly every key to the wrong partition.
	last := t.Partitions[len(t.Partitions)-1].Index
	return PartitionFor(key, max(last+1, 1)), true
}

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

// TopicRequest returns the CreateTopics entry for an internal topic. Each config
// has the form name=value.
func TopicRequest(name string, partitions int32, replicationFactor int16, configs ...string) kmsg.CreateTopicsRequestTopic {
	t := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicationFactor}
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	return t
}
