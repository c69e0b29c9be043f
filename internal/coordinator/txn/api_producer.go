package txn

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/coordinator/late"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
)

// InitProducerID gives an idempotent producer a new id, on any broker. For a
// transactional one it fences the previous producer, whose ongoing transaction is
// aborted on every partition before the new epoch is returned.
func (c *Coordinator) InitProducerID(ctx context.Context, req *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	p, err := c.initProducer(ctx, req)
	if err != nil {
		p = noProducer
	}
	resp := kmsg.NewPtrInitProducerIDResponse()
	resp.Version, resp.ErrorCode = req.Version, errorCode(err, req.Version >= fencedSinceInit)
	resp.ProducerID, resp.ProducerEpoch = p.id, p.epoch
	return resp
}

func (c *Coordinator) initProducer(ctx context.Context, req *kmsg.InitProducerIDRequest) (producer, error) {
	in := initRequest{
		expected:      producer{id: req.ProducerID, epoch: req.ProducerEpoch},
		timeoutMillis: req.TransactionTimeoutMillis,
		newProducerID: noProducerID,
	}
	maxTimeout := c.options.Settings.Broker().TransactionMaxTimeout.Milliseconds()
	switch {
	case (in.expected.id == noProducer.id) != (in.expected.epoch == noProducer.epoch):
		return noProducer, apierr.New(kerr.InvalidRequest, "a producer id and its epoch must be given together")
	case req.TransactionalID == nil:
		id, err := c.options.ProducerIDs.Next(ctx)
		return producer{id: id}, err
	case *req.TransactionalID == "":
		return noProducer, errEmptyID
	case in.timeoutMillis <= 0 || int64(in.timeoutMillis) > maxTimeout:
		return noProducer, apierr.New(kerr.InvalidTransactionTimeout,
			"the timeout is %d ms, and must be from 1 to transaction.max.timeout.ms, which is %d", in.timeoutMillis, maxTimeout)
	}

	// A late request looks like a new producer's. It fences the present one, which is told so.
	decide := func(t transaction, now time.Time) (*transaction, error) { return t.initialize(in, now) }
	result, err := c.applyAfterMarkers(ctx, *req.TransactionalID, nil, decide)
	if errors.Is(err, errNeedsProducerID) {
		// Getting an id may wait for the controller, which a transition must not do.
		if in.newProducerID, err = c.options.ProducerIDs.Next(ctx); err == nil {
			result, err = c.applyAfterMarkers(ctx, *req.TransactionalID, nil, decide)
		}
	}
	return result.producer, err
}

// EndTxn responds once the PrepareCommit or PrepareAbort record is replicated. The markers follow.
func (c *Coordinator) EndTxn(ctx context.Context, req *kmsg.EndTxnRequest) *kmsg.EndTxnResponse {
	_, err := c.apply(ctx, req.TransactionalID, late.FromContext(ctx), func(t transaction, now time.Time) (*transaction, error) {
		return t.end(producer{req.ProducerID, req.ProducerEpoch}, req.Commit, now)
	})
	resp := kmsg.NewPtrEndTxnResponse()
	resp.Version, resp.ErrorCode = req.Version, errorCode(err, req.Version >= fencedSinceOthers)
	return resp
}
