package group

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/coordinator/memlog"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

func TestEveryVersionReadsWhatEveryVersionCommits(t *testing.T) {
	story(t, func(w *world) {
		for commitVersion := int16(1); commitVersion <= 9; commitVersion++ {
			commit := w.tool().commitRequest("orders-1=0")
			sent := &commit.Topics[0].Partitions[0]
			sent.Offset, sent.LeaderEpoch, sent.Metadata = int64(commitVersion), 4, new("note")
			equal(w, "the commit", w.sendCommit(commit, commitVersion), "ok")
			w.failOver()

			for version := int16(1); version <= 9; version++ {
				req := kmsg.NewPtrOffsetFetchRequest()
				req.Group, req.Topics = "g", []kmsg.OffsetFetchRequestTopic{{Topic: "orders", Partitions: []int32{1, 7}}}
				req.Groups = []kmsg.OffsetFetchRequestGroup{{Group: "g", Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: "orders", Partitions: []int32{1, 7}}}}}
				_, topics := unbatch(overWire(w.OffsetFetch, req, version))
				var got string
				for _, p := range topics[0].Partitions {
					got += fmt.Sprintf("[%d %d %q %d]", p.Offset, p.LeaderEpoch, *p.Metadata, p.ErrorCode)
				}
				epoch := -1
				if commitVersion >= 6 && version >= 5 {
					epoch = 4
				}
				equal(w, fmt.Sprint("version ", version), got, fmt.Sprintf(`[%d %d "note" 0][-1 -1 "" 0]`, commitVersion, epoch))
			}
		}
	})
}

func TestOffsetFetchTellsAllPartitionsFromNone(t *testing.T) {
	story(t, func(w *world) {
		w.tool().commit("ok ok", "orders-1=2", "bills-0=1", "orders-1=3")
		equal(w, "all at version 2", w.fetched(2, false), "bills-0=1 orders-1=3")
		equal(w, "some", w.fetched(7, false, "orders-2", "orders-1", "orders-2"), "orders-2=-1 orders-1=3")

		req := kmsg.NewPtrOffsetFetchRequest()
		req.Groups = []kmsg.OffsetFetchRequestGroup{{Group: "g", Topics: []kmsg.OffsetFetchRequestGroupTopic{}}, {Group: "other"}, {Group: "g"}}
		var got string
		for _, g := range overWire(w.OffsetFetch, req, 8).Groups {
			got += fmt.Sprintf("[%s %d %d]", g.Group, len(g.Topics), g.ErrorCode)
		}
		equal(w, "a batch of groups", got, "[g 0 0][other 0 0][g 2 0]")

		w.Resigned(0)
		equal(w, "version 1", w.fetched(1, false, "orders-1"), "orders-1=NOT_COORDINATOR")
		equal(w, "version 2", w.fetched(2, false, "orders-1"), "NOT_COORDINATOR")
		w.expectOffsets("NOT_COORDINATOR")
	})
}

func TestOffsetCommitRefusals(t *testing.T) {
	story(t, func(w *world) {
		former := w.consumer("former")
		former.generation = 3
		former.commit("ILLEGAL_GENERATION", "orders-0=1")
		w.tool().commit("UNKNOWN_TOPIC_OR_PARTITION ok UNKNOWN_TOPIC_OR_PARTITION", "orders-3=1", "orders-0=1", "missing-0=1")
		former.commit("UNKNOWN_MEMBER_ID", "orders-0=2")

		req := w.tool().commitRequest("bills-0=1", "bills-1=1")
		req.Topics[0].Partitions[0].Metadata = new(strings.Repeat("x", 4097))
		req.Topics[1].Partitions[0].Metadata = new(strings.Repeat("ü", 4096))
		equal(w, "long metadata", w.sendCommit(req, 9), "OFFSET_METADATA_TOO_LARGE ok")

		for cause, want := range map[error]string{
			kerr.MessageTooLarge:   "INVALID_COMMIT_OFFSET_SIZE",
			kerr.NotEnoughReplicas: "COORDINATOR_NOT_AVAILABLE",
			kerr.KafkaStorageError: "NOT_COORDINATOR",
		} {
			w.log.Fail(memlog.Faults{Append: cause})
			w.tool().commit(want, "orders-0=9")
		}
		w.log.Fail(memlog.Faults{})

		w.form(w.consumer("a"))
		w.tool().commit("UNKNOWN_MEMBER_ID", "orders-0=9")
		w.expectDurable("bills-1=1 orders-0=1")
	})
}

func TestACommitShowsOnlyOnceItIsReplicated(t *testing.T) {
	story(t, func(w *world) {
		w.tool().commit("ok", "orders-0=1")
		w.log.Stall()
		w.tool().commit("REQUEST_TIMED_OUT REQUEST_TIMED_OUT", "orders-0=2", "orders-1=2")
		w.tool().commit("REQUEST_TIMED_OUT", "orders-0=3")
		w.expectOffsets("orders-0=1")
		equal(w, "stable offsets", w.fetched(9, true, "orders-0", "orders-2"), "orders-0=UNSTABLE_OFFSET_COMMIT orders-2=-1")
		w.log.Resume()
		w.expectDurable("orders-0=3 orders-1=2")

		w.log.Stall()
		w.tool().commit("REQUEST_TIMED_OUT", "orders-0=4")
		w.log.LoseUncommitted(home)
		w.failOver()
		w.expectOffsets("orders-0=3 orders-1=2")
	})
}

func TestTransactionalOffsetsCountWhenTheirMarkerCommits(t *testing.T) {
	story(t, func(w *world) {
		w.tool().commit("ok", "orders-0=1")
		w.stage(0, "orders-0=5")
		w.stage(8, "orders-1=5")
		w.expectDurable("orders-0=1")
		equal(w, "stable offsets", w.fetched(9, true), "orders-0=UNSTABLE_OFFSET_COMMIT")

		w.end(8, false)
		w.log.Stall()
		marker := begin(w, func() error { return w.mark(0, true) })
		marker.expectParked()
		w.expectOffsets("orders-0=1")
		equal(w, "stable offsets", w.fetched(9, true), "orders-0=UNSTABLE_OFFSET_COMMIT")
		w.log.Resume()
		equal(w, "the marker's error", marker.now(), nil)
		equal(w, "stable offsets", w.fetched(9, true, "orders-0", "orders-1"), "orders-0=5 orders-1=-1")
		w.expectDurable("orders-0=5")
	})
}

func TestTheLaterRecordWinsWhicheverTransactionEndsFirst(t *testing.T) {
	story(t, func(w *world) {
		w.stage(1, "orders-0=10")
		w.stage(2, "orders-0=20")
		w.stage(1, "orders-1=10")
		w.tool().commit("ok", "orders-1=30")
		w.end(2, true)
		w.end(1, true)
		w.expectDurable("orders-0=20 orders-1=30")
	})
}

func TestTransactionalCommitsAreFencedByGeneration(t *testing.T) {
	story(t, func(w *world) {
		a := w.consumer("a")
		w.gather(a)
		w.expect(a.sendTransactional(1, 4, "orders-0=1"), "ok")
		zombie := *a
		zombie.generation--
		w.expect(zombie.sendTransactional(1, 3, "orders-0=2"), "ILLEGAL_GENERATION")
		zombie.id = "gone"
		w.expect(zombie.sendTransactional(1, 3, "orders-0=2"), "UNKNOWN_MEMBER_ID")
		for version := range int16(3) { // these name no member
			w.expect(zombie.sendTransactional(1, version, "orders-1=3"), "ok")
		}
		w.expect(a.sendTransactional(1, 4, "missing-0=1"), "UNKNOWN_TOPIC_OR_PARTITION")
		w.expect(a.sendTransactional(-1, 4, "orders-0=2"), "INVALID_PRODUCER_ID_MAPPING")
		w.end(1, true)
		w.expectOffsets("orders-0=1 orders-1=3")
	})
}

func TestATransactionIsVerifiedOnceBeforeItsFirstWrite(t *testing.T) {
	story(t, func(w *world) {
		for _, c := range []struct {
			verdict *kerr.Error
			version int16
			want    string
		}{
			{kerr.TransactionAbortable, 4, "TRANSACTION_ABORTABLE"},
			{kerr.TransactionAbortable, 3, "INVALID_TXN_STATE"},
			{kerr.ProducerFenced, 4, "INVALID_PRODUCER_EPOCH"},
			{kerr.NetworkException, 2, "COORDINATOR_LOAD_IN_PROGRESS"},
			{kerr.NetworkException, 1, "COORDINATOR_NOT_AVAILABLE"},
			{kerr.NotEnoughReplicas, 4, "COORDINATOR_NOT_AVAILABLE"},
			{kerr.UnknownTopicOrPartition, 4, "COORDINATOR_NOT_AVAILABLE"},
		} {
			w.verify = func() error { return apierr.New(c.verdict, "no") }
			w.expect(w.tool().sendTransactional(1, c.version, "orders-0=1"), c.want)
		}
		equal(w, "batches written", len(w.log.Batches(home)), 0)

		questions := 0
		w.verify = func() error { questions++; return nil }
		w.stage(1, "orders-0=1")
		w.failOver()
		w.stage(1, "orders-1=1")
		equal(w, "questions in one transaction", questions, 1)
		w.end(1, true)
		w.stage(1, "orders-0=2")
		equal(w, "questions in two", questions, 2)
	})
	story(t, func(w *world) {
		w.verify = func() error { return kerr.InvalidTxnState }
		w.stage(1, "orders-0=1")
	}, "transaction.partition.verification.enable=false")
}

func TestAMarkerDuringVerificationLeavesNoHangingTransaction(t *testing.T) {
	story(t, func(w *world) {
		w.verify = func() error { return w.mark(1, false) }
		w.expect(w.tool().sendTransactional(1, 4, "orders-0=1"), "INVALID_TXN_STATE")
		equal(w, "stable offsets", w.fetched(9, true, "orders-0"), "orders-0=-1")
		w.stage(2, "orders-0=1") // another producer's marker means nothing to it
	})
}

func TestMarkersFailWithCodesThatTheirSenderRetries(t *testing.T) {
	story(t, func(w *world) {
		w.stage(1, "orders-0=1")
		for _, cause := range []*kerr.Error{kerr.NotEnoughReplicas, kerr.TransactionCoordinatorFenced, kerr.InvalidProducerEpoch} {
			w.log.Fail(memlog.Faults{Append: cause})
			w.expect(apierr.Code(w.mark(1, true)), cause.Message)
		}
		w.expectOffsets("")
		w.Resigned(0)
		equal(w, "the code", apierr.Code(w.mark(1, true)), kerr.NotLeaderForPartition.Code)
	})
}

// v0Offsets holds the offsets of one group.
type v0Offsets struct {
	stored map[topic.Partition]int64
	down   bool
}

func (v *v0Offsets) Commit(_ context.Context, _ string, tp topic.Partition, offset int64) *kerr.Error {
	v.stored[tp] = offset
	return nil
}

func (v *v0Offsets) Fetch(ctx context.Context, _ string, tp topic.Partition) (int64, *kerr.Error) {
	if v.down {
		<-ctx.Done()
		return 0, kerr.CoordinatorNotAvailable
	}
	if offset, ok := v.stored[tp]; ok {
		return offset, nil
	}
	return 0, kerr.UnknownTopicOrPartition
}

func TestVersion0KeepsOffsetsOutsideTheLog(t *testing.T) {
	story(t, func(w *world) {
		w.v0.stored = map[topic.Partition]int64{}
		w.Resigned(0) // any broker serves it

		equal(w, "committing", w.sendCommit(w.tool().commitRequest("orders-0=42", "missing-0=1"), 0), "ok UNKNOWN_TOPIC_OR_PARTITION")
		equal(w, "fetching", w.fetched(0, false, "orders-0", "orders-1"), "orders-0=42 orders-1=UNKNOWN_TOPIC_OR_PARTITION")
		equal(w, "batches written", len(w.log.Batches(home)), 0)

		began := time.Now()
		w.v0.down = true
		equal(w, "in an outage", w.fetched(0, false, "orders-0"), "orders-0=COORDINATOR_NOT_AVAILABLE")
		equal(w, "the wait", time.Since(began), 5*time.Second)
	})
}
