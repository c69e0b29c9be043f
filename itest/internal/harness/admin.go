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
var requestTimeout = int32(Timeout.Milliseconds() / 2)

// An Assignment lists each partition's replicas, as in "3,0,2 1,2,3" for two partitions.
type Assignment string

func (a Assignment) replicas() [][]int32 {
	var partitions [][]int32
	for list := range strings.FieldsSeq(string(a)) {
		var ids []int32
		for text := range strings.SplitSeq(list, ",") {
			id, err := strconv.Atoi(text)
			if err != nil {
				panic(fmt.Sprintf("assignment %q: %v", a, err))
			}
			ids = append(ids, int32(id))
		}
		partitions = append(partitions, ids)
	}
	return partitions
}

// A NewTopic has either an Assignment, or Partitions and Replicas for the controller to
// assign.
type NewTopic struct {
	Name       string
	Assignment Assignment
	Partitions int32
	Replicas   int16
	Configs    []string // "key=value"
}

// WithController calls send with the controller, and retries on NOT_CONTROLLER as an
// admin client does.
func (c *Cluster) WithController(send func(controller *Broker) error) (answer error) {
	c.t.Helper()
	Await(c.t, "a controller to take a request", func() error {
		if answer = send(c.Controller()); errors.Is(answer, kerr.NotController) {
			return answer
		}
		return nil
	})
	return answer
}

// CreateTopic creates a topic and waits until its leaders serve it.
func (c *Cluster) CreateTopic(topic NewTopic) {
	c.t.Helper()
	Must(c.t, c.WithController(func(controller *Broker) error { return controller.CreateTopic(topic) }))
	c.AwaitServing(topic.Name)
}

// CreateTopic sends CreateTopics to this broker.
func (b *Broker) CreateTopic(topic NewTopic) error {
	b.t.Helper()
	wanted := kmsg.CreateTopicsRequestTopic{Topic: topic.Name, NumPartitions: topic.Partitions, ReplicationFactor: topic.Replicas}
	for index, replicas := range topic.Assignment.replicas() {
		wanted.ReplicaAssignment = append(wanted.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(index), Replicas: replicas})
		wanted.NumPartitions, wanted.ReplicationFactor = -1, -1
	}
	for _, setting := range topic.Configs {
		key, value, _ := strings.Cut(setting, "=")
		wanted.Configs = append(wanted.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	req := &kmsg.CreateTopicsRequest{TimeoutMillis: requestTimeout, Topics: []kmsg.CreateTopicsRequestTopic{wanted}}
	result := Request[*kmsg.CreateTopicsResponse](b, req).Topics[0]
	return ErrorFor(result.ErrorCode, result.ErrorMessage)
}

// CreatePartitions sends CreatePartitions. With an empty assignment, the controller
// assigns the new partitions.
func (b *Broker) CreatePartitions(topic string, count int32, added Assignment) error {
	b.t.Helper()
	wanted := kmsg.CreatePartitionsRequestTopic{Topic: topic, Count: count}
	for _, replicas := range added.replicas() {
		wanted.Assignment = append(wanted.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: replicas})
	}
	req := &kmsg.CreatePartitionsRequest{TimeoutMillis: requestTimeout, Topics: []kmsg.CreatePartitionsRequestTopic{wanted}}
	result := Request[*kmsg.CreatePartitionsResponse](b, req).Topics[0]
	return ErrorFor(result.ErrorCode, result.ErrorMessage)
}

// DeleteTopic sends DeleteTopics.
func (b *Broker) DeleteTopic(topic string) error {
	b.t.Helper()
	req := &kmsg.DeleteTopicsRequest{TimeoutMillis: requestTimeout, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &topic}}}
	result := Request[*kmsg.DeleteTopicsResponse](b, req).Topics[0]
	return ErrorFor(result.ErrorCode, result.ErrorMessage)
}

// Reassign starts a reassignment of a topic's first partitions.
func (b *Broker) Reassign(topic string, assignments Assignment) error {
	b.t.Helper()
	return b.alterAssignments(topic, assignments.replicas())
}

// CancelReassignment cancels the reassignment of a topic's partition 0.
func (b *Broker) CancelReassignment(topic string) error {
	b.t.Helper()
	return b.alterAssignments(topic, [][]int32{nil})
}

func (b *Broker) alterAssignments(topic string, targets [][]int32) error {
	b.t.Helper()
	wanted := kmsg.AlterPartitionAssignmentsRequestTopic{Topic: topic}
	for index, replicas := range targets {
		wanted.Partitions = append(wanted.Partitions, kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: int32(index), Replicas: replicas})
	}
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.TimeoutMillis, req.Topics = requestTimeout, append(req.Topics, wanted)
	resp := Request[*kmsg.AlterPartitionAssignmentsResponse](b, req)
	err := ErrorFor(resp.ErrorCode, resp.ErrorMessage)
	for _, result := range resp.Topics {
		for _, partition := range result.Partitions {
			err = errors.Join(err, ErrorFor(partition.ErrorCode, partition.ErrorMessage))
		}
	}
	return err
}

// Reassignments lists those in progress, each as in "moving-0: 2,0,1 adding 2 removing
// 1".
func (c *Cluster) Reassignments() []string {
	c.t.Helper()
	var resp *kmsg.ListPartitionReassignmentsResponse
	Must(c.t, c.WithController(func(controller *Broker) error {
		resp = Request[*kmsg.ListPartitionReassignmentsResponse](controller, kmsg.NewPtrListPartitionReassignmentsRequest())
		return ErrorFor(resp.ErrorCode, resp.ErrorMessage)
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

// ElectLeader sends ElectLeaders for one partition.
func (b *Broker) ElectLeader(election Election, topic string, partition int32) error {
	b.t.Helper()
	wanted := kmsg.ElectLeadersRequestTopic{Topic: topic, Partitions: []int32{partition}}
	req := &kmsg.ElectLeadersRequest{ElectionType: int8(election), TimeoutMillis: requestTimeout, Topics: []kmsg.ElectLeadersRequestTopic{wanted}}
	resp := Request[*kmsg.ElectLeadersResponse](b, req)
	if resp.ErrorCode != 0 {
		return ErrorFor(resp.ErrorCode, nil)
	}
	result := resp.Topics[0].Partitions[0]
	return ErrorFor(result.ErrorCode, result.ErrorMessage)
}
