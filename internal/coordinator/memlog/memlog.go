// Package memlog is a coordinator.Log in memory, for tests that decide when
// replication happens and when an append fails. It has one lock, which it
// never holds while waiting.
package memlog

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// Log holds partitions that start empty, led at epoch 0, and that commit each
// append at once. The zero Log is ready for use.
type Log struct {
	mu         sync.Mutex
	partitions map[topic.Partition]*partition
	changed    chan struct{}
	stalled    bool
	faults     Faults
}

// Faults are the errors that a Log returns in place of success.
type Faults struct {
	Read error
	// Append refuses a batch, and AfterAppend fails though it was written.
	Append, AfterAppend error
	// Acknowledge fails a write's Wait once the batch is committed.
	Acknowledge error
}

type partition struct {
	batches            []record.Batch
	epoch              int32
	highWatermark, end int64
	flushed            int64
}

// change runs edit under the lock, then replicates and wakes the waiters.
func (l *Log) change(edit func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	edit()
	if !l.stalled {
		for _, p := range l.partitions {
			p.highWatermark = p.end
		}
	}
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

func (l *Log) partition(tp topic.Partition) *partition {
	if l.partitions == nil {
		l.partitions = map[topic.Partition]*partition{}
	}
	if l.partitions[tp] == nil {
		l.partitions[tp] = &partition{}
	}
	return l.partitions[tp]
}

func (p *partition) add(batch record.Batch) {
	p.batches = append(p.batches, batch)
	p.end = batch.LastOffset() + 1
}

func (p *partition) truncate(end int64) {
	p.batches = slices.DeleteFunc(p.batches, func(b record.Batch) bool { return b.LastOffset() >= end })
	p.end, p.highWatermark, p.flushed = end, min(p.highWatermark, end), min(p.flushed, end)
}

func (p *partition) checkEpoch(leaderEpoch int32) error {
	if leaderEpoch != p.epoch {
		return apierr.New(kerr.NotLeaderForPartition, "the leader epoch is %d, not %d", p.epoch, leaderEpoch)
	}
	return nil
}

// Stall stops every high watermark until Resume.
func (l *Log) Stall() { l.change(func() { l.stalled = true }) }

// Resume commits everything, and each later append at once.
func (l *Log) Resume() { l.change(func() { l.stalled = false }) }

// Fail replaces the faults.
func (l *Log) Fail(faults Faults) { l.change(func() { l.faults = faults }) }

// SetEpoch starts another leadership of a partition, and ends the last.
func (l *Log) SetEpoch(tp topic.Partition, leaderEpoch int32) {
	l.change(func() { l.partition(tp).epoch = leaderEpoch })
}

// LoseUncommitted truncates a partition to its high watermark.
func (l *Log) LoseUncommitted(tp topic.Partition) {
	l.change(func() { l.partition(tp).truncate(l.partition(tp).highWatermark) })
}

// LoseUnflushed takes from a partition what a power failure could.
func (l *Log) LoseUnflushed(tp topic.Partition) {
	l.change(func() { l.partition(tp).truncate(l.partition(tp).flushed) })
}

// Restore adds the batches of a segment file, at the offsets that they carry.
func (l *Log) Restore(tp topic.Partition, segment []byte) error {
	for len(segment) > 0 {
		batch, rest, err := record.Next(segment)
		if err != nil {
			return fmt.Errorf("restoring %s: %w", tp, err)
		}
		l.change(func() { l.partition(tp).add(batch) })
		segment = rest
	}
	return nil
}

// Batches returns what a partition holds, committed or not.
func (l *Log) Batches(tp topic.Partition) []record.Batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.partition(tp).batches)
}

// Bounds implements coordinator.Log.
func (l *Log) Bounds(tp topic.Partition) (coordinator.Bounds, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.partition(tp)
	return coordinator.Bounds{HighWatermark: p.highWatermark, End: p.end}, nil
}

// Read implements coordinator.Log. Like a file, it cuts the last batch short.
func (l *Log) Read(dst []byte, tp topic.Partition, offset int64, maxBytes int) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p, start := l.partition(tp), len(dst)
	for _, batch := range p.batches {
		if last := batch.LastOffset(); last < offset || last >= p.highWatermark {
			continue
		}
		if room := maxBytes - (len(dst) - start); len(dst) > start && len(batch) > room {
			return append(dst, batch[:max(room, 0)]...), l.faults.Read
		}
		dst = append(dst, batch...)
	}
	return dst, l.faults.Read
}

// Append implements coordinator.Log.
func (l *Log) Append(tp topic.Partition, leaderEpoch int32, data []byte, flush coordinator.Flush) (appended coordinator.Appended, err error) {
	l.change(func() {
		p := l.partition(tp)
		if err = p.checkEpoch(leaderEpoch); err != nil {
			return
		}
		if err = l.faults.Append; err != nil {
			return
		}
		batch := record.Batch(slices.Clone(data))
		batch.SetBaseOffset(p.end)
		batch.SetLeaderEpoch(leaderEpoch)
		if p.add(batch); flush == coordinator.AwaitFlush {
			p.flushed = p.end
		}
		end, ackErr := p.end, l.faults.Acknowledge
		appended, err = coordinator.Appended{Base: batch.BaseOffset(), End: end}, l.faults.AfterAppend
		appended.Wait = func(ctx context.Context) error {
			if err := l.AwaitCommitted(ctx, tp, leaderEpoch, end); err != nil {
				return err
			}
			return ackErr
		}
	})
	return appended, err
}

// AwaitCommitted implements coordinator.Log.
func (l *Log) AwaitCommitted(ctx context.Context, tp topic.Partition, leaderEpoch int32, end int64) error {
	for {
		changed, err := l.check(tp, leaderEpoch, end)
		if changed == nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return apierr.New(kerr.RequestTimedOut, "offset %d of %s is not committed", end-1, tp)
		}
	}
}

// check returns a channel if the wait must go on, and otherwise its result.
func (l *Log) check(tp topic.Partition, leaderEpoch int32, end int64) (<-chan struct{}, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.partition(tp)
	if err := p.checkEpoch(leaderEpoch); err != nil || p.highWatermark >= end {
		return nil, err
	}
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return l.changed, nil
}

// Metadata returns a cache that knows topics with these numbers of partitions.
func Metadata(topics map[string]int32) *metadata.Cache {
	cache := metadata.NewCache()
	for name, count := range topics {
		t := metadata.Topic{Name: name}
		for index := range count {
			t.Partitions = append(t.Partitions, &metadata.Partition{Index: index, Replicas: []int32{0}, ISR: []int32{0}})
		}
		cache.Apply(metadata.Update{Topics: []metadata.Topic{t}})
	}
	return cache
}
