// Package backoff spaces out retries. It has no state, and takes no locks.
package backoff

import (
	"context"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/wake"
)

// Exponential is a delay that doubles with each failure, from First up to Max.
type Exponential struct{ First, Max time.Duration }

// Delay is the time to wait after a failure that followed so many earlier ones.
func (e Exponential) Delay(earlierFailures int) time.Duration {
	if e.First > e.Max>>earlierFailures {
		return e.Max
	}
	return e.First << earlierFailures
}

// Wait sleeps for the delay, or until ch is ready, which may be nil. It
// reports whether ctx is still live.
func (e Exponential) Wait(ctx context.Context, earlierFailures int, ch <-chan struct{}) bool {
	return wake.On(ctx, ch, e.Delay(earlierFailures))
}
