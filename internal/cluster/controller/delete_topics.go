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

// DeleteTopics answers when the live brokers have dropped the topics. A broker
// that is down drops them when it returns, and until then their names stay taken.
func (c *Controller) DeleteTopics(ctx context.Context, req *kmsg.DeleteTopicsRequest) *kmsg.DeleteTopicsResponse {
	targets := slices.Clone(req.Topics)
	for _, name := range req.TopicNames {
		target := kmsg.NewDeleteTopicsRequestTopic()
		target.Topic = &name
		targets = append(targets, target)
	}
	r := c.newRequest(req.TimeoutMillis)
	outcome, err := r.markForDeletion(ctx, req.Version, targets)
	if err != nil {
		outcome = deletions{names: make([]string, len(targets)), errs: repeat(err, len(targets))}
	}
	r.awaitAccepted(ctx, outcome.names, outcome.errs, func(s *core.State, name string) bool { return !s.Visible(name) }, "the topic was deleted")

	resp := req.ResponseKind().(*kmsg.DeleteTopicsResponse)
	for i, target := range targets {
		result := kmsg.NewDeleteTopicsResponseTopic()
		if result.Topic, result.TopicID = target.Topic, target.TopicID; outcome.names[i] != "" {
			result.Topic = &outcome.names[i]
		}
		result.ErrorCode, result.ErrorMessage = apierr.Code(outcome.errs[i]), apierr.Message(outcome.errs[i])
		resp.Topics = append(resp.Topics, result)
	}
	return resp
}

// deletions has the name, if known, and the outcome of each entry of a request.
type deletions struct {
	names []string
	errs  []error
}

func (r *request) markForDeletion(ctx context.Context, version int16, targets []kmsg.DeleteTopicsRequestTopic) (deletions, error) {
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
	// A topic that this request has marked is not unknown to it when it is
	// named again, or when the decision is repeated.
	marked := map[string]bool{}
	return runDecision(ctx, r, func(s *core.State) deletions {
		outcome := deletions{names: make([]string, len(targets)), errs: make([]error, len(targets))}
		for i, target := range targets {
			name, err := resolveTopicName(s, target)
			if err == nil {
				if err = s.DeleteTopic(name); marked[name] && errors.Is(err, kerr.UnknownTopicOrPartition) {
					err = nil
				}
			}
			outcome.names[i], outcome.errs[i], marked[name] = name, err, err == nil
		}
		return outcome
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
