package itest

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// BenchmarkController times the controller's three large jobs on three brokers.
// Each ends when every partition is served again.
func BenchmarkController(b *testing.B) {
	for _, partitions := range []int32{300, 3000} {
		b.Run(fmt.Sprint("partitions=", partitions), func(b *testing.B) {
			spent := map[string]time.Duration{}
			for b.Loop() {
				runControllerJobs(b, partitions, spent)
			}
			b.ReportMetric(0, "ns/op") // it would be mostly the starting of processes
			for job, total := range spent {
				b.ReportMetric(total.Seconds()/float64(b.N), job+"-s")
			}
		})
	}
}

func runControllerJobs(b *testing.B, partitions int32, spent map[string]time.Duration) {
	c := harness.Start(b, harness.Options{Brokers: 3})
	timed := func(job string, run func()) {
		start := time.Now()
		run()
		c.AwaitServing("wide")
		spent[job] += time.Since(start)
	}

	timed("create", func() {
		c.CreateTopic(harness.NewTopic{Name: "wide", Partitions: partitions, Replicas: 3})
	})

	// Brokers take a controller's requests in order. Once they all serve a topic
	// that the new controller made, they have dealt with its announcement too.
	timed("failover", func() {
		c.Znodes.Delete("/controller")
		c.Znodes.Get("/controller")
		c.CreateTopic(harness.NewTopic{Name: "probe", Assignment: "0 1 2"})
	})

	leaving := c.Brokers[(c.Controller().ID+1)%3]
	timed("shutdown", func() {
		leaving.Stop()
		c.AwaitMetadata("it to leave every ISR", func(v harness.Metadata) error {
			inISR := func(p harness.Partition) bool { return slices.Contains(p.ISR, leaving.ID) }
			return harness.Same(slices.IndexFunc(v.Topics["wide"].Partitions, inISR), -1)
		})
	})

	for _, broker := range c.Up() {
		broker.Kill()
	}
}
