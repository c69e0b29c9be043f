package server

import (
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica"
)

// These functions carry settings into the packages that outsiders can import,
// which therefore cannot name the types of package config.

func logConfig(t *config.Topic) logstore.Config {
	return logstore.Config{
		SegmentBytes:       int(t.SegmentBytes),
		SegmentTime:        t.SegmentAge,
		SegmentJitter:      t.SegmentJitter,
		SegmentIndexBytes:  t.SegmentIndexBytes,
		IndexIntervalBytes: t.IndexIntervalBytes,
		FlushMessages:      t.FlushMessages,
		FlushTime:          t.FlushInterval,
		Delete:             t.Delete,
		RetentionBytes:     t.RetentionBytes,
		RetentionTime:      t.Retention,
		FileDeleteDelay:    t.FileDeleteDelay,
		Compact:            t.Compact,
		DeleteRetention:    t.DeleteRetention,
		MinCompactionLag:   t.MinCompactionLag,
		MaxCompactionLag:   t.MaxCompactionLag,
		MinCleanableRatio:  t.MinCleanableDirtyRatio,
		MaxMessageBytes:    t.MaxMessageBytes,
		Compression:        compressions[t.Compression],
		GzipLevel:          t.GzipLevel,
		LZ4Level:           t.LZ4Level,
		ZstdLevel:          t.ZstdLevel,
		LogAppendTime:      t.LogAppendTime,
		TimestampBeforeMax: t.TimestampBeforeMax,
		TimestampAfterMax:  t.TimestampAfterMax,
	}
}

var compressions = map[string]logstore.Compression{
	"producer":     logstore.AsProduced,
	"uncompressed": logstore.Uncompressed,
	"gzip":         logstore.Gzip,
	"snappy":       logstore.Snappy,
	"lz4":          logstore.LZ4,
	"zstd":         logstore.Zstd,
}

func logTuning(b *config.Broker) logstore.Tuning {
	t := logstore.DefaultTuning()
	t.InitialTaskDelay = b.LogInitialTaskDelay
	t.RetentionCheckInterval = b.LogRetentionCheckInterval
	t.FlushCheckInterval = b.LogFlushSchedulerInterval
	t.RecoveryPointCheckpointInterval = b.LogRecoveryCheckpointInterval
	t.StartOffsetCheckpointInterval = b.LogStartOffsetCheckpointInterval
	t.HighWatermarkCheckpointInterval = b.HighWatermarkCheckpointInterval
	t.ProducerExpiration = b.ProducerIDExpiration
	t.ProducerExpirationCheckInterval = b.ProducerIDExpirationCheckInterval
	t.CleanerEnabled = b.CleanerEnable
	t.CleanerThreads = b.CleanerThreads
	t.CleanerBackoff = b.CleanerBackoff
	t.CleanerDedupeBytes = b.CleanerDedupeBufferBytes
	t.CleanerLoadFactor = b.CleanerLoadFactor
	t.CleanerIOBufferBytes = b.CleanerIOBufferBytes
	t.CleanerBytesPerSecond = b.CleanerMaxBytesPerSecond
	t.MoveBytesPerSecond = b.AlterLogDirsRate
	t.RecoveryThreads = b.RecoveryThreadsPerDir
	t.ReserveBytes = b.LogDirReserveBytes
	t.MaxOpenFiles = b.LogMaxOpenFiles
	return t
}

func (s *Server) replicaSettings() replica.Settings {
	b := s.settings.Broker()
	return replica.Settings{
		MaxLag:                  b.ReplicaLagTimeMax,
		Fetchers:                b.NumReplicaFetchers,
		FetcherWait:             b.ReplicaFetchWaitMax,
		FetcherBackoff:          b.ReplicaFetchBackoff,
		FetcherTimeout:          b.ReplicaSocketTimeout,
		FetcherMinBytes:         b.ReplicaFetchMinBytes,
		FetcherPartitionBytes:   b.ReplicaFetchMaxBytes,
		FetcherResponseBytes:    b.ReplicaFetchResponseMaxBytes,
		LeaderBytesPerSecond:    b.LeaderThrottledRate,
		FollowerBytesPerSecond:  b.FollowerThrottledRate,
		MaxFetchBytes:           int(b.FetchMaxBytes),
		MaxFetchSessions:        b.FetchSessionSlots,
		MaxFetchSessionBytes:    s.limits.sessions,
		ConsumersFetchFromRacks: b.RackAwareSelector,
	}
}

func (s *Server) partitionSettings(id logstore.TopicPartition) replica.PartitionSettings {
	t := s.settings.Topic(id.Topic)
	return replica.PartitionSettings{
		MinISR:            t.MinInSyncReplicas,
		LeaderThrottled:   t.LeaderThrottled.Contains(id.Index, s.id),
		FollowerThrottled: t.FollowerThrottled.Contains(id.Index, s.id),
		DownConvert:       t.DownConversion,
		Zstd:              compressions[t.Compression] == logstore.Zstd,
	}
}
