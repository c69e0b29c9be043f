package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/wake"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

const (
	// injectionLimit is several times what the longest round's faults take.
	injectionLimit = 8 * time.Minute
	// recoveryLimit is the longest time between two waves.
	recoveryLimit = 15 * time.Second
)

// A fault is one kind of failure. inject returns once it has ended.
type fault struct {
	name   string
	inject func(*injection)
}

// An injection is one occurrence of a fault.
type injection struct {
	*round
	ctx      context.Context
	name     string
	random   *rand.Rand
	injected bool
}

// injectFaults injects every kind of fault, and returns once all have ended. Major
// faults can stop the cluster, so they come in waves, with just enough time between for
// it to accept writes again: a cluster that is always down has nothing to lose. Minor
// faults run throughout, and so hit each recovery.
func (r *round) injectFaults(load *harness.Load) {
	ctx, cancel := context.WithTimeout(r.t.Context(), injectionLimit)
	defer cancel()
	var firstPass, minor sync.WaitGroup
	firstPass.Add(1)
	minor.Go(func() {
		random := rand.New(rand.NewPCG(r.seed, 1))
		for passDone := sync.OnceFunc(firstPass.Done); ; {
			for _, f := range shuffled(random, minorFaults()) {
				r.inject(ctx, f, random.Uint64())
			}
			if passDone(); ctx.Err() != nil {
				return
			}
		}
	})

	random := rand.New(rand.NewPCG(r.seed, 2))
	for i, wave := range r.planWaves(random) {
		if i > 0 {
			awaitWrites(ctx, load)
		}
		wake.After(ctx, between(random, 2*pollInterval, time.Second))
		var active sync.WaitGroup
		for _, f := range wave {
			delay, seed := between(random, 0, time.Second), random.Uint64()
			active.Go(func() {
				time.Sleep(delay)
				r.inject(ctx, f, seed)
			})
		}
		active.Wait()
	}
	firstPass.Wait()
	cancel()
	minor.Wait()

	for _, f := range slices.Concat(append(majorFaults(), minorFaults())...) {
		if r.faults[f.name] == 0 {
			r.checker.Failf("in %v there was no occasion to %s", injectionLimit, f.name)
		}
	}
}

// planWaves uses each major fault once, and puts no two of a family in one wave.
func (r *round) planWaves(random *rand.Rand) (waves [][]fault) {
	families := majorFaults()
	for i := range families {
		families[i] = shuffled(random, families[i])
	}
	for len(families) > 0 {
		families = shuffled(random, families)
		var wave []fault
		for i := range min(pick(random, r.waveSizes...), len(families)) {
			wave, families[i] = append(wave, families[i][0]), families[i][1:]
		}
		waves = append(waves, wave)
		families = slices.DeleteFunc(families, func(family []fault) bool { return len(family) == 0 })
	}
	return waves
}

// awaitWrites waits until most partitions accept writes. It gives up silently, since
// minor faults are still active.
func awaitWrites(ctx context.Context, load *harness.Load) {
	ctx, cancel := context.WithTimeout(ctx, recoveryLimit)
	defer cancel()
	for served := load.Progress(); served() <= 0.5 && ctx.Err() == nil; {
		time.Sleep(pollInterval)
	}
}

func (r *round) inject(ctx context.Context, f fault, seed uint64) {
	if ctx.Err() != nil {
		return
	}
	in := &injection{round: r, ctx: ctx, name: f.name, random: rand.New(rand.NewPCG(r.seed, seed))}
	if f.inject(in); in.injected {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.faults[f.name]++
	}
}

// during logs and counts a fault that is active while apply runs.
func (in *injection) during(target any, apply func()) {
	in.injected = true
	in.checker.Logf("FAULT: %s: %v", in.name, target)
	in.countActive(1)
	defer in.countActive(-1)
	apply()
	in.checker.Logf("OVER: %s: %v", in.name, target)
}

func (r *round) countActive(change int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.active > 0 {
		r.underFaults += time.Since(r.since)
	}
	r.active, r.since = r.active+change, time.Now()
}

// A faultDuration is how long a fault lasts.
type faultDuration func(*rand.Rand) time.Duration

func briefly(random *rand.Rand) time.Duration { return between(random, pollInterval, sessionTimeout/2) }

func pastSessionTimeout(random *rand.Rand) time.Duration {
	return between(random, sessionTimeout+time.Second, 2*sessionTimeout)
}

func anyDuration(random *rand.Rand) time.Duration {
	return pick(random, briefly, pastSessionTimeout)(random)
}

// hold lets a fault last, but not beyond the end of fault injection.
func (in *injection) hold(length faultDuration) { wake.After(in.ctx, length(in.random)) }

// await polls until found returns true, and returns false if fault injection ends first.
func (in *injection) await(found func() bool) bool {
	for !found() {
		if !wake.After(in.ctx, pollInterval) {
			return false
		}
	}
	return true
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func shuffled[T any](random *rand.Rand, all []T) []T {
	random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

func between(random *rand.Rand, least, limit time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(limit-least)))
}

func hosts[T fmt.Stringer](members ...T) (names []string) {
	for _, member := range members {
		names = append(names, member.String())
	}
	return names
}
