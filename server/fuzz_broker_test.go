package server

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"math"
	"net"
	"os"
	"runtime/metrics"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/sys/network/memnet"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/server/internal/api"
)

const (
	// untouchedTopic is a topic that no input names, so nothing may touch its records.
	untouchedTopic = "untouched-5f0c93"
	txnProducerID  = 1
	// maxAllocation is far more than any input here should make the broker allocate.
	maxAllocation = 512 << 20
)

// TestMain keeps the host names in max.connections.per.ip.overrides, which a
// fuzzer may invent, from reaching a name server.
func TestMain(m *testing.M) {
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("the tests have no name server")
	}}
	m.Run()
}

// fuzzBroker is a broker whose disk, network, znodes and clock are in memory, so no
// name or address in an input reaches anything real. It holds the topic orders,
// the group readers with one member, and the open transaction tx.
type fuzzBroker struct {
	*Server
	t            *testing.T
	opts         Options
	tree         *memstore.Store
	net          *memnet.Net
	disk         *memfs.FS
	logs         boundedLog
	placeholders *strings.Replacer
	// The records that must stay, by topic.
	records map[string]string
	// needsRestart means that the broker may correctly refuse requests until it is
	// restarted. reconfigured means that it may do so even afterwards.
	needsRestart, reconfigured bool
}

type boundedLog struct {
	mu   sync.Mutex
	text []byte
}

func (s *boundedLog) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.text) < 1<<20 {
		s.text = append(s.text, line[:min(len(line)-1, 400)]...)
		s.text = append(s.text, '\n')
	}
	return len(line), nil
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// withFuzzBroker runs an input, and then checks what must hold after any. A panic ends
// the process, and so does a goroutine that outlives the broker.
func withFuzzBroker(t *testing.T, run func(*fuzzBroker), settings ...string) {
	synctest.Test(t, func(t *testing.T) {
		s := &fuzzBroker{t: t, tree: memstore.New(), net: memnet.New(), disk: memfs.New()}
		s.opts = with(testOptions(t, settings...), "zookeeper.connect=in-memory", "broker.id=0", "log.dirs=/a,/b", "listeners=PLAINTEXT://broker:9092",
			"offsets.topic.replication.factor=1", "transaction.state.log.replication.factor=1", "transaction.state.log.min.isr=1")
		s.opts.Logger = slog.New(slog.NewTextHandler(&s.logs, nil))
		must(t, s.start())
		defer func() {
			err := s.Close()
			if t.Failed() || err != nil {
				t.Errorf("closing: %v. The broker logged:\n%s", err, s.logs.text[max(len(s.logs.text)-6000, 0):])
			}
		}()
		s.createFixtures()

		before := allocated()
		run(s)
		time.Sleep(3 * time.Second)
		if used := allocated() - before; used > maxAllocation {
			t.Errorf("%d MiB were allocated", used>>20)
		}
		s.check()
		must(t, s.Close())
		if bytes.Contains(s.logs.text, []byte("panic")) {
			t.Error("a panic was recovered")
		}
		s.needsRestart = false
		must(t, s.start())
		s.check()
	})
}

func (s *fuzzBroker) start() error {
	ctx, cancel := context.WithTimeout(s.t.Context(), testTimeout)
	defer cancel()
	started, err := Environment{FS: s.disk, Network: s.net.Host("broker"), Store: s.tree}.Start(ctx, s.opts)
	if err == nil {
		s.Server = started
	}
	return err
}

func (s *fuzzBroker) dial() (net.Conn, error) {
	conn, err := s.net.Host("client").Dial(s.t.Context(), "broker:9092")
	if err == nil {
		s.t.Cleanup(func() { conn.Close() })
	}
	return conn, err
}

func (s *fuzzBroker) client() *rawClient {
	conn, err := s.dial()
	must(s.t, err)
	return &rawClient{Conn: conn, t: s.t}
}

func (s *fuzzBroker) createFixtures() {
	w := s.client()
	w.createTopic(untouchedTopic, 1, "retention.ms=-1", "retention.bytes=-1", "cleanup.policy=delete")
	w.createTopic("orders", 2)
	w.findCoordinator(groupKey, "readers")
	w.findCoordinator(transactionKey, "tx")
	synctest.Wait()
	s.records = map[string]string{untouchedTopic: "a b c", "orders": "a b c open"}
	for name := range s.records {
		w.append(name, plainBatch("a", "b"))
		w.append(name, plainBatch("c"))
	}

	roundTrip[kmsg.Response](w, kmsg.NewPtrInitProducerIDRequest())
	p := initProducer(w)
	equal(s.t, "producer id", p.id, txnProducerID)
	p.add("orders")
	p.write("open")
	offsets := &kmsg.AddOffsetsToTxnRequest{TransactionalID: "tx", ProducerID: p.id, Group: "readers"}
	wantCode(s.t, roundTrip[*kmsg.AddOffsetsToTxnResponse](w, offsets).ErrorCode, nil)

	join := &kmsg.JoinGroupRequest{
		Version: 3, Group: "readers", SessionTimeoutMillis: 300_000, RebalanceTimeoutMillis: 5000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: new(generator).bytes(".Metadata")}},
	}
	member := roundTrip[*kmsg.JoinGroupResponse](w, join).MemberID
	equal(s.t, "length of the member id", len(member), len(someMemberID))
	wantCode(s.t, roundTrip[*kmsg.SyncGroupResponse](w, &kmsg.SyncGroupRequest{Group: "readers", Generation: 1, MemberID: member}).ErrorCode, nil)
	s.setPlaceholders("orders", member)
}

// setPlaceholders sets the real values of the placeholders in messages.
func (s *fuzzBroker) setPlaceholders(topicName, member string) {
	id := s.client().describe(topicName).TopicID
	number := func(n int64) string { return string(binary.BigEndian.AppendUint64(nil, uint64(n))) }
	s.placeholders = strings.NewReplacer(someTopicID, string(id[:]), someMemberID, member, number(someBrokerEpoch), number(s.member.Epoch()))
}

// stored returns the values in a topic's first partition, whoever leads it.
func (s *fuzzBroker) stored(name string) string {
	l, ok := s.store.Log(logstore.TopicPartition{Topic: name})
	if !ok {
		s.t.Fatalf("the log of %s is gone", name)
	}
	slice, err := l.Read(logstore.ReadOptions{MaxBytes: math.MaxInt32, Isolation: logstore.ToAckable})
	must(s.t, err)
	defer slice.Release()
	batches, err := slice.AppendTo(nil)
	must(s.t, err)
	return values(s.t, batches)
}

func (s *fuzzBroker) check() {
	s.t.Helper()
	for _, dir := range s.store.Dirs() {
		must(s.t, dir.Err)
	}
	for _, cause := range s.store.Offline() {
		s.t.Error(cause)
	}
	for name, want := range s.records {
		if got := s.stored(name); !strings.HasPrefix(got, want) {
			s.t.Errorf("%s holds %q, and held %q", name, got, want)
		}
	}
	if s.reconfigured {
		return
	}
	w := s.client()
	roundTrip[kmsg.Response](w, metadataRequest(untouchedTopic))
	if !s.needsRestart {
		synctest.Wait()
		equal(s.t, "read back", values(s.t, w.fetch(fetchRequest(untouchedTopic, w.append(untouchedTopic, plainBatch("more")))).RecordBatches), "more")
	}
}

// readFrame returns a frame without its length, or nil if the connection has ended.
func readFrame(conn net.Conn) ([]byte, error) {
	var size uint32
	err := binary.Read(conn, binary.BigEndian, &size)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, err
	} else if err != nil {
		return nil, nil //nolint:nilnil,nilerr // Closing is an answer.
	}
	frame := make([]byte, size)
	_, err = io.ReadFull(conn, frame)
	return frame, err
}

func withLength(frame []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)
}

func decodeRequest(frame []byte) (protocol.RequestHeader, kmsg.Request, error) {
	return api.DecodeRequest(frame, func(int64) error { return nil })
}
