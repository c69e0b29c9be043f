// Package channel carries the controller's orders to the brokers. Each broker
// has one goroutine, one connection and one mailbox. Posting never waits, and a
// mailbox keeps only the latest word on each partition, so a broker that is
// slow or out of reach costs bounded memory and delays nobody else.
//
// A Fleet belongs to one goroutine. link.mu is a leaf lock.
package channel

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/controller/core"
	"github.com/klamm-mq/klamm/internal/config"
)

// Options are fixed for the life of a Fleet.
type Options struct {
	ControllerID, ControllerEpoch int32
	Settings                      *config.Broker
	Dial                          func(ctx context.Context, address string) (net.Conn, error)
	Logger                        *slog.Logger
	// Local, if set, serves the requests for the controller's own broker.
	Local func(context.Context, kmsg.Request) (kmsg.Response, error)
	// OnResponses receives what a broker's answers said. The delivery counts as
	// done when it returns, which it must once ctx ends.
	OnResponses func(ctx context.Context, responses core.Responses)
	// OnStaleEpoch is called when a broker knows a later controller. It must not block.
	OnStaleEpoch func()
}

// Channels is one controller's links to the live brokers.
type Channels struct {
	options     Options
	liveBrokers []core.Broker
	byBroker    map[int32]*channel
	running     sync.WaitGroup
}

// New returns a Fleet without brokers.
func New(options Options) *Channels {
	return &Channels{options: options, byBroker: map[int32]*channel{}}
}

// Send hands the orders of effects to the links, which run until ctx ends.
// Orders for a broker's former life are dropped.
func (cs *Channels) Send(ctx context.Context, effects core.Effects) {
	newEndpoints := effects.Brokers != nil && cs.setLiveBrokers(ctx, effects.Brokers)
	for id, requests := range effects.Requests {
		if effects.Brokers != nil || len(requests.UpdateMetadata)+len(requests.LeaderAndISR)+len(requests.StopReplica) > 0 {
			cs.byBroker[id].enqueue(func(queued *batch) {
				queued.setLiveBrokers(cs.liveBrokers, effects.Brokers != nil, newEndpoints)
				queued.add(requests)
			})
		}
	}
}

// setLiveBrokers reports whether the roster did more than lose brokers.
func (cs *Channels) setLiveBrokers(ctx context.Context, liveBrokers []core.Broker) (newEndpoints bool) {
	former := cs.byBroker
	cs.liveBrokers, cs.byBroker = liveBrokers, make(map[int32]*channel, len(liveBrokers))
	for _, b := range liveBrokers {
		c := former[b.ID]
		if c != nil && c.brokerEpoch == b.Epoch {
			delete(former, b.ID)
		} else {
			c = newChannel(&cs.options, b)
			var channelCtx context.Context
			channelCtx, c.cancel = context.WithCancel(ctx)
			cs.running.Go(func() { c.run(channelCtx) })
		}
		cs.byBroker[b.ID] = c
		newEndpoints = c.setEndpoints(b.Endpoints) || newEndpoints
	}
	for _, c := range former {
		c.cancel()
	}
	return newEndpoints
}

// Close ends every link, and waits for its goroutine.
func (cs *Channels) Close() {
	for _, c := range cs.byBroker {
		c.cancel()
	}
	cs.running.Wait()
}

// otherBrokersTimeout is how long an answer to a client waits for another broker.
const otherBrokersTimeout = 2 * time.Second

// Delivery tells when brokers have heard everything posted before it was taken.
type Delivery struct {
	own    pendingBatch
	others []pendingBatch
}

// Delivery returns one for everything posted so far.
func (cs *Channels) Delivery() (r Delivery) {
	for id, c := range cs.byBroker {
		switch d := c.pending(); {
		case d.done == nil:
		case id == cs.options.ControllerID:
			r.own = d
		case time.Since(d.behindSince) < otherBrokersTimeout:
			r.others = append(r.others, d)
		}
	}
	return r
}

// Wait reports whether the controller's own broker heard before ctx ended. It
// then waits briefly for the others, except those that are failing or stalled.
func (r Delivery) Wait(ctx context.Context) bool {
	if r.own.done != nil {
		select {
		case <-r.own.done:
		case <-ctx.Done():
			return false
		}
	}
	ctx, cancel := context.WithTimeout(ctx, otherBrokersTimeout)
	defer cancel()
	for _, d := range r.others {
		select {
		case <-d.done:
		case <-d.failing:
		case <-ctx.Done():
		}
	}
	return true
}
