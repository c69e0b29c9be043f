package group

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// transaction is one that has written offsets to a partition, and no marker yet.
type transaction struct {
	epoch  int16
	groups map[string]struct{}
}

// verification is a question to a producer's coordinator that is under way.
type verification struct {
	producerID int64
	// overtaken means that a marker came meanwhile. The answer then speaks of a
	// transaction that is over, and a write would open one that nobody ends.
	overtaken bool
}

func (p *partition) enlist(producer coordinator.Producer, groupID string) {
	t := p.transactions[producer.ID]
	if t == nil {
		t = &transaction{}
		put(&p.transactions, producer.ID, t)
	}
	t.epoch = producer.Epoch
	put(&t.groups, groupID, struct{}{})
}

func (p *partition) endTransaction(producerID int64, commit bool, at coordinator.Position) {
	if t := p.transactions[producerID]; t != nil {
		for id := range t.groups {
			if g := p.groups[id]; g != nil {
				g.offsets.endTransaction(producerID, commit, at)
			}
		}
		delete(p.transactions, producerID)
	}
	for v := range p.verifications {
		v.overtaken = v.overtaken || v.producerID == producerID
	}
}

// CompleteTransaction appends a marker to a partition of __consumer_offsets,
// applies or drops the transaction's offsets, and waits for the replicas. Its
// errors are those of WriteTxnMarkers.
func (c *Coordinator) CompleteTransaction(ctx context.Context, index int32, producer coordinator.Producer, marker record.Marker) error {
	err := c.runtime.DoPartition(ctx, index, func(p *partition) (coordinator.Position, error) {
		position, err := p.shard.WriteMarker(producer, marker)
		if err == nil {
			p.endTransaction(producer.ID, marker.Commit, position)
		}
		return position, err
	})
	// The sender takes this for an ordinary partition, and retries only its codes.
	switch toAPIError(err) {
	case kerr.NotCoordinator, kerr.CoordinatorLoadInProgress:
		return apierr.New(kerr.NotLeaderForPartition, "%w", err)
	case kerr.CoordinatorNotAvailable:
		return apierr.New(kerr.NotEnoughReplicas, "%w", err)
	default:
		return err
	}
}

// TxnOffsetCommit writes offsets that count once their transaction commits.
func (c *Coordinator) TxnOffsetCommit(ctx context.Context, req *kmsg.TxnOffsetCommitRequest) *kmsg.TxnOffsetCommitResponse {
	var all entries
	now := time.Now().UnixMilli()
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			all = append(all, entry{
				partition: topic.Partition{Topic: t.Topic, Index: p.Partition},
				offset:    offset{value: p.Offset, leaderEpoch: p.LeaderEpoch, metadata: orEmpty(p.Metadata), committedAt: now, expiresAt: none},
			})
		}
	}
	if all = c.checkPartitions(all); all.anyAccepted() {
		all.setError(txnCommitError(c.commitInTransaction(ctx, req, all), req.Version))
	}

	resp := kmsg.NewPtrTxnOffsetCommitResponse()
	resp.Version = req.Version
	for _, topicEntries := range all.byTopic() {
		t := kmsg.NewTxnOffsetCommitResponseTopic()
		t.Topic = topicEntries[0].partition.Topic
		for _, e := range topicEntries {
			p := kmsg.NewTxnOffsetCommitResponseTopicPartition()
			p.Partition, p.ErrorCode = e.partition.Index, codeOf(e.apiErr)
			t.Partitions = append(t.Partitions, p)
		}
		resp.Topics = append(resp.Topics, t)
	}
	return resp
}

// commitInTransaction writes at once if the transaction is open in the
// partition, and otherwise after its coordinator has vouched for it.
func (c *Coordinator) commitInTransaction(ctx context.Context, req *kmsg.TxnOffsetCommitRequest, all entries) error {
	if req.Group == "" {
		return kerr.InvalidGroupID
	}
	if req.ProducerID < 0 {
		return kerr.InvalidProducerIDMapping
	}
	producer := coordinator.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	write := func(p *partition) (coordinator.Position, error) {
		g := p.getOrCreate(req.Group)
		if apiErr := g.validateTxnOffsetCommit(identity{req.MemberID, req.InstanceID}, req.Generation); apiErr != nil {
			return 0, apiErr
		}
		c.checkMetadataSize(all)
		return p.commit(g, &producer, all)
	}

	var asking *partition
	question := &verification{producerID: producer.ID}
	err := c.runtime.Do(ctx, req.Group, func(p *partition) (coordinator.Position, error) {
		if t := p.transactions[producer.ID]; t != nil && t.epoch == producer.Epoch || !p.settings.Broker().TransactionPartitionVerification {
			return write(p)
		}
		asking = p
		put(&p.verifications, question, struct{}{})
		return 0, nil
	})
	if asking == nil {
		return err
	}

	verifyErr := c.opts.Verify(ctx, req.TransactionalID, producer.ID, producer.Epoch, asking.shard.Partition())
	return asking.shard.Do(ctx, func() (coordinator.Position, error) {
		delete(asking.verifications, question)
		switch {
		case verifyErr != nil:
			return 0, verifyErr
		case question.overtaken:
			return 0, kerr.InvalidTxnState
		}
		return write(asking)
	})
}

// txnCommitError keeps to the codes that a producer of the request's
// version acts on.
func txnCommitError(err error, version int16) *kerr.Error {
	switch apiErr := commitError(err); apiErr {
	case kerr.NetworkException, kerr.CoordinatorLoadInProgress:
		if version < 2 {
			return kerr.CoordinatorNotAvailable
		}
		return kerr.CoordinatorLoadInProgress
	case kerr.NotEnoughReplicas, kerr.UnknownTopicOrPartition:
		// The unknown topic is a new __consumer_offsets, which the producer's
		// coordinator has yet to hear of. The producer would blame its own topic.
		return kerr.CoordinatorNotAvailable
	case kerr.ProducerFenced:
		return kerr.InvalidProducerEpoch
	case kerr.TransactionAbortable:
		if version < 4 {
			return kerr.InvalidTxnState
		}
		return apiErr
	default:
		return apiErr
	}
}
