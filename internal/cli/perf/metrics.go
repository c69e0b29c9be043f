package perf

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/kafka/record"
)

type samples struct{ count, sum, max float64 }

func (s *samples) add(value float64) {
	s.count, s.sum, s.max = s.count+1, s.sum+value, max(s.max, value)
}

func (s *samples) mean() float64 { return s.sum / max(s.count, 1) }

// metrics are the client's hooks. Unlike Java's, they cover the whole run.
type metrics struct {
	mu                                        sync.Mutex
	sent, received                            samples // bytes of any request
	latency, throttle                         samples // of Produce and Fetch
	batchBytes, batchRecords, compressionRate samples
}

func (m *metrics) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sent.add(float64(e2e.BytesWritten))
	m.received.add(float64(e2e.BytesRead))
	if e2e.Err() == nil && (key == kmsg.Produce.Int16() || key == kmsg.Fetch.Int16()) {
		m.latency.add(inMillis(e2e.DurationE2E()))
	}
}

func (m *metrics) OnBrokerThrottle(_ kgo.BrokerMetadata, pause time.Duration, _ bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.throttle.add(inMillis(pause))
}

func (m *metrics) OnProduceBatchWritten(_ kgo.BrokerMetadata, _ string, _ int32, batch kgo.ProduceBatchMetrics) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.batchBytes.add(float64(record.HeaderSize + batch.CompressedBytes))
	m.batchRecords.add(float64(batch.NumRecords))
	m.compressionRate.add(float64(batch.CompressedBytes) / float64(max(batch.UncompressedBytes, 1)))
}

// metricValues have the names of the Java client's metrics.
type metricValues map[string]float64

func (v metricValues) add(group, clientID string, values metricValues) {
	for name, value := range values {
		v[fmt.Sprintf("%s:%s:{client-id=%s}", group, name, clientcmd.Printable(clientID))] = value
	}
}

func (v metricValues) print(out *clientcmd.Output) {
	width := 0
	for name := range v {
		width = max(width, len(name))
	}
	out.Printf("\n%-*s   Value\n", width, "Metric Name")
	for _, name := range slices.Sorted(maps.Keys(v)) {
		out.Printf("%-*s : %.3f\n", width, name, v[name])
	}
}

func (m *metrics) traffic(group, clientID string) metricValues {
	all := make(metricValues)
	all.add(group, clientID, metricValues{"request-total": m.sent.count, "outgoing-byte-total": m.sent.sum, "incoming-byte-total": m.received.sum})
	return all
}

func (m *metrics) producerMetrics(clientID string, result producerResult) metricValues {
	m.mu.Lock()
	defer m.mu.Unlock()
	requests := max(m.latency.count, 1)
	all := m.traffic("producer-metrics", clientID)
	all.add("producer-metrics", clientID, metricValues{
		"record-send-total": float64(result.Records), "record-send-rate": result.RecordsPerSecond, "record-error-total": float64(result.Failed),
		"batch-size-avg": m.batchBytes.mean(), "batch-size-max": m.batchBytes.max, "compression-rate-avg": m.compressionRate.mean(),
		"records-per-request-avg": m.batchRecords.sum / requests,
		"request-latency-avg":     m.latency.mean(), "request-latency-max": m.latency.max,
		"produce-throttle-time-avg": m.throttle.sum / requests, "produce-throttle-time-max": m.throttle.max,
	})
	return all
}

func (m *metrics) consumerMetrics(clientID string, result consumerResult) metricValues {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := m.traffic("consumer-metrics", clientID)
	all.add("consumer-fetch-manager-metrics", clientID, metricValues{
		"records-consumed-total": float64(result.Records), "records-consumed-rate": result.RecordsPerSecond,
		"bytes-consumed-total": result.MB * mebibyte, "bytes-consumed-rate": result.MBPerSecond * mebibyte,
		"fetch-total": m.latency.count, "fetch-latency-avg": m.latency.mean(), "fetch-latency-max": m.latency.max,
		"fetch-throttle-time-avg": m.throttle.sum / max(m.latency.count, 1), "fetch-throttle-time-max": m.throttle.max,
	})
	return all
}
