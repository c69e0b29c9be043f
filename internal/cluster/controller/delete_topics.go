package controller

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/controller/core"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// DeleteTopics responds when the topics have left the live brokers' metadata. A
// broker that is down deletes its replicas when it returns, and until then the names
// stay taken.
func (c *Controller) DeleteTopics(ctx context.Context, req *kmsg.DeleteTopicsRequest) *kmsg.DeleteTopicsResponse {
	targets := slices.Clone(req.Topics)
	for _, name := range req.TopicNames {
		targets = append(targets, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	r := c.newRequest(req.TimeoutMillis)
	results, err := r.queueDeletions(ctx, req.Version, targets)
	if err != nil {
		results = deletions{names: make([]string, len(targets)), errs: slices.Repeat([]error{err}, len(targets))}
	}
	r.awaitTopics(ctx, results.names, results.errs, func(s *core.State, name string) bool { return !s.Visible(name) }, "the topic was deleted")

	resp := req.ResponseKind().(*kmsg.DeleteTopicsResponse)
	for i, target := range targets {
		result := kmsg.NewDeleteTopicsResponseTopic()
		if result.Topic, result.TopicID = target.Topic, target.TopicID; results.names[i] != "" {
			result.Topic = &results.names[i]
		}
		result.ErrorCode, result.ErrorMessage = apierr.Code(results.errs[i]), apierr.Message(results.errs[i])
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}

// deletions has the name, if known, and the error of each entry of a request.
type deletions struct {
	names []string
	errs  []error
}

func (r *request) queueDeletions(ctx context.Context, version int16, targets []kmsg.DeleteTopicsRequestTopic) (deletions, error) {
	disabled := kerr.TopicDeletionDisabled
	if version < 3 {
		disabled = kerr.InvalidRequest
	}
	switch {
	case r.term == nil:
	case !r.settings().DeleteTopicEnable:
		return deletions{}, apierr.New(disabled, "delete.topic.enable is false on the controller")
	case slices.ContainsFunc(targets, func(t kmsg.DeleteTopicsRequestTopic) bool { return t.Topic != nil && !topic.ID(t.TopicID).IsZero() }):
		return deletions{}, apierr.New(kerr.InvalidRequest, "give a topic's name or its id, not both")
	}
	// A topic that this request is deleting must not be reported as unknown if it is
	// listed twice, or if the event runs again.
	queued := map[string]bool{}
	return runDecision(ctx, r, func(s *core.State) deletions {
		results := deletions{names: make([]string, len(targets)), errs: make([]error, len(targets))}
		for i, target := range targets {
			name, err := resolveTopicName(s, target)
			if err == nil {
				if err = s.DeleteTopic(name); queued[name] && errors.Is(err, kerr.UnknownTopicOrPartition) {
					err = nil
				}
			}
			results.names[i], results.errs[i], queued[name] = name, err, err == nil
		}
		return results
	})
}

func resolveTopicName(s *core.State, target kmsg.DeleteTopicsRequestTopic) (string, error) {
	if target.Topic != nil {
		return *target.Topic, nil
	}
	if name, found := s.TopicName(target.TopicID); found {
		return name, nil
	}
	return "", errNoTopicID(target.TopicID)
}

func errNoTopicID(id topic.ID) error {
	return apierr.New(kerr.UnknownTopicID, "no topic has the id %s", id)
}
