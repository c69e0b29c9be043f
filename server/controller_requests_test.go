package server

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

func TestALateCopyOnTheControllersFormerConnectionUndoesNothing(t *testing.T) {
	s := startBroker(t, testOptions(t))
	announce := func(isr ...int32) *kmsg.UpdateMetadataRequest {
		req := kmsg.NewPtrUpdateMetadataRequest()
		req.Version, req.ControllerEpoch = 8, 1
		req.TopicStates = []kmsg.UpdateMetadataRequestTopicState{{
			Topic: "orders", PartitionStates: []kmsg.UpdateMetadataRequestTopicPartition{{Replicas: []int32{0, 1}, ISR: isr}},
		}}
		return req
	}
	former, current := connect(t, s), connect(t, s)
	wantCode(t, roundTrip[*kmsg.UpdateMetadataResponse](current, announce(0, 1)).ErrorCode, nil)
	stale := announce(0)
	stale.ControllerEpoch = 0
	other, err := protocol.Dial(t.Context(), s.Addr(), protocol.DialOptions{ClientID: "a former controller"})
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	refusal, err := other.Request(t.Context(), stale)
	if err != nil {
		t.Fatal(err)
	}
	wantCode(t, refusal.(*kmsg.UpdateMetadataResponse).ErrorCode, kerr.StaleControllerEpoch)

	former.send(announce(0))
	former.wantClosed()
	equal(t, "in-sync replicas", len(current.describe("orders").Partitions[0].ISR), 2)
}
