package replica

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica/internal/fetchsession"
)

// AppendOptions say who writes, and what the write waits for.
type AppendOptions struct {
	// AcksAll is acks=all.
	AcksAll bool
	// LeaderEpoch, if set, refuses the write under any other epoch.
	LeaderEpoch *int32

	// As in logstore.AppendOptions.
	Origin       logstore.AppendOrigin
	Guard        logstore.VerificationGuard
	RequireGuard bool
}

// DelayedProduce is an append that is in the leader's log. It may be acknowledged once
// Wait returns nil.
type DelayedProduce struct {
	logstore.AppendInfo

	partition  *partition
	leadership *leadership
	acksAll    bool
}

// Append writes batches to a partition that this broker leads. It stamps them
// in place, does not keep them, and does not wait for replicas or for the disk.
func (m *Manager) Append(id logstore.TopicPartition, batches []byte, opts AppendOptions) (DelayedProduce, error) {
	p, err := m.acquire(id, anyEpoch, leaderOnly)
	if err != nil {
		return DelayedProduce{}, err
	}
	defer p.roleMu.RUnlock()

	if opts.LeaderEpoch != nil && *opts.LeaderEpoch != p.role.LeaderEpoch {
		return DelayedProduce{}, p.errEpochEnded(*opts.LeaderEpoch)
	}
	if opts.AcksAll {
		p.mu.Lock()
		err := p.checkMinISR(kerr.NotEnoughReplicas)
		p.mu.Unlock()
		if err != nil {
			return DelayedProduce{}, err
		}
	}
	appended, err := p.log.AppendAsLeader(batches, logstore.AppendOptions{
		LeaderEpoch:  p.role.LeaderEpoch,
		Origin:       opts.Origin,
		Guard:        opts.Guard,
		RequireGuard: opts.RequireGuard,
	})
	if err != nil {
		return DelayedProduce{}, err
	}
	if !appended.Duplicate {
		p.Notify(fetchsession.LogAppended)
	}
	return DelayedProduce{AppendInfo: appended, partition: p, leadership: p.leadership, acksAll: opts.AcksAll}, nil
}

func (p *partition) checkMinISR(code *kerr.Error) error {
	minISR := p.settings.Load().MinInSyncReplicas
	if p.tracker.HasMinISR(minISR) {
		return nil
	}
	return apierr.New(code, "the in-sync replicas of %s are %v, and min.insync.replicas asks for %d",
		p.id, p.tracker.ISR(), p.tracker.EffectiveMinISR(minISR))
}

// Done reports whether Wait would return at once.
func (w DelayedProduce) Done() bool {
	w.partition.mu.Lock()
	defer w.partition.mu.Unlock()
	return w.done()
}

// Wait returns nil once the write is as safe as its options ask. A duplicate
// waits for the batch that it repeats. After an error the records may still
// come to be committed.
func (w DelayedProduce) Wait(ctx context.Context) error {
	p := w.partition
	var err error
	if !p.await(ctx, func() bool {
		done := w.done()
		if done {
			err = w.outcome()
		}
		return done
	}) {
		return apierr.New(kerr.RequestTimedOut, "offset %d of %s was not committed in time", w.LastOffset, p.id)
	}
	return err
}

func (w DelayedProduce) done() bool {
	return w.leadership.ended || w.reached(w.partition.log.Offsets())
}

func (w DelayedProduce) reached(offsets logstore.Offsets) bool {
	if w.acksAll {
		return offsets.HighWatermark > w.LastOffset
	}
	return offsets.Ackable > w.LastOffset
}

func (w DelayedProduce) outcome() error {
	switch {
	// Once the term is over, the log's own high watermark proves nothing:
	// another leader's records may stand at these offsets.
	case w.leadership.ended && !w.reached(w.leadership.final):
		return w.partition.errNotLeader()
	case w.acksAll && !w.leadership.ended:
		return w.partition.checkMinISR(kerr.NotEnoughReplicasAfterAppend)
	}
	return nil
}

// AwaitCommitted returns nil once the high watermark of a partition that this
// broker leads under leaderEpoch has reached end.
func (m *Manager) AwaitCommitted(ctx context.Context, id logstore.TopicPartition, leaderEpoch int32, end int64) error {
	p, err := m.acquire(id, anyEpoch, leaderOnly)
	if err != nil {
		return err
	}
	current, w := p.role.LeaderEpoch, DelayedProduce{partition: p, leadership: p.leadership, acksAll: true}
	p.roleMu.RUnlock()
	if current != leaderEpoch {
		return p.errEpochEnded(leaderEpoch)
	}
	w.LastOffset = end - 1
	if err := w.Wait(ctx); !errors.Is(err, kerr.NotEnoughReplicasAfterAppend) {
		return err
	}
	return nil
}

func (p *partition) errEpochEnded(leaderEpoch int32) error {
	return apierr.New(kerr.NotLeaderForPartition, "broker %d does not lead %s under epoch %d", p.m.opts.BrokerID, p.id, leaderEpoch)
}
