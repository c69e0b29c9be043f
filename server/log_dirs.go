package server

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/logstore"
)

func (s *Server) describeLogDirs(req *kmsg.DescribeLogDirsRequest) *kmsg.DescribeLogDirsResponse {
	asked := make(map[topic.Partition]bool)
	for _, t := range req.Topics {
		for _, index := range t.Partitions {
			asked[topic.Partition{Topic: t.Topic, Index: index}] = true
		}
	}
	resp := kmsg.NewPtrDescribeLogDirsResponse()
	for _, dir := range s.store.Dirs() {
		answer := kmsg.NewDescribeLogDirsResponseDir()
		answer.Dir, answer.ErrorCode, answer.TotalBytes, answer.UsableBytes = dir.Path, apierr.Code(dir.Err), dir.TotalBytes, dir.UsableBytes
		slices.SortFunc(dir.Replicas, func(a, b logstore.ReplicaInfo) int { return a.Partition.Compare(b.Partition) })
		for _, r := range dir.Replicas {
			if req.Topics != nil && !asked[r.Partition] {
				continue
			}
			if n := len(answer.Topics); n == 0 || answer.Topics[n-1].Topic != r.Partition.Topic {
				answer.Topics = append(answer.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: r.Partition.Topic})
			}
			t := &answer.Topics[len(answer.Topics)-1]
			t.Partitions = append(t.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{
				Partition: r.Partition.Index, Size: r.Size, OffsetLag: r.OffsetLag, IsFuture: r.Future,
			})
		}
		resp.Dirs = append(resp.Dirs, answer)
	}
	return resp
}

func (s *Server) alterReplicaLogDirs(req *kmsg.AlterReplicaLogDirsRequest) *kmsg.AlterReplicaLogDirsResponse {
	resp := kmsg.NewPtrAlterReplicaLogDirsResponse()
	positions := make(map[string]int)
	for _, dir := range req.Dirs {
		for _, t := range dir.Topics {
			at, ok := positions[t.Topic]
			if !ok {
				at, positions[t.Topic] = len(resp.Topics), len(resp.Topics)
				resp.Topics = append(resp.Topics, kmsg.AlterReplicaLogDirsResponseTopic{Topic: t.Topic})
			}
			for _, index := range t.Partitions {
				id := topic.Partition{Topic: t.Topic, Index: index}
				answer := kmsg.NewAlterReplicaLogDirsResponseTopicPartition()
				answer.Partition, answer.ErrorCode = index, apierr.Code(s.moveReplica(id, dir.Dir))
				resp.Topics[at].Partitions = append(resp.Topics[at].Partitions, answer)
			}
		}
	}
	return resp
}

// moveReplica is limited to partitions that exist, because the store remembers
// the wish for a replica that has yet to arrive.
func (s *Server) moveReplica(id topic.Partition, dir string) error {
	if _, exists := s.metadata.Snapshot().Partition(id); !exists {
		return errUnknownPartition(id)
	}
	return s.store.AlterReplicaLogDir(id, dir)
}
