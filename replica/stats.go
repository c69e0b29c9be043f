package replica

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// Stats are a Manager's metrics. The counters start at New.
type Stats struct {
	// ISRShrinks and ISRExpands count the changes that this broker proposed as
	// leader, and the controller made.
	ISRShrinks, ISRExpands int64

	// Leaders and Followers count the replicas in each role.
	Leaders, Followers int
	// Of the partitions led here, UnderReplicated have a replica outside the ISR,
	// not counting those that a reassignment adds. AtMinISR have exactly
	// min.insync.replicas in the ISR, and UnderMinISR have fewer and refuse acks=all.
	UnderReplicated, AtMinISR, UnderMinISR int
	// FollowerLag is, for each broker, the largest lag in offsets of its replicas
	// of logs led here. A replica that has not yet fetched is left out.
	FollowerLag map[int32]int64
	// FetchErrors says why the latest fetch of a followed partition failed.
	FetchErrors map[topic.Partition]error
	// LostRecords has the only replicas that have gone on without flushed records, since New.
	LostRecords map[topic.Partition]error
}

// Stats visits every partition, and waits for no I/O.
func (m *Manager) Stats() Stats {
	stats := Stats{
		ISRShrinks: m.isrShrinks.Load(), ISRExpands: m.isrExpands.Load(),
		FollowerLag: make(map[int32]int64), FetchErrors: make(map[topic.Partition]error), LostRecords: make(map[topic.Partition]error),
	}
	for p := range m.partitions.values {
		p.addTo(&stats)
	}
	return stats
}

func (p *partition) addTo(stats *Stats) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state == following {
		stats.Followers++
	}
	if fetchState := p.fetchState.Load(); fetchState != nil {
		if err := fetchState.Err(); err != nil {
			stats.FetchErrors[p.id] = err
		}
	}
	if lost := p.lostRecords.Load(); lost != nil {
		stats.LostRecords[p.id] = *lost
	}
	if p.state != leading {
		return
	}

	stats.Leaders++
	inSync, followers := len(p.tracker.ISR()), p.tracker.Followers()
	if inSync < len(followers)+1-len(p.role.Adding) {
		stats.UnderReplicated++
	}
	switch required := p.tracker.EffectiveMinISR(p.settings.Load().MinInSyncReplicas); {
	case inSync < required:
		stats.UnderMinISR++
	case inSync == required:
		stats.AtMinISR++
	}
	end := p.log.Offsets().Ackable
	for i := range followers {
		if f := &followers[i]; f.End >= 0 {
			stats.FollowerLag[f.ID] = max(stats.FollowerLag[f.ID], end-f.End)
		}
	}
}

func (m *Manager) countISRChange(before, after []int32) {
	if slices.ContainsFunc(before, func(id int32) bool { return !slices.Contains(after, id) }) {
		m.isrShrinks.Add(1)
	} else {
		m.isrExpands.Add(1)
	}
}
