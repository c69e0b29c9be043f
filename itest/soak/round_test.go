package soak

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/vfs"
	"github.com/klamm-mq/klamm/internal/testing/checker"
	"github.com/klamm-mq/klamm/internal/testing/zktest"
	"github.com/klamm-mq/klamm/internal/zk/zookeeper"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

var (
	faultTime    = flag.Duration("faults.time", 0, "run rounds until faults have been in force for this long; 0 runs one round")
	firstSeed    = flag.Uint64("faults.seed", 0, "the first round's seed")
	printHistory = flag.Bool("faults.history", false, "print the history of a round that passes, too")
)

const (
	sessionTimeout = 3 * time.Second
	// enoughForAllOperations gives the rarest kind of operation many chances.
	enoughForAllOperations = 10 * time.Minute
	// stockTopic is written and read by franz-go, beside the checker's own clients.
	stockTopic = "stock"
)

func TestFaultInjectionLosesNothingAndClusterRecovers(t *testing.T) {
	t.Parallel()
	harness.OnlyKlamm(t, "the test reads Klamm's log, and Kafka exits if its former session still lives")
	harness.Binary(t)
	network := harness.NewNetwork()
	ensemble := network.StartEnsemble(t)

	total := summary{faults: checker.Counts{}, effects: checker.Counts{}, work: checker.Counts{}}
	start := time.Now()
	for seed := *firstSeed; !t.Failed() && (seed == *firstSeed || total.underFaults < *faultTime); seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { newRound(t, seed, network, ensemble).run(&total) })
	}
	t.Logf("%d rounds passed in %v, with faults in force for %v\nfaults:%s\nwhat they caused:%s\noperations verified:%s",
		total.rounds, time.Since(start).Round(time.Second), total.underFaults.Round(time.Second),
		table(total.faults), table(total.effects), table(total.work))
	if missing := total.work.Missing(); len(missing) > 0 && total.underFaults >= enoughForAllOperations {
		t.Errorf("these operations never succeeded, so the run proves nothing about them: %q", missing)
	}
}

// summary adds up the rounds that passed.
type summary struct {
	rounds                int
	underFaults           time.Duration
	faults, effects, work checker.Counts
}

func table(counts checker.Counts) string {
	var text strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(&text, "\n%9d  %s", counts[kind], kind)
	}
	return text.String()
}

// A round is one new cluster, one run of fault injection and one verification. Its seed
// fixes the cluster, the workloads and the order of faults, but not their timing.
type round struct {
	t        *testing.T
	seed     uint64
	network  *harness.Network
	ensemble *zktest.Ensemble
	cluster  *harness.Cluster
	machines []*machine
	checker  *checker.Checker
	start    time.Time
	// waveSizes are how many major faults a wave may have.
	waveSizes []int

	mu          sync.Mutex
	faults      checker.Counts
	active      int
	since       time.Time // of the present stretch with a fault in force
	underFaults time.Duration
}

// newRound gives any nine seeds in a row every size of cluster with every size of wave.
func newRound(t *testing.T, seed uint64, network *harness.Network, ensemble *zktest.Ensemble) *round {
	r := &round{t: t, seed: seed, network: network, ensemble: ensemble, faults: checker.Counts{}}
	r.waveSizes = [][]int{{4}, {1, 2}, {2, 3}}[seed%3]
	settings := settingsFor(rand.New(rand.NewPCG(seed, 0)))
	r.cluster = harness.New(t, harness.Options{
		Brokers: int(3 + (seed+seed/3)%3), Session: sessionTimeout, Settings: settings, Ensemble: ensemble, OwnLogReport: true,
	})
	var brokers []checker.Broker
	for id, addr := range network.Attach(r.cluster, ensemble) {
		brokers = append(brokers, checker.Broker{ID: int32(id), Address: addr})
		r.machines = append(r.machines, &machine{Broker: r.cluster.Brokers[id], round: r})
	}
	store, err := zookeeper.New(zookeeper.Options{Connect: strings.Join(ensemble.Addrs(), ",") + r.cluster.Chroot, SessionTimeout: 2 * sessionTimeout})
	harness.Must(t, err)
	t.Cleanup(func() { store.Close() })

	r.start = time.Now()
	r.checker = checker.New(checker.Options{
		T: t, Seed: seed, Brokers: brokers, Store: store, Timeout: harness.Timeout, ThinkTime: 2 * pollInterval, AllWorkloads: true,
		Disks: func(id int32) (vfs.FS, []string) { return vfs.OS{}, []string{r.machines[id].Dir} },
	})
	t.Cleanup(r.checker.Close)
	r.checker.Logf("%d brokers with %s", len(brokers), strings.Join(settings, " "))
	return r
}

func settingsFor(random *rand.Rand) []string {
	settings := []string{
		"klamm.log.format=json", // for its exact times
		"replica.lag.time.max.ms=2000", "replica.fetch.backoff.ms=200", "replica.socket.timeout.ms=3000",
		"request.timeout.ms=3000", "controller.socket.timeout.ms=2000",
		"controlled.shutdown.retry.backoff.ms=200", "controlled.shutdown.max.retries=2",
		"replica.high.watermark.checkpoint.interval.ms=1000", "log.segment.delete.delay.ms=1000",
		"offsets.topic.segment.bytes=20000", "transaction.state.log.segment.bytes=20000",
		"log.segment.bytes=" + pick(random, "5000", "1000000"),
		"num.replica.fetchers=" + pick(random, "1", "2"),
		"min.insync.replicas=" + pick(random, "1", "2"),
		"inter.broker.protocol.version=" + pick(random, "2.8", "3.9", "3.9", "3.9"),
		"auto.leader.rebalance.enable=true", "leader.imbalance.check.interval.seconds=" + pick(random, "5", "300"),
	}
	needed := checker.Settings()
	for _, key := range slices.Sorted(maps.Keys(needed)) {
		settings = append(settings, key+"="+needed[key])
	}
	return settings
}

func (r *round) run(total *summary) {
	defer r.report()
	for _, m := range r.machines {
		m.start()
	}
	defer inBackground(r.t.Context(), r.supervise)()
	r.awaitBrokers()
	r.checker.Prepare()
	load := r.startStockClients()

	stopWork := inBackground(r.t.Context(), r.checker.RunClients)
	defer stopWork()
	r.injectFaults(load)
	stopWork()

	r.checker.Logf("every fault has ended")
	cancel := time.Now()
	harness.Must(r.t, r.ensemble.AwaitQuorum())
	r.awaitBrokers()
	load.AwaitProgress()
	load.Verify() // first, since the checker's Verify writes to every topic
	r.checker.Verify()
	effects := r.readLogs()
	if r.t.Failed() {
		return
	}

	total.rounds++
	total.underFaults += r.underFaults
	total.faults.Add(r.faults)
	total.effects.Add(effects)
	total.work.Add(r.checker.Counts())
	total.work["records of the stock client"] += int(load.Records())
	r.t.Logf("%d brokers, %v under faults, recovered and verified in %v",
		len(r.machines), r.underFaults.Round(time.Second), time.Since(cancel).Round(time.Second))
}

// inBackground runs task until the returned function stops it and waits for it.
func inBackground(ctx context.Context, task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// awaitBrokers leaves every broker in service, so that the supervisor has no more to do.
func (r *round) awaitBrokers() {
	for _, m := range r.machines {
		r.checker.Eventually(m.String()+" to know every broker", func() error {
			metadata, err := m.Metadata()
			if err == nil && (len(metadata.Brokers) != len(r.machines) || metadata.Controller < 0) {
				return fmt.Errorf("it knows controller %d and brokers %v", metadata.Controller, metadata.Brokers)
			}
			return err
		})
	}
}

func (r *round) startStockClients() *harness.Load {
	r.cluster.CreateTopic(harness.NewTopic{Name: stockTopic, Partitions: int32(len(r.machines)), Replicas: 3, Configs: []string{"segment.bytes=100000"}})
	load := r.cluster.StartLoadEvery(stockTopic, 100*time.Millisecond)
	// Were brokers taken for clients, no partition between them would hold.
	r.checker.Eventually("the network to tell the callers apart", func() error {
		controller := r.cluster.Controller()
		for _, m := range r.machines {
			callers := r.network.Callers(m.String())
			if !slices.Contains(callers, harness.Clients) || m.Broker != controller && !slices.Contains(callers, controller.String()) {
				return fmt.Errorf("%v is called by %q", m, callers)
			}
		}
		return nil
	})
	return load
}
