package replica

import (
	"cmp"
	"errors"
	"sync"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/logstore"
)

// dirFailures carries news of failed disks from the store to the patrol. The
// store may report one from inside a call that holds a partition's role.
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
	// A full disk needs no record: each review of a partition asks its log.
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

// applyOrPostponeRole accepts a role that it lacks the room to take, and takes it
// when there is room. The controller would hold a refusal against the replica
// until this broker restarts.
func (m *Manager) applyOrPostponeRole(role metadata.Role) error {
	if err := m.checkOpen(); err != nil {
		return err
	}
	id := role.Partition
	earlier, waiting := m.postponed[id]
	if waiting && cmp.Or(cmp.Compare(role.LeaderEpoch, earlier.LeaderEpoch), cmp.Compare(role.PartitionEpoch, earlier.PartitionEpoch)) < 0 {
		return errStaleRole(earlier)
	}
	err := m.applyRole(role)
	if !errors.Is(err, logstore.ErrResourceExhausted) {
		delete(m.postponed, id)
		return err
	}
	if len(m.postponed) == 0 {
		m.log.Error("a replica must wait to be created", "partition", id, "error", err)
	}
	m.postponed[id] = role
	return nil
}

func (m *Manager) retryPostponed() {
	m.stateChangeMu.Lock()
	defer m.stateChangeMu.Unlock()
	for id, role := range m.postponed {
		err := m.applyOrPostponeRole(role)
		if _, waiting := m.postponed[id]; waiting || err != nil {
			return // the rest would fare no better
		}
	}
}
