package replica

import (
	"context"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica/internal/fetcher"
)

// Options are the dependencies of a Manager. Only MaxFetchSessionBytes is optional.
type Options struct {
	BrokerID int32
	// Store must be loaded, and must outlive the Manager.
	Store   *logstore.Store
	Cluster Cluster
	Logger  *slog.Logger

	// Settings may change while the Manager runs. Reconfigure then applies them.
	Settings config.View
	// MaxFetchSessionBytes bounds the memory of all fetch sessions, unless it is 0.
	MaxFetchSessionBytes int64

	// OnElected and OnResigned report, in order, each leader epoch in which this
	// broker leads a partition, and the end of its leadership. OnDirFailed reports
	// that a log directory has failed and its replicas are offline. None may block.
	OnElected   func(partition logstore.TopicPartition, leaderEpoch int32)
	OnResigned  func(partition logstore.TopicPartition)
	OnDirFailed func()
}

// Cluster is the rest of the cluster, as this broker knows it.
type Cluster interface {
	fetcher.Cluster
	// Broker reports whether a broker is alive, and its rack if it has one.
	Broker(id int32) (rack string, alive bool)
	// TopicName and HasPartition also know topics with no replica here.
	TopicName(id logstore.TopicID) (string, bool)
	HasPartition(partition logstore.TopicPartition) bool
	// AlterPartition sends req to whichever broker is controller.
	AlterPartition(ctx context.Context, req *kmsg.AlterPartitionRequest) (*kmsg.AlterPartitionResponse, error)
}
