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
	runScenario(t, func(f *fixture) {
		for commitVersion := int16(1); commitVersion <= 9; commitVersion++ {
			commit := f.tool().commitRequest("orders-1=0")
			sent := &commit.Topics[0].Partitions[0]
			sent.Offset, sent.LeaderEpoch, sent.Metadata = int64(commitVersion), 4, new("note")
			equal(f, "the commit", f.sendCommit(commit, commitVersion), "ok")
			f.failOver()

			for version := int16(1); version <= 9; version++ {
				req := kmsg.NewPtrOffsetFetchRequest()
				req.Group, req.Topics = "g", []kmsg.OffsetFetchRequestTopic{{Topic: "orders", Partitions: []int32{1, 7}}}
				req.Groups = []kmsg.OffsetFetchRequestGroup{{Group: "g", Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: "orders", Partitions: []int32{1, 7}}}}}
				_, topics := unbatch(overWire(f.OffsetFetch, req, version))
				var got string
				for _, p := range topics[0].Partitions {
					got += fmt.Sprintf("[%d %d %q %d]", p.Offset, p.LeaderEpoch, *p.Metadata, p.ErrorCode)
				}
				epoch := -1
				if commitVersion >= 6 && version >= 5 {
					epoch = 4
				}
				equal(f, fmt.Sprint("version ", version), got, fmt.Sprintf(`[%d %d "note" 0][-1 -1 "" 0]`, commitVersion, epoch))
			}
		}
	})
}

func TestOffsetFetchTellsAllPartitionsFromNone(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.tool().commit("ok ok", "orders-1=2", "bills-0=1", "orders-1=3")
		equal(f, "all at version 2", f.fetched(2, false), "bills-0=1 orders-1=3")
		equal(f, "some", f.fetched(7, false, "orders-2", "orders-1", "orders-2"), "orders-2=-1 orders-1=3")

		req := kmsg.NewPtrOffsetFetchRequest()
		req.Groups = []kmsg.OffsetFetchRequestGroup{{Group: "g", Topics: []kmsg.OffsetFetchRequestGroupTopic{}}, {Group: "other"}, {Group: "g"}}
		var got string
		for _, g := range overWire(f.OffsetFetch, req, 8).Groups {
			got += fmt.Sprintf("[%s %d %d]", g.Group, len(g.Topics), g.ErrorCode)
		}
		equal(f, "a batch of groups", got, "[g 0 0][other 0 0][g 2 0]")

		f.Resigned(0)
		equal(f, "version 1", f.fetched(1, false, "orders-1"), "orders-1=NOT_COORDINATOR")
		equal(f, "version 2", f.fetched(2, false, "orders-1"), "NOT_COORDINATOR")
		f.expectOffsets("NOT_COORDINATOR")
	})
}

func TestOffsetCommitErrors(t *testing.T) {
	runScenario(t, func(f *fixture) {
		former := f.consumer("former")
		former.generation = 3
		former.commit("ILLEGAL_GENERATION", "orders-0=1")
		f.tool().commit("UNKNOWN_TOPIC_OR_PARTITION ok UNKNOWN_TOPIC_OR_PARTITION", "orders-3=1", "orders-0=1", "missing-0=1")
		former.commit("UNKNOWN_MEMBER_ID", "orders-0=2")

		req := f.tool().commitRequest("bills-0=1", "bills-1=1")
		req.Topics[0].Partitions[0].Metadata = new(strings.Repeat("x", 4097))
		req.Topics[1].Partitions[0].Metadata = new(strings.Repeat("ü", 4096))
		equal(f, "long metadata", f.sendCommit(req, 9), "OFFSET_METADATA_TOO_LARGE ok")

		for cause, want := range map[error]string{
			kerr.MessageTooLarge:   "INVALID_COMMIT_OFFSET_SIZE",
			kerr.NotEnoughReplicas: "COORDINATOR_NOT_AVAILABLE",
			kerr.KafkaStorageError: "NOT_COORDINATOR",
		} {
			f.log.Fail(memlog.Faults{Append: cause})
			f.tool().commit(want, "orders-0=9")
		}
		f.log.Fail(memlog.Faults{})

		f.formStableGroup(f.consumer("a"))
		f.tool().commit("UNKNOWN_MEMBER_ID", "orders-0=9")
		f.expectDurable("bills-1=1 orders-0=1")
	})
}

func TestACommitShowsOnlyOnceItIsReplicated(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.tool().commit("ok", "orders-0=1")
		f.log.Stall()
		f.tool().commit("REQUEST_TIMED_OUT REQUEST_TIMED_OUT", "orders-0=2", "orders-1=2")
		f.tool().commit("REQUEST_TIMED_OUT", "orders-0=3")
		f.expectOffsets("orders-0=1")
		equal(f, "stable offsets", f.fetched(9, true, "orders-0", "orders-2"), "orders-0=UNSTABLE_OFFSET_COMMIT orders-2=-1")
		f.log.Resume()
		f.expectDurable("orders-0=3 orders-1=2")

		f.log.Stall()
		f.tool().commit("REQUEST_TIMED_OUT", "orders-0=4")
		f.log.LoseUncommitted(offsetsPartition)
		f.failOver()
		f.expectOffsets("orders-0=3 orders-1=2")
	})
}

func TestTransactionalOffsetsCountWhenTheirMarkerCommits(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.tool().commit("ok", "orders-0=1")
		f.commitPending(0, "orders-0=5")
		f.commitPending(8, "orders-1=5")
		f.expectDurable("orders-0=1")
		equal(f, "stable offsets", f.fetched(9, true), "orders-0=UNSTABLE_OFFSET_COMMIT")

		f.endTransaction(8, false)
		f.log.Stall()
		marker := begin(f, func() error { return f.writeMarker(0, true) })
		marker.expectParked()
		f.expectOffsets("orders-0=1")
		equal(f, "stable offsets", f.fetched(9, true), "orders-0=UNSTABLE_OFFSET_COMMIT")
		f.log.Resume()
		equal(f, "the marker's error", marker.now(), nil)
		equal(f, "stable offsets", f.fetched(9, true, "orders-0", "orders-1"), "orders-0=5 orders-1=-1")
		f.expectDurable("orders-0=5")
	})
}

func TestTheLaterRecordWinsWhicheverTransactionEndsFirst(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.commitPending(1, "orders-0=10")
		f.commitPending(2, "orders-0=20")
		f.commitPending(1, "orders-1=10")
		f.tool().commit("ok", "orders-1=30")
		f.endTransaction(2, true)
		f.endTransaction(1, true)
		f.expectDurable("orders-0=20 orders-1=30")
	})
}

func TestTransactionalCommitsAreFencedByGeneration(t *testing.T) {
	runScenario(t, func(f *fixture) {
		a := f.consumer("a")
		f.joinAll(a)
		f.expect(a.sendTransactional(1, 4, "orders-0=1"), "ok")
		zombie := *a
		zombie.generation--
		f.expect(zombie.sendTransactional(1, 3, "orders-0=2"), "ILLEGAL_GENERATION")
		zombie.id = "gone"
		f.expect(zombie.sendTransactional(1, 3, "orders-0=2"), "UNKNOWN_MEMBER_ID")
		for version := range int16(3) { // these name no member
			f.expect(zombie.sendTransactional(1, version, "orders-1=3"), "ok")
		}
		f.expect(a.sendTransactional(1, 4, "missing-0=1"), "UNKNOWN_TOPIC_OR_PARTITION")
		f.expect(a.sendTransactional(-1, 4, "orders-0=2"), "INVALID_PRODUCER_ID_MAPPING")
		f.endTransaction(1, true)
		f.expectOffsets("orders-0=1 orders-1=3")
	})
}

func TestATransactionIsVerifiedOnceBeforeItsFirstWrite(t *testing.T) {
	runScenario(t, func(f *fixture) {
		for _, c := range []struct {
			verifyErr *kerr.Error
			version   int16
			want      string
		}{
			{kerr.TransactionAbortable, 4, "TRANSACTION_ABORTABLE"},
			{kerr.TransactionAbortable, 3, "INVALID_TXN_STATE"},
			{kerr.ProducerFenced, 4, "INVALID_PRODUCER_EPOCH"},
			{kerr.NetworkException, 2, "COORDINATOR_LOAD_IN_PROGRESS"},
			{kerr.NetworkException, 1, "COORDINATOR_NOT_AVAILABLE"},
			{kerr.NotEnoughReplicas, 4, "COORDINATOR_NOT_AVAILABLE"},
			{kerr.UnknownTopicOrPartition, 4, "COORDINATOR_NOT_AVAILABLE"},
		} {
			f.verify = func() error { return apierr.New(c.verifyErr, "no") }
			f.expect(f.tool().sendTransactional(1, c.version, "orders-0=1"), c.want)
		}
		equal(f, "batches written", len(f.log.Batches(offsetsPartition)), 0)

		verifications := 0
		f.verify = func() error { verifications++; return nil }
		f.commitPending(1, "orders-0=1")
		f.failOver()
		f.commitPending(1, "orders-1=1")
		equal(f, "verifications in one transaction", verifications, 1)
		f.endTransaction(1, true)
		f.commitPending(1, "orders-0=2")
		equal(f, "verifications in two", verifications, 2)
	})
	runScenario(t, func(f *fixture) {
		f.verify = func() error { return kerr.InvalidTxnState }
		f.commitPending(1, "orders-0=1")
	}, "transaction.partition.verification.enable=false")
}

func TestAMarkerDuringVerificationLeavesNoHangingTransaction(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.verify = func() error { return f.writeMarker(1, false) }
		f.expect(f.tool().sendTransactional(1, 4, "orders-0=1"), "INVALID_TXN_STATE")
		equal(f, "stable offsets", f.fetched(9, true, "orders-0"), "orders-0=-1")
		f.commitPending(2, "orders-0=1") // another producer's marker means nothing to it
	})
}

func TestMarkersFailWithCodesThatTheirSenderRetries(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.commitPending(1, "orders-0=1")
		for _, cause := range []*kerr.Error{kerr.NotEnoughReplicas, kerr.TransactionCoordinatorFenced, kerr.InvalidProducerEpoch} {
			f.log.Fail(memlog.Faults{Append: cause})
			f.expect(apierr.Code(f.writeMarker(1, true)), cause.Message)
		}
		f.expectOffsets("")
		f.Resigned(0)
		equal(f, "the code", apierr.Code(f.writeMarker(1, true)), kerr.NotLeaderForPartition.Code)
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
	runScenario(t, func(f *fixture) {
		f.v0.stored = map[topic.Partition]int64{}
		f.Resigned(0) // any broker serves it

		equal(f, "committing", f.sendCommit(f.tool().commitRequest("orders-0=42", "missing-0=1"), 0), "ok UNKNOWN_TOPIC_OR_PARTITION")
		equal(f, "fetching", f.fetched(0, false, "orders-0", "orders-1"), "orders-0=42 orders-1=UNKNOWN_TOPIC_OR_PARTITION")
		equal(f, "batches written", len(f.log.Batches(offsetsPartition)), 0)

		began := time.Now()
		f.v0.down = true
		equal(f, "in an outage", f.fetched(0, false, "orders-0"), "orders-0=COORDINATOR_NOT_AVAILABLE")
		equal(f, "the wait", time.Since(began), 5*time.Second)
	})
}
