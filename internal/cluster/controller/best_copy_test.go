package controller

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/ibp"
	"github.com/klamm-mq/klamm/internal/kafka/loginfo"
)

func (b *scriptedBroker) describeLogs(req *kmsg.ListOffsetsRequest, resp *kmsg.ListOffsetsResponse) {
	for _, t := range req.Topics {
		results := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			result := kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition}
			if b.log != nil && b.log.End < 0 {
				result.ErrorCode = kerr.KafkaStorageError.Code
			} else if b.log != nil {
				result.UnknownTags.Set(ibp.LogInfoTag, b.log.Encode())
			}
			results.Partitions = append(results.Partitions, result)
		}
		resp.Topics = append(resp.Topics, results)
	}
}

var emptyDisk = loginfo.Info{LastEpoch: -1, LatestEpoch: -1, Loss: loginfo.Missing, FormerEnd: loginfo.UnknownEnd}

// loseTheLastInSyncReplica leaves brokers 1 to 3 down, with 1 alone in the ISR and empty.
func (tc *testCluster) loseTheLastInSyncReplica(settings ...string) {
	tc.create(topicWithAssignment("t", "1,2,3", settings...))
	tc.kill(2, 3, 1)
	tc.logs = map[int32]*loginfo.Info{1: new(emptyDisk), 2: {End: 900}, 3: {End: 1000, LastEpoch: 1, LatestEpoch: 1}}
}

func TestTheBestCopyLeadsOnceEnoughReplicasAreBack(t *testing.T) {
	runScenario(t, 4, func(tc *testCluster) {
		tc.loseTheLastInSyncReplica("min.insync.replicas=2")
		tc.start(1, 2)
		tc.expect("t", "-1:1")
		tc.kill(0) // The next controller waits too.
		tc.expect("t", "-1:1")
		tc.start(3)
		tc.expect("t", "3:3")
		tc.equal("unclean elections", tc.controller().Stats().UncleanElections, 0)
	})
}

func TestAPossibleLossWaitsForTheOperator(t *testing.T) {
	for _, settings := range [][]string{nil, {"min.insync.replicas=2", "flush.ms=1000"}} {
		runScenario(t, 4, func(tc *testCluster) {
			tc.loseTheLastInSyncReplica(settings...)
			tc.start(1, 2, 3)
			tc.advanceClock(time.Minute)
			tc.expect("t", "-1:1")
			tc.equal("dropping the best copy", tc.reassign("t", "1,2"), none)
			tc.expectReplicas("t", "1,2,3+-3")
			tc.equal("the election", tc.elect(uncleanElection, partition("t", 0))[0], none)
			tc.expect("t", "3:3")
			tc.equal("unclean elections", tc.controller().Stats().UncleanElections, 1)
		})
	}
}

func TestAnUncleanElectionDoesNotWaitForEverForAStalledBroker(t *testing.T) {
	runScenario(t, 4, func(tc *testCluster) {
		tc.loseTheLastInSyncReplica()
		tc.start(2, 3)
		resume := tc.brokers[3].stall()
		tc.equal("the election", tc.elect(uncleanElection, partition("t", 0))[0], none)
		tc.expect("t", "2:2")
		resume()
	})
}

func TestAReassignmentRemovesReplicasOnlyOnceTheOthersHaveFlushed(t *testing.T) {
	runScenario(t, 1, func(tc *testCluster) {
		tc.logs = map[int32]*loginfo.Info{1: {Synced: true}, 2: {End: -1}}
		tc.start(1, 2)
		tc.create(topicWithAssignment("t", "1,2"))
		tc.reassign("t", "2")
		tc.advanceClock(time.Minute)
		tc.expectReplicas("t", "2,1+-1")
		tc.brokers[2].with(func() { *tc.logs[2] = loginfo.Info{Synced: true} })
		tc.advanceClock(queryRetry)
		tc.expectReplicas("t", "2")
	})
}

const queryRetry = 2 * tickInterval
