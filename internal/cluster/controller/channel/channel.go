package channel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/controller/core"
	"github.com/klamm-mq/klamm/internal/kafka/endpoint"
	"github.com/klamm-mq/klamm/internal/sys/backoff"
	"github.com/klamm-mq/klamm/internal/zk/znode"
	"github.com/klamm-mq/klamm/protocol"
)

var retry = backoff.Exponential{First: 10 * time.Millisecond, Max: 500 * time.Millisecond}

// quietFailures pass unreported: a broker that stops closes its port just
// before its registration goes.
const quietFailures = 6

// channel delivers mailboxes, in order, to one life of one broker.
type channel struct {
	*Options
	brokerID    int32
	brokerEpoch int64
	log         *slog.Logger
	cancel      context.CancelFunc
	wake        chan struct{}
	// conn belongs to run.
	conn *protocol.Conn

	mu               sync.Mutex
	endpoints        []endpoint.Endpoint
	sending, waiting *batch
	// failing is closed while attempts fail, and replaced when one succeeds.
	failing chan struct{}
}

// pendingBatch follows the last mailbox that a link held at some moment.
type pendingBatch struct {
	done, failing <-chan struct{}
	behindSince   time.Time
}

func newChannel(options *Options, b core.Broker) *channel {
	return &channel{
		Options:     options,
		brokerID:    b.ID,
		brokerEpoch: b.Epoch,
		log:         options.Logger.With("to_broker", b.ID),
		wake:        make(chan struct{}, 1),
		failing:     make(chan struct{}),
	}
}

func (c *channel) setEndpoints(endpoints []endpoint.Endpoint) (changed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	changed = !slices.Equal(c.endpoints, endpoints)
	c.endpoints = endpoints
	return changed
}

func (c *channel) enqueue(fill func(*batch)) {
	c.mu.Lock()
	if c.waiting == nil {
		c.waiting = newBatch()
	}
	fill(c.waiting)
	c.mu.Unlock()
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *channel) pending() pendingBatch {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sending == nil && c.waiting == nil {
		return pendingBatch{}
	}
	return pendingBatch{done: cmp.Or(c.waiting, c.sending).done, failing: c.failing, behindSince: cmp.Or(c.sending, c.waiting).createdAt}
}

// next ends the delivery under way, and returns the mailbox that waits, if any.
func (c *channel) next() *batch {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sending != nil {
		close(c.sending.done)
	}
	c.sending, c.waiting = c.waiting, nil
	return c.sending
}

func (c *channel) run(ctx context.Context) {
	defer c.disconnect()
	for ctx.Err() == nil {
		select {
		case <-c.wake:
		case <-ctx.Done():
		}
		for queued := c.next(); queued != nil; queued = c.next() {
			if ctx.Err() == nil {
				c.sendBatch(ctx, queued)
			}
		}
	}
}

func (c *channel) sendBatch(ctx context.Context, queued *batch) {
	responses := core.Responses{Broker: c.brokerID, Epoch: c.brokerEpoch}
	if len(queued.deletedMetadata) > 0 {
		c.send(ctx, c.updateMetadataRequest(queued.liveBrokers, sortedValues(queued.deletedMetadata)))
	}
	// These replicas are wanted again, so nobody waits for their deletion.
	c.sendStopReplica(ctx, queued.deleteFirst, &core.Responses{})
	if queued.metadataFirst {
		c.sendUpdateMetadata(ctx, queued)
	}
	c.sendLeaderAndISR(ctx, queued, &responses)
	if !queued.metadataFirst {
		c.sendUpdateMetadata(ctx, queued)
	}
	c.sendStopReplica(ctx, queued.stopReplica, &responses)
	if !responses.Empty() {
		c.OnResponses(ctx, responses)
	}
}

// send repeats a request until the broker accepts it, since what a broker has
// missed is never sent again. It returns nil if ctx ends first.
func (c *channel) send(ctx context.Context, req kmsg.Request) kmsg.Response {
	req.SetVersion(c.Settings.InterBrokerProtocol.RequestVersion(kmsg.Key(req.Key())))
	if c.conn != nil {
		// The broker may have closed an idle connection, which is no failure.
		if resp, err := c.sendOnce(ctx, req); err == nil {
			return resp
		}
	}
	for failures := 0; ctx.Err() == nil; failures++ {
		resp, err := c.sendOnce(ctx, req)
		if err == nil {
			c.noteSuccess(failures)
			return resp
		}
		c.noteFailure(failures, req, err)
		retry.Wait(ctx, failures, nil)
	}
	return nil
}

func (c *channel) noteFailure(earlierFailures int, req kmsg.Request, err error) {
	if earlierFailures == 0 {
		close(c.failing)
	}
	if earlierFailures == quietFailures {
		c.log.Warn("cannot deliver a request to a registered broker; still trying", "request", kmsg.NameForKey(req.Key()), "error", err)
	}
	if errors.Is(err, kerr.StaleControllerEpoch) {
		c.OnStaleEpoch()
	}
}

func (c *channel) noteSuccess(failures int) {
	if failures > quietFailures {
		c.log.Info("reached the broker again")
	}
	if failures > 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.failing = make(chan struct{})
	}
}

func (c *channel) sendOnce(ctx context.Context, req kmsg.Request) (resp kmsg.Response, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.Settings.ControllerSocketTimeout)
	defer cancel()
	if c.brokerID == c.ControllerID && c.Local != nil {
		if resp, err = c.Local(ctx, req); err != nil {
			return nil, err
		}
		return resp, topLevelError(resp)
	}
	if c.conn == nil {
		if c.conn, err = c.dial(ctx); err != nil {
			return nil, err
		}
	}
	if resp, err = c.conn.Request(ctx, req); err != nil {
		c.disconnect()
		return nil, err
	}
	return resp, topLevelError(resp)
}

func (c *channel) dial(ctx context.Context) (*protocol.Conn, error) {
	listener := cmp.Or(c.Settings.ControlPlaneListener, c.Settings.InterBrokerListener)
	c.mu.Lock()
	endpoint, found := znode.Registration{Endpoints: c.endpoints}.Endpoint(listener)
	c.mu.Unlock()
	if !found {
		return nil, fmt.Errorf("it advertises no listener named %s", listener)
	}
	return protocol.Dial(ctx, endpoint.Address(), protocol.DialOptions{Dial: c.Dial, ClientID: strconv.Itoa(int(c.ControllerID))})
}

func (c *channel) disconnect() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}
