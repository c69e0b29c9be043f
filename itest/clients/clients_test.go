package clients

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// What every client's consumer is set to. Its session outlasts any wait, so a
// group shrinks only if the broker honours LeaveGroup.
const (
	sessionTimeout = 2 * harness.Timeout
	pollInterval   = 100 * time.Millisecond // between heartbeats, commits and empty fetches
)

const partitions = 4

// codecs are in the order of their numbers in a batch's attributes.
var codecs = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// A client is one library or program, and the parts of Kafka that it knows.
type client struct {
	name   string
	open   func(t *testing.T, bootstrap string) driver
	codecs []string

	administers   bool // otherwise it can only describe a topic
	deletesGroups bool
	commits       bool // transactions
	aborts        bool // and also commits a group's offsets in a transaction
}

var clients = []client{
	{name: "franz-go", open: openFranz, codecs: codecs, administers: true, deletesGroups: true, commits: true, aborts: true},
	{name: "sarama", open: openSarama, codecs: codecs, administers: true, deletesGroups: true, commits: true, aborts: true},
	{name: "kafka-go", open: openKafkaGo, codecs: codecs, administers: true, deletesGroups: true},
	{name: "kcat", open: openKcat, codecs: codecs, commits: true},
	{name: "confluent-kafka", open: openConfluent, codecs: codecs, administers: true, commits: true, aborts: true},
	{name: "kafka-python", open: openKafkaPython, codecs: codecs, administers: true, deletesGroups: true},
	{name: "kafkajs", open: openKafkaJS, codecs: codecs[:2], administers: true, deletesGroups: true, commits: true, aborts: true},
}

// A driver makes one client work. Its methods fail the test on any error.
// Each record has a key and a header "origin" as well as its value.
type driver interface {
	produce(topic string, partition int32, codec string, values []string)
	// join starts a member that reads from the start, read_committed if the
	// client has transactions, and commits its offsets by itself.
	join(group, topic string) member
	// replicaCounts returns the number of replicas of each partition.
	replicaCounts(topic string) []int
}

// An administrator is a driver with an admin API.
type administrator interface {
	createTopic(topic string, partitions, replicas int)
	createPartitions(topic string, partitions int)
	deleteTopic(topic string)
	setConfig(topic, key, value string)
	config(topic, key string) string
	groups() []string
	describeGroup(group string) (state string, members int)
	deleteGroup(group string)
}

// A transactor is a driver with transactions.
type transactor interface{ transact(transaction) }

// A transaction writes to partition 0. If Group is set, it also commits Offset
// for that partition.
type transaction struct {
	ID, Topic string
	Values    []string
	Group     string
	Offset    int64
	Commit    bool
}

// A member is a running consumer in a group.
type member interface {
	values() []string // all that it has read
	leave()
}

const (
	recordKey   = "key"
	headerName  = "origin"
	headerValue = "itest"
)

func TestStockClients(t *testing.T) {
	cluster := harness.Start(t, harness.Options{Brokers: 3, Settings: []string{
		"min.insync.replicas=2",
		"auto.create.topics.enable=false", // or a client's next Metadata request would undo a deletion
	}})
	for i, c := range clients {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			bootstrap := cluster.Brokers[i%len(cluster.Brokers)].Addr
			s := &scenario{t: t, client: c, driver: c.open(t, bootstrap), observer: newObserver(t, cluster), topic: c.name, group: c.name + "-readers"}
			s.admin, _ = s.driver.(administrator)
			s.createTopic()
			s.produceWithEveryCodec()
			s.runTransactions()
			s.consumeThroughRebalances()
			s.administer()
		})
	}
}

// A scenario takes one client through a topic's life. The observer checks what the
// client did, and does for it what it cannot do.
type scenario struct {
	t            *testing.T
	client       client
	driver       driver
	admin        administrator
	observer     *observer
	topic, group string
	written      []string // the values that a consumer must get
}

// valuesOf returns values that compress well: some clients send a batch
// uncompressed if the codec gains nothing.
func valuesOf(label string) []string {
	values := make([]string, 5)
	for i := range values {
		values[i] = fmt.Sprintf("%s-%d-%s", label, i, strings.Repeat("z", 300))
	}
	return values
}

func (s *scenario) createTopic() {
	creator := administrator(s.observer)
	if s.client.administers {
		creator = s.admin
	}
	creator.createTopic(s.topic, partitions, 3)
	s.observer.awaitTopic(s.topic, partitions)
	harness.Equal(s.t, "the replicas of each partition", s.driver.replicaCounts(s.topic), slices.Repeat([]int{3}, partitions))
}

func (s *scenario) produceWithEveryCodec() {
	var want []stored
	for i, codec := range s.client.codecs {
		values, partition := valuesOf(codec), int32(i%partitions)
		s.driver.produce(s.topic, partition, codec, values)
		s.written = append(s.written, values...)
		for _, value := range values {
			want = append(want, stored{partition, codec, recordKey, value, headerName + "=" + headerValue})
		}
	}
	slices.SortStableFunc(want, byPartition)
	harness.Equal(s.t, "the stored records", s.observer.read(s.topic, len(want)), want)
}

func (s *scenario) runTransactions() {
	if !s.client.commits {
		return
	}
	id, group := s.client.name+"-writer", s.client.name+"-pipeline"
	committed := transaction{ID: id, Topic: s.topic, Values: valuesOf("committed"), Commit: true}
	aborted := transaction{ID: id, Topic: s.topic, Values: valuesOf("aborted"), Group: group, Offset: 4}
	own := s.driver.(transactor)
	aborter, wantOffsets := transactor(s.observer), map[int32]int64{}
	if s.client.aborts {
		committed.Group, committed.Offset = group, 3
		aborter, wantOffsets = own, map[int32]int64{0: 3}
	}

	before := s.observer.endOffsets(s.topic)[0]
	own.transact(committed)
	aborter.transact(aborted)
	s.written = append(s.written, committed.Values...)

	const markers = 2
	harness.Await(s.t, "both transactions to end", func() error {
		return harness.Same(s.observer.stableOffsets(s.topic)[0], before+int64(len(committed.Values)+len(aborted.Values))+markers)
	})
	s.observer.awaitOffsets(group, s.topic, wantOffsets)
}

// consumeThroughRebalances has one member read alone, share the topic with a
// second, and leave it all to the second. No value may come twice, or not at all.
func (s *scenario) consumeThroughRebalances() {
	first := s.driver.join(s.group, s.topic)
	s.writeAndAwaitConsumed("alone", first)

	second := s.driver.join(s.group, s.topic)
	s.writeAndAwaitConsumed("shared", first, second)
	harness.Equal(s.t, "the second member's share", len(second.values()), partitions/2*len(valuesOf("")))

	if s.client.administers {
		state, members := s.admin.describeGroup(s.group)
		harness.Equal(s.t, "the group", fmt.Sprint(state, " with ", members), "Stable with 2")
	}

	first.leave()
	s.observer.awaitMembers(s.group, 1, partitions)
	s.write("inherited")
	s.awaitConsumed(first, second)
	second.leave()
	s.observer.awaitMembers(s.group, 0, 0)
}

// writeAndAwaitConsumed waits until the members have divided the topic, writes to each
// partition, and waits until they have consumed everything.
func (s *scenario) writeAndAwaitConsumed(label string, members ...member) {
	s.observer.awaitMembers(s.group, len(members), partitions/len(members))
	s.write(label)
	s.awaitConsumed(members...)
}

func (s *scenario) write(label string) {
	for partition := range int32(partitions) {
		values := valuesOf(fmt.Sprint(label, partition))
		s.observer.produce(s.topic, partition, "none", values)
		s.written = append(s.written, values...)
	}
}

func (s *scenario) awaitConsumed(members ...member) {
	s.t.Helper()
	harness.Await(s.t, "each value to be read once", func() error {
		var read []string
		for _, m := range members {
			read = append(read, m.values()...)
		}
		slices.Sort(read)
		return harness.Same(read, slices.Sorted(slices.Values(s.written)))
	})
	s.observer.awaitOffsets(s.group, s.topic, s.observer.endOffsets(s.topic))
}

func (s *scenario) administer() {
	if !s.client.administers {
		return
	}
	const key, value = "retention.ms", "123456789"
	s.admin.setConfig(s.topic, key, value)
	for _, admin := range []administrator{s.observer, s.admin} {
		harness.Await(s.t, "the new "+key, func() error { return harness.Same(admin.config(s.topic, key), value) })
	}

	s.admin.createPartitions(s.topic, partitions+2)
	s.observer.awaitTopic(s.topic, partitions+2)

	harness.Equal(s.t, "whether the empty group is listed", slices.Contains(s.admin.groups(), s.group), true)
	if s.client.deletesGroups {
		s.admin.deleteGroup(s.group)
		harness.Equal(s.t, "whether the deleted group is listed", slices.Contains(s.observer.groups(), s.group), false)
	}

	s.admin.deleteTopic(s.topic)
	s.observer.awaitTopic(s.topic, 0)
}
