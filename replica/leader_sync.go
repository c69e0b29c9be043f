package replica

// A leader commits an acks=all record only once it is durable; package isr has the rule.
// The leader starts its own fsync at the append, and sends the record to its followers
// meanwhile. A response asks a follower to sync. The follower reports how far it
// has in its next fetch or, while that is delayed, in a request of its own.

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/ibp"
	"github.com/klamm-mq/klamm/replica/internal/fetchsession"
)

// askToSync puts into a read what the follower must sync, unless it knows already.
func (f *fetch) askToSync(p *partition, pos fetchsession.Position, r *fetchsession.Read) {
	p.mu.Lock()
	follower, view := p.tracker.Follower(f.session.ReplicaID), p.view()
	to, again := p.tracker.AskToSync(follower, view)
	overdue := follower.SyncOverdue(view.Now)
	f.syncLogStarts = f.syncLogStarts || view.SyncAcks && pos.LogStartOffset < p.tracker.DeletedTo
	p.mu.Unlock()
	if again > 0 {
		r.ReadAgain = true
		f.readAgainIn(again)
	}
	switch {
	case min(to, pos.FetchOffset) > max(pos.SyncTo, pos.Synced):
		r.SyncTo, f.completeNow = to, true // It has the records already.
	case to > pos.SyncTo && r.Slice.Len() > 0:
		r.SyncTo = to
	case overdue:
		r.SyncTo = to // A report may have been lost. The next fetch then repeats it.
	}
}

// applySyncReports serves a Fetch with ibp.SyncReportTag. It ignores a report that it
// cannot take, since the follower's ordinary fetch meets the same error.
func (m *Manager) applySyncReports(req *kmsg.FetchRequest, reports []byte, mayRead func(topic string) bool) *FetchResult {
	for report := range ibp.SyncReports(reports) {
		if p, ok := m.partitions.get(report.Partition); ok && req.ReplicaID >= 0 && (mayRead == nil || mayRead(p.id.Topic)) {
			p.applySyncReport(req, report)
		}
	}
	result := emptyResult(req, 0, 0)
	result.Response.UnknownTags.Set(ibp.SyncReportTag, nil)
	return result
}

func (p *partition) applySyncReport(from *kmsg.FetchRequest, report ibp.SyncReport) {
	p.mu.Lock()
	defer p.mu.Unlock()
	otherTopic := report.TopicID != p.role.TopicID && !report.TopicID.IsZero() && !p.role.TopicID.IsZero()
	if p.state != leading || p.role.LeaderEpoch != report.LeaderEpoch || otherTopic {
		return
	}
	if follower := p.tracker.Follower(from.ReplicaID); follower != nil && follower.ReportSynced(report.Synced, from.ReplicaState.Epoch, time.Now()) {
		p.followerMoved(follower)
	}
}
