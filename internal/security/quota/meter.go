package quota

import (
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxThrottle is the most that a response can state.
	maxThrottle = math.MaxInt32 * time.Millisecond
	// maxMeters bounds memory, since clients choose their own ids. Past it,
	// new clients under one limit share a meter.
	maxMeters = 100_000
)

// Meter measures the use of one quota, as a token bucket that holds up to one
// burst. A nil Meter allows everything.
type Meter struct {
	all       *meters
	kind      Kind
	perSecond float64
	// underQuotaAt is when the use so far will be within the quota, on all's clock.
	underQuotaAt atomic.Int64
}

// Record records use, and returns how long the client should be throttled.
func (m *Meter) Record(amount float64) time.Duration {
	if m == nil {
		return 0
	}
	cost := time.Duration(0)
	if amount > 0 {
		cost = time.Duration(min(amount/m.perSecond*float64(time.Second), float64(maxThrottle)))
	}
	maxAhead, maxDelay := maxThrottle, maxThrottle
	if m.kind == Request {
		// As in Kafka, one slow request does not throttle its client for long.
		maxAhead, maxDelay = m.all.burst, m.all.window
	}
	now := m.all.now()
	for {
		before := m.underQuotaAt.Load()
		after := min(max(time.Duration(before), now-m.all.burst)+cost, now+maxAhead)
		if m.underQuotaAt.CompareAndSwap(before, int64(after)) {
			return min(max(after-now, 0), maxDelay)
		}
	}
}

// ThrottleTime returns how long the client should be throttled for its earlier use.
func (m *Meter) ThrottleTime() time.Duration { return m.Record(0) }

// Burst returns the most that an idle client can use at once.
func (m *Meter) Burst() float64 {
	if m == nil {
		return math.Inf(1)
	}
	return m.perSecond * m.all.burst.Seconds()
}

// meterKey says who shares a meter. It includes the limit, so that a client
// is no longer throttled for an old quota once that has changed.
type meterKey struct {
	kind           Kind
	limit          float64
	shape          shape
	user, clientID string
}

// meters are keyed by the hash of a meterKey, as a client id can take 32 KiB.
type meters struct {
	burst, window time.Duration
	began         time.Time
	seed          maphash.Seed

	byHash    sync.Map
	count     atomic.Int32
	expiredAt atomic.Int64
}

func (all *meters) now() time.Duration { return time.Since(all.began) }

func (all *meters) find(key meterKey) *Meter {
	if m, ok := all.byHash.Load(maphash.Comparable(all.seed, key)); ok {
		return m.(*Meter)
	}
	all.expireIdle()
	if all.count.Load() >= maxMeters {
		key = meterKey{kind: key.kind, limit: key.limit}
	}
	fresh := &Meter{all: all, kind: key.kind, perSecond: key.limit}
	if key.kind == Request {
		fresh.perSecond /= 100
	}
	fresh.underQuotaAt.Store(int64(all.now() - all.burst))
	m, raced := all.byHash.LoadOrStore(maphash.Comparable(all.seed, key), fresh)
	if !raced {
		all.count.Add(1)
	}
	return m.(*Meter)
}

// expireIdle removes, at most once a burst, the meters whose buckets are full.
func (all *meters) expireIdle() {
	now, last := all.now(), all.expiredAt.Load()
	if now-time.Duration(last) < all.burst || !all.expiredAt.CompareAndSwap(last, int64(now)) {
		return
	}
	for hash, m := range all.byHash.Range {
		if time.Duration(m.(*Meter).underQuotaAt.Load()) < now-2*all.burst && all.byHash.CompareAndDelete(hash, m) {
			all.count.Add(-1)
		}
	}
}
