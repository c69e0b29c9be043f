package clientcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// The ListOffsets timestamps that ask for the two ends of a log.
const (
	Latest   int64 = -1
	Earliest int64 = -2
)

// ListOffsets returns each partition's first offset at or after a timestamp, or -1 if
// there is none. Partitions that fail are left out, and named in the error.
func (s *Session) ListOffsets(ctx context.Context, partitions []topic.Partition, at int64) (map[topic.Partition]int64, error) {
	return s.listOffsets(ctx, partitions, at, false)
}

func (s *Session) listOffsets(ctx context.Context, partitions []topic.Partition, at int64, readCommitted bool) (map[topic.Partition]int64, error) {
	offsets := make(map[topic.Partition]int64)
	pending, errs := slices.Clone(partitions), make(map[topic.Partition]error)
	var requestErr error
	// A new leader returns a retriable error until its high watermark has caught up.
	Await(ctx, PropagationTimeout, func(context.Context) bool {
		retry := false
		for _, shard := range s.RequestSharded(ctx, listOffsetsRequest(pending, at, readCommitted)) {
			resp, ok := shard.Resp.(*kmsg.ListOffsetsResponse)
			if !ok || shard.Err != nil {
				requestErr = shard.Err
				continue
			}
			for _, t := range resp.Topics {
				for _, p := range t.Partitions {
					tp := topic.Partition{Topic: t.Topic, Index: p.Partition}
					if errs[tp] = kerr.ErrorForCode(p.ErrorCode); errs[tp] == nil {
						offsets[tp] = p.Offset
					}
					retry = retry || kerr.IsRetriable(errs[tp])
				}
			}
		}
		pending = slices.DeleteFunc(pending, func(tp topic.Partition) bool { _, done := offsets[tp]; return done })
		return !retry
	})
	if len(pending) == 0 {
		return offsets, nil
	}
	cause := cmp.Or(errs[pending[0]], requestErr, errors.New("no response"))
	return offsets, fmt.Errorf("cannot read the offsets of %s: %w", JoinFirstFew(pending), cause)
}

func listOffsetsRequest(partitions []topic.Partition, at int64, readCommitted bool) *kmsg.ListOffsetsRequest {
	req := kmsg.NewPtrListOffsetsRequest()
	if readCommitted {
		req.IsolationLevel = 1
	}
	for _, ofTopic := range TopicsSet(partitions).Sorted() {
		t := kmsg.NewListOffsetsRequestTopic()
		t.Topic = ofTopic.Topic
		for _, index := range ofTopic.Partitions {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition, p.Timestamp = index, at
			t.Partitions = append(t.Partitions, p)
		}
		req.Topics = append(req.Topics, t)
	}
	return req
}

// A Reassignment is one in progress. Its Replicas include those being added and those
// being removed.
type Reassignment = kmsg.ListPartitionReassignmentsResponseTopicPartition

// Reassignments returns every reassignment in progress.
func (s *Session) Reassignments(ctx context.Context) (map[topic.Partition]Reassignment, error) {
	req := kmsg.NewPtrListPartitionReassignmentsRequest()
	req.TimeoutMillis = s.TimeoutMillis()
	resp, err := req.RequestWith(ctx, s)
	if err == nil {
		err = ResponseError(resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot list the reassignments: %w", err)
	}
	reassignments := make(map[topic.Partition]Reassignment)
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			reassignments[topic.Partition{Topic: t.Topic, Index: p.Partition}] = p
		}
	}
	return reassignments, nil
}

// LogDirs describes a broker's log directories, sorted by path.
func (s *Session) LogDirs(ctx context.Context, broker int32) ([]kadm.DescribedLogDir, error) {
	dirs, err := s.Admin.DescribeBrokerLogDirs(ctx, broker, nil)
	if err == nil && len(dirs) == 0 {
		err = kerr.ClusterAuthorizationFailed // the response had no error code before Kafka 3.2
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the log directories of broker %d: %w", broker, err)
	}
	return dirs.Sorted(), nil
}

// SortedPartitions returns a map's partitions in order.
func SortedPartitions[Map ~map[topic.Partition]V, V any](m Map) []topic.Partition {
	return slices.SortedFunc(maps.Keys(m), topic.Partition.Compare)
}

// TopicsSet returns partitions as kadm takes them.
func TopicsSet(partitions []topic.Partition) kadm.TopicsSet {
	set := make(kadm.TopicsSet)
	for _, tp := range partitions {
		set.Add(tp.Topic, tp.Index)
	}
	return set
}
