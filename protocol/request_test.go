package protocol

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// latestFetch is the newest version of Fetch in Kafka 3.9.
const latestFetch int16 = 17

func frameOf(req kmsg.Request) []byte { return AppendRequest(nil, 7, "client", req) }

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

func TestFetchPutsTheReplicaIDWhereItsVersionHasIt(t *testing.T) {
	for version := range latestFetch + 1 {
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

func produceFrame() []byte {
	return frameOf(&kmsg.ProduceRequest{Version: 11, Acks: 1, Topics: []kmsg.ProduceRequestTopic{{
		Topic: "orders", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: make([]byte, 16<<10)}},
	}}})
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

func TestCopiesShareNoMemory(t *testing.T) {
	req := &kmsg.SyncGroupRequest{Version: 5, GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberAssignment: []byte("a")}}}
	resp := &kmsg.SyncGroupResponse{MemberAssignment: []byte("b")}
	reqCopy, errReq := CopyRequest(req)
	respCopy, errResp := CopyResponse(req, resp)
	if err := errors.Join(errReq, errResp); err != nil {
		t.Fatal(err)
	}
	req.GroupAssignment[0].MemberAssignment[0], resp.MemberAssignment[0] = '!', '!'
	got := fmt.Sprintf("%s %s v%d", reqCopy.(*kmsg.SyncGroupRequest).GroupAssignment[0].MemberAssignment, respCopy.(*kmsg.SyncGroupResponse).MemberAssignment, respCopy.GetVersion())
	if got != "a b v5" {
		t.Errorf("the copies hold %q", got)
	}
}
