package server

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica"
)

// maxMarkerWaits bounds the goroutines of one request.
const maxMarkerWaits = 256

// writeTxnMarkers ends transactions on the partitions that this broker leads.
// Their waits for replication overlap.
func (s *Server) writeTxnMarkers(ctx context.Context, req *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
	ctx, cancel := context.WithTimeout(ctx, s.settings.Broker().RequestTimeout)
	defer cancel()
	var waits errgroup.Group
	waits.SetLimit(maxMarkerWaits)

	resp := kmsg.NewPtrWriteTxnMarkersResponse()
	for _, m := range req.Markers {
		producer := coordinator.Producer{ID: m.ProducerID, Epoch: m.ProducerEpoch}
		marker := record.Marker{Commit: m.Committed, CoordinatorEpoch: m.CoordinatorEpoch}
		outcome := kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID}
		for _, t := range m.Topics {
			answers := make([]kmsg.WriteTxnMarkersResponseMarkerTopicPartition, len(t.Partitions))
			outcome.Topics = append(outcome.Topics, kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic, Partitions: answers})
			for i, index := range t.Partitions {
				waits.Go(func() error {
					err := s.writeMarker(ctx, topic.Partition{Topic: t.Topic, Index: index}, producer, marker)
					answers[i].Partition, answers[i].ErrorCode = index, apierr.Code(err)
					return nil
				})
			}
		}
		resp.Markers = append(resp.Markers, outcome)
	}
	_ = waits.Wait() // every error is in its answer
	return resp
}

func (s *Server) writeMarker(ctx context.Context, id topic.Partition, producer coordinator.Producer, marker record.Marker) error {
	if id.Topic == topic.ConsumerOffsets {
		return s.groups.CompleteTransaction(ctx, id.Index, producer, marker)
	}
	batch := record.AppendMarker(nil, producer.ID, producer.Epoch, marker, time.Now().UnixMilli())
	write, err := s.replicas.Append(id, batch, replica.AppendOptions{AcksAll: true, Origin: logstore.FromCoordinator})
	if err != nil {
		return err
	}
	return write.Wait(ctx)
}
