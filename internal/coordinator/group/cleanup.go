package group

import (
	"time"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

const (
	// tombstoneBatchBytes keeps a large deletion below the topic's batch limit.
	tombstoneBatchBytes = 64 << 10
	// eraseRetryDelay spaces out attempts to erase a deleted topic's offsets.
	eraseRetryDelay = time.Second
)

var (
	cleanupTimer = coordinator.TimerKey{Kind: "sweep"}
	doomedTimer  = coordinator.TimerKey{Kind: "doomed"}
)

// erase deletes a group's offsets in the given partitions, and then the group
// if that leaves nothing of it. It returns what their absence depends on.
func (p *partition) erase(g *group, partitions []topic.Partition) (coordinator.Position, error) {
	for len(partitions) > 0 {
		var tombstones []coordinator.Record
		for size := 0; len(tombstones) < len(partitions) && size < tombstoneBatchBytes; {
			key := offsetKey(g.id, partitions[len(tombstones)])
			tombstones = append(tombstones, coordinator.Record{Key: key})
			size += len(key)
		}
		position, err := p.shard.Write(tombstones...)
		if err != nil {
			return 0, err
		}
		for _, tp := range partitions[:len(tombstones)] {
			g.offsets.erase(tp, position)
		}
		partitions = partitions[len(tombstones):]
	}
	if g.state != empty || !g.offsets.isEmpty() {
		return g.offsets.erased, nil
	}

	position := g.offsets.erased
	// A group that never had a generation never had a record.
	if g.generation > 0 {
		var err error
		if position, err = p.shard.Write(coordinator.Record{Key: groupKey(g.id)}); err != nil {
			return 0, err
		}
	}
	delete(p.groups, g.id)
	p.shard.Cancel(groupTimer(g.id))
	p.lastGroupDeletion = max(p.lastGroupDeletion, position)
	return position, nil
}

// scheduleCleanup makes sure of a sweep, unless there is nothing that could expire.
func (p *partition) scheduleCleanup() {
	if !p.cleanupScheduled && len(p.groups) > 0 {
		p.cleanupScheduled = true
		p.shard.Schedule(cleanupTimer, time.Now().Add(p.settings.Broker().OffsetsRetentionCheckInterval), p.cleanup)
	}
}

// cleanup deletes expired offsets, and empty groups that have none left.
func (p *partition) cleanup() {
	now, retention, committed := time.Now(), p.settings.Broker().OffsetsRetention, p.shard.Committed()
	count := 0
	for _, g := range p.groups {
		if g.offsets.settle(committed); len(g.offsets.replaced) == 0 {
			g.offsets.replaced = nil // an idle group gives the room back
		}
		expired := g.expired(retention, now)
		if _, err := p.erase(g, expired); err != nil {
			p.shard.Logger().Warn("cannot delete expired offsets; the next check tries again", "error", err)
			break
		}
		count += len(expired)
	}
	if count > 0 {
		p.shard.Logger().Info("offsets have expired", "count", count)
	}
	p.cleanupScheduled = false
	p.scheduleCleanup()
}

// deleteOffsets erases every offset in partitions that have been deleted.
func (p *partition) deleteOffsets(deleted []topic.Partition) {
	if len(p.groups) == 0 {
		return
	}
	for _, tp := range deleted {
		put(&p.doomed, tp, p.shard.End())
	}
	p.eraseDoomed()
}

// eraseDoomed tries until the log takes the tombstones, so that a topic of the
// same name does not inherit the offsets. What is committed meanwhile stays.
func (p *partition) eraseDoomed() {
	for _, g := range p.groups {
		stale := g.offsets.partitionsWhere(func(tp topic.Partition) bool {
			deletedAt, ok := p.doomed[tp]
			return ok && g.offsets.lastWritten(tp) <= deletedAt
		})
		if _, err := p.erase(g, stale); err != nil {
			p.shard.Schedule(doomedTimer, time.Now().Add(eraseRetryDelay), p.eraseDoomed)
			return
		}
	}
	p.doomed = nil
	p.shard.Cancel(doomedTimer)
}
