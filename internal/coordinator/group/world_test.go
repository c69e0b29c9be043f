package group

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/config/configtest"
	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/coordinator/memlog"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

const (
	sessionTimeout   = 10 * time.Second
	rebalanceTimeout = time.Minute
	instant          = time.Millisecond
)

var home = topic.Partition{Topic: topic.ConsumerOffsets}

// tester is what testing.T and rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// world is one coordinator on a fake clock, with one partition and a group "g".
// The topics "orders" and "bills" have three partitions each.
type world struct {
	tester
	*Coordinator
	log      *memlog.Log
	settings *config.Live
	epoch    int32
	v0       v0Offsets
	verify   func() error
}

func story(t *testing.T, tell func(*world), settings ...string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, testSettings(t, settings...), &memlog.Log{})
		defer w.Close()
		tell(w)
	})
}

func testSettings(t testing.TB, settings ...string) *config.Live {
	return configtest.New(t, append([]string{"group.initial.rebalance.delay.ms=0"}, settings...)...)
}

func newWorld(t tester, settings *config.Live, log *memlog.Log) *world {
	w := &world{tester: t, log: log, settings: settings, verify: func() error { return nil }}
	w.start()
	return w
}

func (w *world) start() {
	w.Coordinator = New(Options{
		Log: w.log, Settings: w.settings, Logger: slog.New(slog.DiscardHandler),
		Metadata:  memlog.Metadata(map[string]int32{topic.ConsumerOffsets: 1, "orders": 3, "bills": 3}),
		V0Offsets: &w.v0,
		Verify:    func(context.Context, string, int64, int16, topic.Partition) error { return w.verify() },
	})
	w.Elected(0, w.epoch)
}

// failOver hands the log to a new coordinator.
func (w *world) failOver() {
	w.Close()
	w.epoch++
	w.log.SetEpoch(home, w.epoch)
	w.start()
	synctest.Wait()
}

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func equal[T comparable](w tester, what string, got, want T) {
	w.Helper()
	if got != want {
		w.Fatalf("%s:\n got %v\nwant %v", what, got, want)
	}
}

// codeName gives "ok" or the name of an error.
func codeName(code int16) string {
	if code == 0 {
		return "ok"
	}
	return kerr.TypedErrorForCode(code).Message
}

func (w *world) expect(code int16, want string) {
	w.Helper()
	equal(w, "the error", codeName(code), want)
}

// overWire makes a call as a client would: what the version lacks is lost both
// ways, and the request's frame is overwritten afterwards.
func overWire[Req kmsg.Request, Resp kmsg.Response](handle func(context.Context, Req) Resp, req Req, version int16) Resp {
	req.SetVersion(version)
	frame, received := req.AppendTo(nil), kmsg.RequestForKey(req.Key())
	received.SetVersion(version)
	if err := received.ReadFrom(frame); err != nil {
		panic(err)
	}
	sent := handle(context.Background(), received.(Req)).AppendTo(nil)
	clear(frame)
	resp := req.ResponseKind()
	if err := resp.ReadFrom(sent); err != nil {
		panic(err)
	}
	return resp.(Resp)
}

// call is a request that may be parked.
type call[T any] struct {
	w      *world
	answer chan T
}

func begin[T any](w *world, request func() T) call[T] {
	c := call[T]{w, make(chan T, 1)}
	go func() { c.answer <- request() }()
	synctest.Wait()
	return c
}

func (c call[T]) expectParked() {
	c.w.Helper()
	if synctest.Wait(); len(c.answer) > 0 {
		c.w.Fatalf("a request that should be parked was answered: %+v", <-c.answer)
	}
}

// now returns an answer that must come without any time passing.
func (c call[T]) now() T {
	c.w.Helper()
	if synctest.Wait(); len(c.answer) == 0 {
		c.w.Fatalf("a request that should be answered is parked")
	}
	return <-c.answer
}

// consumer is a member of "g" that remembers what it has been told.
type consumer struct {
	w            *world
	name         string
	instance     *string
	version      int16 // of JoinGroup; its other requests are no newer
	protocolType string
	protocols    []string
	topics       []string
	session      time.Duration

	id, protocol string
	generation   int32
}

func (w *world) consumer(name string) *consumer {
	return &consumer{
		w: w, name: name, version: 9, session: sessionTimeout, generation: -1,
		protocolType: consumerProtocol, protocols: []string{"range"}, topics: []string{"orders"},
	}
}

func (w *world) static(name string) *consumer {
	c := w.consumer(name)
	c.instance = &name
	return c
}

func (c *consumer) subscription() []byte {
	metadata := kmsg.NewConsumerMemberMetadata()
	metadata.Version, metadata.Topics = 3, c.topics
	return metadata.AppendTo(nil)
}

func (c *consumer) joinRequest() *kmsg.JoinGroupRequest {
	req := kmsg.NewPtrJoinGroupRequest()
	req.Group, req.MemberID, req.InstanceID, req.ProtocolType = "g", c.id, c.instance, c.protocolType
	req.SessionTimeoutMillis, req.RebalanceTimeoutMillis = int32(c.session.Milliseconds()), int32(rebalanceTimeout.Milliseconds())
	for _, name := range c.protocols {
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: c.subscription()})
	}
	return req
}

func (c *consumer) send(req *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	return overWire(func(ctx context.Context, req *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
		return c.w.JoinGroup(ctx, req, Client{ID: c.name, Host: "/127.0.0.1"})
	}, req, c.version)
}

// askForID sends the first of a new dynamic member's two requests.
func (c *consumer) askForID() {
	c.w.Helper()
	resp := c.send(c.joinRequest())
	c.w.expect(resp.ErrorCode, "MEMBER_ID_REQUIRED")
	c.id = resp.MemberID
}

// join sends JoinGroup, and again if it is told to use an id.
func (c *consumer) join() call[*kmsg.JoinGroupResponse] {
	req := c.joinRequest()
	return begin(c.w, func() *kmsg.JoinGroupResponse {
		resp := c.send(req)
		if resp.ErrorCode == kerr.MemberIDRequired.Code {
			req.MemberID = resp.MemberID
			resp = c.send(req)
		}
		return resp
	})
}

// joined takes in a successful answer.
func (c *consumer) joined(pending call[*kmsg.JoinGroupResponse]) *kmsg.JoinGroupResponse {
	c.w.Helper()
	resp := pending.now()
	c.w.expect(resp.ErrorCode, "ok")
	c.id, c.generation, c.protocol = resp.MemberID, resp.Generation, *resp.Protocol
	return resp
}

// sync sends SyncGroup, assigning each of the given members "<name>@<generation>".
func (c *consumer) sync(members ...*consumer) call[*kmsg.SyncGroupResponse] {
	req := kmsg.NewPtrSyncGroupRequest()
	req.Group, req.MemberID, req.InstanceID, req.Generation = "g", c.id, c.instance, c.generation
	req.ProtocolType, req.Protocol = new(c.protocolType), new(c.protocol)
	for _, m := range members {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{
			MemberID: m.id, MemberAssignment: fmt.Appendf(nil, "%s@%d", m.name, c.generation),
		})
	}
	return begin(c.w, func() *kmsg.SyncGroupResponse { return overWire(c.w.SyncGroup, req, min(c.version, 5)) })
}

func (w *world) expectAssigned(pending call[*kmsg.SyncGroupResponse], want string) {
	w.Helper()
	resp := pending.now()
	w.expect(resp.ErrorCode, "ok")
	equal(w, "the assignment", string(resp.MemberAssignment), want)
}

func (c *consumer) heartbeat() int16 {
	req := kmsg.NewPtrHeartbeatRequest()
	req.Group, req.MemberID, req.InstanceID, req.Generation = "g", c.id, c.instance, c.generation
	return overWire(c.w.Heartbeat, req, min(c.version, 4)).ErrorCode
}

func (c *consumer) leave() int16 {
	req := kmsg.NewPtrLeaveGroupRequest()
	req.Group, req.MemberID = "g", c.id
	req.Members = []kmsg.LeaveGroupRequestMember{{MemberID: c.id, InstanceID: c.instance}}
	resp := overWire(c.w.LeaveGroup, req, min(c.version, 5))
	synctest.Wait()
	if len(resp.Members) == 1 {
		return resp.Members[0].ErrorCode
	}
	return resp.ErrorCode
}

// beat keeps members alive for a while.
func (w *world) beat(d time.Duration, members ...*consumer) {
	for end := time.Now().Add(d); time.Now().Before(end); w.pass(min(time.Until(end), sessionTimeout/2)) {
		for _, m := range members {
			m.heartbeat()
		}
	}
}

// gather brings new members into one generation that awaits its assignment.
// The first of them leads.
func (w *world) gather(members ...*consumer) {
	w.Helper()
	leader, others := members[0], members[1:]
	leader.joined(leader.join())
	if len(others) == 0 {
		return
	}
	var joins []call[*kmsg.JoinGroupResponse]
	for _, m := range others {
		joins = append(joins, m.join())
	}
	leader.joined(leader.join())
	for i, m := range others {
		m.joined(joins[i])
	}
}

// form makes a stable group: of generation 1 for one member, and 2 for more.
func (w *world) form(members ...*consumer) {
	w.Helper()
	w.gather(members...)
	for _, m := range members {
		w.expectAssigned(m.sync(members...), fmt.Sprintf("%s@%d", m.name, m.generation))
	}
}

func (w *world) describe(id string) kmsg.DescribeGroupsResponseGroup {
	req := kmsg.NewPtrDescribeGroupsRequest()
	req.Groups = []string{id}
	return overWire(w.DescribeGroups, req, 5).Groups[0]
}

// expectGroup compares with the state of "g" and its members' names, such as "Stable a b".
func (w *world) expectGroup(want string) {
	w.Helper()
	described := w.describe("g")
	words := []string{described.State}
	for _, m := range described.Members {
		words = append(words, m.ClientID)
	}
	equal(w, "the group", strings.Join(words, " "), want)
}

// at is an offset in a request, written as "orders-0=5".
type at string

func (a at) parse() (name string, index int32, value int64) {
	name, rest, _ := strings.Cut(string(a), "-")
	_, _ = fmt.Sscanf(rest, "%d=%d", &index, &value) // a partition alone leaves the value 0
	return name, index, value
}

func (c *consumer) commitRequest(offsets ...at) *kmsg.OffsetCommitRequest {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.MemberID, req.InstanceID, req.Generation = "g", c.id, c.instance, c.generation
	for _, o := range offsets {
		t, p := kmsg.NewOffsetCommitRequestTopic(), kmsg.NewOffsetCommitRequestTopicPartition()
		t.Topic, p.Partition, p.Offset = o.parse()
		t.Partitions = append(t.Partitions, p)
		req.Topics = append(req.Topics, t)
	}
	return req
}

// sendCommit returns each partition's outcome.
func (w *world) sendCommit(req *kmsg.OffsetCommitRequest, version int16) string {
	var outcomes []string
	for _, t := range overWire(w.OffsetCommit, req, version).Topics {
		for _, p := range t.Partitions {
			outcomes = append(outcomes, codeName(p.ErrorCode))
		}
	}
	return strings.Join(outcomes, " ")
}

func (c *consumer) commit(want string, offsets ...at) {
	c.w.Helper()
	equal(c.w, "the commit", c.w.sendCommit(c.commitRequest(offsets...), 9), want)
}

// tool commits from outside the group.
func (w *world) tool() *consumer { return w.consumer("tool") }

func (c *consumer) sendTransactional(producerID int64, version int16, o at) int16 {
	req := kmsg.NewPtrTxnOffsetCommitRequest()
	req.TransactionalID, req.ProducerID = "tx", producerID
	req.Group, req.MemberID, req.InstanceID, req.Generation = "g", c.id, c.instance, c.generation
	t, p := kmsg.NewTxnOffsetCommitRequestTopic(), kmsg.NewTxnOffsetCommitRequestTopicPartition()
	t.Topic, p.Partition, p.Offset = o.parse()
	t.Partitions = append(t.Partitions, p)
	req.Topics = append(req.Topics, t)
	return overWire(c.w.TxnOffsetCommit, req, version).Topics[0].Partitions[0].ErrorCode
}

func (w *world) stage(producerID int64, o at) {
	w.Helper()
	w.expect(w.tool().sendTransactional(producerID, 4, o), "ok")
}

func (w *world) mark(producerID int64, commit bool) error {
	return w.CompleteTransaction(context.Background(), 0, coordinator.Producer{ID: producerID}, record.Marker{Commit: commit})
}

func (w *world) end(producerID int64, commit bool) {
	w.Helper()
	equal(w, "the marker's error", w.mark(producerID, commit), nil)
}

// fetched returns offsets of "g" as "orders-0=5 orders-1=UNSTABLE_OFFSET_COMMIT",
// or the group's error. With no partitions it asks for all.
func (w *world) fetched(version int16, requireStable bool, partitions ...at) string {
	req, batched := kmsg.NewPtrOffsetFetchRequest(), kmsg.NewOffsetFetchRequestGroup()
	req.Group, batched.Group, req.RequireStable = "g", "g", requireStable
	for _, p := range partitions {
		name, index, _ := p.parse()
		req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: name, Partitions: []int32{index}})
		batched.Topics = append(batched.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: name, Partitions: []int32{index}})
	}
	req.Groups = append(req.Groups, batched)
	code, topics := unbatch(overWire(w.OffsetFetch, req, version))
	if code != 0 {
		return codeName(code)
	}
	var words []string
	for _, t := range topics {
		for _, p := range t.Partitions {
			outcome := fmt.Sprint(p.Offset)
			if p.ErrorCode != 0 {
				outcome = codeName(p.ErrorCode)
			}
			words = append(words, fmt.Sprintf("%s-%d=%s", t.Topic, p.Partition, outcome))
		}
	}
	return strings.Join(words, " ")
}

// unbatch brings an answer about one group to the form of version 7.
func unbatch(resp *kmsg.OffsetFetchResponse) (code int16, topics []kmsg.OffsetFetchResponseTopic) {
	if resp.Version < 8 {
		return resp.ErrorCode, resp.Topics
	}
	for _, t := range resp.Groups[0].Topics {
		plain := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			plain.Partitions = append(plain.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		topics = append(topics, plain)
	}
	return resp.Groups[0].ErrorCode, topics
}

func (w *world) expectOffsets(want string) {
	w.Helper()
	equal(w, "the offsets", w.fetched(9, false), want)
}

// expectDurable is expectOffsets before and after a failover.
func (w *world) expectDurable(want string) {
	w.Helper()
	w.expectOffsets(want)
	w.failOver()
	w.expectOffsets(want)
}

func (w *world) deleteGroup() int16 {
	req := kmsg.NewPtrDeleteGroupsRequest()
	req.Groups = []string{"g"}
	return overWire(w.DeleteGroups, req, 2).Groups[0].ErrorCode
}

// deleteOffsets returns each partition's outcome, or the group's error.
func (w *world) deleteOffsets(partitions ...at) string {
	req := kmsg.NewPtrOffsetDeleteRequest()
	req.Group = "g"
	for _, p := range partitions {
		name, index, _ := p.parse()
		req.Topics = append(req.Topics, kmsg.OffsetDeleteRequestTopic{
			Topic: name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: index}},
		})
	}
	resp := overWire(w.OffsetDelete, req, 0)
	if resp.ErrorCode != 0 {
		return codeName(resp.ErrorCode)
	}
	var outcomes []string
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			outcomes = append(outcomes, codeName(p.ErrorCode))
		}
	}
	return strings.Join(outcomes, " ")
}
