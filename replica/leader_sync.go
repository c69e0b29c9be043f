package replica

// A leader commits an acks=all record only once it is durable; package isr has the rule.
// The leader starts its own fsync at the append, and sends the record to its followers
// meanwhile. A response asks a follower to sync. The follower reports how far it
// has in its next fetch or, while that is delayed, in a request of its own.

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/ibp"
	"github.com/klamm-mq/klamm/replica/internal/fetchsession"
)

// askToSync puts into a read what the follower must sync, unless it knows already.
func (f *fetch) askToSync(p *partition, pos fetchsession.Position, r *fetchsession.Read) {
	p.mu.Lock()
	to, again := p.tracker.AskToSync(p.tracker.Follower(f.session.ReplicaID), p.view())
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
	}
}

// applySyncReport serves a Fetch with ibp.SyncReportTag. It reports no partition's
// error, since the follower's ordinary fetch meets the same one.
func (f *fetch) applySyncReport() *FetchResult {
	for _, t := range f.req.Topics {
		for i := range t.Partitions {
			part := &t.Partitions[i]
			key := fetchsession.Key{Topic: t.Topic, TopicID: t.TopicID, Index: part.Partition}
			if p, err := f.resolve(key); err == nil {
				f.applySynced(p, key, part)
			}
		}
	}
	result := emptyResult(f.req, 0, 0)
	result.Response.UnknownTags.Set(ibp.SyncReportTag, nil)
	return result
}

func (f *fetch) applySynced(p *partition, key fetchsession.Key, part *kmsg.FetchRequestTopicPartition) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state != leading || p.role.LeaderEpoch != part.CurrentLeaderEpoch || f.checkTopicID(p, key) != nil {
		return
	}
	if follower := p.tracker.Follower(f.req.ReplicaID); follower != nil && follower.ReportSynced(part.FetchOffset, f.req.ReplicaState.Epoch, f.arrived) {
		p.followerMoved(follower)
	}
}
