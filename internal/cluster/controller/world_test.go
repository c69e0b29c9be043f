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
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/network/memnet"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// world is a cluster of scripted brokers.
type world struct {
	testing.TB
	store znode.Store
	// faults is the store, in a story.
	faults   *memstore.Store
	net      *memnet.Net
	admin    znode.Session
	settings []string
	racks    map[int32]string
	// wrap, if set, stands between the next broker to start and its session.
	wrap    func(znode.Session) znode.Session
	brokers map[int32]*scriptedBroker
	disks   map[int32]map[topic.Partition]topic.ID
	log     sharedLog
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

// story runs a scenario on a fake clock, with broker 0 as the first controller.
// Every story must end with the brokers agreeing with the znodes.
func story(t *testing.T, brokers int32, tell func(w *world), settings ...string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		w := newWorld(t, store, settings...)
		w.faults = store
		defer w.close()
		for id := range brokers {
			w.start(id)
		}
		tell(w)
		w.checkAgreement()
	})
}

func newWorld(tb testing.TB, store znode.Store, settings ...string) *world {
	w := &world{
		TB: tb, store: store, net: memnet.New(), settings: settings, racks: map[int32]string{},
		brokers: map[int32]*scriptedBroker{}, disks: map[int32]map[topic.Partition]topic.ID{},
	}
	w.admin = must(store.Connect(w.Context()))
	w.check(znode.EnsurePath(w.Context(), w.admin, znode.PersistentPaths()...))
	return w
}

func (w *world) close() {
	for _, b := range w.brokers {
		b.cancel()
	}
	for id := range w.brokers {
		w.halt(id)
	}
	w.admin.Close()
	if log := w.log.String(); w.Failed() || strings.Contains(log, "illegal transition") {
		w.Errorf("the controllers logged:\n%s", log)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// settle lets everything happen that can without the clock moving.
func (w *world) settle() {
	if w.faults != nil {
		synctest.Wait()
	}
}

// wait moves the fake clock.
func (w *world) wait(d time.Duration) {
	time.Sleep(d)
	w.settle()
}

func (w *world) start(ids ...int32) {
	for _, id := range ids {
		w.launch(id, nil)
		w.settle()
	}
}

// launch registers a broker, in one write with first.
func (w *world) launch(id int32, first []znode.Op) {
	if w.disks[id] == nil {
		w.disks[id] = map[topic.Partition]topic.ID{}
	}
	ctx, cancel := context.WithCancel(w.Context())
	b := &scriptedBroker{
		world: w, id: id, cancel: cancel, disk: w.disks[id],
		settings: configtest.New(w, w.settings...),
		session:  must(w.store.Connect(ctx)),
		metadata: map[topic.Partition]kmsg.UpdateMetadataRequestTopicPartition{},
		roles:    map[topic.Partition]role{}, heard: map[topic.Partition][]role{},
	}
	if w.wrap != nil {
		b.session, w.wrap = w.wrap(b.session), nil
	}
	address := endpoint.Endpoint{Listener: "PLAINTEXT", Host: fmt.Sprint("broker", id), Port: 9092}
	host := w.net.Host(address.Host)
	listener := must(host.Listen(ctx, ":9092"))
	registration := znode.Registration{Endpoints: []endpoint.Endpoint{address}, Rack: w.racks[id]}
	must(b.session.Multi(ctx, append(first, znode.CreateEphemeral(znode.BrokerPath(id), registration.Encode()))...))
	b.epoch = w.node(znode.BrokerPath(id)).Stat.CreatedZxid
	b.Controller = New(Options{BrokerID: id, Settings: b.settings, Dial: host.Dial, Logger: slog.New(slog.NewTextHandler(&w.log, nil)).With("broker", id)})
	w.brokers[id] = b
	b.running.Go(func() { b.serve(ctx, listener) })
	b.running.Go(func() { b.Run(ctx, b.session) })
}

func (w *world) halt(id int32) {
	b := w.brokers[id]
	delete(w.brokers, id)
	b.session.Close()
	b.cancel()
	b.running.Wait()
}

func (w *world) kill(ids ...int32) {
	for _, id := range ids {
		w.halt(id)
		w.settle()
	}
}

// bounce restarts a broker so fast that no read finds it absent.
func (w *world) bounce(id int32) {
	former := w.brokers[id]
	former.cancel()
	former.running.Wait()
	w.launch(id, []znode.Op{znode.Delete(znode.BrokerPath(id), znode.AnyVersion)})
	former.session.Close()
	w.settle()
}

// stop is a controlled shutdown.
func (w *world) stop(id int32) {
	w.Helper()
	w.equal("the controlled shutdown's error", w.shutDown(id, w.brokers[id].epoch).ErrorCode, 0)
	w.kill(id)
}

func (w *world) controller() *scriptedBroker {
	w.Helper()
	for _, b := range w.brokers {
		if b.Stats().Active {
			return b
		}
	}
	w.Fatal("there is no controller")
	return nil
}

func (w *world) node(path string) znode.Node { return must(znode.Lookup(w.Context(), w.admin, path)) }

func (w *world) children(path string) []string { return must(w.admin.Children(w.Context(), path)) }

// put writes a znode as an operator would.
func (w *world) put(path, data string) {
	op := znode.Create(path, []byte(data))
	if w.node(path).Exists {
		op = znode.Set(path, op.Data, znode.AnyVersion)
	}
	w.write(op)
}

func (w *world) write(ops ...znode.Op) {
	must(w.admin.Multi(w.Context(), ops...))
	w.settle()
}

func (w *world) topic(name string) znode.Topic {
	return must(znode.DecodeTopic(w.node(znode.TopicPath(name)).Data))
}

func (w *world) state(tp topic.Partition) (znode.PartitionState, int32) {
	node := w.node(znode.PartitionStatePath(tp))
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
func (w *world) expect(name, want string) {
	w.Helper()
	var cells []string
	for i := range w.topic(name).Partitions {
		state, _ := w.state(partition(name, i))
		cells = append(cells, fmt.Sprintf("%d:%s", state.Leader, join(state.ISR)))
	}
	w.equal("the leaders and ISRs of "+name, strings.Join(cells, " "), want)
}

// expectReplicas compares each partition's stored "replicas+adding-removing".
func (w *world) expectReplicas(name, want string) {
	w.Helper()
	var cells []string
	for _, a := range w.topic(name).Partitions {
		cells = append(cells, describe(a.Replicas, a.Adding, a.Removing))
	}
	w.equal("the replicas of "+name, strings.Join(cells, " "), want)
}

func describe(replicas, adding, removing []int32) string {
	if len(adding)+len(removing) == 0 {
		return join(replicas)
	}
	return join(replicas) + "+" + join(adding) + "-" + join(removing)
}

func (w *world) equal(what string, got, want any) {
	w.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		w.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (w *world) expectLogged(parts ...string) {
	w.Helper()
	for line := range strings.Lines(w.log.String()) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			return
		}
	}
	w.Errorf("no line of the log has all of %q", parts)
}

// tree returns every node's data and version.
func (w *world) tree() map[string]string {
	all := map[string]string{}
	for paths := []string{"/"}; len(paths) > 0; paths = paths[1:] {
		node := w.node(paths[0])
		all[node.Path] = fmt.Sprint(node.Stat.Version, " ", string(node.Data))
		for _, child := range w.children(node.Path) {
			paths = append(paths, strings.TrimSuffix(node.Path, "/")+"/"+child)
		}
	}
	return all
}

// holders returns the brokers with the partition on disk.
func (w *world) holders(tp topic.Partition) (ids []int32) {
	w.settle()
	for _, id := range slices.Sorted(maps.Keys(w.disks)) {
		if _, held := w.disks[id][tp]; held {
			ids = append(ids, id)
		}
	}
	return ids
}

// checkStored fails if a broker is told what the znodes do not hold yet.
func (w *world) checkStored(req *kmsg.LeaderAndISRRequest) {
	if w.faults == nil {
		return
	}
	for _, t := range req.TopicStates {
		for _, p := range t.PartitionStates {
			node, err := znode.Lookup(context.Background(), w.admin, znode.PartitionStatePath(partition(t.Topic, int(p.Partition))))
			if err == nil && node.Stat.Version < p.ZKVersion && node.Exists {
				w.Errorf("a broker heard of version %d of %s before it was stored", p.ZKVersion, node.Path)
			}
		}
	}
}

// checkAgreement compares what each broker was told with the znodes.
func (w *world) checkAgreement() {
	w.Helper()
	w.wait(time.Second)
	marked, stored := w.children(znode.DeleteTopicsPath), map[topic.Partition]bool{}
	for _, name := range w.children(znode.TopicsPath) {
		if slices.Contains(marked, name) {
			continue
		}
		for i, assignment := range w.topic(name).Partitions {
			if tp := partition(name, i); w.node(znode.PartitionStatePath(tp)).Exists {
				stored[tp] = true
				w.checkPartition(tp, assignment)
			}
		}
	}
	for _, b := range w.brokers {
		w.equal(fmt.Sprint("the peers of broker ", b.id), b.peers, slices.Sorted(maps.Keys(w.brokers)))
		for tp := range b.metadata {
			if !stored[tp] && !slices.Contains(marked, tp.Topic) {
				w.Errorf("broker %d still lists %s", b.id, tp)
			}
		}
	}
}

func (w *world) checkPartition(tp topic.Partition, assignment znode.Assignment) {
	w.Helper()
	state, version := w.state(tp)
	serves := func(id int32) bool { return w.brokers[id] != nil && w.brokers[id].badDisk != tp.Topic }
	if !serves(state.Leader) && slices.ContainsFunc(state.ISR, serves) || state.Leader >= 0 && !slices.Contains(state.ISR, state.Leader) {
		w.Errorf("%s has leader %d and ISR %v", tp, state.Leader, state.ISR)
	}
	offline := slices.DeleteFunc(slices.Clone(assignment.Replicas), serves)
	for id, b := range w.brokers {
		m, where := b.metadata[tp], fmt.Sprintf("%s on broker %d", tp, id)
		w.equal("the metadata of "+where, []any{m.Leader, m.LeaderEpoch, m.ISR, m.ZKVersion, m.Replicas, m.OfflineReplicas},
			[]any{state.Leader, state.LeaderEpoch, state.ISR, version, assignment.Replicas, offline})
		r, running := b.roles[tp]
		w.equal("running "+where, running, serves(id) && slices.Contains(assignment.Replicas, id))
		if running {
			w.equal("the role of "+where, []any{r.Leader, r.LeaderEpoch, r.Replicas}, []any{state.Leader, state.LeaderEpoch, assignment.Replicas})
		}
	}
}
