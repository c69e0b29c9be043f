package group

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/config/configtest"
	"github.com/klamm-mq/klamm/internal/coordinator/group/modern"
	"github.com/klamm-mq/klamm/internal/coordinator/memlog"
	"github.com/klamm-mq/klamm/internal/kafka/coordrecord"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// startRevocation leaves a with orders-2 to revoke, and b waiting for it.
func startRevocation(a, b *peer) {
	a.f.Helper()
	a.expect("1: orders[0 1 2]")
	b.expect("2:")
	a.expect("1: orders[0 1]")
}

func formPair(a, b *peer) {
	a.f.Helper()
	startRevocation(a, b)
	a.expect("2: orders[0 1]")
	b.expect("2: orders[2]")
}

func TestAPartitionIsRevokedBeforeItIsAssigned(t *testing.T) {
	runModern(t, func(f *fixture) {
		a, b := f.peer("a"), f.peer("b")
		startRevocation(a, b)
		f.failOverTo(f.liveRecords())
		equal(f, "before the revocation", a.heartbeat(), "1: orders[0 1]")
		b.expect("2:")
		f.expectListed("consumer Reconciling")
		a.expect("2: orders[0 1]")
		b.expect("2: orders[2]")
		f.expectListed("consumer Stable")

		a.leave(modern.LeaveEpoch)
		f.expectListed("consumer Assigning")
		b.expect("3: orders[0 1 2]")
		f.expect(f.deleteGroup(), "NON_EMPTY_GROUP")
		b.leave(modern.LeaveEpoch)
		f.expect(f.deleteGroup(), "ok")
		f.expectLiveTypes("[]")
	})
}

func TestASteadyHeartbeatWritesNothing(t *testing.T) {
	runModern(t, func(f *fixture) {
		a, b := f.peer("a"), f.peer("b")
		formPair(a, b)
		written := len(f.log.Batches(offsetsPartition))
		f.failOver()
		f.createTopic("other", 1)
		a.expect("2: orders[0 1]")
		resp := b.send(&kmsg.ConsumerGroupHeartbeatRequest{Group: "g", MemberID: "b", MemberEpoch: 2, RebalanceTimeoutMillis: -1})
		equal(f, "the assignment", resp.Assignment, nil)
		equal(f, "the batches", len(f.log.Batches(offsetsPartition)), written)
	})
}

func TestAPowerFailureTakesOnlyEpochsAndFencesNobody(t *testing.T) {
	runModern(t, func(f *fixture) {
		a, b, c := f.peer("a"), f.peer("b"), f.peer("c")
		formPair(a, b)
		c.topics = []string{"bills"}
		c.expect("3: bills[0 1 2]")
		flushed := len(f.log.Batches(offsetsPartition))
		a.expect("3: orders[0 1]")
		b.expect("3: orders[2]")
		f.log.LoseUnflushed(offsetsPartition)
		equal(f, "the batches that are left", len(f.log.Batches(offsetsPartition)), flushed)
		f.failOver()

		a.committer().commit("ok", "orders-0@1")
		c.leave(modern.LeaveEpoch)
		a.expect("4: orders[0 1]")
		b.epoch = 4
		b.expect("FENCED_MEMBER_EPOCH") // Only the new coordinator could have given it that one.
		b.epoch = 3
		b.expect("4: orders[2]")
		f.expectListed("consumer Stable")
	})
}

func TestMembersWhoseLostRecordsMovedAPartitionAreFenced(t *testing.T) {
	runModern(t, func(f *fixture) {
		a, b, c := f.peer("a"), f.peer("b"), f.peer("c")
		a.expect("1: orders[0 1 2]")
		b.expect("2:")
		kept := f.liveRecords()
		a.expect("1: orders[0 1]")
		a.expect("2: orders[0 1]")
		b.expect("2: orders[2]")
		f.failOverTo(kept)

		a.committer().commit("STALE_MEMBER_EPOCH", "orders-0@1")
		a.expect("FENCED_MEMBER_EPOCH")

		// After another change the epoch tells nothing, so the member is told what it has.
		c.topics = []string{"bills"}
		c.expect("3: bills[0 1 2]")
		resp := a.send(&kmsg.ConsumerGroupHeartbeatRequest{Group: "g", MemberID: "a", MemberEpoch: 2, RebalanceTimeoutMillis: -1})
		equal(f, "whether it is sent its assignment", resp.Assignment != nil, true)
	})
}

func TestLostResponsesAndFencing(t *testing.T) {
	runModern(t, func(f *fixture) {
		a, b := f.peer("a"), f.peer("b")
		formPair(a, b)
		a.epoch = 1
		a.expect("2: orders[0 1]")
		a.epoch, a.owned = 1, coordrecord.Assignment{{Topic: idOf("orders")}}
		equal(f, "with no partition of a topic", a.heartbeat(), "2: orders[0 1]")
		a.epoch, a.owned = 1, a.assigned.Union(b.assigned)
		equal(f, "with a revoked partition", a.heartbeat(), "FENCED_MEMBER_EPOCH")
		a.epoch = 3
		a.expect("FENCED_MEMBER_EPOCH")
		a.epoch, a.assigned = 0, nil
		a.expect("2: orders[0 1]")
		a.id = "stranger"
		a.expect("UNKNOWN_MEMBER_ID")
	})
}

func TestConsumerGroupTimeouts(t *testing.T) {
	runModern(t, func(f *fixture) {
		a, b := f.peer("a"), f.peer("b")
		startRevocation(a, b)
		for range 2 {
			f.advanceClock(rebalanceTimeout/2 - instant)
			equal(f, "a member that does not revoke", a.heartbeat(), "1: orders[0 1]")
			b.expect("2:")
		}
		f.advanceClock(time.Second)
		a.expect("UNKNOWN_MEMBER_ID")
		f.settings.SetGroups(map[string]config.Stored{"g": {Values: configtest.Values(t, "consumer.session.timeout.ms=50000", "consumer.heartbeat.interval.ms=7000")}})
		b.expect("3: orders[0 1 2]")
		equal(f, "the interval", b.send(b.request()).HeartbeatIntervalMillis, 7000)

		f.advanceClock(50*time.Second - instant)
		f.expectListed("consumer Stable")
		f.log.Fail(memlog.Faults{Append: kerr.NotEnoughReplicas})
		f.advanceClock(time.Minute)
		f.expectListed("consumer Stable")
		f.log.Fail(memlog.Faults{})
		f.advanceClock(writeRetryDelay)
		f.expectListed("consumer Empty")
	})
}

func TestAHeartbeatWaitsForReplication(t *testing.T) {
	runModern(t, func(f *fixture) {
		a := f.peer("a")
		f.log.Fail(memlog.Faults{Append: kerr.NotEnoughReplicas})
		a.expect("COORDINATOR_NOT_AVAILABLE")
		f.expectListed("")
		f.log.Fail(memlog.Faults{})
		f.log.Stall()
		a.expect("COORDINATOR_NOT_AVAILABLE")
		again := begin(f, a.heartbeat)
		again.expectParked()
		f.log.Resume()
		equal(f, "the answer", again.now(), "1: orders[0 1 2]")
	})
}

func TestStaticMembersOfAConsumerGroup(t *testing.T) {
	runModern(t, func(f *fixture) {
		a, b, next := f.peer("a"), f.peer("b"), f.peer("z")
		a.instance, next.instance = new("i"), new("i")
		formPair(a, b)
		next.expect("UNRELEASED_INSTANCE_ID")
		f.peer("c").expect("GROUP_MAX_SIZE_REACHED")
		a.epoch, a.assigned = 0, nil
		a.expect("2: orders[0 1]")
		a.leave(modern.StaticLeaveEpoch)
		b.expect("2: orders[2]")
		next.expect("2: orders[0 1]")
		a.epoch = -1
		a.expect("FENCED_INSTANCE_ID")

		next.leave(modern.StaticLeaveEpoch)
		f.advanceClock(modernSession / 2)
		b.expect("2: orders[2]")
		f.advanceClock(modernSession / 2)
		b.expect("3: orders[0 1 2]")
	}, "group.consumer.max.size=2")
}

func TestTopicChangesReachAConsumerGroup(t *testing.T) {
	runModern(t, func(f *fixture) {
		a := f.peer("a")
		a.topics = []string{"orders", "later"}
		a.expect("1: orders[0 1 2]")
		f.createTopic("later", 1)
		a.expect("2: later[0] orders[0 1 2]")
		f.createTopic("later", 2)
		f.failOver()
		a.expect("3: later[0 1] orders[0 1 2]")
		f.createTopic("orders'", 1)
		a.expect("3: later[0 1]")
		a.expect("4: later[0 1] orders'[0]")
		f.deleteTopic("later")
		a.expect("4: orders'[0]")
		a.expect("5: orders'[0]")
	})
}

func TestRegularExpressions(t *testing.T) {
	runModern(t, func(f *fixture) {
		a := f.peer("a")
		a.topics, a.hidden = nil, "bills"
		for _, invalid := range []string{"[", `(a)\1`, strings.Repeat("a{1000}", 100), strings.Repeat("a", 40000)} {
			a.regex = &invalid
			a.expect("INVALID_REGULAR_EXPRESSION")
		}
		a.regex = new(`order|b.*|\Qorders`)
		a.expect("1:")
		a.expect("2: orders[0 1 2]")
		equal(f, "a deletion", f.deleteOffsets("orders-0", "bills-0"), "GROUP_SUBSCRIBED_TO_TOPIC ok")

		f.createTopic("b2", 1)
		f.createTopic("reorders", 1)
		f.advanceClock(time.Second)
		a.expect("2: orders[0 1 2]")
		a.expect("3: b2[0] orders[0 1 2]")

		a.hidden = ""
		for range 2 {
			f.advanceClock(5 * time.Second)
			a.expect("3: b2[0] orders[0 1 2]")
		}
		a.expect("4: b2[0] bills[0 1 2] orders[0 1 2]")

		a.regex = new("")
		a.expect("4:")
		f.expectLiveTypes("[3 5 6 7 8]")
	}, "group.consumer.regex.refresh.interval.ms=10000")
}

func TestTheMostWantedAssignorIsUsed(t *testing.T) {
	runModern(t, func(f *fixture) {
		a, b := f.peer("a"), f.peer("b")
		a.topics, b.topics, b.assignor = []string{"orders", "bills"}, []string{"bills", "orders"}, new("sticky")
		b.expect("UNSUPPORTED_ASSIGNOR")
		a.expect("1: bills[0 1 2] orders[0 1 2]")
		b.assignor = new("range")
		b.expect("2:")
		a.expect("1: bills[0 1] orders[0 1]")
		equal(f, "the assignor", f.describeModern().AssignorName, "range")
	})
}

func TestOffsetsOfAConsumerGroup(t *testing.T) {
	runModern(t, func(f *fixture) {
		a, b := f.peer("a"), f.peer("b")
		f.tool().commit("ok", "bills-0=1")
		a.expect("1: orders[0 1 2]")
		stale := a.committer()
		b.expect("2:")
		a.expect("1: orders[0 1]")
		stale.commit("ok", "orders-2=5")
		a.expect("2: orders[0 1]")
		stale.commit("STALE_MEMBER_EPOCH", "orders-2=6")
		f.expect(stale.sendTransactional(1, 4, "orders-2=6"), "ILLEGAL_GENERATION")
		f.tool().commit("UNKNOWN_MEMBER_ID", "orders-2=6")
		equal(f, "an old version", f.sendCommit(a.committer().commitRequest("orders-0=1"), 8), "UNSUPPORTED_VERSION")
		f.expect(a.committer().sendTransactional(1, 4, "orders-0=7"), "ok")
		f.endTransaction(1, true)
		fetch := &kmsg.OffsetFetchRequest{Version: 9, Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g", MemberID: new("a"), MemberEpoch: 1}}}
		f.expect(f.OffsetFetch(context.Background(), fetch).Groups[0].ErrorCode, "STALE_MEMBER_EPOCH")
		f.expectDurable("bills-0=1 orders-0=7 orders-2=5")

		for range 10 {
			a.expect("2: orders[0 1]")
			b.heartbeat()
			f.advanceClock(30 * time.Second)
		}
		f.expectOffsets("orders-0=7 orders-2=5")
		a.leave(modern.LeaveEpoch)
		b.leave(modern.LeaveEpoch)
		f.advanceClock(time.Minute)
		f.failOver()
		f.advanceClock(time.Minute - time.Second)
		f.expectOffsets("orders-0=7 orders-2=5")
		f.advanceClock(11 * time.Second)
		f.expectListed("")
		f.expectLiveTypes("[]")
	}, "offsets.retention.minutes=2", "offsets.retention.check.interval.ms=10000")
}

func TestAnAssignmentLargerThanABatch(t *testing.T) {
	runModern(t, func(f *fixture) {
		configtest.SetTopic(t, f.settings, topic.ConsumerOffsets, "max.message.bytes=1000")
		f.createTopic("orders", 100)
		var peers []*peer
		for i := range 50 {
			p := f.peer(fmt.Sprint("member-", 50-i))
			p.assignor, peers = new("range"), append(peers, p)
			p.heartbeat()
		}
		for range 3 {
			for _, p := range peers {
				p.owned = p.assigned
				p.heartbeat()
			}
		}
		for _, batch := range f.log.Batches(offsetsPartition) {
			equal(f, "the batch fits", len(batch) <= 1000, true)
		}
		f.failOver()
		f.expectListed("consumer Stable")
	})
}
