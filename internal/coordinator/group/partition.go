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
	// groupErased is the last deletion of a group, on which any absence depends.
	groupErased coordinator.Position

	transactions  map[int64]*transaction // the open ones, by producer id
	verifications map[*verification]struct{}

	// doomed holds deleted partitions whose offsets are still to be erased, each
	// with the end of the log when it was deleted.
	doomed         map[topic.Partition]coordinator.Position
	sweepScheduled bool
}

func (p *partition) rules() rules {
	settings := p.settings.Broker()
	return rules{maxSize: settings.GroupMaxSize, initialDelay: settings.GroupInitialRebalanceDelay}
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
	g := newGroup(id, p.rules(), time.Time{})
	if value != nil {
		if g, err = parseGroup(id, p.rules(), value); err != nil {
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
	if g.generation == 0 && g.phase == empty && g.offsets.isEmpty() {
		delete(p.groups, g.id)
	}
}

// Start implements coordinator.State.
func (p *partition) Start() {
	for _, g := range p.groups {
		p.dropIfBlank(g)
		p.drive(g, g.resume)
	}
	p.scheduleSweep()
}

func (p *partition) groupOrNew(id string) *group {
	g := p.groups[id]
	if g == nil {
		g = newGroup(id, p.rules(), time.Now())
		g.offsets.erased = p.groupErased
		put(&p.groups, id, g)
	}
	return g
}

// open is groupOrNew for a request: what it creates must expire some day.
func (p *partition) open(id string) *group {
	g := p.groupOrNew(id)
	p.scheduleSweep()
	return g
}

// drive gives a group one event, and carries out the effects.
func (p *partition) drive(g *group, event func(now time.Time)) {
	now := time.Now()
	event(now)
	if cause := g.effects.rebalanceCause; cause != "" {
		g.effects.rebalanceCause = ""
		p.shard.Logger().Info("group is rebalancing", "group", g.id, "generation", g.generation, "cause", cause)
	}
	if g.effects.wakeMoved {
		g.effects.wakeMoved = false
		p.wake(g, g.effects.wakeAt)
	}
	saves := g.effects.saves
	g.effects.saves = nil
	for _, done := range saves {
		p.save(g, done)
	}
}

func groupTimer(id string) coordinator.TimerKey { return coordinator.TimerKey{Kind: "group", ID: id} }

func (p *partition) wake(g *group, at time.Time) {
	p.shard.Schedule(groupTimer(g.id), at, func() {
		p.drive(g, func(now time.Time) {
			g.tick(now)
			if soonest := now.Add(tickSpacing); g.effects.wakeMoved && g.effects.wakeAt.Before(soonest) {
				g.effects.wakeAt = soonest
			}
		})
	})
}

// save writes a group's record, and tells the group when it is committed.
func (p *partition) save(g *group, done func(saveResult)) {
	position, err := p.shard.Write(groupRecord(g))
	appended := err == nil
	finish := func(err error) {
		if err != nil && !errors.Is(err, kerr.NotCoordinator) {
			p.shard.Logger().Warn("cannot save a group", "group", g.id, "error", err)
		}
		if p.groups[g.id] == g {
			p.drive(g, func(now time.Time) { done(saveResult{now, saveRefusal(err), appended}) })
		}
	}
	if appended {
		p.shard.Then(position, finish)
	} else {
		finish(err)
	}
}

// saveRefusal returns what the members are told when their group was not saved.
func saveRefusal(err error) *kerr.Error {
	switch refusal := refusalOf(err); refusal {
	case kerr.RequestTimedOut:
		return kerr.RebalanceInProgress
	case kerr.MessageTooLarge, kerr.RecordListTooLarge:
		return kerr.UnknownServerError
	default:
		return refusal
	}
}

// commit writes the offsets of those rows that carry no refusal, as part of a
// transaction if there is a producer.
func (p *partition) commit(g *group, producer *coordinator.Producer, all rows) (position coordinator.Position, err error) {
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
