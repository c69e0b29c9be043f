package logstore

import (
	"math"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
)

func (r *fixture) wantRejected(l *Log, batch []byte, want error) {
	r.t.Helper()
	_, err := tryAppend(l, batch)
	r.wantError(err, want)
}

func TestLastFiveBatchesAreRecognised(t *testing.T) {
	histories := map[string]func(r *fixture, l *Log) *Log{
		"at once":         func(_ *fixture, l *Log) *Log { return l },
		"after a restart": func(r *fixture, _ *Log) *Log { r.restart(); return r.log(orders) },
		"after kill -9":   func(r *fixture, _ *Log) *Log { r.crash(memfs.LoseNothing); return r.log(orders) },
		"after DeleteRecords": func(r *fixture, l *Log) *Log {
			r.must(l.AdvanceLogStartOffset(l.Offsets().End))
			r.must(applyRetention(l))
			return l
		},
		"after failover": func(r *fixture, l *Log) *Log {
			follower := r.log(other)
			r.eachBatch(l, 0, ToAckable, func(batch record.Batch, _ []AbortedTxn) { r.must(follower.AppendAsFollower(batch, 0)) })
			return follower
		},
	}
	for name, history := range histories {
		t.Run(name, func(t *testing.T) {
			simulate(t, smallSegments, func(r *fixture, l *Log) {
				for i := range int32(7) {
					r.commit(l, idempotent(1, 0, 2*i, "a=1", "b=1"), idempotent(2, 0, i, "c=1"))
				}
				l = history(r, l)
				for i := int32(2); i < 7; i++ {
					got, err := tryAppend(l, idempotent(1, 0, 2*i, "a=1", "b=1"))
					r.must(err)
					r.equal("the answer", got, AppendInfo{int64(3 * i), int64(3*i + 1), -1, l.Offsets().Start, true})
				}
				r.wantRejected(l, idempotent(1, 0, 2, "a=1", "b=1"), kerr.OutOfOrderSequenceNumber)
				r.equal("end", l.Offsets().End, 21)
			})
		})
	}
}

func TestSequencesAndEpochs(t *testing.T) {
	simulate(t, nil, func(r *fixture, l *Log) {
		r.commit(l, idempotent(1, 3, math.MaxInt32-1, "unknown=may start anywhere"), idempotent(1, 3, math.MaxInt32, "a=1", "wraps=1"))
		r.wantRejected(l, idempotent(1, 3, 2, "gap=1"), kerr.OutOfOrderSequenceNumber)
		r.wantRejected(l, idempotent(1, 2, 1, "zombie=1"), kerr.InvalidProducerEpoch)
		r.wantRejected(l, idempotent(1, 4, 1, "new epoch=must start at 0"), kerr.OutOfOrderSequenceNumber)
		r.commit(l, idempotent(1, 3, 1, "b=1"), idempotent(1, 4, 0, "c=1"))
		r.equal("producers", l.Producers(), []logfile.ProducerEntry{{ProducerID: 1, Epoch: 4, LastOffset: l.Offsets().End - 1, Timestamp: time.Now().UnixMilli(), CoordinatorEpoch: -1, TxnFirstOffset: -1}})
	})
}

func TestMarkersFenceProducersAndCoordinators(t *testing.T) {
	simulate(t, nil, func(r *fixture, l *Log) {
		abort := func(epoch int16, coordinator int32) []byte {
			return record.AppendMarker(nil, 1, epoch, record.Marker{CoordinatorEpoch: coordinator}, time.Now().UnixMilli())
		}
		r.commit(l, transactional(1, 0, "a=1"))
		r.wantRejected(l, idempotent(1, 0, 1, "outside=1"), kerr.InvalidTxnState)
		r.commit(l, abort(1, 5))
		r.restart()
		l = r.log(orders)
		r.wantRejected(l, transactional(1, 1, "zombie=1"), kerr.InvalidProducerEpoch)
		r.wantRejected(l, abort(0, 5), kerr.InvalidProducerEpoch)
		r.wantRejected(l, abort(1, 4), kerr.TransactionCoordinatorFenced)
		r.wantRejected(l, idempotent(1, 1, 1, "late=1"), kerr.OutOfOrderSequenceNumber)
		r.commit(l, idempotent(1, 1, 0, "b=1"))
		r.equal("committed", r.records(l, ToLastStable), []string{"2:b=1"})
	})
}

func TestLastStableOffsetWaitsForTheMarkerToBeCommitted(t *testing.T) {
	simulate(t, nil, func(r *fixture, l *Log) {
		for _, batch := range [][]byte{plain("a=1"), transactional(1, 0, "b=1"), transactional(2, 0, "c=1"), marker(1, true), marker(2, false)} {
			_, err := tryAppend(l, batch)
			r.must(err)
		}
		for highWatermark, want := range []int64{0, 1, 1, 1, 2, 5} {
			l.SetHighWatermark(int64(highWatermark))
			r.equal("last stable offset", l.Offsets().LastStable, want)
		}
		slice, err := l.Read(ReadOptions{MaxBytes: 1000, Isolation: ToLastStable})
		r.must(err)
		defer slice.Release()
		r.equal("aborted", slice.Aborted(), []AbortedTxn{{ProducerID: 2, FirstOffset: 2}})
	})
}

func TestTransactionBeginsOnlyWithAFreshGuard(t *testing.T) {
	simulate(t, nil, func(r *fixture, l *Log) {
		produce := func(sequence int32, guard VerificationGuard) error {
			_, err := l.AppendAsLeader(transactional(1, sequence, "k=v"), AppendOptions{Guard: guard, RequireGuard: true})
			return err
		}
		verify := func(sequence int32, want bool) VerificationGuard {
			guard, needed, err := l.BeginVerification(1, 0, sequence)
			r.must(err)
			r.equal("needed", needed, want)
			return guard
		}
		r.wantError(produce(0, VerificationGuard{}), kerr.InvalidTxnState)
		stale := verify(0, true)
		r.commit(l, marker(1, false))
		first, second := verify(0, true), verify(1, true)
		r.wantError(produce(0, stale), kerr.InvalidTxnState)
		r.equal("last stable offset", l.Offsets().LastStable, 1)

		r.wantError(produce(1, second), kerr.OutOfOrderSequenceNumber)
		r.must(produce(0, first))
		r.must(produce(1, second))
		r.must(produce(2, verify(2, false)))
	})
}

func TestProducersExpireAndAreBounded(t *testing.T) {
	simulate(t, nil, func(r *fixture, _ *Log) {
		r.producerLimit = 8
		r.restart()
		l := r.log(orders)
		r.tune(func(broker *config.Broker) {
			broker.ProducerIDExpiration, broker.ProducerIDExpirationCheckInterval = time.Minute, time.Second
		})
		ids := func() (all []int64) {
			for _, state := range l.Producers() {
				all = append(all, state.ProducerID)
			}
			return all
		}
		r.commit(l, transactional(1, 0, "open=1"))
		for id := int64(2); id <= 10; id++ {
			r.commit(l, idempotent(id, 0, 0, "k=v"))
		}
		r.equal("at the limit", ids(), []int64{1, 4, 5, 6, 7, 8, 9, 10})
		r.wantLogged("too many producers")
		for id := range int64(9) {
			_, _, err := l.BeginVerification(100+id, 0, 0)
			r.equal("a verification is refused", err != nil, id == 8)
		}

		advance(30 * time.Second)
		r.commit(l, idempotent(5, 0, 1, "k=v"))
		advance(31 * time.Second)
		r.equal("after a minute", ids(), []int64{1, 5})
		_, _, err := l.BeginVerification(200, 0, 0)
		r.must(err)
	})
}
