package clientcmd

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// ProducerConfig is a producer's client settings.
type ProducerConfig struct {
	// Each tool has its own defaults for these.
	Linger, RequestTimeout, DeliveryTimeout, MaxBlock time.Duration
	BatchSize                                         int
	TransactionalID                                   string

	MaxRequestSize int
	Idempotent     bool
	// Options leave BatchSize and MaxBlock to the tool.
	Options []kgo.Opt
}

// NewProducerConfig returns a tool's defaults, overridden by a producer's settings.
func NewProducerConfig(settings *Settings, w ProducerConfig) ProducerConfig {
	settings.Reject("interceptor.classes", "Java classes cannot be loaded")
	w.MaxRequestSize = int(min(settings.Int("max.request.size", 1<<20, 512), 100<<20-4096))
	w.BatchSize = int(settings.Int("batch.size", int32(w.BatchSize), 0))
	w.MaxBlock = settings.Millis("max.block.ms", w.MaxBlock)
	w.Linger = min(settings.Millis("linger.ms", w.Linger), time.Minute)
	w.RequestTimeout = max(settings.Millis("request.timeout.ms", w.RequestTimeout), 100*time.Millisecond)
	w.DeliveryTimeout = max(settings.Millis("delivery.timeout.ms", w.DeliveryTimeout), time.Second)

	codecs := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	acks := map[string]kgo.Acks{"all": kgo.AllISRAcks(), "-1": kgo.AllISRAcks(), "0": kgo.NoAck(), "1": kgo.LeaderAck()}[settings.Choice("acks", "all", "all", "-1", "0", "1")]
	w.Idempotent = settings.Bool("enable.idempotence", true) && acks == kgo.AllISRAcks()
	w.Options = []kgo.Opt{
		kgo.RequiredAcks(acks),
		kgo.ProducerBatchCompression(codecs[settings.Choice("compression.type", "none", "none", "gzip", "snappy", "lz4", "zstd")]),
		kgo.ProducerLinger(w.Linger),
		kgo.ProducerBatchMaxBytes(int32(w.MaxRequestSize)),
		kgo.MaxBufferedBytes(max(int(settings.Int("buffer.memory", 32<<20, 0)), w.MaxRequestSize)),
		kgo.ProduceRequestTimeout(w.RequestTimeout),
		kgo.RecordDeliveryTimeout(w.DeliveryTimeout),
		kgo.RecordRetries(int(settings.Int("retries", math.MaxInt32, 0))),
		kgo.UnknownTopicRetries(-1),
	}
	switch {
	case w.TransactionalID != "":
		w.Options = append(w.Options, kgo.TransactionalID(w.TransactionalID), kgo.TransactionTimeout(settings.Millis("transaction.timeout.ms", time.Minute)))
	case w.Idempotent:
		// Otherwise a record whose fate is unknown would be tried for ever.
		w.Options = append(w.Options, kgo.AllowIdempotentProduceCancellation())
	default:
		w.Options = append(w.Options, kgo.DisableIdempotentWrite())
	}
	return w
}
