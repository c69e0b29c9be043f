// Package metrics owns a broker's Prometheus metrics: their names, and the few
// counters that requests touch. Everything else is read when a scrape asks.
//
// It takes no locks.
package metrics

import (
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// latencyBounds are the upper ends of the latency buckets.
var latencyBounds = [...]time.Duration{
	250 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 10 * time.Millisecond, 25 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, time.Second, 2500 * time.Millisecond, 10 * time.Second, 30 * time.Second,
}

const (
	// Kafka's API keys and error codes all lie below these.
	apiKeys, errorCodes = 128, 128
	// unknownError is the slot of UNKNOWN_SERVER_ERROR, whose code is -1. Slot 0 is free
	// because code 0 is not an error.
	unknownError = 0
)

// Traffic counts requests. Its methods make a few atomic additions, and neither
// allocate nor wait. The zero value is ready for use.
type Traffic struct {
	// byKey has the consumers' fetches at the key of Fetch.
	byKey           [apiKeys]latencies
	followerFetches latencies

	producedBytes, producedRecords atomic.Int64
	consumedBytes, replicatedBytes atomic.Int64
	produceErrors, fetchErrors     errorCounts
}

// latencies is a histogram. Its count is the sum of its buckets, which saves an
// addition and keeps the two consistent.
type latencies struct {
	buckets [len(latencyBounds) + 1]atomic.Uint64
	micros  atomic.Int64
}

func (l *latencies) observe(took time.Duration) {
	bucket := 0
	for bucket < len(latencyBounds) && took > latencyBounds[bucket] {
		bucket++
	}
	l.buckets[bucket].Add(1)
	l.micros.Add(took.Round(time.Microsecond).Microseconds())
}

type errorCounts [errorCodes]atomic.Int64

func (c *errorCounts) add(code int16) {
	if code < 0 || code >= errorCodes {
		code = unknownError
	}
	c[code].Add(1)
}

// RequestCompleted counts a request of a served API other than Produce and Fetch.
func (t *Traffic) RequestCompleted(key kmsg.Key, began time.Time) {
	t.byKey[key].observe(time.Since(began))
}

// Produced counts a completed Produce request.
func (t *Traffic) Produced(began time.Time) { t.RequestCompleted(kmsg.Produce, began) }

// Appended counts what one Produce request added to the logs.
func (t *Traffic) Appended(bytes, records int64) {
	t.producedBytes.Add(bytes)
	t.producedRecords.Add(records)
}

// ProduceFailed counts one partition of a Produce request.
func (t *Traffic) ProduceFailed(code int16) { t.produceErrors.add(code) }

// Fetched counts a Fetch request, and the bytes of records in its response.
func (t *Traffic) Fetched(began time.Time, byFollower bool, bytes int64) {
	requests, sent := &t.byKey[kmsg.Fetch], &t.consumedBytes
	if byFollower {
		requests, sent = &t.followerFetches, &t.replicatedBytes
	}
	requests.observe(time.Since(began))
	sent.Add(bytes)
}

// FetchFailed counts one partition of a Fetch request.
func (t *Traffic) FetchFailed(code int16) { t.fetchErrors.add(code) }
