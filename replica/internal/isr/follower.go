package isr

import (
	"sync"
	"time"
)

// Follower is what a leader has learned from one follower's fetches.
type Follower struct {
	ID int32
	// Start and End are its log start and end offsets, or -1 until it fetches.
	Start, End int64

	brokerEpoch      int64
	caughtUpAt       time.Time
	fetchedAt        time.Time
	leaderEndAtFetch int64
	// idleSession is the follower's fetch session, while it has the whole log.
	idleSession *SessionFetchTime

	// synced is its synced offset, or NoSyncReports, and syncedAt when that last rose.
	synced   int64
	syncedAt time.Time
	// askedAt is since when it owes a sync and has made no progress, or zero.
	askedAt time.Time
}

// Fetch is a follower's position, as one Fetch request gives it.
type Fetch struct {
	Start, End  int64
	Synced      int64 // or NoSyncReports
	BrokerEpoch int64
	At          time.Time
	// Session is set again by each later request of the same fetch session.
	Session *SessionFetchTime
}

// IsStaleBrokerEpoch reports whether the follower has already fetched with a later
// broker epoch.
func (f *Follower) IsStaleBrokerEpoch(brokerEpoch int64) bool {
	return brokerEpoch >= 0 && brokerEpoch < f.brokerEpoch
}

// UpdateFetchState records a fetch that found the leader's log ending at leaderEnd.
func (f *Follower) UpdateFetchState(fetch Fetch, leaderEnd int64) {
	f.LeaveSession(f.idleSession)
	switch {
	case fetch.End >= leaderEnd:
		f.caughtUpAt = later(f.caughtUpAt, fetch.At)
		f.idleSession = fetch.Session
	case fetch.End >= f.leaderEndAtFetch:
		// Under a steady load a follower is never at the log end offset, but it
		// has everything that the leader had at its previous fetch.
		f.caughtUpAt = later(f.caughtUpAt, f.fetchedAt)
	}
	// A report may have overtaken this fetch. But a log that ends sooner, or a broker
	// that has restarted, may no longer hold what was synced.
	if fetch.Synced == NoSyncReports || fetch.End < f.synced || fetch.BrokerEpoch != f.brokerEpoch {
		f.synced = min(f.synced, fetch.Synced, fetch.End)
	}
	f.raiseSynced(min(fetch.Synced, fetch.End), fetch.At)
	f.Start, f.End, f.brokerEpoch = fetch.Start, fetch.End, fetch.BrokerEpoch
	f.fetchedAt, f.leaderEndAtFetch = fetch.At, leaderEnd
}

// ReportSynced records a synced offset that came between fetches, and reports whether it
// is news. It counts only once a fetch has shown that the follower's log matches ours.
func (f *Follower) ReportSynced(synced, brokerEpoch int64, now time.Time) bool {
	return f.End >= 0 && f.synced != NoSyncReports && !f.IsStaleBrokerEpoch(brokerEpoch) && f.raiseSynced(synced, now)
}

func (f *Follower) raiseSynced(synced int64, now time.Time) bool {
	if synced <= f.synced {
		return false
	}
	f.synced, f.syncedAt, f.askedAt = synced, now, time.Time{}
	return true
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

// On an idle partition, a follower that has the whole log is always caught up. But
// one whose disk hangs goes on fetching, and would hold back the high watermark for ever.
func (f *Follower) isCaughtUp(v View) bool {
	return (f.End == v.End || v.Now.Sub(f.lastCaughtUp()) <= v.MaxLag) && !f.owesSyncFor(v.MaxLag, v.Now)
}

// SyncOverdue reports whether the follower has long owed a sync.
func (f *Follower) SyncOverdue(now time.Time) bool { return f.owesSyncFor(overdueAfter, now) }

func (f *Follower) owesSyncFor(d time.Duration, now time.Time) bool {
	return !f.askedAt.IsZero() && now.Sub(f.askedAt) > d
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// SessionFetchTime is the time of a fetch session's latest request. It counts as
// a fetch of every idle partition in the session, so a request need not read them.
type SessionFetchTime struct {
	mu sync.Mutex
	at time.Time
}

// Set records a request.
func (s *SessionFetchTime) Set(at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.at = at
}

func (s *SessionFetchTime) get() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.at
}
