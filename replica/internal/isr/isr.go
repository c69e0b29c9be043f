// Package isr holds the rules by which a leader decides who is in sync and how
// far the high watermark may go. It does no I/O and reads no clock. The caller
// guards a Tracker; a Pulse has a lock of its own, which is a leaf.
package isr

import (
	"slices"
	"time"
)

// rejectionBackoff spaces out proposals that the controller keeps refusing, such
// as for a follower that is shutting down.
const rejectionBackoff = 250 * time.Millisecond

// Assignment is a partition's state as the controller announced it.
type Assignment struct {
	Leader   int32
	Replicas []int32
	ISR      []int32
	// PartitionEpoch is the partition epoch, which a proposal must quote.
	PartitionEpoch int32
}

// Proposal is an ISR that the controller has not yet confirmed.
type Proposal struct {
	ISR            []int32
	PartitionEpoch int32
	// Added is the replica being added, or -1. AddedBrokerEpoch is the broker
	// epoch under which it was seen to catch up (KIP-903).
	Added            int32
	AddedBrokerEpoch int64
	// HandOver asks the controller to elect someone else.
	HandOver bool
}

// Tracker is a leader's view of its followers during one leader epoch.
type Tracker struct {
	leader     int32
	epochStart int64
	followers  []Follower

	isr            []int32
	partitionEpoch int32
	pending        *Proposal
	backoffUntil   time.Time
}

// NewTracker starts a leader epoch whose first offset is epochStart.
func NewTracker(a Assignment, epochStart int64, now time.Time) *Tracker {
	t := &Tracker{leader: a.Leader, epochStart: epochStart, isr: a.ISR, partitionEpoch: a.PartitionEpoch}
	t.setReplicas(a.Replicas, now)
	return t
}

// Update applies a state that the controller announces within the leader epoch.
// It reports false, and changes nothing, if it knows a later partition epoch. An
// equal one is applied, because an AlterPartition response can bring the epoch
// first, and does not carry the replicas.
func (t *Tracker) Update(a Assignment, now time.Time) bool {
	switch {
	case a.PartitionEpoch < t.partitionEpoch:
		return false
	case a.PartitionEpoch > t.partitionEpoch:
		// A pending proposal names an older partition epoch. Either this ISR
		// already reflects it, or the controller will never apply it.
		t.Confirm(a.ISR, a.PartitionEpoch)
	case t.pending != nil && t.pending.Added >= 0 && !slices.Contains(a.Replicas, t.pending.Added):
		// A proposal that can still be applied stays pending, unless all that
		// it adds is a broker that is no replica, and so cannot be elected.
		t.pending = nil
	}
	t.setReplicas(a.Replicas, now)
	return true
}

// setReplicas keeps the fetch state of the followers that stay. A new follower
// that is in the ISR gets all of replica.lag.time.max.ms for its first fetch.
func (t *Tracker) setReplicas(replicas []int32, now time.Time) {
	var followers []Follower
	for _, id := range replicas {
		if id == t.leader {
			continue
		}
		f := Follower{ID: id, Start: -1, End: -1, brokerEpoch: -1, leaderEndAtFetch: t.epochStart}
		if known := t.Follower(id); known != nil {
			f = *known
		} else if t.InISR(id) {
			f.caughtUpAt, f.fetchedAt = now, now
		}
		followers = append(followers, f)
	}
	t.followers = followers
}

// isRemoved reports whether a broker is no longer among the replicas. The ISR
// can name one until it next changes.
func (t *Tracker) isRemoved(id int32) bool { return id != t.leader && t.Follower(id) == nil }

// EpochStart is the first offset of this leader epoch.
func (t *Tracker) EpochStart() int64 { return t.epochStart }

// ISR is the confirmed ISR, in order. The caller must not change it.
func (t *Tracker) ISR() []int32 { return t.isr }

// InISR reports whether a replica is in the confirmed ISR.
func (t *Tracker) InISR(id int32) bool { return slices.Contains(t.isr, id) }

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

// EffectiveMinISR is the smallest ISR that may commit records. As in Kafka, it never
// exceeds the number of replicas.
func (t *Tracker) EffectiveMinISR(minISR int) int { return min(minISR, len(t.followers)+1) }

// InSyncCount is the number of replicas in the confirmed ISR.
func (t *Tracker) InSyncCount() (count int) {
	for _, id := range t.isr {
		if !t.isRemoved(id) {
			count++
		}
	}
	return count
}

// HasMinISR reports whether the confirmed ISR may commit records.
func (t *Tracker) HasMinISR(minISR int) bool { return t.InSyncCount() >= t.EffectiveMinISR(minISR) }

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
	if !t.HasMinISR(v.MinISR) {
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
	return t.InISR(f.ID) ||
		t.pending != nil && t.pending.Added == f.ID ||
		f.isCaughtUp(v) && v.Alive(f.ID)
}

// ProposeExpand returns a proposal that adds f, or nil if it is not due. A
// joiner must hold everything committed. Since a new leader's high watermark
// may trail the old leader's, that includes all that precedes this epoch.
func (t *Tracker) ProposeExpand(f *Follower, v View) *Proposal {
	if !t.mayPropose(v.Now) || t.InISR(f.ID) || f.End < max(v.HighWatermark, t.epochStart) || !v.Alive(f.ID) {
		return nil
	}
	isr := slices.DeleteFunc(slices.Clone(t.isr), t.isRemoved)
	return t.propose(Proposal{ISR: append(isr, f.ID), Added: f.ID, AddedBrokerEpoch: f.brokerEpoch})
}

// ProposeShrink returns a proposal without the laggards, or nil if there are
// none. They hold back the high watermark until the controller agrees.
func (t *Tracker) ProposeShrink(v View) *Proposal {
	outOfSync := func(id int32) bool {
		f := t.Follower(id)
		return id != t.leader && (f == nil || !f.isCaughtUp(v))
	}
	if !t.mayPropose(v.Now) || !slices.ContainsFunc(t.isr, outOfSync) {
		return nil
	}
	return t.propose(Proposal{ISR: slices.DeleteFunc(slices.Clone(t.isr), outOfSync), Added: -1})
}

// ProposeHandOver returns a proposal that another member lead, or nil if there
// is nobody to take over.
func (t *Tracker) ProposeHandOver(now time.Time) *Proposal {
	if !t.mayPropose(now) || len(t.isr) < 2 {
		return nil
	}
	return t.propose(Proposal{ISR: t.isr, Added: -1, HandOver: true})
}

func (t *Tracker) mayPropose(now time.Time) bool {
	return t.pending == nil && !now.Before(t.backoffUntil)
}

func (t *Tracker) propose(p Proposal) *Proposal {
	p.PartitionEpoch = t.partitionEpoch
	t.pending = &p
	return t.pending
}

// IsPending reports whether p is still the unconfirmed proposal.
func (t *Tracker) IsPending(p *Proposal) bool { return t.pending == p }

// Confirm settles the proposal with the controller's answer to it.
func (t *Tracker) Confirm(isr []int32, partitionEpoch int32) {
	if partitionEpoch >= t.partitionEpoch {
		t.isr, t.partitionEpoch, t.pending = isr, partitionEpoch, nil
	}
}

// Reject drops a proposal that is known never to have been applied.
func (t *Tracker) Reject(now time.Time) {
	t.pending, t.backoffUntil = nil, now.Add(rejectionBackoff)
}
