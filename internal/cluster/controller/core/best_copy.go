package core

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/kafka/loginfo"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// This file has the rules that elect a leader by comparing logs. They apply when the ISR
// cannot be taken at its word, and to unclean leader elections.

// epochMargin is how many leader epochs are skipped when the metadata may be a backup,
// and an absent replica may have used later ones. Two histories that shared an epoch
// would look alike to followers.
const epochMargin = 1000

// logs has the answer of each eligible replica that gave one.
type logs map[int32]loginfo.Info

// suspect reports whether a live replica may have lost records.
func (e election) suspect(id int32) bool {
	return e.alive(id) && (e.brokers[id].HasLosses || e.brokers[id].refused[e.partition])
}

// inDoubt reports whether the logs must be compared before the partition has a leader again.
func (e election) inDoubt() bool {
	return e.leader == znode.NoLeader && slices.ContainsFunc(e.isr, e.suspect)
}

// withoutLeader keeps the whole ISR, since any of its members may have the best copy.
func (e election) withoutLeader() electionResult {
	return electionResult{leader: znode.NoLeader, isr: e.isr, risk: RiskInDoubt}
}

// complete reports whether a member of the ISR still has what earned it its place. A
// directory that another replaced for a time does, if the partition has had no leader since.
func (e election) complete(id int32, all logs) bool {
	log, answered := all[id]
	return answered && e.inISR(id) && (log.Loss == 0 || log.Loss == loginfo.Replaced && log.LatestEpoch == e.epoch-1)
}

// staleMetadata reports whether the logs show that the ISR may be out of date.
func (e election) staleMetadata(all logs) bool {
	for _, log := range all {
		if log.Loss&loginfo.StaleMetadata != 0 {
			return true
		}
	}
	return false
}

// bestCopy returns the first eligible replica with the best log. One that gave no answer
// counts as empty.
func (e election) bestCopy(all logs) int32 {
	best := znode.NoLeader
	for _, id := range filter(e.replicas, e.eligible) {
		if best == znode.NoLeader || all[id].BetterThan(all[best]) {
			best = id
		}
	}
	return best
}

// resolveDoubt elects a replica that is known to hold every acknowledged record, if there
// is one. Each such record was flushed on at least copies replicas. So if fewer than that
// are absent or have lost flushed records, one of the others has it, and so does the best.
func (e election) resolveDoubt(all logs, copies int) (_ electionResult, ok bool) {
	complete := filter(e.isr, func(id int32) bool { return e.complete(id, all) })
	if len(complete) > 0 && !e.staleMetadata(all) {
		leader := first(e.replicas, func(id int32) bool { return slices.Contains(complete, id) })
		return e.compared(leader, complete, noRisk, all), true
	}
	best := e.bestCopy(all)
	if _, answered := all[best]; !answered || !e.brokers[best].Klamm {
		return electionResult{}, false
	}
	// What the end of an only replica has lost is nowhere else, but a missing log may be.
	grave := loginfo.Missing
	if len(e.replicas) > 1 {
		grave |= loginfo.Flushed
	}
	// If every replica runs from a copy, the operator has chosen to go back to those.
	if slices.ContainsFunc(e.replicas, func(id int32) bool { return all[id].Loss&loginfo.Copied == 0 }) {
		grave |= loginfo.Copied
	}
	absent, lacking, unlisted, knownLoss := 0, 0, 0, false
	for _, id := range e.replicas {
		log, answered := all[id]
		lost := log.FormerEnd > all[best].End
		knownLoss, unlisted = knownLoss || lost, max(unlisted, int(log.Unlisted))
		switch {
		case !answered || !e.brokers[id].Klamm:
			absent++
		case log.Loss&loginfo.Replaced != 0, lost && log.Loss&grave != 0:
			lacking++
		}
	}
	// A record that was committed with acks=1 is flushed nowhere, but may be on an absent replica.
	// After a restore, only an absent replica may know of others that flushed a record.
	if max(absent+lacking, unlisted) >= copies || absent > 0 && (knownLoss || e.staleMetadata(all)) {
		return electionResult{}, false
	}
	return e.compared(best, []int32{best}, RiskBestCopy, all), true
}

// unclean is the unclean leader election. Records that the best copy lacks are lost.
func (e election) unclean(all logs) electionResult {
	best := e.bestCopy(all)
	return e.compared(best, []int32{best}, RiskUnclean, all)
}

func (e election) compared(leader int32, isr []int32, risk Risk, all logs) electionResult {
	result := electionResult{leader: leader, isr: isr, risk: risk, compared: true}
	for _, log := range all {
		result.minEpoch = max(result.minEpoch, log.LatestEpoch+1)
	}
	if e.staleMetadata(all) && len(all) < len(e.replicas) {
		result.minEpoch = max(result.minEpoch, e.epoch) + epochMargin
	}
	return result
}
