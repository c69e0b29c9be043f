package znode_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// reencode decodes a node, and returns what we would write in its place.
func reencode(at string, data []byte) ([]byte, error) {
	switch {
	case path.Dir(at) == znode.TopicsPath:
		decoded, err := znode.DecodeTopic(data)
		return decoded.Encode(), err
	case path.Base(at) == "state":
		decoded, err := znode.DecodePartitionState(data)
		return decoded.Encode(), err
	case at == znode.ControllerEpochPath:
		decoded, err := znode.DecodeControllerEpoch(data)
		return znode.EncodeControllerEpoch(decoded), err
	case at == znode.FeaturePath:
		decoded, err := znode.DecodeFeatures(data)
		return decoded.Encode(), err
	case at == znode.ReassignPartitionsPath:
		decoded, err := znode.DecodeReassignments(data)
		return znode.EncodeReassignments(decoded), err
	case at == znode.ControllerPath:
		id, err := znode.DecodeController(data)
		_, rest, _ := strings.Cut(string(data), `,"timestamp"`)
		return fmt.Appendf(nil, `{"version":2,"brokerid":%d,"timestamp"%s`, id, rest), err
	case at == znode.ProducerIDBlockPath:
		next, err := znode.NextProducerIDBlock(data, 0)
		var owner struct{ Broker int32 }
		_ = json.Unmarshal(data, &owner) // err covers it
		return znode.ProducerIDBlock{Broker: owner.Broker, First: next.First - 1000, Last: next.Last - 1000}.Encode(), err
	}
	partitions, err := znode.DecodePartitionList(data)
	if err != nil {
		return nil, err
	}
	return fmt.Appendf(nil, `{"version":1,"partitions":[{"topic":%q,"partition":%d}]}`, partitions[0].Topic, partitions[0].Index), nil
}

func TestControllerNodesAreKafkasByteForByte(t *testing.T) {
	raw, err := os.ReadFile("testdata/controller-nodes.json")
	if err != nil {
		t.Fatal(err)
	}
	var nodes []struct{ Path, Data string }
	if err := json.Unmarshal(raw, &nodes); err != nil || len(nodes) == 0 {
		t.Fatal("no samples:", err)
	}
	for _, node := range nodes {
		if got, err := reencode(node.Path, []byte(node.Data)); err != nil || string(got) != node.Data {
			t.Errorf("%s: %v\n got %s\nwant %s", node.Path, err, got, node.Data)
		}
	}
}

func TestControllerIsWrittenInVersion1(t *testing.T) {
	const want = `{"version":1,"brokerid":0,"timestamp":"1637292471777"}`
	if got := znode.EncodeController(0, 1637292471777); string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestOldTopicNodesAreRead(t *testing.T) {
	got, err := reencode(znode.TopicPath("old"), []byte(`{"version":1,"partitions":{"1":[2,1],"0":[1,2]}}`))
	const want = `{"partitions":{"0":[1,2],"1":[2,1]},"adding_replicas":{},"removing_replicas":{},"version":3}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestFirstProducerIDBlockStartsAtZero(t *testing.T) {
	got, err := znode.NextProducerIDBlock(nil, 7)
	if want := (znode.ProducerIDBlock{Broker: 7, First: 0, Last: 999}); err != nil || got != want {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestUnusableControllerNodesNameTheCause(t *testing.T) {
	const topic, state = "/brokers/topics/t", "/brokers/topics/t/partitions/0/state"
	for _, c := range []struct{ path, data, want string }{
		{topic, ``, "not a topic's assignment"},
		{topic, `null`, `no "partitions"`},
		{topic, `{"partitions":{"x":[1]}}`, "not a topic's assignment"},
		{topic, `{"partitions":{"0":[1],"2":[1]}}`, "partition 1 is missing"},
		{topic, `{"partitions":{"0":[]}}`, "is empty"},
		{topic, `{"partitions":{"0":[1,1]}}`, "listed twice"},
		{topic, `{"partitions":{"0":[-1]}}`, "not a broker id"},
		{topic, `{"partitions":{"0":[1]},"topic_id":"short"}`, "topic_id"},
		{topic, `{"partitions":{"0":[1]},"adding_replicas":{"0":[2]}}`, "not among the replicas"},
		{topic, `{"partitions":{"0":[1]},"removing_replicas":{"0":[1]}}`, "all removed"},
		{state, `{"leader":1}`, "it needs"},
		{state, `{"controller_epoch":1,"leader":-7,"leader_epoch":0,"isr":[1]}`, "impossible"},
		{state, `{"controller_epoch":1,"leader":1,"leader_epoch":0,"isr":[1],"leader_recovery_state":2}`, "not 0 or 1"},
		{znode.ControllerPath, `{}`, `no "brokerid"`},
		{znode.ControllerEpochPath, `-1`, "not a controller epoch"},
		{znode.FeaturePath, `{"version":3}`, "version 3"},
		{znode.ReassignPartitionsPath, `{"partitions":[{"topic":"t"}]}`, `needs "topic" and "partition"`},
		{znode.PreferredElectionPath, `{}`, `no "partitions"`},
		{znode.ProducerIDBlockPath, `{"block_end":"x"}`, "not a block"},
		{znode.ProducerIDBlockPath, `{"block_end":"9223372036854775000"}`, "has been used"},
	} {
		if _, err := reencode(c.path, []byte(c.data)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s holding %s: got %v, want an error with %q", c.path, c.data, err, c.want)
		}
	}
}
