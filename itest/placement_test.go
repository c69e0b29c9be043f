package itest

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestReplicaAssignmentIsRoundRobinWithShift(t *testing.T) {
	t.Parallel()
	harness.OnlyKlamm(t, "it starts at a random broker")
	c := harness.Start(t, harness.Options{Brokers: 4})
	c.CreateTopic(harness.NewTopic{Name: "second", Partitions: 16, Replicas: 3})
	load := c.StartLoad("second")

	table := []string{
		"0,1,2", "1,2,3", "2,3,0", "3,0,1",
		"0,2,3", "1,3,0", "2,0,1", "3,1,2",
		"0,3,1", "1,0,2", "2,1,3", "3,2,0",
		"0,1,2", "1,2,3", "2,3,0", "3,0,1",
	}
	c.AwaitReplicas("second", table...)
	var states []string
	for index, replicas := range table {
		states = append(states, replicas[:1]+": "+replicas)
		c.AwaitReplicaDirs("second", index, c.Topic("second").Partitions[index].Replicas...)
	}
	c.AwaitStates("second", states...)

	leads, holds := make([]int, 4), make([]int, 4)
	for i := range 12 {
		name := fmt.Sprint("small-", i)
		c.CreateTopic(harness.NewTopic{Name: name, Partitions: 1, Replicas: 2})
		partition := c.Topic(name).Partitions[0]
		leads[partition.Leader]++
		for _, id := range partition.Replicas {
			holds[id]++
		}
	}
	harness.Equal(t, "the small topics that each broker leads", leads, []int{3, 3, 3, 3})
	harness.Equal(t, "the small topics that each broker holds", holds, []int{6, 6, 6, 6})
	load.Verify()
}

func TestRackAwareAssignmentCoversAddedPartitions(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Brokers: 4})
	racks := []string{"east", "east", "west", "west"}
	for id, rack := range racks {
		c.Brokers[id].Set("broker.rack=" + rack)
	}
	c.Start()
	c.CreateTopic(harness.NewTopic{Name: "orders", Partitions: 8, Replicas: 2})
	before := c.Topic("orders").Partitions

	harness.Must(t, c.Controller().CreatePartitions("orders", 12, ""))
	c.AwaitMetadata("the added partitions", func(v harness.Metadata) error { return harness.Same(len(v.Topics["orders"].Partitions), 12) })
	c.AwaitServing("orders")

	after := c.Topic("orders").Partitions
	harness.Equal(t, "the old partitions", after[:8], before)
	for index, p := range after {
		if racks[p.Replicas[0]] == racks[p.Replicas[1]] {
			t.Errorf("partition %d has both replicas, %v, in one rack", index, p.Replicas)
		}
	}
}

func TestATopicIsDescribedWithItsIdSizeConfigsAndPartitions(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 2, Settings: []string{
		"log.segment.bytes=1073741824",
		"num.partitions=5",
		"default.replication.factor=2",
	}})
	c.CreateTopic(harness.NewTopic{Name: "first", Partitions: -1, Replicas: -1})

	topic := c.Topic("first")
	stored, _ := c.Znodes.Get("/brokers/topics/first")
	if !harness.HasLine(stored, `"topic_id":"`+topic.IDText()+`"`) {
		t.Errorf("the id in Metadata is %s, but ZooKeeper has %s", topic.IDText(), stored)
	}
	harness.Equal(t, "the partition count", len(topic.Partitions), 5)
	for _, p := range topic.Partitions {
		harness.Equal(t, "the replicas", slices.Sorted(slices.Values(p.Replicas)), []int32{0, 1})
		harness.Equal(t, "the leader", p.Leader, p.Replicas[0])
		harness.Equal(t, "the ISR", p.ISR, p.Replicas)
	}

	// The topics tool shows the configs that do not come from a built-in default.
	var shown []string
	for key, config := range c.Brokers[1].Configs(harness.OfTopic("first")) {
		if config.Source != kmsg.ConfigSourceDefaultConfig {
			shown = append(shown, key+"="+config.Value)
		}
	}
	harness.Equal(t, "the configs", shown, []string{"segment.bytes=1073741824"})
}
