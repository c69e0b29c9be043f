package clientcmd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/sys/spelling"
)

// ErrNoTopic means that a topic does not exist and is not auto-created.
var ErrNoTopic = errors.New("create it with 'klamm topics --create'")

// AwaitTopic waits for a topic to exist, and warns if it did not at first.
func (s *Session) AwaitTopic(ctx context.Context, name string, create bool, timeout time.Duration) error {
	req, wanted := kmsg.NewPtrMetadataRequest(), kmsg.NewMetadataRequestTopic()
	wanted.Topic = &name
	req.Topics = append(req.Topics, wanted)
	fetch := func() error {
		resp, err := req.RequestWith(ctx, s)
		if err != nil || len(resp.Topics) == 0 {
			return err
		}
		return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	}
	err := fetch()
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		cluster, listErr := s.Cluster(ctx)
		if listErr != nil {
			return listErr
		}
		s.Warn("topic %q does not exist yet%s", name, spelling.Suggest(name, cluster.TopicNames()))
		req.AllowAutoTopicCreation = create
		start := time.Now()
		Await(ctx, timeout, func(context.Context) bool {
			err = fetch()
			// A broker that is auto-creating the topic returns LEADER_NOT_AVAILABLE at
			// once.
			return !kerr.IsRetriable(err) || errors.Is(err, kerr.UnknownTopicOrPartition) && time.Since(start) > PropagationTimeout
		})
	}
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return fmt.Errorf("topic %s is not created automatically; %w", name, ErrNoTopic)
	case err != nil:
		return fmt.Errorf("cannot use topic %s: %w", name, err)
	}
	return nil
}
