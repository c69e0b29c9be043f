package logstore

import (
	"path"
	"testing"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
)

// restore leaves a partition with nothing but segments' batches, as from a backup.
func (r *fixture) restore(offsets ...int64) func() {
	return func() {
		r.remove(ordersDir)()
		for _, offset := range offsets {
			r.write(path.Join(ordersDir, logfile.SegmentName(offset, logfile.Log)), at(offset, 0, plain("k=v")))
		}
	}
}

func TestNoGapIsALossAfterACleanShutdown(t *testing.T) {
	for _, compact := range []bool{true, false} {
		t.Run(map[bool]string{true: "compact", false: "delete"}[compact], func(t *testing.T) {
			simulate(t, func(c *config.Topic) { c.Compact = compact }, func(r *fixture, _ *Log) {
				r.fill(r.log(orders), 1) // The recovery point is then not zero.
				r.restart(r.restore(0, 50, 90))
				want := []string{"0:k=v", "50:k=v", "90:k=v"}
				r.equal("records", r.records(r.log(orders), ToAckable), want)
				r.crash(memfs.LoseNothing)
				r.equal("after a kill", r.records(r.log(orders), ToAckable), want)
			})
		})
	}
}

func TestALogRestoredIntoAKilledBrokerMayBeginAnywhere(t *testing.T) {
	simulate(t, nil, func(r *fixture, _ *Log) {
		r.crash(memfs.LoseNothing, r.restore(70, 71))
		r.equal("records", r.records(r.log(orders), ToAckable), []string{"70:k=v", "71:k=v"})
	})
}
