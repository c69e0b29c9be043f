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

// watch sees every write to the store and every disk operation, and checks what no client could.
type watch struct {
	w    *world
	prod chan struct{}

	mu         sync.Mutex
	history    *checker.History
	controller int64 // the session that last raised the epoch
	marked     map[string]bool
	released   map[replicaOf]bool // by a reassignment, at some time
	grew       map[string]bool    // by path: whether the last write added to the ISR
}

type replicaOf struct {
	partition topic.Partition
	broker    int32
}

func newWatch(w *world) *watch {
	v := &watch{
		w: w, prod: make(chan struct{}, 1), history: checker.NewHistory(),
		marked: make(map[string]bool), released: make(map[replicaOf]bool), grew: make(map[string]bool),
	}
	w.tree.Observe(v.applied)
	return v
}

func controllersOwn(op znode.Op) bool {
	return op.Kind != znode.OpCheck && (strings.HasPrefix(op.Path, znode.TopicsPath+"/") || path.Dir(op.Path) == znode.DeleteTopicsPath)
}

func isFence(op znode.Op) bool {
	return op.Kind == znode.OpCheck && op.Path == znode.ControllerEpochPath && op.Version != znode.AnyVersion
}

func (v *watch) applied(session int64, ops []znode.Op) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if at := slices.IndexFunc(ops, controllersOwn); at >= 0 {
		v.w.Count("controller writes checked", 1)
		if session != v.controller {
			v.w.Failf("a deposed controller wrote %s, in the epoch %d of its successor", ops[at].Path, v.history.ControllerEpoch)
		} else if !slices.ContainsFunc(ops, isFence) {
			v.w.Failf("the controller wrote %s without checking the version of %s", ops[at].Path, znode.ControllerEpochPath)
		}
	}
	for i, op := range ops {
		if path.Dir(op.Path) == znode.DeleteTopicsPath && op.Kind != znode.OpCheck {
			v.marked[path.Base(op.Path)] = op.Kind != znode.OpDelete
		}
		switch {
		case op.Kind == znode.OpDelete:
			v.history.Forget(op.Path)
		case op.Kind == znode.OpCheck, i+1 < len(ops) && ops[i+1].Path == op.Path && ops[i+1].Kind == znode.OpSet: // nobody sees it
		default:
			v.written(session, op)
		}
	}
}

func (v *watch) written(session int64, op znode.Op) {
	partition, isState := checker.PartitionOfState(op.Path)
	formerState, hadState := v.history.States[partition]
	formerTopic, formerEpoch := v.history.Topics[path.Base(op.Path)], v.history.ControllerEpoch
	if err := v.history.Observe(op.Path, op.Data); err != nil {
		v.w.Failf("%v", err)
	}
	switch {
	case op.Path == znode.ControllerEpochPath:
		if v.controller = session; v.history.ControllerEpoch == formerEpoch {
			v.w.Failf("two controllers have the epoch %d", formerEpoch)
		}
	case isState:
		state := v.history.States[partition]
		v.w.Note("STORE: %s has leader %d in epoch %d, and the ISR %v", partition, state.Leader, state.LeaderEpoch, state.ISR)
		if hadState && state.Leader != znode.NoLeader && !slices.Contains(formerState.ISR, state.Leader) {
			v.w.Failf("broker %d was elected for %s from outside the ISR %v", state.Leader, partition, formerState.ISR)
		}
		v.grew[op.Path] = hadState && len(state.ISR) > len(formerState.ISR)
		v.lookSoon()
	case path.Dir(op.Path) == znode.TopicsPath:
		name := path.Base(op.Path)
		now := v.history.Topics[name].Partitions
		v.w.Note("STORE: %s is assigned %+v", name, now)
		for index, assignment := range now {
			leaving := slices.Clone(assignment.Removing)
			if index < len(formerTopic.Partitions) {
				leaving = append(leaving, slices.DeleteFunc(slices.Clone(formerTopic.Partitions[index].Replicas), func(id int32) bool { return slices.Contains(assignment.Replicas, id) })...)
			}
			for _, broker := range leaving {
				v.released[replicaOf{topic.Partition{Topic: name, Index: int32(index)}, broker}] = true
			}
		}
	}
}

func (v *watch) grewISR(op znode.Op) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.grew[op.Path] && op.Kind == znode.OpSet && strings.HasPrefix(op.Path, znode.TopicsPath+"/data/")
}

func (v *watch) inAnyISR(broker int32) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, state := range v.history.States {
		if slices.Contains(state.ISR, broker) {
			return true
		}
	}
	return false
}

// diskOperation objects when a partition's directory is about to go without cause.
func (v *watch) diskOperation(m *machine, op memfs.Op) {
	if op.Kind == memfs.Truncate && strings.HasSuffix(op.Path, string(logfile.Log)) {
		v.lookSoon()
	}
	if op.Kind != memfs.Mkdir && op.Kind != memfs.Rename && op.Kind != memfs.Remove || !slices.Contains(m.dirs, path.Dir(op.Path)) {
		return
	}
	partition, state, err := logfile.ParseDirName(path.Base(op.Path))
	if err != nil {
		return
	}
	v.w.Note("DISK: %s does %s %s", m.name, op.Kind, op.Path)
	if op.Kind == memfs.Mkdir || state != logfile.DirCurrent || !m.hasOnlyCopy(op.Path) {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.w.Count("removals of a directory checked", 1)
	_, exists := v.history.Topics[partition.Topic]
	movedAway := v.released[replicaOf{partition, m.id}] && !slices.Contains(v.history.States[partition].ISR, m.id)
	if exists && !v.marked[partition.Topic] && !movedAway {
		v.w.Failf("%s removes %s, which is neither deleted nor moved away", m.name, op.Path)
	}
}

// hasOnlyCopy reports whether a directory holds records, and is not giving way to a copy in another log directory.
func (m *machine) hasOnlyCopy(dir string) bool {
	disk := m.inspect()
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

func (v *watch) lookSoon() {
	select {
	case v.prod <- struct{}{}:
	default:
	}
}

// patrol checks that whoever the store could elect has every acknowledged record. It
// looks after each change of an ISR, after each truncation, and twice a second.
func (v *watch) patrol(ctx context.Context) {
	for tick := time.Tick(500 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		case <-v.prod:
		}
		synctest.Wait()
		for index := range int32(2) {
			partition := topic.Partition{Topic: "data", Index: index}
			v.mu.Lock()
			isr := v.history.States[partition].ISR
			v.mu.Unlock()
			for _, broker := range isr {
				if err := v.w.CheckHolds(broker, partition); err != nil {
					v.w.Failf("the store has the ISR %v, but %v", isr, err)
				}
			}
			v.w.Count("ISR members checked on disk", len(isr))
		}
	}
}
