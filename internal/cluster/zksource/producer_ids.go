package zksource

import (
	"context"
	"fmt"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// ClaimProducerIDs tries once to take the ids from first up to end, competing with
// the other brokers by the znode's version. Brokers do so themselves below
// inter.broker.protocol.version 3.0.
func (s *Source) ClaimProducerIDs(ctx context.Context) (first, end int64, err error) {
	session := s.opts.Member.Session()
	var block znode.ProducerIDBlock
	node, err := znode.Lookup(ctx, session, znode.ProducerIDBlockPath)
	if err == nil {
		block, err = znode.NextProducerIDBlock(node.Data, s.opts.Member.BrokerID())
	}
	if err == nil {
		_, err = session.Multi(ctx, node.Put(block.Encode()))
	}
	if err != nil {
		return 0, 0, fmt.Errorf("%s: %w", znode.ProducerIDBlockPath, err)
	}
	return block.First, block.Last + 1, nil
}
