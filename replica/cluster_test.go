package replica

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/config/configtest"
	"github.com/klamm-mq/klamm/internal/kafka/ibp"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/network/memnet"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/protocol"
)

const (
	maxLag      = 30 * time.Second
	fetcherWait = 500 * time.Millisecond
)

var (
	orders   = topic.Partition{Topic: "orders"}
	ordersID = topic.ID{1}
)

// cluster is real Managers on disks and a network in memory, under a fake
// clock. The test plays the controller.
type cluster struct {
	dials   atomic.Int32
	t       *testing.T
	net     *memnet.Net
	brokers map[int32]*broker
	// The state of orders as the controller has it.
	replicas    []int32
	leaderEpoch int32
	// recreatedID, once set, is the id that the metadata gives the name orders.
	recreatedID atomic.Pointer[topic.ID]

	mu             sync.Mutex
	settings       config.Broker
	topic          config.Topic
	protocol       ibp.Version
	dead           map[int32]bool
	isr            []int32
	partitionEpoch int32
	proposals      []kmsg.AlterPartitionRequestTopicPartition
	// alterPartitionResult may delay the controller's response, or make it an error.
	alterPartitionResult func(context.Context) int16
	fetches              []*kmsg.FetchRequest
	log                  bytes.Buffer
}

type broker struct {
	*Manager
	c     *cluster
	id    int32
	epoch int64
	disk  *memfs.FS
	store *logstore.Store
	stop  func()

	// Under cluster.mu.
	leadership []string
	// ignoresTags makes it serve followers as Kafka does.
	ignoresTags  bool
	losesReports bool
}

// runCluster runs test on brokers 1 to n, which are all the replicas of orders.
func runCluster(t *testing.T, n int32, test func(*cluster), prepare ...func(*cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{
			t: t, net: memnet.New(), brokers: make(map[int32]*broker), dead: make(map[int32]bool), leaderEpoch: -1,
			protocol: ibp.Latest, settings: *defaults.Broker(), topic: *defaults.Topic(""),
		}
		for _, step := range prepare {
			step(c)
		}
		for id := int32(1); id <= n; id++ {
			c.replicas = append(c.replicas, id)
			c.start(id, memfs.New())
		}
		defer func() {
			for _, b := range c.brokers {
				b.stop()
			}
			if t.Failed() {
				t.Log("\n" + c.log.String())
			}
		}()
		test(c)
	})
}

var defaults = configtest.Defaults()

// settingsView returns copies, so that a test can change the settings in place.
type settingsView struct{ c *cluster }

func (v settingsView) Broker() *config.Broker     { return new(locked(v.c, &v.c.settings)) }
func (v settingsView) Topic(string) *config.Topic { return new(locked(v.c, &v.c.topic)) }

// allReplicas is the value "*" of a list of throttled replicas.
func allReplicas(c *cluster) config.ThrottledReplicas {
	live := configtest.New(c.t)
	configtest.SetTopic(c.t, live, "t", "leader.replication.throttled.replicas=*")
	return live.Topic("t").LeaderThrottled
}

func locked[T any](c *cluster, value *T) T {
	c.mu.Lock()
	defer c.mu.Unlock()
	return *value
}

func (c *cluster) change(change func()) {
	c.mu.Lock()
	change()
	c.mu.Unlock()
	for _, b := range c.brokers {
		b.store.Reconfigure()
		b.Reconfigure()
	}
}

func (c *cluster) Write(line []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.log.Write(line)
}

func (c *cluster) start(id int32, disk *memfs.FS) *broker {
	b := &broker{c: c, id: id, disk: disk, epoch: 100}
	if before := c.brokers[id]; before != nil {
		b.epoch = before.epoch + 1
	}
	logger := slog.New(slog.NewTextHandler(c, nil)).With("broker", id)
	var err error
	b.store, err = logstore.Open(c.t.Context(), logstore.Options{
		Dirs: []string{"/data"}, Logger: logger, FS: disk, Settings: settingsView{c},
	})
	c.must(err)
	c.must(b.store.Load(c.t.Context(), logstore.Identity{ClusterID: "test", BrokerID: id}))
	note := func(event string) {
		c.mu.Lock()
		defer c.mu.Unlock()
		b.leadership = append(b.leadership, event)
	}
	b.Manager = New(Options{
		BrokerID: id, Store: b.store, Cluster: view{c, b}, Logger: logger, Settings: settingsView{c},
		OnElected:   func(_ topic.Partition, epoch int32) { note(fmt.Sprint("elected ", epoch)) },
		OnResigned:  func(topic.Partition) { note("resigned") },
		OnDirFailed: func() { note("disk failed") },
	})

	listener, err := c.net.Host(host(id)).Listen(c.t.Context(), ":9092")
	c.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			context.AfterFunc(ctx, func() { conn.Close() })
			serving.Go(func() { b.serve(ctx, conn) })
		}
	})
	b.stop = sync.OnceFunc(func() {
		cancel()
		listener.Close()
		serving.Wait()
		b.Close()
		b.store.Close()
	})
	c.brokers[id] = b
	c.setDead(id, false)
	return b
}

func host(id int32) string { return fmt.Sprint("broker", id) }

func (c *cluster) setDead(id int32, dead bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dead[id] = dead
}

// crash returns the broker's disk as the crash leaves it.
func (c *cluster) crash(id int32, loss memfs.Loss) *memfs.FS {
	b := c.brokers[id]
	image := b.disk.Crash(loss, 1)
	b.disk.Halt()
	b.stop()
	c.setDead(id, true)
	return image
}

// isolate cuts a broker off from the others, though not from the test.
func (c *cluster) isolate(id int32) (heal func()) {
	synctest.Wait()
	heals := []func(){c.net.Refuse(host(id), memnet.Any), c.net.Refuse(memnet.Any, host(id))}
	for other := range c.brokers {
		c.net.Cut(host(id), host(other))
	}
	return func() {
		for _, heal := range heals {
			heal()
		}
	}
}

func (b *broker) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	for {
		var size int32
		if binary.Read(conn, binary.BigEndian, &size) != nil {
			return
		}
		frame := make([]byte, size)
		if _, err := io.ReadFull(conn, frame); err != nil {
			return
		}
		header, request, err := protocol.DecodeRequest(frame)
		if err != nil {
			b.c.t.Errorf("broker %d was sent a bad request: %v", b.id, err)
			return
		}
		var resp kmsg.Response
		switch req := request.(type) {
		case *kmsg.FetchRequest:
			b.c.mu.Lock()
			if b.ignoresTags {
				req.UnknownTags = kmsg.Tags{}
			}
			if _, isReport := ibp.Tag(&req.UnknownTags, ibp.SyncReportTag); !isReport {
				b.c.fetches = append(b.c.fetches, req)
			} else if b.losesReports {
				req.UnknownTags.Set(ibp.SyncReportTag, nil)
			}
			b.c.mu.Unlock()
			resp = b.fetchInto(ctx, req)
		case *kmsg.ListOffsetsRequest:
			resp = b.ListOffsets(req)
		}
		if _, err := conn.Write(protocol.AppendResponse(nil, header.CorrelationID, resp)); err != nil {
			return
		}
	}
}

// fetchInto returns a response that holds its records.
func (b *broker) fetchInto(ctx context.Context, req *kmsg.FetchRequest) *kmsg.FetchResponse {
	fetched := b.Fetch(ctx, req, FetchOptions{})
	defer fetched.Release()
	for t, topic := range fetched.Response.Topics {
		for p := range topic.Partitions {
			// A disk that has crashed sends nothing.
			topic.Partitions[p].RecordBatches, _ = fetched.Records(t, p).AppendTo(topic.Partitions[p].RecordBatches)
		}
	}
	return fetched.Response
}

// view implements Cluster for one broker. Odd brokers share a rack, and even
// ones another.
type view struct {
	c *cluster
	b *broker
}

func (v view) BrokerEpoch() int64 { return v.b.epoch }

func (v view) Broker(id int32) (string, bool) {
	v.c.mu.Lock()
	defer v.c.mu.Unlock()
	return []string{"even", "odd"}[id%2], !v.c.dead[id]
}

func (v view) TopicName(id topic.ID) (string, bool) {
	return orders.Topic, id == *cmp.Or(v.c.recreatedID.Load(), &ordersID)
}

func (v view) Partition(id topic.Partition) (metadata.Partition, bool) {
	return metadata.Partition{Leader: -1, LeaderEpoch: -1}, id.Topic == orders.Topic
}

func (v view) RequestVersion(key kmsg.Key) int16 { return v.c.protocol.RequestVersion(key) }

func (v view) Dial(ctx context.Context, id int32) (*protocol.Conn, error) {
	v.c.dials.Add(1)
	return protocol.Dial(ctx, host(id)+":9092", protocol.DialOptions{Dial: v.c.net.Host(host(v.b.id)).Dial})
}

func (v view) AlterPartition(ctx context.Context, req *kmsg.AlterPartitionRequest) (*kmsg.AlterPartitionResponse, error) {
	c, resp := v.c, kmsg.NewPtrAlterPartitionResponse()
	c.mu.Lock()
	result := c.alterPartitionResult
	for _, t := range req.Topics {
		c.proposals = append(c.proposals, t.Partitions...)
	}
	c.mu.Unlock()
	var code int16
	if result != nil {
		code = result(ctx)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range req.Topics {
		results := kmsg.AlterPartitionResponseTopic{Topic: t.Topic, TopidID: t.TopicID}
		for _, part := range t.Partitions {
			result := kmsg.AlterPartitionResponseTopicPartition{Partition: part.Partition, ErrorCode: code}
			if part.Partition == orders.Index && part.PartitionEpoch != c.partitionEpoch {
				result.ErrorCode = kerr.FencedLeaderEpoch.Code
			}
			if result.ErrorCode == 0 {
				result.LeaderID, result.LeaderEpoch, result.ISR, result.PartitionEpoch = req.BrokerID, part.LeaderEpoch, part.NewISR, part.PartitionEpoch+1
				if part.Partition == orders.Index {
					c.isr, c.partitionEpoch = result.ISR, result.PartitionEpoch
				}
			}
			results.Partitions = append(results.Partitions, result)
		}
		resp.Topics = append(resp.Topics, results)
	}
	return resp, ctx.Err()
}

// nextEpoch starts a new leader epoch of orders, led by the first of isr.
func (c *cluster) nextEpoch(isr ...int32) []metadata.Role {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leaderEpoch++
	c.isr, c.partitionEpoch = isr, c.partitionEpoch+1
	return []metadata.Role{{
		Partition: orders, TopicID: ordersID, Leader: isr[0], LeaderEpoch: c.leaderEpoch, PartitionEpoch: c.partitionEpoch,
		Replicas: c.replicas, ISR: isr, IsNew: true,
	}}
}

// elect starts a new leader epoch on every live broker, and returns its leader.
func (c *cluster) elect(isr ...int32) *broker {
	c.t.Helper()
	c.apply(c.nextEpoch(isr...), c.replicas...)
	return c.brokers[isr[0]]
}

func (c *cluster) apply(roles []metadata.Role, to ...int32) {
	c.t.Helper()
	for _, id := range to {
		if _, alive := (view{c: c}).Broker(id); !alive {
			continue
		}
		for _, err := range c.brokers[id].ApplyRoles(roles) {
			c.must(err)
		}
	}
	synctest.Wait()
}

// advance lets time go by, and all that it causes happen.
func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// waitOutBackoffs leaves time for every backoff to end.
func waitOutBackoffs() { advance(3 * time.Second) }

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) wantError(err error, want *kerr.Error) {
	c.t.Helper()
	if !errors.Is(err, want) {
		c.t.Fatalf("error = %v, want %s", err, want.Message)
	}
}

func (c *cluster) wantCode(code int16, want *kerr.Error) {
	c.t.Helper()
	c.wantError(kerr.ErrorForCode(code), want)
}

func want[T comparable](c *cluster, what string, got, want T) {
	c.t.Helper()
	if got != want {
		c.t.Fatalf("%s = %v, want %v", what, got, want)
	}
}

func (c *cluster) wantISR(ids ...int32) {
	c.t.Helper()
	c.mu.Lock()
	got := c.isr
	c.mu.Unlock()
	if !slices.Equal(got, ids) {
		c.t.Fatalf("ISR = %v, want %v", got, ids)
	}
}

func batch(opts record.BuilderOptions, values ...string) []byte {
	builder := record.NewBuilder(opts)
	for _, value := range values {
		builder.Add(time.Now().UnixMilli(), nil, []byte(value))
	}
	return builder.Finish()
}

// write appends each of the values as a batch under acks=all, and returns the
// last write without waiting for it.
func (b *broker) write(values string) DelayedProduce {
	b.c.t.Helper()
	var w DelayedProduce
	for value := range strings.FieldsSeq(values) {
		var err error
		w, err = b.Append(orders, batch(record.BuilderOptions{}, value), AppendOptions{AcksAll: true})
		b.c.must(err)
	}
	return w
}

func (b *broker) commit(values string) {
	b.c.t.Helper()
	ctx, cancel := context.WithTimeout(b.c.t.Context(), time.Second)
	defer cancel()
	b.c.must(b.write(values).Wait(ctx))
}

func (b *broker) offsets() logstore.Offsets {
	log, _ := b.store.Log(orders)
	return log.Offsets()
}

// render shows batches as their values, each followed by its leader epoch.
func (c *cluster) render(batches []byte) string {
	c.t.Helper()
	var values []string
	for len(batches) > 0 {
		b, rest, err := record.Next(batches)
		if errors.Is(err, record.ErrTruncated) {
			break
		}
		c.must(err)
		for r, err := range b.Records() {
			c.must(err)
			values = append(values, fmt.Sprintf("%.8s@%d", r.Value, b.LeaderEpoch()))
		}
		batches = rest
	}
	return strings.Join(values, " ")
}

// wantLogs checks the whole log of each broker named.
func (c *cluster) wantLogs(values string, ids ...int32) {
	c.t.Helper()
	for _, id := range ids {
		log, _ := c.brokers[id].store.Log(orders)
		slice, err := log.Read(logstore.ReadOptions{Offset: log.Offsets().Start, MaxBytes: math.MaxInt32})
		c.must(err)
		batches, err := slice.AppendTo(nil)
		slice.Release()
		c.must(err)
		want(c, fmt.Sprint("the log of broker ", id), c.render(batches), values)
	}
}

// fetchRequest returns a consumer's Fetch of orders that does not wait.
func fetchRequest(offset int64) *kmsg.FetchRequest {
	p := kmsg.NewFetchRequestTopicPartition()
	p.FetchOffset, p.PartitionMaxBytes = offset, 1<<20
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes = 12, 1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: orders.Topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return req
}

func (b *broker) fetch(req *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	return b.fetchInto(b.c.t.Context(), req).Topics[0].Partitions[0]
}

// Done reports whether the append has its result.
func (d DelayedProduce) Done() bool {
	progress, _ := d.partition.poll(d.tryComplete)
	return progress == nil
}
