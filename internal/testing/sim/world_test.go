package sim

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/network/memnet"
	"github.com/klamm-mq/klamm/internal/sys/vfs"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/internal/testing/checker"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
)

const (
	sessionTimeout = 4 * time.Second
	// patience is how long a healed cluster has for each step of progress.
	patience = 90 * time.Second
)

// world is the machines, and the judge of what happens to them.
type world struct {
	*checker.Judge
	t        *testing.T
	seed     uint64
	random   *rand.Rand // of the goroutine that brings the faults
	net      *memnet.Net
	tree     *memstore.Store
	watch    *watch
	ambushes ambushes
	machines []*machine
	// synced means flush.messages=1.
	synced   bool
	settings map[string]string
	// storeLatency is that of each write to the znodes, and syncLatency that of an fsync.
	storeLatency, syncLatency time.Duration
	// lingering are processes, also those that are dying.
	lingering sync.WaitGroup
}

func newWorld(t *testing.T, seed uint64, allWork bool, overrides map[string]string) *world {
	w := &world{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), net: memnet.New(), tree: memstore.New()}
	w.chooseSettings()
	maps.Copy(w.settings, overrides)
	var brokers []checker.Broker
	for id := range pick[int32](w.random, 3, 3, 4, 5) {
		m := &machine{w: w, id: id, name: fmt.Sprint("broker", id), dirs: []string{"/a", "/b"}[:pick(w.random, 1, 1, 2)], disk: memfs.New()}
		w.machines, brokers = append(w.machines, m), append(brokers, checker.Broker{ID: id, Address: m.name + ":9092"})
	}
	w.Judge = checker.New(checker.Options{
		T: t, Seed: seed, Brokers: brokers, Store: w.tree, Patience: patience, AllWork: allWork,
		Dial: func(ctx context.Context, client, address string) (net.Conn, error) {
			return w.net.Host(client).Dial(ctx, address)
		},
		Disks: func(id int32) (vfs.FS, []string) { return w.machines[id].inspect(), w.machines[id].dirs },
	})
	w.watch = newWatch(w)

	latency := pick(w.random, 0, time.Millisecond, 30*time.Millisecond)
	w.storeLatency, w.syncLatency = within(w.random, latency), within(w.random, pick(w.random, 0, 10*time.Millisecond))
	w.Note("%d brokers, whose links take up to %v, have the settings %v", len(brokers), latency, w.settings)
	for _, m := range w.machines {
		w.net.Delay(m.name, memnet.Any, within(w.random, latency))
		m.boot(nil)
	}
	return w
}

func (w *world) chooseSettings() {
	w.synced = w.random.IntN(2) == 0
	w.settings = map[string]string{
		"zookeeper.connect": "simulated:2181", "zookeeper.session.timeout.ms": fmt.Sprint(sessionTimeout.Milliseconds()),
		"log.segment.bytes": pick(w.random, "2000", "100000"), "log.index.interval.bytes": pick(w.random, "300", "4096"),
		"log.segment.delete.delay.ms": "1000", "log.retention.check.interval.ms": "5000", "log.initial.task.delay.ms": "1000",
		"log.cleaner.io.buffer.size": "8192", "log.cleaner.dedupe.buffer.size": "1100000",
		"replica.lag.time.max.ms": "3000", "replica.socket.timeout.ms": "5000", "request.timeout.ms": "5000", "controller.socket.timeout.ms": "5000",
		"replica.fetch.max.bytes": pick(w.random, "400", "1048576"), "num.replica.fetchers": pick(w.random, "1", "1", "2"),
		"replica.fetch.wait.max.ms": pick(w.random, "500", "1500"), "min.insync.replicas": pick(w.random, "1", "2"),
		"inter.broker.protocol.version":           pick(w.random, "2.8", "3.9", "3.9", "3.9"),
		"leader.imbalance.check.interval.seconds": pick(w.random, "5", "300"),
		"offsets.topic.segment.bytes":             "3000", "transaction.state.log.segment.bytes": "6000",
	}
	if w.synced {
		w.settings["log.flush.interval.messages"] = "1"
	}
	maps.Copy(w.settings, checker.Settings())
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func within(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit) + 1))
}

// awaitBrokers waits for the last restarts.
func (w *world) awaitBrokers() {
	for _, m := range w.machines {
		select {
		case <-m.current().started:
		case <-time.After(patience):
			w.Failf("%s does not start", m.name)
			w.t.FailNow()
		}
	}
}

func (w *world) end() {
	w.Close()
	for _, m := range w.machines {
		m.current().crash(memfs.LoseNothing)
	}
	w.lingering.Wait()
}

// gate holds callers up while anyone has it shut. The zero gate is open.
type gate struct {
	mu     sync.Mutex
	holds  int
	opened chan struct{}
	later  []func()
}

func (g *gate) shut() (open func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.holds++; g.holds == 1 {
		g.opened = make(chan struct{})
	}
	return func() {
		var due []func()
		g.mu.Lock()
		if g.holds--; g.holds == 0 {
			close(g.opened)
			due, g.later, g.opened = g.later, nil, nil
		}
		g.mu.Unlock()
		for _, run := range due {
			run()
		}
	}
}

func (g *gate) pass(ctx context.Context) error {
	g.mu.Lock()
	opened := g.opened
	g.mu.Unlock()
	if opened != nil {
		select {
		case <-opened:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// whenOpen never blocks.
func (g *gate) whenOpen(run func()) {
	g.mu.Lock()
	shut := g.holds > 0
	if shut {
		g.later = append(g.later, run)
	}
	g.mu.Unlock()
	if !shut {
		run()
	}
}
