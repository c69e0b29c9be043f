package perf

import (
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
)

// consumerStats is what the consumer has read, and how long it spent in rebalances.
type consumerStats struct {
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

func newConsumerStats(now time.Time) *consumerStats {
	return &consumerStats{start: snapshot{time: now}, joiningSince: now}
}

func (s *consumerStats) count(records []*kgo.Record) {
	for _, r := range records {
		if !r.Attrs.IsControl() {
			s.records++
			s.bytes += int64(len(r.Key) + len(r.Value))
		}
	}
}

func (s *consumerStats) rejoining(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.joiningSince.IsZero() {
		s.joiningSince = now
	}
}

func (s *consumerStats) joined(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.joining, s.joiningSince = s.joiningUntil(now), time.Time{}
}

func (s *consumerStats) joiningUntil(now time.Time) time.Duration {
	if s.joiningSince.IsZero() {
		return s.joining
	}
	return s.joining + max(now.Sub(s.joiningSince), 0)
}

func (s *consumerStats) snapshotAt(now time.Time) snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return snapshot{now, s.records, s.bytes, s.joiningUntil(now)}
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

func (s snapshot) since(earlier snapshot) consumerResult {
	elapsed, joining := s.time.Sub(earlier.time), s.joining-earlier.joining
	records, mb := float64(s.records-earlier.records), float64(s.bytes-earlier.bytes)/mebibyte
	return consumerResult{
		Start: earlier.time, End: s.time, MB: float64(s.bytes) / mebibyte, Records: s.records,
		MBPerSecond: rate(mb, elapsed), RecordsPerSecond: rate(records, elapsed),
		RebalanceMillis: joining.Milliseconds(), FetchMillis: elapsed.Milliseconds() - joining.Milliseconds(),
		FetchMBPerSecond: rate(mb, elapsed-joining), FetchRecordsPerSecond: rate(records, elapsed-joining),
	}
}

func (c consumerResult) print(out *clientcmd.Output, first, second string) {
	out.Printf("%s, %s, %.4f, %.4f, %d, %.4f, %d, %d, %.4f, %.4f\n", first, second,
		c.MB, c.MBPerSecond, c.Records, c.RecordsPerSecond, c.RebalanceMillis, c.FetchMillis, c.FetchMBPerSecond, c.FetchRecordsPerSecond)
}
