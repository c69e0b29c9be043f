package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/network/memnet"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/internal/sys/wake"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// injection is one occurrence of a fault. It affects a machine and perhaps a peer, for
// about its duration.
type injection struct {
	c        *cluster
	m, peer  *machine
	duration time.Duration
	random   *rand.Rand
}

type fault func(injection)

// faultPrefix marks the faults among the checker's counts.
const faultPrefix = "fault: "

// The kinds of fault that are counted.
const (
	kills                 = "kills"
	powerCuts             = "power cuts"
	clusterPowerCuts      = "power cuts everywhere at once"
	clusterRestarts       = "restarts of the whole cluster"
	slowDisks             = "slow disks"
	imports               = "imports of old metadata"
	snapshotRestores      = "restores of an old ZooKeeper snapshot"
	acceptedLosses        = "partitions that waited for the operator"
	uncleanElections      = "unclean elections while a better copy is down"
	chosenCrashes         = "crashes at a chosen disk operation"
	cleanStops            = "clean stops"
	fullDisks             = "full disks"
	failedDisks           = "failing disks"
	pauses                = "pauses"
	partitions            = "network partitions"
	delays                = "delayed links"
	cuts                  = "cut connections"
	sessionExpiries       = "expired sessions"
	storePartitions       = "brokers cut off from ZooKeeper"
	outages               = "ZooKeeper outages"
	unknownOutcomes       = "periods of ZooKeeper writes with unknown outcome"
	controllerDepositions = "controllers deposed"
	writeStalls           = "stalls at a chosen ZooKeeper write"
)

func faultKinds() []string {
	kinds := []string{
		kills, powerCuts, clusterPowerCuts, clusterRestarts, chosenCrashes, cleanStops, fullDisks, failedDisks, slowDisks, pauses,
		partitions, delays, cuts, sessionExpiries, storePartitions, outages, unknownOutcomes, controllerDepositions, writeStalls,
		imports, snapshotRestores, acceptedLosses, uncleanElections,
	}
	for _, d := range damages() {
		kinds = append(kinds, d.kind())
	}
	return kinds
}

// injectFaults injects overlapping faults until ctx ends, and returns once all have
// ended.
func (c *cluster) injectFaults(ctx context.Context) {
	all := []fault{
		injection.kill, injection.cutPower, injection.cutPower, injection.cutPowerOfSeveral, injection.cutPowerEverywhere,
		injection.damageDisk, injection.damageDisk, injection.restartCluster,
		injection.crashAtOperation, injection.crashAtOperation, injection.controlledRestart,
		injection.fillDisk, injection.failDisk, injection.slowDisk, injection.pause,
		injection.partitionOneWay, injection.partitionOneWay, injection.isolate, injection.delayLink, injection.cutConnections,
		injection.expireSession, injection.cutOffFromStore, injection.stopStore, injection.loseStoreResponses,
		injection.deposeController, injection.faultDuringWrite, injection.faultDuringWrite, injection.stallISRExpansion,
	}
	// Each seed gets only some kinds, so that none always masks a bug that another would
	// show.
	var kinds []fault
	for range 2 + c.random.IntN(6) {
		kinds = append(kinds, pick(c.random, all...))
	}
	if c.restoresMetadata {
		kinds = append(kinds, injection.restoreMetadata, injection.restoreMetadata)
	}
	var active sync.WaitGroup
	for interval := pick(c.random, time.Second, 3*time.Second, 3*time.Second, 6*time.Second); wake.After(ctx, within(c.random, interval)); {
		inject, order := pick(c.random, kinds...), c.random.Perm(len(c.machines))
		in := injection{
			c: c, m: c.machines[order[0]], peer: c.machines[order[1]], random: rand.New(rand.NewPCG(c.seed, c.random.Uint64())),
			duration: within(c.random, pick(c.random, 50*time.Millisecond, 2*time.Second, 10*time.Second)),
		}
		active.Go(func() { inject(in) })
	}
	active.Wait()
	c.Logf("every fault has ended")
}

func (c *cluster) recordFault(kind, what string) {
	c.Count(faultPrefix+kind, 1)
	c.Logf("FAULT: %s", what)
}

// injectFor calls begin, waits for the duration, and calls the functions that begin
// returned.
func (in injection) injectFor(kind, what string, begin func() (ends []func())) {
	in.c.recordFault(kind, fmt.Sprint(what, ", for ", in.duration.Round(time.Millisecond)))
	ends := begin()
	time.Sleep(in.duration)
	in.c.Logf("OVER: %s", what)
	for _, end := range ends {
		end()
	}
}

// exclusively runs a fault that needs sole use of the machine's process and disk. It
// does nothing if another fault has them.
func (in injection) exclusively(run func(*process)) {
	if in.m.busy.CompareAndSwap(false, true) {
		defer in.m.busy.Store(false)
		run(in.m.current())
	}
}

// acquire waits for sole use of the machine's process and disk.
func (m *machine) acquire() (release func()) {
	for !m.busy.CompareAndSwap(false, true) {
		time.Sleep(100 * time.Millisecond)
	}
	return func() { m.busy.Store(false) }
}

// on returns an injection of up to the same duration for another machine.
func (in injection) on(m *machine) injection {
	return injection{c: in.c, m: m, duration: within(in.random, in.duration), random: rand.New(rand.NewPCG(in.c.seed, in.random.Uint64()))}
}

// restart starts the broker again after the duration. Sometimes it first crashes during
// log recovery.
func (in injection) restart() {
	if in.random.IntN(3) == 0 {
		in.m.backUp()
	}
	time.Sleep(in.duration)
	if in.random.IntN(6) == 0 {
		in.m.start(func(p *process) { in.armCrash(p, 12, "") })
		wake.After(in.m.current().ctx, 200*time.Millisecond)
		in.m.current().crash(memfs.LoseNothing)
	}
	in.c.Logf("OVER: %s starts again", in.m.name)
	in.m.start(nil)
}

func (in injection) kill() {
	in.exclusively(func(p *process) {
		in.c.recordFault(kills, in.m.name+" is killed")
		p.crash(memfs.LoseNothing)
		in.restart()
	})
}

// armCrash makes a process crash at one of its next few disk operations of a kind. The
// empty kind means any that changes the disk.
func (in injection) armCrash(p *process, among int64, kind memfs.Kind) {
	loss := pick(in.random, append(memfs.PowerCuts(), memfs.LoseNothing, memfs.LoseNothing)...)
	var left atomic.Int64
	left.Store(1 + in.random.Int64N(among))
	p.setDiskFault(func(op memfs.Op) error {
		if (op.Kind == kind || kind == "" && op.Kind.Mutates()) && left.Add(-1) == 0 {
			in.c.recordFault(chosenCrashes, fmt.Sprintf("%s crashes (%v) before it can %s %s", in.m.name, loss, op.Kind, op.Path))
			p.crash(loss)
		}
		return nil
	})
}

func (in injection) crashAtOperation() {
	in.exclusively(func(p *process) {
		in.armCrash(p, pick[int64](in.random, 2, 8), pick(in.random, "", memfs.Sync, memfs.SyncDir, memfs.Create, memfs.Rename, memfs.Rename, memfs.Remove, memfs.Truncate))
		if in.random.IntN(5) == 0 {
			p.stop()
		} else if wake.After(p.ctx, 5*time.Second) {
			p.diskFault.Store(nil)
			return
		}
		in.restart()
	})
}

func (in injection) controlledRestart() {
	in.exclusively(func(p *process) {
		in.c.recordFault(cleanStops, in.m.name+" is stopped")
		if p.stop() {
			if err := in.c.CheckFiles(in.m.id); err != nil {
				in.c.Failf("after a clean stop: %v", err)
			}
		}
		in.restart()
	})
}

func (in injection) fillDisk() {
	in.exclusively(func(p *process) {
		in.injectFor(fullDisks, in.m.name+" has a full disk", func() []func() {
			in.c.monitor.onDiskTrouble(in.m)
			p.disk.SetCapacity(p.disk.Used() + pick[int64](in.random, 0, 0, 8<<10))
			return []func(){func() { in.m.snapshotDisk().SetCapacity(1 << 40) }}
		})
	})
}

// failDisk has one log directory fail some operations, or all. A restart repairs it.
func (in injection) failDisk() {
	in.exclusively(func(p *process) {
		dir, kind, once := pick(in.random, in.m.dirs...), pick(in.random, "", memfs.Write, memfs.Sync, memfs.Read, memfs.Rename, memfs.Create, memfs.SyncDir), in.random.IntN(3) == 0
		var failed atomic.Bool
		diskFault := func(op memfs.Op) error {
			if kind != "" && op.Kind != kind || !strings.HasPrefix(op.Path, dir) {
				return nil
			}
			if !failed.Swap(true) {
				in.c.monitor.onDiskTrouble(in.m)
				in.c.recordFault(failedDisks, fmt.Sprintf("%s cannot %s %s (only once: %v)", in.m.name, op.Kind, op.Path, once))
			} else if once {
				return nil
			}
			return syscall.EIO
		}
		p.setDiskFault(diskFault)
		time.Sleep(in.duration + time.Second)
		if in.random.IntN(3) == 0 {
			// The directory still fails at the first restart.
			p.crash(memfs.LoseNothing)
			in.m.start(func(next *process) { next.setDiskFault(diskFault) })
			time.Sleep(sessionTimeout + time.Second)
		}
		if p = in.m.current(); in.random.IntN(2) == 0 {
			p.stop()
		}
		p.crash(memfs.LoseNothing)
		in.duration /= 4
		in.restart()
	})
}

// slowDisk widens the time between a write and its fsync, on the exact runtime.
func (in injection) slowDisk() {
	p, delay := in.m.current(), within(in.random, 300*time.Millisecond)
	in.injectFor(slowDisks, fmt.Sprint(in.m.name, " takes ", delay, " longer to fsync"), func() []func() {
		p.syncDelay.Add(int64(delay))
		return []func(){func() { p.syncDelay.Add(-int64(delay)) }}
	})
}

// disconnectStore cuts a process off from the store. Its session expires after the
// session timeout.
func (p *process) disconnectStore() (reconnect func()) {
	open := p.toStore.block()
	expiry := time.AfterFunc(sessionTimeout, func() { p.c.store.Expire(p.sessionID.Load()) })
	return func() {
		expiry.Stop()
		open()
	}
}

// pause blocks all of a process's I/O. Its timers still fire, but the I/O they start
// blocks too. It resumes with stale state, and may act on that for a while before it
// reaches the store again.
func (in injection) pause() {
	in.exclusively(func(p *process) {
		net, name, reconnect := in.c.net, in.m.name, p.disconnectStore()
		in.injectFor(pauses, name+" is paused", func() []func() {
			return []func(){p.toDisk.block(), net.Partition(name, memnet.Any), net.Partition(memnet.Any, name), net.Partition(name, name)}
		})
		time.Sleep(within(in.random, pick(in.random, 0, time.Second)))
		reconnect()
	})
}

func (in injection) cutOffFromStore() {
	in.exclusively(func(p *process) {
		in.injectFor(storePartitions, in.m.name+" cannot reach ZooKeeper", func() []func() { return []func(){p.disconnectStore()} })
	})
}

func (in injection) expireSession() {
	in.exclusively(func(p *process) {
		in.c.recordFault(sessionExpiries, in.m.name+" has its session expire")
		in.c.store.Expire(p.sessionID.Load())
	})
}

func (in injection) partitionOneWay() {
	in.injectFor(partitions, in.m.name+" cannot reach "+in.peer.name, func() []func() { return []func(){in.c.net.Partition(in.m.name, in.peer.name)} })
}

// isolate cuts a broker off from the other brokers, but not from clients or ZooKeeper.
func (in injection) isolate() {
	in.injectFor(partitions, in.m.name+" cannot reach the other brokers", func() (heals []func()) {
		for _, other := range in.c.machines {
			if other != in.m {
				heals = append(heals, in.c.net.Partition(in.m.name, other.name))
			}
		}
		return heals
	})
}

func (in injection) delayLink() {
	delay := within(in.random, 700*time.Millisecond)
	in.injectFor(delays, in.m.name+" sends "+delay.String()+" late", func() []func() { return []func(){in.c.net.Delay(in.m.name, memnet.Any, delay)} })
}

// cutConnections resets a broker's connections, and loses the data in flight.
func (in injection) cutConnections() {
	in.duration /= 4
	in.injectFor(cuts, in.m.name+"'s output is dropped", func() []func() {
		return []func(){func() { in.c.net.Cut(in.m.name, memnet.Any) }, in.c.net.Partition(in.m.name, memnet.Any)}
	})
}

// stopStore makes ZooKeeper unavailable. Sometimes every session then expires, as when
// an ensemble recovers slowly.
func (in injection) stopStore() {
	store, expire := in.c.store, in.random.IntN(3) == 0
	in.injectFor(outages, fmt.Sprint("ZooKeeper is down (sessions expire: ", expire, ")"), func() []func() {
		return []func(){store.Outage(), func() {
			for _, id := range store.Sessions() {
				if expire {
					store.Expire(id)
				}
			}
		}}
	})
}

func (in injection) loseStoreResponses() {
	var mu sync.Mutex
	in.injectFor(unknownOutcomes, "ZooKeeper loses requests and responses", func() []func() {
		in.c.store.Intercept(func(int64, []znode.Op) memstore.Fault {
			mu.Lock()
			defer mu.Unlock()
			delay := time.Millisecond + within(in.random, 200*time.Millisecond)
			return pick(in.random, memstore.Fault{Delay: delay}, memstore.Fault{Delay: delay, LoseResponse: true}, memstore.Fault{Delay: delay, Err: znode.ErrUnknownOutcome})
		})
		return []func(){func() { in.c.store.Intercept(nil) }}
	})
}

func (in injection) deposeController() {
	ctx := in.c.t.Context()
	session, err := in.c.store.Connect(ctx)
	if err != nil {
		return
	}
	defer session.Close()
	if _, err = session.Multi(ctx, znode.Delete(znode.ControllerPath, znode.AnyVersion)); err == nil {
		in.c.recordFault(controllerDepositions, "/controller is deleted")
	}
}
