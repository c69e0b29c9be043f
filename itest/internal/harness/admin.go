package harness

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// requestTimeout is the time that requests allow a broker, in milliseconds.
var requestTimeout = int32(Patience.Milliseconds() / 2)

// A Layout gives each partition's replicas, as in "3,0,2 1,2,3" for two partitions.
type Layout string

func (l Layout) replicas() [][]int32 {
	var partitions [][]int32
	for list := range strings.FieldsSeq(string(l)) {
		var ids []int32
		for text := range strings.SplitSeq(list, ",") {
			id, err := strconv.Atoi(text)
			if err != nil {
				panic(fmt.Sprintf("layout %q: %v", l, err))
			}
			ids = append(ids, int32(id))
		}
		partitions = append(partitions, ids)
	}
	return partitions
}

// A NewTopic has either a Layout, or Partitions and Replicas for the controller to place.
type NewTopic struct {
	Name       string
	Layout     Layout
	Partitions int32
	Replicas   int16
	Configs    []string // "key=value"
}

// AskController calls ask with the controller, and again while the answer is
// NOT_CONTROLLER, as an admin client does.
func (c *Cluster) AskController(ask func(controller *Broker) error) (answer error) {
	c.t.Helper()
	Await(c.t, "a controller to take a request", func() error {
		if answer = ask(c.Controller()); errors.Is(answer, kerr.NotController) {
			return answer
		}
		return nil
	})
	return answer
}

// CreateTopic creates a topic and waits until its leaders serve it.
func (c *Cluster) CreateTopic(topic NewTopic) {
	c.t.Helper()
	Must(c.t, c.AskController(func(controller *Broker) error { return controller.CreateTopic(topic) }))
	c.AwaitServing(topic.Name)
}

// CreateTopic sends CreateTopics to this broker.
func (b *Broker) CreateTopic(topic NewTopic) error {
	b.t.Helper()
	wanted := kmsg.NewCreateTopicsRequestTopic()
	wanted.Topic, wanted.NumPartitions, wanted.ReplicationFactor = topic.Name, topic.Partitions, topic.Replicas
	for index, replicas := range topic.Layout.replicas() {
		assignment := kmsg.NewCreateTopicsRequestTopicReplicaAssignment()
		assignment.Partition, assignment.Replicas = int32(index), replicas
		wanted.ReplicaAssignment = append(wanted.ReplicaAssignment, assignment)
		wanted.NumPartitions, wanted.ReplicationFactor = -1, -1
	}
	for _, setting := range topic.Configs {
		key, value, _ := strings.Cut(setting, "=")
		config := kmsg.NewCreateTopicsRequestTopicConfig()
		config.Name, config.Value = key, &value
		wanted.Configs = append(wanted.Configs, config)
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.TimeoutMillis, req.Topics = requestTimeout, append(req.Topics, wanted)
	result := Ask[*kmsg.CreateTopicsResponse](b, req).Topics[0]
	return Refused(result.ErrorCode, result.ErrorMessage)
}

// GrowTopic sends CreatePartitions. An empty layout leaves the placing of the
// new partitions to the controller.
func (b *Broker) GrowTopic(topic string, count int32, added Layout) error {
	b.t.Helper()
	wanted := kmsg.NewCreatePartitionsRequestTopic()
	wanted.Topic, wanted.Count = topic, count
	for _, replicas := range added.replicas() {
		assignment := kmsg.NewCreatePartitionsRequestTopicAssignment()
		assignment.Replicas = replicas
		wanted.Assignment = append(wanted.Assignment, assignment)
	}
	req := kmsg.NewPtrCreatePartitionsRequest()
	req.TimeoutMillis, req.Topics = requestTimeout, append(req.Topics, wanted)
	result := Ask[*kmsg.CreatePartitionsResponse](b, req).Topics[0]
	return Refused(result.ErrorCode, result.ErrorMessage)
}

// DeleteTopic sends DeleteTopics.
func (b *Broker) DeleteTopic(topic string) error {
	b.t.Helper()
	wanted := kmsg.NewDeleteTopicsRequestTopic()
	wanted.Topic = &topic
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.TimeoutMillis, req.Topics = requestTimeout, append(req.Topics, wanted)
	result := Ask[*kmsg.DeleteTopicsResponse](b, req).Topics[0]
	return Refused(result.ErrorCode, result.ErrorMessage)
}

// Reassign starts to move a topic's first partitions to the layout's replicas.
func (b *Broker) Reassign(topic string, layout Layout) error {
	b.t.Helper()
	return b.alterAssignments(topic, layout.replicas())
}

// CancelReassignment cancels the move of a topic's partition 0.
func (b *Broker) CancelReassignment(topic string) error {
	b.t.Helper()
	return b.alterAssignments(topic, [][]int32{nil})
}

func (b *Broker) alterAssignments(topic string, targets [][]int32) error {
	b.t.Helper()
	wanted := kmsg.NewAlterPartitionAssignmentsRequestTopic()
	wanted.Topic = topic
	for index, replicas := range targets {
		partition := kmsg.NewAlterPartitionAssignmentsRequestTopicPartition()
		partition.Partition, partition.Replicas = int32(index), replicas
		wanted.Partitions = append(wanted.Partitions, partition)
	}
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.TimeoutMillis, req.Topics = requestTimeout, append(req.Topics, wanted)
	resp := Ask[*kmsg.AlterPartitionAssignmentsResponse](b, req)
	err := Refused(resp.ErrorCode, resp.ErrorMessage)
	for _, result := range resp.Topics {
		for _, partition := range result.Partitions {
			err = errors.Join(err, Refused(partition.ErrorCode, partition.ErrorMessage))
		}
	}
	return err
}

// Reassignments lists the moves under way, each as in "moving-0: 2,0,1 adding 2 removing 1".
func (c *Cluster) Reassignments() []string {
	c.t.Helper()
	var resp *kmsg.ListPartitionReassignmentsResponse
	Must(c.t, c.AskController(func(controller *Broker) error {
		resp = Ask[*kmsg.ListPartitionReassignmentsResponse](controller, kmsg.NewPtrListPartitionReassignmentsRequest())
		return Refused(resp.ErrorCode, resp.ErrorMessage)
	}))
	var moves []string
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			moves = append(moves, fmt.Sprintf("%s-%d: %s adding %s removing %s",
				topic.Topic, p.Partition, List(p.Replicas), List(p.AddingReplicas), List(p.RemovingReplicas)))
		}
	}
	return moves
}

// An Election is a kind of ElectLeaders request.
type Election int8

// The kinds of election.
const (
	Preferred Election = iota
	Unclean
)

// Elect sends ElectLeaders for one partition.
func (b *Broker) Elect(election Election, topic string, partition int32) error {
	b.t.Helper()
	wanted := kmsg.NewElectLeadersRequestTopic()
	wanted.Topic, wanted.Partitions = topic, []int32{partition}
	req := kmsg.NewPtrElectLeadersRequest()
	req.ElectionType, req.TimeoutMillis, req.Topics = int8(election), requestTimeout, append(req.Topics, wanted)
	resp := Ask[*kmsg.ElectLeadersResponse](b, req)
	if resp.ErrorCode != 0 {
		return Refused(resp.ErrorCode, nil)
	}
	result := resp.Topics[0].Partitions[0]
	return Refused(result.ErrorCode, result.ErrorMessage)
}
