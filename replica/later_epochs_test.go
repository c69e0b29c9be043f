package replica

import (
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/kafka/record"
)

// The metadata has been restored from a backup, so leader epoch 2 is given out again.
func TestAFollowerWhoseEpochsAreAheadOfTheLeadersConverges(t *testing.T) {
	at := func(offset int64, epoch int32, value string) []byte {
		builder := record.NewBuilder(record.BuilderOptions{})
		builder.Add(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli(), nil, []byte(value)) // when the fake clock starts
		return placed(builder.Finish(), offset, epoch)
	}
	a, b, old2, old7 := at(0, 0, "a"), at(1, 1, "b"), at(2, 2, "c"), at(3, 7, "d")
	for name, test := range map[string]struct {
		leader, follower [][]byte
		want             string
		lost             int64
	}{
		"the leader lacks them":           {[][]byte{a}, [][]byte{a, b, old2, old7}, "a@0 new@2", 3},
		"it has others at their offsets":  {[][]byte{a, b, at(2, 2, "x"), at(3, 2, "y")}, [][]byte{a, b, old2, old7}, "a@0 b@1 x@2 y@2 new@2", 2},
		"it has reused an earlier number": {[][]byte{a, at(1, 1, "x"), at(2, 1, "y")}, [][]byte{a, b, old2, old7}, "a@0 x@1 y@1 new@2", 3},
		"it has them too":                 {[][]byte{a, b, old2, old7}, [][]byte{a, b, old2, old7}, "a@0 b@1 c@2 d@7 new@2", 0},
		"only the leader has them":        {[][]byte{a, b, old2, old7}, [][]byte{a}, "a@0 b@1 c@2 d@7 new@2", 0},
	} {
		t.Run(name, func(t *testing.T) {
			runCluster(t, 2, func(c *cluster) {
				c.seed(1, 4, test.leader...)
				c.seed(2, 4, test.follower...)
				leader := c.elect(1)
				waitOutBackoffs()
				c.wantISR(1, 2)
				leader.commit("new")
				c.wantLogs(test.want, 1, 2)
				want(c, "committed records set aside", c.brokers[2].store.Stats().LostRecords, test.lost)
			}, oneBatchPerFetch)
		})
	}
}
