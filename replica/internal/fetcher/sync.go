package fetcher

// A fetcher starts fsyncs, and never waits for one. A Klamm leader says what it wants
// synced, and is told when that is done. Any other leader takes a fetch offset as the
// acknowledgement of all below it, so a partition stays out of requests until it is
// synced. So does one for which flush.messages calls for an fsync.

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/ibp"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/wake"
	"github.com/klamm-mq/klamm/replica/internal/fetchsession"
)

// Flushed tells the fetcher that the log's synced offset may have moved.
func (p *Partition) Flushed() {
	if p.awaitsSync.Load() {
		p.fetcher.wake.Send()
	}
	if p.syncTo.Load() > 0 {
		p.fetcher.reports.add(p)
	}
}

// mayAcknowledge reports whether a fetch may name the log's end. If not, the sync that it needs has begun.
func (f *fetcher) mayAcknowledge(p *Partition) bool {
	offsets := p.log.Offsets()
	if !f.conn.takesSyncReports && p.log.Config().SyncAcks && p.log.Synced() < offsets.End {
		p.log.RequestSync(offsets.End)
		return false
	}
	return offsets.Ackable == offsets.End && !p.syncsStart.Load()
}

// syncLogStarts checkpoints log start offsets in the background. The partitions stay
// out of requests meanwhile, so that each has one such goroutine at most.
func (f *fetcher) syncLogStarts(partitions []*Partition) {
	for _, p := range partitions {
		p.syncsStart.Store(true)
	}
	f.m.running.Go(func() {
		for _, p := range partitions {
			_ = p.log.CheckpointLogStartOffset() // The directory reports it, and a full one needs the deletion.
			p.syncsStart.Store(false)
			f.wake.Send()
		}
	})
}

// withholdUnsynced takes out of the next request the partitions that must be synced
// first, and puts back those that have been. Nothing can end a fetch that such a leader
// is delaying, so it shortens maxWait: the less, the longer the fsyncs have taken.
func (f *fetcher) withholdUnsynced(maxWait time.Duration) time.Duration {
	for _, p := range f.session.changes {
		if p != nil && (!f.mayAcknowledge(p) || p.highWatermarkTrails()) {
			p.awaitsSync.Store(true) // before the check below, so that no Flushed is missed
			f.syncing[p] = time.Now()
			f.session.forget(p.id)
		}
	}
	for p, since := range f.syncing {
		if !f.mayAcknowledge(p) {
			maxWait = min(maxWait, max(time.Since(since)/2, time.Millisecond))
			continue
		}
		p.awaitsSync.Store(false)
		delete(f.syncing, p)
		// The high watermark could not pass the records while they were unflushed.
		if err := p.updateOffsets(); err != nil {
			f.handleError(p, err)
		} else {
			f.schedule(p)
		}
	}
	return maxWait
}

// highWatermarkTrails reports whether a flush has finished since the response was applied.
// The leader of an idle partition does not send its high watermark again.
func (p *Partition) highWatermarkTrails() bool {
	offsets := p.log.Offsets()
	return p.agrees && offsets.HighWatermark < min(p.leaderHighWatermark, offsets.Ackable)
}

// noteSyncRequests reads ibp.SyncToTag. The next request tells the leader that it has been heard.
func (f *fetcher) noteSyncRequests(resp *kmsg.FetchResponse) {
	tag, _ := ibp.Tag(&resp.UnknownTags, ibp.SyncToTag)
	offsets := kbin.Reader{Src: tag}
	for i := 0; i < len(resp.Topics) && len(offsets.Src) > 0; i++ {
		t := &resp.Topics[i]
		name := f.session.topicName(t)
		for j := range t.Partitions {
			to := offsets.Varlong()
			if p := f.partitions[topic.Partition{Topic: name, Index: t.Partitions[j].Partition}]; p != nil && to > 0 {
				p.syncTo.Store(to)
				f.session.include(p)
			}
		}
	}
}

// addSyncState sets ibp.SyncStateTag, for a request that has all its partitions.
func (f *fetcher) addSyncState(req *kmsg.FetchRequest) {
	var state []byte
	for _, t := range req.Topics {
		for i := range t.Partitions {
			p := f.partitions[topic.Partition{Topic: t.Topic, Index: t.Partitions[i].Partition}]
			state = kbin.AppendVarlong(kbin.AppendVarlong(state, p.log.Synced()), p.syncTo.Load())
		}
	}
	if len(state) > 0 {
		req.UnknownTags.Set(ibp.SyncStateTag, state)
	}
}

// syncReports holds the partitions whose leader has yet to hear of a finished fsync.
type syncReports struct {
	mu    sync.Mutex
	due   map[*Partition]struct{}
	ready wake.Signal
}

func (r *syncReports) add(p *Partition) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.due == nil {
		r.due = make(map[*Partition]struct{})
	}
	r.due[p] = struct{}{}
	r.ready.Send()
}

func (r *syncReports) take() (due map[*Partition]struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	due, r.due = r.due, nil
	return due
}

// includeSyncReports has the next fetch carry the reports that have not been sent.
func (f *fetcher) includeSyncReports() {
	for p := range f.reports.take() {
		if f.partitions[p.id] == p && f.isFetching(p) {
			f.session.include(p)
		}
	}
}

// runSyncReports tells the leader of each fsync at once. It has a connection of its own,
// opened by the first report, because the leader may be delaying the fetch on the other.
func (f *fetcher) runSyncReports(ctx context.Context) {
	conn := newConnection(ctx)
	defer func() { conn.close() }()
	for failures := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-f.reports.ready:
		}
		due := f.reports.take()
		if len(due) == 0 {
			continue
		}
		if _, err := f.sendSyncReport(conn, due); err == nil {
			failures = 0
			continue
		}
		conn.close()
		conn = newConnection(ctx)
		for p := range due {
			f.reports.add(p)
		}
		f.backoff().Wait(ctx, failures, nil)
		failures++
	}
}

// sendSyncReport reports whether the leader understood it.
func (f *fetcher) sendSyncReport(conn *connection, due map[*Partition]struct{}) (understood bool, err error) {
	var reports []byte
	for p := range due {
		report := ibp.SyncReport{Partition: p.id, TopicID: p.topicID, LeaderEpoch: p.leaderEpoch, Synced: p.log.Synced()}
		if !p.stopped.Load() { // Or the offset may be that of another leader's records.
			reports = report.Append(reports)
		}
	}
	req := f.newFetchRequest(f.m.Cluster.RequestVersion(kmsg.Fetch))
	req.SessionEpoch = fetchsession.FinalEpoch
	req.UnknownTags.Set(ibp.SyncReportTag, reports)
	resp, err := f.sendOn(conn, req, f.m.Settings().ReplicaSocketTimeout)
	if err != nil {
		return false, err
	}
	_, understood = ibp.Tag(&resp.(*kmsg.FetchResponse).UnknownTags, ibp.SyncReportTag)
	return understood, nil
}
