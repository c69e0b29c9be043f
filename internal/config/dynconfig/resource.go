package dynconfig

import (
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// resource is what a request names.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

// target is the node of settings that a resource stands for.
type target struct {
	scope config.Scope
	path  string
	topic string // for config.ScopeTopic
}

// locate finds the settings of a topic, of this broker or, for a broker with
// no name, of the cluster.
func (s *Service) locate(r resource) (target, error) {
	switch {
	case r.kind == kmsg.ConfigResourceTypeTopic:
		if topic.ValidateName(r.name) != nil || !s.opts.TopicExists(r.name) {
			return target{}, unknownTopic(r.name)
		}
		return target{scope: config.ScopeTopic, path: znode.TopicConfigPath(r.name), topic: r.name}, nil
	case r.kind != kmsg.ConfigResourceTypeBroker:
		return target{}, apierr.New(kerr.InvalidRequest, "this request cannot reach the settings of resource type %d (%s)", r.kind, r.kind)
	case r.name == "":
		return target{scope: config.ScopeCluster, path: znode.DefaultBrokerConfigPath}, nil
	default:
		return target{scope: config.ScopeBroker, path: znode.BrokerConfigPath(s.opts.BrokerID)}, s.checkBrokerName(r.name)
	}
}

func unknownTopic(name string) error {
	return apierr.New(kerr.UnknownTopicOrPartition, "topic %q does not exist", name)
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
