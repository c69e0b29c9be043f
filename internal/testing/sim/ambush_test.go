package sim

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/testing/checker"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

type moment string

const (
	beforeWrite moment = "before it lands"
	afterWrite  moment = "before it is answered"
)

// ambush waits for a broker to write to the store, so that a fault falls in the middle of an operation.
type ambush struct {
	moment moment
	wanted func(znode.Op) bool
	// stall is how long the write is then held at that moment.
	stall  time.Duration
	sprung chan prey
}

type prey struct {
	writer *machine
	op     znode.Op
}

type ambushes struct {
	mu      sync.Mutex
	waiting []*ambush
}

// spring returns how long the writer must stall.
func (all *ambushes) spring(p *process, ops []znode.Op, now moment) time.Duration {
	all.mu.Lock()
	defer all.mu.Unlock()
	for i, a := range all.waiting {
		if at := slices.IndexFunc(ops, a.wanted); a.moment == now && at >= 0 {
			all.waiting = slices.Delete(all.waiting, i, i+1)
			a.sprung <- prey{p.m, ops[at]}
			return a.stall + time.Millisecond
		}
	}
	return 0
}

func (w *world) lieInWait(a *ambush) (prey, bool) {
	const longestWait = 6 * time.Second
	all := &w.ambushes
	a.sprung = make(chan prey, 1)
	all.mu.Lock()
	all.waiting = append(all.waiting, a)
	all.mu.Unlock()
	select {
	case caught := <-a.sprung:
		w.struck(ambushed, fmt.Sprintf("%s's write to %s is held for %v %s", caught.writer.name, caught.op.Path, a.stall.Round(time.Millisecond), a.moment))
		return caught, true
	case <-time.After(longestWait):
		all.mu.Lock()
		defer all.mu.Unlock()
		all.waiting = slices.DeleteFunc(all.waiting, func(other *ambush) bool { return other == a })
		return prey{}, false
	}
}

// ambushWrite strikes the writer, or the leader that its write names.
func (b blow) ambushWrite() {
	under := pick(b.random, "/", znode.TopicsPath, znode.TopicsPath, znode.TopicsPath+"/data", znode.TopicsPath+"/scratch", "/admin", znode.ControllerPath, znode.BrokerIDsPath)
	caught, ok := b.w.lieInWait(&ambush{
		moment: pick(b.random, beforeWrite, afterWrite), stall: pick(b.random, 0, b.span/2),
		wanted: func(op znode.Op) bool { return op.Kind != znode.OpCheck && strings.HasPrefix(op.Path, under) },
	})
	if !ok {
		return
	}
	b.m = caught.writer
	if state, isState := stateIn(caught.op); isState && state.Leader != znode.NoLeader && b.random.IntN(3) == 0 {
		b.m = b.w.machines[state.Leader]
	}
	pick(b.random, blow.deposeController, blow.deposeController, blow.kill, blow.cutPower, blow.pause, blow.expireSession, blow.cutOffFromStore, blow.isolate)(b)
}

// ambushJoiner keeps a leader from hearing that a replica has joined its ISR, and that replica from fetching.
func (b blow) ambushJoiner() {
	b.span += sessionTimeout
	caught, ok := b.w.lieInWait(&ambush{moment: afterWrite, stall: b.span, wanted: b.w.watch.grewISR})
	if ok {
		state, _ := stateIn(caught.op)
		b.m, b.peer = b.w.machines[state.ISR[len(state.ISR)-1]], b.w.machines[state.Leader]
		b.partitionOneWay()
	}
}

func stateIn(op znode.Op) (znode.PartitionState, bool) {
	if _, isState := checker.PartitionOfState(op.Path); !isState {
		return znode.PartitionState{}, false
	}
	state, err := znode.DecodePartitionState(op.Data)
	return state, err == nil
}
