package server

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/applier"
	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

func TestACoordinatorDoesNotWaitToBeToldOfADeletion(t *testing.T) {
	runLate(t, "from the controller", func(f *lateFixture) {
		// The controller knows nothing of this topic, so it announces nothing.
		snapshot := f.server.metadata.Snapshot()
		f.server.applier.Apply(applier.Change{Snapshot: &metadata.Update{
			ControllerID: snapshot.ControllerID(), Brokers: snapshot.Brokers(),
			Topics: []metadata.Topic{{Name: "deleted", ID: topic.NewID(), Partitions: []*metadata.Partition{{}}}},
		}})
		req := kmsg.NewPtrOffsetCommitRequest()
		req.Version, req.Group = 8, "g"
		req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: "deleted", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 500}}}}
		commit := func() int16 {
			return roundTrip[*kmsg.OffsetCommitResponse](f.rawClient, req).Topics[0].Partitions[0].ErrorCode
		}
		topicsWithOffsets := func() int {
			return len(roundTrip[*kmsg.OffsetFetchResponse](f.rawClient, &kmsg.OffsetFetchRequest{Version: 7, Group: "g"}).Topics)
		}
		wantCode(f.t, commit(), nil)
		equal(f.t, "topics with offsets", topicsWithOffsets(), 1)

		_, err := f.server.member.Session().Multi(f.t.Context(), znode.Create(znode.DeleteTopicPath("deleted"), nil))
		must(f.t, err)
		time.Sleep(time.Second)
		equal(f.t, "topics with offsets", topicsWithOffsets(), 0)
		wantCode(f.t, commit(), kerr.UnknownTopicOrPartition)
	})
}
