package sim

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// resourceUsage is what an idle cluster uses.
type resourceUsage struct {
	goroutines, files, connections int
	heapBytes                      int64
}

func TestChurnLeaksNothing(t *testing.T) {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = profileRate
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 1, func(c *cluster) {
			c.settings["offsets.topic.segment.bytes"], c.settings["group.initial.rebalance.delay.ms"] = "100000000", "0"
		})
		defer c.close()
		rounds := 0
		churnFor := func(duration time.Duration) resourceUsage {
			for start := time.Now(); time.Since(start) < duration; rounds++ {
				c.Churn(fmt.Sprint("churn", rounds))
				time.Sleep(*churnPause)
			}
			return c.resourceUsage()
		}
		before, after := churnFor(time.Minute), churnFor(10*time.Minute)

		// Which brokers keep a connection to each other, and which segments are
		// open, varies by a few. A leak adds at least one each round.
		const few, heapSlack = 12, 1 << 20
		if after.goroutines > before.goroutines+few || after.files > before.files+few ||
			after.connections > before.connections+few || after.heapBytes > before.heapBytes+heapSlack {
			t.Errorf("after %d rounds the cluster holds %+v, and it began with %+v", rounds, after, before)
		}
		t.Logf("%d rounds: from %+v to %+v", rounds, before, after)
	})
}

// resourceUsage waits until abandoned sessions and empty groups have expired.
func (c *cluster) resourceUsage() resourceUsage {
	time.Sleep(21 * time.Minute)
	synctest.Wait()
	c.ResetHistory()

	h := resourceUsage{goroutines: runtime.NumGoroutine(), connections: c.net.OpenConns(), heapBytes: brokersHeap()}
	for _, m := range c.machines {
		h.files += m.current().disk.OpenFiles()
	}
	return h
}

const profileRate = 4096

// brokersHeap estimates the live heap from its samples, leaving out what the
// simulated disks and network hold.
func brokersHeap() (bytes int64) {
	for range 3 { // pools and the profile each lag a collection
		runtime.GC()
	}
	count, _ := runtime.MemProfile(nil, false)
	samples := make([]runtime.MemProfileRecord, count+100)
	count, _ = runtime.MemProfile(samples, false)
	simulated := func(pc uintptr) bool {
		name := runtime.FuncForPC(pc - 1).Name()
		return strings.Contains(name, "/memfs.") || strings.Contains(name, "/memnet.")
	}
	for _, sample := range samples[:count] {
		if !slices.ContainsFunc(sample.Stack(), simulated) {
			bytes += max(sample.InUseBytes(), sample.InUseObjects()*profileRate)
		}
	}
	return bytes
}
