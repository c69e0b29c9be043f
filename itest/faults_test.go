package itest

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

var faultRuns = flag.Uint64("faults.runs", 1, "how many seeds the random-fault test tries")

const (
	faultSteps      = 40
	faultPartitions = 6
	// maxFaultGap keeps faults close enough to land inside each other's recovery.
	maxFaultGap = 200 * time.Millisecond
)

func TestRandomFaultsLoseNothingAndTheClusterHeals(t *testing.T) {
	t.Parallel()
	for seed := range *faultRuns {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			c := harness.Start(t, harness.Options{Brokers: 4, Session: harness.ShortSession, Settings: []string{
				"replica.lag.time.max.ms=1000",
				"replica.fetch.wait.max.ms=200",
				"controlled.shutdown.retry.backoff.ms=200",
			}})
			c.CreateTopic(harness.NewTopic{Name: "orders", Partitions: faultPartitions, Replicas: 3, Configs: []string{"segment.bytes=20000"}})
			load := c.StartLoad("orders")

			f := faults{t: t, cluster: c, random: rand.New(rand.NewPCG(seed, 0))}
			for range faultSteps {
				f.step()
				time.Sleep(time.Duration(f.random.Int64N(int64(maxFaultGap))))
			}
			for len(f.repairs) > 0 {
				f.repair()
			}

			c.AwaitBrokers()
			awaitNoReassignments(t, c)
			c.AwaitInSync("orders")
			load.AwaitProgress()
			load.Verify()
			c.AwaitIdentical("orders")
			for index, p := range c.Topic("orders").Partitions {
				harness.Equal(t, "the number of replicas", len(p.Replicas), 3)
				stored, err := c.Znodes.State("orders", index)
				harness.Must(t, err)
				harness.Equal(t, "the leader epoch in ZooKeeper", stored.LeaderEpoch, p.LeaderEpoch)
			}
		})
	}
}

// faults injects random faults, with at most two brokers down at a time. None loses the
// page cache, so no acknowledged record may be lost.
type faults struct {
	t       *testing.T
	cluster *harness.Cluster
	random  *rand.Rand
	repairs []func() // oldest first, one for each broker that is out
}

func (f *faults) step() {
	switch roll := f.random.IntN(10); {
	case roll == 0:
		f.t.Log("depose the controller")
		f.cluster.Znodes.Delete("/controller")
	case roll == 1:
		f.t.Log("elect a preferred leader")
		f.cluster.Znodes.Put("/admin/preferred_replica_election",
			fmt.Sprintf(`{"version":1,"partitions":[{"topic":"orders","partition":%d}]}`, f.random.IntN(faultPartitions)))
	case roll == 2 && len(f.repairs) == 0:
		f.reassign()
	case len(f.repairs) == 2, len(f.repairs) == 1 && roll > 5:
		f.repair()
	default:
		f.takeBrokerDown()
	}
}

func (f *faults) takeBrokerDown() {
	up := f.cluster.Up()
	broker := up[f.random.IntN(len(up))]
	verb, undo := "start", broker.Start
	switch f.random.IntN(3) {
	case 0:
		f.t.Log("kill", broker)
		broker.Kill()
		f.cluster.Znodes.ExpireKilled(broker.ID)
	case 1:
		f.t.Log("stop", broker)
		broker.Stop()
	default:
		f.t.Log("pause", broker)
		broker.Pause()
		verb, undo = "resume", broker.Resume
	}
	f.repairs = append(f.repairs, func() {
		f.t.Log(verb, broker)
		undo()
	})
}

func (f *faults) repair() {
	f.repairs[0]()
	f.repairs = f.repairs[1:]
}

func (f *faults) reassign() {
	var assignment []string
	for range faultPartitions {
		order := f.random.Perm(len(f.cluster.Brokers))
		assignment = append(assignment, fmt.Sprintf("%d,%d,%d", order[0], order[1], order[2]))
	}
	f.t.Log("reassign to", assignment)
	err := f.cluster.WithController(func(controller *harness.Broker) error {
		return controller.Reassign("orders", harness.Assignment(strings.Join(assignment, " ")))
	})
	// The controller may have yet to see a broker return.
	if !errors.Is(err, kerr.InvalidReplicaAssignment) {
		harness.Must(f.t, err)
	}
}
