package logstore

import (
	"testing"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// On ext4, so many logs share syncs of the volume.
func TestManyLogsOfARealDiskAreSyncedAtOnce(t *testing.T) {
	fx := diskFixture(t).open()
	var logs []*Log
	for i := range int32(40) {
		logs = append(logs, fx.log(topic.Partition{Topic: orders.Topic, Index: i}))
	}
	for end := int64(1); end <= 3; end++ {
		for _, l := range logs {
			fx.fill(l, 1)
		}
		for _, l := range logs {
			l.RequestSync(end)
		}
		for _, l := range logs {
			fx.must(l.Sync(t.Context()))
			fx.equal("the synced offset", l.Synced(), end)
		}
	}
}
