package core

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// singlePartition returns a State with one partition, whose replica is on a live broker.
func singlePartition() (*State, *partition, *bytes.Buffer) {
	log := new(bytes.Buffer)
	s := New(Options{Log: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	s.brokers[1] = &broker{Broker: Broker{ID: 1}}
	return s, (&topicState{name: "orders"}).addPartition(znode.Assignment{Replicas: []int32{1}}), log
}

func checkTransition[S interface {
	comparable
	fmt.Stringer
}](t *testing.T, legal bool, from, to, now S, log string) {
	t.Helper()
	want, level := from, "level=ERROR"
	if legal {
		want, level = to, "level=DEBUG"
	}
	if now != want {
		t.Errorf("%s to %s ended in %s", from, to, now)
	}
	if !strings.Contains(log, level) || !strings.Contains(log, fmt.Sprintf("from=%s to=%s", from, to)) || !strings.Contains(log, "orders-0") {
		t.Errorf("%s to %s was logged as %q", from, to, log)
	}
}

func TestEveryReplicaTransition(t *testing.T) {
	running := []ReplicaState{NewReplica, OnlineReplica, OfflineReplica, ReplicaDeletionIneligible}
	for to, rule := range map[ReplicaState]struct {
		from  []ReplicaState
		sends requestFlags
	}{
		NewReplica:                {[]ReplicaState{NonExistentReplica}, sendLeaderAndISR | withIsNew},
		OnlineReplica:             {running, sendLeaderAndISR},
		OfflineReplica:            {running, sendStopReplica},
		ReplicaDeletionStarted:    {[]ReplicaState{OfflineReplica}, sendStopReplica | withDelete},
		ReplicaDeletionSuccessful: {[]ReplicaState{ReplicaDeletionStarted}, 0},
		ReplicaDeletionIneligible: {[]ReplicaState{OfflineReplica, ReplicaDeletionStarted}, 0},
		NonExistentReplica:        {[]ReplicaState{ReplicaDeletionSuccessful}, 0},
	} {
		for from := range ReplicaState(len(replicaTransitions)) {
			s, p, log := singlePartition()
			r := p.replicas[0]
			r.state = from
			s.transitionReplica(p, r, to)
			legal := slices.Contains(rule.from, from)
			checkTransition(t, legal, from, to, r.state, log.String())
			if legal && r.unsent != rule.sends || !legal && r.unsent != 0 {
				t.Errorf("%s to %s queues the requests %05b", from, to, r.unsent)
			}
			if dropped := len(p.replicas) == 0; dropped != (legal && to == NonExistentReplica) {
				t.Errorf("%s to %s: dropped is %t", from, to, dropped)
			}
		}
	}
}

func TestEveryPartitionTransition(t *testing.T) {
	existing := []PartitionState{NewPartition, OnlinePartition, OfflinePartition}
	for to, sources := range map[PartitionState][]PartitionState{
		NewPartition:         {NonExistentPartition},
		OnlinePartition:      existing,
		OfflinePartition:     existing,
		NonExistentPartition: {OfflinePartition},
	} {
		for from := range PartitionState(len(partitionTransitions)) {
			s, p, log := singlePartition()
			p.state = from
			s.transitionPartition(p, to)
			checkTransition(t, slices.Contains(sources, from), from, to, p.state, log.String())
		}
	}
}
