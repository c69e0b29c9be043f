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

// stored is one record, or one transaction marker.
type stored struct {
	entry
	offset, producerID    int64
	transactional, marker bool
	// skipped means that the broker's list of aborted transactions covers it.
	skipped bool
}

const commitMarker, abortMarker = "COMMIT", "ABORT"

func (s stored) transaction() string {
	name, _, _ := strings.Cut(s.value, "/")
	return name
}

// readRecords decodes an answer as a consumer does, and returns the offset to ask for next.
func (j *Judge) readRecords(answer *kmsg.FetchResponseTopicPartition, from int64) (records []stored, next int64) {
	next = from
	pending := slices.SortedFunc(slices.Values(answer.AbortedTransactions), func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	aborting := make(map[int64]bool)
	for batch, rest, err := record.Next(answer.RecordBatches); err == nil; batch, rest, err = record.Next(rest) {
		if err := batch.CheckCRC(); err != nil {
			j.Failf("a consumer was sent damage: %v", err)
		}
		for ; len(pending) > 0 && pending[0].FirstOffset <= batch.LastOffset(); pending = pending[1:] {
			aborting[pending[0].ProducerID] = true
		}
		for r, err := range batch.Records() {
			if err != nil {
				j.Failf("a consumer was sent damage: %v", err)
			}
			found := storedOf(batch, r)
			if found.marker && found.value == abortMarker {
				delete(aborting, found.producerID)
			}
			found.skipped = found.transactional && !found.marker && aborting[found.producerID]
			if found.offset >= from {
				records = append(records, found)
			}
		}
		next = max(next, batch.LastOffset()+1)
	}
	return records, next
}

func storedOf(batch record.Batch, r record.Record) stored {
	found := stored{offset: r.Offset, producerID: batch.ProducerID(), transactional: batch.IsTransactional(), marker: batch.IsControl()}
	if !found.marker {
		found.entry = entry{string(r.Key), string(r.Value)}
	} else if marker, err := r.Marker(); err == nil && marker.Commit {
		found.value = commitMarker
	} else if err == nil {
		found.value = abortMarker
	}
	return found
}

// cursor is a consumer's place in a partition that is neither compacted nor trimmed.
type cursor struct {
	partition topic.Partition
	isolation int8
	next      int64
}

// digest checks an answer as it is read, and returns how many records it had.
func (c *client) digest(at *cursor, answer *kmsg.FetchResponseTopicPartition) int {
	limit, limitName := answer.HighWatermark, "high watermark"
	if at.isolation == readCommitted {
		limit, limitName = min(limit, answer.LastStableOffset), "last stable offset"
	}
	records, _ := c.j.readRecords(answer, at.next)
	for _, r := range records {
		if r.offset != at.next {
			c.j.Failf("%s expected offset %d of %s, and read %d", c.name, at.next, at.partition, r.offset)
		}
		if r.offset >= limit {
			c.j.Failf("%s read offset %d of %s, whose %s was %d", c.name, r.offset, at.partition, limitName, limit)
		}
		c.book.saw(c, at.partition, r.offset, r.entry)
		at.next = r.offset + 1
		switch {
		case at.isolation != readCommitted || !r.transactional || r.marker:
		case r.skipped:
			c.book.decided(c.name, r.transaction(), aborted)
			c.j.Count(abortedSkipped, 1)
		default:
			c.book.decided(c.name, r.transaction(), committed)
			c.j.Count(committedRead, 1)
		}
	}
	c.j.Count(recordsRead, len(records))
	return len(records)
}

func (c *client) consume(ctx context.Context) { c.follow(ctx, readUncommitted) }

func (c *client) consumeCommitted(ctx context.Context) { c.follow(ctx, readCommitted) }

// follow waits at the end of the partitions, where a wrong answer is likeliest. At times it reads a stretch again.
func (c *client) follow(ctx context.Context, isolation int8) {
	cursors := []*cursor{{data[0], isolation, 0}, {data[1], isolation, 0}}
	for c.think(ctx, 1) {
		at := pick(c.random, cursors...)
		if c.random.IntN(30) == 0 {
			at.next = max(0, at.next-c.random.Int64N(40))
		}
		req := fetchRequest(at.partition, at.next, isolation)
		req.MinBytes, req.MaxWaitMillis = 1, 500
		if answer, err := c.fetch(at.partition, req); err == nil {
			c.digest(at, &answer)
		}
	}
}

// consumeInSessions reads from any broker, leader or not, and names only the partitions whose position has moved.
func (c *client) consumeInSessions(ctx context.Context) {
	isolation := pick[int8](c.random, readUncommitted, readCommitted)
	cursors := []*cursor{{data[0], isolation, 0}, {data[1], isolation, 0}}
	for c.think(ctx, 1) {
		broker := c.anyBroker()
		if view, err := c.metadata(broker, dataTopic); err == nil {
			c.readSession(ctx, broker, partitionsOf(view), cursors)
		}
	}
}

func (c *client) readSession(ctx context.Context, broker int32, view clusterView, cursors []*cursor) {
	const requestsPerSession = 8
	moved, session := cursors, int32(0)
	for epoch := int32(0); epoch < requestsPerSession && c.think(ctx, 1); epoch++ {
		req := fetchRequest(data[0], 0, cursors[0].isolation)
		req.SessionID, req.SessionEpoch, req.MinBytes, req.MaxWaitMillis = session, epoch, 1, 300
		req.Topics[0].Partitions = nil
		for _, at := range moved {
			req.Topics[0].Partitions = append(req.Topics[0].Partitions, fetchRequest(at.partition, at.next, 0).Topics[0].Partitions[0])
		}
		resp, err := askBroker[*kmsg.FetchResponse](c, broker, req)
		if err != nil || resp.ErrorCode != 0 || resp.SessionID == 0 {
			return
		}
		moved, session = nil, resp.SessionID
		for _, t := range resp.Topics {
			for _, answer := range t.Partitions {
				at := cursors[answer.Partition]
				if n := c.digest(at, &answer); n > 0 {
					moved = append(moved, at)
					c.j.Count(sessionReads, n*int(min(epoch, 1)))
					if view[at.partition].Leader != broker {
						c.j.Count(followerReads, n)
					}
				}
			}
		}
	}
}
