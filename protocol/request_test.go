package protocol

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fill gives every field a value that is not its default, and every array two
// elements.
func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for _, f := range v.Fields() {
			if f.CanSet() {
				fill(f)
			}
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fallthrough
	case reflect.Array:
		for i := range v.Len() {
			fill(v.Index(i))
		}
	case reflect.String:
		v.SetString("text")
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Uint8:
		v.SetUint(0x55)
	case reflect.Float64:
		v.SetFloat(0.5)
	default:
		v.SetInt(0x33)
	}
}

// everyRequest yields each version of each API, once empty and once filled.
func everyRequest(yield func(kmsg.Request) bool) {
	for _, api := range Versions() {
		for version := range api.MaxVersion + 1 {
			empty, filled := kmsg.RequestForKey(api.ApiKey), kmsg.RequestForKey(api.ApiKey)
			fill(reflect.ValueOf(filled).Elem())
			empty.SetVersion(version)
			filled.SetVersion(version)
			if !yield(empty) || !yield(filled) {
				return
			}
		}
	}
}

func frameOf(req kmsg.Request) []byte { return appendRequest(nil, 7, "client", req) }

func nameOf(req kmsg.Request) string {
	return fmt.Sprintf("%s v%d", kmsg.NameForKey(req.Key()), req.GetVersion())
}

func TestLayoutsAgreeWithKmsgAtEveryVersion(t *testing.T) {
	for req := range everyRequest {
		body := append(appendRequestBody(nil, req), "rest"...)
		rest, _, err := apis[req.Key()].scan(body, req.GetVersion(), req.IsFlexible())
		if err != nil || string(rest) != "rest" {
			t.Errorf("%s: the scan left %q, with error %v", nameOf(req), rest, err)
		}
	}
}

func TestEveryVersionDecodesAndNoTruncatedFrameDoes(t *testing.T) {
	for req := range everyRequest {
		frame := frameOf(req)
		if _, decoded := mustDecode(t, frame); !bytes.Equal(frameOf(decoded), frame) {
			t.Errorf("%s changed on its way through the decoder", nameOf(req))
		}
		for end := prefixSize; end < len(frame); end++ {
			if _, _, err := DecodeRequest(frame[prefixSize:end]); err == nil {
				t.Errorf("%s decoded from %d of its %d bytes", nameOf(req), end, len(frame))
			}
		}
	}
}

func TestUnsupportedVersionKeepsItsHeader(t *testing.T) {
	req := kmsg.NewPtrApiVersionsRequest()
	req.Version = 5
	h, _, err := DecodeRequest(frameOf(req)[prefixSize:])
	if want := (RequestHeader{kmsg.ApiVersions, 5, 7, "client"}); h != want || !errors.Is(err, kerr.UnsupportedVersion) {
		t.Errorf("got %+v, %v; want %+v and UNSUPPORTED_VERSION", h, err, want)
	}
}

func TestHeaders(t *testing.T) {
	for name, c := range map[string]struct {
		frame string
		want  RequestHeader
	}{
		"ControlledShutdown v0 has no client id": {"\x00\x07\x00\x00\x00\x00\x00\x09" + "\x00\x00\x00\x03", RequestHeader{kmsg.ControlledShutdown, 0, 9, ""}},
		"a null client id":                       {"\x00\x12\x00\x00\x00\x00\x00\x09\xff\xff", RequestHeader{kmsg.ApiVersions, 0, 9, ""}},
		"tags":                                   {"\x00\x12\x00\x03\x00\x00\x00\x09\x00\x01c" + "\x01\x05\x02ab" + "\x01\x01\x00", RequestHeader{kmsg.ApiVersions, 3, 9, "c"}},
		"bytes after the body":                   {"\x00\x12\x00\x00\x00\x00\x00\x09\x00\x01c" + "extra", RequestHeader{kmsg.ApiVersions, 0, 9, "c"}},
	} {
		if h, _, err := DecodeRequest([]byte(c.frame)); err != nil || h != c.want {
			t.Errorf("%s: got %+v, %v; want %+v", name, h, err, c.want)
		}
	}
}

func TestOldVersionsGetKafkasDefaults(t *testing.T) {
	for version, want := range map[int16]struct{ all, create bool }{0: {true, true}, 1: {false, true}, 3: {false, true}, 4: {false, false}} {
		_, req := mustDecode(t, frameOf(&kmsg.MetadataRequest{Version: version, Topics: []kmsg.MetadataRequestTopic{}}))
		if m := req.(*kmsg.MetadataRequest); (m.Topics == nil) != want.all || m.AllowAutoTopicCreation != want.create {
			t.Errorf("Metadata v%d with no topics decoded as %+v; want %+v", version, m, want)
		}
	}
	_, req := mustDecode(t, frameOf(&kmsg.JoinGroupRequest{SessionTimeoutMillis: 9000}))
	if got := req.(*kmsg.JoinGroupRequest).RebalanceTimeoutMillis; got != 9000 {
		t.Errorf("JoinGroup v0 has a rebalance timeout of %d; want its session timeout", got)
	}
}

func TestFetchNamesItsSenderOnlyWhereItsVersionAllows(t *testing.T) {
	for version := range apis[kmsg.Fetch].maxVersion + 1 {
		byID, byState, want := kmsg.NewPtrFetchRequest(), kmsg.NewPtrFetchRequest(), kmsg.NewPtrFetchRequest()
		byID.Version, byState.Version, want.Version = version, version, version
		byID.ReplicaID, byState.ReplicaState.ID, want.ReplicaID = 2, 2, 2
		if version >= 15 {
			want.ReplicaState.ID = 2
		}
		for _, req := range []*kmsg.FetchRequest{byID, byState} {
			if got := appendRequestBody(nil, req); !bytes.Equal(got, want.AppendTo(nil)) {
				t.Errorf("v%d: got %x, want %x", version, got, want.AppendTo(nil))
			}
		}
	}
}

func TestProduceResponseV9CarriesNoLeaderHint(t *testing.T) {
	response := func(version int16, leader int32) []byte {
		p := kmsg.NewProduceResponseTopicPartition()
		p.CurrentLeader.LeaderID = leader
		return AppendResponse(nil, 1, &kmsg.ProduceResponse{
			Version: version,
			Topics:  []kmsg.ProduceResponseTopic{{Partitions: []kmsg.ProduceResponseTopicPartition{p}}},
		})
	}
	if !bytes.Equal(response(9, 2), response(9, -1)) || bytes.Equal(response(10, 2), response(10, -1)) {
		t.Error("the hint must be in v10 and not in v9")
	}
}

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestCostlyRequestsAreRefusedBeforeAnythingIsAllocated(t *testing.T) {
	header := func(key kmsg.Key, version int16) []byte {
		return append(kbin.AppendInt16(kbin.AppendInt16(nil, key.Int16()), version), 0, 0, 0, 1, 0, 0, noTags)
	}
	repeated := func(frame []byte, count int, element string) []byte {
		return append(append(kbin.AppendUvarint(frame, uint32(count)), strings.Repeat(element, count)...), make([]byte, 8)...)
	}
	for name, c := range map[string]struct {
		frame []byte
		cause string
	}{
		"a million empty topics to produce to": {repeated(append(header(kmsg.Produce, 9), 0, 0, 1, 0, 0, 0, 0), 1e6, "\x01\x01\x00"), "more than 131072 elements"},
		"a million empty topics to describe":   {repeated(header(kmsg.Metadata, 9), 1e6, "\x01\x00"), "more than 524288 elements"},
		"many tags":                            {repeated(append(header(kmsg.ApiVersions, 3), 1, 1), 5000, "\x07\x00"), "more than 4096 elements"},
		"a count beyond the frame":             {append(header(kmsg.Metadata, 9), 0xff, 0xff, 0xff, 0xff, 0x0f), "ends in the middle"},
		"a string too long to store":           {frameOf(&kmsg.EndTxnRequest{Version: 3, TransactionalID: strings.Repeat("x", 32768)})[prefixSize:], "string of 32768 bytes"},
		"a large heartbeat":                    {append(header(kmsg.Heartbeat, 4), make([]byte, 1<<20)...), "the limit is 262144"},
		"an unknown key":                       {header(999, 0), "key 999"},
	} {
		var err error
		if size := allocatedBy(func() { _, _, err = DecodeRequest(c.frame) }); size > 16<<10 {
			t.Errorf("%s: allocated %d bytes", name, size)
		}
		if err == nil || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s: got %v; want an error saying %q", name, err, c.cause)
		}
	}
}

// A request for many partitions is checked by its cost per partition, since
// decoding a whole one takes seconds under the race detector.
func TestLargeClustersFitTheLimits(t *testing.T) {
	const partitions, sample = 200_000, 100
	name, replicas := strings.Repeat("t", 249), []int32{0, 1, 2, 3, 4}
	leaders, update := &kmsg.LeaderAndISRRequest{Version: 7}, &kmsg.UpdateMetadataRequest{Version: 8}
	stop, alter := &kmsg.StopReplicaRequest{Version: 4}, &kmsg.AlterPartitionRequest{Version: 3}
	fetch, commit := &kmsg.FetchRequest{Version: 12}, &kmsg.OffsetCommitRequest{Version: 9}
	join := &kmsg.SyncGroupRequest{Version: 5}
	for range sample {
		leaders.TopicStates = append(leaders.TopicStates, kmsg.LeaderAndISRRequestTopicState{
			Topic: name, PartitionStates: []kmsg.LeaderAndISRRequestTopicPartition{{ISR: replicas, Replicas: replicas, AddingReplicas: replicas}},
		})
		update.TopicStates = append(update.TopicStates, kmsg.UpdateMetadataRequestTopicState{
			Topic: name, PartitionStates: []kmsg.UpdateMetadataRequestTopicPartition{{ISR: replicas, Replicas: replicas}},
		})
		stop.Topics = append(stop.Topics, kmsg.StopReplicaRequestTopic{Topic: name, PartitionStates: make([]kmsg.StopReplicaRequestTopicPartitionState, 1)})
		alter.Topics = append(alter.Topics, kmsg.AlterPartitionRequestTopic{
			Partitions: []kmsg.AlterPartitionRequestTopicPartition{{NewEpochISR: make([]kmsg.AlterPartitionRequestTopicPartitionNewEpochISR, 3)}},
		})
		fetch.Topics = append(fetch.Topics, kmsg.FetchRequestTopic{Topic: name, Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}})
		commit.Topics = append(commit.Topics, kmsg.OffsetCommitRequestTopic{Topic: name, Partitions: make([]kmsg.OffsetCommitRequestTopicPartition, 1)})
	}
	join.GroupAssignment = []kmsg.SyncGroupRequestGroupAssignment{{MemberAssignment: make([]byte, sample*(len(name)+10))}}

	for _, req := range []kmsg.Request{leaders, update, stop, alter, fetch, commit, join} {
		share := apis[req.Key()]
		share.limits.elements /= partitions / sample
		body := appendRequestBody(nil, req)
		if _, _, err := share.scan(body, req.GetVersion(), true); err != nil || len(body)*(partitions/sample) > share.limits.bytes {
			t.Errorf("%s for %d partitions does not fit: %d bytes for %d of them, %v", nameOf(req), partitions, len(body), sample, err)
		}
	}
}

func produceFrame() []byte {
	return frameOf(&kmsg.ProduceRequest{Version: 11, Acks: 1, Topics: []kmsg.ProduceRequestTopic{{
		Topic: "orders", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: make([]byte, 16<<10)}},
	}}})
}

func fetchFrame() []byte {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.ReplicaID = 17, 1
	req.Topics = []kmsg.FetchRequestTopic{{Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}}}
	return frameOf(req)
}

func TestRecordsAliasTheFrameAndNamesDoNot(t *testing.T) {
	frame := produceFrame()
	h, req := mustDecode(t, frame)
	for i := range frame {
		frame[i] = '!'
	}
	topic := req.(*kmsg.ProduceRequest).Topics[0]
	if h.ClientID != "client" || topic.Topic != "orders" || topic.Partitions[0].Records[0] != '!' {
		t.Errorf("after the frame was reused: client %q, topic %q, records %.1q", h.ClientID, topic.Topic, topic.Partitions[0].Records)
	}
}

func BenchmarkDecodeRequest(b *testing.B) {
	for name, frame := range map[string][]byte{"Produce": produceFrame(), "Fetch": fetchFrame()} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, _, err := DecodeRequest(frame[prefixSize:]); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func FuzzDecodeRequest(f *testing.F) {
	for req := range everyRequest {
		if req.GetVersion() == 0 || req.GetVersion() == apis[req.Key()].maxVersion {
			f.Add(frameOf(req)[prefixSize:])
		}
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		h, req, err := DecodeRequest(frame)
		if err != nil {
			return
		}
		if again, _ := mustDecode(t, appendRequest(nil, h.CorrelationID, h.ClientID, req)); again != h {
			t.Errorf("header %+v came back as %+v", h, again)
		}
	})
}
