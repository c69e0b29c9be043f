package txn

import (
	"context"
	"fmt"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// maxTombstoneBytes keeps a batch of expired ids far below any sensible
// max.message.bytes.
const maxTombstoneBytes = 16 << 10

// ledger is the state of one partition of __transaction_state. It stores what
// the rules decide, and then starts what the new status calls for. Except where
// noted, its methods are operations of its shard.
type ledger struct {
	shard    *coordinator.Shard
	settings *config.Live
	markers  *markerSender

	entries    map[string]*entry
	lastExpiry coordinator.Position // what the absence of an id depends on
}

type entry struct {
	transaction
	position coordinator.Position

	// unconfirmed means that the transaction has partitions which this broker
	// may not have heard of yet, so that their absence proves no deletion.
	unconfirmed bool

	// While the transaction is ending:
	unmarked []topic.Partition
	ended    chan struct{}
}

// Replay implements coordinator.State.
func (l *ledger) Replay(e coordinator.Entry) error {
	if e.Marker != nil {
		return nil
	}
	id, err := decodeKey(e.Key)
	if err != nil {
		return err
	}
	if e.Value == nil {
		delete(l.entries, id)
		return nil
	}
	t, err := decodeValue(e.Value)
	if err != nil {
		return fmt.Errorf("transactional id %q: %w", id, err)
	}
	l.entries[id] = &entry{transaction: t, unconfirmed: len(t.partitions) > 0}
	return nil
}

// Start implements coordinator.State. It takes over from the last coordinator.
func (l *ledger) Start() {
	for id, e := range l.entries {
		l.pursue(id, e)
	}
	l.scheduleExpiry()
}

// find returns a copy of an id's entry, which for an unknown id holds unknownID.
func (l *ledger) find(id string) entry {
	if e, ok := l.entries[id]; ok {
		return *e
	}
	return entry{transaction: unknownID, position: l.lastExpiry}
}

// store makes next the state of an id, unless the log refuses it.
func (l *ledger) store(id string, next *transaction) error {
	position, err := l.shard.Write(coordinator.Record{Key: encodeKey(id), Value: encodeValue(*next)})
	if err != nil {
		return err
	}
	e, known := l.entries[id]
	if !known {
		e = new(entry)
		l.entries[id] = e
	}
	moved := e.status != next.status
	e.transaction, e.position = *next, position
	if e.status == ongoing && !l.markers.knowsAll(e.partitions) {
		e.unconfirmed = true
	}
	if moved {
		l.pursue(id, e)
	}
	return nil
}

// pursue starts whatever will take a transaction out of the status it is in.
func (l *ledger) pursue(id string, e *entry) {
	switch {
	case e.status == ongoing:
		l.scheduleTimeout(id, e.deadline())
	case e.ending():
		l.shard.Cancel(timeoutKey(id))
		e.unmarked, e.ended = e.partitions, make(chan struct{})
		decided := *e
		l.shard.Go(func(ctx context.Context) { l.finish(ctx, id, decided) })
	case e.ended != nil:
		close(e.ended)
		e.unmarked, e.ended, e.unconfirmed = nil, nil, false
	}
}

// finish is the task that takes an ending transaction to its completion. No
// rule changes the transaction meanwhile.
func (l *ledger) finish(ctx context.Context, id string, decided entry) {
	// A decision that is lost with this broker could be made the other way.
	if !l.shard.AwaitCommitted(decided.position) {
		return
	}
	do := func(op func() error) error {
		return l.shard.Do(ctx, func() (coordinator.Position, error) { return 0, op() })
	}
	delivered := l.markers.deliver(ctx, delivery{
		transactionalID:  id,
		transaction:      decided.transaction,
		unconfirmed:      decided.unconfirmed,
		coordinatorEpoch: l.shard.Epoch,
		progress: func(unmarked []topic.Partition) {
			_ = do(func() error { l.entries[id].unmarked = unmarked; return nil }) // fails only when ctx has ended
		},
	})
	if !delivered {
		return
	}
	for failures := 0; do(func() error { return l.store(id, decided.complete(time.Now())) }) != nil; failures++ {
		if !retry.Wait(ctx, failures, nil) {
			return
		}
	}
}

func timeoutKey(id string) coordinator.TimerKey { return coordinator.TimerKey{Kind: "timeout", ID: id} }

// scheduleTimeout aborts the open transaction at the first check after a time.
// Checks are an interval apart, and applications that overrun a little rely on
// that, but none runs unless a transaction is due.
func (l *ledger) scheduleTimeout(id string, after time.Time) {
	interval := l.settings.Broker().TransactionAbortCheckInterval
	l.shard.Schedule(timeoutKey(id), after.Truncate(interval).Add(interval), func() {
		t, now := l.entries[id].transaction, time.Now()
		if err := l.store(id, t.fence(now)); err != nil {
			l.shard.Logger().Warn("cannot abort a transaction that timed out; retrying", "transactional_id", id, "error", err)
			l.scheduleTimeout(id, now)
			return
		}
		l.shard.Logger().Info("aborting a transaction that timed out", "transactional_id", id, "timeout_ms", t.timeoutMillis)
	})
}

func (l *ledger) scheduleExpiry() {
	at := time.Now().Add(l.settings.Broker().TransactionExpiryCheckInterval)
	l.shard.Schedule(coordinator.TimerKey{Kind: "expiry"}, at, func() {
		if err := l.expireIdle(time.Now()); err != nil {
			l.shard.Logger().Warn("cannot expire transactional ids until the next check", "error", err)
		}
		l.scheduleExpiry()
	})
}

func (l *ledger) expireIdle(now time.Time) error {
	expiration := l.settings.Broker().TransactionalIDExpiration
	var (
		ids  []string
		size int
	)
	for id, e := range l.entries {
		if !e.expired(now, expiration) {
			continue
		}
		const recordOverhead = 16
		ids, size = append(ids, id), size+len(id)+recordOverhead
		if size >= maxTombstoneBytes {
			if err := l.forget(ids); err != nil {
				return err
			}
			ids, size = ids[:0], 0
		}
	}
	return l.forget(ids)
}

func (l *ledger) forget(ids []string) error {
	tombstones := make([]coordinator.Record, len(ids))
	for i, id := range ids {
		tombstones[i].Key = encodeKey(id)
	}
	position, err := l.shard.Write(tombstones...)
	if err != nil {
		return err
	}
	l.lastExpiry = max(l.lastExpiry, position)
	for _, id := range ids {
		delete(l.entries, id)
	}
	return nil
}
