package clientcmd

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// A LogDir is one log directory of a broker.
type LogDir struct {
	Path string
	// Err is set if the directory is offline.
	Err      error
	Replicas map[topic.Partition]ReplicaInfo
}

// A ReplicaInfo describes a partition's log in one directory. A future replica is the
// copy that a move between log directories is filling.
type ReplicaInfo = kmsg.DescribeLogDirsResponseDirTopicPartition

// LogDirs describes a broker's directories, sorted by path.
func (s *Session) LogDirs(ctx context.Context, broker int32) ([]LogDir, error) {
	resp, err := kmsg.NewPtrDescribeLogDirsRequest().RequestWith(ctx, s.Broker(int(broker)))
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the log directories of broker %d: %w", broker, err)
	}
	var dirs []LogDir
	for _, d := range resp.Dirs {
		dir := LogDir{Path: d.Dir, Err: kerr.ErrorForCode(d.ErrorCode), Replicas: make(map[topic.Partition]ReplicaInfo)}
		for _, t := range d.Topics {
			for _, p := range t.Partitions {
				dir.Replicas[topic.Partition{Topic: t.Topic, Index: p.Partition}] = p
			}
		}
		dirs = append(dirs, dir)
	}
	slices.SortFunc(dirs, func(a, b LogDir) int { return cmp.Compare(a.Path, b.Path) })
	return dirs, nil
}
