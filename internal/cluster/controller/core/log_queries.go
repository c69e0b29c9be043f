package core

import (
	"github.com/klamm-mq/klamm/internal/kafka/loginfo"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// queryTicks is how long the controller waits for a replica to describe its log, before
// it goes on without the answer and asks again.
const queryTicks = 2

// LogAnswer is a replica's response to one of Requests.QueryLogs.
type LogAnswer struct {
	*PartitionInfo
	// Log is nil if the request failed.
	Log *loginfo.Info
}

// logQuery is a request for the state of a replica's log. The answer holds for one
// leader epoch, and one registration of the broker.
type logQuery struct {
	leaderEpoch int32
	brokerEpoch int64
	sentAtTick  int
	// settled means that it has been answered, has failed or has timed out.
	settled bool
	answer  *loginfo.Info
}

func (q *logQuery) settle(answer LogAnswer) {
	if q != nil && q.leaderEpoch == answer.LeaderEpoch {
		q.settled, q.answer = true, answer.Log
	}
}

// queryLog returns the query of a live replica, and sends it if it is new or has failed.
func (s *State) queryLog(p *partition, id int32) *logQuery {
	r, leaderEpoch, brokerEpoch := p.replica(id), p.leadership.LeaderEpoch, s.brokers[id].Epoch
	switch q := r.query; {
	case q == nil || q.leaderEpoch != leaderEpoch || q.brokerEpoch != brokerEpoch:
		r.query = &logQuery{leaderEpoch: leaderEpoch, brokerEpoch: brokerEpoch, sentAtTick: s.ticks}
	case q.answer == nil && s.ticks >= q.sentAtTick+queryTicks:
		q.settled, q.sentAtTick = true, s.ticks
	default:
		return q
	}
	s.queueRequest(p, r, sendLogQuery)
	return r.query
}

// queryLogs returns the logs of a partition without a leader, once every eligible
// replica has answered or failed to.
func (s *State) queryLogs(p *partition) (_ logs, settled bool) {
	all, settled := logs{}, true
	eligible := filter(p.assignment.Replicas, s.election(p).eligible)
	for _, id := range eligible {
		if len(eligible) == 1 && !s.brokers[id].Klamm {
			break // There is nothing to compare it with.
		}
		q := s.queryLog(p, id)
		if settled = settled && q.settled; q.answer != nil {
			all[id] = *q.answer
		}
	}
	return all, settled
}

// keptReplicasFlushed reports whether the replicas that a reassignment keeps have flushed
// what was acknowledged, which may so far be flushed only on those that it removes. The
// leader is asked first: once it knows of the reassignment, it waits for every member's flush.
func (s *State) keptReplicasFlushed(p *partition) bool {
	if len(p.assignment.Removing) == 0 {
		return true
	}
	if p.leadership.Leader == znode.NoLeader {
		return false
	}
	for _, id := range append([]int32{p.leadership.Leader}, without(p.assignment.Replicas, p.assignment.Removing)...) {
		if !s.brokers[id].Klamm {
			continue
		}
		if q := s.queryLog(p, id); q.answer == nil {
			return false
		} else if !q.answer.Synced {
			p.replica(id).query = nil
			s.queryLog(p, id)
			return false
		}
	}
	return true
}

// handleRefusal takes the leadership from a replica that may have lost records.
func (s *State) handleRefusal(p *partition, b *broker, leaderEpoch int32) {
	if p.leadership.Leader == b.ID && p.leadership.LeaderEpoch == leaderEpoch && !p.topic.deleting {
		b.refused[p.name()] = true
		s.startLeaderEpoch(p, s.election(p).withoutLeader())
	}
}
