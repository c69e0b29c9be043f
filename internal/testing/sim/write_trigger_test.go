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

type writePhase string

const (
	beforeWrite writePhase = "before it is applied"
	afterWrite  writePhase = "before its response"
)

// writeTrigger fires when a broker makes a matching znode write, so that a fault hits in
// the middle of an operation.
type writeTrigger struct {
	phase   writePhase
	matches func(znode.Op) bool
	// stall is how long the write is then delayed in that phase.
	stall time.Duration
	fired chan triggeredWrite
}

type triggeredWrite struct {
	writer *machine
	op     znode.Op
}

type writeTriggers struct {
	mu      sync.Mutex
	waiting []*writeTrigger
}

// fire fires the first matching trigger, and returns how long the writer must stall.
func (all *writeTriggers) fire(p *process, ops []znode.Op, phase writePhase) time.Duration {
	all.mu.Lock()
	defer all.mu.Unlock()
	for i, trigger := range all.waiting {
		if at := slices.IndexFunc(ops, trigger.matches); trigger.phase == phase && at >= 0 {
			all.waiting = slices.Delete(all.waiting, i, i+1)
			trigger.fired <- triggeredWrite{p.m, ops[at]}
			return trigger.stall + time.Millisecond
		}
	}
	return 0
}

func (c *cluster) awaitWrite(trigger *writeTrigger) (triggeredWrite, bool) {
	const longestWait = 6 * time.Second
	all := &c.writeTriggers
	trigger.fired = make(chan triggeredWrite, 1)
	all.mu.Lock()
	all.waiting = append(all.waiting, trigger)
	all.mu.Unlock()
	select {
	case hit := <-trigger.fired:
		c.recordFault(writeStalls, fmt.Sprintf("%s's write to %s is held for %v %s", hit.writer.name, hit.op.Path, trigger.stall.Round(time.Millisecond), trigger.phase))
		return hit, true
	case <-time.After(longestWait):
		all.mu.Lock()
		defer all.mu.Unlock()
		all.waiting = slices.DeleteFunc(all.waiting, func(other *writeTrigger) bool { return other == trigger })
		return triggeredWrite{}, false
	}
}

// faultDuringWrite injects a fault into the broker that makes a znode write, or into the
// leader that the write names.
func (in injection) faultDuringWrite() {
	under := pick(in.random, "/", znode.TopicsPath, znode.TopicsPath, znode.TopicsPath+"/data", znode.TopicsPath+"/scratch", "/admin", znode.ControllerPath, znode.BrokerIDsPath)
	hit, ok := in.c.awaitWrite(&writeTrigger{
		phase: pick(in.random, beforeWrite, afterWrite), stall: pick(in.random, 0, in.duration/2),
		matches: func(op znode.Op) bool { return op.Kind != znode.OpCheck && strings.HasPrefix(op.Path, under) },
	})
	if !ok {
		return
	}
	in.m = hit.writer
	if state, isState := stateIn(hit.op); isState && state.Leader != znode.NoLeader && in.random.IntN(3) == 0 {
		in.m = in.c.machines[state.Leader]
	}
	pick(in.random, injection.deposeController, injection.deposeController, injection.kill, injection.cutPower, injection.cutPowerEverywhere,
		injection.pause, injection.expireSession, injection.cutOffFromStore, injection.isolate)(in)
}

// stallISRExpansion delays the response to an ISR expansion, and meanwhile keeps the
// added replica from fetching.
func (in injection) stallISRExpansion() {
	in.duration += sessionTimeout
	hit, ok := in.c.awaitWrite(&writeTrigger{phase: afterWrite, stall: in.duration, matches: in.c.monitor.expandedISR})
	if ok {
		state, _ := stateIn(hit.op)
		in.m, in.peer = in.c.machines[state.ISR[len(state.ISR)-1]], in.c.machines[state.Leader]
		in.partitionOneWay()
	}
}

func stateIn(op znode.Op) (znode.PartitionState, bool) {
	if _, isState := checker.PartitionOfState(op.Path); !isState {
		return znode.PartitionState{}, false
	}
	state, err := znode.DecodePartitionState(op.Data)
	return state, err == nil
}
