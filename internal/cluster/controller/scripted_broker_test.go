package controller

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/loginfo"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
	"github.com/klamm-mq/klamm/protocol"
)

type role = kmsg.LeaderAndISRRequestTopicPartition

// scriptedBroker is one run of a broker: a real Controller, and a model of how Kafka
// handles a controller's requests.
type scriptedBroker struct {
	*Controller
	testCluster *testCluster
	id          int32
	epoch       int64
	settings    *config.Live
	session     znode.Session
	cancel      context.CancelFunc
	running     sync.WaitGroup

	mu              sync.Mutex
	controllerEpoch int32
	peers           []int32
	metadata        map[topic.Partition]kmsg.UpdateMetadataRequestTopicPartition
	// roles has the replicas that are running.
	roles    map[topic.Partition]role
	received map[topic.Partition][]role
	// disk outlives the broker.
	disk map[topic.Partition]topic.ID
	// badDisk names the topic whose replicas get KAFKA_STORAGE_ERROR.
	badDisk string
	// stalled holds requests back until it is closed.
	stalled  chan struct{}
	requests int
	// log describes each of its logs. It is nil for a broker that plays Kafka.
	log *loginfo.Info
}

func (b *scriptedBroker) serve(ctx context.Context, listener net.Listener) {
	context.AfterFunc(ctx, func() { listener.Close() })
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		context.AfterFunc(ctx, func() { conn.Close() })
		b.running.Go(func() {
			defer conn.Close()
			for err := ctx.Err(); err == nil; {
				err = b.serveOne(ctx, conn)
			}
		})
	}
}

func (b *scriptedBroker) serveOne(ctx context.Context, conn net.Conn) error {
	var size [4]byte
	if _, err := io.ReadFull(conn, size[:]); err != nil {
		return err
	}
	frame := make([]byte, binary.BigEndian.Uint32(size[:]))
	if _, err := io.ReadFull(conn, frame); err != nil {
		return err
	}
	header, req, err := protocol.DecodeRequest(frame)
	if err != nil {
		b.testCluster.Errorf("broker %d got a bad frame: %v", b.id, err)
		return err
	}
	var stalled chan struct{}
	if b.with(func() { stalled = b.stalled }); stalled != nil {
		select {
		case <-stalled:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if req, ok := req.(*kmsg.LeaderAndISRRequest); ok {
		b.testCluster.checkStored(req)
	}
	resp := req.ResponseKind()
	b.with(func() {
		b.requests++
		switch req := req.(type) {
		case *kmsg.LeaderAndISRRequest:
			b.handleLeaderAndISR(req, resp.(*kmsg.LeaderAndISRResponse))
		case *kmsg.UpdateMetadataRequest:
			b.handleUpdateMetadata(req, resp.(*kmsg.UpdateMetadataResponse))
		case *kmsg.StopReplicaRequest:
			b.handleStopReplica(req, resp.(*kmsg.StopReplicaResponse))
		case *kmsg.ListOffsetsRequest:
			b.describeLogs(req, resp.(*kmsg.ListOffsetsResponse))
		}
	})
	_, err = conn.Write(protocol.AppendResponse(nil, header.CorrelationID, resp))
	return err
}

func (b *scriptedBroker) with(do func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	do()
}

// stall stops the broker from handling requests, while it stays registered.
func (b *scriptedBroker) stall() (resume func()) {
	gate := make(chan struct{})
	b.with(func() { b.stalled = gate })
	return func() {
		close(gate)
		b.testCluster.waitIdle()
	}
}

func (b *scriptedBroker) checkEpochs(controllerEpoch int32, brokerEpoch int64) int16 {
	switch {
	case brokerEpoch < b.epoch:
		return kerr.StaleBrokerEpoch.Code
	case controllerEpoch < b.controllerEpoch:
		return kerr.StaleControllerEpoch.Code
	}
	b.controllerEpoch = controllerEpoch
	return 0
}

func (b *scriptedBroker) handleLeaderAndISR(req *kmsg.LeaderAndISRRequest, resp *kmsg.LeaderAndISRResponse) {
	if resp.ErrorCode = b.checkEpochs(req.ControllerEpoch, req.BrokerEpoch); resp.ErrorCode != 0 {
		return
	}
	for _, t := range req.TopicStates {
		results := kmsg.LeaderAndISRResponseTopic{TopicID: t.TopicID}
		for _, p := range t.PartitionStates {
			code := b.becomeLeaderOrFollower(topic.Partition{Topic: t.Topic, Index: p.Partition}, t.TopicID, p)
			results.Partitions = append(results.Partitions, kmsg.LeaderAndISRResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
		}
		resp.Topics = append(resp.Topics, results)
	}
}

func (b *scriptedBroker) becomeLeaderOrFollower(tp topic.Partition, id topic.ID, p role) int16 {
	b.received[tp] = append(b.received[tp], p)
	current, running := b.roles[tp]
	stored, exists := b.disk[tp]
	switch {
	case tp.Topic == b.badDisk:
		delete(b.roles, tp)
		return kerr.KafkaStorageError.Code
	case exists && stored != id:
		return kerr.InconsistentTopicID.Code
	case running && p.LeaderEpoch <= current.LeaderEpoch:
		return kerr.StaleControllerEpoch.Code
	case !slices.Contains(p.Replicas, b.id):
		b.testCluster.Errorf("broker %d got LeaderAndIsr for %s, whose replicas are %v", b.id, tp, p.Replicas)
	case len(b.peers) == 0:
		b.testCluster.Errorf("broker %d got LeaderAndIsr for %s before it knew any broker's address", b.id, tp)
	}
	b.roles[tp], b.disk[tp] = p, id
	return 0
}

func (b *scriptedBroker) handleUpdateMetadata(req *kmsg.UpdateMetadataRequest, resp *kmsg.UpdateMetadataResponse) {
	if resp.ErrorCode = b.checkEpochs(req.ControllerEpoch, req.BrokerEpoch); resp.ErrorCode != 0 {
		return
	}
	b.peers = nil
	for _, peer := range req.LiveBrokers {
		b.peers = append(b.peers, peer.ID)
	}
	for _, t := range req.TopicStates {
		for _, p := range t.PartitionStates {
			if tp := (topic.Partition{Topic: t.Topic, Index: p.Partition}); p.Leader == -2 {
				delete(b.metadata, tp)
			} else {
				b.metadata[tp] = p
			}
		}
	}
}

func (b *scriptedBroker) handleStopReplica(req *kmsg.StopReplicaRequest, resp *kmsg.StopReplicaResponse) {
	if resp.ErrorCode = b.checkEpochs(req.ControllerEpoch, req.BrokerEpoch); resp.ErrorCode != 0 {
		return
	}
	for _, t := range req.Topics {
		for _, p := range t.PartitionStates {
			tp := topic.Partition{Topic: t.Topic, Index: p.Partition}
			result := kmsg.StopReplicaResponsePartition{Topic: t.Topic, Partition: p.Partition}
			switch current, running := b.roles[tp]; {
			case t.Topic == b.badDisk:
				result.ErrorCode = kerr.KafkaStorageError.Code
			case running && p.LeaderEpoch >= 0 && p.LeaderEpoch < current.LeaderEpoch:
				result.ErrorCode = kerr.FencedLeaderEpoch.Code
			case p.Delete:
				delete(b.disk, tp)
				delete(b.roles, tp)
			case !running || current.Leader != b.id: // a leader that is only stopped goes on leading
				delete(b.roles, tp)
			}
			resp.Partitions = append(resp.Partitions, result)
		}
	}
}
