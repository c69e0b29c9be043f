package clientcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/spelling"
)

// Cluster is one broker's Metadata response, sorted. It holds the live brokers, and
// the topics that the user may describe.
type Cluster struct {
	Brokers []kmsg.MetadataResponseBroker
	Topics  Topics
}

// Topic is one topic of a Cluster.
type Topic struct {
	Name       string
	ID         topic.ID
	Internal   bool
	Partitions []kmsg.MetadataResponseTopicPartition
}

// Cluster fetches the metadata of every broker and topic.
func (s *Session) Cluster(ctx context.Context) (c *Cluster, err error) {
	// Until its first UpdateMetadata, a broker reports every topic as unknown.
	if !Await(ctx, s.retryTimeout, func(context.Context) bool {
		c, err = fetchMetadata(ctx, s.Client, nil)
		return err != nil || len(c.Brokers) > 0
	}) {
		return nil, cmp.Or(ctx.Err(), errors.New("the broker has no cluster metadata yet; see its log, or try another --bootstrap-server"))
	}
	return c, err
}

// fetchMetadata asks about some topics, or about all if topics is nil.
func fetchMetadata(ctx context.Context, broker kmsg.Requestor, topics []string) (*Cluster, error) {
	req := kmsg.NewPtrMetadataRequest()
	for _, name := range topics {
		wanted := kmsg.NewMetadataRequestTopic()
		wanted.Topic = new(name)
		req.Topics = append(req.Topics, wanted)
	}
	resp, err := req.RequestWith(ctx, broker)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot describe the cluster: %w", err)
	}
	c := &Cluster{Brokers: resp.Brokers}
	for _, t := range resp.Topics {
		err := kerr.ErrorForCode(t.ErrorCode)
		if err != nil && topics == nil && t.Topic != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			// A command for all topics would leave this one out, and report success.
			return nil, fmt.Errorf("cannot describe topic %s: %w", Printable(*t.Topic), err)
		}
		if err != nil || t.Topic == nil {
			continue
		}
		slices.SortFunc(t.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return cmp.Compare(a.Partition, b.Partition) })
		c.Topics = append(c.Topics, Topic{Name: *t.Topic, ID: t.TopicID, Internal: t.IsInternal, Partitions: t.Partitions})
	}
	slices.SortFunc(c.Brokers, func(a, b kmsg.MetadataResponseBroker) int { return cmp.Compare(a.NodeID, b.NodeID) })
	slices.SortFunc(c.Topics, func(a, b Topic) int { return cmp.Compare(a.Name, b.Name) })
	return c, nil
}

// PropagationTimeout bounds the wait for a change to reach every broker.
const PropagationTimeout = 2 * time.Second

// AwaitPropagation waits briefly for every broker's metadata to show a change to some
// topics. These commands start so quickly that the next one in a script could
// otherwise miss it.
func (s *Session) AwaitPropagation(ctx context.Context, topics []string, applied func(*Cluster) bool) {
	pending := s.DiscoveredBrokers()
	Await(ctx, PropagationTimeout, func(ctx context.Context) bool {
		for len(pending) > 0 {
			if c, err := fetchMetadata(ctx, pending[0], topics); err == nil && !applied(c) {
				return false
			}
			pending = pending[1:]
		}
		return true
	})
}

// BrokerIDs returns the live brokers' ids.
func (c *Cluster) BrokerIDs() []int32 {
	ids := make([]int32, len(c.Brokers))
	for i, broker := range c.Brokers {
		ids[i] = broker.NodeID
	}
	return ids
}

// CheckBrokers fails unless all these brokers are live.
func (c *Cluster) CheckBrokers(ids ...int32) error {
	live := c.BrokerIDs()
	for _, id := range ids {
		if !slices.Contains(live, id) {
			return fmt.Errorf("broker %d is unknown or not running; start it, or choose among %s", id, Join(live))
		}
	}
	return nil
}

// Topics are sorted by name.
type Topics []Topic

// Names returns the topics' names.
func (topics Topics) Names() []string {
	names := make([]string, len(topics))
	for i, t := range topics {
		names[i] = t.Name
	}
	return names
}

// Topic finds a topic by its name.
func (c *Cluster) Topic(name string) (Topic, error) {
	i, found := slices.BinarySearchFunc(c.Topics, name, func(t Topic, name string) int { return cmp.Compare(t.Name, name) })
	if !found {
		return Topic{}, c.NoSuchTopic(name)
	}
	return c.Topics[i], nil
}

// NoSuchTopic returns the error for a name or a pattern that finds nothing.
func (c *Cluster) NoSuchTopic(name string) error {
	return fmt.Errorf("topic %q does not exist%s", name, cmp.Or(spelling.Suggest(name, c.Topics.Names()), "; see 'klamm topics --list'"))
}

// Partition finds a partition.
func (c *Cluster) Partition(tp topic.Partition) (kmsg.MetadataResponseTopicPartition, error) {
	t, err := c.Topic(tp.Topic)
	if err != nil {
		return kmsg.MetadataResponseTopicPartition{}, err
	}
	i, found := slices.BinarySearchFunc(t.Partitions, tp.Index, func(p kmsg.MetadataResponseTopicPartition, index int32) int {
		return cmp.Compare(p.Partition, index)
	})
	if !found {
		return kmsg.MetadataResponseTopicPartition{}, fmt.Errorf("topic %s has no partition %d; it has 0 to %d", t.Name, tp.Index, len(t.Partitions)-1)
	}
	return t.Partitions[i], nil
}

// CheckLeader fails unless a partition exists and has a leader.
func (c *Cluster) CheckLeader(tp topic.Partition) error {
	p, err := c.Partition(tp)
	if err == nil && p.Leader < 0 {
		return fmt.Errorf("%s has no leader; start one of its in-sync replicas (%s)", tp, Join(p.ISR))
	}
	return err
}

// TopicPartitions returns a topic's partitions.
func (t Topic) TopicPartitions() []topic.Partition {
	all := make([]topic.Partition, len(t.Partitions))
	for i, p := range t.Partitions {
		all[i] = topic.Partition{Topic: t.Name, Index: p.Partition}
	}
	return all
}

// TopicPattern compiles what Kafka's tools take for topics: a regular expression
// for whole names, in which a comma separates alternatives.
func TopicPattern(pattern string) (*regexp.Regexp, error) {
	expression := strings.NewReplacer(",", "|", " ", "").Replace(strings.Trim(strings.TrimSpace(pattern), `"'`))
	if _, err := regexp.Compile(expression); err != nil {
		return nil, fmt.Errorf("%q is neither a topic's name nor a regular expression: %w", pattern, err)
	}
	return regexp.Compile("^(?:" + expression + ")$")
}

// ErrNoTopic means that a topic does not exist and is not auto-created.
var ErrNoTopic = errors.New("create it with 'klamm topics --create'")

// AwaitTopic waits for a topic to exist, and warns if it did not at first.
func (s *Session) AwaitTopic(ctx context.Context, name string, create bool, timeout time.Duration) error {
	req, wanted := kmsg.NewPtrMetadataRequest(), kmsg.NewMetadataRequestTopic()
	wanted.Topic = &name
	req.Topics = append(req.Topics, wanted)
	fetch := func() error {
		resp, err := req.RequestWith(ctx, s)
		if err != nil || len(resp.Topics) == 0 {
			return err
		}
		return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	}
	err := fetch()
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		cluster, listErr := s.Cluster(ctx)
		if listErr != nil {
			return listErr
		}
		s.Warn("topic %q does not exist yet%s", name, spelling.Suggest(name, cluster.Topics.Names()))
		req.AllowAutoTopicCreation = create
		start := time.Now()
		Await(ctx, timeout, func(context.Context) bool {
			err = fetch()
			// A broker that is auto-creating the topic returns LEADER_NOT_AVAILABLE at
			// once.
			return !kerr.IsRetriable(err) || errors.Is(err, kerr.UnknownTopicOrPartition) && time.Since(start) > PropagationTimeout
		})
	}
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return fmt.Errorf("topic %s is not created automatically; %w", name, ErrNoTopic)
	case err != nil:
		return fmt.Errorf("cannot use topic %s: %w", name, err)
	}
	return nil
}
