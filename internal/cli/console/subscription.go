package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cli/kit"
	"github.com/klamm-mq/klamm/internal/topic"
)

// readingSettings are the consumer's client settings.
type readingSettings struct {
	options       []kgo.Opt
	reset         string // auto.offset.reset
	committedOnly bool
	commits       bool
	createTopic   bool
	pollRecords   int
}

var balancers = map[string]func() kgo.GroupBalancer{
	"RangeAssignor": kgo.RangeBalancer, "RoundRobinAssignor": kgo.RoundRobinBalancer,
	"StickyAssignor": kgo.StickyBalancer, "CooperativeStickyAssignor": kgo.CooperativeStickyBalancer,
}

func (c *consumer) configure(settings *kit.Settings) ([]kgo.Opt, error) {
	settings.SetPairs("consumer-property", c.consumerPairs)
	settings.Refuse("interceptor.classes", "Java classes cannot be loaded")
	settings.Choice("group.protocol", "classic", "classic")
	if group := settings.String("group.id", c.group); c.Given("group") && group != c.group {
		return nil, fmt.Errorf("--group is %q, but the setting group.id is %q; remove one of the two", c.group, group)
	} else if c.group = group; group != "" && c.Given("partition") {
		return nil, errors.New("--partition cannot be used in a group; remove the setting group.id")
	}
	if c.Given("isolation-level") {
		settings.Set("isolation.level", c.isolation)
	}
	r := &c.reading
	r.reset = "latest"
	if c.fromBeginning {
		r.reset = "earliest"
	}
	if r.reset = settings.Choice("auto.offset.reset", r.reset, "earliest", "latest", "none"); c.fromBeginning && r.reset != "earliest" {
		return nil, fmt.Errorf("--from-beginning contradicts auto.offset.reset=%s; remove one of the two", r.reset)
	}
	r.committedOnly = settings.Choice("isolation.level", "read_uncommitted", "read_uncommitted", "read_committed") == "read_committed"
	r.createTopic = settings.Bool("allow.auto.create.topics", true)
	r.pollRecords = int(settings.Int("max.poll.records", 500, 1))
	r.options = []kgo.Opt{
		kgo.KeepControlRecords(),
		kgo.FetchMinBytes(settings.Int("fetch.min.bytes", 1, 0)),
		kgo.FetchMaxBytes(min(settings.Int("fetch.max.bytes", 50<<20, 1), 100<<20)),
		kgo.FetchMaxPartitionBytes(settings.Int("max.partition.fetch.bytes", 1<<20, 1)),
		kgo.FetchMaxWait(max(settings.Millis("fetch.max.wait.ms", 500*time.Millisecond), 10*time.Millisecond)),
		kgo.Rack(settings.String("client.rack", "")),
	}
	if r.committedOnly {
		r.options = append(r.options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	r.commits = settings.Bool("enable.auto.commit", true)
	if c.group != "" {
		r.options = append(r.options, c.groupOptions(settings)...)
	}
	return []kgo.Opt{kgo.ClientID(settings.String("client.id", "console-consumer"))}, nil
}

func (c *consumer) groupOptions(settings *kit.Settings) []kgo.Opt {
	var strategies []kgo.GroupBalancer
	for _, class := range kit.Split(settings.String("partition.assignment.strategy", "RangeAssignor,CooperativeStickyAssignor")) {
		if balancer, ok := balancers[className(class)]; ok {
			strategies = append(strategies, balancer())
		} else {
			settings.Fail(fmt.Errorf("partition.assignment.strategy %q is not supported; use one of Kafka's own assignors", class))
		}
	}
	options := []kgo.Opt{
		kgo.ConsumerGroup(c.group), kgo.Balancers(strategies...), kgo.BlockRebalanceOnPoll(),
		kgo.SessionTimeout(settings.Millis("session.timeout.ms", 45*time.Second)),
		kgo.HeartbeatInterval(settings.Millis("heartbeat.interval.ms", 3*time.Second)),
		kgo.RebalanceTimeout(settings.Millis("max.poll.interval.ms", 5*time.Minute)),
	}
	if id := settings.String("group.instance.id", ""); id != "" {
		options = append(options, kgo.InstanceID(id))
	}
	if !c.reading.commits {
		return append(options, kgo.DisableAutoCommit())
	}
	return append(options, kgo.AutoCommitMarks(), kgo.AutoCommitInterval(settings.Millis("auto.commit.interval.ms", 5*time.Second)))
}

func (r *readingSettings) resetOffset() kgo.Offset {
	switch r.reset {
	case "earliest":
		return kgo.NewOffset().AtStart()
	case "latest":
		return kgo.NewOffset().AtEnd()
	}
	return kgo.NoResetOffset()
}

// subscription returns the options that say what to read, and from where.
func (c *consumer) subscription(ctx context.Context, s *kit.Session) ([]kgo.Opt, error) {
	reset := c.reading.resetOffset()
	options := append(slices.Clip(c.reading.options), kgo.ConsumeStartOffset(reset), kgo.ConsumeResetOffset(reset))
	if c.group != "" {
		options = append(options, c.pinning(s)...)
	}
	if !c.Given("topic") {
		return c.matchingTopics(ctx, s, options)
	}
	if err := topic.ValidateName(c.topic); err != nil {
		return nil, fmt.Errorf("%w; for a regular expression, use --include", err)
	}
	// A consumer may be started before its topic, and waits for it.
	err := awaitTopic(ctx, s, c.topic, c.reading.createTopic, 10*time.Second)
	if err != nil && (c.Given("partition") || !errors.Is(err, errNoTopic)) {
		return nil, err
	}
	if !c.Given("partition") {
		return append(options, kgo.ConsumeTopics(c.topic)), nil
	}
	start, err := c.startOfPartition(ctx, s)
	return append(options, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{c.topic: {c.partition: start}})), err
}

func (c *consumer) matchingTopics(ctx context.Context, s *kit.Session, options []kgo.Opt) ([]kgo.Opt, error) {
	pattern, err := kit.TopicPattern(c.include)
	if err != nil {
		return nil, err
	}
	cluster, err := s.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(cluster.TopicNames(), pattern.MatchString) {
		s.Warn("no topic matches %q yet; see 'klamm topics --list'", c.include)
	}
	return append(options, kgo.ConsumeRegex(), kgo.ConsumeTopics(pattern.String())), nil
}

func (c *consumer) startOfPartition(ctx context.Context, s *kit.Session) (kgo.Offset, error) {
	tp := topic.Partition{Topic: c.topic, Index: c.partition}
	cluster, err := s.Cluster(ctx)
	if err != nil {
		return kgo.Offset{}, err
	}
	if err := cluster.CheckLeader(tp); err != nil {
		return kgo.Offset{}, err
	}
	offset, _ := c.firstOffset()
	switch offset {
	case kit.Earliest:
		return kgo.NewOffset().AtStart(), nil
	case kit.Latest:
		return kgo.NewOffset().AtEnd(), nil
	}
	starts, startErr := s.ListOffsets(ctx, []topic.Partition{tp}, kit.Earliest)
	ends, endErr := s.ListOffsets(ctx, []topic.Partition{tp}, kit.Latest)
	if err := cmp.Or(startErr, endErr); err != nil || starts[tp] <= offset && offset <= ends[tp] {
		return kgo.NewOffset().At(offset), err
	}
	outside := fmt.Sprintf("%s holds the offsets %d to %d, not %d", tp, starts[tp], ends[tp], offset)
	if c.reading.reset == "none" {
		return kgo.Offset{}, errors.New(outside + "; choose another --offset")
	}
	s.Warn("%s, so reading starts at the %s", outside, c.reading.reset)
	return c.reading.resetOffset(), nil
}

type groupOffsets = map[string]map[int32]kgo.Offset

// pinning commits where a group starts on partitions for which it has no offset.
// A consumer that stopped before its first record would otherwise start at the
// end again, and skip what was written in between.
func (c *consumer) pinning(s *kit.Session) []kgo.Opt {
	if !c.reading.commits || c.reading.reset != "latest" {
		return nil
	}
	// Both callbacks run on the group's one goroutine, in this order.
	var member *kgo.Client
	fetched := func(_ context.Context, client *kgo.Client, _ *kmsg.OffsetFetchResponse) error {
		member = client
		return nil
	}
	adjust := func(ctx context.Context, assigned groupOffsets) (groupOffsets, error) {
		var fresh []topic.Partition
		for name, partitions := range assigned {
			for index, offset := range partitions {
				if offset.EpochOffset().Offset < 0 {
					fresh = append(fresh, topic.Partition{Topic: name, Index: index})
				}
			}
		}
		// A partition without a leader is left to the client, which waits for one.
		ends, _ := s.ListOffsetsIsolated(ctx, fresh, kit.Latest, c.reading.committedOnly)
		for tp, end := range ends {
			assigned[tp.Topic][tp.Index] = kgo.NewOffset().At(end)
		}
		return assigned, commitAs(ctx, member, c.group, ends)
	}
	return []kgo.Opt{kgo.OnOffsetsFetched(fetched), kgo.AdjustFetchOffsetsFn(adjust)}
}

func commitAs(ctx context.Context, member *kgo.Client, group string, offsets map[topic.Partition]int64) error {
	if len(offsets) == 0 {
		return nil
	}
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = group
	req.MemberID, req.Generation = member.GroupMetadata()
	for _, run := range kit.ByTopic(kit.Sorted(offsets)) {
		t := kmsg.NewOffsetCommitRequestTopic()
		t.Topic = run[0].Topic
		for _, tp := range run {
			p := kmsg.NewOffsetCommitRequestTopicPartition()
			p.Partition, p.Offset = tp.Index, offsets[tp]
			t.Partitions = append(t.Partitions, p)
		}
		req.Topics = append(req.Topics, t)
	}
	resp, err := req.RequestWith(ctx, member)
	if err != nil {
		return err
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	return err
}
