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
	// Report receives what a broker's answers said. The delivery counts as
	// done when it returns, which it must once ctx ends.
	Report func(ctx context.Context, report core.Report)
	// Doubt is called when a broker knows a later controller. It must not block.
	Doubt func()
}

// Fleet is one controller's links to the live brokers.
type Fleet struct {
	options Options
	roster  []core.Broker
	links   map[int32]*link
	running sync.WaitGroup
}

// New returns a Fleet without brokers.
func New(options Options) *Fleet { return &Fleet{options: options, links: map[int32]*link{}} }

// Post hands the orders of effects to the links, which run until ctx ends.
// Orders for a broker's former life are dropped.
func (f *Fleet) Post(ctx context.Context, effects core.Effects) {
	arrivals := effects.Brokers != nil && f.setRoster(ctx, effects.Brokers)
	for id, orders := range effects.Orders {
		if effects.Brokers != nil || len(orders.Metadata)+len(orders.Roles)+len(orders.Stops) > 0 {
			f.links[id].post(func(m *mailbox) {
				m.setRoster(f.roster, effects.Brokers != nil, arrivals)
				m.add(orders)
			})
		}
	}
}

// setRoster reports whether the roster did more than lose brokers.
func (f *Fleet) setRoster(ctx context.Context, roster []core.Broker) (arrivals bool) {
	former := f.links
	f.roster, f.links = roster, make(map[int32]*link, len(roster))
	for _, b := range roster {
		l := former[b.ID]
		if l != nil && l.brokerEpoch == b.Epoch {
			delete(former, b.ID)
		} else {
			l = newLink(&f.options, b)
			var linkCtx context.Context
			linkCtx, l.cancel = context.WithCancel(ctx)
			f.running.Go(func() { l.run(linkCtx) })
		}
		f.links[b.ID] = l
		arrivals = l.setEndpoints(b.Endpoints) || arrivals
	}
	for _, l := range former {
		l.cancel()
	}
	return arrivals
}

// Close ends every link, and waits for its goroutine.
func (f *Fleet) Close() {
	for _, l := range f.links {
		l.cancel()
	}
	f.running.Wait()
}

// patience is how long an answer to a client waits for another broker.
const patience = 2 * time.Second

// Receipt tells when brokers have heard everything posted before it was taken.
type Receipt struct {
	own    delivery
	others []delivery
}

// Receipt returns one for everything posted so far.
func (f *Fleet) Receipt() (r Receipt) {
	for id, l := range f.links {
		switch d := l.latest(); {
		case d.done == nil:
		case id == f.options.ControllerID:
			r.own = d
		case time.Since(d.behindSince) < patience:
			r.others = append(r.others, d)
		}
	}
	return r
}

// Wait reports whether the controller's own broker heard before ctx ended. It
// then waits briefly for the others, except those that are failing or stalled.
func (r Receipt) Wait(ctx context.Context) bool {
	if r.own.done != nil {
		select {
		case <-r.own.done:
		case <-ctx.Done():
			return false
		}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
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
