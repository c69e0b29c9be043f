package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// applier implements api.Applier.
type applier struct{ *Server }

// HandleControllerRequest serves the three requests that come from the controller.
// An error closes the connection, and the controller sends the request again.
func (s applier) HandleControllerRequest(ctx context.Context, clientID string, connection uint64, request kmsg.Request) (kmsg.Response, error) {
	if _, err := s.member.AwaitEpoch(ctx); err != nil {
		return nil, err
	}
	defer s.welcome.heard(request.Key() == kmsg.LeaderAndISR.Int16())
	// A log must never run on settings that its topic overrides, not even for
	// the moment that a watch takes.
	if req, ok := request.(*kmsg.LeaderAndISRRequest); ok {
		if fresh := s.topicsNewHere(req); len(fresh) > 0 {
			if err := s.configs.Refresh(ctx, fresh); err != nil {
				return nil, fmt.Errorf("reading the settings of new topics: %w", err)
			}
		}
	}

	line := &s.controllerLine
	line.mu.Lock()
	defer line.mu.Unlock()
	if clientID == line.clientID && connection < line.connection {
		return nil, errors.New("the controller has opened a newer connection")
	}
	resp, refusal := s.applyControl(request)
	// A deposed controller must not make the line forget the present one.
	if refusal == 0 {
		line.clientID, line.connection = clientID, connection
	}
	return resp, nil
}

// applyControl also returns the error code of the request as a whole.
func (s *Server) applyControl(request kmsg.Request) (kmsg.Response, int16) {
	switch req := request.(type) {
	case *kmsg.LeaderAndISRRequest:
		resp := s.replicas.LeaderAndISR(req)
		return resp, resp.ErrorCode
	case *kmsg.StopReplicaRequest:
		resp := s.replicas.StopReplica(req)
		return resp, resp.ErrorCode
	default:
		resp := s.updateMetadata(request.(*kmsg.UpdateMetadataRequest))
		return resp, resp.ErrorCode
	}
}

// controllerLine is the connection on which the controller last spoke. One that
// times out sends its request again on a new connection, and goes on. The first
// copy may still arrive, under the same epochs, and would undo what came since.
type controllerLine struct {
	mu         sync.Mutex
	clientID   string
	connection uint64
}

func (s *Server) topicsNewHere(req *kmsg.LeaderAndISRRequest) []string {
	var names []string
	note := func(name string, index int32) {
		if _, exists := s.store.Log(topic.Partition{Topic: name, Index: index}); !exists && topic.ValidateName(name) == nil {
			names = append(names, name)
		}
	}
	for _, p := range req.PartitionStates {
		note(p.Topic, p.Partition)
	}
	for _, t := range req.TopicStates {
		for _, p := range t.PartitionStates {
			note(t.Topic, p.Partition)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s *Server) updateMetadata(req *kmsg.UpdateMetadataRequest) *kmsg.UpdateMetadataResponse {
	resp := kmsg.NewPtrUpdateMetadataResponse()
	resp.ErrorCode = apierr.Code(s.replicas.Obey(req.ControllerEpoch, req.BrokerEpoch, func() {
		before := s.metadata.Snapshot()
		s.missed.note(controllerLink{req.ControllerEpoch, req.BrokerEpoch}, before)
		if deleted := s.metadata.Apply(req); len(deleted) > 0 {
			s.groups.PartitionsDeleted(deleted)
		}
		for _, broker := range before.Brokers() {
			if _, alive := s.metadata.Snapshot().Broker(broker.ID); !alive {
				s.replicas.BrokerLost()
			}
		}
	}))
	return resp
}
