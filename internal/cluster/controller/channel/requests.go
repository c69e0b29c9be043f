package channel

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/controller/core"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// duringDeletion stands for the leader in UpdateMetadata, and for the leader
// epoch in StopReplica, of a partition whose topic is being deleted.
const duringDeletion int32 = -2

func sortedValues[V any](m map[topic.Partition]V) []V {
	values := make([]V, 0, len(m))
	for _, tp := range slices.SortedFunc(maps.Keys(m), topic.Partition.Compare) {
		values = append(values, m[tp])
	}
	return values
}

// refusal returns the error with which a broker refused a whole request.
func refusal(resp kmsg.Response) error {
	switch resp := resp.(type) {
	case *kmsg.LeaderAndISRResponse:
		return kerr.ErrorForCode(resp.ErrorCode)
	case *kmsg.StopReplicaResponse:
		return kerr.ErrorForCode(resp.ErrorCode)
	case *kmsg.UpdateMetadataResponse:
		return kerr.ErrorForCode(resp.ErrorCode)
	}
	return nil
}

func (l *link) sendMetadata(ctx context.Context, m *mailbox) {
	if len(m.metadata) == 0 && !m.rosterChanged {
		return
	}
	views := make([]*core.View, 0, len(m.metadata))
	for _, entry := range sortedValues(m.metadata) {
		views = append(views, entry.View)
	}
	l.send(ctx, l.updateMetadata(m.roster, views))
}

func (l *link) updateMetadata(roster []core.Broker, views []*core.View) *kmsg.UpdateMetadataRequest {
	req := kmsg.NewPtrUpdateMetadataRequest()
	req.ControllerID, req.ControllerEpoch, req.BrokerEpoch = l.ControllerID, l.ControllerEpoch, l.brokerEpoch
	for _, b := range roster {
		live := kmsg.NewUpdateMetadataRequestLiveBroker()
		if live.ID = b.ID; b.Rack != "" {
			live.Rack = &b.Rack
		}
		for _, e := range b.Endpoints {
			endpoint := kmsg.NewUpdateMetadataRequestLiveBrokerEndpoint()
			endpoint.Host, endpoint.Port, endpoint.ListenerName, endpoint.SecurityProtocol = e.Host, e.Port, e.Listener, int16(e.Protocol)
			live.Endpoints = append(live.Endpoints, endpoint)
		}
		req.LiveBrokers = append(req.LiveBrokers, live)
	}
	for i, view := range views {
		if i == 0 || view.TopicID != views[i-1].TopicID {
			t := kmsg.NewUpdateMetadataRequestTopicState()
			t.Topic, t.TopicID = view.Topic, view.TopicID
			req.TopicStates = append(req.TopicStates, t)
		}
		p := kmsg.NewUpdateMetadataRequestTopicPartition()
		p.Partition, p.ControllerEpoch, p.ISR, p.Replicas, p.OfflineReplicas = view.Index, view.ControllerEpoch, view.ISR, view.Replicas, view.Offline
		if p.Leader = duringDeletion; !view.Deleted {
			p.Leader, p.LeaderEpoch, p.ZKVersion = view.Leader, view.LeaderEpoch, view.PartitionEpoch
		}
		t := &req.TopicStates[len(req.TopicStates)-1]
		t.PartitionStates = append(t.PartitionStates, p)
	}
	return req
}

func (l *link) leaderAndISR(roster []core.Broker, roles []core.Role) *kmsg.LeaderAndISRRequest {
	req := kmsg.NewPtrLeaderAndISRRequest()
	req.ControllerID, req.ControllerEpoch, req.BrokerEpoch = l.ControllerID, l.ControllerEpoch, l.brokerEpoch
	leads := map[int32]bool{}
	for i, role := range roles {
		if i == 0 || role.TopicID != roles[i-1].TopicID {
			t := kmsg.NewLeaderAndISRRequestTopicState()
			t.Topic, t.TopicID = role.Topic, role.TopicID
			req.TopicStates = append(req.TopicStates, t)
		}
		p := kmsg.NewLeaderAndISRRequestTopicPartition()
		p.Partition, p.ControllerEpoch, p.IsNew = role.Index, role.ControllerEpoch, role.IsNew
		p.Leader, p.LeaderEpoch, p.ISR, p.ZKVersion = role.Leader, role.LeaderEpoch, role.ISR, role.PartitionEpoch
		p.Replicas, p.AddingReplicas, p.RemovingReplicas = role.Replicas, role.Adding, role.Removing
		if role.Recovering {
			p.LeaderRecoveryState = 1
		}
		t := &req.TopicStates[len(req.TopicStates)-1]
		t.PartitionStates = append(t.PartitionStates, p)
		leads[role.Leader] = true
	}
	for _, b := range roster {
		if e, found := b.Endpoint(l.Settings.InterBrokerListener); found && leads[b.ID] {
			leader := kmsg.NewLeaderAndISRRequestLiveLeader()
			leader.BrokerID, leader.Host, leader.Port = b.ID, e.Host, e.Port
			req.LiveLeaders = append(req.LiveLeaders, leader)
		}
	}
	return req
}

func (l *link) assignRoles(ctx context.Context, m *mailbox, report *core.Report) {
	if len(m.roles) == 0 {
		return
	}
	req := l.leaderAndISR(m.roster, sortedValues(m.roles))
	resp, answered := l.send(ctx, req).(*kmsg.LeaderAndISRResponse)
	if !answered {
		return
	}
	names := make(map[topic.ID]string, len(req.TopicStates))
	for _, t := range req.TopicStates {
		names[t.TopicID] = t.Topic
	}
	refused := complaints{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			switch role, asked := m.roles[topic.Partition{Topic: names[t.TopicID], Index: p.Partition}]; {
			case !asked:
			case p.ErrorCode == 0 && role.Probe:
				report.Recovered = append(report.Recovered, role.View)
			case p.ErrorCode == 0, p.ErrorCode == kerr.StaleControllerEpoch.Code:
				// The latter is how Kafka says that it already has this role.
			default:
				refused[p.ErrorCode] = append(refused[p.ErrorCode], role.View)
			}
		}
	}
	report.Failed = refused[kerr.KafkaStorageError.Code]
	l.complain("a broker refused to lead or follow", refused)
}

func (l *link) stopReplica(stops []core.Stop) *kmsg.StopReplicaRequest {
	req := kmsg.NewPtrStopReplicaRequest()
	req.ControllerID, req.ControllerEpoch, req.BrokerEpoch = l.ControllerID, l.ControllerEpoch, l.brokerEpoch
	for i, stop := range stops {
		if i == 0 || stop.Topic != stops[i-1].Topic {
			t := kmsg.NewStopReplicaRequestTopic()
			t.Topic = stop.Topic
			req.Topics = append(req.Topics, t)
		}
		p := kmsg.NewStopReplicaRequestTopicPartitionState()
		if p.Partition, p.Delete, p.LeaderEpoch = stop.Index, stop.Delete, stop.LeaderEpoch; stop.Deleted {
			p.LeaderEpoch = duringDeletion
		}
		t := &req.Topics[len(req.Topics)-1]
		t.PartitionStates = append(t.PartitionStates, p)
	}
	return req
}

func (l *link) stopReplicas(ctx context.Context, stops map[topic.Partition]core.Stop, report *core.Report) {
	if len(stops) == 0 {
		return
	}
	ordered := sortedValues(stops)
	resp, answered := l.send(ctx, l.stopReplica(ordered)).(*kmsg.StopReplicaResponse)
	if !answered {
		return
	}
	codes := make(map[topic.Partition]int16, len(resp.Partitions))
	for _, p := range resp.Partitions {
		codes[topic.Partition{Topic: p.Topic, Index: p.Partition}] = p.ErrorCode
	}
	refused := complaints{}
	for _, stop := range ordered {
		switch code, listed := codes[stop.Partition]; {
		case !stop.Delete:
		case listed && code == 0:
			report.Deleted = append(report.Deleted, stop.View)
		case listed:
			refused[code] = append(refused[code], stop.View)
			fallthrough
		default:
			report.Undeleted = append(report.Undeleted, stop.View)
		}
	}
	l.complain("a broker failed to delete replicas", refused)
}

// complaints groups partitions by error code, for one log line each.
type complaints map[int16][]*core.View

func (l *link) complain(message string, refused complaints) {
	for code, views := range refused {
		l.log.Warn(message, "error", kerr.TypedErrorForCode(code).Message, "partitions", len(views), "first", views[0].Partition)
	}
}
