package itest

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestABrokerWhoseSessionExpiredRegistersAgainWithoutARestart(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3, Session: harness.ShortSession})
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "2,0,1 0,1,2"})
	load := c.StartLoad("orders")
	paused, epoch := c.Brokers[2], c.Znodes.BrokerEpoch(2)

	paused.Pause()
	c.Znodes.AwaitGone("/brokers/ids/2")
	c.AwaitStates("orders", "0: 0,1", "0: 0,1")
	load.AwaitProgress()

	// It resumes as a stale leader, with produce requests in its sockets.
	paused.Resume()
	c.AwaitBrokers()
	c.AwaitStates("orders", "0: 0,1,2", "0: 0,1,2")
	if now := c.Znodes.BrokerEpoch(2); now <= epoch {
		t.Errorf("its broker epoch went from %d to %d", epoch, now)
	}

	// Its watches live in the new session too.
	harness.Must(t, c.Brokers[0].AlterConfigs(harness.AllBrokers, "message.max.bytes=500000"))
	paused.AwaitConfig(harness.OfBroker(paused), "message.max.bytes", "500000")
	load.Verify()
	c.AwaitIdentical("orders")
}

func TestPausedControllerIsReplacedAndResignsOnResume(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3, Session: harness.ShortSession})
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "0,1,2 1,2,0"})
	load := c.StartLoad("orders")
	deposed := c.Brokers[0]

	deposed.Pause()
	successor := c.Controller()
	c.AwaitStates("orders", "1: 1,2", "1: 1,2")
	c.CreateTopic(harness.NewTopic{Name: "meanwhile", Assignment: "2,1"})
	load.AwaitProgress()

	deposed.Resume()
	c.AwaitStates("orders", "1: 1,2,0", "1: 1,2,0")
	c.AwaitStates("meanwhile", "2: 2,1")
	harness.Equal(t, "the controller", c.Controller().ID, successor.ID)
	epoch, _ := c.Znodes.Get("/controller_epoch")
	harness.Equal(t, "the controller epoch", epoch, "2")
	wantError(t, "creating a topic at the old controller", deposed.CreateTopic(harness.NewTopic{Name: "late", Assignment: "0"}), kerr.NotController)
	load.Verify()
	c.AwaitIdentical("orders")
}

func TestLeadersKeepServingWhileZooKeeperIsDown(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3, Session: harness.ShortSession, OwnZooKeeper: true})
	c.CreateTopic(harness.NewTopic{Name: "orders", Partitions: 3, Replicas: 3})
	load := c.StartLoad("orders")

	c.ZooKeeper.Stop()
	for away := time.Now(); time.Since(away) < harness.ShortSession*3/2; {
		load.AwaitProgress()
	}
	load.Verify() // with a new consumer, which has to find the leaders first

	c.ZooKeeper.Restart(t)
	c.CreateTopic(harness.NewTopic{Name: "after", Assignment: "0,1,2"})
	c.Brokers[0].Stop()
	c.AwaitStates("after", "1: 1,2")
}

func TestABrokerThatRestartsAtOnceWaitsForItsOldRegistration(t *testing.T) {
	t.Parallel()
	harness.OnlyKlamm(t, "it exits instead")
	c := harness.Start(t, harness.Options{Brokers: 2})
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "1,0"})
	load := c.StartLoad("orders")
	broker := c.Brokers[1]

	broker.Kill()
	broker.Launch(broker.Command())
	broker.AwaitOutput("waiting", "registration")
	c.Znodes.ExpireKilled(broker.ID)
	broker.AwaitReady()

	load.AwaitProgress()
	c.AwaitInSync("orders")
	load.Verify()
	c.AwaitIdentical("orders")
}

func TestControllerIsReelectedAfterEachLoss(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3})
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "0,1,2"})
	wantController := func(epoch string) *harness.Broker {
		t.Helper()
		harness.Await(t, "the controller epoch", func() error {
			stored, _ := c.Znodes.Get("/controller_epoch")
			return harness.Same(stored, epoch)
		})
		data, stat := c.Znodes.Get("/controller")
		c.AwaitMetadata("the controller in "+data, func(v harness.Metadata) error {
			return harness.Same(harness.HasLine(data, fmt.Sprintf(`"brokerid":%d,`, v.Controller)), true)
		})
		controller := c.Controller()
		_, registration := c.Znodes.Get(fmt.Sprint("/brokers/ids/", controller.ID))
		harness.Equal(t, "the session that owns /controller", stat.EphemeralOwner, registration.EphemeralOwner)
		return controller
	}
	harness.Equal(t, "the first controller", wantController("1").ID, 0)

	c.Znodes.Delete("/controller")
	wantController("2").Stop()
	wantController("3").Stop()
	last := wantController("4")
	c.AwaitStates("orders", fmt.Sprintf("%d: %[1]d", last.ID))
}

func TestBrokerStopsCleanlyWhileZooKeeperIsUnresponsive(t *testing.T) {
	t.Parallel()
	harness.OnlyKlamm(t, "Kafka waits for ZooKeeper")
	c := harness.Start(t, harness.Options{Brokers: 2, OwnZooKeeper: true})
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "0,1"})

	c.ZooKeeper.Pause()
	defer c.ZooKeeper.Resume()
	c.Brokers[0].Stop()
	c.Brokers[0].AwaitOutput("no leadership can move without ZooKeeper")
}
