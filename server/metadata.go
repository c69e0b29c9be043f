package server

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

const metadataWithTopicIDs = 12

func (s *Server) describeMetadata(call call, req *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	resp := kmsg.NewPtrMetadataResponse()
	if req.Topics == nil {
		snapshot := s.metadata.Snapshot()
		for _, t := range snapshot.Topics() {
			resp.Topics = append(resp.Topics, snapshot.DescribeTopic(t, call.conn.Listener, req.Version))
		}
	} else {
		resp.Topics = s.describeTopics(call, req)
	}
	if req.IncludeTopicAuthorizedOperations {
		for i, t := range resp.Topics {
			if t.Topic != nil {
				resp.Topics[i].AuthorizedOperations = int32(s.access(call).operations(aTopic(*t.Topic)))
			}
		}
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = s.access(call).clusterOperations()
	}
	// After the topics, so that every leader they name is listed.
	for _, n := range s.nodes(call.conn.Listener) {
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: n.id, Host: n.host, Port: n.port, Rack: n.rack})
	}
	resp.ClusterID, resp.ControllerID = &s.clusterID, s.metadata.Snapshot().ControllerID()
	return resp
}

func namesTopicByID(t kmsg.MetadataRequestTopic) bool {
	return t.Topic == nil || !topic.ID(t.TopicID).IsZero()
}

// describeTopics answers a request that lists topics, by name or by id.
func (s *Server) describeTopics(call call, req *kmsg.MetadataRequest) []kmsg.MetadataResponseTopic {
	if slices.ContainsFunc(req.Topics, namesTopicByID) {
		return s.describeTopicsByID(call, req)
	}

	var names, missing []string
	seen, snapshot := make(map[string]bool, len(req.Topics)), s.metadata.Snapshot()
	for _, t := range req.Topics {
		if name := *t.Topic; !seen[name] {
			seen[name], names = true, append(names, name)
			if _, exists := snapshot.Topic(name); !exists && topic.ValidateName(name) == nil {
				missing = append(missing, name)
			}
		}
	}
	var refusals map[string]error
	if !req.AllowAutoTopicCreation || !s.settings.Broker().AutoCreateTopics {
		missing = nil
	} else if permits := call.verdict.permits; permits != nil {
		missing = slices.DeleteFunc(missing, func(name string) bool { return !permits(name) })
	}
	if len(missing) > 0 {
		refusals = s.autoCreate(call.ctx, missing)
		snapshot = s.metadata.Snapshot()
	}

	answers := make([]kmsg.MetadataResponseTopic, 0, len(names))
	for _, name := range names {
		if t, exists := snapshot.Topic(name); exists {
			answers = append(answers, snapshot.DescribeTopic(t, call.conn.Listener, req.Version))
			continue
		}
		answer := kmsg.NewMetadataResponseTopic()
		answer.Topic, answer.IsInternal, answer.ErrorCode = &name, topic.IsInternal(name), kerr.UnknownTopicOrPartition.Code
		if topic.ValidateName(name) != nil {
			answer.ErrorCode = kerr.InvalidTopicException.Code
		} else if refusal := refusals[name]; refusal != nil {
			answer.ErrorCode = apierr.Code(refusal)
		}
		answers = append(answers, answer)
	}
	return answers
}

// describeTopicsByID, like Kafka, passes over names that come along with ids.
func (s *Server) describeTopicsByID(call call, req *kmsg.MetadataRequest) []kmsg.MetadataResponseTopic {
	var answers []kmsg.MetadataResponseTopic
	seen, snapshot := map[topic.ID]bool{{}: true}, s.metadata.Snapshot()
	for _, asked := range req.Topics {
		answer := kmsg.NewMetadataResponseTopic()
		answer.TopicID, answer.ErrorCode = asked.TopicID, kerr.UnknownTopicID.Code
		switch t, exists := snapshot.TopicByID(asked.TopicID); {
		case req.Version < metadataWithTopicIDs:
			answer.Topic, answer.ErrorCode = cmp.Or(asked.Topic, new("")), kerr.InvalidRequest.Code
		case seen[asked.TopicID]:
			continue
		case exists:
			answer = snapshot.DescribeTopic(t, call.conn.Listener, req.Version)
		}
		seen[asked.TopicID], answers = true, append(answers, answer)
	}
	return answers
}
