package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/coordinator/txn"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// verifyTransaction refuses a batch that would begin a transaction which its
// coordinator does not know to include that partition, since no marker would
// ever end it (KIP-890). It holds up the connection's later appends, which must
// not overtake this one.
func (s *Server) verifyTransaction(ctx context.Context, req *kmsg.ProduceRequest, parts []producePart) {
	owner, err := transactionOwner(req, parts)
	if err != nil {
		for i := range parts {
			parts[i].err = err
		}
	}
	if err != nil || owner == nil || !s.settings.Broker().TransactionPartitionVerification {
		return
	}

	var unverified []topic.Partition
	for i := range parts {
		if part := &parts[i]; part.transactional() != nil && s.guard(part) {
			unverified = append(unverified, part.id)
		}
	}
	if len(unverified) == 0 {
		return
	}
	refusals := s.transactions.Verify(ctx, *req.TransactionID, owner.ProducerID(), owner.ProducerEpoch(), unverified)
	for i := range parts {
		if refusal := refusals[parts[i].id]; refusal != nil {
			parts[i].err = txn.ProduceError(refusal, req.Version)
		}
	}
}

// transactionOwner returns a batch of the request's transaction, if it has one.
func transactionOwner(req *kmsg.ProduceRequest, parts []producePart) (owner record.Batch, err error) {
	for i := range parts {
		switch batch := parts[i].transactional(); {
		case batch == nil:
		case req.TransactionID == nil:
			return nil, apierr.New(kerr.TransactionalIDAuthorizationFailed, "the request has a transactional batch but no transactional id")
		case owner == nil:
			owner = batch
		case batch.ProducerID() != owner.ProducerID() || batch.ProducerEpoch() != owner.ProducerEpoch():
			return nil, apierr.New(kerr.InvalidProducerIDMapping, "the request has transactional batches of more than one producer")
		}
	}
	return owner, nil
}

// transactional returns the part's batch if that is still to be appended, and
// belongs to a transaction.
func (p *producePart) transactional() record.Batch {
	if p.err != nil {
		return nil
	}
	if batch, _, err := record.Next(p.batches); err == nil && batch.IsTransactional() {
		return batch
	}
	return nil
}

// guard makes the append fail if the transaction ends between now and then, and
// reports whether the coordinator must be asked.
func (s *Server) guard(part *producePart) (needsVerdict bool) {
	batch := part.transactional()
	log, err := s.replicas.LeaderLog(part.id)
	if err == nil {
		part.options.Guard, needsVerdict, err = log.BeginVerification(batch.ProducerID(), batch.ProducerEpoch(), batch.BaseSequence())
	}
	part.options.RequireGuard, part.err = true, err
	return needsVerdict && err == nil
}
