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
	"github.com/klamm-mq/klamm/internal/testing/checker"
	"github.com/klamm-mq/klamm/server"
)

// machine is a disk and an address, and at times a broker process on them.
type machine struct {
	w    *world
	id   int32
	name string
	dirs []string
	// busy belongs to the one fault that has the process and the disk to itself.
	busy atomic.Bool

	mu      sync.Mutex
	disk    *memfs.FS
	process *process
}

// process is one run of a broker. Once it is dead, nothing that its goroutines
// still do reaches the disk, the network, the znodes or the story.
type process struct {
	m       *machine
	w       *world
	disk    *memfs.FS
	life    context.Context
	die     context.CancelFunc
	started chan struct{}
	server  *server.Server // nil if it died first
	// closing lets only one caller close the server: a second would wait on a mutex, and stop the clock.
	closing atomic.Bool
	// The gates stand before the disk and the store.
	toDisk, toStore gate
	trouble         atomic.Pointer[memfs.Interceptor]
	sessionID       atomic.Int64

	mu        sync.Mutex
	listeners []net.Listener
}

func (m *machine) current() *process {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.process
}

func (m *machine) inspect() *memfs.FS {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.disk.Inspect()
}

func (m *machine) mount(disk *memfs.FS) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.disk = disk
}

// boot starts a process, and shows it to prepare first if there is one.
func (m *machine) boot(prepare func(*process)) {
	p := &process{m: m, w: m.w, started: make(chan struct{})}
	p.life, p.die = context.WithCancel(context.Background())
	m.mu.Lock()
	m.process, p.disk = p, m.disk
	m.mu.Unlock()
	p.disk.Intercept(p.intercept)
	if prepare != nil {
		prepare(p)
	}
	m.w.lingering.Go(p.run)
}

func (p *process) run() {
	settings := map[string]string{"broker.id": fmt.Sprint(p.m.id), "listeners": "PLAINTEXT://" + p.m.name + ":9092", "log.dirs": strings.Join(p.m.dirs, ",")}
	maps.Copy(settings, p.w.settings)
	env := server.Environment{FS: p.disk, Network: p, Store: p}
	logger := slog.New(slog.NewTextHandler(p, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
	// As a supervisor would, since a start can meet a fault.
	for p.server == nil && p.life.Err() == nil {
		var err error
		if p.server, err = env.Start(p.life, server.Options{Settings: settings, Logger: logger}); err != nil {
			fmt.Fprintln(p, "cannot start:", err)
			checker.Sleep(p.life, time.Second)
		}
	}
	close(p.started)
	if p.server == nil {
		return
	}
	select {
	case <-p.life.Done():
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

// intercept runs under the broker's locks, so it may take time only where the clock runs on meanwhile.
func (p *process) intercept(op memfs.Op) error {
	if exactRuntime {
		if (op.Kind == memfs.Sync || op.Kind == memfs.SyncDir) && p.w.syncLatency > 0 {
			time.Sleep(p.w.syncLatency)
		}
		_ = p.toDisk.pass(p.life) // death is noticed below
	}
	if trouble := p.trouble.Load(); trouble != nil && p.life.Err() == nil {
		if err := (*trouble)(op); err != nil {
			return err
		}
	}
	if p.life.Err() != nil {
		return syscall.EIO
	}
	p.w.watch.diskOperation(p.m, op)
	return nil
}

func (p *process) afflict(trouble memfs.Interceptor) { p.trouble.Store(&trouble) }

// crash ends the process at once. ZooKeeper notices when its session expires.
func (p *process) crash(loss memfs.Loss) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		return
	}
	p.die()
	for _, listener := range p.listeners {
		listener.Close()
	}
	p.w.net.Cut(p.m.name, memnet.Any)
	p.m.mount(p.disk.Crash(loss, p.w.seed+uint64(p.disk.Count())))
	p.w.lingering.Go(func() {
		time.Sleep(sessionTimeout)
		p.w.tree.Expire(p.sessionID.Load())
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
	if p.closing.Swap(true) {
		return false
	}
	err := p.server.Shutdown(p.life)
	if err != nil {
		fmt.Fprintln(p, "stopped with:", err)
	}
	return err == nil && p.life.Err() == nil
}

// Write takes the broker's log.
func (p *process) Write(line []byte) (int, error) {
	if p.life.Err() == nil {
		p.w.Note("%s: %s", p.m.name, line)
		for _, confession := range []string{"lacks committed records", "illegal"} {
			if *believeLog && bytes.Contains(line, []byte(confession)) {
				p.w.Failf("%s logs %s", p.m.name, line)
			}
		}
	}
	return len(line), nil
}

func (p *process) Listen(ctx context.Context, address string) (net.Listener, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		return nil, net.ErrClosed
	}
	listener, err := p.w.net.Host(p.m.name).Listen(ctx, address)
	if err == nil {
		p.listeners = append(p.listeners, listener)
	}
	return listener, err
}

func (p *process) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := p.w.net.Host(p.m.name).Dial(ctx, address)
	if err == nil && p.life.Err() != nil {
		conn.Close()
		return nil, net.ErrClosed
	}
	return conn, err
}
