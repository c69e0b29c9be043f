package itest

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestOffsetsDoNotApplyToATopicThatWasReplacedWhileTheirCoordinatorWasDown(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 2})
	other, coordinator := c.Brokers[0], c.Brokers[1]
	c.CreateTopic(harness.NewTopic{Name: "__consumer_offsets", Assignment: "1", Configs: []string{"cleanup.policy=compact"}})
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "0"})
	c.CreateTopic(harness.NewTopic{Name: "kept", Assignment: "0"})
	commit := func(offset kadm.Offset) {
		harness.Await(t, "the commit", func() error { return commitAs(&kmsg.HeartbeatRequest{Group: "g", Generation: -1}, coordinator, offset) })
	}
	kept, orders := kadm.Offset{Topic: "kept", At: 3}, kadm.Offset{Topic: "orders", At: 500}
	commit(kept)
	commit(orders)

	coordinator.Stop()
	c.AwaitBrokers()
	harness.Must(t, c.Controller().DeleteTopic("orders"))
	awaitDeleted(c, "orders")
	harness.Must(t, other.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "0"}))
	coordinator.Start()

	admin := kadm.NewClient(c.Client(fastRetries()...))
	awaitOffsets(t, admin, "g", kept)
	orders.At = 7
	commit(orders)
	awaitOffsets(t, admin, "g", kept, orders)
}
