package sim

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/judge"
	"github.com/klamm-mq/klamm/internal/network"
	"github.com/klamm-mq/klamm/internal/network/memnet"
	"github.com/klamm-mq/klamm/internal/vfs"
	"github.com/klamm-mq/klamm/internal/vfs/memfs"
	"github.com/klamm-mq/klamm/internal/znode"
	"github.com/klamm-mq/klamm/internal/znode/memstore"
	"github.com/klamm-mq/klamm/server"
)

const sessionTimeout = 4 * time.Second

// world is the machines, and the story of what has happened to them.
type world struct {
	*judge.Judge
	t        *testing.T
	seed     uint64
	random   *rand.Rand // of the goroutine that brings the faults
	began    time.Time
	net      *memnet.Net
	tree     *memstore.Store
	machines []*machine
	// synced means flush.messages=1. Only then may the power fail.
	synced   bool
	settings map[string]string
	// lingering are faults that have yet to end, and processes that are dying.
	lingering sync.WaitGroup
}

func newWorld(t *testing.T, seed uint64, overrides map[string]string) *world {
	w := &world{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), began: time.Now(), net: memnet.New(), tree: memstore.New()}
	w.synced = w.random.IntN(2) == 0
	w.settings = map[string]string{
		"zookeeper.connect": "simulated:2181", "zookeeper.session.timeout.ms": fmt.Sprint(sessionTimeout.Milliseconds()),
		"log.dirs": "/data", "log.segment.bytes": pick(w.random, "2000", "100000"), "log.segment.delete.delay.ms": "1000",
		"replica.lag.time.max.ms": "3000", "replica.socket.timeout.ms": "5000", "request.timeout.ms": "5000", "controller.socket.timeout.ms": "5000",
		"replica.fetch.max.bytes": pick(w.random, "200", "1048576"), "num.replica.fetchers": pick(w.random, "1", "2"),
		"min.insync.replicas": pick(w.random, "1", "2"), "inter.broker.protocol.version": pick(w.random, "2.8", "3.9", "3.9", "3.9"),
		"leader.imbalance.check.interval.seconds": pick(w.random, "5", "300"), "auto.create.topics.enable": "false",
		"offsets.topic.num.partitions": "1", "offsets.topic.segment.bytes": "2000", "log.cleaner.backoff.ms": "3000",
		"transaction.state.log.num.partitions": "1", "transaction.state.log.segment.bytes": "2000",
		"transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
	}
	if w.synced {
		w.settings["log.flush.interval.messages"] = "1"
	}
	maps.Copy(w.settings, overrides)
	var brokers []judge.Broker
	for id := range 3 + w.random.Int32N(3) {
		brokers = append(brokers, judge.Broker{ID: id, Address: brokerHost(id) + ":9092"})
	}
	w.Judge = judge.New(judge.Options{T: t, Seed: seed, Brokers: brokers, Store: w.tree, Dial: func(ctx context.Context, client, address string) (net.Conn, error) {
		return w.net.Host(client).Dial(ctx, address)
	}})
	w.Note("settings %v", w.settings)
	for id := range int32(len(brokers)) {
		m := &machine{w: w, id: id, name: brokerHost(id), disk: memfs.New()}
		w.machines = append(w.machines, m)
		m.boot()
	}
	return w
}

func pick[T comparable](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func brokerHost(id int32) string { return fmt.Sprint("broker", id) }

func (w *world) end() {
	w.Close()
	if w.t.Failed() || testing.Verbose() && *seeds == 1 {
		w.t.Logf("run it again with -seed=%d -seeds=1; its story:\n%s", w.seed, w.Story())
	}
	for _, m := range w.machines {
		m.crash(memfs.LoseNothing)
	}
	w.lingering.Wait()
}

// machine is a disk and an address, and at times a broker process on them.
type machine struct {
	w       *world
	id      int32
	name    string
	disk    *memfs.FS
	process *process
	// busy is held by the fault that restarts the machine or fills its disk.
	busy sync.Mutex
}

// process is one run of a broker. Once it is dead, nothing that its goroutines
// still do reaches the disk, the network, the znodes or the story.
type process struct {
	*machine
	life    context.Context
	die     context.CancelFunc
	started chan struct{}
	server  *server.Server // nil if it failed to start

	mu      sync.Mutex
	session znode.Session
}

func (m *machine) boot() {
	p := &process{machine: m, started: make(chan struct{})}
	p.life, p.die = context.WithCancel(context.Background())
	m.process = p
	settings := map[string]string{"broker.id": fmt.Sprint(m.id), "listeners": "PLAINTEXT://" + m.name + ":9092"}
	maps.Copy(settings, m.w.settings)
	ctx := znode.With(network.With(vfs.With(p.life, m.disk), p), p)
	logger := slog.New(slog.NewTextHandler(p, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
	m.w.lingering.Go(func() {
		defer close(p.started)
		// As a supervisor would, since a start can meet a fault.
		for p.life.Err() == nil {
			var err error
			if p.server, err = server.Start(ctx, server.Options{Settings: settings, Logger: logger}); err == nil {
				return
			}
			fmt.Fprintln(p, "cannot start:", err)
			judge.Sleep(p.life, time.Second)
		}
	})
}

func withoutTime(_ []string, attr slog.Attr) slog.Attr {
	if attr.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return attr
}

// crash ends the process at once. ZooKeeper notices when its session expires.
func (m *machine) crash(loss memfs.Loss) {
	p, disk := m.process, m.disk
	if p.life.Err() != nil {
		return
	}
	sessionID := p.sessionID()
	reconnect := m.w.tree.Disconnect(sessionID)
	p.die()
	m.w.net.Cut(m.name, memnet.Any)
	disk.Halt()
	m.disk = disk.Crash(loss, m.w.seed)
	m.w.lingering.Go(func() {
		time.Sleep(sessionTimeout)
		m.w.tree.Expire(sessionID)
		reconnect()
	})
	m.w.lingering.Go(func() {
		if <-p.started; p.server != nil {
			p.server.Close()
		}
	})
}

// stop is a controlled shutdown.
func (m *machine) stop() {
	p := m.process
	select {
	case <-p.started:
	default:
		m.crash(memfs.LoseNothing)
		return
	}
	if err := p.server.Shutdown(p.life); err != nil {
		m.w.Note("%s stopped with: %v", m.name, err)
	}
	m.crash(memfs.LoseNothing)
}

// Write takes the broker's log.
func (p *process) Write(line []byte) (int, error) {
	if p.life.Err() == nil {
		p.w.Note("%s: %s", p.name, line)
		// Neither an unclean election nor an unsynced power cut is simulated.
		if strings.Contains(string(line), "lacks committed records") {
			p.w.Failf("%s dropped committed records", p.name)
		}
	}
	return len(line), nil
}

func (p *process) Listen(ctx context.Context, address string) (net.Listener, error) {
	listener, err := p.w.net.Host(p.name).Listen(ctx, address)
	if err == nil {
		context.AfterFunc(p.life, func() { listener.Close() })
	}
	return listener, err
}

func (p *process) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := p.w.net.Host(p.name).Dial(ctx, address)
	if err == nil && p.life.Err() != nil {
		conn.Close()
		return nil, net.ErrClosed
	}
	return conn, err
}

func (p *process) Connect(ctx context.Context) (znode.Session, error) {
	session, err := p.w.tree.Connect(ctx)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		session.Close()
		return nil, znode.ErrSessionEnded
	}
	p.session = session
	return mortalSession{session, p.life}, nil
}

func (p *process) Close() error { return nil }

func (p *process) sessionID() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.session == nil {
		return 0
	}
	return p.session.ID()
}

// mortalSession cannot be closed by a dead process.
type mortalSession struct {
	znode.Session
	life context.Context
}

func (s mortalSession) Close() error {
	select {
	case <-s.life.Done():
		return nil
	default:
		return s.Session.Close()
	}
}
