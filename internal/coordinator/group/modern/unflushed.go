package modern

// A rebalance leaves most members their partitions, and only raises their epochs. Such a
// record needs no flush: if a power failure takes it, the member itself knows its epoch,
// and owns what the record before says.

import "github.com/klamm-mq/klamm/internal/kafka/coordrecord"

// OnlyRaisesEpoch reports whether the change gives a stable member a later epoch, and nothing else.
func (c Change) OnlyRaisesEpoch() bool {
	before, _ := c.previous.(*coordrecord.Current)
	after, _ := c.Value.(*coordrecord.Current)
	return before != nil && after != nil && !c.member.IsClassic() && isSettled(before) && isSettled(after) &&
		after.Epoch > before.Epoch && after.Assigned.Equal(before.Assigned)
}

func isSettled(current *coordrecord.Current) bool {
	return current.State == coordrecord.Stable && current.Epoch > JoinEpoch
}

// mayHaveLostEpoch reports whether records that only raise an epoch could have led the member
// to this one. Other records can be lost too, as in an unclean election. That must fence it.
func (g *Group) mayHaveLostEpoch(m *Member, epoch int32) bool {
	return m.Current.Epoch < epoch && epoch <= g.loadedEpoch && isSettled(m.Current) && !m.IsClassic() &&
		(epoch < g.TargetEpoch() || m.Target.Partitions.Equal(m.Current.Assigned))
}

// restoreEpoch gives a member the epoch of its heartbeat, if the log may have lost that.
func (g *Group) restoreEpoch(m *Member, h Heartbeat) (restored bool) {
	if !g.mayHaveLostEpoch(m, h.Epoch) || h.Owned != nil && !ownsOnly(h.Owned, m.Current.Assigned) {
		return false
	}
	current := *m.Current
	current.Epoch, current.PreviousEpoch = h.Epoch, current.Epoch
	g.put(coordrecord.KindCurrent, m.ID, &current)
	return true
}
