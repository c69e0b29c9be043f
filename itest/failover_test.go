package itest

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestFailoverElectsInReplicaOrderAndKeepsTheISROrdered(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 4})
	c.CreateTopic(harness.NewTopic{Name: "test", Assignment: "3,0,2,1 1,2,3,0 0,3,1,2 2,1,0,3"})
	load := c.StartLoad("test")

	b := c.Brokers
	for _, step := range []struct {
		name string
		act  func()
		want []string
	}{
		{"created", func() {}, []string{"3: 3,0,2,1", "1: 1,2,3,0", "0: 0,3,1,2", "2: 2,1,0,3"}},
		{"stop 3", b[3].Stop, []string{"0: 0,2,1", "1: 1,2,0", "0: 0,1,2", "2: 2,1,0"}},
		{"stop 2", b[2].Stop, []string{"0: 0,1", "1: 1,0", "0: 0,1", "1: 1,0"}},
		{"start 3", b[3].Start, []string{"0: 0,1,3", "1: 1,0,3", "0: 0,1,3", "1: 1,0,3"}},
		{"start 2", b[2].Start, []string{"0: 0,1,3,2", "1: 1,0,3,2", "0: 0,1,3,2", "1: 1,0,3,2"}},
		{"stop 1", b[1].Stop, []string{"0: 0,3,2", "2: 0,3,2", "0: 0,3,2", "2: 0,3,2"}},
	} {
		t.Log(step.name)
		step.act()
		c.AwaitBrokers()
		c.AwaitStates("test", step.want...)
		c.AwaitReplicas("test", "3,0,2,1", "1,2,3,0", "0,3,1,2", "2,1,0,3")
		load.AwaitProgress()
	}

	load.Verify()
	b[1].Start()
	c.AwaitIdentical("test")
}

func TestARollingRestartLosesNothingAndSurfacesNoError(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3, Settings: []string{"min.insync.replicas=2"}})
	c.CreateTopic(harness.NewTopic{Name: "orders", Partitions: 6, Replicas: 3, Configs: []string{"segment.bytes=10000"}})
	load := c.StartLoad("orders")

	for _, broker := range c.Brokers {
		broker.Stop()
		load.AwaitProgress()
		broker.Start()
		c.AwaitInSync("orders")
		load.AwaitProgress()
	}
	load.Verify()
	c.AwaitIdentical("orders")
}

func TestKillingLeadersUnderLoadLosesAndDuplicatesNothing(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3, Session: harness.ShortSession, Settings: []string{"min.insync.replicas=2"}})
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "0,1,2 1,2,0 2,0,1"})
	load := c.StartLoad("orders")

	// First a plain leader, then one that is the controller too.
	for _, target := range []*harness.Broker{c.Brokers[1], c.Brokers[0]} {
		target.Kill()
		c.AwaitBrokers()
		load.AwaitProgress()
		target.Start()
		c.AwaitInSync("orders")
		load.AwaitProgress()
	}
	load.Verify()
	c.AwaitIdentical("orders")
}

func TestWholeClusterRestartsAfterCleanShutdown(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3})
	c.CreateTopic(harness.NewTopic{Name: "orders", Partitions: 3, Replicas: 3})
	load := c.StartLoad("orders")

	for _, broker := range c.Brokers {
		broker.Stop()
	}
	c.Start()
	c.AwaitInSync("orders")
	load.AwaitProgress()
	load.Verify()
	c.AwaitIdentical("orders")
}

func TestUncleanLeaderElectionNeedsPermissionAndTruncatesOldLeader(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3})
	controller, ahead, behind := c.Brokers[0], c.Brokers[1], c.Brokers[2]
	topics := []string{"by-setting", "by-request"}
	for _, topic := range topics {
		c.CreateTopic(harness.NewTopic{Name: topic, Assignment: "1,2"})
		ahead.Write(topic, harness.AcksAll, "shared")
	}
	behind.Stop()
	for _, topic := range topics {
		c.AwaitStates(topic, "1: 1")
		ahead.Write(topic, harness.AcksAll, "lost", "lost too")
	}
	ahead.Stop()
	behind.Start()

	for _, topic := range topics {
		c.AwaitStates(topic, "-1: 1") // the last member stays in the ISR
	}
	harness.Consistently(t, "nobody leads", observationTime, func() error { return c.CheckStates("by-setting", "-1: 1") })
	harness.Must(t, controller.AlterConfigs(harness.OfTopic("by-setting"), "unclean.leader.election.enable=true"))
	c.AwaitStates("by-setting", "2: 2")
	harness.Must(t, c.CheckStates("by-request", "-1: 1"))
	harness.Must(t, controller.ElectLeader(harness.Unclean, "by-request", 0))

	for _, topic := range topics {
		c.AwaitStates(topic, "2: 2")
		behind.Write(topic, harness.AcksAll, "instead")
	}
	ahead.Start()
	for _, topic := range topics {
		c.AwaitStates(topic, "2: 2,1")
		c.AwaitIdentical(topic)
		behind.AwaitValues(harness.Fetch{Topic: topic}, "shared", "instead")
	}
}

func TestPreferredLeaderElectionByRequestAndByZnode(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 2})
	controller, preferred := c.Brokers[0], c.Brokers[1]
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "1,0 1,0"})
	load := c.StartLoad("orders")
	wantError(t, "while it leads", controller.ElectLeader(harness.Preferred, "orders", 0), kerr.ElectionNotNeeded)

	preferred.Stop()
	c.AwaitBrokers()
	wantError(t, "while it is down", controller.ElectLeader(harness.Preferred, "orders", 0), kerr.PreferredLeaderNotAvailable)
	preferred.Start()
	c.AwaitStates("orders", "0: 0,1", "0: 0,1")

	harness.Must(t, controller.ElectLeader(harness.Preferred, "orders", 0))
	c.AwaitStates("orders", "1: 0,1", "0: 0,1")

	c.Znodes.Put("/admin/preferred_replica_election", `{"version":1,"partitions":[{"topic":"orders","partition":1}]}`)
	c.AwaitStates("orders", "1: 0,1", "1: 0,1")
	c.Znodes.AwaitGone("/admin/preferred_replica_election")
	load.AwaitProgress()
	load.Verify()
}

func TestAutoLeaderRebalance(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 2, Settings: []string{
		"auto.leader.rebalance.enable=true",
		"leader.imbalance.check.interval.seconds=1",
	}})
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "1,0"})
	c.Brokers[1].Stop()
	c.AwaitStates("orders", "0: 0")
	c.Brokers[1].Start()
	c.AwaitStates("orders", "1: 0,1")
}
