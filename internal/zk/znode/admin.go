package znode

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// The znodes through which tools and brokers send work to the controller.
const (
	// DeleteTopicsPath has a child for each topic that is to be deleted.
	DeleteTopicsPath = "/admin/delete_topics"
	// ReassignPartitionsPath lists reassignments. Each is removed when it completes.
	ReassignPartitionsPath = "/admin/reassign_partitions"
	// PreferredElectionPath lists partitions that need a preferred leader election.
	PreferredElectionPath = "/admin/preferred_replica_election"
	// ISRChangesPath has children that list partitions whose ISR the leader wrote to
	// ZooKeeper itself, as brokers did before AlterPartition.
	ISRChangesPath = "/isr_change_notification"
)

// DeleteTopicPath is the node that marks a topic for deletion.
func DeleteTopicPath(name string) string { return DeleteTopicsPath + "/" + name }

// Reassignment is a partition and its target replicas.
type Reassignment struct {
	Partition topic.Partition
	Replicas  []int32
}

type partitionListJSON struct {
	Version    int                  `json:"version"`
	Partitions []partitionEntryJSON `json:"partitions"`
}

type partitionEntryJSON struct {
	Topic     *string `json:"topic"`
	Partition *int32  `json:"partition"`
	Replicas  []int32 `json:"replicas"`
}

// EncodeReassignments returns the data at ReassignPartitionsPath.
func EncodeReassignments(reassignments []Reassignment) []byte {
	stored := partitionListJSON{Version: 1, Partitions: make([]partitionEntryJSON, len(reassignments))}
	for i, reassignment := range reassignments {
		stored.Partitions[i] = partitionEntryJSON{&reassignment.Partition.Topic, &reassignment.Partition.Index, reassignment.Replicas}
	}
	data, _ := json.Marshal(stored) // plain values always encode
	return data
}

// DecodeReassignments reads the data at ReassignPartitionsPath.
func DecodeReassignments(data []byte) ([]Reassignment, error) {
	var stored partitionListJSON
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, fmt.Errorf("not a list of partitions: %w", err)
	}
	if stored.Partitions == nil {
		return nil, errors.New(`not a list of partitions: it has no "partitions"`)
	}
	reassignments := make([]Reassignment, len(stored.Partitions))
	for i, entry := range stored.Partitions {
		if entry.Topic == nil || entry.Partition == nil {
			return nil, fmt.Errorf(`entry %d of the list of partitions needs "topic" and "partition"`, i)
		}
		reassignments[i] = Reassignment{topic.Partition{Topic: *entry.Topic, Index: *entry.Partition}, entry.Replicas}
	}
	return reassignments, nil
}

// DecodePartitionList reads the data at PreferredElectionPath, or of a child
// of ISRChangesPath.
func DecodePartitionList(data []byte) ([]topic.Partition, error) {
	reassignments, err := DecodeReassignments(data)
	var partitions []topic.Partition
	for _, reassignment := range reassignments {
		partitions = append(partitions, reassignment.Partition)
	}
	return partitions, err
}
