package coordinator

import (
	"container/heap"
	"time"
)

// TimerKey names one of a Shard's timers.
type TimerKey struct{ Kind, ID string }

type timer struct {
	key   TimerKey
	at    time.Time
	op    func()
	index int // in the queue
}

// timers is a Shard's queue of deadlines behind one runtime timer, so an idle
// partition costs no goroutine and no wake-up.
type timers struct {
	byKey  map[TimerKey]*timer
	queue  timerQueue
	wakeup *time.Timer
}

// Schedule runs op as an operation at the given time, in place of whatever was
// scheduled under key. Call it from an operation.
func (s *Shard) Schedule(key TimerKey, at time.Time, op func()) {
	s.Cancel(key)
	if s.timers.byKey == nil {
		s.timers.byKey = map[TimerKey]*timer{}
	}
	t := &timer{key: key, at: at, op: op}
	s.timers.byKey[key] = t
	heap.Push(&s.timers.queue, t)
	if t.index == 0 {
		s.arm()
	}
}

// Cancel forgets what was scheduled under key. Call it from an operation.
func (s *Shard) Cancel(key TimerKey) {
	if t, ok := s.timers.byKey[key]; ok {
		heap.Remove(&s.timers.queue, t.index)
		delete(s.timers.byKey, key)
	}
}

func (s *Shard) arm() {
	s.disarm()
	if len(s.timers.queue) > 0 {
		s.tasks.Add(1)
		s.timers.wakeup = time.AfterFunc(time.Until(s.timers.queue[0].at), s.runDueTimers)
	}
}

func (s *Shard) disarm() {
	if s.timers.wakeup != nil && s.timers.wakeup.Stop() {
		s.tasks.Done()
	}
}

// runDueTimers runs the timers that are due, letting requests in between them.
func (s *Shard) runDueTimers() {
	defer s.tasks.Done()
	for fired := true; fired; {
		fired = false
		s.run(func() { fired = s.fireNext() })
	}
}

func (s *Shard) fireNext() bool {
	if len(s.timers.queue) == 0 || s.timers.queue[0].at.After(time.Now()) {
		s.arm()
		return false
	}
	t := s.timers.queue[0]
	s.Cancel(t.key)
	t.op()
	return true
}

// timerQueue is a heap with the earliest timer first.
type timerQueue []*timer

func (q *timerQueue) Len() int           { return len(*q) }
func (q *timerQueue) Less(i, j int) bool { return (*q)[i].at.Before((*q)[j].at) }

func (q *timerQueue) Swap(i, j int) {
	all := *q
	all[i], all[j] = all[j], all[i]
	all[i].index, all[j].index = i, j
}

func (q *timerQueue) Push(x any) {
	t := x.(*timer)
	t.index = len(*q)
	*q = append(*q, t)
}

func (q *timerQueue) Pop() any {
	last := len(*q) - 1
	t := (*q)[last]
	(*q)[last] = nil
	*q = (*q)[:last]
	return t
}
