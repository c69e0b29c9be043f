package replicalog

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

const (
	// debuggingReplicaID reads from any replica, up to its high watermark.
	debuggingReplicaID = -2
	// fetchVersion is the first that returns zstd batches.
	fetchVersion = 10
)

// Peers reads from the other replicas of the partitions that this broker leads.
type Peers struct {
	BrokerID int32
	Metadata *metadata.Cache
	Caller   *metadata.Caller
}

// ReadCopy implements coordinator.Log.
func (p Peers) ReadCopy(ctx context.Context, tp topic.Partition, baseOffset int64) (record.Batch, error) {
	partition, known := p.Metadata.Snapshot().Partition(tp)
	if !known {
		return nil, errors.New("the other replicas are not known yet")
	}
	failure := coordinator.ErrNoCopy
	for _, id := range partition.Replicas {
		if id == p.BrokerID {
			continue
		}
		switch batch, err := p.fetchBatch(ctx, id, tp, baseOffset); {
		case err != nil:
			failure = fmt.Errorf("broker %d may have a sound copy: %w", id, err)
		case batch.BaseOffset() == baseOffset && batch.CheckCRC() == nil:
			return batch, nil
		}
	}
	return nil, failure
}

// fetchBatch returns the batch that holds offset, or the next if compaction has removed it.
func (p Peers) fetchBatch(ctx context.Context, broker int32, tp topic.Partition, offset int64) (record.Batch, error) {
	position := kmsg.NewFetchRequestTopicPartition()
	position.Partition, position.FetchOffset, position.PartitionMaxBytes = tp.Index, offset, 1 // the first batch comes whole
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.ReplicaID = fetchVersion, debuggingReplicaID
	req.Topics = []kmsg.FetchRequestTopic{{Topic: tp.Topic, Partitions: []kmsg.FetchRequestTopicPartition{position}}}
	resp, err := p.Caller.Broker(ctx, broker, req)
	if err != nil {
		return nil, err
	}
	for _, t := range resp.(*kmsg.FetchResponse).Topics {
		for _, fetched := range t.Partitions {
			if err := kerr.ErrorForCode(fetched.ErrorCode); err != nil {
				return nil, err
			}
			if batch, _, err := record.Next(fetched.RecordBatches); err == nil {
				return batch, nil
			}
		}
	}
	return nil, fmt.Errorf("it has not committed offset %d yet", offset)
}
