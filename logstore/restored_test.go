package logstore

import (
	"path"
	"testing"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
)

// restore leaves a partition with nothing but segments' batches, as from a backup.
func (fx *fixture) restore(offsets ...int64) func() {
	return func() {
		fx.remove(ordersDir)()
		for _, offset := range offsets {
			fx.write(path.Join(ordersDir, logfile.SegmentName(offset, logfile.Log)), at(offset, 0, plain("k=v")))
		}
	}
}

func TestNoGapIsALossAfterACleanShutdown(t *testing.T) {
	for _, compact := range []bool{true, false} {
		t.Run(map[bool]string{true: "compact", false: "delete"}[compact], func(t *testing.T) {
			simulate(t, func(c *config.Topic) { c.Compact = compact }, func(fx *fixture, _ *Log) {
				fx.fill(fx.log(orders), 1) // The recovery point is then not zero.
				fx.restart(fx.restore(0, 50, 90))
				want := []string{"0:k=v", "50:k=v", "90:k=v"}
				fx.equal("records", fx.records(fx.log(orders), ToAckable), want)
				fx.crash(memfs.LoseNothing)
				fx.equal("after a kill", fx.records(fx.log(orders), ToAckable), want)
			})
		})
	}
}

func TestALogRestoredIntoAKilledBrokerMayBeginAnywhere(t *testing.T) {
	simulate(t, nil, func(fx *fixture, _ *Log) {
		fx.crash(memfs.LoseNothing, fx.restore(70, 71))
		fx.equal("records", fx.records(fx.log(orders), ToAckable), []string{"70:k=v", "71:k=v"})
	})
}
