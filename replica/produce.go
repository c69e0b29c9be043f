package replica

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica/internal/fetchsession"
)

// AppendOptions describe the writer, and what the append waits for.
type AppendOptions struct {
	// AcksAll waits for the whole ISR and, with the topic's SyncAcks, for the disks
	// of min.insync.replicas members. It also enforces that minimum.
	AcksAll bool
	// SkipFlush has AcksAll wait for no disk. It is for records that the writer can do without.
	SkipFlush bool
	// LeaderEpoch, if set, fails the append in any other leader epoch.
	LeaderEpoch *int32
	// TopicID, unless it is zero, fails the append to another topic of the same name.
	TopicID topic.ID

	// As in logstore.AppendOptions.
	Origin       logstore.AppendOrigin
	Guard        logstore.VerificationGuard
	RequireGuard bool
	BumpsEpoch   bool
}

// DelayedProduce is an append that is in the leader's log, and waits in the
// purgatory for its acks. It may be acknowledged once its result is nil.
type DelayedProduce struct {
	logstore.AppendInfo

	partition  *partition
	leadership *leadership
	acksAll    bool
	skipFlush  bool
}

// Append writes batches to a partition that this broker leads. It assigns their
// offsets in place, does not keep them, and waits for neither followers nor a flush.
func (m *Manager) Append(id topic.Partition, batches []byte, opts AppendOptions) (d DelayedProduce, err error) {
	p, err := m.acquire(id, anyEpoch, leaderOnly)
	if err != nil {
		m.traffic.unhosted.counts[ProduceRequests].Add(1)
		return DelayedProduce{}, err
	}
	defer p.roleMu.RUnlock()
	defer func() {
		p.traffic.countAppend(batches, &d, err)
		p.counters.countAppend(batches, &d, err)
	}()

	if opts.LeaderEpoch != nil && *opts.LeaderEpoch != p.role.LeaderEpoch {
		return DelayedProduce{}, p.errNotLeaderInEpoch(*opts.LeaderEpoch)
	}
	if !opts.TopicID.IsZero() && !p.role.TopicID.IsZero() && opts.TopicID != p.role.TopicID {
		return DelayedProduce{}, apierr.New(kerr.UnknownTopicID, "topic %s has the id %s here, and not %s", id.Topic, p.role.TopicID, opts.TopicID)
	}
	synced := opts.AcksAll && !opts.SkipFlush && p.settings.Load().SyncAcks
	if opts.AcksAll {
		if err := p.beginAcksAll(synced); err != nil {
			return DelayedProduce{}, err
		}
	}
	appended, err := p.log.AppendAsLeader(batches, logstore.AppendOptions{
		LeaderEpoch:  p.role.LeaderEpoch,
		Origin:       opts.Origin,
		Guard:        opts.Guard,
		RequireGuard: opts.RequireGuard,
		BumpsEpoch:   opts.BumpsEpoch,
	})
	if synced {
		if err == nil && !appended.Duplicate {
			p.log.CountWaiting()
		}
		p.endSyncedAppend(appended.LastOffset + 1)
	} else if err == nil && !appended.Duplicate {
		p.Notify(fetchsession.LogAppended)
	}
	if err != nil {
		return DelayedProduce{}, err
	}
	return DelayedProduce{AppendInfo: appended, partition: p, leadership: p.leadership, acksAll: opts.AcksAll, skipFlush: opts.SkipFlush}, nil
}

func (p *partition) beginAcksAll(synced bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.checkMinISR(kerr.NotEnoughReplicas)
	if err == nil && synced {
		p.tracker.BeginSyncedAppend()
	}
	return err
}

// endSyncedAppend also wakes the followers for a duplicate, which they may have to sync.
func (p *partition) endSyncedAppend(end int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tracker.EndSyncedAppend(end)
	p.notifyLocked(fetchsession.LogAppended)
}

func (p *partition) checkMinISR(code *kerr.Error) error {
	minISR := p.settings.Load().MinInSyncReplicas
	if p.tracker.HasMinISR(minISR) {
		return nil
	}
	return apierr.New(code, "the in-sync replicas of %s are %v, and min.insync.replicas requires %d",
		p.id, p.tracker.ISR(), p.tracker.EffectiveMinISR(minISR))
}

// Poll returns the append's result, or while it has none, a channel that is closed when it may.
// The result is nil once the append has the acks that its options ask for. A duplicate waits for
// the original batch. After an error the records may still be committed later.
func (d DelayedProduce) Poll() (progress <-chan struct{}, result error) {
	progress, result = d.partition.poll(d.tryComplete)
	// Nobody relies on records that skip their flush, so a restart need not know of them.
	if progress == nil && d.acksAll && !d.skipFlush {
		d.partition.log.RecordEnds()
	}
	return progress, result
}

// Wait returns the append's result, or TimedOut if ctx ends first.
func (d DelayedProduce) Wait(ctx context.Context) error {
	if completed, err := await(ctx, d.Poll); completed {
		return err
	}
	return d.TimedOut()
}

// TimedOut returns the error of an append that has no result in time.
func (d DelayedProduce) TimedOut() error {
	return apierr.New(kerr.RequestTimedOut, "offset %d of %s was not committed in time", d.LastOffset, d.partition.id)
}

func (d DelayedProduce) tryComplete() (bool, error) {
	switch p := d.partition; {
	// Once the leadership has ended, the log's present high watermark proves
	// nothing: these offsets may hold another leader's records.
	case d.leadership.ended && d.reached(d.leadership.final) && !d.repeatsSynced():
		return true, nil
	case d.leadership.ended:
		return true, p.errNotLeader()
	case !d.reached(p.log.Offsets()), d.repeatsSynced() && p.tracker.Durable(p.view()) <= d.LastOffset:
		return false, nil
	case d.acksAll:
		return true, p.checkMinISR(kerr.NotEnoughReplicasAfterAppend)
	}
	return true, nil
}

// repeatsSynced reports whether the high watermark is no proof that the records are
// durable: the original of a duplicate may have been committed without acks=all.
func (d DelayedProduce) repeatsSynced() bool {
	return d.Duplicate && d.acksAll && d.partition.settings.Load().SyncAcks
}

func (d DelayedProduce) reached(offsets logstore.Offsets) bool {
	if d.acksAll {
		return offsets.HighWatermark > d.LastOffset
	}
	return offsets.Ackable > d.LastOffset
}

// AwaitCommitted returns nil once the high watermark of a partition that this
// broker leads in leaderEpoch has reached end.
func (m *Manager) AwaitCommitted(ctx context.Context, id topic.Partition, leaderEpoch int32, end int64) error {
	p, err := m.acquire(id, anyEpoch, leaderOnly)
	if err != nil {
		return err
	}
	current, d := p.role.LeaderEpoch, DelayedProduce{partition: p, leadership: p.leadership, acksAll: true}
	p.roleMu.RUnlock()
	if current != leaderEpoch {
		return p.errNotLeaderInEpoch(leaderEpoch)
	}
	d.LastOffset = end - 1
	if err := d.Wait(ctx); !errors.Is(err, kerr.NotEnoughReplicasAfterAppend) {
		return err
	}
	return nil
}

func (p *partition) errNotLeaderInEpoch(leaderEpoch int32) error {
	return apierr.New(kerr.NotLeaderForPartition, "broker %d is not the leader of %s in leader epoch %d", p.m.opts.BrokerID, p.id, leaderEpoch)
}
