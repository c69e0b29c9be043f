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

// rebuild has l make the request that says what one of Kafka's does.
func rebuild(l *link, kafkas kmsg.Request) kmsg.Request {
	var roster []core.Broker
	switch req := kafkas.(type) {
	case *kmsg.LeaderAndISRRequest:
		l.brokerEpoch = req.BrokerEpoch
		for _, b := range req.LiveLeaders {
			roster = append(roster, loopback(b.BrokerID, b.Host, b.Port))
		}
		var roles []core.Role
		for _, t := range req.TopicStates {
			for _, p := range t.PartitionStates {
				roles = append(roles, core.Role{IsNew: p.IsNew, View: &core.View{
					Partition: topic.Partition{Topic: t.Topic, Index: p.Partition}, TopicID: t.TopicID, PartitionEpoch: p.ZKVersion,
					Assignment: znode.Assignment{Replicas: p.Replicas, Adding: p.AddingReplicas, Removing: p.RemovingReplicas},
					PartitionState: znode.PartitionState{
						ControllerEpoch: p.ControllerEpoch, Leader: p.Leader, LeaderEpoch: p.LeaderEpoch, ISR: p.ISR, Recovering: p.LeaderRecoveryState == 1,
					},
				}})
			}
		}
		return l.leaderAndISR(append(roster, loopback(99, "leads.nothing", 1)), roles)
	case *kmsg.UpdateMetadataRequest:
		l.brokerEpoch = req.BrokerEpoch
		for _, b := range req.LiveBrokers {
			roster = append(roster, loopback(b.ID, b.Endpoints[0].Host, b.Endpoints[0].Port))
		}
		var views []*core.View
		for _, t := range req.TopicStates {
			for _, p := range t.PartitionStates {
				view := &core.View{
					Partition: topic.Partition{Topic: t.Topic, Index: p.Partition}, TopicID: t.TopicID, PartitionEpoch: p.ZKVersion,
					Assignment: znode.Assignment{Replicas: p.Replicas}, Offline: p.OfflineReplicas,
					PartitionState: znode.PartitionState{ControllerEpoch: p.ControllerEpoch, Leader: p.Leader, LeaderEpoch: p.LeaderEpoch, ISR: p.ISR},
				}
				if p.Leader == -2 {
					view.Deleted, view.Leader, view.LeaderEpoch, view.PartitionEpoch = true, 1, 5, 7
				}
				views = append(views, view)
			}
		}
		return l.updateMetadata(roster, views)
	default:
		stop := req.(*kmsg.StopReplicaRequest)
		l.brokerEpoch = stop.BrokerEpoch
		var stops []core.Stop
		for _, t := range stop.Topics {
			for _, p := range t.PartitionStates {
				stops = append(stops, core.Stop{Delete: p.Delete, View: &core.View{
					Partition:      topic.Partition{Topic: t.Topic, Index: p.Partition},
					PartitionState: znode.PartitionState{LeaderEpoch: max(p.LeaderEpoch, 0)}, Deleted: p.LeaderEpoch == -2,
				}})
			}
		}
		return l.stopReplica(stops)
	}
}

// frameOf returns the bytes that l sends for req.
func frameOf(t *testing.T, l *link, req kmsg.Request) []byte {
	ours, theirs := net.Pipe()
	l.Dial = func(context.Context, string) (net.Conn, error) { return ours, nil }
	ctx, cancel := context.WithCancel(t.Context())
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		l.send(ctx, req)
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

func testLink(t *testing.T, settings ...string) *link {
	l := newLink(&Options{ControllerEpoch: 1, Settings: configtest.New(t, settings...).Broker(), Logger: slog.New(slog.DiscardHandler)}, core.Broker{})
	l.setEndpoints(loopback(0, "127.0.0.1", 1).Endpoints)
	return l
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
		_, kafkas, err := protocol.DecodeRequest(slices.Clone(want[4:]))
		if err != nil {
			t.Fatal(sample.Name, err)
		}
		l := testLink(t)
		got := frameOf(t, l, rebuild(l, kafkas))
		copy(got[8:12], want[8:12]) // the correlation id
		if !slices.Equal(got, want) {
			t.Errorf("%s:\n got %x\nwant %x", sample.Name, got, want)
		}
	}
}

func TestVersionsFollowTheInterBrokerProtocol(t *testing.T) {
	for version, want := range map[string]string{"2.8": "[5 7 3]", "3.2": "[6 7 3]", "3.4": "[7 8 4]", "3.9": "[7 8 4]"} {
		l := testLink(t, "inter.broker.protocol.version="+version)
		var got []uint16
		for _, req := range []kmsg.Request{l.leaderAndISR(nil, nil), l.updateMetadata(nil, nil), l.stopReplica(nil)} {
			l.failing = make(chan struct{})
			got = append(got, binary.BigEndian.Uint16(frameOf(t, l, req)[6:]))
		}
		if fmt.Sprint(got) != want {
			t.Errorf("under %s, LeaderAndIsr, UpdateMetadata and StopReplica have versions %v, want %s", version, got, want)
		}
	}
}

func TestMailboxKeepsOnlyWhatStillMatters(t *testing.T) {
	view := &core.View{}
	var (
		created = core.Orders{Metadata: []*core.View{{Created: true}}, Roles: []core.Role{{View: view, IsNew: true}}}
		changed = core.Orders{Metadata: []*core.View{view}, Roles: []core.Role{{View: view}}}
		stopped = core.Orders{Stops: []core.Stop{{View: view}}}
		removed = core.Orders{Stops: []core.Stop{{View: view, Delete: true}}}
		deleted = core.Orders{Metadata: []*core.View{{Deleted: true}}}
	)
	for name, c := range map[string]struct {
		posts []core.Orders
		want  string
	}{
		"a new replica stays new":             {[]core.Orders{created, changed, changed}, "[new-role metadata]"},
		"a leader hears before it stops":      {[]core.Orders{changed, stopped}, "[role metadata stop]"},
		"a role cancels a stop":               {[]core.Orders{stopped, changed}, "[role metadata]"},
		"a deletion cancels a role":           {[]core.Orders{changed, removed, stopped}, "[metadata delete]"},
		"a deletion precedes a later role":    {[]core.Orders{removed, changed}, "[purge role metadata]"},
		"a tombstone precedes a namesake":     {[]core.Orders{deleted, created}, "[tombstone new-role metadata]"},
		"an unheard-of topic leaves no trace": {[]core.Orders{{Metadata: created.Metadata}, {Metadata: changed.Metadata}, deleted}, "[]"},
	} {
		m, tp := newMailbox(), view.Partition
		for _, orders := range c.posts {
			m.add(&orders)
		}
		var got []string
		note := func(held bool, what string) {
			if held {
				got = append(got, what)
			}
		}
		note(len(m.tombstones) > 0, "tombstone")
		note(len(m.purges) > 0, "purge")
		note(m.roles[tp].IsNew, "new-role")
		note(len(m.roles) > 0 && !m.roles[tp].IsNew, "role")
		note(len(m.metadata) > 0, "metadata")
		note(m.stops[tp].Delete, "delete")
		note(len(m.stops) > 0 && !m.stops[tp].Delete, "stop")
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: the mailbox holds %v, want %s", name, got, c.want)
		}
	}
}
