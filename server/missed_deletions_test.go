package server

import (
	"context"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
)

func TestATopicDeletedWhileTheSessionWasLostIsForgotten(t *testing.T) {
	tree := memstore.New()
	s := startBrokerIn(t, Environment{Store: tree}, testOptions(t))
	connect(t, s).createTopic("kept", 1)
	s.metadata.Apply(&kmsg.UpdateMetadataRequest{Version: 8, TopicStates: []kmsg.UpdateMetadataRequestTopicState{
		{Topic: "deleted", PartitionStates: make([]kmsg.UpdateMetadataRequestTopicPartition, 1)},
	}})
	tree.Expire(s.member.Session().ID())

	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	must(t, s.metadata.Await(ctx, func(view *metadata.Snapshot) bool { return len(view.Topics()) == 1 }))
	equal(t, "the topic left", s.metadata.Snapshot().Topics()[0].Name, "kept")
}
