package group

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/coordinator/memlog"
	"github.com/klamm-mq/klamm/internal/kafka/coordrecord"
	"github.com/klamm-mq/klamm/internal/kafka/feature"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

const modernSession = 45 * time.Second

// runModern is runScenario with every feature on, and topics that have ids.
func runModern(t *testing.T, scenario func(*fixture), settings ...string) {
	t.Helper()
	runScenario(t, func(f *fixture) {
		f.enableModern()
		scenario(f)
	}, settings...)
}

func (f *fixture) enableModern() {
	f.setFeatures(feature.Latest())
	f.createTopic("orders", 3)
	f.createTopic("bills", 3)
}

func (f *fixture) setFeatures(levels feature.Levels) {
	f.metadata.SetFeatures(feature.Finalized{Levels: levels, Epoch: f.metadata.Snapshot().Features().Epoch + 1})
}

// idOf makes an id that shows its topic's name.
func idOf(name string) (id topic.ID) {
	copy(id[:], name)
	return id
}

// createTopic also adds partitions. A name such as "orders'" is a later topic "orders".
func (f *fixture) createTopic(name string, partitions int32) {
	t := metadata.Topic{Name: strings.TrimRight(name, "'"), ID: idOf(name)}
	for index := range partitions {
		t.Partitions = append(t.Partitions, &metadata.Partition{Index: index})
	}
	f.metadata.Apply(metadata.Update{Topics: []metadata.Topic{t}})
}

func (f *fixture) deleteTopic(name string) {
	t, _ := f.metadata.Snapshot().Topic(name)
	f.metadata.Remove([]*metadata.Topic{t})
	f.PartitionsDeleted([]topic.Partition{{Topic: name}})
	synctest.Wait()
}

// show gives an assignment as "bills[0] orders[1 2]".
func show(a coordrecord.Assignment) string {
	var words []string
	for _, t := range a {
		words = append(words, fmt.Sprint(strings.TrimRight(string(t.Topic[:]), "\x00"), t.Partitions))
	}
	return strings.Join(words, " ")
}

// peer is a member of "g" that uses the consumer protocol or the share protocol.
type peer struct {
	f                         *fixture
	id                        string
	share                     bool
	instance, regex, assignor *string
	topics                    []string
	hidden                    string // a topic that it may not describe

	epoch int32
	// assigned is what it was last told, and owned what it has last acknowledged.
	assigned, owned coordrecord.Assignment
}

func (f *fixture) peer(id string) *peer { return &peer{f: f, id: id, topics: []string{"orders"}} }

func (f *fixture) sharer(id string) *peer {
	return &peer{f: f, id: id, topics: []string{"orders"}, share: true}
}

// request has every field.
func (p *peer) request() *kmsg.ConsumerGroupHeartbeatRequest {
	req := &kmsg.ConsumerGroupHeartbeatRequest{
		Group: "g", MemberID: p.id, MemberEpoch: p.epoch, InstanceID: p.instance, RebalanceTimeoutMillis: int32(rebalanceTimeout.Milliseconds()),
		SubscribedTopicNames: p.topics, SubscribedTopicRegex: p.regex, ServerAssignor: p.assignor, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	for _, t := range p.owned {
		req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.Topic, Partitions: t.Partitions})
	}
	return req
}

func (p *peer) send(req *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	return overWire(func(ctx context.Context, req *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
		return p.f.ConsumerGroupHeartbeat(ctx, req, Client{ID: p.id}, func(name string) bool { return name != p.hidden })
	}, req, 1)
}

// heartbeat takes in the answer, and returns it as "epoch: assignment" or as an error's name.
func (p *peer) heartbeat() string {
	var (
		code     int16
		epoch    int32
		assigned coordrecord.Assignment
	)
	if p.share {
		resp := p.f.ShareGroupHeartbeat(context.Background(), &kmsg.ShareGroupHeartbeatRequest{GroupID: "g", MemberID: p.id, MemberEpoch: p.epoch, SubscribedTopicNames: p.topics}, Client{ID: p.id})
		if code, epoch = resp.ErrorCode, resp.MemberEpoch; resp.Assignment != nil {
			for _, t := range resp.Assignment.TopicPartitions {
				assigned = append(assigned, coordrecord.TopicPartitions{Topic: t.TopicID, Partitions: t.Partitions})
			}
		}
		synctest.Wait()
	} else {
		resp := p.send(p.request())
		if code, epoch = resp.ErrorCode, resp.MemberEpoch; resp.Assignment != nil {
			for _, t := range resp.Assignment.Topics {
				assigned = append(assigned, coordrecord.TopicPartitions{Topic: t.TopicID, Partitions: t.Partitions})
			}
		}
	}
	if code != 0 {
		return codeName(code)
	}
	p.epoch, p.assigned = epoch, assigned
	return strings.TrimSpace(fmt.Sprintf("%d: %s", epoch, show(assigned)))
}

// expect sends a heartbeat that acknowledges the last assignment.
func (p *peer) expect(want string) {
	p.f.Helper()
	p.owned = p.assigned
	equal(p.f, p.id+"'s heartbeat", p.heartbeat(), want)
}

func (p *peer) leave(epoch int32) {
	p.f.Helper()
	p.epoch = epoch
	p.expect(fmt.Sprint(epoch, ":"))
}

// committer sends the peer's commits.
func (p *peer) committer() *consumer { return &consumer{f: p.f, id: p.id, generation: p.epoch} }

// expectListed compares with the type and state of each group, such as "consumer Stable".
func (f *fixture) expectListed(want string) {
	f.Helper()
	var words []string
	for _, g := range overWire(f.ListGroups, kmsg.NewPtrListGroupsRequest(), 5).Groups {
		words = append(words, g.GroupType, g.GroupState)
	}
	equal(f, "the groups", strings.Join(words, " "), want)
}

func (f *fixture) describeModern() kmsg.ConsumerGroupDescribeResponseGroup {
	return overWire(f.ConsumerGroupDescribe, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{"g"}}, 1).Groups[0]
}

// liveRecords returns the records that compaction would leave, in order.
func (f *fixture) liveRecords() (live []record.Record) {
	for _, batch := range f.log.Batches(offsetsPartition) {
		if batch.IsControl() {
			continue
		}
		for r, err := range batch.Records() {
			equal(f, "reading a record", err, nil)
			if live = slices.DeleteFunc(live, func(old record.Record) bool { return string(old.Key) == string(r.Key) }); r.Value != nil {
				live = append(live, record.Record{Timestamp: r.Timestamp, Key: slices.Clone(r.Key), Value: slices.Clone(r.Value)})
			}
		}
	}
	return live
}

// expectLiveTypes compares with the sorted types of the records that are not deleted.
func (f *fixture) expectLiveTypes(want string) {
	f.Helper()
	types := map[int]bool{}
	for _, r := range f.liveRecords() {
		types[int(r.Key[1])] = true
	}
	equal(f, "the record types", fmt.Sprint(slices.Sorted(maps.Keys(types))), want)
}

// failOverTo hands a new log with these records to a new coordinator.
func (f *fixture) failOverTo(records []record.Record) {
	f.Close()
	f.log = &memlog.Log{}
	for _, r := range records {
		builder := record.NewBuilder(record.BuilderOptions{})
		builder.Add(r.Timestamp, r.Key, r.Value)
		must(f.log.Append(offsetsPartition, 0, builder.Finish(), coordinator.AwaitFlush))
	}
	f.log.SetEpoch(offsetsPartition, f.epoch)
	f.start()
	synctest.Wait()
}

// shareStates is a ShareState that keeps each partition's "epoch/start offset".
type shareStates struct {
	states map[topic.IDPartition]string
	// While slow is set, each call takes a second.
	down, slow atomic.Bool
}

func (s *shareStates) each(partitions []topic.IDPartition, change func(topic.IDPartition)) (failed map[topic.IDPartition]error) {
	if s.slow.Load() {
		time.Sleep(time.Second)
	}
	for _, tp := range partitions {
		if s.down.Load() {
			put(&failed, tp, error(kerr.CoordinatorNotAvailable))
		} else {
			change(tp)
		}
	}
	return failed
}

func (s *shareStates) Initialize(_ context.Context, _ string, epoch int32, offsets map[topic.IDPartition]int64) map[topic.IDPartition]error {
	return s.each(slices.Collect(maps.Keys(offsets)), func(tp topic.IDPartition) { put(&s.states, tp, fmt.Sprint(epoch, "/", offsets[tp])) })
}

func (s *shareStates) Delete(_ context.Context, _ string, partitions []topic.IDPartition) map[topic.IDPartition]error {
	return s.each(partitions, func(tp topic.IDPartition) { delete(s.states, tp) })
}

func (f *fixture) expectShareStates(want string) {
	f.Helper()
	equal(f, "the share states", show(coordrecord.Collect(maps.Keys(f.shares.states))), want)
}
