package controller

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

var errWriteFailed = errors.New("the write failed")

// failingSession fails the next write, which it may have applied.
type failingSession struct {
	znode.Session
	armed   atomic.Bool
	applies bool
}

func (s *failingSession) Multi(ctx context.Context, ops ...znode.Op) ([]znode.Result, error) {
	if !s.armed.Swap(false) {
		return s.Session.Multi(ctx, ops...)
	}
	if s.applies {
		must(s.Session.Multi(ctx, ops...))
	}
	return nil, errWriteFailed
}

func TestARequestWhoseEventRunsAgainReportsWhatItDid(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*testCluster)
		request func(*testCluster) string
		verify  func(*testCluster)
	}{
		"create a topic": {
			func(*testCluster) {},
			func(tc *testCluster) string { return codeName(tc.tryCreate(topicWithAssignment("u", "1")).ErrorCode) },
			func(tc *testCluster) { tc.expect("u", "1:1") },
		},
		"add partitions": {
			func(*testCluster) {},
			func(tc *testCluster) string { return tc.addPartitions("t", 3, "") },
			func(tc *testCluster) {
				tc.equal("partitions", len(tc.topic("t").Partitions), 3)
				tc.equal("asking again", tc.addPartitions("t", 3, ""), "INVALID_PARTITIONS")
			},
		},
		"delete a topic by its id": {
			func(*testCluster) {},
			func(tc *testCluster) string {
				req := &kmsg.DeleteTopicsRequest{Version: 6, TimeoutMillis: timeoutMillis, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: tc.topic("t").ID}}}
				return codeName(tc.controller().DeleteTopics(tc.Context(), req).Topics[0].ErrorCode)
			},
			func(tc *testCluster) { tc.expectGone("t") },
		},
		"cancel a reassignment": {
			func(tc *testCluster) { tc.reassign("t", "1,0") },
			func(tc *testCluster) string { return tc.reassign("t", "") },
			func(tc *testCluster) { tc.expectReplicas("t", "1,2") },
		},
		"elect a leader": {
			func(tc *testCluster) { tc.reassign("t", "2,1") },
			func(tc *testCluster) string { return tc.elect(preferredElection, partition("t", 0))[0] },
			func(tc *testCluster) { tc.expect("t", "2:1,2") },
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, applies := range []bool{false, true} {
				runScenario(t, 0, func(tc *testCluster) {
					failing := &failingSession{applies: applies}
					tc.wrap = func(s znode.Session) znode.Session { failing.Session = s; return failing }
					tc.start(0, 1, 2)
					tc.create(topicWithAssignment("t", "1,2"))
					c.prepare(tc)
					failing.armed.Store(true)
					tc.equal("the outcome", c.request(tc), none)
					tc.expectLogged("reloading", errWriteFailed.Error())
					tc.advanceClock(time.Second)
					c.verify(tc)
				})
			}
		})
	}
}

func TestPartitionsThatSomeoneElseAddedAreNotReportedAsTheRequests(t *testing.T) {
	runScenario(t, 3, func(tc *testCluster) {
		tc.create(topicWithAssignment("t", "1"))
		theirs := tc.topic("t")
		theirs.Partitions = append(theirs.Partitions, znode.Assignment{Replicas: []int32{0}})
		var raced atomic.Bool
		tc.faults.Intercept(func(int64, []znode.Op) memstore.Fault {
			if !raced.Swap(true) {
				must(tc.admin.Multi(tc.Context(), znode.Set(znode.TopicPath("t"), theirs.Encode(), znode.AnyVersion)))
			}
			return memstore.Fault{}
		})
		tc.equal("the outcome", tc.addPartitions("t", 2, "2"), "INVALID_PARTITIONS")
	})
}

// A client repeats a request after NOT_CONTROLLER, and would be told that its topic exists.
func TestAControllerThatResignsAfterStoringAChangeDoesNotInviteItAgain(t *testing.T) {
	runScenario(t, 0, func(tc *testCluster) {
		crashing := new(crashingSession)
		tc.wrap = func(s znode.Session) znode.Session { crashing.Session = s; return crashing }
		tc.start(0, 1, 2)
		crashing.writesLeft = 2
		tc.equal("the outcome", codeName(tc.tryCreate(topicWithAssignment("t", forEachPartition("1"))).ErrorCode), "REQUEST_TIMED_OUT")
		tc.kill(0)
		tc.expect("t", forEachPartition("1:1"))
	})
}
