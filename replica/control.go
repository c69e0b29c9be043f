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
	m.control.Lock()
	defer m.finishStateChange()
	failed := make(map[topic.Partition]error)
	for _, role := range roles {
		if err := m.assignOrPostpone(role); err != nil {
			failed[role.Partition] = err
		}
	}
	return failed
}

// TopicsChanged tells the Manager that Cluster has new metadata about topics.
func (m *Manager) TopicsChanged() {
	m.control.Lock()
	m.finishStateChange()
}

// finishStateChange releases control.
func (m *Manager) finishStateChange() {
	m.settleDisputes()
	m.retireIdleFetchers()
	m.control.Unlock()
}

func (m *Manager) checkOpen() error {
	if m.ctx.Err() != nil {
		return apierr.New(kerr.BrokerNotAvailable, "broker %d has stopped", m.opts.BrokerID)
	}
	return nil
}

func (m *Manager) assign(role metadata.Role) error {
	id := role.Partition
	if err := validate(id); err != nil {
		m.log.Error("refused a replica", "error", err)
		return err
	}
	if !slices.Contains(role.Replicas, m.opts.BrokerID) {
		return apierr.New(kerr.UnknownTopicOrPartition, "broker %d is not among the replicas %v of %s", m.opts.BrokerID, role.Replicas, id)
	}
	p, err := m.host(id, logstore.CreateOptions{TopicID: role.TopicID, IsNew: role.IsNew})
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

	m.changes.Debug("new role", "partition", id, "leader", role.Leader, "leader_epoch", role.LeaderEpoch, "isr", role.ISR)
	if p.topicID != role.TopicID {
		p.changeRole(func() { p.topicID = role.TopicID })
	}
	if isLeader {
		return m.lead(p, role)
	}
	m.follow(p, role.LeaderEpoch, role.Leader, slices.Contains(role.ISR, m.opts.BrokerID))
	return nil
}

func errStaleRole(id logstore.TopicPartition, leaderEpoch int32) error {
	return apierr.New(kerr.StaleControllerEpoch, "%s is already at leader epoch %d", id, leaderEpoch)
}

// validate keeps a name from the wire inside the log directory.
func validate(id logstore.TopicPartition) error {
	if err := topic.ValidateName(id.Topic); err != nil {
		return apierr.New(kerr.InvalidTopicException, "%w", err)
	}
	if id.Index < 0 {
		return apierr.New(kerr.UnknownTopicOrPartition, "topic %q cannot have a partition %d", id.Topic, id.Index)
	}
	return nil
}

// host returns the partition, with its log created if it is new here.
func (m *Manager) host(id logstore.TopicPartition, opts logstore.CreateOptions) (*partition, error) {
	p, known := m.partitions.get(id)
	log, err := m.opts.Store.Create(id, opts)
	if err != nil {
		if !errors.Is(err, logstore.ErrResourceExhausted) {
			m.log.Error("cannot host a replica; its data is left as it is", "partition", id, "error", err)
		}
		if known && errors.Is(err, kerr.InconsistentTopicID) {
			m.disputed[id] = opts.TopicID
		} else if known {
			m.stop(p, stateAfter(err))
		}
		return nil, err
	}
	if !opts.TopicID.IsZero() {
		m.topicNames.put(opts.TopicID, id.Topic)
	}
	if !known {
		p = &partition{m: m, id: id, log: log, leader: -1, leaderEpoch: -1, topicID: opts.TopicID}
		p.configure(m.opts.Settings.Topic(id.Topic))
		log.OnChange(func() { p.announce(logSynced | startMoved) })
		m.partitions.put(id, p)
	}
	return p, nil
}

// settleDisputes stops a replica once the cluster's metadata confirms that its
// name has passed to another topic: producers name topics, not ids, so the new
// topic's records would land in its log. A stray request alone stops nothing.
func (m *Manager) settleDisputes() {
	for id, claimant := range m.disputed {
		if name, exists := m.opts.Cluster.TopicName(claimant); exists && name == id.Topic {
			delete(m.disputed, id)
			if p, ok := m.partitions.get(id); ok && p.state != offline {
				m.changes.Warn("stopped a replica whose name now belongs to another topic", "partition", id, "topic_id", claimant)
				m.stop(p, stopped)
			}
		}
	}
}

func stateAfter(failure error) state {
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
		p.publish(roleChanged)
	}
}

func (m *Manager) lead(p *partition, role metadata.Role) error {
	var err error
	p.changeRole(func() {
		p.unfollow()
		var start int64
		if start, err = p.log.AssignEpochStartOffset(role.LeaderEpoch); err != nil {
			return
		}
		assignment := isr.Assignment{Leader: role.Leader, Replicas: role.Replicas, ISR: role.ISR, Version: role.PartitionEpoch}
		p.state, p.leader, p.leaderEpoch = leading, role.Leader, role.LeaderEpoch
		p.tracker, p.adding = isr.NewTracker(assignment, start, time.Now()), len(role.Adding)
		if p.term == nil {
			p.term = new(term)
		}
	})
	if err != nil {
		m.log.Error("cannot lead a partition", "partition", p.id, "error", err)
		m.stop(p, stateAfter(err))
		return err
	}
	m.opts.OnElected(p.id, role.LeaderEpoch)
	return nil
}

// follow turns a partition to leader, which is negative when there is none.
func (m *Manager) follow(p *partition, leaderEpoch, leader int32, inISR bool) {
	m.stepDown(p, func() {
		p.state, p.leader, p.leaderEpoch = following, leader, leaderEpoch
		if leader >= 0 && (inISR || !m.leaving) {
			p.following = m.fetcherFor(leader, p.id).add(p, inISR)
		}
	})
}

// stop leaves a partition with no role, but remembers its leader epoch so that
// a late request cannot revive it.
func (m *Manager) stop(p *partition, to state) {
	m.stepDown(p, func() { p.state = to })
}

func (m *Manager) stepDown(p *partition, change func()) {
	led := p.state == leading
	p.changeRole(func() {
		p.unfollow()
		change()
	})
	if led {
		m.opts.OnResigned(p.id)
	}
}

func (p *partition) unfollow() {
	if p.following != nil {
		p.following.fetcher.remove(p.id)
		p.following = nil
	}
}
