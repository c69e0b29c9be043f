package txn

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// EndTxn responds once the PrepareCommit or PrepareAbort record is replicated. The markers follow.
func (c *Coordinator) EndTxn(ctx context.Context, req *kmsg.EndTxnRequest) *kmsg.EndTxnResponse {
	_, err := c.apply(ctx, req.TransactionalID, func(t transaction, now time.Time) (*transaction, error) {
		return t.end(producer{req.ProducerID, req.ProducerEpoch}, req.Commit, now)
	})
	resp := kmsg.NewPtrEndTxnResponse()
	resp.Version, resp.ErrorCode = req.Version, errorCode(err, req.Version >= fencedSinceOthers)
	return resp
}
