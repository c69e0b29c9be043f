package group

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/coordinator/group/modern"
	"github.com/klamm-mq/klamm/internal/coordinator/late"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/coordrecord"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// writeRetryDelay is the wait before a write that no client repeats is tried again.
const writeRetryDelay = time.Second

// modernGroup is a consumer group or a share group, and what its partition keeps for it.
type modernGroup struct {
	*modern.Group
	// position is the end of its last record, which every response about it waits for.
	position coordinator.Position
	// changedAt is the time of that record. In an empty group, the last member left then.
	changedAt      time.Time
	timerAt        time.Time // zero if no tick is scheduled
	refusedCommits late.Refusals
	shareCalls
}

// findModern returns nil if there is no such group, or a classic one has superseded it.
func (p *partition) findModern(id string) *modernGroup {
	if p.groups[id] != nil {
		return nil
	}
	return p.modern[id]
}

// findOfType returns a consumer group or a share group, or else GROUP_ID_NOT_FOUND. With
// create, it makes one if the id is free, which the partition keeps once it has a record.
func (p *partition) findOfType(id string, share, create bool) (*modernGroup, error) {
	wanted := map[bool]string{false: "consumer", true: "share"}
	switch g := p.findModern(id); {
	case g != nil && g.Share == share:
		return g, nil
	case g != nil:
		return nil, apierr.New(kerr.GroupIDNotFound, "group %q is a %s group, not a %s group", id, g.Type(), wanted[share])
	case p.groups[id] != nil:
		return nil, apierr.New(kerr.GroupIDNotFound, "group %q is a classic group, not a %s group", id, wanted[share])
	case !create:
		return nil, apierr.New(kerr.GroupIDNotFound, "there is no group %q", id)
	}
	return &modernGroup{Group: modern.New(id, share)}, nil
}

func (p *partition) replayModern(key coordrecord.Key, entry coordinator.Entry) (err error) {
	var value coordrecord.Value
	g, share := p.modern[key.Group], key.Type.IsShare()
	if entry.Value != nil {
		if value, err = key.Type.Decode(entry.Value); err != nil {
			return err
		}
		if delete(p.groups, key.Group); g == nil || g.Share != share {
			g = &modernGroup{Group: modern.New(key.Group, share)}
		}
	}
	if g != nil && g.Share == share {
		g.Replay(key, value)
		g.changedAt = time.UnixMilli(entry.Timestamp)
		p.keepIfExists(g)
	}
	return nil
}

func (p *partition) keepIfExists(g *modernGroup) {
	if g.Exists() {
		p.modern[g.ID] = g
	} else {
		delete(p.modern, g.ID)
	}
}

func (p *partition) env(g *modernGroup) modern.Env {
	return modern.Env{Now: time.Now(), Cluster: p.shard.Metadata(), Broker: &p.settings.Broker().GroupProtocols, Settings: p.settings.Group(g.ID)}
}

// updateMixed gives a consumer group an event of the classic protocol, and writes what it
// has changed. It returns the error of the write, or else that of the event.
func (p *partition) updateMixed(g *modernGroup, event func(modern.Env) error) (coordinator.Position, error) {
	eventErr := event(p.env(g))
	written, err := p.store(g, nil, nil)
	if err == nil && written > 0 {
		p.maybeDowngrade(g)
	}
	return g.position, cmp.Or(err, eventErr)
}

// store writes a group's changes, between other records, and returns how many records it
// wrote in all. They are one batch if the topic allows one of that size.
func (p *partition) store(g *modernGroup, before, after []coordinator.Record) (written int, err error) {
	if changes := g.Changes(); len(changes) > 0 {
		records := slices.Grow(slices.Clip(before), len(changes)+len(after))
		for _, c := range changes {
			r := coordinator.Record{Key: c.Key.Encode()}
			if c.Value != nil {
				r.Value = c.Key.Type.Encode(c.Value)
			}
			if c.OnlyRaisesEpoch() {
				r.Flush = coordinator.SkipFlush
			}
			records = append(records, r)
		}
		settings := p.settings.Topic(topic.ConsumerOffsets)
		// The rest is for the batch's header, and for data that compression enlarges.
		batchBytes := min(settings.MaxMessageBytes, settings.SegmentBytes) / 8 * 7
		err = coordinator.WriteBatches(p.shard, append(records, after...), batchBytes,
			func(r coordinator.Record) coordinator.Record { return r },
			func(_ coordinator.Record, at coordinator.Position) { written, g.position = written+1, at })
		if g.Commit(min(max(written-len(before), 0), len(changes))); written > 0 {
			g.changedAt = time.Now()
			p.stored(g)
		}
	}
	if p.findModern(g.ID) == g {
		p.scheduleModernTick(g, g.TickAt())
	}
	return written, err
}

func (p *partition) stored(g *modernGroup) {
	p.keepIfExists(g)
	p.scheduleCleanup()
	if !g.Exists() {
		p.shard.Cancel(modernTimer(g.ID))
		p.lastGroupDeletion = g.position
	}
}

func modernTimer(id string) coordinator.TimerKey { return coordinator.TimerKey{Kind: "modern", ID: id} }

// scheduleModernTick makes sure that the group has a tick by the given time, if that is set.
func (p *partition) scheduleModernTick(g *modernGroup, at time.Time) {
	if at.IsZero() || !g.timerAt.IsZero() && g.timerAt.Sub(at) < tickSpacing {
		return
	}
	if soonest := time.Now().Add(tickSpacing); at.Before(soonest) {
		at = soonest
	}
	g.timerAt = at
	p.shard.Schedule(modernTimer(g.ID), at, func() {
		g.timerAt = time.Time{}
		causes := g.Tick(p.env(g))
		if _, err := p.store(g, nil, nil); err != nil {
			p.scheduleModernTick(g, time.Now().Add(writeRetryDelay))
			return
		}
		for member, cause := range causes {
			p.shard.Logger().Info("removed a member from its group", "group", g.ID, "member", member, "cause", cause)
		}
		p.maybeDowngrade(g)
	})
}

// modernError returns the error for a member whose records could not be stored.
func modernError(err error) error {
	switch {
	case errors.Is(err, kerr.RequestTimedOut):
		return apierr.New(kerr.CoordinatorNotAvailable, "%w", err)
	case errors.Is(err, kerr.MessageTooLarge), errors.Is(err, kerr.RecordListTooLarge):
		return apierr.New(kerr.UnknownServerError, "a record of the group is too large for %s: %w", topic.ConsumerOffsets, err)
	}
	return err
}
