package replica

import (
	"sync"

	"github.com/klamm-mq/klamm/logstore"
)

// dirFailures passes log directory failures from the store to runChecks, because
// the store may report one from inside a call that holds a partition's locks.
type dirFailures struct {
	mu     sync.Mutex
	failed []logstore.DirEvent
}

func (m *Manager) onDirChange(event logstore.DirEvent) {
	if event.State == logstore.DirFailed {
		m.dirFailures.mu.Lock()
		m.dirFailures.failed = append(m.dirFailures.failed, event)
		m.dirFailures.mu.Unlock()
	}
	// A full directory is not queued: maybeShrinkISR checks each log for it.
	signal(m.checkNow)
}

func (m *Manager) handleDirFailures() {
	m.dirFailures.mu.Lock()
	failed := m.dirFailures.failed
	m.dirFailures.failed = nil
	m.dirFailures.mu.Unlock()
	if len(failed) == 0 {
		return
	}

	m.stateChangeMu.Lock()
	defer m.stateChangeMu.Unlock()
	for _, event := range failed {
		for _, id := range event.Partitions {
			if p, ok := m.partitions.get(id); ok {
				m.stopPartition(p, offline)
			}
		}
	}
	m.fetchers.ShutdownIdle()
	m.opts.OnDirFailed()
}
