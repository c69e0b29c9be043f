// Package throttle holds replication traffic to a rate. Its lock is a leaf.
package throttle

import (
	"sync"
	"time"
)

// maxDebt is how long traffic is remembered, as by Kafka's sample windows.
// In-sync replicas are charged but never held back, so the debt needs a bound.
const maxDebt = 11 * time.Second

// Throttle lets a transfer start whenever the earlier ones are paid for.
// The zero value owes nothing.
type Throttle struct {
	mu     sync.Mutex
	paidAt time.Time
}

// Charge records a transfer.
func (t *Throttle) Charge(bytes int, bytesPerSecond int64, now time.Time) {
	seconds := float64(bytes) / float64(max(bytesPerSecond, 1))
	cost := time.Duration(min(seconds, maxDebt.Seconds()) * float64(time.Second))

	t.mu.Lock()
	defer t.mu.Unlock()
	t.paidAt = now.Add(min(max(t.paidAt.Sub(now), 0)+cost, maxDebt))
}

// Delay is how long the next transfer must wait.
func (t *Throttle) Delay(now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return max(t.paidAt.Sub(now), 0)
}

// Forgive cancels the debt, so that a new rate applies at once.
func (t *Throttle) Forgive() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.paidAt = time.Time{}
}
