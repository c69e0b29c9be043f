package zksource

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/cluster/applier"
	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// watchDeletions has the topics checked whenever a deletion begins or ends. The controller
// waits only for the brokers with a replica, so its announcement may reach the others after
// the name is in use again. They would take a new topic's offsets for the old one's.
func (s *Source) watchDeletions(ctx context.Context, session znode.Session) error {
	return session.Watch(ctx, znode.DeleteTopicsPath, znode.WatchChildren, func() {
		s.unverified.Store(s.opts.Cache.Snapshot())
		s.epochsChanged.Send()
	})
}

// removeMissingTopics finds the topics that were deleted while no controller could
// reach this broker. A controller announces a deletion only while it is under way,
// so the announcement is lost if either epoch changes.
func (s *Source) removeMissingTopics(ctx context.Context, session znode.Session) (err error) {
	snapshot := s.unverified.Swap(nil)
	if snapshot == nil || len(snapshot.Topics()) == 0 {
		return nil
	}
	defer func() {
		if err != nil {
			s.unverified.CompareAndSwap(nil, snapshot)
		}
	}()
	if err := session.Sync(ctx); err != nil {
		return err
	}
	existing, err := session.Children(ctx, znode.TopicsPath)
	if err != nil {
		return fmt.Errorf("the list of topics: %w", err)
	}
	s.opts.Applier.Apply(applier.Change{MissingTopics: slices.DeleteFunc(slices.Clone(snapshot.Topics()), func(t *metadata.Topic) bool {
		_, exists := slices.BinarySearch(existing, t.Name)
		return exists
	})})
	return nil
}

// maxPendingDeletions bounds the reads for one request.
const maxPendingDeletions = 500

// PendingDeletions returns the first topics that are marked for deletion. It
// reads ZooKeeper, so it works under Kafka's controller too.
func (s *Source) PendingDeletions(ctx context.Context) (deletions []metadata.PendingDeletion, err error) {
	session := s.opts.Member.Session()
	names, err := session.Children(ctx, znode.DeleteTopicsPath)
	if err != nil {
		return nil, err
	}
	names = names[:min(len(names), maxPendingDeletions)]
	nodes, err := znode.GetAll(ctx, session, append(pathsOf(names, znode.DeleteTopicPath), pathsOf(names, znode.TopicPath)...))
	if err != nil {
		return nil, err
	}
	for i, name := range names {
		mark, node := nodes[i], nodes[len(names)+i]
		if !mark.Exists || !node.Exists {
			continue
		}
		deletion := metadata.PendingDeletion{Topic: name, Since: time.UnixMilli(mark.Stat.CreatedMillis)}
		t, _ := znode.DecodeTopic(node.Data) // If it cannot be read, the controller has said so.
		for _, p := range t.Partitions {
			deletion.Brokers, deletion.Reassigning = append(deletion.Brokers, p.Replicas...), deletion.Reassigning || p.IsBeingReassigned()
		}
		slices.Sort(deletion.Brokers)
		deletion.Brokers = slices.Compact(deletion.Brokers)
		deletions = append(deletions, deletion)
	}
	return deletions, nil
}
