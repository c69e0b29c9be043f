// Package replicalog is the coordinator.Log of a running broker: the partitions
// that its replica manager leads. It has no state and takes no locks of its own.
package replicalog

import (
	"context"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica"
)

type log struct{ replicas *replica.Manager }

// New returns the log through which coordinators use replicas.
func New(replicas *replica.Manager) coordinator.Log { return log{replicas} }

func (l log) Bounds(tp topic.Partition) (coordinator.Bounds, error) {
	local, returned, err := l.replicas.LeaderSince(tp)
	if err != nil {
		return coordinator.Bounds{}, err
	}
	offsets := local.Offsets()
	return coordinator.Bounds{Start: offsets.Start, HighWatermark: offsets.HighWatermark, End: offsets.End, Returned: returned}, nil
}

func (l log) Read(dst []byte, tp topic.Partition, offset int64, maxBytes int) ([]byte, error) {
	local, err := l.replicas.LeaderLog(tp)
	if err != nil {
		return dst, err
	}
	slice, err := local.Read(logstore.ReadOptions{Offset: offset, MaxBytes: maxBytes, AtLeastOne: true, Isolation: logstore.ToHighWatermark, Recheck: true})
	if err != nil {
		return dst, err
	}
	defer slice.Release()
	return slice.AppendTo(dst)
}

func (l log) Append(tp topic.Partition, leaderEpoch int32, batch []byte, flush coordinator.Flush) (coordinator.Appended, error) {
	write, err := l.replicas.Append(tp, batch, replica.AppendOptions{
		AcksAll:     true,
		SkipFlush:   flush == coordinator.SkipFlush,
		LeaderEpoch: &leaderEpoch,
		Origin:      logstore.FromCoordinator,
	})
	if err != nil {
		return coordinator.Appended{}, err
	}
	appended := coordinator.Appended{Base: write.BaseOffset, End: write.LastOffset + 1}
	if progress, err := write.Poll(); progress != nil || err != nil {
		appended.Wait = write.Wait
	}
	return appended, nil
}

func (l log) AwaitCommitted(ctx context.Context, tp topic.Partition, leaderEpoch int32, end int64) error {
	return l.replicas.AwaitCommitted(ctx, tp, leaderEpoch, end)
}
