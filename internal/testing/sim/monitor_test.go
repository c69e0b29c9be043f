package sim

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/testing/checker"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// monitor sees every znode write and every disk operation, and checks the invariants
// that no client can.
type monitor struct {
	c    *cluster
	wake chan struct{}

	mu                sync.Mutex
	znodes            *checker.ZnodeHistory
	controller        int64 // the session that last raised the epoch
	markedForDeletion map[string]bool
	reassignedAway    map[replicaID]bool // by a reassignment, at some time
	isrExpanded       map[string]bool    // by path: whether the last write added to the ISR
	minISRs           map[string][]int   // every value that a topic has had
	// troubled has the brokers that have had a reason to doubt their logs.
	troubled map[int32]bool
	// unclean has the partitions for which the operator has asked for an unclean election.
	unclean map[topic.Partition]bool
	// restoring means that the writes are the operator's, and forgotten has the topics that
	// a restore has taken out of the metadata.
	restoring bool
	forgotten map[string]bool
	// backedUp is the topics of the last backup, and outgrewBackup means that one has gained a replica since.
	backedUp      map[string]znode.Topic
	outgrewBackup bool
	// beforeTruncation has the committed records that a replica had when it truncated.
	beforeTruncation map[replicaID]map[checker.Record]bool
}

// The monitor counts its checks, so that a test can tell that they took place.
const (
	writesChecked     = "controller writes checked"
	removalsChecked   = "removals of a directory checked"
	isrMembersChecked = "ISR members checked on disk"
	flushesChecked    = "records checked for an fsync"
)

type replicaID struct {
	partition topic.Partition
	broker    int32
}

func newMonitor(c *cluster) *monitor {
	mon := &monitor{
		c: c, wake: make(chan struct{}, 1), znodes: checker.NewZnodeHistory(),
		markedForDeletion: make(map[string]bool), reassignedAway: make(map[replicaID]bool), isrExpanded: make(map[string]bool),
		minISRs: make(map[string][]int), troubled: make(map[int32]bool), unclean: make(map[topic.Partition]bool),
		forgotten: make(map[string]bool), beforeTruncation: make(map[replicaID]map[checker.Record]bool),
	}
	c.store.Observe(mon.onMulti)
	return mon
}

func isControllerWrite(op znode.Op) bool {
	return op.Kind != znode.OpCheck && (strings.HasPrefix(op.Path, znode.TopicsPath+"/") || path.Dir(op.Path) == znode.DeleteTopicsPath)
}

func isFence(op znode.Op) bool {
	return op.Kind == znode.OpCheck && op.Path == znode.ControllerEpochPath && op.Version != znode.AnyVersion
}

func (mon *monitor) onMulti(session int64, ops []znode.Op) {
	mon.mu.Lock()
	defer mon.mu.Unlock()
	if mon.restoring {
		return
	}
	if at := slices.IndexFunc(ops, isControllerWrite); at >= 0 {
		mon.c.Count(writesChecked, 1)
		if session != mon.controller {
			mon.c.Failf("a deposed controller wrote %s, in the epoch %d of its successor", ops[at].Path, mon.znodes.ControllerEpoch)
		} else if !slices.ContainsFunc(ops, isFence) {
			mon.c.Failf("the controller wrote %s without checking the version of %s", ops[at].Path, znode.ControllerEpochPath)
		}
	}
	for i, op := range ops {
		if path.Dir(op.Path) == znode.DeleteTopicsPath && op.Kind != znode.OpCheck {
			mon.markedForDeletion[path.Base(op.Path)] = op.Kind != znode.OpDelete
		}
		switch {
		case op.Kind == znode.OpDelete:
			mon.znodes.Deleted(op.Path)
		case op.Kind == znode.OpCheck, i+1 < len(ops) && ops[i+1].Path == op.Path && ops[i+1].Kind == znode.OpSet: // overwritten in the same multi
		default:
			mon.onWrite(session, op)
		}
	}
}

func (mon *monitor) onWrite(session int64, op znode.Op) {
	partition, isState := checker.PartitionOfState(op.Path)
	formerState, hadState := mon.znodes.States[partition]
	formerTopic, formerEpoch := mon.znodes.Topics[path.Base(op.Path)], mon.znodes.ControllerEpoch
	if err := mon.znodes.Observe(op.Path, op.Data); err != nil {
		mon.c.Failf("%v", err)
	}
	switch {
	case op.Path == znode.ControllerEpochPath:
		if mon.controller = session; mon.znodes.ControllerEpoch == formerEpoch {
			mon.c.Failf("two controllers have the epoch %d", formerEpoch)
		}
	case isState:
		state := mon.znodes.States[partition]
		mon.c.Logf("STORE: %s has leader %d in epoch %d, and the ISR %v", partition, state.Leader, state.LeaderEpoch, state.ISR)
		if hadState && state.Leader != znode.NoLeader && !slices.Contains(formerState.ISR, state.Leader) {
			mon.checkElectionFromOutside(partition, formerState, state.Leader)
		}
		mon.isrExpanded[op.Path] = hadState && len(state.ISR) > len(formerState.ISR)
		mon.scheduleISRCheck()
	case path.Dir(op.Path) == znode.TopicConfigsPath:
		settings, _ := znode.DecodeConfig(op.Data) // Observe has checked it
		minISR, _ := strconv.Atoi(cmp.Or(settings["min.insync.replicas"], mon.c.settings["min.insync.replicas"]))
		mon.minISRs[path.Base(op.Path)] = append(mon.minISRs[path.Base(op.Path)], minISR)
	case path.Dir(op.Path) == znode.TopicsPath:
		mon.onAssignment(path.Base(op.Path), formerTopic)
	}
}

func (mon *monitor) onAssignment(name string, formerTopic znode.Topic) {
	now := mon.znodes.Topics[name].Partitions
	mon.c.Logf("STORE: %s is assigned %+v", name, now)
	for index, assignment := range now {
		if known := mon.backedUp[name].Partitions; index < len(known) {
			isNew := func(id int32) bool { return !slices.Contains(known[index].Replicas, id) }
			mon.outgrewBackup = mon.outgrewBackup || slices.ContainsFunc(assignment.Replicas, isNew)
		}
		leaving := slices.Clone(assignment.Removing)
		if index < len(formerTopic.Partitions) {
			leaving = append(leaving, slices.DeleteFunc(slices.Clone(formerTopic.Partitions[index].Replicas), func(id int32) bool { return slices.Contains(assignment.Replicas, id) })...)
		}
		for _, broker := range leaving {
			mon.reassignedAway[replicaID{topic.Partition{Topic: name, Index: int32(index)}, broker}] = true
		}
	}
}

// checkElectionFromOutside allows the operator's unclean election, and a comparison of
// logs after a member of the ISR may have lost records. A comparison may overlook better
// copies, but fewer than an acknowledged record has.
func (mon *monitor) checkElectionFromOutside(partition topic.Partition, former znode.PartitionState, leader int32) {
	if mon.unclean[partition] {
		delete(mon.unclean, partition)
		mon.troubled[leader] = true // A follower may yet show it that it lacks records.
		return
	}
	mon.c.Count("elections of a best copy outside the ISR", 1)
	// A broker that has gone down since it answered may have lost more, and will refuse to lead.
	p := mon.c.machines[leader].current()
	answerHolds, elected := p.ctx.Err() == nil && p.published.Load(), p.m.files().End(partition)
	better := slices.DeleteFunc(mon.replicas(partition), func(id int32) bool { return mon.c.machines[id].files().End(partition).Compare(elected) <= 0 })
	switch {
	case former.Leader != znode.NoLeader || !slices.ContainsFunc(former.ISR, func(id int32) bool { return mon.troubled[id] }):
		mon.c.Failf("broker %d was elected for %s from outside the ISR %v, which had lost nothing", leader, partition, former.ISR)
	case partition.Topic == "trimmed": // A log that has been emptied has no batch to show its end.
	case answerHolds && len(better) >= slices.Max(mon.minISRs[partition.Topic]):
		mon.c.Failf("broker %d was elected for %s from outside the ISR %v, though %v have better copies", leader, partition, former.ISR, better)
	}
}

func (mon *monitor) replicas(partition topic.Partition) []int32 {
	return slices.Clone(mon.znodes.Topics[partition.Topic].Partitions[partition.Index].Replicas)
}

func (mon *monitor) locked(use func()) {
	mon.mu.Lock()
	defer mon.mu.Unlock()
	use()
}

func (mon *monitor) onDiskTrouble(m *machine) { mon.locked(func() { mon.troubled[m.id] = true }) }

func (mon *monitor) expandedISR(op znode.Op) bool {
	mon.mu.Lock()
	defer mon.mu.Unlock()
	return mon.isrExpanded[op.Path] && op.Kind == znode.OpSet && strings.HasPrefix(op.Path, znode.TopicsPath+"/data/")
}
