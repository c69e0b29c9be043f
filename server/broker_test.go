package server

import (
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/record"
)

// testTimeout bounds every wait. Only a failing test reaches it.
const testTimeout = time.Minute

// Values from Kafka's protocol.
const (
	acksNone, acksLeader, acksAll = 0, 1, -1
	groupKey, transactionKey      = 0, 1
)

// From this size on, a fetch sends records with sendfile.
const minSendfileBytes = 16 << 10

// testOptions describe an embedded broker on a free port, with settings given
// as key=value.
func testOptions(t testing.TB, settings ...string) Options {
	opts := Options{
		Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
		Settings: map[string]string{
			"listeners": "PLAINTEXT://127.0.0.1:0", "log.dirs": t.TempDir(),
			"offsets.topic.num.partitions": "2", "transaction.state.log.num.partitions": "2", "group.initial.rebalance.delay.ms": "0",
		},
	}
	return with(opts, settings...)
}

func with(opts Options, settings ...string) Options {
	opts.Settings = maps.Clone(opts.Settings)
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		opts.Settings[key] = value
	}
	return opts
}

func startBroker(t testing.TB, opts Options) *Server {
	t.Helper()
	return startBrokerIn(t, Environment{}, opts)
}

func startBrokerIn(t testing.TB, env Environment, opts Options) *Server {
	t.Helper()
	s, err := env.Start(t.Context(), opts)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s = %v, want %v", what, got, want)
	}
}

func wantCode(t testing.TB, code int16, want *kerr.Error) {
	t.Helper()
	if got := kerr.TypedErrorForCode(code); got != want {
		t.Fatalf("error = %v, want %v", got, want)
	}
}

// rawClient is a client that sends exactly what it is given, framed by kmsg and not
// by the code under test.
type rawClient struct {
	net.Conn
	t              testing.TB
	sent, received int32
}

func connect(t testing.TB, s *Server) *rawClient {
	t.Helper()
	conn, err := net.Dial("tcp", s.Addr())
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return &rawClient{Conn: conn, t: t}
}

func frameOf(req kmsg.Request, correlationID int32) []byte {
	frame := kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, req, correlationID)
	// kmsg leaves out the length and body of ControlledShutdown v0.
	if req.Key() == kmsg.ControlledShutdown.Int16() && req.GetVersion() == 0 {
		frame = req.AppendTo(frame[:12])
		binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	}
	return frame
}

func (raw *rawClient) send(requests ...kmsg.Request) {
	raw.t.Helper()
	var frames []byte
	for _, req := range requests {
		id := int32(-1)
		if produce, ok := req.(*kmsg.ProduceRequest); !ok || produce.Acks != acksNone {
			raw.sent++
			id = raw.sent
		}
		frames = append(frames, frameOf(req, id)...)
	}
	_, err := raw.Write(frames)
	must(raw.t, err)
}

// body returns the next response, which must be that of the oldest request.
func (raw *rawClient) body(req kmsg.Request) []byte {
	raw.t.Helper()
	must(raw.t, raw.SetReadDeadline(time.Now().Add(testTimeout)))
	var header struct{ Size, CorrelationID int32 }
	must(raw.t, binary.Read(raw, binary.BigEndian, &header))
	raw.received++
	equal(raw.t, "correlation id", header.CorrelationID, raw.received)
	body := make([]byte, header.Size-4)
	_, err := io.ReadFull(raw, body)
	must(raw.t, err)
	if req.IsFlexible() && req.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:] // no tags
	}
	return body
}

func receive[R kmsg.Response](raw *rawClient, req kmsg.Request) R {
	raw.t.Helper()
	resp := req.ResponseKind()
	must(raw.t, resp.ReadFrom(raw.body(req)))
	return resp.(R)
}

func roundTrip[R kmsg.Response](raw *rawClient, req kmsg.Request) R {
	raw.t.Helper()
	raw.send(req)
	return receive[R](raw, req)
}

func (raw *rawClient) wantClosed() {
	raw.t.Helper()
	must(raw.t, raw.SetReadDeadline(time.Now().Add(testTimeout)))
	var timeout net.Error
	if n, err := raw.Read(make([]byte, 1)); n > 0 || errors.As(err, &timeout) && timeout.Timeout() {
		raw.t.Fatalf("read %d bytes, %v; want a closed connection", n, err)
	}
}

// createTopic makes a topic with settings given as key=value.
func (raw *rawClient) createTopic(name string, partitions int32, settings ...string) {
	raw.t.Helper()
	t := kmsg.NewCreateTopicsRequestTopic()
	t.Topic, t.NumPartitions, t.ReplicationFactor = name, partitions, 1
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Version, req.Topics = 7, append(req.Topics, t)
	wantCode(raw.t, roundTrip[*kmsg.CreateTopicsResponse](raw, req).Topics[0].ErrorCode, nil)
}

func batchOf(opts record.BuilderOptions, values ...string) record.Batch {
	builder := record.NewBuilder(opts)
	for _, value := range values {
		builder.Add(time.Now().UnixMilli(), nil, []byte(value))
	}
	return builder.Finish()
}

func plainBatch(values ...string) record.Batch { return batchOf(record.BuilderOptions{}, values...) }

func produceRequest(topic string, batch []byte) *kmsg.ProduceRequest {
	req := kmsg.NewPtrProduceRequest()
	req.Version, req.Acks, req.TimeoutMillis = 11, acksAll, int32(testTimeout.Milliseconds())
	req.Topics = []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}}}
	return req
}

func (raw *rawClient) produce(req *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	raw.t.Helper()
	return roundTrip[*kmsg.ProduceResponse](raw, req).Topics[0].Partitions[0]
}

// append returns the batch's base offset.
func (raw *rawClient) append(topic string, batch []byte) int64 {
	raw.t.Helper()
	answer := raw.produce(produceRequest(topic, batch))
	wantCode(raw.t, answer.ErrorCode, nil)
	return answer.BaseOffset
}

func fetchRequest(topic string, offset int64) *kmsg.FetchRequest {
	p := kmsg.NewFetchRequestTopicPartition()
	p.FetchOffset, p.PartitionMaxBytes = offset, 8<<20
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes = 12, 1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return req
}

func (raw *rawClient) fetch(req *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	raw.t.Helper()
	return roundTrip[*kmsg.FetchResponse](raw, req).Topics[0].Partitions[0]
}

// values joins with spaces the values of the whole batches given. A marker
// appears as COMMIT or ABORT.
func values(t testing.TB, batches []byte) string {
	t.Helper()
	var all []string
	for len(batches) > 0 {
		batch, rest, err := record.Next(batches)
		if errors.Is(err, record.ErrTruncated) {
			break
		}
		must(t, err)
		must(t, batch.CheckCRC())
		batches = rest
		if marker, err := batch.Marker(); err == nil {
			all = append(all, map[bool]string{true: "COMMIT", false: "ABORT"}[marker.Commit])
			continue
		}
		for r, err := range batch.Records() {
			must(t, err)
			all = append(all, string(r.Value))
		}
	}
	return strings.Join(all, " ")
}
