package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/network/memnet"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/internal/testing/checker"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// blow is one fault's share of the storm. It befalls a machine and perhaps a
// peer, and lasts about as long as span.
type blow struct {
	w       *world
	m, peer *machine
	span    time.Duration
	random  *rand.Rand
}

type fault func(blow)

// faultPrefix marks the faults in a tally.
const faultPrefix = "fault: "

// The kinds of fault in a tally.
const (
	kills           = "kills"
	powerCuts       = "power cuts with flush.messages=1"
	blackouts       = "power cuts everywhere at once"
	unsyncedCuts    = "power cuts without flush.messages=1"
	emptiedDisks    = "disks replaced"
	chosenCrashes   = "crashes at a chosen disk operation"
	cleanStops      = "clean stops"
	fullDisks       = "full disks"
	failedDisks     = "failing disks"
	pauses          = "pauses"
	partitions      = "partitions"
	delays          = "delayed links"
	cuts            = "cut connections"
	expiries        = "expired sessions"
	storePartitions = "brokers cut off from ZooKeeper"
	outages         = "ZooKeeper outages"
	lostAnswers     = "spells of writes of unknown outcome"
	depositions     = "controllers deposed"
	ambushed        = "ambushes at a chosen ZooKeeper write"
)

func kindsOfFault() []string {
	return []string{
		kills, powerCuts, blackouts, unsyncedCuts, emptiedDisks, chosenCrashes, cleanStops, fullDisks, failedDisks, pauses,
		partitions, delays, cuts, expiries, storePartitions, outages, lostAnswers, depositions, ambushed,
	}
}

// storm brings overlapping faults until ctx ends, and returns once all have passed.
func (w *world) storm(ctx context.Context) {
	all := []fault{
		blow.kill, blow.cutPower, blow.cutPower, blow.blackOut, blow.replaceDisk, blow.crashAtOperation, blow.crashAtOperation, blow.restartCleanly,
		blow.fillDisk, blow.failDisk, blow.pause, blow.partitionOneWay, blow.partitionOneWay, blow.isolate, blow.delayLink, blow.cutConnections,
		blow.expireSession, blow.cutOffFromStore, blow.stopStore, blow.loseStoreAnswers, blow.deposeController, blow.ambushWrite, blow.ambushWrite, blow.ambushJoiner,
	}
	// Each seed has only some kinds, so that no kind always masks another.
	var kinds []fault
	for range 2 + w.random.IntN(6) {
		kinds = append(kinds, pick(w.random, all...))
	}
	var passing sync.WaitGroup
	for pace := pick(w.random, time.Second, 3*time.Second, 3*time.Second, 6*time.Second); checker.Sleep(ctx, within(w.random, pace)); {
		bring, order := pick(w.random, kinds...), w.random.Perm(len(w.machines))
		b := blow{
			w: w, m: w.machines[order[0]], peer: w.machines[order[1]], random: rand.New(rand.NewPCG(w.seed, w.random.Uint64())),
			span: within(w.random, pick(w.random, 50*time.Millisecond, 2*time.Second, 10*time.Second)),
		}
		passing.Go(func() { bring(b) })
	}
	passing.Wait()
	w.Note("every fault has passed")
}

func (w *world) struck(kind, what string) {
	w.Count(faultPrefix+kind, 1)
	w.Note("FAULT: %s", what)
}

// lasting calls begin, and after the span what that returned.
func (b blow) lasting(kind, what string, begin func() (ends []func())) {
	b.w.struck(kind, fmt.Sprint(what, ", for ", b.span.Round(time.Millisecond)))
	ends := begin()
	time.Sleep(b.span)
	b.w.Note("OVER: %s", what)
	for _, end := range ends {
		end()
	}
}

// alone runs a fault that needs the machine's process and disk to itself, unless another has them.
func (b blow) alone(run func(*process)) {
	if b.m.busy.CompareAndSwap(false, true) {
		defer b.m.busy.Store(false)
		run(b.m.current())
	}
}

// reboot starts the broker again after the span. At times it first crashes in its recovery.
func (b blow) reboot() {
	time.Sleep(b.span)
	if b.random.IntN(6) == 0 {
		b.m.boot(func(p *process) { b.arm(p, 12, "") })
		checker.Sleep(b.m.current().life, 200*time.Millisecond)
		b.m.current().crash(memfs.LoseNothing)
	}
	b.w.Note("OVER: %s starts again", b.m.name)
	b.m.boot(nil)
}

func (b blow) kill() {
	b.alone(func(p *process) {
		b.w.struck(kills, b.m.name+" is killed")
		p.crash(memfs.LoseNothing)
		b.reboot()
	})
}

func (b blow) cutPower() {
	loss := pick(b.random, memfs.PowerCuts()...)
	if !b.w.synced {
		b.loseData(unsyncedCuts, "has lost what it had not synced ("+loss.String()+")", func(disk *memfs.FS) *memfs.FS { return disk.Crash(loss, b.random.Uint64()) })
		return
	}
	b.alone(func(p *process) {
		b.w.struck(powerCuts, b.m.name+" loses power ("+loss.String()+")")
		p.crash(loss)
		b.reboot()
	})
}

func (b blow) replaceDisk() {
	b.loseData(emptiedDisks, "has an empty disk", func(*memfs.FS) *memfs.FS { return memfs.New() })
}

// loseData takes acknowledged records from a broker where the promise survives
// that: the broker is in no ISR when it returns, and a leader that had seen it catch
// up must name the life in which it did (KIP-903). Anywhere else it is only a kill.
func (b blow) loseData(kind, what string, remains func(*memfs.FS) *memfs.FS) {
	b.alone(func(p *process) {
		b.w.struck(kills, b.m.name+" is killed")
		p.crash(memfs.LoseNothing)
		time.Sleep(sessionTimeout + 200*time.Millisecond)
		if !b.w.watch.inAnyISR(b.m.id) && b.w.settings["inter.broker.protocol.version"] == "3.9" {
			b.w.struck(kind, b.m.name+" "+what)
			b.m.mount(remains(b.m.inspect()))
		}
		b.span /= 4
		b.reboot()
	})
}

// blackOut spares only machines that another fault has. Without flush.messages=1 it kills.
func (b blow) blackOut() {
	if b.w.synced && !slices.ContainsFunc(b.w.machines, func(m *machine) bool { return m.busy.Load() }) {
		b.w.struck(blackouts, "the power fails everywhere")
	}
	var all sync.WaitGroup
	for _, m := range b.w.machines {
		each := blow{w: b.w, m: m, span: within(b.random, b.span), random: rand.New(rand.NewPCG(b.w.seed, b.random.Uint64()))}
		if b.w.synced {
			all.Go(each.cutPower)
		} else {
			all.Go(each.kill)
		}
	}
	all.Wait()
}

// arm makes a process crash at one of its next few changes to the disk, of one kind or of any.
func (b blow) arm(p *process, among int64, kind memfs.Kind) {
	loss := memfs.LoseNothing
	if b.w.synced {
		loss = pick(b.random, append(memfs.PowerCuts(), loss)...)
	}
	var left atomic.Int64
	left.Store(1 + b.random.Int64N(among))
	p.afflict(func(op memfs.Op) error {
		if (op.Kind == kind || kind == "" && op.Kind.Mutates()) && left.Add(-1) == 0 {
			b.w.struck(chosenCrashes, fmt.Sprintf("%s crashes (%v) before it can %s %s", b.m.name, loss, op.Kind, op.Path))
			p.crash(loss)
		}
		return nil
	})
}

func (b blow) crashAtOperation() {
	b.alone(func(p *process) {
		b.arm(p, pick[int64](b.random, 2, 8), pick(b.random, "", memfs.Sync, memfs.SyncDir, memfs.Create, memfs.Rename, memfs.Rename, memfs.Remove, memfs.Truncate))
		if b.random.IntN(5) == 0 {
			p.stop()
		} else if checker.Sleep(p.life, 5*time.Second) {
			p.trouble.Store(nil)
			return
		}
		b.reboot()
	})
}

func (b blow) restartCleanly() {
	b.alone(func(p *process) {
		b.w.struck(cleanStops, b.m.name+" is stopped")
		if p.stop() {
			if err := b.w.CheckFiles(b.m.id); err != nil {
				b.w.Failf("after a clean stop: %v", err)
			}
		}
		b.reboot()
	})
}

func (b blow) fillDisk() {
	b.alone(func(p *process) {
		b.lasting(fullDisks, b.m.name+" has a full disk", func() []func() {
			p.disk.SetCapacity(p.disk.Used() + pick[int64](b.random, 0, 0, 8<<10))
			return []func(){func() { p.disk.SetCapacity(1 << 40) }}
		})
	})
}

// failDisk has one log directory fail some operations, or all. A restart repairs it.
func (b blow) failDisk() {
	b.alone(func(p *process) {
		dir, kind, once := pick(b.random, b.m.dirs...), pick(b.random, "", memfs.Write, memfs.Sync, memfs.Read, memfs.Rename, memfs.Create, memfs.SyncDir), b.random.IntN(3) == 0
		var failed atomic.Bool
		trouble := func(op memfs.Op) error {
			if kind != "" && op.Kind != kind || !strings.HasPrefix(op.Path, dir) {
				return nil
			}
			if !failed.Swap(true) {
				b.w.struck(failedDisks, fmt.Sprintf("%s cannot %s %s (only once: %v)", b.m.name, op.Kind, op.Path, once))
			} else if once {
				return nil
			}
			return syscall.EIO
		}
		p.afflict(trouble)
		time.Sleep(b.span + time.Second)
		if b.random.IntN(3) == 0 {
			// The first restart finds the directory no better.
			p.crash(memfs.LoseNothing)
			b.m.boot(func(next *process) { next.afflict(trouble) })
			time.Sleep(sessionTimeout + time.Second)
		}
		if p = b.m.current(); b.random.IntN(2) == 0 {
			p.stop()
		}
		p.crash(memfs.LoseNothing)
		b.span /= 4
		b.reboot()
	})
}

// loseStore shuts a process off from the store, whose patience then runs out.
func (p *process) loseStore() (regain func()) {
	open := p.toStore.shut()
	expiry := time.AfterFunc(sessionTimeout, func() { p.w.tree.Expire(p.sessionID.Load()) })
	return func() {
		expiry.Stop()
		open()
	}
}

// pause stalls all that a process hears and does. Its timers still fire, but what
// they lead to waits too. It resumes with the state that it had, and may act on
// that for a while before it hears from the store.
func (b blow) pause() {
	b.alone(func(p *process) {
		net, name, regain := b.w.net, b.m.name, p.loseStore()
		b.lasting(pauses, name+" is paused", func() []func() {
			return []func(){p.toDisk.shut(), net.Partition(name, memnet.Any), net.Partition(memnet.Any, name), net.Partition(name, name)}
		})
		time.Sleep(within(b.random, pick(b.random, 0, time.Second)))
		regain()
	})
}

func (b blow) cutOffFromStore() {
	b.alone(func(p *process) {
		b.lasting(storePartitions, b.m.name+" cannot reach ZooKeeper", func() []func() { return []func(){p.loseStore()} })
	})
}

func (b blow) expireSession() {
	b.alone(func(p *process) {
		b.w.struck(expiries, b.m.name+" has its session expire")
		b.w.tree.Expire(p.sessionID.Load())
	})
}

func (b blow) partitionOneWay() {
	b.lasting(partitions, b.m.name+" cannot reach "+b.peer.name, func() []func() { return []func(){b.w.net.Partition(b.m.name, b.peer.name)} })
}

// isolate leaves a broker its clients and its session.
func (b blow) isolate() {
	b.lasting(partitions, b.m.name+" cannot reach the other brokers", func() (heals []func()) {
		for _, other := range b.w.machines {
			if other != b.m {
				heals = append(heals, b.w.net.Partition(b.m.name, other.name))
			}
		}
		return heals
	})
}

func (b blow) delayLink() {
	delay := within(b.random, 700*time.Millisecond)
	b.lasting(delays, b.m.name+" sends "+delay.String()+" late", func() []func() { return []func(){b.w.net.Delay(b.m.name, memnet.Any, delay)} })
}

// cutConnections loses what was on its way.
func (b blow) cutConnections() {
	b.span /= 4
	b.lasting(cuts, b.m.name+"'s output is dropped", func() []func() {
		return []func(){func() { b.w.net.Cut(b.m.name, memnet.Any) }, b.w.net.Partition(b.m.name, memnet.Any)}
	})
}

// stopStore at times ends every session, as an ensemble that comes back slowly does.
func (b blow) stopStore() {
	tree, expire := b.w.tree, b.random.IntN(3) == 0
	b.lasting(outages, fmt.Sprint("ZooKeeper is away (sessions end: ", expire, ")"), func() []func() {
		return []func(){tree.Outage(), func() {
			for _, id := range tree.Sessions() {
				if expire {
					tree.Expire(id)
				}
			}
		}}
	})
}

func (b blow) loseStoreAnswers() {
	var mu sync.Mutex
	b.lasting(lostAnswers, "ZooKeeper loses requests and answers", func() []func() {
		b.w.tree.Intercept(func(int64, []znode.Op) memstore.Fault {
			mu.Lock()
			defer mu.Unlock()
			delay := time.Millisecond + within(b.random, 200*time.Millisecond)
			return pick(b.random, memstore.Fault{Delay: delay}, memstore.Fault{Delay: delay, LoseResponse: true}, memstore.Fault{Delay: delay, Err: znode.ErrUnknownOutcome})
		})
		return []func(){func() { b.w.tree.Intercept(nil) }}
	})
}

func (b blow) deposeController() {
	ctx := b.w.t.Context()
	session, err := b.w.tree.Connect(ctx)
	if err != nil {
		return
	}
	defer session.Close()
	if _, err = session.Multi(ctx, znode.Delete(znode.ControllerPath, znode.AnyVersion)); err == nil {
		b.w.struck(depositions, "/controller is deleted")
	}
}
