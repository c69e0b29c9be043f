package sim

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/judge"
	"github.com/klamm-mq/klamm/internal/network/memnet"
	"github.com/klamm-mq/klamm/internal/vfs/memfs"
	"github.com/klamm-mq/klamm/internal/znode"
	"github.com/klamm-mq/klamm/internal/znode/memstore"
)

// fault befalls a machine and perhaps a peer, and lasts about as long as span.
type fault func(m, peer *machine, span time.Duration, random *rand.Rand)

// storm brings overlapping faults until ctx ends, and returns once all have passed.
func (w *world) storm(ctx context.Context) {
	all := []fault{
		killProcess, killProcess, cutPower, restartCleanly, fillDisk, freeze,
		partitionOneWay, partitionOneWay, delayLink, cutConnections,
		expireSession, loseZooKeeperAnswers, deposeController,
	}
	// Each seed has only some kinds, so that no kind always masks another.
	var kinds []fault
	for range 2 + w.random.IntN(6) {
		kinds = append(kinds, all[w.random.IntN(len(all))])
	}
	var passing sync.WaitGroup
	for pace := pick(w.random, time.Second, 3*time.Second, 8*time.Second); judge.Sleep(ctx, within(w.random, pace)); {
		bring, random := kinds[w.random.IntN(len(kinds))], rand.New(rand.NewPCG(w.seed, w.random.Uint64()))
		order := w.random.Perm(len(w.machines))
		span := within(w.random, pick(w.random, 50*time.Millisecond, 2*time.Second, 10*time.Second))
		passing.Go(func() { bring(w.machines[order[0]], w.machines[order[1]], span, random) })
	}
	passing.Wait()
}

func within(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit)))
}

// heal waits for the last restarts.
func (w *world) heal() {
	w.Note("every fault has passed")
	for _, m := range w.machines {
		select {
		case <-m.process.started:
		case <-time.After(90 * time.Second):
			w.Failf("%s does not start", m.name)
			w.t.FailNow()
		}
	}
}

// alone runs a fault that needs the machine's process and disk to itself.
func (m *machine) alone(what string, span time.Duration, begin func() (end func())) {
	if !m.busy.TryLock() {
		return
	}
	defer m.busy.Unlock()
	m.w.lasting(m.name+" "+what, span, begin)
}

func (w *world) lasting(what string, span time.Duration, begin func() (end func())) {
	w.Note("FAULT: %s, for %v", what, span.Round(time.Millisecond))
	end := begin()
	time.Sleep(span)
	w.Note("OVER: %s", what)
	end()
}

func killProcess(m, _ *machine, span time.Duration, _ *rand.Rand) {
	m.alone("is killed", span, func() func() {
		m.crash(memfs.LoseNothing)
		return m.boot
	})
}

func cutPower(m, peer *machine, span time.Duration, random *rand.Rand) {
	if !m.w.synced {
		killProcess(m, peer, span, random)
		return
	}
	loss := pick(random, memfs.PowerCuts()...)
	m.alone("loses power ("+loss.String()+")", span, func() func() {
		m.crash(loss)
		return m.boot
	})
}

func restartCleanly(m, _ *machine, span time.Duration, _ *rand.Rand) {
	m.alone("is stopped", span, func() func() {
		m.stop()
		return m.boot
	})
}

func fillDisk(m, _ *machine, span time.Duration, _ *rand.Rand) {
	m.alone("has a full disk", span, func() func() {
		m.disk.SetCapacity(m.disk.Used())
		return func() { m.disk.SetCapacity(1 << 40) }
	})
}

// freeze is how a paused process looks from outside.
func freeze(m, _ *machine, span time.Duration, _ *rand.Rand) {
	m.alone("is silent", span, func() func() {
		w, session := m.w, m.process.sessionID()
		heals := []func(){w.net.Partition(m.name, memnet.Any), w.net.Partition(memnet.Any, m.name), w.tree.Disconnect(session)}
		expiry := time.AfterFunc(sessionTimeout, func() { w.tree.Expire(session) })
		return func() {
			expiry.Stop()
			for _, heal := range heals {
				heal()
			}
		}
	})
}

func expireSession(m, _ *machine, _ time.Duration, _ *rand.Rand) {
	m.alone("has its session expire", 0, func() func() {
		return func() { m.w.tree.Expire(m.process.sessionID()) }
	})
}

func partitionOneWay(m, peer *machine, span time.Duration, _ *rand.Rand) {
	m.w.lasting(m.name+" cannot reach "+peer.name, span, func() func() { return m.w.net.Partition(m.name, peer.name) })
}

func delayLink(m, _ *machine, span time.Duration, random *rand.Rand) {
	delay := within(random, 700*time.Millisecond)
	m.w.lasting(m.name+" sends "+delay.String()+" late", span, func() func() { return m.w.net.Delay(m.name, memnet.Any, delay) })
}

// cutConnections loses what was on its way.
func cutConnections(m, _ *machine, span time.Duration, _ *rand.Rand) {
	m.w.lasting(m.name+"'s output is dropped", span/4, func() func() {
		heal := m.w.net.Partition(m.name, memnet.Any)
		return func() {
			m.w.net.Cut(m.name, memnet.Any)
			heal()
		}
	})
}

func loseZooKeeperAnswers(m, _ *machine, span time.Duration, random *rand.Rand) {
	var mu sync.Mutex
	m.w.lasting("ZooKeeper loses requests and answers", span, func() func() {
		m.w.tree.Intercept(func(int64, []znode.Op) memstore.Fault {
			mu.Lock()
			defer mu.Unlock()
			delay := time.Millisecond + within(random, 200*time.Millisecond)
			return pick(random, memstore.Fault{Delay: delay}, memstore.Fault{Delay: delay, LoseAnswer: true}, memstore.Fault{Delay: delay, Err: znode.ErrUnknownOutcome})
		})
		return func() { m.w.tree.Intercept(nil) }
	})
}

func deposeController(m, _ *machine, _ time.Duration, _ *rand.Rand) {
	ctx := m.w.t.Context()
	session, err := m.w.tree.Connect(ctx)
	if err == nil {
		defer session.Close()
		_, err = session.Multi(ctx, znode.Delete(znode.ControllerPath, znode.AnyVersion))
	}
	m.w.Note("FAULT: /controller is deleted: %v", err)
}
