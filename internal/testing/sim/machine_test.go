package sim

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/network/memnet"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/internal/sys/wake"
	"github.com/klamm-mq/klamm/internal/testing/checker"
	"github.com/klamm-mq/klamm/server"
)

// machine is a disk and an address, and at times a broker process on them.
type machine struct {
	c    *cluster
	id   int32
	name string
	dirs []string
	// busy is set by the one fault that has sole use of the process and the disk.
	busy atomic.Bool

	mu      sync.Mutex
	disk    *memfs.FS
	process *process
	// lostAt is when it last lost writes, or stopped being what the metadata says.
	lostAt time.Time
	// destroyed has what was on the disk before each time that it was damaged.
	destroyed   []checker.Disk
	damagedAt   time.Time
	hadPowerCut bool
	// keepPower turns power cuts into kills, until the broker has stored what it has lost.
	keepPower bool
	backup    backup
}

// process is one run of a broker. After a crash, nothing that its goroutines still do
// reaches the disk, the network, the znodes or the history.
type process struct {
	m       *machine
	c       *cluster
	disk    *memfs.FS
	ctx     context.Context
	cancel  context.CancelFunc
	started chan struct{}
	server  *server.Server // nil if it died first
	// closing lets only one caller close the server: a second would wait on a mutex, and stop the clock.
	closing atomic.Bool
	// These gates block access to the disk and to the store.
	toDisk, toStore gate
	diskFault       atomic.Pointer[memfs.Interceptor]
	sessionID       atomic.Int64
	// syncDelay is added to each fsync, in nanoseconds.
	syncDelay atomic.Int64
	// published means that the metadata has a generation of this run.
	published atomic.Bool
	lostPower bool // guarded by machine.mu

	mu        sync.Mutex
	listeners []net.Listener
}

func (m *machine) current() *process {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.process
}

func (m *machine) snapshotDisk() *memfs.FS {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.disk.Inspect()
}

func (p *process) onPublished() {
	p.published.Store(true)
	p.m.mu.Lock()
	defer p.m.mu.Unlock()
	p.m.keepPower = p.m.keepPower && p.ctx.Err() != nil
}

func (m *machine) files() checker.Disk { return checker.Disk{FS: m.snapshotDisk(), Dirs: m.dirs} }

// crashDisk replaces the disk with what a crash leaves of it, unless a later process has it.
func (p *process) crashDisk(loss memfs.Loss) {
	m := p.m
	m.mu.Lock()
	if m.keepPower {
		loss = memfs.LoseNothing
	}
	if m.process == p {
		m.disk = m.disk.Crash(loss, m.c.seed+uint64(m.disk.Count()))
	}
	if loss != memfs.LoseNothing {
		p.lostPower, m.hadPowerCut = true, true
	}
	m.mu.Unlock()
	if loss != memfs.LoseNothing {
		m.c.monitor.onDiskTrouble(m)
		if !m.c.flushEveryMessage {
			m.noteLoss()
		}
	}
}

// start starts a process. If prepare is not nil, it is called first.
func (m *machine) start(prepare func(*process)) {
	p := &process{m: m, c: m.c, started: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	m.mu.Lock()
	m.process, p.disk = p, m.disk
	m.mu.Unlock()
	p.disk.Intercept(p.intercept)
	if prepare != nil {
		prepare(p)
	}
	m.c.processes.Go(p.run)
}

func (p *process) run() {
	settings := map[string]string{"broker.id": fmt.Sprint(p.m.id), "listeners": "PLAINTEXT://" + p.m.name + ":9092", "log.dirs": strings.Join(p.m.dirs, ",")}
	maps.Copy(settings, p.c.settings)
	env := server.Environment{FS: p.disk, Network: p, Store: p}
	logger := slog.New(slog.NewTextHandler(p, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
	// Retry as a service manager would, since a fault can fail the start.
	for p.server == nil && p.ctx.Err() == nil {
		var err error
		if p.server, err = env.Start(p.ctx, server.Options{Settings: settings, Logger: logger}); err != nil {
			fmt.Fprintln(p, "cannot start:", err)
			wake.After(p.ctx, time.Second)
		}
	}
	close(p.started)
	if p.server == nil {
		return
	}
	select {
	case <-p.ctx.Done():
	case err := <-p.server.Failed():
		fmt.Fprintln(p, "exits:", err)
	}
	if !p.closing.Swap(true) {
		p.server.Close()
	}
}

func withoutTime(_ []string, attr slog.Attr) slog.Attr {
	if attr.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return attr
}

// intercept runs under the broker's locks. It may sleep only on the exact runtime, whose
// fake clock advances while goroutines wait for a mutex.
func (p *process) intercept(op memfs.Op) error {
	if exactRuntime {
		if latency := p.c.syncLatency + time.Duration(p.syncDelay.Load()); (op.Kind == memfs.Sync || op.Kind == memfs.SyncDir) && latency > 0 {
			wake.After(p.ctx, latency)
		}
		_ = p.toDisk.wait(p.ctx) // a crash is checked for below
	}
	if diskFault := p.diskFault.Load(); diskFault != nil && p.ctx.Err() == nil {
		if err := (*diskFault)(op); err != nil {
			return err
		}
	}
	if p.ctx.Err() != nil {
		return syscall.EIO
	}
	p.c.monitor.onDiskOp(p.m, op)
	return nil
}

func (p *process) setDiskFault(diskFault memfs.Interceptor) { p.diskFault.Store(&diskFault) }

// crash ends the process at once. ZooKeeper notices when its session expires. A power
// cut also takes what a process that is already dead had not flushed.
func (p *process) crash(loss memfs.Loss) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		p.crashDisk(loss)
		return
	}
	p.cancel()
	for _, listener := range p.listeners {
		listener.Close()
	}
	p.c.net.Cut(p.m.name, memnet.Any)
	p.crashDisk(loss)
	p.c.processes.Go(func() {
		time.Sleep(sessionTimeout)
		p.c.store.Expire(p.sessionID.Load())
	})
}

// stop is a controlled shutdown, and reports whether it was clean.
func (p *process) stop() (clean bool) {
	defer p.crash(memfs.LoseNothing)
	select {
	case <-p.started:
	default:
		return false
	}
	if p.server == nil || p.closing.Swap(true) {
		return false
	}
	err := p.server.Shutdown(p.ctx)
	if err != nil {
		fmt.Fprintln(p, "stopped with:", err)
	}
	return err == nil && p.ctx.Err() == nil
}

// illegalLog is part of what the controller logs when its state is inconsistent.
const illegalLog = "illegal"

// Write receives the broker's log lines.
func (p *process) Write(line []byte) (int, error) {
	if p.ctx.Err() == nil {
		p.c.Logf("%s: %s", p.m.name, line)
		needlessLoss := bytes.Contains(line, []byte(checker.DataLossLog)) && !p.c.lossy.Load()
		if *checkBrokerLogs && (needlessLoss || bytes.Contains(line, []byte(illegalLog))) {
			p.c.Failf("%s logs %s", p.m.name, line)
		}
	}
	return len(line), nil
}

func (p *process) Listen(ctx context.Context, address string) (net.Listener, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return nil, net.ErrClosed
	}
	listener, err := p.c.net.Host(p.m.name).Listen(ctx, address)
	if err == nil {
		p.listeners = append(p.listeners, listener)
	}
	return listener, err
}

func (p *process) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := p.c.net.Host(p.m.name).Dial(ctx, address)
	if err == nil && p.ctx.Err() != nil {
		conn.Close()
		return nil, net.ErrClosed
	}
	return conn, err
}
