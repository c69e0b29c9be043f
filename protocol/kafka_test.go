package protocol

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type hexBytes []byte

func (h *hexBytes) UnmarshalText(text []byte) (err error) {
	*h, err = hex.AppendDecode(nil, text)
	return err
}

// exchange is a request that Kafka sent, and Kafka's answer.
type exchange struct {
	API                        string
	Version                    int16
	CorrelationID              int32
	ClientID                   string
	ControllerEpoch, ReplicaID int32
	BrokerEpoch                int64
	Request, Response          hexBytes
}

func kafkaExchanges(t testing.TB) []exchange {
	t.Helper()
	raw, err := os.ReadFile("testdata/frames.json")
	if err != nil {
		t.Fatal(err)
	}
	var exchanges []exchange
	if err := json.Unmarshal(raw, &exchanges); err != nil || len(exchanges) == 0 {
		t.Fatalf("no exchanges: %v", err)
	}
	return exchanges
}

func mustDecode(t testing.TB, frame []byte) (RequestHeader, kmsg.Request) {
	t.Helper()
	h, req, err := DecodeRequest(frame[prefixSize:])
	if err != nil {
		t.Fatal(err)
	}
	return h, req
}

func TestKafkasFramesSurviveDecodingAndEncoding(t *testing.T) {
	for _, x := range kafkaExchanges(t) {
		t.Run(fmt.Sprintf("%s v%d", x.API, x.Version), func(t *testing.T) {
			h, req := mustDecode(t, x.Request)
			if h.Version != x.Version || h.CorrelationID != x.CorrelationID || h.ClientID != x.ClientID {
				t.Errorf("header %+v; Kafka read %+v", h, x)
			}
			if got := AppendRequest(nil, h.CorrelationID, h.ClientID, req); !bytes.Equal(got, x.Request) {
				t.Errorf("request\n got %x\nwant %x", got, []byte(x.Request))
			}
			if len(x.Response) == 0 {
				return
			}
			resp, err := decodeResponse(req, x.Response[responseHeaderSize:])
			if err != nil {
				t.Fatal(err)
			}
			if got := AppendResponse(nil, h.CorrelationID, resp); !bytes.Equal(got, x.Response) {
				t.Errorf("response\n got %x\nwant %x", got, []byte(x.Response))
			}
		})
	}
}

func TestEpochsAndReplicaIDsAreReadAsKafkaReadsThem(t *testing.T) {
	var stops, followerFetches int
	for _, x := range kafkaExchanges(t) {
		switch _, req := mustDecode(t, x.Request); req := req.(type) {
		case *kmsg.StopReplicaRequest:
			stops++
			if req.ControllerEpoch != x.ControllerEpoch || req.BrokerEpoch != x.BrokerEpoch || req.IsKRaftController {
				t.Errorf("StopReplica decoded as %+v; Kafka read epochs %d and %d", req, x.ControllerEpoch, x.BrokerEpoch)
			}
		case *kmsg.FetchRequest:
			if x.ReplicaID >= 0 {
				followerFetches++
			}
			if req.ReplicaID != x.ReplicaID || req.ReplicaState.ID != x.ReplicaID {
				t.Errorf("Fetch v%d is from %d and %d; Kafka read %d", req.Version, req.ReplicaID, req.ReplicaState.ID, x.ReplicaID)
			}
		}
	}
	if stops == 0 || followerFetches == 0 {
		t.Errorf("the samples hold %d StopReplica requests and %d followers' fetches", stops, followerFetches)
	}
}

func TestStopReplicaV4IsWrittenAsKafkaWritesIt(t *testing.T) {
	req := kmsg.NewPtrStopReplicaRequest()
	req.Version, req.ControllerID, req.ControllerEpoch, req.BrokerEpoch = 4, 0, 1, 69
	req.Topics = []kmsg.StopReplicaRequestTopic{{
		Topic:           "first",
		PartitionStates: []kmsg.StopReplicaRequestTopicPartitionState{{Partition: 1}, {Partition: 0}},
	}}
	exchanges := kafkaExchanges(t)
	want := exchanges[slices.IndexFunc(exchanges, func(x exchange) bool { return x.API == "StopReplica" })].Request

	const before = "an earlier frame"
	if got := AppendRequest([]byte(before), 7, "0", req); string(got) != before+string(want) {
		t.Errorf("\n got %x\nwant %x%x", got, before, []byte(want))
	}
}
