package flush

// A producer keeps a few batches in flight, and sends the next when one is acknowledged. If a
// sync began at the first of them, the others would wait for it, and then need a second. So a
// sync first waits until as many batches are unsynced as at the end of a recent one.

import "time"

const (
	// A sync waits as long as the last one took, up to maxGather. After one that took less
	// than minGather it does not wait, since Go's timers may be a millisecond late.
	minGather, maxGather = 500 * time.Microsecond, 5 * time.Millisecond
	// skipsAfterMiss is how many syncs do not wait, after a wait that has brought no batch.
	skipsAfterMiss = 4
)

// Source says where an append comes from.
type Source bool

const (
	// Produced is one batch of a producer or a coordinator.
	Produced Source = true
	// Fetched batches cause no wait: a fetch has gathered them already.
	Fetched Source = false
)

// gathering is guarded by Flusher.mu.
type gathering struct {
	// batches counts those that came after the latest sync began, and covered those before.
	batches, covered int32
	// inFlight were unsynced at the end of the last sync. want is the most of the last two.
	inFlight, want, skips int32
	began                 time.Time
	took                  time.Duration
	complete              chan struct{} // nil unless a sync waits
}

func (g *gathering) add() {
	if g.batches++; g.complete != nil && g.batches >= g.want {
		close(g.complete)
		g.complete = nil
	}
}

// gather precedes a sync.
func (f *Flusher) gather() {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch g, before := &f.gathering, f.gathering.batches; {
	case before == 0 || before >= g.want || g.took < minGather:
	case g.skips > 0:
		g.skips--
	default:
		complete, timeout := make(chan struct{}), time.After(min(g.took, maxGather))
		g.complete = complete
		f.mu.Unlock()
		select {
		case <-complete:
		case <-timeout:
		}
		if f.mu.Lock(); g.batches == before {
			g.skips = skipsAfterMiss
		}
	}
	f.gathering.beginSync()
}

func (g *gathering) beginSync() {
	g.covered, g.batches, g.complete, g.began = g.batches, 0, nil, time.Now()
}

// endSync comes before any producer hears of the sync.
func (g *gathering) endSync() {
	if g.covered > 0 {
		inFlight := g.covered + g.batches
		g.inFlight, g.want = inFlight, max(inFlight, g.inFlight)
		g.covered, g.took = 0, time.Since(g.began)
	}
}
