package group

import (
	"time"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

var cleanupTimer = coordinator.TimerKey{Kind: "cleanup"}

func (p *partition) isUnused(g *group) bool { return g.state == empty && !p.offsets.HasOffsets(g.id) }

// deleteIfUnused deletes a group that has neither members nor offsets. It returns
// the Position of the latest deletion of the group or its offsets.
func (p *partition) deleteIfUnused(g *group) (position coordinator.Position, err error) {
	if position = p.offsets.LastDeletion(g.id); !p.isUnused(g) {
		return position, nil
	}
	// A group that never had a generation never had a record.
	if g.generation > 0 {
		if position, err = p.shard.Write(coordinator.Record{Key: encodeKey(g.id)}); err != nil {
			return 0, err
		}
	}
	delete(p.groups, g.id)
	p.shard.Cancel(groupTimer(g.id))
	p.lastGroupDeletion = max(p.lastGroupDeletion, position)
	return position, nil
}

// scheduleCleanup schedules the next retention check, unless nothing could expire.
func (p *partition) scheduleCleanup() {
	if !p.cleanupScheduled && len(p.groups) > 0 {
		p.cleanupScheduled = true
		p.shard.Schedule(cleanupTimer, time.Now().Add(p.settings.Broker().OffsetsRetentionCheckInterval), p.cleanup)
	}
}

// cleanup deletes expired offsets, and empty groups that have none left. It also
// stores the topic ids that offsets lack.
func (p *partition) cleanup() {
	now, retention := time.Now(), p.settings.Broker().OffsetsRetention
	count := 0
	for _, g := range p.groups {
		expired, err := p.offsets.DeleteExpired(g.id, g.offsetExpiration(retention), now)
		if err == nil {
			_, err = p.deleteIfUnused(g)
		}
		if err != nil {
			p.shard.Logger().Warn("cannot delete expired offsets; the next check tries again", "error", err)
			break
		}
		count += expired
	}
	if count > 0 {
		p.shard.Logger().Info("offsets have expired", "count", count)
	}
	p.offsets.AssumeTopicIDs()
	if err := p.offsets.StoreTopicIDs(); err != nil {
		p.shard.Logger().Warn("cannot add topic ids to old offsets; the next check tries again", "error", err)
	}
	p.cleanupScheduled = false
	p.scheduleCleanup()
}

// deleteOffsets deletes the offsets in the partitions of deleted topics, and then
// the empty groups that have none left.
func (p *partition) deleteOffsets(deleted []topic.Partition) {
	if len(p.groups) == 0 {
		return
	}
	p.offsets.DeletePartitions(deleted, func() error {
		for _, g := range p.groups {
			if _, err := p.deleteIfUnused(g); err != nil {
				return err
			}
		}
		return nil
	})
}
