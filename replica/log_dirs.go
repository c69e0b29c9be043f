package replica

import "github.com/klamm-mq/klamm/logstore"

// onDirChange leaves the work to runChecks, because it must not block the store.
// A full directory needs no flag: maybeShrinkISR checks each log for it.
func (m *Manager) onDirChange(event logstore.DirEvent) {
	if event.State == logstore.DirFailed {
		m.dirFailed.Store(true)
	}
	signal(m.checkNow)
}

// handleLogDirFailure takes the replicas in failed log directories offline.
func (m *Manager) handleLogDirFailure() {
	m.stateChangeMu.Lock()
	defer m.finishStateChange()
	for p := range m.partitions.values() {
		if p.log.DirState() == logstore.DirFailed {
			m.stopPartition(p, offline)
		}
	}
	m.opts.OnDirFailed()
}
