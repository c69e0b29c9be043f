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
	admin := w.newClient("admin")
	w.createTopics(admin)

	ctx, calm := context.WithTimeout(t.Context(), stormLength)
	defer calm()
	book := newLedger(w)
	var actors sync.WaitGroup
	for i, act := range []func(context.Context, *client, *ledger){
		producePlainly, produceIdempotently, produceIdempotently, transact, consume, consume, commitOffsets, administer,
	} {
		actors.Go(func() { act(ctx, w.newClient(fmt.Sprint("client", i)), book) })
	}
	w.storm(ctx)
	actors.Wait()

	w.heal()
	w.demandProgress(admin, book)
	book.audit(admin)
}
