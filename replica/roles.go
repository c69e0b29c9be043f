package replica

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica/internal/isr"
)

// ApplyRoles makes this broker the leader or a follower of each partition, and
// creates its log if there is none. It returns the partitions that failed. A
// duplicate or older role fails with STALE_CONTROLLER_EPOCH. The caller must not
// change the roles' slices afterwards.
func (m *Manager) ApplyRoles(roles []metadata.Role) map[topic.Partition]error {
	m.stateChangeMu.Lock()
	defer m.finishStateChange()
	failed := make(map[topic.Partition]error)
	for _, role := range roles {
		if err := m.applyOrPostponeRole(role); err != nil {
			failed[role.Partition] = err
		}
	}
	return failed
}

// TopicsChanged tells the Manager that Cluster has new metadata about topics.
func (m *Manager) TopicsChanged() {
	m.stateChangeMu.Lock()
	m.finishStateChange()
}

// finishStateChange releases control.
func (m *Manager) finishStateChange() {
	m.stopReplacedReplicas()
	m.shutdownIdleFetchers()
	m.stateChangeMu.Unlock()
}

func (m *Manager) checkOpen() error {
	if m.ctx.Err() != nil {
		return apierr.New(kerr.BrokerNotAvailable, "broker %d has stopped", m.opts.BrokerID)
	}
	return nil
}

func (m *Manager) applyRole(role metadata.Role) error {
	id := role.Partition
	if err := validatePartition(id); err != nil {
		m.log.Error("refused a replica", "error", err)
		return err
	}
	if !slices.Contains(role.Replicas, m.opts.BrokerID) {
		return apierr.New(kerr.UnknownTopicOrPartition, "broker %d is not among the replicas %v of %s", m.opts.BrokerID, role.Replicas, id)
	}
	p, err := m.getOrCreatePartition(id, logstore.CreateOptions{TopicID: role.TopicID, IsNew: role.IsNew})
	if err != nil {
		return err
	}

	isLeader := role.Leader == m.opts.BrokerID
	// A stopped follower may resume in the same epoch. So may one whose topic
	// has gained or lost its id, with a new inter.broker.protocol.version.
	resumes := !isLeader && (p.state == stopped || p.topicID != role.TopicID)
	if role.LeaderEpoch < p.leaderEpoch || role.LeaderEpoch == p.leaderEpoch && !resumes {
		p.adopt(role)
		return errStaleRole(id, p.leaderEpoch)
	}

	m.stateChangeLog.Debug("new role", "partition", id, "leader", role.Leader, "leader_epoch", role.LeaderEpoch, "isr", role.ISR)
	if p.topicID != role.TopicID {
		p.changeRole(func() { p.topicID = role.TopicID })
	}
	if isLeader {
		return m.makeLeader(p, role)
	}
	m.makeFollower(p, role.LeaderEpoch, role.Leader, slices.Contains(role.ISR, m.opts.BrokerID))
	return nil
}

func errStaleRole(id logstore.TopicPartition, leaderEpoch int32) error {
	return apierr.New(kerr.StaleControllerEpoch, "%s is already at leader epoch %d", id, leaderEpoch)
}

// validatePartition keeps a name from the wire inside the log directory.
func validatePartition(id logstore.TopicPartition) error {
	if err := topic.ValidateName(id.Topic); err != nil {
		return apierr.New(kerr.InvalidTopicException, "%w", err)
	}
	if id.Index < 0 {
		return apierr.New(kerr.UnknownTopicOrPartition, "topic %q cannot have a partition %d", id.Topic, id.Index)
	}
	return nil
}

// getOrCreatePartition returns the partition, with its log created if it is new here.
func (m *Manager) getOrCreatePartition(id logstore.TopicPartition, opts logstore.CreateOptions) (*partition, error) {
	p, known := m.partitions.get(id)
	log, err := m.opts.Store.Create(id, opts)
	if err != nil {
		if !errors.Is(err, logstore.ErrResourceExhausted) {
			m.log.Error("cannot host a replica; its data is left as it is", "partition", id, "error", err)
		}
		if known && errors.Is(err, kerr.InconsistentTopicID) {
			m.topicIDConflicts[id] = opts.TopicID
		} else if known {
			m.stopPartition(p, stateAfterError(err))
		}
		return nil, err
	}
	if !opts.TopicID.IsZero() {
		m.topicNames.put(opts.TopicID, id.Topic)
	}
	if !known {
		p = &partition{m: m, id: id, log: log, leader: -1, leaderEpoch: -1, topicID: opts.TopicID}
		p.configure(m.opts.Settings.Topic(id.Topic))
		log.OnChange(func() { p.notify(logSynced | startMoved) })
		m.partitions.put(id, p)
	}
	return p, nil
}

// stopReplacedReplicas stops a replica once the cluster's metadata confirms that its
// name has passed to another topic: producers name topics, not ids, so the new
// topic's records would land in its log. A stray request alone stops nothing.
func (m *Manager) stopReplacedReplicas() {
	for id, newID := range m.topicIDConflicts {
		if name, exists := m.opts.Cluster.TopicName(newID); exists && name == id.Topic {
			delete(m.topicIDConflicts, id)
			if p, ok := m.partitions.get(id); ok && p.state != offline {
				m.stateChangeLog.Warn("stopped a replica whose name now belongs to another topic", "partition", id, "topic_id", newID)
				m.stopPartition(p, stopped)
			}
		}
	}
}

func stateAfterError(failure error) state {
	if errors.Is(failure, kerr.KafkaStorageError) && !errors.Is(failure, logstore.ErrResourceExhausted) {
		return offline
	}
	return stopped
}

// adopt takes a newer ISR for the epoch that this broker already leads. A new
// controller sends one, and it frees a proposal whose answer was lost.
func (p *partition) adopt(role metadata.Role) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state == leading && role.LeaderEpoch == p.leaderEpoch && p.tracker.Adopt(role.ISR, role.PartitionEpoch) {
		p.notifyLocked(roleChanged)
	}
}

func (m *Manager) makeLeader(p *partition, role metadata.Role) error {
	var err error
	p.changeRole(func() {
		p.stopFetching()
		var start int64
		if start, err = p.log.AssignEpochStartOffset(role.LeaderEpoch); err != nil {
			return
		}
		assignment := isr.Assignment{Leader: role.Leader, Replicas: role.Replicas, ISR: role.ISR, PartitionEpoch: role.PartitionEpoch}
		p.state, p.leader, p.leaderEpoch = leading, role.Leader, role.LeaderEpoch
		p.tracker, p.adding = isr.NewTracker(assignment, start, time.Now()), len(role.Adding)
		if p.leadership == nil {
			p.leadership = new(leadership)
		}
	})
	if err != nil {
		m.log.Error("cannot lead a partition", "partition", p.id, "error", err)
		m.stopPartition(p, stateAfterError(err))
		return err
	}
	m.opts.OnElected(p.id, role.LeaderEpoch)
	return nil
}

// makeFollower turns a partition to leader, which is negative when there is none.
func (m *Manager) makeFollower(p *partition, leaderEpoch, leader int32, inISR bool) {
	m.stepDown(p, func() {
		p.state, p.leader, p.leaderEpoch = following, leader, leaderEpoch
		if leader >= 0 && (inISR || !m.shuttingDown) {
			p.fetchState = m.fetcherFor(leader, p.id).add(p, inISR)
		}
	})
}

// stopPartition leaves a partition with no role, but remembers its leader epoch so that
// a late request cannot revive it.
func (m *Manager) stopPartition(p *partition, to state) {
	m.stepDown(p, func() { p.state = to })
}

func (m *Manager) stepDown(p *partition, change func()) {
	led := p.state == leading
	p.changeRole(func() {
		p.stopFetching()
		change()
	})
	if led {
		m.opts.OnResigned(p.id)
	}
}

func (p *partition) stopFetching() {
	if p.fetchState != nil {
		p.fetchState.fetcher.remove(p.id)
		p.fetchState = nil
	}
}
