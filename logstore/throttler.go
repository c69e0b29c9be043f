package logstore

import (
	"context"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/wake"
)

// throttler limits the total rate of its callers, in the order of their calls.
type throttler struct {
	// rate is in bytes per second. A caller that waits asks again every second.
	rate func() float64

	mu             sync.Mutex
	asked, granted float64
	grantedAt      time.Time
}

// wait waits until the rate allows the bytes. Short waits are added to the next one.
func (t *throttler) wait(ctx context.Context, bytes int) error {
	const shortestPause, longestPause = 0.01, 1.0
	for rate, turn := max(t.rate(), 1), 0.0; ; rate = max(t.rate(), 1) {
		asked, granted := t.advance(rate, float64(bytes))
		if bytes > 0 {
			turn, bytes = asked, 0
		}
		wait := (turn - granted) / rate
		if wait < shortestPause || !wake.After(ctx, time.Duration(min(wait, longestPause)*float64(time.Second))) {
			return ctx.Err()
		}
	}
}

// advance grants what the time since the last call allows, then asks for more.
func (t *throttler) advance(rate, more float64) (asked, granted float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	t.granted, t.grantedAt = min(t.granted+now.Sub(t.grantedAt).Seconds()*rate, t.asked), now
	t.asked += more
	return t.asked, t.granted
}
