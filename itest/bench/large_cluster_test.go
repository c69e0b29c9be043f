package bench

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// largeCluster is a cluster of three brokers with very many partitions of 3 replicas.
// It waits for them with checks that cost far less than the harness's, which
// would take a good part of the time that is measured.
type largeCluster struct {
	*harness.Cluster
	b          *testing.B
	partitions int
	replicas   int // unless there are 3
}

func (lc *largeCluster) replicaCount() int { return cmp.Or(lc.replicas, len(lc.Brokers)) }

// partitionsByTopic are partition indexes by topic.
type partitionsByTopic map[string][]int32

const partitionsPerTopic = 100

// create returns once all the partitions are led.
func (lc *largeCluster) create(partitions int) {
	req := kmsg.NewPtrCreateTopicsRequest()
	req.TimeoutMillis = int32(harness.Timeout.Milliseconds())
	for until := lc.partitions + partitions; lc.partitions < until; lc.partitions += partitionsPerTopic {
		t := kmsg.NewCreateTopicsRequestTopic()
		t.Topic, t.NumPartitions, t.ReplicationFactor = fmt.Sprint("wide", lc.partitions), partitionsPerTopic, int16(lc.replicaCount())
		req.Topics = append(req.Topics, t)
	}
	for _, t := range harness.Request[*kmsg.CreateTopicsResponse](lc.Controller(), req).Topics {
		harness.Must(lc.b, harness.ErrorFor(t.ErrorCode, t.ErrorMessage))
	}
	lc.awaitLed(1)
}

// awaitLed waits until the brokers that are up agree on a leader among them for
// every partition, with an ISR of at least that size, and it serves.
func (lc *largeCluster) awaitLed(isr int) (led map[*harness.Broker]partitionsByTopic) {
	start := time.Now()
	harness.Await(lc.b, "every partition to be led", func() (err error) {
		time.Sleep(time.Since(start) / 30) // or the slower broker would pay for more checks
		if err := lc.checkLastTopic(isr); err != nil {
			return err
		}
		led = nil
		err = lc.CheckMetadata(func(metadata harness.Metadata) error {
			leaders, err := lc.leadersIn(metadata, isr, lc.partitions)
			if err == nil && led != nil && !maps.EqualFunc(led, leaders, samePartitions) {
				return errors.New("it names other leaders than the rest")
			}
			led = leaders
			return err
		})
		for leader, partitions := range led {
			if err == nil {
				err = serves(leader, partitions)
			}
		}
		return err
	})
	return led
}

// checkLastTopic spares the brokers most of the requests for all their metadata.
func (lc *largeCluster) checkLastTopic(isr int) error {
	metadata, err := lc.Up()[0].Metadata(fmt.Sprint("wide", lc.partitions-partitionsPerTopic))
	if err == nil {
		_, err = lc.leadersIn(metadata, isr, partitionsPerTopic)
	}
	return err
}

func samePartitions(a, b partitionsByTopic) bool { return maps.EqualFunc(a, b, slices.Equal) }

func (lc *largeCluster) leadersIn(metadata harness.Metadata, isr, partitions int) (map[*harness.Broker]partitionsByTopic, error) {
	led, count := make(map[*harness.Broker]partitionsByTopic), 0
	for name, t := range metadata.Topics {
		for index, p := range t.Partitions {
			if p.Leader < 0 || !lc.Brokers[p.Leader].Up() || len(p.ISR) < isr {
				return nil, fmt.Errorf("%s-%d is at %q", name, index, p)
			}
			leader := lc.Brokers[p.Leader]
			if led[leader] == nil {
				led[leader] = make(partitionsByTopic)
			}
			led[leader][name], count = append(led[leader][name], int32(index)), count+1
		}
	}
	if count < partitions {
		return nil, fmt.Errorf("it knows %d partitions of %d", count, partitions)
	}
	return led, nil
}

func serves(leader *harness.Broker, partitions partitionsByTopic) error {
	req := kmsg.NewPtrListOffsetsRequest()
	for name, indexes := range partitions {
		t := kmsg.NewListOffsetsRequestTopic()
		t.Topic = name
		for _, index := range indexes {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition, p.Timestamp = index, -1
			t.Partitions = append(t.Partitions, p)
		}
		req.Topics = append(req.Topics, t)
	}
	resp, err := harness.TryRequest[*kmsg.ListOffsetsResponse](leader, req)
	if err != nil {
		return err
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if err := harness.ErrorFor(p.ErrorCode, nil); err != nil {
				return fmt.Errorf("%s-%d on %v: %w", t.Topic, p.Partition, leader, err)
			}
		}
	}
	return nil
}

// writeToEach has a record replicated in every partition, a topic at a time.
func (lc *largeCluster) writeToEach(led map[*harness.Broker]partitionsByTopic) {
	batch := smallRequests.batch()
	var writers errgroup.Group
	for leader, partitions := range led {
		writers.Go(func() error {
			for name, indexes := range partitions {
				req := kmsg.NewPtrProduceRequest()
				req.Acks, req.TimeoutMillis, req.Topics = int16(harness.AcksAll), 30_000, []kmsg.ProduceRequestTopic{{Topic: name}}
				for _, index := range indexes {
					req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: index, Records: batch})
				}
				resp, err := harness.TryRequest[*kmsg.ProduceResponse](leader, req)
				if err != nil {
					return err
				}
				for _, p := range resp.Topics[0].Partitions {
					if err := harness.ErrorFor(p.ErrorCode, p.ErrorMessage); err != nil {
						return err
					}
				}
			}
			return nil
		})
	}
	harness.Must(lc.b, writers.Wait())
}

// idleCosts returns the cores and the megabytes that the brokers take at rest.
func (lc *largeCluster) idleCosts() (cpu, memory float64) {
	servers := processesOf(lc.Cluster)
	time.Sleep(quietTime)
	awaitIdle(lc.b, lc.Cluster)
	before := servers.cpuSeconds(lc.b)
	time.Sleep(quietTime)
	return (servers.cpuSeconds(lc.b) - before) / quietTime.Seconds(), servers.residentMB(lc.b)
}

// rejoin starts a broker, and returns once every ISR is full.
func (lc *largeCluster) rejoin(broker *harness.Broker) {
	launch(lc.b, broker)
	lc.awaitLed(lc.replicaCount())
}

// killController kills it, and times the election from the end of its session.
// With Kafka 4 it kills some broker, and the time includes the session.
func (lc *largeCluster) killController() (gone *harness.Broker, elapsed float64) {
	gone = lc.Controller()
	gone.Kill()
	return gone, timed(func() {
		if gone.Kind != kafka4 {
			lc.Znodes.ExpireKilled(gone.ID)
		}
		lc.awaitLed(1)
	})
}

// electPreferredLeaders gives every partition back to its preferred leader.
func (lc *largeCluster) electPreferredLeaders() {
	req := kmsg.NewPtrElectLeadersRequest()
	req.TimeoutMillis = int32(harness.Timeout.Milliseconds())
	lc.AwaitMetadata("preferred leaders", func(metadata harness.Metadata) error {
		for name, t := range metadata.Topics {
			if slices.ContainsFunc(t.Partitions, func(p harness.Partition) bool { return p.Leader != p.Replicas[0] }) {
				harness.Request[*kmsg.ElectLeadersResponse](lc.Brokers[metadata.Controller], req)
				return fmt.Errorf("%s has another leader", name)
			}
		}
		return nil
	})
	lc.awaitLed(len(lc.Brokers))
	awaitIdle(lc.b, lc.Cluster)
}

func timed(run func()) (seconds float64) {
	start := time.Now()
	run()
	return time.Since(start).Seconds()
}
