package offsets

import (
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

const (
	// batchBytes keeps a write of many offsets below the topic's max.message.bytes.
	batchBytes = 64 << 10
	// deleteRetryDelay is the wait between attempts to delete a deleted topic's offsets.
	deleteRetryDelay = time.Second
)

var deleteRetryTimer = coordinator.TimerKey{Kind: "delete-offsets"}

// LastDeletion returns the Position that a response must wait for before it shows
// that a group's offsets are gone.
func (s *Store) LastDeletion(groupID string) coordinator.Position {
	return s.group(groupID).lastDeletion
}

// Delete deletes a group's committed and pending offsets in the partitions.
func (s *Store) Delete(groupID string, partitions []topic.Partition) error {
	g := s.group(groupID)
	return s.writeTombstones(g, slices.DeleteFunc(slices.Clone(partitions), func(tp topic.Partition) bool { return g.lastWrite(tp).position == 0 }))
}

// DeleteAll deletes all of a group's committed and pending offsets.
func (s *Store) DeleteAll(groupID string) error {
	g := s.group(groupID)
	return s.writeTombstones(g, g.partitions(anyPartition))
}

func (s *Store) writeTombstones(g *groupOffsets, partitions []topic.Partition) error {
	defer s.removeIfEmpty(g)
	encode := func(tp topic.Partition) []byte { return EncodeKey(g.id, tp) }
	return coordinator.WriteTombstones(s.shard, partitions, batchBytes, encode, g.delete)
}

// Expiration says when one group's offsets expire.
type Expiration struct {
	Retention time.Duration
	// Since is when retention began, except for an offset that was committed later.
	Since time.Time
	// InUse reports whether a topic's offsets must be kept, whatever their age.
	InUse func(topic string) bool
}

func (e Expiration) expired(o Offset, now time.Time) bool {
	if o.ExpireTimestamp != None {
		return now.UnixMilli() >= o.ExpireTimestamp
	}
	return min(now.Sub(time.UnixMilli(o.CommitTimestamp)), now.Sub(e.Since)) >= e.Retention
}

// DeleteExpired deletes a group's expired offsets, except in partitions with a
// pending offset. It returns how many expired.
func (s *Store) DeleteExpired(groupID string, e Expiration, now time.Time) (int, error) {
	g := s.group(groupID)
	if g.trimHistory(s.shard.HighWatermark()); len(g.history) == 0 {
		g.history = nil // free an idle group's memory
	}
	var expired []topic.Partition
	for tp, o := range g.committed {
		if !e.InUse(tp.Topic) && !g.hasPending(tp) && e.expired(o, now) {
			expired = append(expired, tp)
		}
	}
	return len(expired), s.writeTombstones(g, expired)
}

// DeletePartitions deletes every group's offsets in the partitions of deleted
// topics, and then calls next. It retries until both succeed. Offsets committed
// meanwhile stay.
func (s *Store) DeletePartitions(deleted []topic.Partition, next func() error) {
	for _, tp := range deleted {
		put(&s.deletedPartitions, tp, s.shard.End())
	}
	if s.deleteStale() != nil || next() != nil {
		s.shard.Schedule(deleteRetryTimer, time.Now().Add(deleteRetryDelay), func() { s.DeletePartitions(nil, next) })
		return
	}
	s.deletedPartitions = nil
	s.shard.Cancel(deleteRetryTimer)
}

// deleteStale deletes the offsets that are older than their partition's deletion, unless
// they are known to be a later topic's.
func (s *Store) deleteStale() error {
	for _, g := range s.groups {
		stale := g.partitions(func(tp topic.Partition) bool {
			deletedAt, ok := s.deletedPartitions[tp]
			last := g.lastWrite(tp)
			return ok && last.position <= deletedAt && !s.isOfCurrentTopic(tp, last)
		})
		if err := s.writeTombstones(g, stale); err != nil {
			return err
		}
	}
	return nil
}
