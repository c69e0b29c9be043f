package core

import (
	"fmt"
	"testing"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

func TestElectionRules(t *testing.T) {
	// Every case has the replicas 1, 2 and 3, whose broker epochs are 10, 20 and 30.
	var (
		newPartition = election.newPartition
		ineligible   = election.removeIneligible
		handOver     = election.handOver
		preferred    = func(e election) (electionResult, bool) { result, err := e.preferred(); return result, err == nil }
		restarted    = func(e election) (electionResult, bool) { return e.removeRestarted(25) }
	)
	type ids = []int32
	for _, c := range []struct {
		name           string
		rule           func(election) (electionResult, bool)
		leader         int32
		isr            ids
		dead, stopping ids
		want           *electionResult // nil for no election
	}{
		{"a new partition skips ineligible replicas", newPartition, -1, nil, ids{1}, ids{2}, &electionResult{leader: 3, isr: ids{3}}},
		{"a new partition waits for a replica", newPartition, -1, nil, ids{1, 2, 3}, nil, nil},
		{"a healthy partition", ineligible, 2, ids{2, 1}, nil, nil, nil},
		{"a dead leader is replaced in assignment order", ineligible, 1, ids{1, 3, 2}, ids{1}, nil, &electionResult{leader: 2, isr: ids{3, 2}}},
		{"a dead follower leaves the ISR", ineligible, 1, ids{1, 2}, ids{2}, nil, &electionResult{leader: 1, isr: ids{1}}},
		{"the leader is the last ISR member", ineligible, 2, ids{1, 2}, ids{1, 2}, nil, &electionResult{leader: -1, isr: ids{2}, risk: RiskOffline}},
		{"the last ISR member returns", ineligible, -1, ids{2}, nil, nil, &electionResult{leader: 2, isr: ids{2}, risk: RiskLastReplica}},
		{"controlled shutdown moves the leader", ineligible, 1, ids{1, 3}, nil, ids{1}, &electionResult{leader: 3, isr: ids{3}}},
		{"controlled shutdown keeps an irreplaceable leader", ineligible, 1, ids{1}, nil, ids{1}, nil},
		{"a restarted leader is replaced", restarted, 3, ids{3, 2, 1}, nil, nil, &electionResult{leader: 1, isr: ids{2, 1}}},
		{"a restarted last ISR member stays", restarted, 3, ids{3}, nil, nil, &electionResult{leader: 3, isr: ids{3}, risk: RiskLastReplica}},
		{"epochs are skipped if no live member saw the metadata", restarted, 1, ids{1, 3}, ids{1}, nil, &electionResult{leader: 1, isr: ids{1, 3}, risk: RiskLastReplica, minEpoch: epochMargin}},
		{"no ISR member restarted", restarted, 1, ids{1, 2}, nil, nil, nil},
		{"the preferred replica is in sync", preferred, 2, ids{2, 1}, nil, nil, &electionResult{leader: 1, isr: ids{2, 1}}},
		{"the preferred replica is out of sync", preferred, 2, ids{2}, nil, nil, nil},
		{"a handover", handOver, 1, ids{1, 3}, nil, nil, &electionResult{leader: 3, isr: ids{3}}},
		{"no handover without another ISR member", handOver, 1, ids{1}, nil, nil, nil},
	} {
		e := election{partition: topic.Partition{Topic: "orders"}, replicas: ids{1, 2, 3}, leader: c.leader, isr: c.isr, brokers: map[int32]*broker{}}
		for _, id := range without(e.replicas, c.dead) {
			e.brokers[id] = &broker{Broker: Broker{ID: id, Epoch: 10 * int64(id)}}
		}
		for _, id := range c.stopping {
			e.brokers[id].shuttingDown = true
		}
		var got *electionResult
		if result, ok := c.rule(e); ok {
			got = &result
		}
		if fmt.Sprint(got) != fmt.Sprint(c.want) {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}
