package group

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/coordinator/memlog"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

const (
	retention = 10 * time.Minute
	check     = time.Minute
)

var shortRetention = []string{"offsets.retention.minutes=10", "offsets.retention.check.interval.ms=60000"}

func TestOffsetsWithoutMembersExpireOneByOne(t *testing.T) {
	story(t, func(w *world) {
		w.tool().commit("ok", "orders-0=1")
		w.pass(retention / 2)
		w.tool().commit("ok", "orders-1=1")
		w.pass(retention/2 - instant)
		w.expectOffsets("orders-0=1 orders-1=1")
		w.pass(instant)
		w.expectDurable("orders-1=1")
		w.pass(retention / 2)
		w.expectGroup("Dead")
		w.expectDurable("")
	}, shortRetention...)
}

func TestAGroupKeepsWhatItReadsUntilLongAfterItsLastMemberLeft(t *testing.T) {
	story(t, func(w *world) {
		a := w.consumer("a")
		w.form(a)
		a.commit("ok ok", "orders-0=1", "bills-0=1")
		w.beat(2*retention, a)
		w.expectOffsets("orders-0=1")
		w.expect(a.leave(), "ok")
		w.pass(retention - 2*check)
		w.failOver() // the time of leaving is in the log
		w.pass(check)
		w.expectOffsets("orders-0=1")
		w.pass(check)
		w.expectDurable("")
		w.expectGroup("Dead")
	}, shortRetention...)
}

func TestNothingExpiresWhileTheSubscriptionsAreUnknown(t *testing.T) {
	story(t, func(w *world) {
		a := w.consumer("a")
		a.protocolType = "connect"
		w.form(a)
		a.commit("ok", "bills-0=1")
		w.beat(2*retention, a)
		w.expectOffsets("bills-0=1")
		equal(w, "deleting", w.deleteOffsets("bills-0"), "NON_EMPTY_GROUP")
	}, shortRetention...)

	if readSubscription([]byte{0, 0, 0, 0, 0, 1, 0, 9, 'x'}, map[string]struct{}{}) || readSubscription(nil, nil) {
		t.Error("damaged metadata was taken for a subscription")
	}
}

func TestOldClientsChooseTheirOwnRetentionOrTimestamp(t *testing.T) {
	story(t, func(w *world) {
		brief, endless := w.tool().commitRequest("orders-0=1"), w.tool().commitRequest("orders-1=1")
		brief.RetentionTimeMillis, endless.RetentionTimeMillis = check.Milliseconds(), math.MaxInt64
		backdated := w.tool().commitRequest("orders-2=1")
		backdated.Topics[0].Partitions[0].Timestamp = time.Now().Add(2*check - retention).UnixMilli()
		equal(w, "the commits", w.sendCommit(brief, 2)+w.sendCommit(endless, 4)+w.sendCommit(backdated, 1), "okokok")
		w.failOver()
		w.pass(check)
		w.expectOffsets("orders-1=1 orders-2=1")
		w.pass(check)
		w.expectOffsets("orders-1=1")
		w.pass(2 * retention)
		w.expectOffsets("orders-1=1")
	}, shortRetention...)
}

func TestExpirySparesOpenTransactionsAndOutlastsAFailure(t *testing.T) {
	story(t, func(w *world) {
		w.tool().commit("ok ok", "orders-0=1", "orders-1=1")
		w.stage(1, "orders-0=2")
		w.log.Fail(memlog.Faults{Append: kerr.NotEnoughReplicas})
		w.pass(retention)
		w.expectOffsets("orders-0=1 orders-1=1")
		w.log.Fail(memlog.Faults{})
		w.pass(check)
		w.expectOffsets("orders-0=1")
		w.end(1, true)
		w.expectDurable("orders-0=2")
	}, shortRetention...)
}

func TestOffsetDelete(t *testing.T) {
	story(t, func(w *world) {
		equal(w, "an unknown group", w.deleteOffsets("orders-0"), "GROUP_ID_NOT_FOUND")
		a := w.consumer("a")
		w.form(a)
		a.commit("ok ok", "orders-0=1", "bills-0=1")
		w.stage(1, "bills-1=1")
		equal(w, "a live group", w.deleteOffsets("orders-0", "bills-0", "bills-1", "bills-2", "bills-3"),
			"GROUP_SUBSCRIBED_TO_TOPIC ok ok ok UNKNOWN_TOPIC_OR_PARTITION")
		w.end(1, true)
		w.expectDurable("orders-0=1")

		w.expect(a.leave(), "ok")
		equal(w, "an empty group", w.deleteOffsets("orders-0"), "ok")
		w.expectDurable("")
		w.expectGroup("Dead")
	})
}

func TestDeleteGroups(t *testing.T) {
	story(t, func(w *world) {
		w.expect(w.deleteGroup(), "GROUP_ID_NOT_FOUND")
		a := w.consumer("a")
		w.form(a)
		a.commit("ok", "orders-0=1")
		w.expect(w.deleteGroup(), "NON_EMPTY_GROUP")
		w.expect(a.leave(), "ok")

		w.log.Stall()
		deletion := begin(w, w.deleteGroup)
		deletion.expectParked()
		w.expectOffsets("COORDINATOR_LOAD_IN_PROGRESS") // their absence could yet be undone
		w.expect(deletion.now(), "REQUEST_TIMED_OUT")
		w.log.Resume()
		w.expect(w.deleteGroup(), "GROUP_ID_NOT_FOUND")
		w.expectDurable("")

		again := w.consumer("again")
		equal(w, "the new group's generation", again.joined(again.join()).Generation, 1)
	})
}

func TestALargeDeletionIsSplitIntoBatches(t *testing.T) {
	story(t, func(w *world) {
		commit, deletion := w.tool().commitRequest("orders-0=1", "orders-1=1", "orders-2=1", "bills-0=1"), kmsg.NewPtrDeleteGroupsRequest()
		commit.Group = strings.Repeat("g", math.MaxInt16)
		deletion.Groups = []string{commit.Group, commit.Group}
		equal(w, "the commit", w.sendCommit(commit, 9), "ok ok ok ok")
		results := overWire(w.DeleteGroups, deletion, 0).Groups
		equal(w, "results", len(results), 1)
		w.expect(results[0].ErrorCode, "ok")
		equal(w, "batches", len(w.log.Batches(home)), 3)
		w.failOver()
		equal(w, "the state", w.describe(commit.Group).State, "Dead")
	})
}

func TestADeletedTopicTakesItsOffsetsAlong(t *testing.T) {
	orders := []topic.Partition{{Topic: "orders", Index: 0}, {Topic: "orders", Index: 1}}
	t.Run("when the log takes tombstones again", func(t *testing.T) {
		story(t, func(w *world) {
			w.tool().commit("ok ok ok", "orders-0=1", "orders-1=1", "bills-0=1")
			w.log.Fail(memlog.Faults{Append: kerr.NotEnoughReplicas})
			w.PartitionsDeleted(orders)
			w.log.Fail(memlog.Faults{})
			w.tool().commit("ok", "orders-1=7") // in the topic's next life
			w.pass(eraseRetryDelay)
			w.expectDurable("bills-0=1 orders-1=7")
		})
	})
	t.Run("when the load is over", func(t *testing.T) {
		story(t, func(w *world) {
			w.log.Stall()
			w.tool().commit("REQUEST_TIMED_OUT REQUEST_TIMED_OUT", "orders-0=1", "bills-0=1")
			w.failOver()
			w.PartitionsDeleted(orders)
			w.log.Resume()
			w.expectDurable("bills-0=1")
		})
	})
}

func TestListAndDescribeGroups(t *testing.T) {
	story(t, func(w *world) {
		w.form(w.consumer("a"))
		manual := w.tool().commitRequest("orders-0=1")
		manual.Group = "" // old consumers commit under no name
		equal(w, "the commit", w.sendCommit(manual, 2), "ok")

		list := func(version int16, states, types []string) (listed string) {
			req := kmsg.NewPtrListGroupsRequest()
			req.StatesFilter, req.TypesFilter = states, types
			for _, g := range overWire(w.ListGroups, req, version).Groups {
				listed += fmt.Sprintf("[%s,%s,%s,%s]", g.Group, g.ProtocolType, g.GroupState, g.GroupType)
			}
			return listed
		}
		equal(w, "version 0", list(0, nil, nil), "[,,,][g,consumer,,]")
		equal(w, "by state", list(4, []string{"sTABLE", "Dead"}, nil), "[g,consumer,Stable,]")
		equal(w, "by type", list(5, nil, []string{"Classic"}), "[,,Empty,classic][g,consumer,Stable,classic]")
		equal(w, "by another type", list(5, nil, []string{"consumer"}), "")

		req := kmsg.NewPtrDescribeGroupsRequest()
		req.Groups, req.IncludeAuthorizedOperations = []string{"g", "unknown"}, true
		for version := range int16(6) {
			groups := overWire(w.DescribeGroups, req, version).Groups
			g := groups[0]
			equal(w, "the groups", fmt.Sprintf("%s %s %s %s, %s", g.State, g.ProtocolType, g.Protocol, g.Members[0].MemberAssignment, groups[1].State),
				"Stable consumer range a@1, Dead")
			if version >= 3 {
				equal(w, "the operations", g.AuthorizedOperations, 328)
			}
		}
		equal(w, "operations that were not asked for", w.describe("g").AuthorizedOperations, math.MinInt32)
	})
}

func TestTheOffsetsTopicIsCompacted(t *testing.T) {
	story(t, func(w *world) {
		req := w.TopicRequest()
		got := fmt.Sprint(req.Topic, " ", req.NumPartitions, " ", req.ReplicationFactor)
		for _, setting := range req.Configs {
			got += fmt.Sprintf(" %s=%s", setting.Name, *setting.Value)
		}
		equal(w, "the topic", got, "__consumer_offsets 7 1 compression.type=producer cleanup.policy=compact segment.bytes=104857600")
		equal(w, "a partition of the topic as it exists", w.PartitionFor("g"), 0)
	}, "offsets.topic.num.partitions=7")
}
