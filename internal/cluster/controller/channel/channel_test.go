package channel

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/controller/core"
	"github.com/klamm-mq/klamm/internal/config/configtest"
	"github.com/klamm-mq/klamm/internal/kafka/endpoint"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
	"github.com/klamm-mq/klamm/protocol"
)

func loopback(id int32, host string, port int32) core.Broker {
	return core.Broker{ID: id, Registration: znode.Registration{Endpoints: []endpoint.Endpoint{{Listener: "PLAINTEXT", Host: host, Port: port}}}}
}

// rebuild has c build the request with the same contents as one of Kafka's.
func rebuild(c *channel, fromKafka kmsg.Request) kmsg.Request {
	var liveBrokers []core.Broker
	switch req := fromKafka.(type) {
	case *kmsg.LeaderAndISRRequest:
		c.brokerEpoch = req.BrokerEpoch
		for _, b := range req.LiveLeaders {
			liveBrokers = append(liveBrokers, loopback(b.BrokerID, b.Host, b.Port))
		}
		var states []core.LeaderAndISR
		for _, t := range req.TopicStates {
			for _, p := range t.PartitionStates {
				states = append(states, core.LeaderAndISR{IsNew: p.IsNew, PartitionInfo: &core.PartitionInfo{
					Partition: topic.Partition{Topic: t.Topic, Index: p.Partition}, TopicID: t.TopicID, PartitionEpoch: p.ZKVersion,
					Assignment: znode.Assignment{Replicas: p.Replicas, Adding: p.AddingReplicas, Removing: p.RemovingReplicas},
					PartitionState: znode.PartitionState{
						ControllerEpoch: p.ControllerEpoch, Leader: p.Leader, LeaderEpoch: p.LeaderEpoch, ISR: p.ISR, Recovering: p.LeaderRecoveryState == 1,
					},
				}})
			}
		}
		return c.leaderAndISRRequest(append(liveBrokers, loopback(99, "leads.nothing", 1)), states)
	case *kmsg.UpdateMetadataRequest:
		c.brokerEpoch = req.BrokerEpoch
		for _, b := range req.LiveBrokers {
			liveBrokers = append(liveBrokers, loopback(b.ID, b.Endpoints[0].Host, b.Endpoints[0].Port))
		}
		var infos []*core.PartitionInfo
		for _, t := range req.TopicStates {
			for _, p := range t.PartitionStates {
				info := &core.PartitionInfo{
					Partition: topic.Partition{Topic: t.Topic, Index: p.Partition}, TopicID: t.TopicID, PartitionEpoch: p.ZKVersion,
					Assignment: znode.Assignment{Replicas: p.Replicas}, OfflineReplicas: p.OfflineReplicas,
					PartitionState: znode.PartitionState{ControllerEpoch: p.ControllerEpoch, Leader: p.Leader, LeaderEpoch: p.LeaderEpoch, ISR: p.ISR},
				}
				if p.Leader == -2 {
					info.Deleted, info.Leader, info.LeaderEpoch, info.PartitionEpoch = true, 1, 5, 7
				}
				infos = append(infos, info)
			}
		}
		return c.updateMetadataRequest(liveBrokers, infos)
	default:
		stop := req.(*kmsg.StopReplicaRequest)
		c.brokerEpoch = stop.BrokerEpoch
		var stops []core.StopReplica
		for _, t := range stop.Topics {
			for _, p := range t.PartitionStates {
				stops = append(stops, core.StopReplica{Delete: p.Delete, PartitionInfo: &core.PartitionInfo{
					Partition:      topic.Partition{Topic: t.Topic, Index: p.Partition},
					PartitionState: znode.PartitionState{LeaderEpoch: max(p.LeaderEpoch, 0)}, Deleted: p.LeaderEpoch == -2,
				}})
			}
		}
		return c.stopReplicaRequest(stops)
	}
}

// frameOf returns the bytes that c sends for req.
func frameOf(t *testing.T, c *channel, req kmsg.Request) []byte {
	ours, theirs := net.Pipe()
	c.Dial = func(context.Context, string) (net.Conn, error) { return ours, nil }
	ctx, cancel := context.WithCancel(t.Context())
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		c.send(ctx, req)
	}()
	frame := make([]byte, 64<<10)
	n, err := theirs.Read(frame) // a pipe hands over one whole write
	cancel()
	<-sent
	if err != nil {
		t.Fatal(err)
	}
	return frame[:n]
}

func testChannel(t *testing.T, settings ...string) *channel {
	c := newChannel(&Options{ControllerEpoch: 1, Settings: configtest.New(t, settings...).Broker(), Logger: slog.New(slog.DiscardHandler)}, core.Broker{})
	c.setEndpoints(loopback(0, "127.0.0.1", 1).Endpoints)
	return c
}

func TestFramesAreKafkasByteForByte(t *testing.T) {
	raw, err := os.ReadFile("testdata/frames.json")
	if err != nil {
		t.Fatal(err)
	}
	var samples []struct{ Name, Hex string }
	if err := json.Unmarshal(raw, &samples); err != nil || len(samples) == 0 {
		t.Fatal("no samples:", err)
	}
	for _, sample := range samples {
		want, _ := hex.DecodeString(sample.Hex)
		_, fromKafka, err := protocol.DecodeRequest(slices.Clone(want[4:]))
		if err != nil {
			t.Fatal(sample.Name, err)
		}
		c := testChannel(t)
		got := frameOf(t, c, rebuild(c, fromKafka))
		copy(got[8:12], want[8:12]) // the correlation id
		if !slices.Equal(got, want) {
			t.Errorf("%s:\n got %x\nwant %x", sample.Name, got, want)
		}
	}
}

func TestVersionsFollowTheInterBrokerProtocol(t *testing.T) {
	for version, want := range map[string]string{"2.8": "[5 7 3]", "3.2": "[6 7 3]", "3.4": "[7 8 4]", "3.9": "[7 8 4]"} {
		c := testChannel(t, "inter.broker.protocol.version="+version)
		var got []uint16
		for _, req := range []kmsg.Request{c.leaderAndISRRequest(nil, nil), c.updateMetadataRequest(nil, nil), c.stopReplicaRequest(nil)} {
			c.failing = make(chan struct{})
			got = append(got, binary.BigEndian.Uint16(frameOf(t, c, req)[6:]))
		}
		if fmt.Sprint(got) != want {
			t.Errorf("under %s, LeaderAndIsr, UpdateMetadata and StopReplica have versions %v, want %s", version, got, want)
		}
	}
}

func TestBatchMergesRequestsByPartition(t *testing.T) {
	info := &core.PartitionInfo{}
	var (
		created = core.Requests{UpdateMetadata: []*core.PartitionInfo{{Created: true}}, LeaderAndISR: []core.LeaderAndISR{{PartitionInfo: info, IsNew: true}}}
		changed = core.Requests{UpdateMetadata: []*core.PartitionInfo{info}, LeaderAndISR: []core.LeaderAndISR{{PartitionInfo: info}}}
		stopped = core.Requests{StopReplica: []core.StopReplica{{PartitionInfo: info}}}
		removed = core.Requests{StopReplica: []core.StopReplica{{PartitionInfo: info, Delete: true}}}
		deleted = core.Requests{UpdateMetadata: []*core.PartitionInfo{{Deleted: true}}}
	)
	for name, c := range map[string]struct {
		sends []core.Requests
		want  string
	}{
		"a new replica stays new":            {[]core.Requests{created, changed, changed}, "[new-replica metadata]"},
		"LeaderAndIsr precedes a stop":       {[]core.Requests{changed, stopped}, "[leader-and-isr metadata stop]"},
		"LeaderAndIsr cancels a stop":        {[]core.Requests{stopped, changed}, "[leader-and-isr metadata]"},
		"a deletion cancels LeaderAndIsr":    {[]core.Requests{changed, removed, stopped}, "[metadata delete]"},
		"a deletion precedes LeaderAndIsr":   {[]core.Requests{removed, changed}, "[delete-first leader-and-isr metadata]"},
		"a deleted topic precedes a new one": {[]core.Requests{deleted, created}, "[deleted-metadata new-replica metadata]"},
		"a topic never sent leaves no trace": {[]core.Requests{{UpdateMetadata: created.UpdateMetadata}, {UpdateMetadata: changed.UpdateMetadata}, deleted}, "[]"},
	} {
		b, tp := newBatch(), info.Partition
		for _, requests := range c.sends {
			b.add(&requests)
		}
		var got []string
		note := func(held bool, what string) {
			if held {
				got = append(got, what)
			}
		}
		note(len(b.deletedMetadata) > 0, "deleted-metadata")
		note(len(b.deleteFirst) > 0, "delete-first")
		note(b.leaderAndISR[tp].IsNew, "new-replica")
		note(len(b.leaderAndISR) > 0 && !b.leaderAndISR[tp].IsNew, "leader-and-isr")
		note(len(b.updateMetadata) > 0, "metadata")
		note(b.stopReplica[tp].Delete, "delete")
		note(len(b.stopReplica) > 0 && !b.stopReplica[tp].Delete, "stop")
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: the batch holds %v, want %s", name, got, c.want)
		}
	}
}
