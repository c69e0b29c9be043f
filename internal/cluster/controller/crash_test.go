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

// crashingSession ends at a chosen write, which is applied but gets no response.
type crashingSession struct {
	znode.Session
	mu sync.Mutex
	// writesLeft is 0 while no crash is planned.
	writesLeft int
}

func (s *crashingSession) Multi(ctx context.Context, ops ...znode.Op) ([]znode.Result, error) {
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

// crashAfterEachWrite repeats a scenario, killing the controller one write later
// each time, until the job has no more writes.
func crashAfterEachWrite(t *testing.T, minWrites int, prepare, job, verify func(*testCluster)) {
	for n, died := 1, true; died && !t.Failed(); n++ {
		t.Run(fmt.Sprint("write ", n), func(t *testing.T) {
			died = false
			runScenario(t, 0, func(tc *testCluster) {
				crashing := new(crashingSession)
				tc.wrap = func(s znode.Session) znode.Session { crashing.Session = s; return crashing }
				tc.start(0, 1, 2, 3)
				prepare(tc)
				crashing.writesLeft = n
				job(tc)
				tc.waitIdle()
				if died = crashing.writesLeft == 0; died {
					tc.kill(0)
					tc.start(0)
				} else if crashing.writesLeft = 0; n <= minWrites {
					tc.Errorf("the job took only %d writes", n-1)
				}
				tc.catchUp()
				verify(tc)
			})
		})
	}
}

// manyPartitions is enough partitions for each stage to need several writes.
const manyPartitions = 110

func forEachPartition(list string) string {
	return strings.TrimSpace(strings.Repeat(list+" ", manyPartitions))
}

func TestNextControllerFinishesACreation(t *testing.T) {
	crashAfterEachWrite(t, 4, func(*testCluster) {},
		func(tc *testCluster) {
			tc.tryCreate(topicWithAssignment("t", forEachPartition("1,2,0"), "retention.ms=5"))
		},
		func(tc *testCluster) {
			tc.expect("t", forEachPartition("1:1,2,0"))
			tc.equal("the config znode", string(tc.node(znode.TopicConfigPath("t")).Data), `{"version":1,"config":{"retention.ms":"5"}}`)
		})
}

func TestNextControllerFinishesADeletion(t *testing.T) {
	crashAfterEachWrite(t, 5,
		func(tc *testCluster) { tc.create(topicWithCounts("t", manyPartitions, 3)) },
		func(tc *testCluster) { tc.delete("t") },
		func(tc *testCluster) { tc.expectGone("t") })
}

func (tc *testCluster) expectOnlyOn(replicas string) {
	tc.Helper()
	tc.expectReplicas("t", forEachPartition(replicas))
	for id, disk := range tc.disks {
		tc.equal(fmt.Sprint("broker ", id, " has replicas"), len(disk) > 0, slices.Contains(lists(replicas)[0], id))
	}
	tc.equal("the request remains", tc.node(znode.ReassignPartitionsPath).Exists, false)
}

func TestNextControllerFinishesAReassignment(t *testing.T) {
	var moves []znode.Reassignment
	for i := range manyPartitions {
		moves = append(moves, znode.Reassignment{Partition: partition("t", i), Replicas: []int32{3, 2}})
	}
	for name, request := range map[string]func(*testCluster){
		"API":   func(tc *testCluster) { tc.reassign("t", forEachPartition("3,2")) },
		"znode": func(tc *testCluster) { tc.put(znode.ReassignPartitionsPath, string(znode.EncodeReassignments(moves))) },
	} {
		t.Run(name, func(t *testing.T) {
			crashAfterEachWrite(t, 8,
				func(tc *testCluster) { tc.create(topicWithAssignment("t", forEachPartition("1,2"))) },
				func(tc *testCluster) { request(tc); tc.catchUp() },
				func(tc *testCluster) { tc.expectOnlyOn("3,2") })
		})
	}
}

func TestNextControllerFinishesARedirection(t *testing.T) {
	crashAfterEachWrite(t, 4,
		func(tc *testCluster) {
			tc.create(topicWithAssignment("t", forEachPartition("1")))
			tc.reassign("t", forEachPartition("2,3"))
		},
		func(tc *testCluster) { tc.reassign("t", forEachPartition("1")) },
		func(tc *testCluster) { tc.expectOnlyOn("1") })
}

// TestRandomHistoriesEndInAgreement mixes every kind of event, and relies on the
// checks that all scenarios share.
func TestRandomHistoriesEndInAgreement(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			runScenario(t, 4, func(tc *testCluster) {
				random := rand.New(rand.NewPCG(seed, 0))
				for step := 0; step < 60 && !tc.Failed(); step++ {
					tc.randomEvent(random)
					tc.checkAgreement()
					tc.deleteStrays()
				}
				for id := range int32(4) {
					if tc.brokers[id] == nil {
						tc.start(id)
					}
				}
				tc.catchUp()
				tc.advanceClock(time.Minute)
				tc.equal("moves left", tc.reassignments(), "[]")
				tc.equal("deletions left", tc.children(znode.DeleteTopicsPath), "[]")
				tc.equal("offline partitions", tc.controller().Stats().OfflinePartitions, 0)
			})
		})
	}
}

// deleteStrays does what an operator must. As in Kafka, a replica that was moved off
// a dead broker can outlive its topic, and would block a new topic of that name.
func (tc *testCluster) deleteStrays() {
	topics := tc.children(znode.TopicsPath)
	for _, disk := range tc.disks {
		maps.DeleteFunc(disk, func(tp topic.Partition, _ topic.ID) bool { return !slices.Contains(topics, tp.Topic) })
	}
}

func (tc *testCluster) randomEvent(random *rand.Rand) {
	id, name := random.Int32N(4), fmt.Sprint("t", random.IntN(3))
	var replicas []int32
	for _, id := range random.Perm(4)[:1+random.IntN(3)] {
		replicas = append(replicas, int32(id))
	}
	switch choice := random.IntN(12); {
	case tc.brokers[id] == nil:
		tc.start(id)
	case choice == 0 && len(tc.brokers) > 1:
		tc.kill(id)
	case choice == 1 && len(tc.brokers) > 1:
		tc.stop(id)
	case choice == 2:
		tc.bounce(id)
	case choice == 3:
		tc.write(znode.Delete(znode.ControllerPath, znode.AnyVersion))
	case choice == 4:
		tc.delete(name)
	case choice == 5:
		tc.reassign(name, "")
	case choice == 6:
		tc.elect(int8(random.IntN(2)))
	case choice == 7:
		tc.catchUp()
	case choice < 10:
		tc.reassign(name, join(replicas))
	default:
		tc.tryCreate(topicWithAssignment(name, join(replicas)+" "+join(replicas)))
	}
}
