// Package wake lets one goroutine sleep until another has work for it. It takes
// no locks.
package wake

import (
	"context"
	"time"
)

// Signal wakes the goroutine that receives from it. Signals that are sent while it
// is busy count as one.
type Signal chan struct{}

// NewSignal returns a Signal that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// On sleeps until ch is ready, which may be nil, or until the timeout. It returns
// false if ctx has ended.
func On(ctx context.Context, ch <-chan struct{}, timeout time.Duration) bool {
	select {
	case <-ch:
	case <-time.After(timeout):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// After sleeps for d. It returns false if ctx has ended.
func After(ctx context.Context, d time.Duration) bool { return On(ctx, nil, d) }
