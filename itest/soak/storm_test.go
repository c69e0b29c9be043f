package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/testing/checker"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

const (
	// stormLimit is several times what the longest storm takes.
	stormLimit = 8 * time.Minute
	// recoveryLimit is the longest time between two waves.
	recoveryLimit = 15 * time.Second
)

// A fault is one kind of harm. bring returns once it has passed.
type fault struct {
	name  string
	bring func(*blow)
}

// A blow is one occurrence of a fault.
type blow struct {
	*round
	ctx    context.Context
	name   string
	random *rand.Rand
	struck bool
}

// storm brings every kind of fault, and returns once all have passed. Those that
// can stop the cluster come in waves, with just enough time between for it to
// take writes again: a cluster that is always down has nothing to lose. The
// others go on throughout, and so fall on each recovery.
func (r *round) storm(load *harness.Load) {
	ctx, calm := context.WithTimeout(r.t.Context(), stormLimit)
	defer calm()
	var firstDeal, drizzling sync.WaitGroup
	firstDeal.Add(1)
	drizzling.Go(func() {
		random := rand.New(rand.NewPCG(r.seed, 1))
		for dealt := sync.OnceFunc(firstDeal.Done); ; {
			for _, f := range shuffled(random, lesserFaults()) {
				r.bring(ctx, f, random.Uint64())
			}
			if dealt(); ctx.Err() != nil {
				return
			}
		}
	})

	random := rand.New(rand.NewPCG(r.seed, 2))
	for i, wave := range r.planWaves(random) {
		if i > 0 {
			awaitWrites(ctx, load)
		}
		checker.Sleep(ctx, between(random, 2*glance, time.Second))
		var passing sync.WaitGroup
		for _, f := range wave {
			delay, seed := between(random, 0, time.Second), random.Uint64()
			passing.Go(func() {
				time.Sleep(delay)
				r.bring(ctx, f, seed)
			})
		}
		passing.Wait()
	}
	firstDeal.Wait()
	calm()
	drizzling.Wait()

	for _, f := range slices.Concat(append(greaterFaults(), lesserFaults())...) {
		if r.faults[f.name] == 0 {
			r.judge.Failf("in %v the storm found no occasion to %s", stormLimit, f.name)
		}
	}
}

// planWaves deals each greater fault once, and no two of a family to one wave.
func (r *round) planWaves(random *rand.Rand) (waves [][]fault) {
	families := greaterFaults()
	for i := range families {
		families[i] = shuffled(random, families[i])
	}
	for len(families) > 0 {
		families = shuffled(random, families)
		var wave []fault
		for i := range min(pick(random, r.widths...), len(families)) {
			wave, families[i] = append(wave, families[i][0]), families[i][1:]
		}
		waves = append(waves, wave)
		families = slices.DeleteFunc(families, func(family []fault) bool { return len(family) == 0 })
	}
	return waves
}

// awaitWrites waits until most partitions take writes. It demands nothing, since
// faults are still in force.
func awaitWrites(ctx context.Context, load *harness.Load) {
	ctx, cancel := context.WithTimeout(ctx, recoveryLimit)
	defer cancel()
	for served := load.Progress(); served() <= 0.5 && ctx.Err() == nil; {
		time.Sleep(glance)
	}
}

func (r *round) bring(ctx context.Context, f fault, seed uint64) {
	if ctx.Err() != nil {
		return
	}
	b := &blow{round: r, ctx: ctx, name: f.name, random: rand.New(rand.NewPCG(r.seed, seed))}
	if f.bring(b); b.struck {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.faults[f.name]++
	}
}

// during tells the story of a fault that is in force while harm runs.
func (b *blow) during(target any, harm func()) {
	b.struck = true
	b.judge.Note("FAULT: %s: %v", b.name, target)
	b.countInForce(1)
	defer b.countInForce(-1)
	harm()
	b.judge.Note("OVER: %s: %v", b.name, target)
}

func (r *round) countInForce(change int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inForce > 0 {
		r.underFaults += time.Since(r.since)
	}
	r.inForce, r.since = r.inForce+change, time.Now()
}

// A span is how long a fault lasts.
type span func(*rand.Rand) time.Duration

func briefly(random *rand.Rand) time.Duration { return between(random, glance, session/2) }

func pastTheSession(random *rand.Rand) time.Duration {
	return between(random, session+time.Second, 2*session)
}

func anySpan(random *rand.Rand) time.Duration { return pick(random, briefly, pastTheSession)(random) }

// hold lets a fault last, but not beyond the storm's end.
func (b *blow) hold(length span) { checker.Sleep(b.ctx, length(b.random)) }

// await polls until found reports true, and reports false if the storm ends first.
func (b *blow) await(found func() bool) bool {
	for !found() {
		if !checker.Sleep(b.ctx, glance) {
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
