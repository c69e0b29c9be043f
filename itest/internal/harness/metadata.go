package harness

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Metadata is one broker's response to a Metadata request.
type Metadata struct {
	Controller int32
	Brokers    []int32 // sorted
	Topics     map[string]Topic
}

// A Topic is one topic in Metadata.
type Topic struct {
	ID         [16]byte
	Partitions []Partition // by index
}

// IDText returns the topic's id as znodes and tools show it.
func (t Topic) IDText() string { return base64.RawURLEncoding.EncodeToString(t.ID[:]) }

// A Partition is one partition in Metadata, or the content of its state znode.
type Partition struct {
	Leader      int32   `json:"leader"`
	LeaderEpoch int32   `json:"leader_epoch"`
	ISR         []int32 `json:"isr"`
	Replicas    []int32 `json:"-"`
}

// String returns the leader and then the ISR in its order, as in "3: 3,0,2,1".
func (p Partition) String() string { return fmt.Sprintf("%d: %s", p.Leader, List(p.ISR)) }

// List returns ids as in "3,0,2,1".
func List(ids []int32) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ",")
}

// Metadata asks the broker about some topics, or without names about all.
func (b *Broker) Metadata(topics ...string) (Metadata, error) {
	req := kmsg.NewPtrMetadataRequest()
	for _, name := range topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	resp, err := TryRequest[*kmsg.MetadataResponse](b, req)
	if err != nil {
		return Metadata{}, err
	}
	metadata := Metadata{Controller: resp.ControllerID, Topics: map[string]Topic{}}
	for _, broker := range resp.Brokers {
		metadata.Brokers = append(metadata.Brokers, broker.NodeID)
	}
	slices.Sort(metadata.Brokers)
	for _, listed := range resp.Topics {
		topic := Topic{ID: listed.TopicID}
		slices.SortFunc(listed.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int {
			return cmp.Compare(a.Partition, b.Partition)
		})
		for _, p := range listed.Partitions {
			topic.Partitions = append(topic.Partitions, Partition{p.Leader, p.LeaderEpoch, p.ISR, p.Replicas})
		}
		metadata.Topics[*listed.Topic] = topic
	}
	return metadata, nil
}

// CheckMetadata calls check with the metadata of each broker that is up, and returns the
// first error.
func (c *Cluster) CheckMetadata(check func(Metadata) error) error {
	c.t.Helper()
	if len(c.Up()) == 0 {
		return errors.New("no broker is up")
	}
	for _, b := range c.Up() {
		if b.process.Exited() {
			c.t.Fatalf("%v has exited", b)
		}
		metadata, err := b.Metadata()
		if err == nil {
			err = check(metadata)
		}
		if err != nil {
			return fmt.Errorf("on %v: %w", b, err)
		}
	}
	return nil
}

// AwaitMetadata waits until check passes on every broker that is up.
func (c *Cluster) AwaitMetadata(what string, check func(Metadata) error) {
	c.t.Helper()
	Await(c.t, what, func() error { return c.CheckMetadata(check) })
}

// AwaitBrokers waits until the brokers that are up know each other and no other.
func (c *Cluster) AwaitBrokers() {
	c.t.Helper()
	var want []int32
	for _, b := range c.Up() {
		want = append(want, b.ID)
	}
	c.AwaitMetadata("the list of brokers", func(v Metadata) error { return Same(v.Brokers, want) })
}

// Controller waits until the brokers that are up agree on one of them as the
// controller, and returns it. With Forwarding, it returns the first that is up.
func (c *Cluster) Controller() *Broker {
	c.t.Helper()
	if c.Forwarding {
		return c.Up()[0]
	}
	var named []int32
	Await(c.t, "a controller", func() error {
		named = nil
		err := c.CheckMetadata(func(v Metadata) error {
			named = append(named, v.Controller)
			return nil
		})
		if err == nil && (slices.Min(named) != slices.Max(named) || named[0] < 0 || !c.Brokers[named[0]].Up()) {
			return fmt.Errorf("the brokers name %v", named)
		}
		return err
	})
	return c.Brokers[named[0]]
}

// Topic waits until the brokers that are up agree on a topic, and returns it.
func (c *Cluster) Topic(name string) Topic {
	c.t.Helper()
	var agreed *Topic
	Await(c.t, "agreement on topic "+name, func() error {
		agreed = nil
		return c.CheckMetadata(func(v Metadata) error {
			topic, ok := v.Topics[name]
			if !ok {
				return errors.New("it is unknown")
			}
			if agreed == nil {
				agreed = &topic
			}
			return Same(topic, *agreed)
		})
	})
	return *agreed
}

// CheckStates compares each partition's leader and ISR, written as in
// "3: 3,0,2,1", with what every broker that is up says and with ZooKeeper.
func (c *Cluster) CheckStates(topic string, want ...string) error {
	c.t.Helper()
	err := c.CheckMetadata(func(v Metadata) error { return Same(describe(v.Topics[topic], Partition.String), want) })
	if err != nil || c.Znodes == nil {
		return err
	}
	for index := range want {
		stored, err := c.Znodes.State(topic, index)
		if err != nil {
			return err
		}
		if stored.String() != want[index] {
			return fmt.Errorf("ZooKeeper has %q for partition %d, want %q", stored, index, want[index])
		}
	}
	return nil
}

// AwaitStates waits until CheckStates passes.
func (c *Cluster) AwaitStates(topic string, want ...string) {
	c.t.Helper()
	Await(c.t, "the leaders and ISRs of "+topic, func() error { return c.CheckStates(topic, want...) })
}

// AwaitReplicas waits until each partition's replicas are as wanted, written as in "0,1,2".
func (c *Cluster) AwaitReplicas(topic string, want ...string) {
	c.t.Helper()
	c.AwaitMetadata("the replicas of "+topic, func(v Metadata) error {
		return Same(describe(v.Topics[topic], func(p Partition) string { return List(p.Replicas) }), want)
	})
}

// AwaitInSync waits until each partition has a leader and all its replicas in the ISR.
func (c *Cluster) AwaitInSync(topic string) {
	c.t.Helper()
	c.AwaitMetadata("every replica of "+topic+" to be in sync", func(v Metadata) error {
		if len(v.Topics[topic].Partitions) == 0 {
			return errors.New("the topic is unknown")
		}
		for index, p := range v.Topics[topic].Partitions {
			if p.Leader < 0 || len(p.ISR) != len(p.Replicas) {
				return fmt.Errorf("partition %d is at %q with replicas %v", index, p, p.Replicas)
			}
		}
		return nil
	})
}

func describe(topic Topic, cell func(Partition) string) []string {
	var cells []string
	for _, p := range topic.Partitions {
		cells = append(cells, cell(p))
	}
	return cells
}
