package reassign

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// anyDir leaves the choice of a log directory to the broker.
const anyDir = "any"

// An assignment gives partitions their replicas.
type assignment map[topic.Partition][]int32

// A plan is a reassignment file.
type plan struct {
	replicas assignment
	dirs     []dirMove // sorted
	lines    clientcmd.PartitionLines
}

// A dirMove puts one broker's replica into a directory.
type dirMove struct {
	topic.Partition
	broker int32
	dir    string
}

// replica returns Kafka's name for it, as in "orders-0-2".
func (m dirMove) replica() string { return fmt.Sprintf("%s-%d", m.Partition, m.broker) }

type planEntry struct {
	clientcmd.PartitionEntry
	// Pointers, so that a null is not read as broker 0.
	Replicas []*int32 `json:"replicas"`
	LogDirs  []string `json:"log_dirs"`
}

func (t *tool) readPlan(out *clientcmd.Output) (err error) {
	for _, rate := range []int64{t.throttle, t.dirThrottle} {
		if rate < 1 && rate != noThrottle {
			return t.UsageError("a throttle must be at least 1 byte a second")
		}
	}
	t.plan.replicas = assignment{}
	t.plan.lines, err = clientcmd.ReadPartitions(out, t.planFile, t.plan.add)
	slices.SortFunc(t.plan.dirs, func(a, b dirMove) int { return cmp.Or(a.Compare(b.Partition), cmp.Compare(a.broker, b.broker)) })
	return err
}

func (p *plan) add(tp topic.Partition, entry planEntry) error {
	if len(entry.Replicas) == 0 {
		return fmt.Errorf(`%s needs "replicas", with at least one broker's id`, tp)
	}
	if entry.LogDirs != nil && len(entry.LogDirs) != len(entry.Replicas) {
		return fmt.Errorf(`%s has %d "replicas" but %d "log_dirs"; give one for each, or none`, tp, len(entry.Replicas), len(entry.LogDirs))
	}
	for _, id := range entry.Replicas {
		if id == nil || *id < 0 {
			return fmt.Errorf(`the "replicas" of %s must be broker ids, from 0`, tp)
		}
		if slices.Contains(p.replicas[tp], *id) {
			return fmt.Errorf("%s has broker %d twice; a broker holds one replica at most", tp, *id)
		}
		p.replicas[tp] = append(p.replicas[tp], *id)
	}
	for i, dir := range entry.LogDirs {
		if dir == anyDir {
			continue
		}
		if !path.IsAbs(dir) {
			return fmt.Errorf("the log directory %q of %s must be an absolute path, or %q", dir, tp, anyDir)
		}
		p.dirs = append(p.dirs, dirMove{tp, *entry.Replicas[i], path.Clean(dir)})
	}
	return nil
}

// current returns the replicas that the plan's partitions have now.
func (p *plan) current(cluster *clientcmd.Cluster) (assignment, error) {
	now := assignment{}
	for _, tp := range clientcmd.SortedPartitions(p.replicas) {
		found, err := cluster.Partition(tp)
		if err != nil {
			return nil, p.lines.WithLine(tp, err)
		}
		now[tp] = found.Replicas
	}
	return now, nil
}

func (a assignment) topics() []string {
	return slices.Sorted(maps.Keys(clientcmd.TopicsSet(clientcmd.SortedPartitions(a))))
}

// planFile is an assignment in the form that readPlan reads.
type planFile struct {
	Version    int             `json:"version"`
	Partitions []planFileEntry `json:"partitions"`
}

type planFileEntry struct {
	topic.Partition
	Replicas []int32  `json:"replicas"`
	LogDirs  []string `json:"log_dirs"`
}

func (a assignment) file() planFile {
	file := planFile{Version: 1}
	for _, tp := range clientcmd.SortedPartitions(a) {
		file.Partitions = append(file.Partitions, planFileEntry{tp, a[tp], slices.Repeat([]string{anyDir}, len(a[tp]))})
	}
	return file
}

// without returns the ids that are not among the others.
func without(ids, others []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return slices.Contains(others, id) })
}
