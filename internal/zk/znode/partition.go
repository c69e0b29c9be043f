package znode

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// NoLeader is the leader of an offline partition.
const NoLeader int32 = -1

// PartitionsPath has a child for each partition that has ever had a leader.
func PartitionsPath(topicName string) string { return TopicPath(topicName) + "/partitions" }

// PartitionPath is the parent of PartitionStatePath, and holds no data.
func PartitionPath(p topic.Partition) string {
	return PartitionsPath(p.Topic) + "/" + strconv.Itoa(int(p.Index))
}

// PartitionStatePath is the node that holds a PartitionState. Its data version
// is the partition epoch.
func PartitionStatePath(p topic.Partition) string { return PartitionPath(p) + "/state" }

// PartitionState is a partition's leader and ISR (Kafka's LeaderAndIsr).
type PartitionState struct {
	// ControllerEpoch is that of the controller that wrote the state.
	ControllerEpoch int32
	Leader          int32
	LeaderEpoch     int32
	ISR             []int32
	// Recovering is the leader recovery state (KIP-704). An unclean leader election sets
	// it, and the leader clears it.
	Recovering bool
}

// Encode returns the data with its keys in Kafka's order.
func (s PartitionState) Encode() []byte {
	data := fmt.Appendf(make([]byte, 0, 96), `{"controller_epoch":%d,"leader":%d,"version":1,`, s.ControllerEpoch, s.Leader)
	if s.Recovering {
		data = append(data, `"leader_recovery_state":1,`...)
	}
	data = fmt.Appendf(data, `"leader_epoch":%d,"isr":`, s.LeaderEpoch)
	return append(appendBrokers(data, s.ISR), '}')
}

// DecodePartitionState reads the data at PartitionStatePath.
func DecodePartitionState(data []byte) (PartitionState, error) {
	var stored struct {
		ControllerEpoch *int32  `json:"controller_epoch"`
		Leader          *int32  `json:"leader"`
		LeaderEpoch     *int32  `json:"leader_epoch"`
		ISR             []int32 `json:"isr"`
		Recovery        int8    `json:"leader_recovery_state"`
	}
	switch err := json.Unmarshal(data, &stored); {
	case err != nil:
		return PartitionState{}, fmt.Errorf("not a partition's state: %w", err)
	case stored.ControllerEpoch == nil || stored.Leader == nil || stored.LeaderEpoch == nil || stored.ISR == nil:
		return PartitionState{}, errors.New(`not a partition's state: it needs "controller_epoch", "leader", "leader_epoch" and "isr"`)
	case *stored.Leader < NoLeader || *stored.LeaderEpoch < 0:
		return PartitionState{}, fmt.Errorf("leader %d in leader epoch %d is impossible", *stored.Leader, *stored.LeaderEpoch)
	case stored.Recovery != 0 && stored.Recovery != 1:
		return PartitionState{}, fmt.Errorf("leader_recovery_state is %d, not 0 or 1", stored.Recovery)
	}
	return PartitionState{
		ControllerEpoch: *stored.ControllerEpoch,
		Leader:          *stored.Leader,
		LeaderEpoch:     *stored.LeaderEpoch,
		ISR:             stored.ISR,
		Recovering:      stored.Recovery == 1,
	}, nil
}
