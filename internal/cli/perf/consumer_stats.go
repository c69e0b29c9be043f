package perf

import (
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
)

// progress is what the consumer has read, and how long its group kept it waiting.
type progress struct {
	start          snapshot
	records, bytes int64

	mu           sync.Mutex // for the rest, which the group's goroutine writes
	joiningSince time.Time  // zero while it is a member
	joining      time.Duration
}

// A snapshot has the totals up to a time.
type snapshot struct {
	time           time.Time
	records, bytes int64
	joining        time.Duration
}

func newProgress(now time.Time) *progress {
	return &progress{start: snapshot{time: now}, joiningSince: now}
}

func (p *progress) count(records []*kgo.Record) {
	for _, r := range records {
		if !r.Attrs.IsControl() {
			p.records++
			p.bytes += int64(len(r.Key) + len(r.Value))
		}
	}
}

func (p *progress) rejoining(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.joiningSince.IsZero() {
		p.joiningSince = now
	}
}

func (p *progress) joined(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.joining, p.joiningSince = p.joiningUntil(now), time.Time{}
}

func (p *progress) joiningUntil(now time.Time) time.Duration {
	if p.joiningSince.IsZero() {
		return p.joining
	}
	return p.joining + max(now.Sub(p.joiningSince), 0)
}

func (p *progress) snapshotAt(now time.Time) snapshot {
	p.mu.Lock()
	defer p.mu.Unlock()
	return snapshot{now, p.records, p.bytes, p.joiningUntil(now)}
}

// consumerResult has the totals at the end of a period, and the rates and times within it.
type consumerResult struct {
	Start                 time.Time    `json:"start"`
	End                   time.Time    `json:"end"`
	MB                    float64      `json:"mb"`
	MBPerSecond           float64      `json:"mb_per_second"`
	Records               int64        `json:"records"`
	RecordsPerSecond      float64      `json:"records_per_second"`
	RebalanceMillis       int64        `json:"rebalance_ms"`
	FetchMillis           int64        `json:"fetch_ms"`
	FetchMBPerSecond      float64      `json:"fetch_mb_per_second"`
	FetchRecordsPerSecond float64      `json:"fetch_records_per_second"`
	Metrics               metricValues `json:"metrics,omitempty"`
}

func (m snapshot) since(earlier snapshot) consumerResult {
	elapsed, joining := m.time.Sub(earlier.time), m.joining-earlier.joining
	records, mb := float64(m.records-earlier.records), float64(m.bytes-earlier.bytes)/mebibyte
	return consumerResult{
		Start: earlier.time, End: m.time, MB: float64(m.bytes) / mebibyte, Records: m.records,
		MBPerSecond: rate(mb, elapsed), RecordsPerSecond: rate(records, elapsed),
		RebalanceMillis: joining.Milliseconds(), FetchMillis: elapsed.Milliseconds() - joining.Milliseconds(),
		FetchMBPerSecond: rate(mb, elapsed-joining), FetchRecordsPerSecond: rate(records, elapsed-joining),
	}
}

func (c consumerResult) print(out *clientcmd.Output, first, second string) {
	out.Printf("%s, %s, %.4f, %.4f, %d, %.4f, %d, %d, %.4f, %.4f\n", first, second,
		c.MB, c.MBPerSecond, c.Records, c.RecordsPerSecond, c.RebalanceMillis, c.FetchMillis, c.FetchMBPerSecond, c.FetchRecordsPerSecond)
}
