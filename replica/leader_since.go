package replica

import (
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/tick"
	"github.com/klamm-mq/klamm/logstore"
)

// LeaderSince is LeaderLog, and also says since when this broker has led the partition
// without a break. That is zero if it has not led it before: then no request that is still
// on its way here was meant for an earlier leadership.
func (m *Manager) LeaderSince(id topic.Partition) (*logstore.Log, tick.Tick, error) {
	p, err := m.acquire(id, anyEpoch, leaderOnly)
	if err != nil {
		return nil, 0, err
	}
	defer p.roleMu.RUnlock()
	return p.log, p.leadership.began, nil
}
