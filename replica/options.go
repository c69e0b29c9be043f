package replica

import (
	"context"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/protocol"
)

// Options are what New needs. Every field is required.
type Options struct {
	BrokerID int32
	// Store must be loaded, and must outlive the Manager.
	Store   *logstore.Store
	Cluster Cluster
	Logger  *slog.Logger

	// Settings and PartitionSettings are asked again at each Reconfigure.
	Settings          func() Settings
	PartitionSettings func(logstore.TopicPartition) PartitionSettings

	// OnElected and OnResigned report, in order, each leader epoch under which
	// this broker leads a partition, and the end of its leadership.
	// OnDirFailed reports that a disk took its replicas offline.
	// None of them may block.
	OnElected   func(partition logstore.TopicPartition, leaderEpoch int32)
	OnResigned  func(partition logstore.TopicPartition)
	OnDirFailed func()
}

// Cluster is the rest of the cluster, as this broker knows it.
type Cluster interface {
	// BrokerEpoch identifies this broker's current registration.
	BrokerEpoch() int64
	// Broker reports whether a broker is alive, and its rack if it has one.
	Broker(id int32) (rack string, alive bool)
	// TopicName and HasPartition also know topics with no replica here.
	TopicName(id logstore.TopicID) (string, bool)
	HasPartition(partition logstore.TopicPartition) bool
	// RequestVersion is the version of an API that brokers send each other.
	RequestVersion(key kmsg.Key) int16
	// Dial connects to a broker's inter-broker listener.
	Dial(ctx context.Context, id int32) (*protocol.Conn, error)
	// AlterPartition sends req to whichever broker is controller.
	AlterPartition(ctx context.Context, req *kmsg.AlterPartitionRequest) (*kmsg.AlterPartitionResponse, error)
}

// Settings apply to the whole broker. Each comment names Kafka's setting.
type Settings struct {
	MaxLag time.Duration // replica.lag.time.max.ms

	Fetchers                int           // num.replica.fetchers
	FetcherWait             time.Duration // replica.fetch.wait.max.ms
	FetcherBackoff          time.Duration // replica.fetch.backoff.ms
	FetcherTimeout          time.Duration // replica.socket.timeout.ms
	FetcherMinBytes         int32         // replica.fetch.min.bytes
	FetcherPartitionBytes   int32         // replica.fetch.max.bytes
	FetcherResponseBytes    int32         // replica.fetch.response.max.bytes
	LeaderBytesPerSecond    int64         // leader.replication.throttled.rate
	FollowerBytesPerSecond  int64         // follower.replication.throttled.rate
	MaxFetchBytes           int           // fetch.max.bytes
	MaxFetchSessions        int           // max.incremental.fetch.session.cache.slots
	MaxFetchSessionBytes    int64         // of memory for all sessions together, or 0 for no limit
	ConsumersFetchFromRacks bool          // replica.selector.class is the rack-aware selector
}

// PartitionSettings apply to one local replica.
type PartitionSettings struct {
	MinISR            int  // min.insync.replicas
	LeaderThrottled   bool // listed in leader.replication.throttled.replicas
	FollowerThrottled bool // listed in follower.replication.throttled.replicas
	DownConvert       bool // message.downconversion.enable
	Zstd              bool // compression.type is zstd
}
