package clientcmd

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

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
