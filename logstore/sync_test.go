package logstore

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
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

func TestBatchesThatAreInFlightTogetherShareOneSync(t *testing.T) {
	const spacing, syncTime = 100 * time.Microsecond, 2 * time.Millisecond
	simulate(t, func(*config.Topic) {}, func(fx *fixture, l *Log) {
		var syncs atomic.Int32
		fx.mem().Intercept(func(op memfs.Op) error {
			if op.Kind == memfs.Sync && strings.HasSuffix(op.Path, ".log") {
				syncs.Add(1)
				time.Sleep(syncTime)
			}
			return nil
		})
		defer fx.mem().Intercept(nil)
		// produce returns the syncs that its batches took, and how long the last one waited.
		produce := func(batches int) (int32, time.Duration) {
			syncs.Store(0)
			for range batches {
				time.Sleep(spacing)
				fx.fill(l, 1)
				l.CountWaiting()
				l.RequestSync(l.Offsets().End)
			}
			began := time.Now()
			for l.Synced() < l.Offsets().End {
				advance(spacing)
			}
			return syncs.Load(), time.Since(began)
		}
		expect := func(what string, batches int, wantSyncs int32, wantWait time.Duration) {
			gotSyncs, gotWait := produce(batches)
			fx.equal("the syncs of "+what, gotSyncs, wantSyncs)
			fx.equal("the wait of "+what, gotWait, wantWait)
		}
		expect("a lone batch", 1, 1, syncTime)
		expect("the next", 1, 1, syncTime)
		for range 3 {
			produce(5)
		}
		expect("five batches", 5, 1, syncTime)
		expect("the first lone batch after them", 1, 1, 2*syncTime)
		expect("the next", 1, 1, syncTime)
	})
}
