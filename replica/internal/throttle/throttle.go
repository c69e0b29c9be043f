// Package throttle enforces a replication throttle (KIP-73). Its lock is a leaf.
package throttle

import (
	"sync"
	"time"
)

// maxDelay is how long traffic is remembered, as by Kafka's sample windows.
// In-sync replicas are counted but never delayed, so the delay needs a bound.
const maxDelay = 11 * time.Second

// Throttle delays the next fetch until the average rate is back under the limit.
// The zero value delays nothing.
type Throttle struct {
	mu          sync.Mutex
	underRateAt time.Time
}

// Record counts the bytes of one fetch.
func (t *Throttle) Record(bytes int, bytesPerSecond int64, now time.Time) {
	seconds := float64(bytes) / float64(max(bytesPerSecond, 1))
	cost := time.Duration(min(seconds, maxDelay.Seconds()) * float64(time.Second))

	t.mu.Lock()
	defer t.mu.Unlock()
	t.underRateAt = now.Add(min(max(t.underRateAt.Sub(now), 0)+cost, maxDelay))
}

// Delay is how long the next fetch must wait.
func (t *Throttle) Delay(now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return max(t.underRateAt.Sub(now), 0)
}

// Reset forgets earlier traffic, so that a new rate applies at once.
func (t *Throttle) Reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.underRateAt = time.Time{}
}
