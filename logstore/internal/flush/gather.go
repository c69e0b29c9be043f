package flush

// A producer keeps a few batches in flight, and sends the next when one is acknowledged. If a
// sync began at the first of them, the others would wait for it, and then need a second. So a
// sync first waits until as many batches are waiting as at the end of a recent one.

import "time"

const (
	// A sync waits as long as the last one took, up to maxGather. After one that took less
	// than minGather it does not wait, since Go's timers may be a millisecond late.
	minGather, maxGather = 500 * time.Microsecond, 5 * time.Millisecond
	// skipsAfterTimeout is how many syncs do not wait, after a wait that has timed out.
	// It keeps the cost low for batches that arrive regardless of acknowledgements.
	skipsAfterTimeout = 4
)

// gathering is guarded by Flusher.mu.
type gathering struct {
	// covered counts the batches that wait for the sync under way, and next those that came later.
	covered, next int32
	// inFlight is how many were waiting at the end of the last sync.
	inFlight int32
	// want is the higher inFlight of the last two syncs.
	want     int32
	skips    int32
	began    time.Time
	took     time.Duration
	complete chan struct{} // nil unless a sync waits
}

// CountWaiting notes an appended batch whose producer waits for its sync.
func (f *Flusher) CountWaiting() {
	f.mu.Lock()
	defer f.mu.Unlock()
	g := &f.gathering
	if g.next++; g.complete != nil && g.next >= g.want {
		close(g.complete)
		g.complete = nil
	}
}

// gather precedes the immediate work.
func (f *Flusher) gather() {
	f.mu.Lock()
	defer f.mu.Unlock()
	g := &f.gathering
	switch {
	case f.pending[immediately]&Batches == 0:
		return
	case g.next == 0 || g.next >= g.want || g.took < minGather:
	case g.skips > 0:
		g.skips--
	default:
		f.awaitBatches()
	}
	g.covered, g.next, g.began = g.next, 0, time.Now()
}

// awaitBatches needs mu, which it releases while it waits.
func (f *Flusher) awaitBatches() {
	g := &f.gathering
	complete, timeout := make(chan struct{}), time.After(min(g.took, maxGather))
	g.complete = complete
	f.mu.Unlock()
	select {
	case <-complete:
	case <-timeout:
	}
	f.mu.Lock()
	if g.complete != nil {
		g.complete, g.skips = nil, skipsAfterTimeout
	}
}

// endSync comes before any producer hears of the sync.
func (g *gathering) endSync() {
	if g.covered > 0 {
		inFlight := g.covered + g.next
		g.inFlight, g.want = inFlight, max(inFlight, g.inFlight)
		g.covered, g.took = 0, time.Since(g.began)
	}
}
