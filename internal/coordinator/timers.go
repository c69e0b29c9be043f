package coordinator

import "time"

// TimerKey names one of a Shard's timers.
type TimerKey struct{ Kind, ID string }

// Schedule runs op as an operation at the given time, in place of whatever was
// scheduled under key. Call it from an operation.
func (s *Shard) Schedule(key TimerKey, at time.Time, op func()) {
	s.Cancel(key)
	s.tasks.Add(1)
	var timer *time.Timer
	timer = time.AfterFunc(time.Until(at), func() {
		defer s.tasks.Done()
		s.firing.Lock()
		defer s.firing.Unlock()
		s.run(func() {
			// It may have been cancelled or replaced while it waited for the lock.
			if s.timers[key] == timer {
				delete(s.timers, key)
				op()
			}
		})
	})
	s.timers[key] = timer
}

// Cancel forgets what was scheduled under key. Call it from an operation.
func (s *Shard) Cancel(key TimerKey) {
	if timer := s.timers[key]; timer != nil && timer.Stop() {
		s.tasks.Done()
	}
	delete(s.timers, key)
}
