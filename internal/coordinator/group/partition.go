package group

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// tickSpacing keeps a large group whose deadlines fall close together from
// being scanned once for each.
const tickSpacing = 10 * time.Millisecond

// partition is the state of one partition of __consumer_offsets, and the driver
// of its groups. Its methods run as operations of its shard.
type partition struct {
	shard    *coordinator.Shard
	settings *config.Live

	groups map[string]*group
	// lastGroupDeletion is the last deletion of a group, on which any absence depends.
	lastGroupDeletion coordinator.Position

	transactions  map[int64]*transaction // the open ones, by producer id
	verifications map[*verification]struct{}

	// doomed holds deleted partitions whose offsets are still to be erased, each
	// with the end of the log when it was deleted.
	doomed           map[topic.Partition]coordinator.Position
	cleanupScheduled bool
}

func (p *partition) limits() limits {
	settings := p.settings.Broker()
	return limits{maxSize: settings.GroupMaxSize, initialRebalanceDelay: settings.GroupInitialRebalanceDelay}
}

// Replay implements coordinator.State.
func (p *partition) Replay(entry coordinator.Entry) error {
	if entry.Marker != nil {
		p.endTransaction(entry.Producer.ID, entry.Marker.Commit, 0)
		return nil
	}
	k, err := parseKey(entry.Key)
	if err != nil {
		return err
	}
	if !k.isOffset {
		return p.replayGroup(k.group, entry.Value)
	}
	if entry.Value == nil {
		if g := p.groups[k.group]; g != nil {
			g.offsets.erase(k.partition, 0)
			p.dropIfBlank(g)
		}
		return nil
	}
	o, err := parseOffset(entry.Value)
	if err != nil {
		return err
	}
	o.written = coordinator.Position(entry.Offset + 1)
	p.applyOffset(p.groupOrNew(k.group), entry.Producer, k.partition, o, 0)
	return nil
}

// replayGroup replaces all of a group but its offsets, which have their own keys.
func (p *partition) replayGroup(id string, value []byte) (err error) {
	g := newGroup(id, p.limits(), time.Time{})
	if value != nil {
		if g, err = parseGroup(id, p.limits(), value); err != nil {
			return err
		}
	}
	if former := p.groups[id]; former != nil {
		g.offsets = former.offsets
	}
	put(&p.groups, id, g)
	p.dropIfBlank(g)
	return nil
}

// dropIfBlank forgets a group of which the log holds nothing.
func (p *partition) dropIfBlank(g *group) {
	if g.generation == 0 && g.state == empty && g.offsets.isEmpty() {
		delete(p.groups, g.id)
	}
}

// Start implements coordinator.State.
func (p *partition) Start() {
	for _, g := range p.groups {
		p.dropIfBlank(g)
		p.apply(g, g.onLoaded)
	}
	p.scheduleCleanup()
}

func (p *partition) groupOrNew(id string) *group {
	g := p.groups[id]
	if g == nil {
		g = newGroup(id, p.limits(), time.Now())
		g.offsets.erased = p.lastGroupDeletion
		put(&p.groups, id, g)
	}
	return g
}

// getOrCreate is groupOrNew for a request: what it creates must expire some day.
func (p *partition) getOrCreate(id string) *group {
	g := p.groupOrNew(id)
	p.scheduleCleanup()
	return g
}

// apply gives a group one event, and carries out the effects.
func (p *partition) apply(g *group, event func(now time.Time)) {
	now := time.Now()
	event(now)
	if cause := g.effects.rebalanceCause; cause != "" {
		g.effects.rebalanceCause = ""
		p.shard.Logger().Info("group is rebalancing", "group", g.id, "generation", g.generation, "cause", cause)
	}
	if g.effects.tickMoved {
		g.effects.tickMoved = false
		p.scheduleTick(g, g.effects.tickAt)
	}
	stores := g.effects.stores
	g.effects.stores = nil
	for _, done := range stores {
		p.storeGroup(g, done)
	}
}

func groupTimer(id string) coordinator.TimerKey { return coordinator.TimerKey{Kind: "group", ID: id} }

func (p *partition) scheduleTick(g *group, at time.Time) {
	p.shard.Schedule(groupTimer(g.id), at, func() {
		p.apply(g, func(now time.Time) {
			g.tick(now)
			if soonest := now.Add(tickSpacing); g.effects.tickMoved && g.effects.tickAt.Before(soonest) {
				g.effects.tickAt = soonest
			}
		})
	})
}

// storeGroup writes a group's record, and tells the group when it is committed.
func (p *partition) storeGroup(g *group, done func(storeResult)) {
	position, err := p.shard.Write(groupRecord(g))
	appended := err == nil
	finish := func(err error) {
		if err != nil && !errors.Is(err, kerr.NotCoordinator) {
			p.shard.Logger().Warn("cannot save a group", "group", g.id, "error", err)
		}
		if p.groups[g.id] == g {
			p.apply(g, func(now time.Time) { done(storeResult{now, storeError(err), appended}) })
		}
	}
	if appended {
		p.shard.Then(position, finish)
	} else {
		finish(err)
	}
}

// storeError returns what the members are told when their group was not saved.
func storeError(err error) *kerr.Error {
	switch apiErr := toAPIError(err); apiErr {
	case kerr.RequestTimedOut:
		return kerr.RebalanceInProgress
	case kerr.MessageTooLarge, kerr.RecordListTooLarge:
		return kerr.UnknownServerError
	default:
		return apiErr
	}
}

// commit writes the offsets of those rows that carry no refusal, as part of a
// transaction if there is a producer.
func (p *partition) commit(g *group, producer *coordinator.Producer, all entries) (position coordinator.Position, err error) {
	records := make([]coordinator.Record, 0, len(all))
	for r := range all.accepted {
		records = append(records, offsetRecord(g.id, r.partition, r.offset))
	}
	if producer != nil {
		position, err = p.shard.WriteInTransaction(*producer, records...)
	} else {
		position, err = p.shard.Write(records...)
	}
	if err != nil {
		return 0, err
	}
	g.offsets.settle(p.shard.Committed())
	for r := range all.accepted {
		r.offset.written = position
		p.applyOffset(g, producer, r.partition, r.offset, position)
	}
	return position, nil
}

// applyOffset is where a written offset and a replayed one meet.
func (p *partition) applyOffset(g *group, producer *coordinator.Producer, tp topic.Partition, o offset, at coordinator.Position) {
	if producer == nil {
		g.offsets.set(tp, o, at)
		return
	}
	g.offsets.stage(producer.ID, tp, o)
	p.enlist(*producer, g.id)
}
