package core

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// This file and best_copy.go are the leader election policy: every rule for which replica
// may lead a partition, and which replicas may join or stay in its ISR. The rules change
// nothing. State.startLeaderEpoch applies what they return.

// election is everything that the rules may read about one partition.
type election struct {
	partition topic.Partition
	replicas  []int32 // in assignment order
	leader    int32
	epoch     int32
	isr       []int32
	brokers   map[int32]*broker
}

// electionResult is the leader and ISR for the next leader epoch.
type electionResult struct {
	leader int32
	isr    []int32
	risk   Risk
	// minEpoch is the lowest leader epoch that no log can have used.
	minEpoch int32
	// compared is set if the rule knew what the leader's log may lack.
	compared bool
}

// Risk says whether an election may cost availability or records.
type Risk int8

const (
	noRisk Risk = iota
	// RiskOffline means that no in-sync replica is alive, so there is no leader.
	RiskOffline
	// RiskLastReplica means that the last in-sync replica leads again after a
	// restart, in which its broker knows of no loss.
	RiskLastReplica
	// RiskInDoubt means that there is no leader until the logs have been compared.
	RiskInDoubt
	// RiskBestCopy means that no member of the ISR could be trusted, and the best copy leads.
	RiskBestCopy
	// RiskUnclean means that the leader is not known to have every committed record.
	RiskUnclean
)

func (s *State) election(p *partition) election {
	return election{
		partition: p.name(), replicas: p.assignment.Replicas, brokers: s.brokers,
		leader: p.leadership.Leader, epoch: p.leadership.LeaderEpoch, isr: p.leadership.ISR,
	}
}

// alive reports whether the replica is assigned, its broker is registered, and
// its log directory is online.
func (e election) alive(id int32) bool {
	b := e.brokers[id]
	return b != nil && !b.treatAsDead && slices.Contains(e.replicas, id) && !b.offlineReplicas[e.partition]
}

// eligible reports whether the replica may be in the ISR or become leader.
func (e election) eligible(id int32) bool { return e.alive(id) && !e.brokers[id].shuttingDown }

// serving reports whether the replica should run. That includes a leader in
// controlled shutdown that no other replica can replace.
func (e election) serving(id int32) bool { return e.eligible(id) || id == e.leader && e.alive(id) }

func (e election) inISR(id int32) bool { return slices.Contains(e.isr, id) }

// nextLeader is the first eligible ISR member in assignment order, other than the
// leader. It is NoLeader if there is none.
func (e election) nextLeader() int32 {
	return first(e.replicas, func(id int32) bool { return id != e.leader && e.inISR(id) && e.eligible(id) })
}

// unchanged keeps the leader and the ISR, for a leader epoch that only carries a
// new assignment to the brokers.
func (e election) unchanged() electionResult { return electionResult{leader: e.leader, isr: e.isr} }

// newPartition makes every eligible replica the first ISR, and the first its leader.
func (e election) newPartition() (_ electionResult, ok bool) {
	isr := filter(e.replicas, e.eligible)
	if len(isr) == 0 {
		return electionResult{}, false
	}
	return electionResult{leader: isr[0], isr: isr}, true
}

// removeIneligible is the election for an offline partition, for controlled
// shutdown, and for a reassignment that removes the leader. In all three, replicas
// that are not eligible leave the ISR, and such a leader is replaced from the ISR.
// A leader that is still alive stays if there is no replacement.
func (e election) removeIneligible() (_ electionResult, changed bool) {
	if e.inDoubt() {
		return electionResult{}, false
	}
	leader := e.leader
	if !e.eligible(leader) {
		if next := e.nextLeader(); next != znode.NoLeader || !e.alive(leader) {
			leader = next
		}
	}
	isr := filter(e.isr, func(id int32) bool { return id == leader || e.eligible(id) })
	if len(isr) == 0 {
		// The ISR is never emptied. If all its members fail together, the leader
		// stays in it, because it has the longest log.
		if isr = e.isr; e.inISR(e.leader) {
			isr = []int32{e.leader}
		}
	}
	result := electionResult{leader: leader, isr: isr}
	switch {
	case leader == znode.NoLeader:
		result.risk = RiskOffline
	case e.leader == znode.NoLeader && len(e.isr) == 1 && len(e.replicas) > 1:
		result.risk = RiskLastReplica
	}
	return result, leader != e.leader || len(isr) != len(e.isr)
}

// removeRestarted handles broker restarts that no controller saw, such as that of
// the previous controller. An ISR member that registered after the state znode was
// written may have lost records, so it stays only if no other member is eligible. An
// only replica leads on, unless it refuses, so that a lone broker restarts without a write.
func (e election) removeRestarted(stateZxid int64) (_ electionResult, changed bool) {
	restarted := func(id int32) bool { return e.alive(id) && e.brokers[id].Epoch > stateZxid }
	if e.leader == znode.NoLeader || len(e.replicas) == 1 || !slices.ContainsFunc(e.isr, restarted) {
		return electionResult{}, false
	}
	leader, isr := e.leader, filter(e.isr, func(id int32) bool { return e.eligible(id) && !restarted(id) })
	if len(isr) == 0 {
		result := electionResult{leader: leader, isr: e.isr, risk: RiskLastReplica}
		if slices.ContainsFunc(e.isr, e.suspect) {
			result = e.withoutLeader()
		}
		// No broker has seen the metadata since the state was written, so it may be a backup.
		if len(filter(e.isr, e.alive)) < len(e.isr) {
			result.minEpoch = e.epoch + epochMargin
		}
		return result, true
	}
	if !slices.Contains(isr, leader) {
		leader = first(e.replicas, func(id int32) bool { return slices.Contains(isr, id) })
	}
	return electionResult{leader: leader, isr: isr}, true
}

// preferred is the preferred leader election: the first replica, if it is in sync.
func (e election) preferred() (_ electionResult, err error) {
	id := e.replicas[0]
	switch {
	case id == e.leader:
		err = apierr.New(kerr.ElectionNotNeeded, "the preferred replica of %s already leads it", e.partition)
	case !e.eligible(id):
		err = apierr.New(kerr.PreferredLeaderNotAvailable, "the preferred replica of %s, on broker %d, is offline", e.partition, id)
	case !e.inISR(id):
		err = apierr.New(kerr.PreferredLeaderNotAvailable, "the preferred replica of %s, on broker %d, is not in sync", e.partition, id)
	case e.inDoubt():
		err = apierr.New(kerr.PreferredLeaderNotAvailable, "%s has no leader until its replicas are compared, because one may have lost records", e.partition)
	}
	return electionResult{leader: id, isr: e.isr}, err
}

// handOver replaces a leader that asked for it, and takes it out of the ISR.
func (e election) handOver() (_ electionResult, ok bool) {
	next := e.nextLeader()
	return electionResult{leader: next, isr: without(e.isr, []int32{e.leader})}, next != znode.NoLeader
}

// checkISRExpansion returns an error if the proposal adds a replica that may not
// join the ISR.
func (e election) checkISRExpansion(proposal Proposal) error {
	for i, id := range proposal.ISR {
		switch {
		case e.inISR(id):
		case !e.eligible(id):
			return apierr.New(kerr.IneligibleReplica, "broker %d has no live replica of %s", id, e.partition)
		case i < len(proposal.BrokerEpochs) && proposal.BrokerEpochs[i] != UnknownEpoch && proposal.BrokerEpochs[i] != e.brokers[id].Epoch:
			// It caught up before a restart, in which it may have lost records.
			return apierr.New(kerr.IneligibleReplica, "broker %d has epoch %d, not %d", id, e.brokers[id].Epoch, proposal.BrokerEpochs[i])
		}
	}
	return nil
}

// anyInISR reports whether the replicas include one with every committed record.
// A reassignment must not delete the last of those.
func (e election) anyInISR(replicas []int32) bool { return slices.ContainsFunc(replicas, e.inISR) }

// canCompleteReassignment reports whether every replica that stays is alive and in sync.
func (e election) canCompleteReassignment(removing []int32) bool {
	return !slices.ContainsFunc(e.replicas, func(id int32) bool {
		return !slices.Contains(removing, id) && (!e.inISR(id) || !e.alive(id))
	})
}
