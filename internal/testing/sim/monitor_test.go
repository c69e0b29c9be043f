package sim

import (
	"context"
	"path"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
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
}

// The monitor counts its checks, so that a test can tell that they took place.
const (
	writesChecked     = "controller writes checked"
	removalsChecked   = "removals of a directory checked"
	isrMembersChecked = "ISR members checked on disk"
)

type replicaID struct {
	partition topic.Partition
	broker    int32
}

func newMonitor(c *cluster) *monitor {
	mon := &monitor{
		c: c, wake: make(chan struct{}, 1), znodes: checker.NewZnodeHistory(),
		markedForDeletion: make(map[string]bool), reassignedAway: make(map[replicaID]bool), isrExpanded: make(map[string]bool),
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
			mon.c.Failf("broker %d was elected for %s from outside the ISR %v", state.Leader, partition, formerState.ISR)
		}
		mon.isrExpanded[op.Path] = hadState && len(state.ISR) > len(formerState.ISR)
		mon.scheduleISRCheck()
	case path.Dir(op.Path) == znode.TopicsPath:
		name := path.Base(op.Path)
		now := mon.znodes.Topics[name].Partitions
		mon.c.Logf("STORE: %s is assigned %+v", name, now)
		for index, assignment := range now {
			leaving := slices.Clone(assignment.Removing)
			if index < len(formerTopic.Partitions) {
				leaving = append(leaving, slices.DeleteFunc(slices.Clone(formerTopic.Partitions[index].Replicas), func(id int32) bool { return slices.Contains(assignment.Replicas, id) })...)
			}
			for _, broker := range leaving {
				mon.reassignedAway[replicaID{topic.Partition{Topic: name, Index: int32(index)}, broker}] = true
			}
		}
	}
}

func (mon *monitor) expandedISR(op znode.Op) bool {
	mon.mu.Lock()
	defer mon.mu.Unlock()
	return mon.isrExpanded[op.Path] && op.Kind == znode.OpSet && strings.HasPrefix(op.Path, znode.TopicsPath+"/data/")
}

func (mon *monitor) inAnyISR(broker int32) bool {
	mon.mu.Lock()
	defer mon.mu.Unlock()
	for _, state := range mon.znodes.States {
		if slices.Contains(state.ISR, broker) {
			return true
		}
	}
	return false
}

// onDiskOp fails the test if a replica's directory is removed although its topic is not
// deleted and it is not reassigned.
func (mon *monitor) onDiskOp(m *machine, op memfs.Op) {
	if op.Kind == memfs.Truncate && strings.HasSuffix(op.Path, string(logfile.Log)) {
		mon.scheduleISRCheck()
	}
	if op.Kind != memfs.Mkdir && op.Kind != memfs.Rename && op.Kind != memfs.Remove || !slices.Contains(m.dirs, path.Dir(op.Path)) {
		return
	}
	partition, state, err := logfile.ParseDirName(path.Base(op.Path))
	if err != nil {
		return
	}
	mon.c.Logf("DISK: %s does %s %s", m.name, op.Kind, op.Path)
	if op.Kind == memfs.Mkdir || state != logfile.DirCurrent || !m.hasOnlyCopy(op.Path) {
		return
	}
	mon.mu.Lock()
	defer mon.mu.Unlock()
	mon.c.Count(removalsChecked, 1)
	_, exists := mon.znodes.Topics[partition.Topic]
	movedAway := mon.reassignedAway[replicaID{partition, m.id}] && !slices.Contains(mon.znodes.States[partition].ISR, m.id)
	if exists && !mon.markedForDeletion[partition.Topic] && !movedAway {
		mon.c.Failf("%s removes %s, which is neither deleted nor moved away", m.name, op.Path)
	}
}

// hasOnlyCopy reports whether a directory holds records, and is not being replaced by a
// future replica in another log directory.
func (m *machine) hasOnlyCopy(dir string) bool {
	disk := m.snapshotDisk()
	for _, logDir := range m.dirs {
		entries, _ := disk.ReadDir(logDir) // one that is missing holds no copy
		for _, e := range entries {
			if logDir != path.Dir(dir) && strings.HasPrefix(e.Name(), path.Base(dir)) && !strings.HasSuffix(e.Name(), string(logfile.DirDelete)) {
				return false
			}
		}
	}
	files, _ := disk.ReadDir(dir) // nor any record
	for _, f := range files {
		if info, err := f.Info(); err == nil && info.Size() > 0 && path.Ext(f.Name()) == string(logfile.Log) {
			return true
		}
	}
	return false
}

func (mon *monitor) scheduleISRCheck() {
	select {
	case mon.wake <- struct{}{}:
	default:
	}
}

// checkISRsOnDisk checks that every ISR member, and so every possible leader, has the
// last acknowledged record on disk. It runs after each ISR change and each truncation,
// and twice a second.
func (mon *monitor) checkISRsOnDisk(ctx context.Context) {
	for tick := time.Tick(500 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		case <-mon.wake:
		}
		synctest.Wait()
		for index := range int32(2) {
			partition := topic.Partition{Topic: "data", Index: index}
			mon.mu.Lock()
			isr := mon.znodes.States[partition].ISR
			mon.mu.Unlock()
			for _, broker := range isr {
				if err := mon.c.CheckHasLastRecord(broker, partition); err != nil {
					mon.c.Failf("the store has the ISR %v, but %v", isr, err)
				}
			}
			mon.c.Count(isrMembersChecked, len(isr))
		}
	}
}
