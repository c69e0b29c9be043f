package controller

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config/configtest"
	"github.com/klamm-mq/klamm/internal/kafka/endpoint"
	"github.com/klamm-mq/klamm/internal/kafka/loginfo"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/network/memnet"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// testCluster is a cluster of scripted brokers.
type testCluster struct {
	testing.TB
	store znode.Store
	// faults is the store in a scenario, and nil in a benchmark.
	faults   *memstore.Store
	net      *memnet.Net
	admin    znode.Session
	settings []string
	racks    map[int32]string
	// wrap, if set, stands between the next broker to start and its session.
	wrap    func(znode.Session) znode.Session
	brokers map[int32]*scriptedBroker
	disks   map[int32]map[topic.Partition]topic.ID
	// logs has the brokers that register as Klamm.
	logs map[int32]*loginfo.Info
	log  sharedLog
}

type sharedLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *sharedLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *sharedLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// runScenario runs a scenario on a fake clock, with broker 0 as the first
// controller. At the end, the brokers must agree with the znodes.
func runScenario(t *testing.T, brokers int32, scenario func(tc *testCluster), settings ...string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		tc := newTestCluster(t, store, settings...)
		tc.faults = store
		defer tc.close()
		for id := range brokers {
			tc.start(id)
		}
		scenario(tc)
		tc.checkAgreement()
	})
}

func newTestCluster(tb testing.TB, store znode.Store, settings ...string) *testCluster {
	tc := &testCluster{
		TB: tb, store: store, net: memnet.New(), settings: settings, racks: map[int32]string{},
		brokers: map[int32]*scriptedBroker{}, disks: map[int32]map[topic.Partition]topic.ID{},
	}
	tc.admin = must(store.Connect(tc.Context()))
	tc.check(znode.EnsurePath(tc.Context(), tc.admin, znode.PersistentPaths()...))
	return tc
}

func (tc *testCluster) close() {
	for _, b := range tc.brokers {
		b.cancel()
	}
	for id := range tc.brokers {
		tc.terminate(id)
	}
	tc.admin.Close()
	if log := tc.log.String(); tc.Failed() || strings.Contains(log, "illegal transition") {
		tc.Errorf("the controllers logged:\n%s", log)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (tc *testCluster) check(err error) {
	tc.Helper()
	if err != nil {
		tc.Fatal(err)
	}
}

// waitIdle lets everything happen that can without the clock moving.
func (tc *testCluster) waitIdle() {
	if tc.faults != nil {
		synctest.Wait()
	}
}

// advanceClock moves the fake clock.
func (tc *testCluster) advanceClock(d time.Duration) {
	time.Sleep(d)
	tc.waitIdle()
}

func (tc *testCluster) start(ids ...int32) {
	for _, id := range ids {
		tc.register(id, nil)
		tc.waitIdle()
	}
}

// register registers a broker, in one write with first.
func (tc *testCluster) register(id int32, first []znode.Op) {
	if tc.disks[id] == nil {
		tc.disks[id] = map[topic.Partition]topic.ID{}
	}
	ctx, cancel := context.WithCancel(tc.Context())
	b := &scriptedBroker{
		testCluster: tc, id: id, cancel: cancel, disk: tc.disks[id], log: tc.logs[id],
		settings: configtest.New(tc, tc.settings...),
		session:  must(tc.store.Connect(ctx)),
		metadata: map[topic.Partition]kmsg.UpdateMetadataRequestTopicPartition{},
		roles:    map[topic.Partition]role{}, received: map[topic.Partition][]role{},
	}
	if tc.wrap != nil {
		b.session, tc.wrap = tc.wrap(b.session), nil
	}
	address := endpoint.Endpoint{Listener: "PLAINTEXT", Host: fmt.Sprint("broker", id), Port: 9092}
	host := tc.net.Host(address.Host)
	listener := must(host.Listen(ctx, ":9092"))
	registration := znode.Registration{Endpoints: []endpoint.Endpoint{address}, Rack: tc.racks[id]}
	if b.log != nil {
		first = append(first, znode.CreateEphemeral(znode.LiveBrokerPath(id), znode.EncodeLiveBroker(b.log.Loss != 0)))
	}
	must(b.session.Multi(ctx, append(first, znode.CreateEphemeral(znode.BrokerPath(id), registration.Encode()))...))
	b.epoch = tc.node(znode.BrokerPath(id)).Stat.CreatedZxid
	b.Controller = New(Options{BrokerID: id, Settings: b.settings, Dial: host.Dial, Logger: slog.New(slog.NewTextHandler(&tc.log, nil)).With("broker", id)})
	tc.brokers[id] = b
	b.running.Go(func() { b.serve(ctx, listener) })
	b.running.Go(func() { b.Run(ctx, b.session) })
}

func (tc *testCluster) terminate(id int32) {
	b := tc.brokers[id]
	delete(tc.brokers, id)
	b.session.Close()
	b.cancel()
	b.running.Wait()
}

func (tc *testCluster) kill(ids ...int32) {
	for _, id := range ids {
		tc.terminate(id)
		tc.waitIdle()
	}
}

// bounce restarts a broker so fast that no read finds it absent.
func (tc *testCluster) bounce(id int32) {
	former := tc.brokers[id]
	former.cancel()
	former.running.Wait()
	tc.register(id, []znode.Op{znode.Delete(znode.BrokerPath(id), znode.AnyVersion)})
	former.session.Close()
	tc.waitIdle()
}

// stop is a controlled shutdown.
func (tc *testCluster) stop(id int32) {
	tc.Helper()
	tc.equal("the controlled shutdown's error", tc.controlledShutdown(id, tc.brokers[id].epoch).ErrorCode, 0)
	tc.kill(id)
}

func (tc *testCluster) controller() *scriptedBroker {
	tc.Helper()
	for _, b := range tc.brokers {
		if b.Stats().Active {
			return b
		}
	}
	tc.Fatal("there is no controller")
	return nil
}

func (tc *testCluster) node(path string) znode.Node {
	return must(znode.Lookup(tc.Context(), tc.admin, path))
}

func (tc *testCluster) children(path string) []string {
	return must(tc.admin.Children(tc.Context(), path))
}

// put writes a znode as an operator would.
func (tc *testCluster) put(path, data string) {
	op := znode.Create(path, []byte(data))
	if tc.node(path).Exists {
		op = znode.Set(path, op.Data, znode.AnyVersion)
	}
	tc.write(op)
}

func (tc *testCluster) write(ops ...znode.Op) {
	must(tc.admin.Multi(tc.Context(), ops...))
	tc.waitIdle()
}

func (tc *testCluster) topic(name string) znode.Topic {
	return must(znode.DecodeTopic(tc.node(znode.TopicPath(name)).Data))
}

func (tc *testCluster) state(tp topic.Partition) (znode.PartitionState, int32) {
	node := tc.node(znode.PartitionStatePath(tp))
	return must(znode.DecodePartitionState(node.Data)), node.Stat.Version
}

func partition(name string, index int) topic.Partition {
	return topic.Partition{Topic: name, Index: int32(index)}
}

func join(ids []int32) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ",")
}

// lists reads "1,2 3,4".
func lists(text string) (all [][]int32) {
	for list := range strings.FieldsSeq(text) {
		ids := []int32{}
		for id := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
			ids = append(ids, int32(must(strconv.Atoi(id))))
		}
		all = append(all, ids)
	}
	return all
}

// expect compares each partition's stored "leader:isr".
func (tc *testCluster) expect(name, want string) {
	tc.Helper()
	var cells []string
	for i := range tc.topic(name).Partitions {
		state, _ := tc.state(partition(name, i))
		cells = append(cells, fmt.Sprintf("%d:%s", state.Leader, join(state.ISR)))
	}
	tc.equal("the leaders and ISRs of "+name, strings.Join(cells, " "), want)
}

// expectReplicas compares each partition's stored "replicas+adding-removing".
func (tc *testCluster) expectReplicas(name, want string) {
	tc.Helper()
	var cells []string
	for _, a := range tc.topic(name).Partitions {
		cells = append(cells, describe(a.Replicas, a.Adding, a.Removing))
	}
	tc.equal("the replicas of "+name, strings.Join(cells, " "), want)
}

func describe(replicas, adding, removing []int32) string {
	if len(adding)+len(removing) == 0 {
		return join(replicas)
	}
	return join(replicas) + "+" + join(adding) + "-" + join(removing)
}

func (tc *testCluster) equal(what string, got, want any) {
	tc.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		tc.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (tc *testCluster) expectLogged(parts ...string) {
	tc.Helper()
	for line := range strings.Lines(tc.log.String()) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			return
		}
	}
	tc.Errorf("no line of the log has all of %q", parts)
}

// tree returns every node's data and version.
func (tc *testCluster) tree() map[string]string {
	all := map[string]string{}
	for paths := []string{"/"}; len(paths) > 0; paths = paths[1:] {
		node := tc.node(paths[0])
		all[node.Path] = fmt.Sprint(node.Stat.Version, " ", string(node.Data))
		for _, child := range tc.children(node.Path) {
			paths = append(paths, strings.TrimSuffix(node.Path, "/")+"/"+child)
		}
	}
	return all
}

// brokersWith returns the brokers with the partition on disk.
func (tc *testCluster) brokersWith(tp topic.Partition) (ids []int32) {
	tc.waitIdle()
	for _, id := range slices.Sorted(maps.Keys(tc.disks)) {
		if _, held := tc.disks[id][tp]; held {
			ids = append(ids, id)
		}
	}
	return ids
}

// checkStored fails if a broker is told what the znodes do not hold yet.
func (tc *testCluster) checkStored(req *kmsg.LeaderAndISRRequest) {
	if tc.faults == nil {
		return
	}
	for _, t := range req.TopicStates {
		for _, p := range t.PartitionStates {
			node, err := znode.Lookup(context.Background(), tc.admin, znode.PartitionStatePath(partition(t.Topic, int(p.Partition))))
			if err == nil && node.Stat.Version < p.ZKVersion && node.Exists {
				tc.Errorf("a broker heard of version %d of %s before it was stored", p.ZKVersion, node.Path)
			}
		}
	}
}

// checkAgreement compares what each broker was told with the znodes.
func (tc *testCluster) checkAgreement() {
	tc.Helper()
	tc.advanceClock(time.Second)
	marked, stored := tc.children(znode.DeleteTopicsPath), map[topic.Partition]bool{}
	for _, name := range tc.children(znode.TopicsPath) {
		if slices.Contains(marked, name) {
			continue
		}
		for i, assignment := range tc.topic(name).Partitions {
			if tp := partition(name, i); tc.node(znode.PartitionStatePath(tp)).Exists {
				stored[tp] = true
				tc.checkPartition(tp, assignment)
			}
		}
	}
	for _, b := range tc.brokers {
		tc.equal(fmt.Sprint("the peers of broker ", b.id), b.peers, slices.Sorted(maps.Keys(tc.brokers)))
		for tp := range b.metadata {
			if !stored[tp] && !slices.Contains(marked, tp.Topic) {
				tc.Errorf("broker %d still lists %s", b.id, tp)
			}
		}
	}
}

func (tc *testCluster) checkPartition(tp topic.Partition, assignment znode.Assignment) {
	tc.Helper()
	state, version := tc.state(tp)
	serves := func(id int32) bool { return tc.brokers[id] != nil && tc.brokers[id].badDisk != tp.Topic }
	if !serves(state.Leader) && slices.ContainsFunc(state.ISR, serves) || state.Leader >= 0 && !slices.Contains(state.ISR, state.Leader) {
		tc.Errorf("%s has leader %d and ISR %v", tp, state.Leader, state.ISR)
	}
	offline := slices.DeleteFunc(slices.Clone(assignment.Replicas), serves)
	for id, b := range tc.brokers {
		m, where := b.metadata[tp], fmt.Sprintf("%s on broker %d", tp, id)
		tc.equal("the metadata of "+where, []any{m.Leader, m.LeaderEpoch, m.ISR, m.ZKVersion, m.Replicas, m.OfflineReplicas},
			[]any{state.Leader, state.LeaderEpoch, state.ISR, version, assignment.Replicas, offline})
		r, running := b.roles[tp]
		tc.equal("running "+where, running, serves(id) && slices.Contains(assignment.Replicas, id))
		if running {
			tc.equal("the role of "+where, []any{r.Leader, r.LeaderEpoch, r.Replicas}, []any{state.Leader, state.LeaderEpoch, assignment.Replicas})
		}
	}
}
