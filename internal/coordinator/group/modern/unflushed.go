package modern

// A rebalance leaves most members their partitions, and only raises their epochs. Such a
// record needs no flush: if a power failure takes it, the member itself knows its epoch,
// and owns what the record before says.

import "github.com/klamm-mq/klamm/internal/kafka/coordrecord"

// OnlyRaisesEpoch reports whether the group can do without the change.
func (c Change) OnlyRaisesEpoch() bool {
	before, _ := c.previous.(*coordrecord.Current)
	after, _ := c.Value.(*coordrecord.Current)
	return before != nil && after != nil && !c.member.IsClassic() && isSettled(before) && isSettled(after) &&
		after.Epoch > before.Epoch && after.Assigned.Equal(before.Assigned)
}

func isSettled(current *coordrecord.Current) bool {
	return current.State == coordrecord.Stable && current.Epoch > JoinEpoch
}

// mayHaveLostEpoch reports whether a member could have been given an epoch that the log lacks.
func (g *Group) mayHaveLostEpoch(m *Member, epoch int32) bool {
	return m.Current.Epoch < epoch && epoch <= g.loadedEpoch && isSettled(m.Current) && !m.IsClassic()
}

func (g *Group) restoreEpoch(m *Member, epoch int32) {
	current := *m.Current
	current.Epoch, current.PreviousEpoch = epoch, current.Epoch
	g.put(coordrecord.KindCurrent, m.ID, &current)
}
