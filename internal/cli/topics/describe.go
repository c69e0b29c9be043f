package topics

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

type description struct {
	Name              string            `json:"name"`
	ID                string            `json:"id,omitempty"`
	Internal          bool              `json:"internal"`
	PartitionCount    int               `json:"partition_count"`
	ReplicationFactor int               `json:"replication_factor"`
	Configs           map[string]string `json:"configs"`
	Partitions        []partition       `json:"partitions"`
}

type partition struct {
	Index    int32   `json:"partition"`
	Leader   *int32  `json:"leader"`
	Replicas []int32 `json:"replicas"`
	ISR      []int32 `json:"isr"`
	Adding   []int32 `json:"adding_replicas,omitempty"`
	Removing []int32 `json:"removing_replicas,omitempty"`
}

// replicationFactor leaves out replicas that a reassignment is still filling.
func (p partition) replicationFactor() int { return len(p.Replicas) - len(p.Adding) }

// filters are the --*-partitions flags. A partition that matches any is shown.
type filters struct{ underReplicated, unavailable, underMinISR, atMinISR bool }

func (f filters) none() bool { return f == filters{} }

func (f filters) want(p partition, minISR int) bool {
	return f.none() ||
		f.underReplicated && len(p.ISR) < p.replicationFactor() ||
		f.unavailable && p.Leader == nil ||
		f.underMinISR && (p.Leader == nil || len(p.ISR) < minISR) ||
		f.atMinISR && len(p.ISR) == minISR
}

func (t *tool) describe(ctx context.Context, s *clientcmd.Session, cluster *clientcmd.Cluster) error {
	selected, err := t.selectTopics(cluster, !t.ifExists)
	if err != nil {
		return err
	}
	var configs map[string][]clientcmd.Config
	if t.only.none() || t.only.underMinISR || t.only.atMinISR {
		if configs, err = s.Configs(ctx, kmsg.ConfigResourceTypeTopic, selected.Names()...); err != nil {
			return err
		}
	}
	// Only the controller knows the reassignments. The rest is printed even if it is
	// unreachable, or the user is not authorized to list them.
	reassignCtx, cancel := context.WithTimeout(ctx, 2*clientcmd.PropagationTimeout)
	defer cancel()
	reassignments, err := s.Reassignments(reassignCtx)
	if err != nil && !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		s.Warn("%v", err)
	}

	shown := []description{}
	for _, found := range selected {
		d := newDescription(cluster, found, configs[found.Name], reassignments)
		minISR, _ := strconv.Atoi(clientcmd.ConfigValue(configs[found.Name], "min.insync.replicas"))
		d.Partitions = slices.DeleteFunc(d.Partitions, func(p partition) bool { return t.overridesOnly || !t.only.want(p, minISR) })
		if len(d.Partitions) == 0 && (!t.overridesOnly || len(d.Configs) == 0) {
			continue
		}
		shown = append(shown, d)
		if t.only.none() {
			d.printHeading(s.Output)
		}
		d.printPartitions(s.Output)
	}
	s.PrintJSON(map[string][]description{"topics": shown})
	return nil
}

func newDescription(cluster *clientcmd.Cluster, found clientcmd.Topic, configs []clientcmd.Config, reassignments map[topic.Partition]clientcmd.Reassignment) description {
	d := description{Name: found.Name, Internal: found.Internal, PartitionCount: len(found.Partitions), Configs: map[string]string{}}
	if !found.ID.IsZero() {
		d.ID = found.ID.String()
	}
	for _, config := range configs {
		if config.Source != kmsg.ConfigSourceDefaultConfig && config.Value != nil {
			d.Configs[config.Name] = *config.Value
		}
	}
	live := cluster.BrokerIDs()
	for i, p := range found.Partitions {
		described := partition{Index: p.Partition, Replicas: clientcmd.NonNil(p.Replicas), ISR: clientcmd.NonNil(p.ISR)}
		if slices.Contains(live, p.Leader) {
			described.Leader = new(p.Leader)
		}
		// The two responses are from different moments; a reassignment counts if both
		// show it.
		if reassignment := reassignments[topic.Partition{Topic: found.Name, Index: p.Partition}]; len(reassignment.Replicas) == len(p.Replicas) {
			described.Adding, described.Removing = reassignment.AddingReplicas, reassignment.RemovingReplicas
		}
		if i == 0 {
			d.ReplicationFactor = described.replicationFactor()
		}
		d.Partitions = append(d.Partitions, described)
	}
	return d
}

func (d description) printHeading(out *clientcmd.Output) {
	out.Printf("Topic: %s", d.Name)
	if d.ID != "" {
		out.Printf("\tTopicId: %s", d.ID)
	}
	var pairs []string
	for _, name := range slices.SortedFunc(maps.Keys(d.Configs), compareConfigNames) {
		pairs = append(pairs, name+"="+clientcmd.Printable(d.Configs[name]))
	}
	out.Printf("\tPartitionCount: %d\tReplicationFactor: %d\tConfigs: %s\n", d.PartitionCount, d.ReplicationFactor, clientcmd.Join(pairs))
}

// configOrder is the order in which Kafka's tool happens to print settings. It is
// kept for the scripts that match the whole line.
var configOrder = strings.Fields(`
	compression.type remote.log.delete.on.disable leader.replication.throttled.replicas remote.storage.enable
	message.downconversion.enable min.insync.replicas segment.jitter.ms remote.log.copy.disable local.retention.ms
	cleanup.policy flush.ms follower.replication.throttled.replicas compression.lz4.level segment.bytes
	retention.ms compression.gzip.level flush.messages compression.zstd.level message.format.version
	max.compaction.lag.ms file.delete.delay.ms max.message.bytes min.compaction.lag.ms message.timestamp.type
	local.retention.bytes preallocate min.cleanable.dirty.ratio index.interval.bytes
	unclean.leader.election.enable retention.bytes delete.retention.ms message.timestamp.after.max.ms
	message.timestamp.before.max.ms segment.ms message.timestamp.difference.max.ms segment.index.bytes`)

func compareConfigNames(a, b string) int {
	return cmp.Or(cmp.Compare(slices.Index(configOrder, a), slices.Index(configOrder, b)), cmp.Compare(a, b))
}

func (d description) printPartitions(out *clientcmd.Output) {
	for _, p := range d.Partitions {
		leader, reassignment := "none", ""
		if p.Leader != nil {
			leader = strconv.Itoa(int(*p.Leader))
		}
		if len(p.Adding)+len(p.Removing) > 0 {
			reassignment = "\tAdding Replicas: " + clientcmd.Join(p.Adding) + "\tRemoving Replicas: " + clientcmd.Join(p.Removing)
		}
		out.Printf("\tTopic: %s\tPartition: %d\tLeader: %s\tReplicas: %s\tIsr: %s%s\tElr: N/A\tLastKnownElr: N/A\n",
			d.Name, p.Index, leader, clientcmd.Join(p.Replicas), clientcmd.Join(p.ISR), reassignment)
	}
}
