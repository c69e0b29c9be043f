package txn

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/backoff"
)

const (
	// deletionGrace is how long an unconfirmed partition must stay unknown to
	// count as deleted. A broker is made coordinator before its metadata catches
	// up, and skipping a live partition would leave the transaction open there.
	deletionGrace = 3 * time.Second

	// slowDelivery is how long markers may fail before the operator is told.
	slowDelivery = 30 * time.Second
)

// markerSender gets markers written by the leaders of their partitions.
type markerSender struct {
	metadata *metadata.Cache
	caller   Caller
	settings *config.Live
	logger   *slog.Logger
	batcher  *batcher
}

// delivery is the markers of one ending transaction.
type delivery struct {
	transactionalID string
	transaction
	unconfirmed      bool
	coordinatorEpoch func() int32
	// progress is told what is left, each time that a round leaves something.
	progress func(unmarked []topic.Partition)
}

func (m *markerSender) knowsAll(partitions []topic.Partition) bool {
	cluster := m.metadata.Snapshot()
	return !slices.ContainsFunc(partitions, func(tp topic.Partition) bool {
		_, known := cluster.Partition(tp)
		return !known
	})
}

var retry = backoff.Exponential{First: 10 * time.Millisecond, Max: time.Second}

// deliver returns true once every partition has its marker or no longer exists,
// however long that takes. It returns false if ctx ends first.
func (m *markerSender) deliver(ctx context.Context, d delivery) bool {
	var (
		reported bool
		began    = time.Now()
	)
	for unmarked, failures := d.partitions, 0; ; failures++ {
		changed, cluster := m.metadata.Changed(), m.metadata.Snapshot()
		_, informed := cluster.Topic(topic.TransactionState)
		absenceIsDeletion := informed && (!d.unconfirmed || time.Since(began) >= deletionGrace)
		failed := m.round(ctx, d, unmarked, cluster, absenceIsDeletion)
		if len(failed) == 0 {
			return true
		}
		unmarked = slices.SortedFunc(maps.Keys(failed), topic.Partition.Compare)
		d.progress(unmarked)
		if !retry.Wait(ctx, failures, changed) {
			return false
		}
		if !reported && time.Since(began) >= slowDelivery {
			m.logger.Warn("cannot write a transaction's markers; retrying", "transactional_id", d.transactionalID,
				"partitions", len(unmarked), "first", unmarked[0].String(), "error", failed[unmarked[0]])
			reported = true
		}
	}
}

// round asks every leader once, and returns the partitions to try again.
func (m *markerSender) round(ctx context.Context, d delivery, partitions []topic.Partition, cluster *metadata.Snapshot, absenceIsDeletion bool) (failed refusals) {
	byLeader := make(map[int32][]topic.Partition)
	for _, tp := range partitions {
		switch p, known := cluster.Partition(tp); {
		case known && p.Leader != metadata.NoBroker:
			byLeader[p.Leader] = append(byLeader[p.Leader], tp)
		case known || !absenceIsDeletion:
			failed = refuse(failed, tp, apierr.New(kerr.LeaderNotAvailable, "%s has no known leader", tp))
		}
	}
	outcomes := make([]func() refusals, 0, len(byLeader))
	for leader, led := range byLeader {
		outcomes = append(outcomes, m.batcher.submit(ctx, leader, errand{
			transactionalID:  d.transactionalID,
			producer:         d.owner,
			partitions:       led,
			commit:           d.status == prepareCommit,
			coordinatorEpoch: d.coordinatorEpoch(),
		}))
	}
	for _, await := range outcomes {
		for tp, err := range await() {
			if needsNoMarker(err) {
				m.logger.Warn("a partition cannot take a transaction's marker; skipping it",
					"transactional_id", d.transactionalID, "partition", tp.String(), "error", err)
			} else {
				failed = refuse(failed, tp, err)
			}
		}
	}
	return failed
}

// needsNoMarker reports whether a refusal is final: the partition's format has
// no transactions, or it has seen a later epoch of the producer. Everything
// else is retried. That includes TRANSACTION_COORDINATOR_FENCED, after which
// either our own epoch has risen or we are about to resign.
func needsNoMarker(err error) bool {
	return errors.Is(err, kerr.UnsupportedForMessageFormat) || errors.Is(err, kerr.InvalidProducerEpoch)
}

// write is the exchange that sends WriteTxnMarkers.
func (m *markerSender) write(ctx context.Context, broker int32, errands []errand) ([]refusals, error) {
	req := kmsg.NewPtrWriteTxnMarkersRequest()
	req.Version = m.settings.Broker().InterBrokerProtocol.RequestVersion(kmsg.WriteTxnMarkers)
	for _, e := range errands {
		marker := kmsg.NewWriteTxnMarkersRequestMarker()
		marker.ProducerID, marker.ProducerEpoch = e.producer.id, e.producer.epoch
		marker.Committed, marker.CoordinatorEpoch = e.commit, e.coordinatorEpoch
		for name, indexes := range byTopic(e.partitions) {
			t := kmsg.NewWriteTxnMarkersRequestMarkerTopic()
			t.Topic, t.Partitions = name, indexes
			marker.Topics = append(marker.Topics, t)
		}
		req.Markers = append(req.Markers, marker)
	}
	resp, err := m.caller.Broker(ctx, broker, req)
	if err != nil {
		return nil, err
	}

	codes := make(answers[int64])
	for _, marker := range resp.(*kmsg.WriteTxnMarkersResponse).Markers {
		for _, t := range marker.Topics {
			for _, p := range t.Partitions {
				codes.note(marker.ProducerID, topic.Partition{Topic: t.Topic, Index: p.Partition}, p.ErrorCode)
			}
		}
	}
	outcomes := make([]refusals, len(errands))
	for i, e := range errands {
		outcomes[i] = codes.outcome(e.producer.id, e.partitions)
	}
	return outcomes, nil
}
