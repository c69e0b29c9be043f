package isr

import (
	"slices"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
)

const maxLag = 30 * time.Second

// leader drives a Tracker for broker 1, whose replicas are 1, 2 and 3.
type leader struct {
	*Tracker
	View
	dead []int32
}

func newLeader(epochStart int64, isr ...int32) *leader {
	l := &leader{View: View{End: epochStart, Now: time.Unix(1e9, 0), MaxLag: maxLag, MinISR: 1}}
	l.Alive = func(id int32) bool { return !slices.Contains(l.dead, id) }
	l.Tracker = NewTracker(metadata.Role{Leader: 1, Replicas: []int32{1, 2, 3}, ISR: isr, PartitionEpoch: 7}, epochStart, l.Now)
	return l
}

func (l *leader) after(d time.Duration) { l.Now = l.Now.Add(d) }

func (l *leader) fetch(id int32, offset int64) {
	l.Follower(id).UpdateFetchState(Fetch{End: offset, BrokerEpoch: 100 + int64(id), At: l.Now}, l.End)
}

func (l *leader) expand(id int32) *Proposal { return l.ProposeExpand(l.Follower(id), l.View) }

func (l *leader) wantCommitted(t *testing.T, want int64) {
	t.Helper()
	l.View.HighWatermark = l.Tracker.HighWatermark(l.View)
	if l.View.HighWatermark != want {
		t.Fatalf("high watermark = %d, want %d", l.View.HighWatermark, want)
	}
}

func wantISR(t *testing.T, got *Proposal, want ...int32) {
	t.Helper()
	if got == nil && len(want) > 0 || got != nil && !slices.Equal(got.ISR, want) {
		t.Fatalf("proposal = %+v, want ISR %v", got, want)
	}
}

func TestTheSlowestInSyncReplicaSetsTheHighWatermark(t *testing.T) {
	l := newLeader(0, 1, 2, 3)
	l.End = 10
	l.fetch(2, 10)
	l.wantCommitted(t, 0) // 3 has yet to fetch
	l.fetch(3, 4)
	l.wantCommitted(t, 4)
	l.fetch(3, 2)
	l.wantCommitted(t, 4) // it never moves back
}

func TestAnOutOfSyncReplicaHoldsTheHighWatermarkUntilTheShrinkIsConfirmed(t *testing.T) {
	l := newLeader(0, 1, 3, 2)
	l.fetch(3, 0)
	l.End = 10
	l.after(maxLag)
	l.fetch(2, 10)
	wantISR(t, l.ProposeShrink(l.View))

	l.after(time.Millisecond)
	shrink := l.ProposeShrink(l.View)
	wantISR(t, shrink, 1, 2)
	wantISR(t, l.ProposeShrink(l.View)) // one at a time
	l.wantCommitted(t, 0)

	l.Confirm(shrink.ISR, shrink.PartitionEpoch+1)
	l.wantCommitted(t, 10)
}

func TestAFollowerOfAnIdlePartitionNeverLags(t *testing.T) {
	l := newLeader(5, 1, 2, 3)
	l.fetch(2, 5)
	l.after(time.Hour)
	wantISR(t, l.ProposeShrink(l.View), 1, 2) // 3 never showed what it has
}

func TestAFollowerThatIsAlwaysOneFetchBehindStaysInSync(t *testing.T) {
	l := newLeader(0, 1, 2)
	for range 10 {
		had := l.End
		l.End += 100
		l.after(maxLag / 3)
		l.fetch(2, had)
		wantISR(t, l.ProposeShrink(l.View))
	}
}

func TestAFollowerThatFetchesWithoutCatchingUpLags(t *testing.T) {
	l := newLeader(0, 1, 2)
	for offset := range int64(5) {
		l.End += 100
		l.after(maxLag / 3)
		l.fetch(2, offset)
	}
	wantISR(t, l.ProposeShrink(l.View), 1)
}

func TestAFetchSessionKeepsItsIdlePartitionsCaughtUp(t *testing.T) {
	for name, leaves := range map[string]bool{"while in it": false, "but not after they leave": true} {
		t.Run(name, func(t *testing.T) {
			l, session := newLeader(0, 1, 2), new(SessionFetchTime)
			l.Follower(2).UpdateFetchState(Fetch{At: l.Now, Session: session}, l.End)
			if leaves {
				l.Follower(2).LeaveSession(session)
			}
			l.after(time.Hour)
			session.Set(l.Now)
			l.End = 1
			if !leaves {
				wantISR(t, l.ProposeShrink(l.View))
				l.after(maxLag + 1)
			}
			wantISR(t, l.ProposeShrink(l.View), 1)
		})
	}
}

func TestAnExpansionNeedsTheHighWatermarkAndTheEpochStartOffset(t *testing.T) {
	l := newLeader(10, 1, 3)
	l.View.HighWatermark = 4 // inherited; the old leader may have committed up to 10
	l.fetch(2, 9)
	wantISR(t, l.expand(2))

	l.End, l.View.HighWatermark = 20, 15
	l.fetch(2, 14)
	wantISR(t, l.expand(2))

	l.fetch(2, 15)
	l.dead = []int32{2}
	wantISR(t, l.expand(2))

	l.dead = nil
	proposal := l.expand(2)
	wantISR(t, proposal, 1, 3, 2)
	if proposal.AddedBrokerEpoch != 102 || proposal.PartitionEpoch != 7 {
		t.Errorf("proposal = %+v, want broker epoch 102 and partition epoch 7", proposal)
	}
}

func TestAPendingExpansionHoldsTheHighWatermark(t *testing.T) {
	l := newLeader(0, 1)
	l.fetch(2, 0)
	wantISR(t, l.expand(2), 1, 2)
	l.End, l.dead = 10, []int32{2}
	l.after(time.Hour)
	l.wantCommitted(t, 0)

	l.Reject(l.Now)
	l.wantCommitted(t, 10)
	l.dead = nil
	l.fetch(2, 10)
	wantISR(t, l.expand(2))
	l.after(rejectionBackoff)
	wantISR(t, l.expand(2), 1, 2)
}

func TestTheHighWatermarkWaitsForACaughtUpFollowerOutsideTheISR(t *testing.T) {
	l := newLeader(0, 1)
	l.End = 10
	l.wantCommitted(t, 10)
	l.fetch(2, 10)
	l.End = 20
	l.wantCommitted(t, 10)
	l.dead = []int32{2}
	l.wantCommitted(t, 20)
}

func TestNothingIsCommittedBelowTheMinimumISR(t *testing.T) {
	l := newLeader(0, 1, 2)
	l.End, l.MinISR = 10, 3
	l.fetch(2, 10)
	l.wantCommitted(t, 0)

	l.MinISR = 5 // more than there are replicas
	l.fetch(3, 10)
	l.Confirm(l.expand(3).ISR, 8)
	l.wantCommitted(t, 10)
}

func TestHandingOverNeedsAnotherInSyncReplica(t *testing.T) {
	alone, pair := newLeader(0, 1), newLeader(0, 1, 3)
	wantISR(t, alone.ProposeHandOver(alone.Now))
	wantISR(t, pair.ProposeHandOver(pair.Now), 1, 3)
}

func (l *leader) update(partitionEpoch int32, replicas []int32, isr ...int32) bool {
	return l.Update(metadata.Role{Leader: 1, Replicas: replicas, ISR: isr, PartitionEpoch: partitionEpoch}, l.Now)
}

func TestOnlyALaterPartitionEpochSettlesAProposal(t *testing.T) {
	l, replicas := newLeader(0, 1), []int32{1, 2, 3}
	l.fetch(2, 0)
	expand := l.expand(2)
	l.End, l.dead = 10, []int32{2}
	if l.update(6, []int32{1}, 1) || l.Follower(2) == nil {
		t.Fatal("an earlier partition epoch was applied")
	}
	if !l.update(7, append(replicas, 4), 1) || l.Pending() != expand {
		t.Fatal("the same partition epoch dropped a proposal that can still be applied")
	}
	l.wantCommitted(t, 0)
	if !l.update(8, replicas, 1, 2) || l.Pending() != nil || !l.InISR(2) {
		t.Fatal("a later partition epoch was not applied")
	}
	l.wantCommitted(t, 0)
}

func TestAProposalToAddARemovedReplicaHoldsTheHighWatermarkUntilItIsSettled(t *testing.T) {
	l := newLeader(0, 1)
	l.fetch(2, 0)
	expand := l.expand(2)
	l.End = 10
	if l.update(7, []int32{1, 3}, 1); l.Pending() != expand {
		t.Fatal("a proposal that can still be applied was dropped")
	}
	l.wantCommitted(t, 0)

	l.update(8, []int32{1, 3}, 1)
	l.wantCommitted(t, 10)
	l.fetch(3, 10)
	wantISR(t, l.expand(3), 1, 3)
}

func TestAFollowerThatStaysKeepsItsFetchState(t *testing.T) {
	l := newLeader(0, 1, 2, 3)
	l.End = 10
	l.fetch(2, 4)
	l.after(maxLag)
	l.update(8, []int32{4, 2, 1}, 1, 2, 4)
	l.wantCommitted(t, 0) // 4 is in the ISR, and has yet to fetch
	l.fetch(4, 6)
	l.wantCommitted(t, 4)
	if !l.Follower(2).IsStaleBrokerEpoch(101) {
		t.Error("the follower's broker epoch was forgotten")
	}
	l.after(time.Millisecond)
	wantISR(t, l.ProposeShrink(l.View), 1, 4) // 2 gained no time
}

func TestAReplicaThatIsRemovedAndAddedAgainStartsOver(t *testing.T) {
	l := newLeader(0, 1, 2)
	l.End = 10
	l.fetch(2, 10)
	l.update(8, []int32{1}, 1)
	l.update(9, []int32{1, 2}, 1)
	wantISR(t, l.expand(2))
}

func TestARemovedReplicaHoldsTheHighWatermarkUntilItLeavesTheISR(t *testing.T) {
	l := newLeader(0, 1, 2, 3)
	l.End = 10
	l.fetch(2, 10)
	l.update(8, []int32{1, 2}, 1, 2, 3)
	l.wantCommitted(t, 0)

	shrink := l.ProposeShrink(l.View)
	wantISR(t, shrink, 1, 2)
	l.wantCommitted(t, 0)
	l.Confirm(shrink.ISR, 9)
	l.wantCommitted(t, 10)
}
