package producerid

import (
	"context"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fetch tries once to claim a block. A claim whose answer is lost only wastes
// ids.
func (a *Allocator) fetch() (block, error) {
	settings := a.options.Settings.Broker()
	ctx, cancel := context.WithTimeout(a.open, settings.RequestTimeout)
	defer cancel()
	if settings.InterBrokerProtocol.AtLeast(3, 0) {
		return a.fromController(ctx, settings.InterBrokerProtocol.RequestVersion(kmsg.AllocateProducerIDs))
	}
	first, end, err := a.options.Claim(ctx)
	return block{first, end}, err
}

func (a *Allocator) fromController(ctx context.Context, version int16) (block, error) {
	req := kmsg.NewPtrAllocateProducerIDsRequest()
	req.Version, req.BrokerID, req.BrokerEpoch = version, a.options.BrokerID, a.options.BrokerEpoch()
	answer, err := a.options.Caller.Controller(ctx, req)
	if err != nil {
		return block{}, err
	}
	resp := answer.(*kmsg.AllocateProducerIDsResponse)
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return block{}, fmt.Errorf("the controller refused: %w", err)
	}
	first, size := resp.ProducerIDStart, int64(resp.ProducerIDLen)
	if first < a.claimedEnd || size <= 0 || first > math.MaxInt64-size {
		return block{}, fmt.Errorf("the controller offered %d ids from %d, which is not a block of unused ids", size, first)
	}
	a.claimedEnd = first + size
	return block{next: first, end: a.claimedEnd}, nil
}
