//go:build interop

package interop

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// A rolling upgrade through every release shows what Kafka sends under each.
func TestKlammAndKafkaSendSameVersionsUnderEveryIBP(t *testing.T) {
	needJVMs(t, 1)
	c := newCluster(t, []harness.Kind{harness.Kafka, harness.Klamm}, "inter.broker.protocol.version=2.8")
	kafka, klamm := c.Brokers[0], c.Brokers[1]
	taps := []*harness.Tap{kafka.Tap(), klamm.Tap()}
	c.Start()
	c.CreateTopic(harness.NewTopic{Name: "steady", Assignment: "0,1"})
	load := c.StartLoad("steady")

	for i, version := range strings.Fields("2.8 3.0 3.1 3.2 3.3 3.4 3.5 3.6 3.7 3.8 3.9") {
		c.step("protocol %s", version)
		if i > 0 {
			for _, b := range []*harness.Broker{klamm, kafka} {
				b.Set("inter.broker.protocol.version=" + version)
				c.stop(b)
				taps[b.ID].Reset()
				c.rejoin(b)
			}
		}
		for _, b := range []*harness.Broker{klamm, kafka} {
			c.makeController(b)
			// The other broker asks, since Klamm's requests to itself do not reach a tap.
			c.initProducers(c.Brokers[1-b.ID], 1)
			c.exercise(fmt.Sprintf("brief-%s-%s", version, b.Kind))
		}
		load.AwaitProgress()

		byKafka, byKlamm := versionsSent(kafka, taps), versionsSent(klamm, taps)
		harness.Equal(t, "Klamm's versions under "+version, byKlamm, byKafka)
		_, asksForIDs := byKlamm["AllocateProducerIDs"]
		harness.Equal(t, "whether the controller allocates producer ids", asksForIDs, version != "2.8")
	}
	load.Verify()
	c.AwaitIdentical("steady")
	c.checkLogs()
}

// exercise makes the controller send each of its requests, and both brokers fetch.
func (c *cluster) exercise(topic string) {
	c.t.Helper()
	c.CreateTopic(harness.NewTopic{Name: topic, Assignment: "0,1 1,0"})
	for _, b := range c.Brokers {
		_, err := b.Produce(topic, b.ID, harness.AcksAll, "a")
		harness.Must(c.t, err)
	}
	harness.Must(c.t, c.Controller().DeleteTopic(topic))
	c.awaitDeleted(topic, 2)
}

// versionsSent returns the latest version of each request that the protocol
// version governs. The taps are those of brokers 0 and 1.
func versionsSent(sender *harness.Broker, taps []*harness.Tap) map[string]int16 {
	versions := map[string]int16{}
	for _, tap := range []*harness.Tap{taps[sender.ID], taps[1-sender.ID]} {
		for _, req := range tap.Requests() {
			if senderOf(req) == sender.ID {
				versions[kmsg.NameForKey(req.Key())] = req.GetVersion()
			}
		}
	}
	return versions
}

func senderOf(req kmsg.Request) int32 {
	switch req := req.(type) {
	case *kmsg.LeaderAndISRRequest:
		return req.ControllerID
	case *kmsg.UpdateMetadataRequest:
		return req.ControllerID
	case *kmsg.StopReplicaRequest:
		return req.ControllerID
	case *kmsg.FetchRequest:
		return max(req.ReplicaID, req.ReplicaState.ID)
	case *kmsg.AllocateProducerIDsRequest:
		return req.BrokerID
	default:
		return -1
	}
}

func TestGeneratedBrokerIDsCarryOver(t *testing.T) {
	needJVMs(t, 1)
	c := newCluster(t, []harness.Kind{harness.Kafka, harness.Klamm, harness.Klamm}, "broker.id=-1")
	// AwaitReady fails unless a broker has the id that is expected of it.
	for i, b := range c.Brokers {
		b.ID = int32(1001 + i)
	}
	first, second, third := c.Brokers[0], c.Brokers[1], c.Brokers[2]
	c.start(first)
	second.Start()
	harness.Must(t, first.CreateTopic(harness.NewTopic{Name: "kept", Assignment: "1001,1002"}))
	first.Write("kept", harness.AcksAll, "a")

	for _, b := range []*harness.Broker{first, second} {
		c.stop(b)
		b.Kind = other(b.Kind)
		c.rejoin(b)
	}
	third.Start()
	harness.Equal(t, "the registered brokers", c.Znodes.Children("/brokers/ids"), []string{"1001", "1002", "1003"})
	first.AwaitValues(harness.Fetch{Topic: "kept"}, "a")
	c.checkLogs()
}
