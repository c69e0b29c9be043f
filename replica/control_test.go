package replica

import (
	"errors"
	"io/fs"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/logstore"
)

func TestLeaderAndISRIsFencedByEveryEpoch(t *testing.T) {
	story(t, 2, func(c *cluster) {
		stale, b := c.announcement(2, 1), c.brokers[1]
		current := c.announcement(1, 2)
		current.ControllerEpoch = 5
		c.announce(current, 1, 2)

		next := c.announcement(2, 1)
		c.wantCode(b.LeaderAndISR(next).ErrorCode, kerr.StaleControllerEpoch)
		next.ControllerEpoch, next.BrokerEpoch = 5, b.epoch-1 // KIP-380
		c.wantCode(b.LeaderAndISR(next).ErrorCode, kerr.StaleBrokerEpoch)
		stale.ControllerEpoch = 5
		for _, req := range []*kmsg.LeaderAndISRRequest{stale, current} {
			c.wantCode(b.LeaderAndISR(req).Topics[0].Partitions[0].ErrorCode, kerr.StaleControllerEpoch)
		}
		b.commit("still-leading")
	})
}

func TestLeaderAndISRRefusesWhatItCannotHost(t *testing.T) {
	story(t, 1, func(c *cluster) {
		b := c.brokers[1]
		for refusal, spoil := range map[*kerr.Error]func(*kmsg.LeaderAndISRRequestTopicState){
			kerr.InvalidTopicException:   func(t *kmsg.LeaderAndISRRequestTopicState) { t.Topic = "../outside" },
			kerr.UnknownTopicOrPartition: func(t *kmsg.LeaderAndISRRequestTopicState) { t.PartitionStates[0].Replicas = []int32{9} },
		} {
			req := c.announcement(1)
			spoil(&req.TopicStates[0])
			c.wantCode(b.LeaderAndISR(req).Topics[0].Partitions[0].ErrorCode, refusal)
		}
		want(c, "logs", len(b.store.Logs()), 0)
	})
}

func TestTheFirstVersionOfLeaderAndISRWorks(t *testing.T) {
	story(t, 2, func(c *cluster) {
		req := c.announcement(1, 2)
		req.Version, req.PartitionStates, req.TopicStates = 0, req.TopicStates[0].PartitionStates, nil
		req.PartitionStates[0].Topic = orders.Topic
		for _, b := range c.brokers {
			answer := b.LeaderAndISR(req).Partitions[0]
			want(c, "the answer", answer.Topic, orders.Topic)
			c.must(kerr.ErrorForCode(answer.ErrorCode))
		}
		c.brokers[1].commit("a")
		want(c, "the version of Fetch for a topic with no id", c.fetches[0].Version, fetchByID-1)
	})
}

func TestAnotherTopicOfTheSameNameIsRefusedAndTheDataKept(t *testing.T) {
	story(t, 1, func(c *cluster) {
		b := c.elect(1)
		b.commit("precious")
		req := c.announcement(1)
		req.TopicStates[0].TopicID = logstore.TopicID{2}
		c.wantCode(b.LeaderAndISR(req).Topics[0].Partitions[0].ErrorCode, kerr.InconsistentTopicID)
		b.commit("more")
		want(c, "what the replica still serves", c.words(b.fetch(ask(0)).RecordBatches), "precious@0 more@0")

		c.must(b.Obey(1, b.epoch, func() { c.successor.Store(&logstore.TopicID{2}) }))
		_, err := b.Append(orders, batch(record.BuilderOptions{}, "stray"), AppendOptions{})
		c.wantError(err, kerr.NotLeaderForPartition)
		c.wantLogs("precious@0 more@0", 1)
	})
}

func stopReplica(b *broker, leaderEpoch int32, deleteLog bool) int16 {
	req := kmsg.NewPtrStopReplicaRequest()
	req.Version, req.ControllerEpoch = 4, 1
	req.Topics = []kmsg.StopReplicaRequestTopic{{
		Topic:           orders.Topic,
		PartitionStates: []kmsg.StopReplicaRequestTopicPartitionState{{LeaderEpoch: leaderEpoch, Delete: deleteLog}},
	}}
	return b.StopReplica(req).Partitions[0].ErrorCode
}

func TestAConfirmedDeletionSurvivesAPowerCut(t *testing.T) {
	story(t, 1, func(c *cluster) {
		b := c.elect(1)
		b.commit("a")
		settle()
		dir := b.store.Dirs()[0].Path
		c.must(b.disk.SyncDir(dir))
		// No sync in the background can then come before the answer.
		b.disk.Intercept(func(op memfs.Op) error {
			if op.Kind == memfs.SyncDir && op.Path == dir {
				time.Sleep(time.Millisecond)
			}
			return nil
		})
		want(c, "the error", stopReplica(b, anyEpoch, true), 0)
		_, err := b.disk.Crash(memfs.LoseAll, 0).Stat(dir + "/" + orders.String())
		want(c, "the directory is gone", errors.Is(err, fs.ErrNotExist), true)
		b.disk.Intercept(nil)
		settle()
	})
}

func TestStopReplicaStopsFetchingAndDeletesOnlyIfAsked(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.elect(1, 2)
		leader, follower := c.elect(1, 2), c.brokers[2]
		leader.commit("a")
		c.wantCode(stopReplica(follower, 0, true), kerr.FencedLeaderEpoch)

		want(c, "the error", stopReplica(follower, 1, false), 0)
		parked := leader.write("b")
		settle()
		c.wantLogs("a@1", 2)
		want(c, "ends of connections", c.net.OpenConns(), 0)

		const topicBeingDeleted = -2
		for _, b := range c.brokers {
			want(c, "the error", stopReplica(b, topicBeingDeleted, true), 0)
			want(c, "logs", len(b.store.Logs()), 0)
		}
		c.wantError(parked.Wait(c.t.Context()), kerr.NotLeaderForPartition)

		c.leaderEpoch = -1 // the topic is made again
		c.elect(2, 1).commit("fresh")
		c.wantLogs("fresh@0", 1, 2)
	})
}

func TestABrokerThatIsShuttingDownDoesNotRejoin(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.elect(1, 2).BeginControlledShutdown()
		c.elect(2).commit("a")
		settle()
		c.wantISR(2)
	})
}

func TestAReplicaThatFindsNoRoomIsCreatedOnceThereIs(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.brokers[2].disk.Intercept(func(op memfs.Op) error {
			if op.Kind.Mutates() {
				return syscall.ENOSPC
			}
			return nil
		})
		c.elect(1).commit("a")
		settle()
		c.wantISR(1)

		c.brokers[2].disk.Intercept(nil)
		pass(maxLag)
		c.wantISR(1, 2)
		c.wantLogs("a@0", 2)
	})
}
