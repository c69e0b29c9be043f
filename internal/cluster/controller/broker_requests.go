package controller

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/controller/core"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// shutdownWaitMillis bounds the wait for a controlled shutdown's requests to reach the brokers.
const shutdownWaitMillis = 10_000

// lookUpSender returns a broker's registration. A request can arrive before the
// watch that reports the registration, so an unknown broker or epoch causes a
// refresh.
func (t *term) lookUpSender(ctx context.Context, id int32, epoch int64) (sender core.Broker, live bool, err error) {
	if sender, live = t.state.Broker(id); live && sender.Epoch >= epoch {
		return sender, true, nil
	}
	if err := t.session.Sync(ctx); err != nil {
		return sender, false, err
	}
	// Apply the refresh as its own event, so that the response reflects stored state.
	if err := t.apply(ctx, t.refreshBrokers); err != nil {
		return sender, false, err
	}
	sender, live = t.state.Broker(id)
	return sender, live, nil
}

// ControlledShutdown moves a broker's leaderships to other brokers, and takes it out
// of every ISR. It responds only when the brokers have been updated, because the
// sender may be the controller itself, and about to stop.
func (c *Controller) ControlledShutdown(ctx context.Context, req *kmsg.ControlledShutdownRequest) *kmsg.ControlledShutdownResponse {
	epoch := core.UnknownEpoch
	if req.Version >= 2 {
		epoch = req.BrokerEpoch
	}
	r := c.newRequest(shutdownWaitMillis)
	resp, err := runEvent(ctx, r, func(ctx context.Context, t *term) (*kmsg.ControlledShutdownResponse, error) {
		if _, _, err := t.lookUpSender(ctx, req.BrokerID, epoch); err != nil {
			return nil, err
		}
		resp := req.ResponseKind().(*kmsg.ControlledShutdownResponse)
		remaining, shutdownErr := t.state.ControlledShutdown(req.BrokerID, epoch)
		resp.ErrorCode = apierr.Code(shutdownErr)
		for _, tp := range remaining {
			p := kmsg.ControlledShutdownResponsePartitionsRemaining{Topic: tp.Topic, Partition: tp.Index}
			resp.PartitionsRemaining = append(resp.PartitionsRemaining, p)
		}
		return resp, nil
	})
	if err != nil {
		resp = req.ResponseKind().(*kmsg.ControlledShutdownResponse)
		if errors.Is(err, kerr.NotController) {
			err = kerr.StaleControllerEpoch // as Kafka says it, for this request alone
		}
		resp.ErrorCode = apierr.Code(err)
		return resp
	}
	r.awaitBrokers(ctx)
	return resp
}

// AllocateProducerIDs gives a broker the next block of producer ids.
func (c *Controller) AllocateProducerIDs(ctx context.Context, req *kmsg.AllocateProducerIDsRequest) *kmsg.AllocateProducerIDsResponse {
	type grant struct {
		block znode.ProducerIDBlock
		err   error
	}
	granted, err := runEvent(ctx, c.newRequest(0), func(ctx context.Context, t *term) (g grant, err error) {
		switch sender, live, err := t.lookUpSender(ctx, req.BrokerID, req.BrokerEpoch); {
		case !live:
			return grant{err: kerr.BrokerIDNotRegistered}, err
		case sender.Epoch != req.BrokerEpoch:
			return grant{err: kerr.StaleBrokerEpoch}, nil
		}
		if g.block, err = t.allocateProducerIDBlock(ctx, req.BrokerID); errors.Is(err, errNoProducerIDs) {
			t.log.Error("cannot allocate a block of producer ids", "error", err)
			return grant{err: err}, nil
		}
		return g, err
	})
	resp := req.ResponseKind().(*kmsg.AllocateProducerIDsResponse)
	if resp.ErrorCode = apierr.Code(errors.Join(err, granted.err)); resp.ErrorCode == 0 {
		resp.ProducerIDStart, resp.ProducerIDLen = granted.block.First, znode.ProducerIDBlockSize
	}
	return resp
}

var errNoProducerIDs = errors.New("no producer ids can be handed out")

// allocateProducerIDBlock reads the znode each time, because brokers on an
// inter-broker protocol before 3.0 take their blocks from it themselves.
func (t *term) allocateProducerIDBlock(ctx context.Context, brokerID int32) (block znode.ProducerIDBlock, err error) {
	for range maxAttempts {
		var node znode.Node
		if node, err = znode.Lookup(ctx, t.session, znode.ProducerIDBlockPath); err != nil {
			break
		}
		if block, err = znode.NextProducerIDBlock(node.Data, brokerID); err != nil {
			return block, fmt.Errorf("%w: znode %s: %w", errNoProducerIDs, node.Path, err)
		}
		if err = t.write(ctx, node.Put(block.Encode())); !errors.Is(err, znode.ErrBadVersion) || errors.Is(err, errControllerMoved) {
			break
		}
	}
	return block, err
}
