package txn

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/coordinator/memlog"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// written is what the data of one transaction has met on its partitions.
type written struct {
	name     string
	told     string // the outcome that its producer was promised, if any
	outcomes []string
	pending  int // partitions with data and no marker yet
}

type writer struct {
	topic.Partition
	producerID int64
}

// partitionModel keeps the open transactions and the fences of partitions. The
// world's lock guards it.
type partitionModel struct {
	open             map[writer]*written
	coordinatorEpoch map[writer]int32
	all              []*written
}

func (m *partitionModel) mark(tp topic.Partition, marker kmsg.WriteTxnMarkersRequestMarker) error {
	key := writer{tp, marker.ProducerID}
	if marker.CoordinatorEpoch < m.coordinatorEpoch[key] {
		return kerr.TransactionCoordinatorFenced
	}
	m.coordinatorEpoch[key] = marker.CoordinatorEpoch
	if w := m.open[key]; w != nil {
		w.outcomes = append(w.outcomes, map[bool]string{true: "commit", false: "abort"}[marker.Committed])
		w.pending--
		delete(m.open, key)
	}
	return nil
}

// committedState returns the producer's last record below the high watermark.
func committedState(w *world, producerID int64) (state transaction) {
	data, _ := w.log.Read(nil, home, 0, math.MaxInt32)
	var batches []record.Batch
	for batch, rest, err := record.Next(data); err == nil; batch, rest, err = record.Next(rest) {
		batches = append(batches, batch)
	}
	for _, batch := range slices.Backward(batches) {
		for r, err := range batch.Records() {
			if state, _ = decodeValue(r.Value); err == nil && state.owner.id == producerID {
				return state
			}
		}
	}
	return unknownID
}

// insist repeats a request for as long as a client would.
func insist(ctx context.Context, w *world, format string, args ...any) string {
	for {
		answer := w.request(ctx, parseStep(fmt.Sprintf(format, args...)))
		if !strings.Contains(answer, "COORDINATOR") && answer != "CONCURRENT_TRANSACTIONS" {
			return answer
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// produce runs transactions, and now and then crashes in the middle of one.
func produce(t *testing.T, w *world, model *partitionModel, id string, random *rand.Rand) {
	for life := range 8 {
		owner := insist(t.Context(), w, "init %s timeout=2000", id)
		for round, alive := 0, true; alive && round < 4; round++ {
			txn := &written{name: fmt.Sprintf("%s, life %d, round %d", id, life, round)}
			w.locked(func() { model.all = append(model.all, txn) })
			for _, index := range random.Perm(4)[:1+random.IntN(3)] {
				tp := topic.Partition{Topic: "orders", Index: int32(index)}
				if alive = insist(t.Context(), w, "add %s %s %s", id, owner, tp) == "ok"; !alive {
					break
				}
				key := writer{tp, parseStep(owner).producer.id}
				w.locked(func() {
					if earlier := model.open[key]; earlier != nil {
						t.Errorf("%s wrote to %s before the marker of %s", txn.name, tp, earlier.name)
					}
					model.open[key] = txn
					txn.pending++
				})
				time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
			}
			switch verb := []string{"commit", "commit", "abort", "crash", "commit and crash"}[random.IntN(5)]; {
			case !alive || verb == "crash":
				txn.told, alive = "abort", false
			case verb == "commit and crash":
				w.request(t.Context(), parseStep(fmt.Sprint("commit ", id, " ", owner)))
				alive = false
			default:
				if alive = insist(t.Context(), w, "%s %s %s", verb, id, owner) == "ok"; alive {
					txn.told = verb
				}
			}
		}
	}
}

func disturb(w *world, random *rand.Rand) {
	switch broker := 1 + random.Int32N(2); random.IntN(8) {
	case 0:
		w.log.Stall()
		w.locked(func() { w.down[broker] = random.IntN(2) == 0 })
	case 1:
		w.failOver()
	case 2:
		w.raiseEpoch(func() {})
	case 3:
		w.locked(func() { w.down[broker] = true })
	case 4:
		w.setLeader(topic.Partition{Topic: "orders", Index: random.Int32N(4)}, broker)
	case 5:
		w.log.Fail([]memlog.Faults{{Append: kerr.NotEnoughReplicas}, {Acknowledge: kerr.NotEnoughReplicasAfterAppend}}[random.IntN(2)])
	default:
		heal(w)
	}
}

func heal(w *world) {
	w.log.Resume()
	w.log.Fail(memlog.Faults{})
	w.locked(func() { clear(w.down) })
}

func TestEveryTransactionEndsOneWayWhateverFails(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t)
				model := &partitionModel{open: make(map[writer]*written), coordinatorEpoch: make(map[writer]int32)}
				w.onMarker = func(tp topic.Partition, marker kmsg.WriteTxnMarkersRequestMarker) error {
					if state := committedState(w, marker.ProducerID); !state.ending() || (state.status == prepareCommit) != marker.Committed {
						t.Errorf("marker %+v was sent while the committed state was %s", marker, state.status)
					}
					return model.mark(tp, marker)
				}
				w.here.Elected(0, 0)

				var producers sync.WaitGroup
				for i, id := range []string{"a", "b", "c"} {
					producers.Go(func() { produce(t, w, model, id, rand.New(rand.NewPCG(seed, uint64(i+1)))) })
				}
				random := rand.New(rand.NewPCG(seed, 0))
				for range 200 {
					time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
					// Markers take no time here, so none is on its way at a failover.
					synctest.Wait()
					disturb(w, random)
				}
				heal(w)
				producers.Wait()
				time.Sleep(time.Minute)

				w.locked(func() {
					for _, txn := range model.all {
						outcomes := slices.Compact(txn.outcomes)
						if txn.pending > 0 || len(outcomes) > 1 || len(outcomes) == 1 && txn.told != "" && outcomes[0] != txn.told {
							t.Errorf("%s: promised %q, markers %v, %d still owed", txn.name, txn.told, outcomes, txn.pending)
						}
					}
				})
			})
		})
	}
}
