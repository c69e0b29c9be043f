package replica

// The purgatory has no goroutine or timer wheel of its own. A delayed request
// waits on its caller's goroutine, and the partition that changes wakes it. A
// delayed fetch watches its partitions through its fetch session. A delayed
// produce or DeleteRecords waits for the channel of poll. A delayed ShareFetch is
// woken through a LeaderWatch.

import (
	"context"

	"github.com/klamm-mq/klamm/replica/internal/fetchsession"
)

// Notify is notifyLocked for a caller that does not hold mu.
func (p *partition) Notify(change fetchsession.Change) {
	if fetchState := p.fetchState.Load(); fetchState != nil && change&fetchsession.LogFlushed != 0 {
		fetchState.Flushed()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.notifyLocked(change)
}

// notifyLocked advances a leader's high watermark if it can, and wakes the
// delayed requests that wait for that or for change, which may be 0.
func (p *partition) notifyLocked(change fetchsession.Change) {
	if p.state == leading && p.maybeAdvanceHighWatermark() {
		change |= fetchsession.HighWatermarkAdvanced
	}
	if change == 0 {
		return
	}
	if p.state == leading {
		p.checkLater()
	}
	p.watchers.Notify(change, p.log)
	if change != fetchsession.LogAppended {
		p.wakeDelayed()
		p.notifyLeaderWatches()
	}
}

func (p *partition) watch(entry *fetchsession.Entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers.Add(entry, p)
}

// Unwatch implements fetchsession.Partition.
func (p *partition) Unwatch(entry *fetchsession.Entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers.Remove(entry)
	p.traffic.counts[FetchRequests].Add(entry.TakeRequests())
	if p.state == leading {
		if f := p.tracker.Follower(entry.Session.ReplicaID); f != nil {
			f.LeaveSession(&entry.Session.LastFetch)
		}
	}
}

// poll calls tryComplete under mu. It returns the result of a request that is complete,
// and for any other a channel that is closed when it may be.
func (p *partition) poll(tryComplete func() (bool, error)) (progress <-chan struct{}, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if completed, err := tryComplete(); completed {
		return nil, err
	}
	if p.progress == nil {
		p.progress = make(chan struct{})
	}
	return p.progress, nil
}

// await polls until the request is complete, and returns its result. It gives up when ctx ends.
func await(ctx context.Context, poll func() (<-chan struct{}, error)) (completed bool, err error) {
	for {
		progress, err := poll()
		if progress == nil || ctx.Err() != nil {
			return progress == nil, err
		}
		select {
		case <-progress:
		case <-ctx.Done():
		}
	}
}

// wakeDelayed wakes the requests that poll found incomplete. The caller holds mu.
func (p *partition) wakeDelayed() {
	if p.progress != nil {
		close(p.progress)
		p.progress = nil
	}
}
