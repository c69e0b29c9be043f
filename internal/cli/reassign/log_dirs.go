package reassign

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// moveDirs starts moves between directories. A broker refuses one until the
// controller has told it of the replica, so that is tried again until --timeout.
func (t *tool) moveDirs(ctx context.Context, s *clientcmd.Session, pending []dirMove) error {
	var errs []error
	clientcmd.Await(ctx, time.Duration(t.timeoutMillis)*time.Millisecond, func(context.Context) bool {
		var later []dirMove
		for _, move := range pending {
			switch err := moveDir(ctx, s, move); {
			case err == nil:
				s.Printf("Successfully started moving log directory to %s for replica %s with broker %d \n", move.dir, move.Partition, move.broker)
			case errors.Is(err, kerr.ReplicaNotAvailable):
				later = append(later, move)
			default:
				errs = append(errs, fmt.Errorf("cannot move %s to %s on broker %d: %w", move.Partition, move.dir, move.broker, err))
			}
		}
		pending = later
		return len(pending) == 0
	})
	for _, move := range pending {
		errs = append(errs, fmt.Errorf("broker %d does not hold %s yet; repeat the command with --additional and a longer --timeout", move.broker, move.Partition))
	}
	return errors.Join(errs...)
}

func moveDir(ctx context.Context, s *clientcmd.Session, move dirMove) error {
	req := kadm.AlterReplicaLogDirsReq{move.dir: clientcmd.TopicsSet([]topic.Partition{move.Partition})}
	results, err := s.Admin.AlterBrokerReplicaLogDirs(ctx, move.broker, req)
	if err != nil {
		return err
	}
	return results[move.Topic][move.Index].Err
}

// A location is where a broker keeps a replica, and its future replica. A directory is
// empty if there is no such replica.
type location struct {
	dir, futureDir   string
	size, futureSize int64
}

func (cs *clusterState) locate(broker int32, tp topic.Partition) location {
	var at location
	for _, dir := range cs.dirs[broker] {
		switch stored, ok := dir.Topics.Lookup(tp.Topic, tp.Index); {
		case ok && stored.IsFuture:
			at.futureDir, at.futureSize = dir.Dir, stored.Size
		case ok:
			at.dir, at.size = dir.Dir, stored.Size
		}
	}
	return at
}

// readDirs reads the log directories of the brokers, and skips those that are down.
func (cs *clusterState) readDirs(ctx context.Context, s *clientcmd.Session, brokers ...int32) (err error) {
	for _, id := range brokers {
		if _, known := cs.dirs[id]; known || cs.cluster.CheckBrokers(id) != nil {
			continue
		}
		if cs.dirs[id], err = s.LogDirs(ctx, id); err != nil {
			return err
		}
	}
	return nil
}
