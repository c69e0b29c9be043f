package metadata

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// listenerNotFoundVersion is the first version of Metadata whose clients know
// LISTENER_NOT_FOUND.
const listenerNotFoundVersion = 6

// DescribeTopic returns t as a Metadata response of the given version shows it
// to a client of the given listener. The result shares memory with the snapshot.
func (s *Snapshot) DescribeTopic(t *Topic, listener string, version int16) kmsg.MetadataResponseTopic {
	out := kmsg.NewMetadataResponseTopic()
	out.Topic, out.TopicID, out.IsInternal = &t.Name, t.ID, topic.IsInternal(t.Name)
	out.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(t.Partitions))
	for i, p := range t.Partitions {
		out.Partitions[i] = s.describePartition(p, listener, version)
	}
	return out
}

func (s *Snapshot) describePartition(p *Partition, listener string, version int16) kmsg.MetadataResponseTopicPartition {
	out := kmsg.NewMetadataResponseTopicPartition()
	out.Partition, out.Leader, out.LeaderEpoch = p.Index, p.Leader, p.LeaderEpoch
	out.Replicas, out.ISR, out.OfflineReplicas = p.Replicas, p.ISR, p.Offline

	// Clients of v0 expect every broker that a partition names to be listed.
	if version == 0 {
		out.Replicas, out.ISR = s.reachable(p.Replicas, listener), s.reachable(p.ISR, listener)
		if len(out.Replicas) < len(p.Replicas) || len(out.ISR) < len(p.ISR) {
			out.ErrorCode = kerr.ReplicaNotAvailable.Code
		}
	}
	leader, alive := s.Broker(p.Leader)
	if _, ok := leader.Endpoint(listener); !ok {
		out.Leader, out.ErrorCode = NoBroker, kerr.LeaderNotAvailable.Code
		if alive && version >= listenerNotFoundVersion {
			out.ErrorCode = kerr.ListenerNotFound.Code
		}
	}
	return out
}

func (s *Snapshot) reachable(ids []int32, listener string) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool {
		_, ok := s.Endpoint(id, listener)
		return !ok
	})
}
