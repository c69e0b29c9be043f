package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// manyPartitions times what operators wait for, with 3,000 partitions of 3
// replicas. Each is measured once, as Kafka needs minutes for them.
func manyPartitions(b *testing.B, who harness.Kind, note recorder) {
	c := newCluster(b, who, 3)
	startAll(b, c)
	timed := func(work string, run func()) {
		began := time.Now()
		run()
		note(work, seconds, time.Since(began).Seconds())
	}
	rejoin := func(broker *harness.Broker) {
		launch(b, broker)
		broker.AwaitReady()
		c.AwaitMembers()
		c.AwaitInSync("wide")
	}

	timed("Create, until all are led", func() {
		c.CreateTopic(harness.NewTopic{Name: "wide", Partitions: 3000, Replicas: 3})
	})

	const quiet = 10 * time.Second
	time.Sleep(quiet)
	servers := processesOf(c)
	before := servers.cpuSeconds(b)
	time.Sleep(quiet)
	note("Idle CPU, whole cluster", cores, (servers.cpuSeconds(b)-before)/quiet.Seconds())
	note("Idle memory, whole cluster", megabytes, servers.residentMB(b))

	leaving := c.Brokers[1]
	timed("Controlled shutdown", leaving.Stop)
	timed("Restart, until every ISR is full", func() { rejoin(leaving) })

	s := &stage{b: b, c: c, acks: harness.AcksAll}
	s.with(largeBatches, func(l load) {
		_, _, err := l.run(harness.Patience, 2e9)
		harness.Must(b, err)
		controller := c.Controller()
		controller.Kill()
		timed("Controller gone, until all are led", func() {
			c.Tree.ExpireKilled(controller.ID)
			c.AwaitViews("new leaders", func(v harness.View) error {
				for index, p := range v.Topics["wide"].Partitions {
					if p.Leader < 0 || p.Leader == controller.ID {
						return fmt.Errorf("partition %d is at %q", index, p)
					}
				}
				return nil
			})
			c.AwaitServing("wide")
		})
		timed("Restart after `kill -9`, with 2 GB to recover", func() {
			rejoin(controller)
			c.AwaitInSync(l.topic)
		})
	})
}
