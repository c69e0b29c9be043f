package perf

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
)

const (
	reportEvery = 5 * time.Second
	// Kafka's tools mean this by MB.
	mebibyte = 1 << 20
	// Percentiles are exact up to this latency, which is about 17 minutes.
	maxLatencyMillis = 1 << 20
	// maxCauses bounds the kinds of failure that are told apart.
	maxCauses = 16
)

var (
	errNoResponse  = errors.New("no answer had come when the test ended")
	errOtherCauses = errors.New("various other causes")
)

// A interval adds up the records that were acknowledged since it began.
type interval struct {
	start          time.Time
	records, bytes int64
	latencyMillis  float64
	maxLatency     time.Duration
}

func (s *interval) add(bytes int, latency time.Duration) {
	s.records++
	s.bytes += int64(bytes)
	s.latencyMillis += inMillis(latency)
	s.maxLatency = max(s.maxLatency, latency)
}

func (s *interval) until(now time.Time) producerResult {
	elapsed := now.Sub(s.start)
	return producerResult{
		Records: s.records, RecordsPerSecond: rate(float64(s.records), elapsed), MBPerSecond: rate(float64(s.bytes)/mebibyte, elapsed),
		Mean: s.latencyMillis / float64(max(s.records, 1)), Max: inMillis(s.maxLatency),
	}
}

func inMillis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func rate(amount float64, elapsed time.Duration) float64 {
	if elapsed <= 0 {
		return 0
	}
	return amount / elapsed.Seconds()
}

// producerResult is the producer's result.
type producerResult struct {
	Records          int64        `json:"records"`
	Failed           int64        `json:"failed"`
	RecordsPerSecond float64      `json:"records_per_second"`
	MBPerSecond      float64      `json:"mb_per_second"`
	Mean             float64      `json:"latency_avg_ms"`
	Max              float64      `json:"latency_max_ms"`
	P50              int          `json:"latency_p50_ms"`
	P95              int          `json:"latency_p95_ms"`
	P99              int          `json:"latency_p99_ms"`
	P999             int          `json:"latency_p999_ms"`
	Metrics          metricValues `json:"metrics,omitempty"`
}

func (p producerResult) print(out *clientcmd.Output) {
	out.Printf("%d records sent, %f records/sec (%.2f MB/sec), %.2f ms avg latency, %.2f ms max latency, %d ms 50th, %d ms 95th, %d ms 99th, %d ms 99.9th.\n",
		p.Records, p.RecordsPerSecond, p.MBPerSecond, p.Mean, p.Max, p.P50, p.P95, p.P99, p.P999)
}

type failureCause struct {
	err     error
	records int64
}

// A stats counts how records fared. Its size does not depend on their number.
type stats struct {
	start     time.Time
	sent      atomic.Int64
	hasFailed atomic.Bool

	mu              sync.Mutex
	out             *clientcmd.Output // nil once finished
	total, window   interval
	byLatency       []int64 // records, by whole milliseconds
	causes          []failureCause
	failed          int64
	failedAtLastAck int64
}

func newStats(out *clientcmd.Output, now time.Time) *stats {
	return &stats{start: now, out: out, total: interval{start: now}, window: interval{start: now}}
}

func (t *stats) record(bytes int, sent, now time.Time, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.out == nil, errors.Is(err, context.Canceled): // counted as unanswered
		return
	case err != nil:
		t.recordFailure(err)
		return
	}
	latency := now.Sub(sent)
	t.total.add(bytes, latency)
	t.window.add(bytes, latency)
	t.failedAtLastAck = t.failed
	slot := int(min(latency.Round(time.Millisecond).Milliseconds(), maxLatencyMillis))
	if missing := slot + 1 - len(t.byLatency); missing > 0 {
		t.byLatency = append(t.byLatency, make([]int64, missing)...)
	}
	t.byLatency[slot]++

	if now.Sub(t.window.start) >= reportEvery {
		w := t.window.until(now)
		t.out.Printf("%d records sent, %.1f records/sec (%.2f MB/sec), %.1f ms avg latency, %.1f ms max latency.\n",
			w.Records, w.RecordsPerSecond, w.MBPerSecond, w.Mean, w.Max)
		t.window = interval{start: now}
	}
}

func (t *stats) recordFailure(err error) {
	t.failed++
	t.hasFailed.Store(true)
	// The client adds a batch's particulars to the error code.
	for inner := err; inner != nil; inner = errors.Unwrap(inner) {
		err = inner
	}
	find := func() int {
		return slices.IndexFunc(t.causes, func(c failureCause) bool { return errors.Is(err, c.err) || c.err.Error() == err.Error() })
	}
	i := find()
	if i < 0 && len(t.causes) >= maxCauses {
		err = errOtherCauses
		i = find()
	}
	if i < 0 {
		i, t.causes = len(t.causes), append(t.causes, failureCause{err: err})
		t.out.Warn("records are failing: %v", err)
	}
	t.causes[i].records++
}

// watchForStall gives up when records have been offered for a whole delivery timeout and
// none was acknowledged. A transactional client alone would wait for ever, and
// any other would go on failing for all of --num-records.
func (t *stats) watchForStall(ctx context.Context, timeout time.Duration, cancel context.CancelCauseFunc) {
	const checks = 8
	ticker := time.NewTicker(timeout / checks)
	defer ticker.Stop()
	// The looks beyond the timeout let the client name the cause first.
	for seen, stalled := int64(0), 0; stalled < checks+2; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		t.mu.Lock()
		acknowledged, completed := t.total.records, t.total.records+t.failedAtLastAck
		t.mu.Unlock()
		if stalled++; acknowledged != seen || completed == t.sent.Load() {
			seen, stalled = acknowledged, 0
		}
	}
	cancel(fmt.Errorf("stopped, as no record was acknowledged for %v; check the brokers, or raise delivery.timeout.ms", timeout))
}

// finish returns the result and an error for each cause of failure. Later
// answers do not count.
func (t *stats) finish(now time.Time) (producerResult, []error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.out = nil
	result, sent := t.total.until(now), t.sent.Load()
	result.Failed = sent - result.Records
	result.P50, result.P95, result.P99, result.P999 = t.percentile(0.5), t.percentile(0.95), t.percentile(0.99), t.percentile(0.999)
	if noResponse := result.Failed - t.failed; noResponse > 0 {
		t.causes = append(t.causes, failureCause{errNoResponse, noResponse})
	}
	var failures []error
	for _, c := range t.causes {
		failures = append(failures, fmt.Errorf("%d of %d records failed: %w", c.records, sent, c.err))
	}
	return result, failures
}

func (t *stats) percentile(share float64) int {
	rank := int64(share * float64(t.total.records))
	for latency, records := range t.byLatency {
		if rank -= records; rank < 0 {
			return latency
		}
	}
	return 0
}
