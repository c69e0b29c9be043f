package group

import (
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/coordinator/memlog"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

var oldID, newID = topic.ID{1}, topic.ID{2}

// setTopic puts a topic of one partition in the metadata, and announces no deletion.
func (f *fixture) setTopic(name string, id topic.ID, leaderEpoch int32) {
	f.metadata.Apply(metadata.Update{Topics: []metadata.Topic{{Name: name, ID: id, Partitions: []*metadata.Partition{{LeaderEpoch: leaderEpoch}}}}})
}

func (f *fixture) setOrders(id topic.ID) { f.setTopic("orders", id, 0) }

func TestOffsetsDoNotApplyToATopicThatIsCreatedAgain(t *testing.T) {
	for name, commit := range map[string]func(*fixture){
		"committed": func(f *fixture) { f.tool().commit("ok", "orders-0=500") },
		"with its own retention": func(f *fixture) {
			req := f.tool().commitRequest("orders-0=500")
			req.RetentionTimeMillis = retention.Milliseconds()
			equal(f, "the commit", f.sendCommit(req, 2), "ok")
		},
		"in a transaction that ends after the deletion": func(f *fixture) { f.commitPending(1, "orders-0=500") },
	} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, func(f *fixture) {
				f.setOrders(oldID)
				commit(f)
				f.setOrders(newID)
				f.endTransaction(1, true)
				f.expectDurable("")
				equal(f, "by name", f.fetched(1, false, "orders-0"), "orders-0=-1")
				f.tool().commit("ok", "orders-0=7")
				f.expectDurable("orders-0=7")
			})
		})
	}
}

func TestOffsetsOutliveMetadataThatLacksTheirTopic(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.setOrders(oldID)
		f.tool().commit("ok", "orders-0=500")
		orders, _ := f.metadata.Snapshot().Topic("orders")
		f.metadata.Remove([]*metadata.Topic{orders})
		f.expectDurable("")
		f.setOrders(oldID)
		f.expectDurable("orders-0=500")
	})
}

func TestALateDeletionKeepsTheNewTopicsOffsets(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.setOrders(newID)
		f.tool().commit("ok", "orders-0=7")
		f.PartitionsDeleted([]topic.Partition{{Topic: "orders"}})
		f.expectDurable("orders-0=7")
	})
}

func TestOffsetsWithoutATopicIDGetOne(t *testing.T) {
	t.Run("when they are loaded", func(t *testing.T) {
		runScenario(t, func(f *fixture) {
			f.tool().commit("ok", "orders-0=500")
			f.setOrders(oldID)
			f.failOver()
			f.expectOffsets("orders-0=500")
			equal(f, "batches", len(f.log.Batches(offsetsPartition)), 1)
			f.setOrders(newID)
			f.expectOffsets("")
		})
	})
	t.Run("unless their topic was deleted during the load", func(t *testing.T) {
		runScenario(t, func(f *fixture) {
			f.log.Stall()
			f.tool().commit("REQUEST_TIMED_OUT", "orders-0=500")
			f.failOver()
			f.PartitionsDeleted([]topic.Partition{{Topic: "orders"}})
			f.setOrders(newID)
			f.log.Resume()
			f.expectDurable("")
		})
	})
	t.Run("which a retention check stores", func(t *testing.T) {
		runScenario(t, func(f *fixture) {
			f.tool().commit("ok ok", "orders-0=500", "orders-1=500")
			f.commitPending(1, "orders-1=501")
			f.setOrders(oldID)
			f.log.Fail(memlog.Faults{Append: kerr.NotEnoughReplicas})
			f.advanceClock(check)
			f.log.Fail(memlog.Faults{})
			f.advanceClock(check)
			f.endTransaction(1, true)
			f.expectDurable("orders-0=500 orders-1=501")
			f.advanceClock(check)
			f.setOrders(newID)
			f.expectDurable("")
		}, shortRetention...)
	})
}

func TestANewCoordinatorWaitsForCurrentTopicIDs(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.setTopic(topic.ConsumerOffsets, topic.ID{3}, f.epoch)
		f.setOrders(oldID)
		f.tool().commit("ok", "orders-0=500")
		f.failOver()
		f.expectOffsets("COORDINATOR_LOAD_IN_PROGRESS")

		racing := begin(f, func() string { return f.sendCommit(f.tool().commitRequest("orders-0=501"), 9) })
		f.setOrders(newID)
		f.setTopic(topic.ConsumerOffsets, topic.ID{3}, f.epoch)
		synctest.Wait()
		equal(f, "a commit from before the change", racing.now(), "UNKNOWN_TOPIC_OR_PARTITION")
		f.expectOffsets("")
	})
}
