package isr

import (
	"sync"
	"time"
)

// Follower is what a leader has learned from one follower's fetches.
type Follower struct {
	ID int32
	// Start and End bound the follower's log. They are -1 until it fetches.
	Start, End int64

	brokerEpoch      int64
	caughtUpAt       time.Time
	fetchedAt        time.Time
	leaderEndAtFetch int64
	// idle is the pulse of the follower's session while it holds everything.
	idle *Pulse
}

// Fetch is a follower's position, as one Fetch request gives it.
type Fetch struct {
	Start, End  int64
	BrokerEpoch int64
	At          time.Time
	// Session beats at each later request of the same fetch session.
	Session *Pulse
}

// Superseded reports whether a fetch comes from an earlier life of the broker
// than one already seen.
func (f *Follower) Superseded(brokerEpoch int64) bool {
	return brokerEpoch >= 0 && brokerEpoch < f.brokerEpoch
}

// Record notes a fetch that found the leader's log ending at leaderEnd.
func (f *Follower) Record(fetch Fetch, leaderEnd int64) {
	f.Leave(f.idle)
	switch {
	case fetch.End >= leaderEnd:
		f.caughtUpAt = later(f.caughtUpAt, fetch.At)
		f.idle = fetch.Session
	case fetch.End >= f.leaderEndAtFetch:
		// Under a steady load a follower is never at the end, but it has all
		// that there was when it last asked.
		f.caughtUpAt = later(f.caughtUpAt, f.fetchedAt)
	}
	f.Start, f.End, f.brokerEpoch = fetch.Start, fetch.End, fetch.BrokerEpoch
	f.fetchedAt, f.leaderEndAtFetch = fetch.At, leaderEnd
}

// Leave stops counting a session's requests as fetches of this partition.
func (f *Follower) Leave(session *Pulse) {
	if session != nil && f.idle == session {
		f.caughtUpAt, f.idle = f.lastCaughtUp(), nil
	}
}

func (f *Follower) lastCaughtUp() time.Time {
	if f.idle == nil {
		return f.caughtUpAt
	}
	return later(f.caughtUpAt, f.idle.last())
}

// On an idle partition, holding everything counts as in sync.
func (f *Follower) inSync(v View) bool {
	return f.End == v.End || v.Now.Sub(f.lastCaughtUp()) <= v.MaxLag
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// Pulse is the time of a fetch session's latest request. It stands in for the
// fetches of every idle partition in the session, which a request therefore
// need not visit.
type Pulse struct {
	mu sync.Mutex
	at time.Time
}

// Beat notes a request.
func (p *Pulse) Beat(at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.at = at
}

func (p *Pulse) last() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.at
}
