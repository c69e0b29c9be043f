package logstore

import (
	"log/slog"
	"math"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/vfs"
)

// Forever is the duration of a limit that is never reached.
const Forever time.Duration = math.MaxInt64

// Compression is a topic's compression.type.
type Compression int8

// The values of compression.type. All but the first make the leader
// recompress batches that arrive in another codec.
const (
	AsProduced Compression = iota
	Uncompressed
	Gzip
	Snappy
	LZ4
	Zstd
)

// Config holds one topic's storage settings. Start from DefaultConfig: the
// zero value is not usable.
type Config struct {
	SegmentBytes       int           // segment.bytes
	SegmentTime        time.Duration // segment.ms
	SegmentJitter      time.Duration // segment.jitter.ms
	SegmentIndexBytes  int           // segment.index.bytes
	IndexIntervalBytes int           // index.interval.bytes

	FlushMessages int64         // flush.messages
	FlushTime     time.Duration // flush.ms

	Delete          bool          // cleanup.policy includes delete
	RetentionBytes  int64         // retention.bytes; negative for no limit
	RetentionTime   time.Duration // retention.ms; negative for no limit
	FileDeleteDelay time.Duration // file.delete.delay.ms

	Compact           bool          // cleanup.policy includes compact
	DeleteRetention   time.Duration // delete.retention.ms
	MinCompactionLag  time.Duration // min.compaction.lag.ms
	MaxCompactionLag  time.Duration // max.compaction.lag.ms
	MinCleanableRatio float64       // min.cleanable.dirty.ratio

	MaxMessageBytes    int           // max.message.bytes
	Compression        Compression   // compression.type
	GzipLevel          int           // compression.gzip.level
	LZ4Level           int           // compression.lz4.level
	ZstdLevel          int           // compression.zstd.level
	LogAppendTime      bool          // message.timestamp.type is LogAppendTime
	TimestampBeforeMax time.Duration // message.timestamp.before.max.ms
	TimestampAfterMax  time.Duration // message.timestamp.after.max.ms
}

// DefaultConfig returns Kafka's defaults.
func DefaultConfig() Config {
	const day = 24 * time.Hour
	return Config{
		SegmentBytes:       1 << 30,
		SegmentTime:        7 * day,
		SegmentIndexBytes:  10 << 20,
		IndexIntervalBytes: 4096,
		FlushMessages:      math.MaxInt64,
		FlushTime:          Forever,
		Delete:             true,
		RetentionBytes:     -1,
		RetentionTime:      7 * day,
		FileDeleteDelay:    time.Minute,
		DeleteRetention:    day,
		MaxCompactionLag:   Forever,
		MinCleanableRatio:  0.5,
		MaxMessageBytes:    1<<20 + 12,
		GzipLevel:          -1,
		LZ4Level:           9,
		ZstdLevel:          3,
		TimestampBeforeMax: Forever,
		TimestampAfterMax:  Forever,
	}
}

// Tuning holds the settings of a whole Store. Start from DefaultTuning: the
// zero value is not usable.
type Tuning struct {
	InitialTaskDelay                time.Duration // log.initial.task.delay.ms: the latest that retention first runs
	RetentionCheckInterval          time.Duration // log.retention.check.interval.ms
	FlushCheckInterval              time.Duration // log.flush.scheduler.interval.ms; at most a second is used
	RecoveryPointCheckpointInterval time.Duration // log.flush.offset.checkpoint.interval.ms
	StartOffsetCheckpointInterval   time.Duration // log.flush.start.offset.checkpoint.interval.ms
	HighWatermarkCheckpointInterval time.Duration // replica.high.watermark.checkpoint.interval.ms

	ProducerExpiration              time.Duration // producer.id.expiration.ms
	ProducerExpirationCheckInterval time.Duration // producer.id.expiration.check.interval.ms
	// MaxProducers bounds the producers that one log remembers. Beyond it, the
	// longest silent ones that have no open transaction expire early.
	MaxProducers int

	CleanerEnabled        bool          // log.cleaner.enable
	CleanerThreads        int           // log.cleaner.threads
	CleanerBackoff        time.Duration // log.cleaner.backoff.ms
	CleanerDedupeBytes    int64         // log.cleaner.dedupe.buffer.size: a limit, allocated only as needed
	CleanerLoadFactor     float64       // log.cleaner.io.buffer.load.factor
	CleanerIOBufferBytes  int           // log.cleaner.io.buffer.size
	CleanerBytesPerSecond float64       // log.cleaner.io.max.bytes.per.second

	// MoveBytesPerSecond is replica.alter.log.dirs.io.max.bytes.per.second.
	MoveBytesPerSecond int64
	// RecoveryThreads is num.recovery.threads.per.data.dir. One for each
	// processor is used if that is more.
	RecoveryThreads int
	// ReserveBytes is the free space at which a directory refuses appends. The
	// default shrinks to a tenth of a small volume.
	ReserveBytes int64
	// MaxOpenFiles bounds the descriptors kept open while no one uses them.
	// Zero means half of the process's limit.
	MaxOpenFiles int
}

// DefaultTuning returns Kafka's defaults, and ours where Kafka has no such setting.
func DefaultTuning() Tuning {
	return Tuning{
		InitialTaskDelay:                30 * time.Second,
		RetentionCheckInterval:          5 * time.Minute,
		FlushCheckInterval:              Forever,
		RecoveryPointCheckpointInterval: time.Minute,
		StartOffsetCheckpointInterval:   time.Minute,
		HighWatermarkCheckpointInterval: 5 * time.Second,
		ProducerExpiration:              24 * time.Hour,
		ProducerExpirationCheckInterval: 10 * time.Minute,
		MaxProducers:                    100_000,
		CleanerEnabled:                  true,
		CleanerThreads:                  1,
		CleanerBackoff:                  15 * time.Second,
		CleanerDedupeBytes:              128 << 20,
		CleanerLoadFactor:               0.9,
		CleanerIOBufferBytes:            512 << 10,
		CleanerBytesPerSecond:           math.MaxFloat64,
		MoveBytesPerSecond:              math.MaxInt64,
		RecoveryThreads:                 1,
		ReserveBytes:                    vfs.DefaultReserve,
	}
}

// Options configures a Store.
type Options struct {
	// Dirs is log.dirs.
	Dirs []string
	// Logger may be nil, for silence.
	Logger *slog.Logger
	// ConfigFor is asked when a log is loaded or created, and on Reconfigure.
	// Nil gives every topic DefaultConfig.
	ConfigFor func(topic string) Config
	// Tuning is asked on each use, off the data path, so its answer may change
	// while the Store runs. Nil means DefaultTuning.
	Tuning func() Tuning
}
