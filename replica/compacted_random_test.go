package replica

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/network/memnet"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
)

var compactedSeeds = flag.Uint64("compacted.seeds", 2, "the number of random histories of a compacted log to try")

// history stops and starts brokers, with or without their disks, while keys are written and deleted.
type history struct {
	*cluster
	random  *rand.Rand
	stopped map[int32]*memfs.FS
	written int
}

func runHistories(t *testing.T, test func(*history)) {
	for seed := range *compactedSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			runCluster(t, 3, func(c *cluster) {
				c.elect(1)
				test(&history{cluster: c, random: rand.New(rand.NewPCG(seed, 1)), stopped: make(map[int32]*memfs.FS)})
			}, cleaned, oneBatchPerFetch)
		})
	}
}

func (h *history) live(ids []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return h.stopped[id] != nil })
}

// step stops or starts a broker, and returns those of the candidates that are left, in a random order.
func (h *history) step(candidates []int32) []int32 {
	id, left := 1+h.random.Int32N(3), h.live(candidates)
	if disk := h.stopped[id]; disk != nil {
		if h.random.IntN(4) == 0 {
			disk = memfs.New()
		}
		h.start(id, disk)
		delete(h.stopped, id)
	} else if !slices.Equal(left, []int32{id}) {
		h.stopped[id] = h.crash(id, memfs.LoseNothing)
	}
	left = h.live(candidates)
	h.random.Shuffle(len(left), func(i, j int) { left[i], left[j] = left[j], left[i] })
	return left
}

func (h *history) write(leader *broker) {
	for range h.random.IntN(5) {
		h.written++
		leader.put(fmt.Sprint("k", h.random.IntN(6), []string{"", fmt.Sprint("=", h.written)}[h.random.IntN(2)]))
	}
}

func (h *history) wantAgreement(leader *broker) {
	h.t.Helper()
	for _, id := range h.live(h.replicas) {
		want(h.cluster, fmt.Sprint("the values of broker ", id), h.brokers[id].values(), leader.values())
	}
}

func TestReplicasOfACompactedLogAgreeAfterUncleanElections(t *testing.T) {
	runHistories(t, func(h *history) {
		for range 25 {
			roles := h.nextEpoch(h.step(h.replicas)[0])
			roles[0].Unclean = true
			h.apply(roles, h.replicas...)
			leader := h.brokers[roles[0].Leader]
			h.write(leader)
			advance(time.Second)
			h.wantAgreement(leader)
		}
	})
}

func TestReplicasOfACompactedLogAgreeAfterInterruptedCopies(t *testing.T) {
	runHistories(t, func(h *history) {
		h.net.Delay(memnet.Any, memnet.Any, 200*time.Millisecond)
		for step := range 30 {
			isr := locked(h.cluster, &h.isr)
			leader := h.elect(h.step(h.live(isr))...)
			if h.write(leader); step%10 == 9 {
				advance(20 * time.Second)
				h.wantAgreement(leader)
			}
		}
	})
}
