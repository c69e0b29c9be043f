package server

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// autoCreateWait is how long a client waits for a topic that it caused to be
// created. Creation takes milliseconds, and a client that is told to retry
// backs off for far longer.
const autoCreateWait = 2 * time.Second

// autoCreate asks the controller for topics with default settings, and waits
// for them to appear. It says why those that are still missing are.
func (s *Server) autoCreate(ctx context.Context, names []string) map[string]error {
	ctx, cancel := context.WithTimeout(ctx, autoCreateWait)
	defer cancel()

	req := kmsg.NewPtrCreateTopicsRequest()
	req.Version = s.settings.Broker().InterBrokerProtocol.RequestVersion(kmsg.CreateTopics)
	req.TimeoutMillis = int32(autoCreateWait.Milliseconds())
	req.UnknownTags.Set(autoCreateTag, nil)
	refusals := make(map[string]error, len(names))
	for _, name := range names {
		req.Topics = append(req.Topics, s.defaultTopic(name))
		refusals[name] = apierr.New(kerr.LeaderNotAvailable, "topic %s is being created", name)
	}
	resp, err := s.caller.Controller(ctx, req)
	if err != nil {
		return refusals
	}

	var coming []string
	for _, t := range resp.(*kmsg.CreateTopicsResponse).Topics {
		switch t.ErrorCode {
		case 0, kerr.TopicAlreadyExists.Code, kerr.RequestTimedOut.Code:
			coming = append(coming, t.Topic)
		default:
			code := kerr.TypedErrorForCode(t.ErrorCode)
			refusals[t.Topic] = apierr.New(code, "cannot create topic %s: %s", t.Topic, *cmp.Or(t.ErrorMessage, &code.Description))
			s.autoCreateWarning.Do(func() { s.log.Warn("a topic that a client needs cannot be created", "error", refusals[t.Topic]) })
		}
	}
	// On a timeout, the refusals stand.
	_ = s.metadata.Await(ctx, func(snapshot *metadata.Snapshot) bool {
		coming = slices.DeleteFunc(coming, func(name string) bool {
			_, exists := snapshot.Topic(name)
			return exists
		})
		return len(coming) == 0
	})
	return refusals
}

func (s *Server) defaultTopic(name string) kmsg.CreateTopicsRequestTopic {
	switch name {
	case topic.ConsumerOffsets:
		return s.groups.TopicRequest()
	case topic.TransactionState:
		return s.transactions.TopicRequest()
	}
	t := kmsg.NewCreateTopicsRequestTopic()
	t.Topic, t.NumPartitions, t.ReplicationFactor = name, s.settings.Broker().NumPartitions, s.settings.Broker().DefaultReplicationFactor
	return t
}
