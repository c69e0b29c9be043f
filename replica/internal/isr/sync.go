package isr

import (
	"cmp"
	"math"
	"time"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
)

// SyncPatience is how long the followers chosen to sync may make no progress
// before the other members of the ISR are asked too.
const SyncPatience = 20 * time.Millisecond

// overdueAfter is how long a follower may take to sync before it is asked again. Commits
// then stop waiting for one that is outside the ISR.
const overdueAfter = time.Second

// NoSyncReports is the synced offset of a follower that does not report one, such as Kafka.
const NoSyncReports = -1

// syncState says which records must be durable before they are committed. A record is
// durable once the leader has synced it, and every follower for which mustSync holds.
type syncState struct {
	// to follows the last record that was written with acks=all, or by an earlier leader.
	to int64
	// appending counts the acks=all appends that may be in the log, and not yet below to.
	appending int
	// everyMember requires a sync of the whole ISR, not only of min.insync.replicas members.
	everyMember bool
	// The chosen followers have been at the synced offset stalledAt since stalledSince.
	stalledAt    int64
	stalledSince time.Time
}

// SetSyncRule takes from a role which members must sync. Kafka's controller may elect
// any of them after a power cut, and a reassignment may delete the synced copies.
func (t *Tracker) SetSyncRule(role metadata.Role) {
	t.sync.everyMember = !role.ComparesLogs || len(role.Removing) > 0
}

// BeginSyncedAppend precedes an append that must be durable, so that the high
// watermark cannot pass its records before EndSyncedAppend says where they are.
func (t *Tracker) BeginSyncedAppend() { t.sync.appending++ }

// EndSyncedAppend takes the offset that follows the append's records, or 0 if it failed.
func (t *Tracker) EndSyncedAppend(end int64) {
	t.sync.appending--
	t.sync.to = max(t.sync.to, end)
}

// SyncTo is the offset below which the log must be durable.
func (t *Tracker) SyncTo(v View) int64 {
	if !v.SyncAcks {
		return 0
	}
	return t.sync.to
}

// Durable is the offset below which enough replicas have synced the log.
func (t *Tracker) Durable(v View) int64 { return min(v.Synced, t.syncedByFollowers(v)) }

func (t *Tracker) syncedByFollowers(v View) int64 {
	synced := int64(math.MaxInt64)
	for i := range t.followers {
		if f := &t.followers[i]; f.synced < synced && t.mustSync(f, v) {
			synced = f.synced
		}
	}
	return synced
}

// limitToDurable lowers an offset that the ISR has reached to one that may be committed.
func (t *Tracker) limitToDurable(offset int64, v View) int64 {
	if t.sync.appending == 0 && v.HighWatermark >= t.SyncTo(v) {
		return offset
	}
	if durable := t.Durable(v); t.sync.appending > 0 || durable < t.SyncTo(v) {
		return min(offset, durable)
	}
	return offset
}

// mustSync includes a follower that is about to join the ISR, which under a steady
// load could otherwise never have synced all that is committed.
func (t *Tracker) mustSync(f *Follower, v View) bool {
	switch {
	case f.synced == NoSyncReports:
		return false
	case t.pending != nil && t.pending.Added == f.ID:
		return true
	case !t.InISR(f.ID):
		return t.waitsFor(f, v) && !f.SyncOverdue(v.Now)
	}
	return t.sync.everyMember || t.membersAheadOf(f) < t.EffectiveMinISR(v.MinISR)-1
}

// membersAheadOf counts the followers in the ISR that have synced more than f, or as
// much but sooner. Choosing by it keeps to the same followers until another is faster.
func (t *Tracker) membersAheadOf(f *Follower) (count int) {
	for i := range t.followers {
		other := &t.followers[i]
		if other != f && t.InISR(other.ID) && cmp.Or(cmp.Compare(f.synced, other.synced), other.syncedAt.Compare(f.syncedAt), cmp.Compare(other.ID, f.ID)) < 0 {
			count++
		}
	}
	return count
}

// hasSyncedCommitted reports whether f holds on disk what a member of the ISR may be
// relied on for. It may have been one of the synced copies before it lost its log.
func (t *Tracker) hasSyncedCommitted(f *Follower, v View) bool {
	return f.synced == NoSyncReports || f.synced >= min(t.SyncTo(v), max(v.HighWatermark, t.epochStart))
}

// AskToSync returns the offset below which f must sync its log, or 0. If f is
// needed only should others be slow, it says when to call again.
func (t *Tracker) AskToSync(f *Follower, v View) (to int64, again time.Duration) {
	switch to = t.SyncTo(v); {
	case f.synced == NoSyncReports || f.synced >= to:
		to = 0
	case !t.InISR(f.ID) || t.mustSync(f, v):
	default:
		to, again = t.askSpare(v)
	}
	if to == 0 {
		f.askedAt = time.Time{}
	} else if f.askedAt.IsZero() {
		f.askedAt = v.Now
	}
	return to, again
}

// askSpare is AskToSync for a member of the ISR that has not been chosen.
func (t *Tracker) askSpare(v View) (to int64, again time.Duration) {
	s, synced := &t.sync, t.syncedByFollowers(v)
	if synced >= s.to {
		return 0, 0
	}
	if s.stalledAt != synced || s.stalledSince.IsZero() {
		s.stalledAt, s.stalledSince = synced, v.Now
	}
	if left := SyncPatience - v.Now.Sub(s.stalledSince); left > 0 {
		return 0, left
	}
	return s.to, 0
}
