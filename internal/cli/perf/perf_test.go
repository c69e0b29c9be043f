package perf

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
)

func TestProducerStatsPrintWindowsAndExactPercentiles(t *testing.T) {
	var text strings.Builder
	out, began := &clientcmd.Output{Out: &text, Err: &text}, time.Now()
	stats := newProducerStats(out, began)
	for i := range 1000 {
		now := began.Add(time.Duration(i+1) * 8 * time.Millisecond)
		stats.sent.Add(1)
		stats.record(mebibyte, now.Add(-time.Duration(i)*time.Millisecond), now, nil)
	}
	result, failures := stats.finish(began.Add(8 * time.Second))
	result.print(out)
	const want = "625 records sent, 125.0 records/sec (125.00 MB/sec), 312.0 ms avg latency, 624.0 ms max latency.\n" +
		"1000 records sent, 125.000000 records/sec (125.00 MB/sec), 499.50 ms avg latency, 999.00 ms max latency, 500 ms 50th, 950 ms 95th, 990 ms 99th, 999 ms 99.9th.\n"
	if text.String() != want || failures != nil {
		t.Errorf("got %v and\n%s\nwant\n%s", failures, &text, want)
	}
}

func TestProducerStatsCountEveryFailureInFewLines(t *testing.T) {
	var text strings.Builder
	now := time.Now()
	stats := newProducerStats(&clientcmd.Output{Out: &text, Err: &text}, now)
	stats.sent.Add(203)
	for i := range 100 {
		stats.record(1, now, now, fmt.Errorf("%w (batch %d)", kerr.MessageTooLarge, i))
		stats.record(1, now, now, fmt.Errorf("cause %d", i))
	}
	result, failures := stats.finish(now)
	if result.Failed != 203 || len(failures) != maxCauses+2 {
		t.Fatalf("got %+v and %v", result, failures)
	}
	for _, want := range []string{"100 of 203 records failed: MESSAGE_TOO_LARGE", "85 of 203 records failed: various", "3 of 203 records failed: no response"} {
		if !strings.Contains(fmt.Sprint(failures), want) {
			t.Errorf("%v lacks %q", failures, want)
		}
	}
}

func TestOnlyAnUnacknowledgedRecordCountsAsAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stats := newProducerStats(&clientcmd.Output{JSON: true}, time.Now())
		ctx, cancel := context.WithCancelCause(t.Context())
		go stats.watchForStall(ctx, time.Minute, cancel)
		for range 3 {
			stats.sent.Add(1)
			time.Sleep(time.Minute)
			stats.record(1, time.Now(), time.Now(), nil)
			time.Sleep(time.Hour)
		}
		if ctx.Err() != nil {
			t.Fatal("it gave up on a slow test")
		}
		stats.sent.Add(1)
		if time.Sleep(2 * time.Minute); ctx.Err() == nil {
			t.Error("it still waits")
		}
	})
}

func TestFetchTimeLeavesOutEveryRebalance(t *testing.T) {
	began := time.Now()
	second := func(n int) time.Time { return began.Add(time.Duration(n) * time.Second) }
	p := newConsumerStats(began)
	p.joined(second(3))
	p.records, p.bytes = 10, mebibyte
	first := p.snapshotAt(second(5))
	p.rejoining(second(6))
	p.joined(second(7))
	p.joined(second(8))
	p.records, p.bytes = 50, 5*mebibyte
	var text strings.Builder
	first.since(p.start).print(&clientcmd.Output{Out: &text}, "a", "0")
	p.snapshotAt(second(10)).since(first).print(&clientcmd.Output{Out: &text}, "b", "0")
	const want = "a, 0, 1.0000, 0.2000, 10, 2.0000, 3000, 2000, 0.5000, 5.0000\nb, 0, 5.0000, 0.8000, 50, 8.0000, 1000, 4000, 1.0000, 10.0000\n"
	if text.String() != want {
		t.Errorf("got\n%s\nwant\n%s", &text, want)
	}
}

func TestCommonDatePatternsPrintAsInJavaAndOthersAreRejected(t *testing.T) {
	at := time.Date(2024, 12, 29, 0, 5, 9, 42e6, time.FixedZone("IST", 19800))
	for pattern, want := range map[string]string{
		"yyyy-MM-dd HH:mm:ss:SSS":      "2024-12-29 00:05:09:042",
		"yyyy-MM-dd'T'HH:mm:ss.SSSXXX": "2024-12-29T00:05:09.042+05:30",
		"yyMMddHHmmssZ":                "241229000509+0530",
		"2006 ü 'Jan, dd'":             "2006 ü Jan, dd",
	} {
		if got, err := formatDate(pattern, at); err != nil || got != want {
			t.Errorf("%s gave %q and %v, want %q", pattern, got, err, want)
		}
	}
	for _, pattern := range []string{"q", "'open", "'dd", "XXXX", "zzzz", "MMM", "MMMM", "d", "hh a", "YYYY", "S", "''", "'o''clock'"} {
		if got, err := formatDate(pattern, at); err == nil {
			t.Errorf("%s was accepted, and gave %q", pattern, got)
		}
	}
}
