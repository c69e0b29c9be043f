package core

import (
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Effects is the work that events have queued. The requests may be sent only after
// every write has succeeded.
type Effects struct {
	// Stages are written one after another, and the writes within a stage in
	// any order. A controller may die between any two writes.
	Stages [][]Write
	// Brokers lists the live brokers, sorted by id. It is nil if they have not changed.
	Brokers  []Broker
	Requests map[int32]*Requests
	// AtRisk lists the partitions whose elections had a Risk, for warnings and metrics.
	AtRisk map[Risk][]topic.Partition
}

// Write is a few operations that must be applied together.
type Write []znode.Op

// Requests is the contents of the requests for one broker.
type Requests struct {
	UpdateMetadata []*PartitionInfo
	LeaderAndISR   []LeaderAndISR
	// StopReplica is sent after LeaderAndIsr.
	StopReplica []StopReplica
	// QueryLogs is sent last, so that the replicas answer in their present roles.
	QueryLogs []*PartitionInfo
}

// PartitionInfo is a partition's state, as it is sent to brokers.
type PartitionInfo struct {
	topic.Partition
	TopicID topic.ID
	znode.Assignment
	znode.PartitionState
	PartitionEpoch int32
	// OfflineReplicas lists the replicas that cannot serve.
	OfflineReplicas []int32
	// Created is set the first time that a partition is sent, and Deleted during topic deletion.
	Created, Deleted bool
}

// LeaderAndISR tells a replica to lead or to follow.
type LeaderAndISR struct {
	*PartitionInfo
	// IsNew tells the broker that the replica cannot be in an offline log directory.
	IsNew bool
	// Probe is set for an offline replica, to find out whether its log directory is back.
	Probe bool
	// Compared tells a new leader that it was elected whatever its log may lack.
	Compared bool
}

// StopReplica tells a replica to stop.
type StopReplica struct {
	*PartitionInfo
	Delete bool
}

// Empty reports whether there is nothing to do.
func (e Effects) Empty() bool { return len(e.Stages) == 0 && e.Brokers == nil && len(e.Requests) == 0 }

// requestFlags is the set of requests that are queued for a replica.
type requestFlags uint8

const (
	sendLeaderAndISR requestFlags = 1 << iota
	withIsNew
	withProbe
	sendStopReplica
	withDelete
	withCompared
	sendLogQuery
)

// pending collects what events queued. However often they change a partition, it is
// written once and sent to each broker once.
type pending struct {
	partitions []*partition
	// topics holds, for each topic to write, the operations that go with it.
	topics map[*topicState]Write
	// queuedDeletions create znodes under /admin/delete_topics, in the same stage as topics.
	queuedDeletions []Write
	// partitionDeletes, and then final, are written after the partition states.
	partitionDeletes, final []Write
	brokersChanged          bool
	// needFullMetadata has the brokers that need the metadata of every partition.
	needFullMetadata map[int32]bool
	atRisk           map[Risk][]topic.Partition
}

func newPending() pending {
	return pending{topics: map[*topicState]Write{}, needFullMetadata: map[int32]bool{}, atRisk: map[Risk][]topic.Partition{}}
}

// queueUpdateMetadata queues p's state for every broker.
func (s *State) queueUpdateMetadata(p *partition) {
	if !p.updateQueued {
		p.updateQueued = true
		s.pending.partitions = append(s.pending.partitions, p)
	}
}

func (s *State) queueRequest(p *partition, r *replica, flags requestFlags) {
	s.queueUpdateMetadata(p)
	if s.registered(r.broker) != nil {
		r.unsent |= flags
	}
}

// queueStateWrite queues a write of p's state znode, and its UpdateMetadata.
func (s *State) queueStateWrite(p *partition) {
	s.queueUpdateMetadata(p)
	p.leadership.ControllerEpoch = s.Epoch
	if !p.writeQueued {
		p.writeQueued, p.created = true, !p.initialized()
		p.version++
	}
}

// queueTopicWrite queues a write of t's znode, in one multi with ops.
func (s *State) queueTopicWrite(t *topicState, ops ...znode.Op) {
	s.pending.topics[t] = append(s.pending.topics[t], ops...)
}

// Effects returns and clears the pending work. The State already assumes that the
// writes succeed: call Persisted if they do, and Load if they do not.
func (s *State) Effects() Effects {
	slices.SortFunc(s.pending.partitions, (*partition).compare)
	e := Effects{AtRisk: s.pending.atRisk, Requests: map[int32]*Requests{}}
	// A partition's parent znode and assignment must be stored before its state. An
	// admin znode is deleted only after the work that it asked for is stored.
	for _, stage := range [][]Write{s.topicWrites(), s.stateWrites(), s.pending.partitionDeletes, append(s.pending.final, s.reassignZnode.writes()...)} {
		if len(stage) > 0 {
			e.Stages = append(e.Stages, stage)
		}
	}
	if s.pending.brokersChanged {
		e.Brokers = s.liveBrokers()
	}
	if len(s.pending.partitions) > 0 || s.pending.brokersChanged {
		s.buildRequests(e.Requests)
	}
	s.pending = newPending()
	return e
}

// Persisted says that the writes of the last Effects have succeeded.
func (s *State) Persisted() { clear(s.bounced) }

func (s *State) topicWrites() []Write {
	writes := s.pending.queuedDeletions
	for _, t := range slices.SortedFunc(maps.Keys(s.pending.topics), (*topicState).compare) {
		write, path, data := s.pending.topics[t], znode.TopicPath(t.name), t.stored().Encode()
		if t.version == noZnode {
			write = append(write, znode.Create(path, data), znode.Create(znode.PartitionsPath(t.name), nil))
		} else {
			write = append(write, znode.Set(path, data, t.version))
		}
		t.version++
		writes = append(writes, write)
	}
	return writes
}

func (s *State) stateWrites() (writes []Write) {
	for _, p := range s.pending.partitions {
		if !p.writeQueued {
			continue
		}
		path, data := znode.PartitionStatePath(p.name()), p.leadership.Encode()
		if p.created {
			writes = append(writes, Write{znode.Create(znode.PartitionPath(p.name()), nil), znode.Create(path, data)})
		} else {
			writes = append(writes, Write{znode.Set(path, data, p.version-1)})
		}
	}
	return writes
}

func (s *State) buildRequests(to map[int32]*Requests) {
	for id := range s.brokers {
		to[id] = &Requests{}
	}
	var changed, everything []*PartitionInfo
	for _, p := range s.pending.partitions {
		info := s.partitionInfo(p)
		if p.visible() {
			changed = append(changed, info)
		}
		for _, r := range p.replicas {
			if requests := to[r.broker]; requests != nil {
				requests.add(p, r, info)
			}
			r.unsent = 0
		}
		p.updateQueued, p.writeQueued, p.created = false, false, false
	}
	if len(s.pending.needFullMetadata) > 0 {
		for p := range s.allPartitions {
			if p.visible() {
				everything = append(everything, s.partitionInfo(p))
			}
		}
	}
	for id, requests := range to {
		if requests.UpdateMetadata = changed; s.pending.needFullMetadata[id] {
			requests.UpdateMetadata = everything
		}
	}
}

func (rs *Requests) add(p *partition, r *replica, info *PartitionInfo) {
	if r.unsent&sendLeaderAndISR != 0 && p.initialized() && p.assigned(r.broker) && !info.Deleted {
		rs.LeaderAndISR = append(rs.LeaderAndISR, LeaderAndISR{
			PartitionInfo: info, IsNew: p.created || r.unsent&withIsNew != 0, Probe: r.unsent&withProbe != 0, Compared: r.unsent&withCompared != 0,
		})
	}
	if r.unsent&sendLogQuery != 0 {
		rs.QueryLogs = append(rs.QueryLogs, info)
	}
	if r.unsent&sendStopReplica != 0 {
		rs.StopReplica = append(rs.StopReplica, StopReplica{PartitionInfo: info, Delete: r.unsent&withDelete != 0})
	}
}

// visible reports whether the partition belongs in metadata.
func (p *partition) visible() bool { return p.initialized() || p.topic.deleting }

func (s *State) partitionInfo(p *partition) *PartitionInfo {
	return &PartitionInfo{
		Partition:       p.name(),
		TopicID:         p.topic.id,
		Assignment:      p.assignment,
		PartitionState:  p.leadership,
		PartitionEpoch:  p.version,
		OfflineReplicas: s.offlineReplicas(p),
		Created:         p.created,
		Deleted:         p.topic.deleting,
	}
}

func (s *State) offlineReplicas(p *partition) (ids []int32) {
	e := s.election(p)
	for _, id := range p.assignment.Replicas {
		if !e.serving(id) {
			ids = append(ids, id)
		}
	}
	return ids
}
