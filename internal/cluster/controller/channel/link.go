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

// link delivers mailboxes, in order, to one life of one broker.
type link struct {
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
	sending, waiting *mailbox
	// failing is closed while attempts fail, and replaced when one succeeds.
	failing chan struct{}
}

// delivery follows the last mailbox that a link held at some moment.
type delivery struct {
	done, failing <-chan struct{}
	behindSince   time.Time
}

func newLink(options *Options, b core.Broker) *link {
	return &link{
		Options:     options,
		brokerID:    b.ID,
		brokerEpoch: b.Epoch,
		log:         options.Logger.With("to_broker", b.ID),
		wake:        make(chan struct{}, 1),
		failing:     make(chan struct{}),
	}
}

func (l *link) setEndpoints(endpoints []endpoint.Endpoint) (changed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	changed = !slices.Equal(l.endpoints, endpoints)
	l.endpoints = endpoints
	return changed
}

func (l *link) post(fill func(*mailbox)) {
	l.mu.Lock()
	if l.waiting == nil {
		l.waiting = newMailbox()
	}
	fill(l.waiting)
	l.mu.Unlock()
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *link) latest() delivery {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sending == nil && l.waiting == nil {
		return delivery{}
	}
	return delivery{done: cmp.Or(l.waiting, l.sending).done, failing: l.failing, behindSince: cmp.Or(l.sending, l.waiting).opened}
}

// next ends the delivery under way, and returns the mailbox that waits, if any.
func (l *link) next() *mailbox {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sending != nil {
		close(l.sending.done)
	}
	l.sending, l.waiting = l.waiting, nil
	return l.sending
}

func (l *link) run(ctx context.Context) {
	defer l.hangUp()
	for ctx.Err() == nil {
		select {
		case <-l.wake:
		case <-ctx.Done():
		}
		for m := l.next(); m != nil; m = l.next() {
			if ctx.Err() == nil {
				l.deliver(ctx, m)
			}
		}
	}
}

func (l *link) deliver(ctx context.Context, m *mailbox) {
	report := core.Report{Broker: l.brokerID, Epoch: l.brokerEpoch}
	if len(m.tombstones) > 0 {
		l.send(ctx, l.updateMetadata(m.roster, sortedValues(m.tombstones)))
	}
	// These replicas are wanted again, so nobody waits for their deletion.
	l.stopReplicas(ctx, m.purges, &core.Report{})
	if m.metadataFirst {
		l.sendMetadata(ctx, m)
	}
	l.assignRoles(ctx, m, &report)
	if !m.metadataFirst {
		l.sendMetadata(ctx, m)
	}
	l.stopReplicas(ctx, m.stops, &report)
	if !report.Empty() {
		l.Report(ctx, report)
	}
}

// send repeats a request until the broker accepts it, since what a broker has
// missed is never sent again. It returns nil if ctx ends first.
func (l *link) send(ctx context.Context, req kmsg.Request) kmsg.Response {
	req.SetVersion(l.Settings.InterBrokerProtocol.RequestVersion(kmsg.Key(req.Key())))
	if l.conn != nil {
		// The broker may have closed an idle connection, which is no failure.
		if resp, err := l.attempt(ctx, req); err == nil {
			return resp
		}
	}
	for failures := 0; ctx.Err() == nil; failures++ {
		resp, err := l.attempt(ctx, req)
		if err == nil {
			l.recovered(failures)
			return resp
		}
		l.failed(failures, req, err)
		retry.Wait(ctx, failures, nil)
	}
	return nil
}

func (l *link) failed(earlierFailures int, req kmsg.Request, err error) {
	if earlierFailures == 0 {
		close(l.failing)
	}
	if earlierFailures == quietFailures {
		l.log.Warn("cannot deliver a request to a registered broker; still trying", "request", kmsg.NameForKey(req.Key()), "error", err)
	}
	if errors.Is(err, kerr.StaleControllerEpoch) {
		l.Doubt()
	}
}

func (l *link) recovered(failures int) {
	if failures > quietFailures {
		l.log.Info("reached the broker again")
	}
	if failures > 0 {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.failing = make(chan struct{})
	}
}

func (l *link) attempt(ctx context.Context, req kmsg.Request) (resp kmsg.Response, err error) {
	ctx, cancel := context.WithTimeout(ctx, l.Settings.ControllerSocketTimeout)
	defer cancel()
	if l.brokerID == l.ControllerID && l.Local != nil {
		if resp, err = l.Local(ctx, req); err != nil {
			return nil, err
		}
		return resp, refusal(resp)
	}
	if l.conn == nil {
		if l.conn, err = l.dial(ctx); err != nil {
			return nil, err
		}
	}
	if resp, err = l.conn.Request(ctx, req); err != nil {
		l.hangUp()
		return nil, err
	}
	return resp, refusal(resp)
}

func (l *link) dial(ctx context.Context) (*protocol.Conn, error) {
	listener := cmp.Or(l.Settings.ControlPlaneListener, l.Settings.InterBrokerListener)
	l.mu.Lock()
	endpoint, found := znode.Registration{Endpoints: l.endpoints}.Endpoint(listener)
	l.mu.Unlock()
	if !found {
		return nil, fmt.Errorf("it advertises no listener named %s", listener)
	}
	return protocol.Dial(ctx, endpoint.Address(), protocol.DialOptions{Dial: l.Dial, ClientID: strconv.Itoa(int(l.ControllerID))})
}

func (l *link) hangUp() {
	if l.conn != nil {
		l.conn.Close()
		l.conn = nil
	}
}
