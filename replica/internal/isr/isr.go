// Package isr holds the rules by which a leader decides who is in sync and how
// far the high watermark may go. It does no I/O and reads no clock. The caller
// guards a Tracker; a Pulse has a lock of its own, which is a leaf.
package isr

import (
	"slices"
	"time"
)

// refusalPause spaces out proposals that the controller keeps refusing, such
// as for a follower that is shutting down.
const refusalPause = 250 * time.Millisecond

// Assignment is a partition's state as the controller announced it.
type Assignment struct {
	Leader   int32
	Replicas []int32
	ISR      []int32
	// Version is the partition epoch, which a proposal must quote.
	Version int32
}

// Proposal is an ISR that the controller has not yet confirmed.
type Proposal struct {
	ISR     []int32
	Version int32
	// Joiner is the replica being added, or -1. JoinerEpoch is the broker
	// epoch under which it was seen to catch up (KIP-903).
	Joiner      int32
	JoinerEpoch int64
	// HandOver asks the controller to elect someone else.
	HandOver bool
}

// Tracker is a leader's view of its followers during one leader epoch.
type Tracker struct {
	leader     int32
	epochStart int64
	followers  []Follower

	members     []int32
	version     int32
	proposal    *Proposal
	pausedUntil time.Time
}

// NewTracker starts an epoch whose first offset is epochStart. The followers
// in the ISR get a whole lag period to show up.
func NewTracker(a Assignment, epochStart int64, now time.Time) *Tracker {
	t := &Tracker{leader: a.Leader, epochStart: epochStart, members: a.ISR, version: a.Version}
	for _, id := range a.Replicas {
		if id == a.Leader {
			continue
		}
		f := Follower{ID: id, Start: -1, End: -1, brokerEpoch: -1, leaderEndAtFetch: epochStart}
		if t.Contains(id) {
			f.caughtUpAt, f.fetchedAt = now, now
		}
		t.followers = append(t.followers, f)
	}
	return t
}

// EpochStart is the first offset of this leader epoch.
func (t *Tracker) EpochStart() int64 { return t.epochStart }

// Members is the confirmed ISR, in order. The caller must not change it.
func (t *Tracker) Members() []int32 { return t.members }

// Contains reports whether a replica is in the confirmed ISR.
func (t *Tracker) Contains(id int32) bool { return slices.Contains(t.members, id) }

// Followers are the assigned replicas other than the leader.
func (t *Tracker) Followers() []Follower { return t.followers }

// Follower returns nil for a broker that is not an assigned follower.
func (t *Tracker) Follower(id int32) *Follower {
	for i := range t.followers {
		if t.followers[i].ID == id {
			return &t.followers[i]
		}
	}
	return nil
}

// Required is the smallest ISR that may commit records. As in Kafka, it never
// exceeds the number of replicas.
func (t *Tracker) Required(minISR int) int { return min(minISR, len(t.followers)+1) }

// Enough reports whether the confirmed ISR may commit records.
func (t *Tracker) Enough(minISR int) bool { return len(t.members) >= t.Required(minISR) }

// View is what the rules need to know of the present moment.
type View struct {
	// End is the end of the leader's log, as far as followers may read it.
	End           int64
	HighWatermark int64
	Now           time.Time
	MaxLag        time.Duration
	MinISR        int
	Alive         func(id int32) bool
}

// HighWatermark is the offset below which records are committed.
func (t *Tracker) HighWatermark(v View) int64 {
	if !t.Enough(v.MinISR) {
		return v.HighWatermark
	}
	committed := v.End
	for i := range t.followers {
		if f := &t.followers[i]; f.End < committed && t.waitsFor(f, v) {
			committed = f.End
		}
	}
	return max(committed, v.HighWatermark)
}

// waitsFor covers the union of the confirmed and the proposed ISR, because
// the controller may already have elected from either (KIP-497). It also
// covers a follower that is keeping up from outside: under a steady load it
// could otherwise never reach the high watermark, and never join.
func (t *Tracker) waitsFor(f *Follower, v View) bool {
	return t.Contains(f.ID) ||
		t.proposal != nil && t.proposal.Joiner == f.ID ||
		f.inSync(v) && v.Alive(f.ID)
}

// ProposeJoin returns a proposal that adds f, or nil if it is not due. A
// joiner must hold everything committed. Since a new leader's high watermark
// may trail the old leader's, that includes all that precedes this epoch.
func (t *Tracker) ProposeJoin(f *Follower, v View) *Proposal {
	if !t.mayPropose(v.Now) || t.Contains(f.ID) || f.End < max(v.HighWatermark, t.epochStart) || !v.Alive(f.ID) {
		return nil
	}
	return t.propose(Proposal{ISR: append(slices.Clone(t.members), f.ID), Joiner: f.ID, JoinerEpoch: f.brokerEpoch})
}

// ProposeShrink returns a proposal without the laggards, or nil if there are
// none. They hold back the high watermark until the controller agrees.
func (t *Tracker) ProposeShrink(v View) *Proposal {
	lags := func(id int32) bool {
		f := t.Follower(id)
		return id != t.leader && (f == nil || !f.inSync(v))
	}
	if !t.mayPropose(v.Now) || !slices.ContainsFunc(t.members, lags) {
		return nil
	}
	return t.propose(Proposal{ISR: slices.DeleteFunc(slices.Clone(t.members), lags), Joiner: -1})
}

// ProposeHandOver returns a proposal that another member lead, or nil if there
// is nobody to take over.
func (t *Tracker) ProposeHandOver(now time.Time) *Proposal {
	if !t.mayPropose(now) || len(t.members) < 2 {
		return nil
	}
	return t.propose(Proposal{ISR: t.members, Joiner: -1, HandOver: true})
}

func (t *Tracker) mayPropose(now time.Time) bool {
	return t.proposal == nil && !now.Before(t.pausedUntil)
}

func (t *Tracker) propose(p Proposal) *Proposal {
	p.Version = t.version
	t.proposal = &p
	return t.proposal
}

// Awaits reports whether p is still the unconfirmed proposal.
func (t *Tracker) Awaits(p *Proposal) bool { return t.proposal == p }

// Confirm settles the proposal with the controller's answer to it.
func (t *Tracker) Confirm(members []int32, version int32) {
	if version >= t.version {
		t.members, t.version, t.proposal = members, version, nil
	}
}

// Adopt takes an ISR that the controller announced unasked, and reports
// whether it was news. A proposal that quotes an older version can no longer
// land, so it is dropped.
func (t *Tracker) Adopt(members []int32, version int32) bool {
	if version <= t.version {
		return false
	}
	t.Confirm(members, version)
	return true
}

// Withdraw drops a proposal that is known never to have been applied.
func (t *Tracker) Withdraw(now time.Time) {
	t.proposal, t.pausedUntil = nil, now.Add(refusalPause)
}
