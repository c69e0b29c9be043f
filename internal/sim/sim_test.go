package sim

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

var (
	firstSeed  = flag.Uint64("seed", 1, "the first seed")
	seeds      = flag.Uint64("seeds", 6, "how many seeds to run")
	churnPause = flag.Duration("churn-pause", 8*time.Second, "simulated time between rounds of churn")
)

// One processor makes a seed more repeatable. It also keeps two timers of a
// bubble from running at once, which can crash Go 1.26's race detector.
func TestMain(m *testing.M) {
	runtime.GOMAXPROCS(1)
	m.Run()
}

// stormLength is simulated time. It covers several session timeouts.
const stormLength = 40 * time.Second

func TestNothingIsLostAndTheClusterRecovers(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { simulate(t, seed) })
		})
	}
}

func simulate(t *testing.T, seed uint64) {
	w := newWorld(t, seed, nil)
	defer w.end()
	w.Prepare()

	ctx, calm := context.WithTimeout(t.Context(), stormLength)
	defer calm()
	var work sync.WaitGroup
	work.Go(func() { w.Work(ctx) })
	w.storm(ctx)
	work.Wait()

	w.heal()
	w.Audit()
}
