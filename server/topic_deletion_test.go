package server

import (
	"context"
	"testing"

	"github.com/klamm-mq/klamm/internal/cluster/applier"
	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
)

func TestATopicDeletedWhileTheSessionWasLostIsForgotten(t *testing.T) {
	tree := memstore.New()
	s := startBrokerIn(t, Environment{Store: tree}, testOptions(t))
	connect(t, s).createTopic("kept", 1)
	snapshot := s.metadata.Snapshot()
	s.applier.Apply(applier.Change{Snapshot: &metadata.Update{
		ControllerID: snapshot.ControllerID(), Brokers: snapshot.Brokers(), Topics: []metadata.Topic{{Name: "deleted", Partitions: []*metadata.Partition{{}}}},
	}})
	tree.Expire(s.member.Session().ID())

	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	must(t, s.metadata.Await(ctx, func(view *metadata.Snapshot) bool { return len(view.Topics()) == 1 }))
	equal(t, "the topic left", s.metadata.Snapshot().Topics()[0].Name, "kept")
}
