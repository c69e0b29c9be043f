//go:build interop

package interop

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// Kafka's controller elects the last member of the ISR, whatever that has lost.
func TestUnderKafkasControllerABrokerThatHasLostRecordsRefusesToLead(t *testing.T) {
	needJVMs(t, 1)
	c := newCluster(t, []harness.Kind{harness.Kafka, harness.Klamm, harness.Klamm})
	controller, last, survivor := c.Brokers[0], c.Brokers[1], c.Brokers[2]
	c.Start()
	for topic, damage := range map[string]func(){
		"emptied": func() { harness.Must(t, os.RemoveAll(last.Dir)) },
		"cut":     func() { last.CutTail("cut", 0, 1) },
	} {
		c.step("the last member of the ISR is %s", topic)
		c.CreateTopic(harness.NewTopic{Name: topic, Assignment: "1,2", Configs: []string{"min.insync.replicas=2"}})
		last.Write(topic, harness.AcksAll, "a")
		last.Write(topic, harness.AcksAll, "b")
		survivor.Stop()
		c.AwaitStates(topic, "1: 1")
		last.Kill()
		c.Znodes.ExpireKilled(last.ID)
		damage()

		c.start(last, survivor)
		c.AwaitBrokers()
		harness.Consistently(t, "nothing is served or destroyed", 3*time.Second, func() error {
			if _, err := last.Produce(topic, 0, harness.AcksLeader, "too early"); err == nil {
				return errors.New("the broker leads")
			}
			batches, err := survivor.Batches(topic, 0)
			return errors.Join(err, harness.Same(len(batches), 2))
		})

		harness.Must(t, controller.ElectLeader(harness.Unclean, topic, 0))
		c.AwaitStates(topic, "2: 2,1")
		survivor.Write(topic, harness.AcksAll, "c")
		c.electPreferred(topic)
		c.wantValues(topic, "a", "b", "c")
		c.AwaitIdentical(topic)
		harness.Must(t, controller.DeleteTopic(topic))
		c.awaitDeleted(topic, 1)
	}
}
