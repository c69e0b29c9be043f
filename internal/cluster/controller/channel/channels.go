// Package channel sends the controller's UpdateMetadata, LeaderAndIsr and
// StopReplica requests, like Kafka's ControllerChannelManager, and its questions
// about logs. Each broker has one goroutine, one connection and one waiting batch. Send never blocks, and a batch
// keeps only the latest state of each partition, so a slow or unreachable broker
// costs bounded memory and delays no other.
//
// Channels belongs to one goroutine. channel.mu is a leaf lock.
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

// Options are fixed for the life of the Channels.
type Options struct {
	ControllerID, ControllerEpoch int32
	Settings                      *config.Broker
	Dial                          func(ctx context.Context, address string) (net.Conn, error)
	Logger                        *slog.Logger
	// Local, if set, serves the requests for the controller's own broker.
	Local func(context.Context, kmsg.Request) (kmsg.Response, error)
	// OnResponses receives a broker's responses to a batch, which counts as delivered
	// when it returns. It must return once ctx ends.
	OnResponses func(ctx context.Context, responses core.Responses)
	// OnStaleEpoch is called when a broker answers STALE_CONTROLLER_EPOCH. It must not block.
	OnStaleEpoch func()
}

// Channels holds the controller's channel to each live broker.
type Channels struct {
	options     Options
	liveBrokers []core.Broker
	byBroker    map[int32]*channel
	running     sync.WaitGroup
}

// New returns Channels without brokers.
func New(options Options) *Channels {
	return &Channels{options: options, byBroker: map[int32]*channel{}}
}

// Send queues the requests of effects on the channels, which run until ctx ends.
// When a broker restarts, the requests queued for its old broker epoch are dropped.
func (cs *Channels) Send(ctx context.Context, effects core.Effects) {
	newEndpoints := effects.Brokers != nil && cs.setLiveBrokers(ctx, effects.Brokers)
	for id, requests := range effects.Requests {
		if effects.Brokers != nil || len(requests.UpdateMetadata)+len(requests.LeaderAndISR)+len(requests.StopReplica)+len(requests.QueryLogs) > 0 {
			cs.byBroker[id].enqueue(func(b *batch) {
				b.setLiveBrokers(cs.liveBrokers, effects.Brokers != nil, newEndpoints)
				b.add(requests)
			})
		}
	}
}

// setLiveBrokers opens and closes channels. It reports whether a broker is new, or
// has new endpoints.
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

// Close stops every channel, and waits for its goroutine.
func (cs *Channels) Close() {
	for _, c := range cs.byBroker {
		c.cancel()
	}
	cs.running.Wait()
}

// otherBrokersTimeout is how long a response to a client waits for brokers other
// than the controller.
const otherBrokersTimeout = 2 * time.Second

// Delivery tracks the requests that were queued at one moment.
type Delivery struct {
	own    pendingBatch
	others []pendingBatch
}

// Delivery returns a Delivery for all the requests queued so far.
func (cs *Channels) Delivery() (d Delivery) {
	for id, c := range cs.byBroker {
		switch p := c.pending(); {
		case p.done == nil:
		case id == cs.options.ControllerID:
			d.own = p
		case time.Since(p.behindSince) < otherBrokersTimeout:
			d.others = append(d.others, p)
		}
	}
	return d
}

// Wait reports whether the controller's own broker got its requests before ctx
// ended. It then waits briefly for the other brokers, except those that are failing
// or stalled.
func (d Delivery) Wait(ctx context.Context) bool {
	if d.own.done != nil {
		select {
		case <-d.own.done:
		case <-ctx.Done():
			return false
		}
	}
	ctx, cancel := context.WithTimeout(ctx, otherBrokersTimeout)
	defer cancel()
	for _, p := range d.others {
		select {
		case <-p.done:
		case <-p.failing:
		case <-ctx.Done():
		}
	}
	return true
}
