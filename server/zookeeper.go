package server

import (
	"context"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/observe/metrics"
	"github.com/klamm-mq/klamm/internal/observe/status"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// maxPendingDeletions bounds the reads from ZooKeeper for one request.
const maxPendingDeletions = 500

// pingZooKeeper makes one cheap read.
func pingZooKeeper(ctx context.Context, session znode.Session) error {
	_, err := session.Children(ctx, znode.BrokerIDsPath)
	return err
}

func (s *Server) zooKeeperMetrics(ctx context.Context) *metrics.ZooKeeper {
	if s.Embedded() {
		return nil
	}
	began := time.Now()
	err := pingZooKeeper(ctx, s.member.Session())
	return &metrics.ZooKeeper{Connected: err == nil, ReadTime: time.Since(began), Expiries: s.sessionExpiries.Load()}
}

// countSessionExpiry runs once in each ZooKeeper session.
func (s *Server) countSessionExpiry(ctx context.Context, session znode.Session) {
	<-ctx.Done()
	select {
	case <-session.Done():
		s.sessionExpiries.Add(1)
	default:
	}
}

// pendingDeletions reads znodes, so it works under Kafka's controller too.
func pendingDeletions(ctx context.Context, session znode.Session) (deletions []status.Deletion, err error) {
	names, err := session.Children(ctx, znode.DeleteTopicsPath)
	if err != nil {
		return nil, err
	}
	names = names[:min(len(names), maxPendingDeletions)]
	var paths []string
	for _, name := range names {
		paths = append(paths, znode.DeleteTopicPath(name), znode.TopicPath(name))
	}
	nodes, err := znode.GetAll(ctx, session, paths)
	if err != nil {
		return nil, err
	}
	for i, name := range names {
		mark, node := nodes[2*i], nodes[2*i+1]
		if !mark.Exists || !node.Exists {
			continue
		}
		deletion := status.Deletion{Topic: name, Since: time.UnixMilli(mark.Stat.CreatedMillis)}
		t, _ := znode.DecodeTopic(node.Data) // If it cannot be read, the controller has logged that.
		for _, p := range t.Partitions {
			deletion.Brokers, deletion.Reassigning = append(deletion.Brokers, p.Replicas...), deletion.Reassigning || p.IsBeingReassigned()
		}
		slices.Sort(deletion.Brokers)
		deletion.Brokers = slices.Compact(deletion.Brokers)
		deletions = append(deletions, deletion)
	}
	return deletions, nil
}
