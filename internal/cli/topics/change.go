package topics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

const collisionWarning = "WARNING: Due to limitations in metric names, topics with a period ('.') or underscore ('_') could collide. " +
	"To avoid issues it is best to use either, but not both."

func (t *tool) readAssignment(*clientcmd.Output) error {
	if t.Given("partitions") && t.partitions < 1 {
		return t.UsageError("--partitions must be at least 1")
	}
	if t.Given("replication-factor") && t.replicationFactor < 1 {
		return t.UsageError("--replication-factor must be at least 1")
	}
	if !t.Given("replica-assignment") {
		return nil
	}
	for text := range strings.SplitSeq(strings.TrimSuffix(t.assignmentText, ","), ",") {
		replicas, err := clientcmd.ParseIDs(text, ":")
		if err != nil {
			return t.UsageError("--replica-assignment, partition %d: %v", len(t.assignment), err)
		}
		if len(t.assignment) > 0 && len(replicas) != len(t.assignment[0]) {
			return t.UsageError("--replica-assignment gives partition %d another number of replicas than partition 0", len(t.assignment))
		}
		t.assignment = append(t.assignment, replicas)
	}
	return nil
}

// checkAssignment rejects a partition with no replica on a live broker, which would
// never get a leader. Some of its replicas may be on brokers that are down.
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

func (t *tool) create(ctx context.Context, s *clientcmd.Session, cluster *clientcmd.Cluster) error {
	wanted, err := t.newTopic()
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
		err = clientcmd.ResponseError(resp.Topics[0].ErrorCode, resp.Topics[0].ErrorMessage)
	}
	if t.ifNotExists && errors.Is(err, kerr.TopicAlreadyExists) {
		s.PrintJSON(map[string][]string{"created": {}})
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot create topic %s: %w", t.topic, err)
	}
	s.AwaitPropagation(ctx, []string{t.topic}, func(c *clientcmd.Cluster) bool { return len(c.Topics) > 0 })
	s.Printf("Created topic %s.\n", t.topic)
	s.PrintJSON(map[string][]string{"created": {t.topic}})
	return nil
}

func (t *tool) newTopic() (kmsg.CreateTopicsRequestTopic, error) {
	const brokerDefault = -1
	wanted := kmsg.NewCreateTopicsRequestTopic()
	wanted.Topic, wanted.NumPartitions, wanted.ReplicationFactor = t.topic, cmp.Or(t.partitions, brokerDefault), cmp.Or(t.replicationFactor, brokerDefault)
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
		return t.UsageError("add --partitions with the new total")
	}
	if err := t.readAssignment(out); err != nil {
		return err
	}
	if t.assignment != nil && len(t.assignment) != int(t.partitions) {
		return t.UsageError("--replica-assignment must list all %d partitions, the existing ones first", t.partitions)
	}
	return nil
}

func (t *tool) alter(ctx context.Context, s *clientcmd.Session, cluster *clientcmd.Cluster) error {
	selected, err := t.selectTopics(cluster, !t.ifExists)
	if err != nil {
		return err
	}
	req := kmsg.NewPtrCreatePartitionsRequest()
	req.TimeoutMillis = s.TimeoutMillis()
	for _, found := range selected {
		expanded := kmsg.NewCreatePartitionsRequestTopic()
		expanded.Topic, expanded.Count = found.Name, t.partitions
		added := t.assignment[min(len(found.Partitions), len(t.assignment)):]
		if err := checkAssignment(s, cluster, added); err != nil {
			return err
		}
		for _, replicas := range added {
			placed := kmsg.NewCreatePartitionsRequestTopicAssignment()
			placed.Replicas = replicas
			expanded.Assignment = append(expanded.Assignment, placed)
		}
		req.Topics = append(req.Topics, expanded)
	}
	results := make(map[string]error)
	if len(selected) > 0 {
		resp, err := req.RequestWith(ctx, s)
		if err != nil {
			return err
		}
		for _, r := range resp.Topics {
			results[r.Topic] = clientcmd.ResponseError(r.ErrorCode, r.ErrorMessage)
		}
	}
	return reportChange(ctx, s, results, "altered", "add partitions to", func(c *clientcmd.Cluster) bool {
		return !slices.ContainsFunc(c.Topics, func(found clientcmd.Topic) bool { return len(found.Partitions) < int(t.partitions) })
	})
}

func (t *tool) delete(ctx context.Context, s *clientcmd.Session, cluster *clientcmd.Cluster) error {
	selected, err := t.selectTopics(cluster, !t.ifExists)
	if err != nil {
		return err
	}
	results := make(map[string]error)
	deleted, err := s.Admin.DeleteTopics(ctx, selected.Names()...)
	if err != nil {
		return fmt.Errorf("cannot delete %s: %w", clientcmd.JoinFirstFew(selected.Names()), err)
	}
	for _, r := range deleted {
		results[r.Topic] = clientcmd.WithMessage(r.Err, r.ErrMessage)
	}
	return reportChange(ctx, s, results, "deleted", "delete", func(c *clientcmd.Cluster) bool { return len(c.Topics) == 0 })
}

// reportChange waits until the brokers show a change to the topics for which it
// succeeded, and returns the errors of the others.
func reportChange(ctx context.Context, s *clientcmd.Session, results map[string]error, jsonKey, verb string, applied func(*clientcmd.Cluster) bool) error {
	changed := []string{}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(results)) {
		if err := results[name]; err != nil {
			errs = append(errs, fmt.Errorf("cannot %s topic %s: %w", verb, name, err))
		} else {
			changed = append(changed, name)
		}
	}
	if len(changed) > 0 {
		s.AwaitPropagation(ctx, changed, applied)
	}
	s.PrintJSON(map[string][]string{jsonKey: changed})
	return errors.Join(errs...)
}
