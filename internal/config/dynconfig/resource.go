package dynconfig

import (
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// resource is what a request names.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

// locate finds the settings of a topic, of this broker or, for a broker with
// no name, of the cluster.
func (s *Service) locate(r resource) (Entity, error) {
	switch {
	case r.kind == kmsg.ConfigResourceTypeTopic:
		if topic.ValidateName(r.name) != nil || !s.opts.TopicExists(r.name) {
			return Entity{}, apierr.New(kerr.UnknownTopicOrPartition, "topic %q does not exist", r.name)
		}
		return Entity{Scope: config.ScopeTopic, Topic: r.name}, nil
	case r.kind != kmsg.ConfigResourceTypeBroker:
		return Entity{}, apierr.New(kerr.InvalidRequest, "this request cannot reach the settings of resource type %d (%s)", r.kind, r.kind)
	case r.name == "":
		return Entity{Scope: config.ScopeCluster}, nil
	default:
		return Entity{Scope: config.ScopeBroker}, s.checkBrokerName(r.name)
	}
}

func (s *Service) checkBrokerName(name string) error {
	id, err := strconv.ParseInt(name, 10, 32)
	if err != nil {
		return apierr.New(kerr.InvalidRequest, "%q is not a broker id", name)
	}
	if int32(id) != s.opts.BrokerID {
		return apierr.New(kerr.InvalidRequest, "this is broker %d; ask broker %d for its own settings", s.opts.BrokerID, id)
	}
	return nil
}
