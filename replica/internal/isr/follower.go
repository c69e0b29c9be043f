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
	// idleSession is the pulse of the follower's session while it holds everything.
	idleSession *SessionFetchTime
}

// Fetch is a follower's position, as one Fetch request gives it.
type Fetch struct {
	Start, End  int64
	BrokerEpoch int64
	At          time.Time
	// Session beats at each later request of the same fetch session.
	Session *SessionFetchTime
}

// IsStaleBrokerEpoch reports whether a fetch comes from an earlier life of the broker
// than one already seen.
func (f *Follower) IsStaleBrokerEpoch(brokerEpoch int64) bool {
	return brokerEpoch >= 0 && brokerEpoch < f.brokerEpoch
}

// UpdateFetchState notes a fetch that found the leader's log ending at leaderEnd.
func (f *Follower) UpdateFetchState(fetch Fetch, leaderEnd int64) {
	f.LeaveSession(f.idleSession)
	switch {
	case fetch.End >= leaderEnd:
		f.caughtUpAt = later(f.caughtUpAt, fetch.At)
		f.idleSession = fetch.Session
	case fetch.End >= f.leaderEndAtFetch:
		// Under a steady load a follower is never at the end, but it has all
		// that there was when it last asked.
		f.caughtUpAt = later(f.caughtUpAt, f.fetchedAt)
	}
	f.Start, f.End, f.brokerEpoch = fetch.Start, fetch.End, fetch.BrokerEpoch
	f.fetchedAt, f.leaderEndAtFetch = fetch.At, leaderEnd
}

// LeaveSession stops counting a session's requests as fetches of this partition.
func (f *Follower) LeaveSession(session *SessionFetchTime) {
	if session != nil && f.idleSession == session {
		f.caughtUpAt, f.idleSession = f.lastCaughtUp(), nil
	}
}

func (f *Follower) lastCaughtUp() time.Time {
	if f.idleSession == nil {
		return f.caughtUpAt
	}
	return later(f.caughtUpAt, f.idleSession.get())
}

// On an idle partition, holding everything counts as in sync.
func (f *Follower) isCaughtUp(v View) bool {
	return f.End == v.End || v.Now.Sub(f.lastCaughtUp()) <= v.MaxLag
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// SessionFetchTime is the time of a fetch session's latest request. It stands in for the
// fetches of every idle partition in the session, which a request therefore
// need not visit.
type SessionFetchTime struct {
	mu sync.Mutex
	at time.Time
}

// Set notes a request.
func (p *SessionFetchTime) Set(at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.at = at
}

func (p *SessionFetchTime) get() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.at
}
