package topics

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

const collisionWarning = "WARNING: Due to limitations in metric names, topics with a period ('.') or underscore ('_') could collide. " +
	"To avoid issues it is best to use either, but not both."

func (t *tool) readLayout(*clientcmd.Output) error {
	if t.Given("partitions") && t.partitions < 1 {
		return t.Misuse("--partitions must be at least 1")
	}
	if t.Given("replication-factor") && t.factor < 1 {
		return t.Misuse("--replication-factor must be at least 1")
	}
	if !t.Given("replica-assignment") {
		return nil
	}
	for text := range strings.SplitSeq(strings.TrimSuffix(t.assignmentText, ","), ",") {
		replicas, err := clientcmd.ParseIDs(text, ":")
		if err != nil {
			return t.Misuse("--replica-assignment, partition %d: %v", len(t.assignment), err)
		}
		if len(t.assignment) > 0 && len(replicas) != len(t.assignment[0]) {
			return t.Misuse("--replica-assignment gives partition %d another number of replicas than partition 0", len(t.assignment))
		}
		t.assignment = append(t.assignment, replicas)
	}
	return nil
}

// checkAssignment refuses a partition that no live broker could lead, for which
// the controller would wait in vain. A broker that is down may hold a replica.
func checkAssignment(s *clientcmd.Session, cluster *clientcmd.Cluster, assignment [][]int32) error {
	var absent []int32
	for _, replicas := range assignment {
		down := slices.DeleteFunc(slices.Clone(replicas), func(id int32) bool { return cluster.CheckBrokers(id) == nil })
		if len(down) == len(replicas) {
			return cluster.CheckBrokers(down...)
		}
		absent = append(absent, down...)
	}
	slices.Sort(absent)
	for _, id := range slices.Compact(absent) {
		s.Warn("broker %d is unknown or not running; its replicas stay out of sync until it starts", id)
	}
	return nil
}

func (t *tool) create(ctx context.Context, s *clientcmd.Session) error {
	wanted, err := t.newTopic()
	if err != nil {
		return err
	}
	cluster, err := s.Cluster(ctx)
	if err != nil {
		return err
	}
	if strings.ContainsAny(t.topic, "._") {
		s.Printf("%s\n", collisionWarning)
	}
	if _, absent := cluster.Topic(t.topic); absent != nil {
		if err := checkAssignment(s, cluster, t.assignment); err != nil {
			return err
		}
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics, req.TimeoutMillis = append(req.Topics, wanted), s.TimeoutMillis()
	resp, err := req.RequestWith(ctx, s)
	if err == nil && len(resp.Topics) > 0 {
		err = clientcmd.Refusal(resp.Topics[0].ErrorCode, resp.Topics[0].ErrorMessage)
	}
	if t.ifNotExists && errors.Is(err, kerr.TopicAlreadyExists) {
		s.Report(map[string][]string{"created": {}})
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot create topic %s: %w", t.topic, err)
	}
	s.Settle(ctx, []string{t.topic}, func(c *clientcmd.Cluster) bool { return len(c.Topics) > 0 })
	s.Printf("Created topic %s.\n", t.topic)
	s.Report(map[string][]string{"created": {t.topic}})
	return nil
}

func (t *tool) newTopic() (kmsg.CreateTopicsRequestTopic, error) {
	wanted := kmsg.NewCreateTopicsRequestTopic()
	wanted.Topic, wanted.NumPartitions, wanted.ReplicationFactor = t.topic, -1, -1
	if t.partitions > 0 {
		wanted.NumPartitions = t.partitions
	}
	if t.factor > 0 {
		wanted.ReplicationFactor = t.factor
	}
	for i, replicas := range t.assignment {
		placed := kmsg.NewCreateTopicsRequestTopicReplicaAssignment()
		placed.Partition, placed.Replicas = int32(i), replicas
		wanted.ReplicaAssignment = append(wanted.ReplicaAssignment, placed)
	}
	settings := clientcmd.NewSettings()
	settings.SetPairs("config", t.configs)
	for key, value := range settings.All() {
		config := kmsg.NewCreateTopicsRequestTopicConfig()
		config.Name, config.Value = key, new(strings.TrimSpace(value))
		wanted.Configs = append(wanted.Configs, config)
	}
	return wanted, errors.Join(topic.ValidateName(t.topic), settings.Err())
}

func (t *tool) prepareAlter(out *clientcmd.Output) error {
	if t.Given("config") {
		return errors.New("--config goes with --create; to change a setting, use 'klamm configs --alter --topic NAME --add-config KEY=VALUE'")
	}
	if !t.Given("partitions") {
		return t.Misuse("add --partitions with the new total")
	}
	if err := t.readLayout(out); err != nil {
		return err
	}
	if t.assignment != nil && len(t.assignment) != int(t.partitions) {
		return t.Misuse("--replica-assignment must list all %d partitions, the existing ones first", t.partitions)
	}
	return nil
}

func (t *tool) alter(ctx context.Context, s *clientcmd.Session) error {
	cluster, chosen, err := t.choose(ctx, s, !t.ifExists)
	if err != nil {
		return err
	}
	req := kmsg.NewPtrCreatePartitionsRequest()
	req.TimeoutMillis = s.TimeoutMillis()
	for _, found := range chosen {
		grown := kmsg.NewCreatePartitionsRequestTopic()
		grown.Topic, grown.Count = found.Name, t.partitions
		added := t.assignment[min(len(found.Partitions), len(t.assignment)):]
		if err := checkAssignment(s, cluster, added); err != nil {
			return err
		}
		for _, replicas := range added {
			placed := kmsg.NewCreatePartitionsRequestTopicAssignment()
			placed.Replicas = replicas
			grown.Assignment = append(grown.Assignment, placed)
		}
		req.Topics = append(req.Topics, grown)
	}
	results := outcomes{failure: "cannot add partitions to topic"}
	if len(chosen) > 0 {
		resp, err := req.RequestWith(ctx, s)
		if err != nil {
			return err
		}
		for _, r := range resp.Topics {
			results.add(r.Topic, clientcmd.Refusal(r.ErrorCode, r.ErrorMessage))
		}
	}
	return results.finish(ctx, s, "altered", func(c *clientcmd.Cluster) bool {
		return !slices.ContainsFunc(c.Topics, func(found clientcmd.Topic) bool { return len(found.Partitions) < int(t.partitions) })
	})
}

func (t *tool) delete(ctx context.Context, s *clientcmd.Session) error {
	_, chosen, err := t.choose(ctx, s, !t.ifExists)
	if err != nil {
		return err
	}
	results := outcomes{failure: "cannot delete topic"}
	deleted, err := s.Admin.DeleteTopics(ctx, names(chosen)...)
	if err != nil {
		return fmt.Errorf("cannot delete %s: %w", clientcmd.Some(names(chosen)), err)
	}
	for _, r := range deleted.Sorted() {
		results.add(r.Topic, clientcmd.WithMessage(r.Err, r.ErrMessage))
	}
	return results.finish(ctx, s, "deleted", func(c *clientcmd.Cluster) bool { return len(c.Topics) == 0 })
}

// outcomes collects the results of one request for several topics.
type outcomes struct {
	failure string
	done    []string
	faults  []error
}

func (o *outcomes) add(name string, err error) {
	if err != nil {
		o.faults = append(o.faults, fmt.Errorf("%s %s: %w", o.failure, name, err))
		return
	}
	o.done = append(o.done, name)
}

func (o *outcomes) finish(ctx context.Context, s *clientcmd.Session, verb string, shows func(*clientcmd.Cluster) bool) error {
	if len(o.done) > 0 {
		s.Settle(ctx, o.done, shows)
	}
	slices.Sort(o.done)
	s.Report(map[string][]string{verb: clientcmd.List(o.done)})
	return errors.Join(o.faults...)
}
