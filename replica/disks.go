package replica

import (
	"sync"

	"github.com/klamm-mq/klamm/logstore"
)

// diskEvents carries news of failed disks from the store to the patrol. The
// store may report one from inside a call that holds a partition's role.
type diskEvents struct {
	mu     sync.Mutex
	failed []logstore.DirEvent
}

func (m *Manager) noteDirEvent(event logstore.DirEvent) {
	if event.State == logstore.DirFailed {
		m.disks.mu.Lock()
		m.disks.failed = append(m.disks.failed, event)
		m.disks.mu.Unlock()
	}
	// A full disk needs no record: each review of a partition asks its log.
	signal(m.recheck)
}

func (m *Manager) applyDirEvents() {
	m.disks.mu.Lock()
	failed := m.disks.failed
	m.disks.failed = nil
	m.disks.mu.Unlock()
	if len(failed) == 0 {
		return
	}

	m.control.Lock()
	defer m.control.Unlock()
	for _, event := range failed {
		for _, id := range event.Partitions {
			if p, ok := m.partitions.get(id); ok {
				m.stop(p, offline)
			}
		}
	}
	m.retireIdleFetchers()
	m.opts.OnDirFailed()
}

func (p *partition) diskFull() bool { return p.log.DirState() == logstore.DirFull }
