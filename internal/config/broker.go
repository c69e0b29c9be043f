package config

import (
	"log/slog"
	"math"
	"time"

	"github.com/klamm-mq/klamm/internal/kafka/ibp"
)

// Forever is the duration of a setting too large for time.Duration, such as
// Kafka's "never" of 2^63-1 ms. Compare with it; adding to it overflows.
const Forever time.Duration = math.MaxInt64

// Unlimited is the value of a 64-bit count or rate that sets no limit.
const Unlimited int64 = math.MaxInt64

// Broker holds the effective value of every broker setting that is
// implemented. It is immutable, slices and maps included. Settings that are
// only defaults for topics, such as log.segment.bytes, appear in Topic.
//
// A field's tag names the setting that fills it.
type Broker struct {
	// ID is broker.id or node.id. With -1, the id in meta.properties is used, or one is generated.
	ID            int32  `setting:"broker.id"`
	GenerateID    bool   `setting:"broker.id.generation.enable"`
	MaxReservedID int32  `setting:"reserved.broker.max.id"`
	Rack          string `setting:"broker.rack"`

	// Listeners are the addresses to bind.
	Listeners []Listener
	// AdvertisedListeners are the addresses to publish; see Advertise.
	AdvertisedListeners []Listener
	InterBrokerListener string
	// ControlPlaneListener is empty if the controller shares the
	// inter-broker listener.
	ControlPlaneListener string
	InterBrokerProtocol  ibp.Version

	SocketRequestMaxBytes int `setting:"socket.request.max.bytes"`
	// The socket buffer sizes are 0 unless set, which lets the kernel size them.
	SocketSendBufferBytes    int `setting:"socket.send.buffer.bytes"`
	SocketReceiveBufferBytes int `setting:"socket.receive.buffer.bytes"`
	// QueuedMaxRequestBytes is 0 or less if no limit is set.
	QueuedMaxRequestBytes int64 `setting:"queued.max.request.bytes"`
	// ConnectionsMaxIdle is negative if idle connections stay open.
	ConnectionsMaxIdle  time.Duration `setting:"connections.max.idle.ms"`
	MaxConnections      int           `setting:"max.connections"`
	MaxConnectionsPerIP int           `setting:"max.connections.per.ip"`
	// MaxConnectionsByListener has the listeners with a limit of their own.
	MaxConnectionsByListener map[string]int
	MaxConnectionRate        int `setting:"max.connection.creation.rate"`
	// MaxConnectionRateByListener has the listeners with a rate of their own.
	MaxConnectionRateByListener map[string]int
	// MaxConnectionsPerIPOverrides is keyed by host name or IP address.
	MaxConnectionsPerIPOverrides map[string]int
	RequestTimeout               time.Duration `setting:"request.timeout.ms"`
	ConnectionSetupTimeout       time.Duration `setting:"socket.connection.setup.timeout.ms"`
	ProducePipelineDepth         int           `setting:"klamm.produce.pipeline.depth"`
	LogLevel                     slog.Level
	LogAsJSON                    bool
	StateChangeLog               string `setting:"klamm.state.change.log"`
	// HTTPListener is the host:port of the metrics and the console, or empty
	// for none. HTTPListenerIsDefault says that the operator did not choose it.
	HTTPListener          string `setting:"klamm.http.listener"`
	HTTPListenerIsDefault bool
	HTTPLoginListener     string `setting:"klamm.http.login.listener"`
	HTTPRecords           string `setting:"klamm.http.records"`
	HTTPHosts             []string
	// MetricsListener is a host:port that serves nothing but the metrics, or empty.
	MetricsListener        string `setting:"klamm.metrics.listener"`
	MetricsLowercaseLabels bool   `setting:"klamm.metrics.lowercase.labels"`
	MetricsMaxPartitions   int    `setting:"klamm.metrics.max.partitions"`

	Security                  Security
	AuthenticationTimeout     time.Duration `setting:"klamm.authentication.timeout.ms"`
	FailedAuthenticationDelay time.Duration `setting:"connection.failed.authentication.delay.ms"`
	// JAASFile is empty to use the file that KAFKA_OPTS names.
	JAASFile        string `setting:"klamm.jaas.file"`
	ZooKeeperSetACL bool   `setting:"zookeeper.set.acl"`

	TokenExpiry              time.Duration `setting:"delegation.token.expiry.time.ms"`
	TokenMaxLifetime         time.Duration `setting:"delegation.token.max.lifetime.ms"`
	TokenExpiryCheckInterval time.Duration `setting:"delegation.token.expiry.check.interval.ms"`

	// AuthorizerEnabled means that ACLs are enforced.
	AuthorizerEnabled bool
	SuperUsers        []string
	AllowIfNoACL      bool          `setting:"allow.everyone.if.no.acl.found"`
	QuotaWindow       time.Duration `setting:"quota.window.size.seconds"`
	QuotaWindows      int           `setting:"quota.window.num"`
	// The controller's quota windows are those of controller_mutation_rate.
	ControllerQuotaWindow  time.Duration `setting:"controller.quota.window.size.seconds"`
	ControllerQuotaWindows int           `setting:"controller.quota.window.num"`
	// MemoryLimitBytes is 0 to take the limit from the cgroup or GOMEMLIMIT.
	MemoryLimitBytes int64 `setting:"klamm.memory.limit.bytes"`

	// KRaft means process.roles=broker. Migrating means ZooKeeper mode, on the way to that.
	KRaft, Migrating bool
	Quorum           Quorum

	// ZooKeeperConnect includes the chroot. It is empty for an embedded broker, and under KRaft.
	ZooKeeperConnect        string        `setting:"zookeeper.connect"`
	ZooKeeperSessionTimeout time.Duration `setting:"zookeeper.session.timeout.ms"`
	// ZooKeeperConnectionTimeout is the session timeout unless set.
	ZooKeeperConnectionTimeout time.Duration `setting:"zookeeper.connection.timeout.ms"`

	AutoCreateTopics         bool  `setting:"auto.create.topics.enable"`
	NumPartitions            int32 `setting:"num.partitions"`
	DefaultReplicationFactor int16 `setting:"default.replication.factor"`
	DeleteTopicEnable        bool  `setting:"delete.topic.enable"`

	AutoLeaderRebalance            bool          `setting:"auto.leader.rebalance.enable"`
	LeaderImbalanceCheckInterval   time.Duration `setting:"leader.imbalance.check.interval.seconds"`
	LeaderImbalancePercentage      int           `setting:"leader.imbalance.per.broker.percentage"`
	ControlledShutdown             bool          `setting:"controlled.shutdown.enable"`
	ControlledShutdownMaxRetries   int           `setting:"controlled.shutdown.max.retries"`
	ControlledShutdownRetryBackoff time.Duration `setting:"controlled.shutdown.retry.backoff.ms"`
	ControllerSocketTimeout        time.Duration `setting:"controller.socket.timeout.ms"`

	ReplicaLagTimeMax time.Duration `setting:"replica.lag.time.max.ms"`
	// ReplicaFetchWaitMax is also called replica.fetch.interval.ms.
	ReplicaFetchWaitMax          time.Duration `setting:"replica.fetch.wait.max.ms"`
	ReplicaFetchBackoff          time.Duration `setting:"replica.fetch.backoff.ms"`
	ReplicaFetchMinBytes         int32         `setting:"replica.fetch.min.bytes"`
	ReplicaFetchMaxBytes         int32         `setting:"replica.fetch.max.bytes"`
	ReplicaFetchResponseMaxBytes int32         `setting:"replica.fetch.response.max.bytes"`
	ReplicaSocketTimeout         time.Duration `setting:"replica.socket.timeout.ms"`
	// ReplicaSocketReceiveBufferBytes is 0 unless set.
	ReplicaSocketReceiveBufferBytes int           `setting:"replica.socket.receive.buffer.bytes"`
	HighWatermarkCheckpointInterval time.Duration `setting:"replica.high.watermark.checkpoint.interval.ms"`
	// RackAwareSelector lets consumers fetch from a follower in their rack.
	RackAwareSelector  bool
	NumReplicaFetchers int   `setting:"num.replica.fetchers"`
	FetchMaxBytes      int32 `setting:"fetch.max.bytes"`
	FetchSessionSlots  int   `setting:"max.incremental.fetch.session.cache.slots"`
	// MaxDescribedPartitions bounds a response to DescribeTopicPartitions.
	MaxDescribedPartitions int32 `setting:"max.request.partition.size.limit"`

	// ClusterID is the id that the cluster must have, or empty for any.
	ClusterID     string `setting:"klamm.cluster.id"`
	InitialTopics []InitialTopic
	// SCRAMUsers has the passwords of the users to add, by name.
	SCRAMUsers map[string]string
	// ExtraListeners are further addresses of Listeners.
	ExtraListeners []Listener
	// MetadataLogDir is where a KRaft node keeps its metadata log, or empty for the first log directory.
	MetadataLogDir string `setting:"metadata.log.dir"`

	// CordonedBrokers get no new replicas.
	CordonedBrokers []int32

	// The replication throttles are in bytes per second, and Unlimited unless set.
	LeaderThrottledRate   int64 `setting:"leader.replication.throttled.rate"`
	FollowerThrottledRate int64 `setting:"follower.replication.throttled.rate"`
	AlterLogDirsRate      int64 `setting:"replica.alter.log.dirs.io.max.bytes.per.second"`

	// LogDirs is log.dirs, or else log.dir.
	LogDirs            []string
	LogDirReserveBytes int64 `setting:"klamm.log.dir.reserve.bytes"`
	// LogMaxOpenFiles is 0 to derive it from the descriptor limit.
	LogMaxOpenFiles                  int           `setting:"klamm.log.max.open.files"`
	LogScrubBytesPerSecond           int64         `setting:"klamm.log.scrub.bytes.per.second"`
	LogScrubInterval                 time.Duration `setting:"klamm.log.scrub.interval.ms"`
	RecoveryThreadsPerDir            int           `setting:"num.recovery.threads.per.data.dir"`
	LogInitialTaskDelay              time.Duration `setting:"log.initial.task.delay.ms"`
	LogRetentionCheckInterval        time.Duration `setting:"log.retention.check.interval.ms"`
	LogFlushSchedulerInterval        time.Duration `setting:"log.flush.scheduler.interval.ms"`
	LogRecoveryCheckpointInterval    time.Duration `setting:"log.flush.offset.checkpoint.interval.ms"`
	LogStartOffsetCheckpointInterval time.Duration `setting:"log.flush.start.offset.checkpoint.interval.ms"`

	// AgeByTimestamps takes the age of records and producers from the records'
	// timestamps, as Kafka does, instead of from their arrival.
	AgeByTimestamps bool `setting:"klamm.log.age.by.timestamps"`

	CleanerEnable            bool          `setting:"log.cleaner.enable"`
	CleanerThreads           int           `setting:"log.cleaner.threads"`
	CleanerBackoff           time.Duration `setting:"log.cleaner.backoff.ms"`
	CleanerDedupeBufferBytes int64         `setting:"log.cleaner.dedupe.buffer.size"`
	CleanerIOBufferBytes     int           `setting:"log.cleaner.io.buffer.size"`
	CleanerLoadFactor        float64       `setting:"log.cleaner.io.buffer.load.factor"`
	// CleanerMaxBytesPerSecond is math.MaxFloat64 unless set.
	CleanerMaxBytesPerSecond float64 `setting:"log.cleaner.io.max.bytes.per.second"`

	ProducerIDExpiration              time.Duration `setting:"producer.id.expiration.ms"`
	ProducerIDExpirationCheckInterval time.Duration `setting:"producer.id.expiration.check.interval.ms"`

	GroupMinSessionTimeout     time.Duration `setting:"group.min.session.timeout.ms"`
	GroupMaxSessionTimeout     time.Duration `setting:"group.max.session.timeout.ms"`
	GroupInitialRebalanceDelay time.Duration `setting:"group.initial.rebalance.delay.ms"`
	GroupMaxSize               int           `setting:"group.max.size"`
	GroupProtocols             GroupProtocols

	OffsetMetadataMaxBytes        int           `setting:"offset.metadata.max.bytes"`
	OffsetsCommitTimeout          time.Duration `setting:"offsets.commit.timeout.ms"`
	OffsetsCommitRequiredAcks     int16         `setting:"offsets.commit.required.acks"`
	OffsetsLoadBufferBytes        int           `setting:"offsets.load.buffer.size"`
	OffsetsRetention              time.Duration `setting:"offsets.retention.minutes"`
	OffsetsRetentionCheckInterval time.Duration `setting:"offsets.retention.check.interval.ms"`
	OffsetsTopicPartitions        int32         `setting:"offsets.topic.num.partitions"`
	OffsetsTopicReplicationFactor int16         `setting:"offsets.topic.replication.factor"`
	OffsetsTopicSegmentBytes      int32         `setting:"offsets.topic.segment.bytes"`
	// OffsetsTopicCodec is the compression codec's id, as in a record batch's attributes.
	OffsetsTopicCodec int8 `setting:"offsets.topic.compression.codec"`

	TransactionMaxTimeout             time.Duration `setting:"transaction.max.timeout.ms"`
	TransactionalIDExpiration         time.Duration `setting:"transactional.id.expiration.ms"`
	TransactionAbortCheckInterval     time.Duration `setting:"transaction.abort.timed.out.transaction.cleanup.interval.ms"`
	TransactionExpiryCheckInterval    time.Duration `setting:"transaction.remove.expired.transaction.cleanup.interval.ms"`
	TransactionPartitionVerification  bool          `setting:"transaction.partition.verification.enable"`
	TransactionLoadBufferBytes        int           `setting:"transaction.state.log.load.buffer.size"`
	TransactionTopicPartitions        int32         `setting:"transaction.state.log.num.partitions"`
	TransactionTopicReplicationFactor int16         `setting:"transaction.state.log.replication.factor"`
	TransactionTopicMinISR            int           `setting:"transaction.state.log.min.isr"`
	TransactionTopicSegmentBytes      int32         `setting:"transaction.state.log.segment.bytes"`

	ShareDeliveryCountLimit int16 `setting:"group.share.delivery.count.limit"`
	ShareMaxRecordLocks     int64 `setting:"group.share.partition.max.record.locks"`
	ShareMaxSessions        int   `setting:"group.share.max.share.sessions"`

	ShareWriteTimeout           time.Duration `setting:"share.coordinator.write.timeout.ms"`
	ShareLoadBufferBytes        int           `setting:"share.coordinator.load.buffer.size"`
	ShareUpdatesPerSnapshot     int           `setting:"share.coordinator.snapshot.update.records.per.snapshot"`
	ShareColdSnapshotInterval   time.Duration `setting:"share.coordinator.cold.partition.snapshot.interval.ms"`
	SharePruneInterval          time.Duration `setting:"share.coordinator.state.topic.prune.interval.ms"`
	ShareTopicPartitions        int32         `setting:"share.coordinator.state.topic.num.partitions"`
	ShareTopicReplicationFactor int16         `setting:"share.coordinator.state.topic.replication.factor"`
	ShareTopicMinISR            int           `setting:"share.coordinator.state.topic.min.isr"`
	ShareTopicSegmentBytes      int32         `setting:"share.coordinator.state.topic.segment.bytes"`
	ShareTopicCodec             int8          `setting:"share.coordinator.state.topic.compression.codec"`
}

// Embedded reports whether the broker keeps cluster state in its own log
// directory instead of ZooKeeper or a KRaft quorum.
func (b *Broker) Embedded() bool { return b.ZooKeeperConnect == "" && !b.KRaft }
