package modern

import "time"

// TickAt returns when to call Tick, or zero. It may be early, never late. A heartbeat
// only moves a deadline later, so it leaves this alone.
func (g *Group) TickAt() time.Time { return g.tickAt }

func (g *Group) watch(deadline time.Time) time.Time {
	if g.tickAt.IsZero() || deadline.Before(g.tickAt) {
		g.tickAt = deadline
	}
	return deadline
}

func (g *Group) renewSession(env Env, m *Member) {
	timeout := env.Settings.ConsumerSessionTimeout
	switch {
	case g.Share:
		timeout = env.Settings.ShareSessionTimeout
	case m.IsClassic():
		timeout = millis(m.Metadata.Classic.SessionTimeoutMillis)
	}
	m.sessionDeadline = g.watch(env.Now.Add(timeout))
}

func (g *Group) startRebalanceTimeout(env Env, m *Member) {
	m.rebalanceDeadline = g.watch(env.Now.Add(millis(m.Metadata.RebalanceTimeoutMillis)))
}

// Start begins the timeouts of members that have been loaded, or converted.
func (g *Group) Start(env Env) {
	g.loadedEpoch = g.TargetEpoch()
	for _, m := range g.sorted {
		if g.renewSession(env, m); len(m.Current.Revoking) > 0 {
			g.startRebalanceTimeout(env, m)
		}
	}
}

// Tick removes the members whose session timeout or rebalance timeout has passed, and
// says why for each.
func (g *Group) Tick(env Env) (causes map[string]string) {
	g.tickAt, causes = time.Time{}, map[string]string{}
	passed := func(deadline time.Time) bool {
		if env.Now.Before(deadline) {
			g.watch(deadline)
			return false
		}
		return true
	}
	var expired []*Member
	for _, m := range g.sorted {
		rebalancing := !m.rebalanceDeadline.IsZero() && (m.IsClassic() || len(m.Current.Revoking) > 0)
		switch {
		case passed(m.sessionDeadline):
			causes[m.ID] = "it sent no heartbeat within its session timeout"
		case rebalancing && passed(m.rebalanceDeadline):
			causes[m.ID] = "it did not rebalance within its rebalance timeout"
		default:
			continue
		}
		expired = append(expired, m)
	}
	g.remove(env, expired...)
	return causes
}
