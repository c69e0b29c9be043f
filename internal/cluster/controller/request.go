package controller

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cluster/controller/core"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
)

// minDecisionTime is the least that a request waits for the event loop. A request
// with a short timeout still takes effect, as in Kafka, and one with no timeout
// still ends when ZooKeeper is unreachable.
const minDecisionTime = 15 * time.Second

func (c *Controller) errNotController() error {
	return apierr.New(kerr.NotController, "broker %d is not the controller", c.options.BrokerID)
}

func errTimedOut(what string) error {
	return apierr.New(kerr.RequestTimedOut, "the request timed out before %s; the controller continues with it", what)
}

// call runs e on the event loop. After an error, e may still run.
func (t *term) call(ctx context.Context, e event) (handled, error) {
	c := call{event: e, done: make(chan handled, 1)}
	for calls := t.calls; ; {
		select {
		case calls <- c:
			calls = nil
		case result := <-c.done:
			return result, nil
		case <-t.ended:
			if len(c.done) == 0 {
				return handled{}, t.errNotController()
			}
		case <-ctx.Done():
			return handled{}, apierr.New(kerr.RequestTimedOut, "the controller is busy, or cannot reach ZooKeeper")
		}
	}
}

// request is a client's or broker's request in progress.
type request struct {
	*Controller
	deadline time.Time
	term     *term
	handled  handled
}

func (c *Controller) newRequest(timeoutMillis int32) *request {
	return &request{Controller: c, term: c.term.Load(), deadline: time.Now().Add(time.Duration(timeoutMillis) * time.Millisecond)}
}

// runEvent returns the result of an event once its effects are stored. The event may
// run more than once, and after runEvent has returned, so it must share nothing with
// the caller but its result.
func runEvent[T any](ctx context.Context, r *request, e func(context.Context, *term) (T, error)) (T, error) {
	var result, none T
	if r.term == nil {
		return none, r.errNotController()
	}
	ctx, cancel := context.WithTimeout(ctx, max(time.Until(r.deadline), minDecisionTime))
	defer cancel()
	t := r.term
	done, err := t.call(ctx, func(ctx context.Context) (err error) {
		result, err = e(ctx, t)
		return err
	})
	if err != nil {
		return none, err
	}
	r.handled = done
	return result, nil
}

// runDecision is runEvent for an event that reads nothing from ZooKeeper.
func runDecision[T any](ctx context.Context, r *request, decision func(*core.State) T) (T, error) {
	return runEvent(ctx, r, func(_ context.Context, t *term) (T, error) { return decision(t.state), nil })
}

// runChange is runDecision for a change that would be refused if it were asked for twice.
// Clients repeat a request after NOT_CONTROLLER, so they are not given that error once
// the change may be stored.
func runChange[T any](ctx context.Context, r *request, decision func(*core.State) T) (T, error) {
	var writesBefore atomic.Pointer[int64]
	result, err := runDecision(ctx, r, func(s *core.State) T {
		writesBefore.CompareAndSwap(nil, new(r.term.writes.Load()))
		return decision(s)
	})
	if before := writesBefore.Load(); errors.Is(err, kerr.NotController) && before != nil && r.term.writes.Load() > *before {
		err = apierr.New(kerr.RequestTimedOut, "the controller resigned while it stored the change; the next one finishes what was stored")
	}
	return result, err
}

// awaitBrokers reports whether the event's requests reached the brokers in time.
func (r *request) awaitBrokers(ctx context.Context) bool {
	if !time.Now().Before(r.deadline) {
		return false
	}
	ctx, cancel := context.WithDeadline(ctx, r.deadline)
	defer cancel()
	return r.handled.delivery.Wait(ctx)
}

// awaitTopics waits until finished holds for each topic that has no error, and the
// brokers have been updated. It sets the error of those that time out before goal.
func (r *request) awaitTopics(ctx context.Context, names []string, errs []error, finished func(*core.State, string) bool, goal string) {
	ctx, cancel := context.WithDeadline(ctx, r.deadline)
	defer cancel()
	var waiting []int
	for i := range names {
		if errs[i] == nil {
			waiting = append(waiting, i)
		}
	}
	for len(waiting) > 0 && ctx.Err() == nil {
		unfinished, err := runDecision(ctx, r, func(s *core.State) []int {
			return slices.DeleteFunc(slices.Clone(waiting), func(i int) bool { return finished(s, names[i]) })
		})
		if err != nil || !r.awaitBrokers(ctx) {
			break
		}
		if waiting = unfinished; len(waiting) > 0 {
			select {
			case <-r.handled.progress:
			case <-r.term.ended:
			case <-ctx.Done():
			}
		}
	}
	for _, i := range waiting {
		errs[i] = errTimedOut(goal)
	}
}
