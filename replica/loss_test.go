package replica

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/kafka/loginfo"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
)

func TestWhichLogsMayLead(t *testing.T) {
	three, one := []int32{1, 2, 3}, []int32{1}
	var (
		powerCut = loginfo.Info{Loss: loginfo.Unflushed}
		cut      = loginfo.Info{Loss: loginfo.Flushed, FormerEnd: 10}
		missing  = loginfo.Info{Loss: loginfo.Missing, FormerEnd: loginfo.UnknownEnd}
	)
	for name, c := range map[string]struct {
		log            loginfo.Info
		role           metadata.Role
		uncleanEnabled bool
		want           bool
	}{
		"an intact log":                       {loginfo.Info{}, metadata.Role{Replicas: three, ComparesLogs: true}, false, true},
		"a log with later epochs":             {loginfo.Info{LatestEpoch: 1}, metadata.Role{Replicas: one, ComparesLogs: true}, false, false},
		"a power cut":                         {powerCut, metadata.Role{Replicas: three, ComparesLogs: true}, false, false},
		"after a comparison":                  {missing, metadata.Role{Replicas: three, ComparesLogs: true, Compared: true}, false, true},
		"an earlier unclean election":         {missing, metadata.Role{Replicas: three, ComparesLogs: true, Unclean: true}, false, false},
		"the only replica's tail":             {cut, metadata.Role{Replicas: one, ComparesLogs: true}, false, true},
		"the only one that a backup lists":    {loginfo.Info{Loss: loginfo.StaleMetadata, Unlisted: 1}, metadata.Role{Replicas: one, ComparesLogs: true}, false, false},
		"the only replica's whole log":        {missing, metadata.Role{Replicas: one, ComparesLogs: true}, false, false},
		"Kafka's controller, a power cut":     {powerCut, metadata.Role{Replicas: three}, false, true},
		"Kafka's controller, a short log":     {cut, metadata.Role{Replicas: three}, false, false},
		"Kafka's unclean election":            {cut, metadata.Role{Replicas: three, Unclean: true}, false, true},
		"Kafka's controller, unclean enabled": {missing, metadata.Role{Replicas: one}, true, true},
	} {
		if got := mayLead(c.log, c.role, c.uncleanEnabled); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

// electByKlamm is elect under a controller that compares logs.
func (c *cluster) electByKlamm(isr ...int32) []metadata.Role {
	roles := c.nextEpoch(isr...)
	roles[0].ComparesLogs = true
	c.apply(roles, c.replicas...)
	return roles
}

func TestAReplicaWithALossLeadsOnlyOnceItHasRejoinedTheISR(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.electByKlamm(1, 2)
		c.brokers[1].commit("a b")
		b := c.start(2, c.crash(2, memfs.LoseAll))
		roles := c.nextEpoch(2)
		roles[0].ComparesLogs = true
		err := b.ApplyRoles(roles)[orders]
		c.wantError(err, kerr.KafkaStorageError)
		want(c, "a refusal", errors.Is(err, metadata.ErrNotCompared), true)
		_, err = b.Append(orders, nil, AppendOptions{})
		c.wantError(err, kerr.NotLeaderForPartition)

		c.electByKlamm(1)
		waitOutBackoffs()
		c.wantISR(1, 2)
		c.electByKlamm(2, 1)
		b.commit("c")
		c.wantLogs("a@0 b@0 c@3", 1, 2)
		want(c, "losses", b.store.HasLosses(), false)
	}, func(c *cluster) { c.topic.MinInSyncReplicas = 2 })
}

func TestALeaderStepsDownForAFollowersCommittedRecordsUnlessItHasCommittedItsOwn(t *testing.T) {
	for minISR, logs := range map[int][2]string{2: {"a@0 b@1", "a@0"}, 1: {"a@0 x@2", "a@0 x@2"}} {
		runCluster(t, 2, func(c *cluster) {
			c.electByKlamm(1, 2)
			c.brokers[1].commit("a")
			waitOutBackoffs()
			stale := c.crash(2, memfs.LoseNothing)
			c.electByKlamm(1)
			c.brokers[1].commit("b")
			best := c.crash(1, memfs.LoseNothing)

			// The metadata has gone back to when broker 2 was in the ISR.
			c.change(func() { c.topic.MinInSyncReplicas = minISR })
			leader := c.start(2, stale)
			roles := c.electByKlamm(2)
			_, err := leader.Append(orders, batch(record.BuilderOptions{}, "x"), AppendOptions{})
			c.must(err)
			c.start(1, best)
			c.apply(roles, 1)
			waitOutBackoffs()
			c.wantLogs(logs[0], 1)
			c.wantLogs(logs[1], 2)
			want(c, "stepped down", slices.Contains(locked(c, &leader.leadership), "resigned"), minISR == 2)
			want(c, "refuses", errors.Is(leader.ApplyRoles(roles)[orders], metadata.ErrNotCompared), minISR == 2)
		})
	}
}

func TestAnOnlyReplicaReportsTheFlushedRecordsThatItGoesOnWithout(t *testing.T) {
	runCluster(t, 1, func(c *cluster) {
		c.electByKlamm(1)
		c.brokers[1].commit("a")
		disk := c.crash(1, memfs.LoseNothing)
		file, err := disk.OpenFile("/data/orders-0/00000000000000000000.log", os.O_RDWR|os.O_TRUNC)
		c.must(err)
		c.must(file.Close())
		b := c.start(1, disk)
		c.electByKlamm(1)
		b.commit("b")
		want(c, "the loss", fmt.Sprint(b.Stats().LostRecords), "map[orders-0:the log ended at offset 0]")
	})
}
