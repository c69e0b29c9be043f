package controller

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// mortalSession dies with a chosen write, which is applied but not answered.
type mortalSession struct {
	znode.Session
	mu sync.Mutex
	// writesLeft is 0 while the session is immortal.
	writesLeft int
}

func (s *mortalSession) Multi(ctx context.Context, ops ...znode.Op) ([]znode.Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	results, err := s.Session.Multi(ctx, ops...)
	if err == nil && s.writesLeft > 0 {
		if s.writesLeft--; s.writesLeft == 0 {
			s.Close()
			return nil, znode.ErrSessionEnded
		}
	}
	return results, err
}

// crashAfterEachWrite tells a story again and again, killing the controller one
// write later each time, until the job has no more writes.
func crashAfterEachWrite(t *testing.T, minWrites int, prepare, job, verify func(*world)) {
	for n, died := 1, true; died && !t.Failed(); n++ {
		t.Run(fmt.Sprint("write ", n), func(t *testing.T) {
			died = false
			story(t, 0, func(w *world) {
				mortal := new(mortalSession)
				w.wrap = func(s znode.Session) znode.Session { mortal.Session = s; return mortal }
				w.start(0, 1, 2, 3)
				prepare(w)
				mortal.writesLeft = n
				job(w)
				w.settle()
				if died = mortal.writesLeft == 0; died {
					w.kill(0)
					w.start(0)
				} else if mortal.writesLeft = 0; n <= minWrites {
					w.Errorf("the job took only %d writes", n-1)
				}
				w.catchUp()
				verify(w)
			})
		})
	}
}

// wide is enough partitions for each stage to need several writes.
const wide = 110

func times(list string) string { return strings.TrimSpace(strings.Repeat(list+" ", wide)) }

func TestNextControllerFinishesACreation(t *testing.T) {
	crashAfterEachWrite(t, 4, func(*world) {},
		func(w *world) { w.tryCreate(assigned("t", times("1,2,0"), "retention.ms=5")) },
		func(w *world) {
			w.expect("t", times("1:1,2,0"))
			w.equal("the config znode", string(w.node(znode.TopicConfigPath("t")).Data), `{"version":1,"config":{"retention.ms":"5"}}`)
		})
}

func TestNextControllerFinishesADeletion(t *testing.T) {
	crashAfterEachWrite(t, 5,
		func(w *world) { w.create(counted("t", wide, 3)) },
		func(w *world) { w.delete("t") },
		func(w *world) { w.expectGone("t") })
}

func (w *world) expectOnlyOn(replicas string) {
	w.Helper()
	w.expectReplicas("t", times(replicas))
	for id, disk := range w.disks {
		w.equal(fmt.Sprint("broker ", id, " has replicas"), len(disk) > 0, slices.Contains(lists(replicas)[0], id))
	}
	w.equal("the request remains", w.node(znode.ReassignPartitionsPath).Exists, false)
}

func TestNextControllerFinishesAReassignment(t *testing.T) {
	var moves []znode.Reassignment
	for i := range wide {
		moves = append(moves, znode.Reassignment{Partition: partition("t", i), Replicas: []int32{3, 2}})
	}
	for name, request := range map[string]func(*world){
		"API":   func(w *world) { w.reassign("t", times("3,2")) },
		"znode": func(w *world) { w.put(znode.ReassignPartitionsPath, string(znode.EncodeReassignments(moves))) },
	} {
		t.Run(name, func(t *testing.T) {
			crashAfterEachWrite(t, 8,
				func(w *world) { w.create(assigned("t", times("1,2"))) },
				func(w *world) { request(w); w.catchUp() },
				func(w *world) { w.expectOnlyOn("3,2") })
		})
	}
}

func TestNextControllerFinishesARedirection(t *testing.T) {
	crashAfterEachWrite(t, 4,
		func(w *world) { w.create(assigned("t", times("1"))); w.reassign("t", times("2,3")) },
		func(w *world) { w.reassign("t", times("1")) },
		func(w *world) { w.expectOnlyOn("1") })
}

// TestRandomHistoriesEndInAgreement mixes every kind of event, and relies on the
// checks that all stories share.
func TestRandomHistoriesEndInAgreement(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			story(t, 4, func(w *world) {
				random := rand.New(rand.NewPCG(seed, 0))
				for step := 0; step < 60 && !w.Failed(); step++ {
					w.act(random)
					w.checkAgreement()
					w.sweepStrays()
				}
				for id := range int32(4) {
					if w.brokers[id] == nil {
						w.start(id)
					}
				}
				w.catchUp()
				w.wait(time.Minute)
				w.equal("moves left", w.reassignments(), "[]")
				w.equal("deletions left", w.children(znode.DeleteTopicsPath), "[]")
				w.equal("offline partitions", w.controller().Stats().OfflinePartitions, 0)
			})
		})
	}
}

// sweepStrays plays the operator. As in Kafka, a replica that was moved off a
// dead broker can outlive its topic, and would block a namesake.
func (w *world) sweepStrays() {
	topics := w.children(znode.TopicsPath)
	for _, disk := range w.disks {
		maps.DeleteFunc(disk, func(tp topic.Partition, _ topic.ID) bool { return !slices.Contains(topics, tp.Topic) })
	}
}

func (w *world) act(random *rand.Rand) {
	id, name := random.Int32N(4), fmt.Sprint("t", random.IntN(3))
	var replicas []int32
	for _, id := range random.Perm(4)[:1+random.IntN(3)] {
		replicas = append(replicas, int32(id))
	}
	switch choice := random.IntN(12); {
	case w.brokers[id] == nil:
		w.start(id)
	case choice == 0 && len(w.brokers) > 1:
		w.kill(id)
	case choice == 1 && len(w.brokers) > 1:
		w.stop(id)
	case choice == 2:
		w.bounce(id)
	case choice == 3:
		w.write(znode.Delete(znode.ControllerPath, znode.AnyVersion))
	case choice == 4:
		w.delete(name)
	case choice == 5:
		w.reassign(name, "")
	case choice == 6:
		w.elect(int8(random.IntN(2)))
	case choice == 7:
		w.catchUp()
	case choice < 10:
		w.reassign(name, join(replicas))
	default:
		w.tryCreate(assigned(name, join(replicas)+" "+join(replicas)))
	}
}
