package checker

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// logRecord is one record, or one transaction marker.
type logRecord struct {
	entry
	offset, producerID    int64
	transactional, marker bool
	// inAbortedTxn means that the fetch response's list of aborted transactions covers
	// it.
	inAbortedTxn bool
}

const commitMarker, abortMarker = "COMMIT", "ABORT"

func (rec logRecord) transaction() string {
	name, _, _ := strings.Cut(rec.value, "/")
	return name
}

// decodeFetched decodes a fetched partition as a consumer does, and returns the next
// fetch offset.
func (ck *Checker) decodeFetched(result *kmsg.FetchResponseTopicPartition, from int64) (records []logRecord, next int64) {
	next = from
	pending := slices.SortedFunc(slices.Values(result.AbortedTransactions), func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	aborting := make(map[int64]bool)
	for batch, rest, err := record.Next(result.RecordBatches); err == nil; batch, rest, err = record.Next(rest) {
		if err := batch.CheckCRC(); err != nil {
			ck.Failf("a consumer was sent a corrupt batch: %v", err)
		}
		for ; len(pending) > 0 && pending[0].FirstOffset <= batch.LastOffset(); pending = pending[1:] {
			aborting[pending[0].ProducerID] = true
		}
		for r, err := range batch.Records() {
			if err != nil {
				ck.Failf("a consumer was sent a corrupt batch: %v", err)
			}
			found := logRecordOf(batch, r)
			if found.marker && found.value == abortMarker {
				delete(aborting, found.producerID)
			}
			found.inAbortedTxn = found.transactional && !found.marker && aborting[found.producerID]
			if found.offset >= from {
				records = append(records, found)
			}
		}
		next = max(next, batch.LastOffset()+1)
	}
	return records, next
}

func logRecordOf(batch record.Batch, r record.Record) logRecord {
	found := logRecord{offset: r.Offset, producerID: batch.ProducerID(), transactional: batch.IsTransactional(), marker: batch.IsControl()}
	if !found.marker {
		found.entry = entry{string(r.Key), string(r.Value)}
	} else if marker, err := r.Marker(); err == nil && marker.Commit {
		found.value = commitMarker
	} else if err == nil {
		found.value = abortMarker
	}
	return found
}

// cursor is a consumer's position in a partition that is never compacted or trimmed.
type cursor struct {
	partition topic.Partition
	isolation int8
	next      int64
}

// checkFetched checks a fetched partition, advances the cursor, and returns the number
// of records.
func (c *client) checkFetched(at *cursor, result *kmsg.FetchResponseTopicPartition) int {
	limit, limitName := result.HighWatermark, "high watermark"
	if at.isolation == readCommitted {
		limit, limitName = min(limit, result.LastStableOffset), "last stable offset"
	}
	records, _ := c.ck.decodeFetched(result, at.next)
	for _, r := range records {
		if r.offset != at.next {
			c.ck.Failf("%s expected offset %d of %s, and read %d", c.name, at.next, at.partition, r.offset)
		}
		if r.offset >= limit {
			c.ck.Failf("%s read offset %d of %s, whose %s was %d", c.name, r.offset, at.partition, limitName, limit)
		}
		c.model.observe(c, at.partition, r.offset, r.entry)
		at.next = r.offset + 1
		switch {
		case at.isolation != readCommitted || !r.transactional || r.marker:
		case r.inAbortedTxn:
			c.model.observeOutcome(c.name, r.transaction(), aborted)
			c.ck.Count(abortedSkipped, 1)
		default:
			c.model.observeOutcome(c.name, r.transaction(), committed)
			c.ck.Count(committedRead, 1)
		}
	}
	c.ck.Count(recordsRead, len(records))
	return len(records)
}

func (c *client) consume(ctx context.Context) { c.consumeAt(ctx, readUncommitted) }

func (c *client) consumeCommitted(ctx context.Context) { c.consumeAt(ctx, readCommitted) }

// consumeAt consumes at the end of the log, where a wrong response is most likely.
// Sometimes it seeks back and reads records again.
func (c *client) consumeAt(ctx context.Context, isolation int8) {
	cursors := []*cursor{{data[0], isolation, 0}, {data[1], isolation, 0}}
	for c.think(ctx, 1) {
		at := pick(c.random, cursors...)
		if c.random.IntN(30) == 0 {
			at.next = max(0, at.next-c.random.Int64N(40))
		}
		req := fetchRequest(at.partition, at.next, isolation)
		req.MinBytes, req.MaxWaitMillis = 1, 500
		if result, err := c.fetch(at.partition, req); err == nil {
			c.checkFetched(at, &result)
		}
	}
}

// consumeInSessions uses incremental fetch sessions on any broker, leader or follower.
// Each request names only the partitions whose position has moved.
func (c *client) consumeInSessions(ctx context.Context) {
	isolation := pick[int8](c.random, readUncommitted, readCommitted)
	cursors := []*cursor{{data[0], isolation, 0}, {data[1], isolation, 0}}
	for c.think(ctx, 1) {
		broker := c.anyBroker()
		if metadata, err := c.metadata(broker, dataTopic); err == nil {
			c.readSession(ctx, broker, partitionsOf(metadata), cursors)
		}
	}
}

func (c *client) readSession(ctx context.Context, broker int32, metadata partitionMetadata, cursors []*cursor) {
	const requestsPerSession = 8
	moved, session := cursors, int32(0)
	for epoch := int32(0); epoch < requestsPerSession && c.think(ctx, 1); epoch++ {
		req := fetchRequest(data[0], 0, cursors[0].isolation)
		req.SessionID, req.SessionEpoch, req.MinBytes, req.MaxWaitMillis = session, epoch, 1, 300
		req.Topics[0].Partitions = nil
		for _, at := range moved {
			req.Topics[0].Partitions = append(req.Topics[0].Partitions, fetchRequest(at.partition, at.next, 0).Topics[0].Partitions[0])
		}
		resp, err := requestBroker[*kmsg.FetchResponse](c, broker, req)
		if err != nil || resp.ErrorCode != 0 || resp.SessionID == 0 {
			return
		}
		moved, session = nil, resp.SessionID
		for _, t := range resp.Topics {
			for _, result := range t.Partitions {
				at := cursors[result.Partition]
				if n := c.checkFetched(at, &result); n > 0 {
					moved = append(moved, at)
					c.ck.Count(sessionReads, n*int(min(epoch, 1)))
					if metadata[at.partition].Leader != broker {
						c.ck.Count(followerReads, n)
					}
				}
			}
		}
	}
}
