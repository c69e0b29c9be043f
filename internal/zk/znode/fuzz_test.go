package znode

import (
	"bytes"
	"testing"
)

// checkRoundTrip checks that what decode accepts can be written, and then stays the same.
func checkRoundTrip[T any](t *testing.T, data []byte, decode func([]byte) (T, error), encode func(T) []byte) {
	t.Helper()
	value, err := decode(data)
	if err != nil {
		return
	}
	once := encode(value)
	if again, err := decode(once); err != nil || !bytes.Equal(encode(again), once) {
		t.Errorf("%q was written as %q, and came back as %+v, %v", data, once, again, err)
	}
}

func FuzzControllersNodes(f *testing.F) {
	f.Add([]byte(`{"version":3,"topic_id":"r_t-L4dvTQqQ55qVTghKyw","partitions":{"0":[1,2]},"adding_replicas":{"0":[2]},"removing_replicas":{}}`))
	f.Add([]byte(`{"controller_epoch":1,"leader":1,"version":1,"leader_epoch":0,"isr":[1,2]}`))
	f.Add([]byte(`{"version":1,"partitions":[{"topic":"a","partition":0,"replicas":[1]}]}`))
	f.Add([]byte(`{"version":2,"features":{},"status":1}`))
	f.Add(EncodeController(1, 2))
	f.Add(EncodeControllerEpoch(3))
	f.Add(ProducerIDBlock{Last: 999}.Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		checkRoundTrip(t, data, DecodeTopic, Topic.Encode)
		checkRoundTrip(t, data, DecodePartitionState, PartitionState.Encode)
		checkRoundTrip(t, data, DecodeReassignments, EncodeReassignments)
		checkRoundTrip(t, data, DecodeFeatures, Features.Encode)
		checkRoundTrip(t, data, DecodeControllerEpoch, EncodeControllerEpoch)
		checkRoundTrip(t, data, DecodeController, func(id int32) []byte { return EncodeController(id, 0) })
		if partitions, err := DecodePartitionList(data); err != nil && partitions != nil {
			t.Errorf("%q gave both %v and %v", data, partitions, err)
		}
		if block, err := NextProducerIDBlock(data, 0); err == nil && (block.First < 0 || block.Last < block.First) {
			t.Errorf("%q is followed by %+v", data, block)
		}
	})
}
