package replica

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica/internal/isr"
)

// Obey runs apply in order with the controller's other requests, unless the
// request it stands for is from a deposed controller or was meant for an
// earlier life of this broker. The apply function must not call Reconfigure,
// LeaderAndISR or StopReplica.
func (m *Manager) Obey(controllerEpoch int32, brokerEpoch int64, apply func()) error {
	m.control.Lock()
	defer m.control.Unlock()

	// A higher broker epoch is this life's: the controller can learn of a
	// registration before the broker that made it does.
	current := m.opts.Cluster.BrokerEpoch()
	switch {
	case m.ctx.Err() != nil:
		return apierr.New(kerr.BrokerNotAvailable, "broker %d has stopped", m.opts.BrokerID)
	case brokerEpoch != -1 && brokerEpoch < current:
		m.changes.Info("refused a request meant for an earlier registration of this broker", "broker_epoch", brokerEpoch, "current", current)
		return apierr.New(kerr.StaleBrokerEpoch, "broker epoch %d precedes %d", brokerEpoch, current)
	case controllerEpoch < m.controllerEpoch:
		m.changes.Warn("refused a request from a deposed controller", "controller_epoch", controllerEpoch, "current", m.controllerEpoch)
		return apierr.New(kerr.StaleControllerEpoch, "controller epoch %d precedes %d", controllerEpoch, m.controllerEpoch)
	}
	m.controllerEpoch = controllerEpoch
	apply()
	m.settleDisputes()
	m.retireIdleFetchers()
	return nil
}

// LeaderAndISR gives each partition in req its role, creating its log if need be.
func (m *Manager) LeaderAndISR(req *kmsg.LeaderAndISRRequest) *kmsg.LeaderAndISRResponse {
	resp := kmsg.NewPtrLeaderAndISRResponse()
	resp.Version = req.Version
	answer := func(outcome func(kmsg.LeaderAndISRRequestTopicState, *kmsg.LeaderAndISRRequestTopicPartition) error) {
		for _, t := range topicStates(req) {
			answers := kmsg.NewLeaderAndISRResponseTopic()
			answers.TopicID = t.TopicID
			for i := range t.PartitionStates {
				one := kmsg.NewLeaderAndISRResponseTopicPartition()
				one.Topic, one.Partition = t.Topic, t.PartitionStates[i].Partition
				one.ErrorCode = apierr.Code(outcome(t, &t.PartitionStates[i]))
				answers.Partitions = append(answers.Partitions, one)
			}
			if req.Version >= 5 {
				resp.Topics = append(resp.Topics, answers)
			} else {
				resp.Partitions = append(resp.Partitions, answers.Partitions...)
			}
		}
	}
	if err := m.Obey(req.ControllerEpoch, req.BrokerEpoch, func() { answer(m.assignOrPostpone) }); err != nil {
		resp.ErrorCode = apierr.Code(err)
		answer(func(kmsg.LeaderAndISRRequestTopicState, *kmsg.LeaderAndISRRequestTopicPartition) error { return err })
	}
	return resp
}

// topicStates gives every version of the request the shape of the latest.
func topicStates(req *kmsg.LeaderAndISRRequest) []kmsg.LeaderAndISRRequestTopicState {
	states := req.TopicStates
	for i, p := range req.PartitionStates {
		states = append(states, kmsg.LeaderAndISRRequestTopicState{Topic: p.Topic, PartitionStates: req.PartitionStates[i : i+1]})
	}
	return states
}

func (m *Manager) assign(t kmsg.LeaderAndISRRequestTopicState, want *kmsg.LeaderAndISRRequestTopicPartition) error {
	id := logstore.TopicPartition{Topic: t.Topic, Index: want.Partition}
	if err := validate(id); err != nil {
		m.log.Error("refused a replica", "error", err)
		return err
	}
	if !slices.Contains(want.Replicas, m.opts.BrokerID) {
		return apierr.New(kerr.UnknownTopicOrPartition, "broker %d is not among the replicas %v of %s", m.opts.BrokerID, want.Replicas, id)
	}
	p, err := m.host(id, logstore.CreateOptions{TopicID: t.TopicID, IsNew: want.IsNew})
	if err != nil {
		return err
	}

	isLeader := want.Leader == m.opts.BrokerID
	// A stopped follower may resume in the same epoch. So may one whose topic
	// has gained or lost its id, with a new inter.broker.protocol.version.
	resumes := !isLeader && (p.state == stopped || p.topicID != t.TopicID)
	if want.LeaderEpoch < p.leaderEpoch || want.LeaderEpoch == p.leaderEpoch && !resumes {
		p.adopt(want)
		return errStaleRole(id, p.leaderEpoch)
	}

	m.changes.Debug("new role", "partition", id, "leader", want.Leader, "leader_epoch", want.LeaderEpoch, "isr", want.ISR)
	if p.topicID != t.TopicID {
		p.changeRole(func() { p.topicID = t.TopicID })
	}
	if isLeader {
		return m.lead(p, want)
	}
	m.follow(p, want.LeaderEpoch, want.Leader, slices.Contains(want.ISR, m.opts.BrokerID))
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
func (p *partition) adopt(want *kmsg.LeaderAndISRRequestTopicPartition) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state == leading && want.LeaderEpoch == p.leaderEpoch && p.tracker.Adopt(want.ISR, want.ZKVersion) {
		p.publish(roleChanged)
	}
}

func (m *Manager) lead(p *partition, want *kmsg.LeaderAndISRRequestTopicPartition) error {
	var err error
	p.changeRole(func() {
		p.unfollow()
		var start int64
		if start, err = p.log.AssignEpochStartOffset(want.LeaderEpoch); err != nil {
			return
		}
		assignment := isr.Assignment{Leader: want.Leader, Replicas: want.Replicas, ISR: want.ISR, Version: want.ZKVersion}
		p.state, p.leader, p.leaderEpoch = leading, want.Leader, want.LeaderEpoch
		p.tracker, p.adding = isr.NewTracker(assignment, start, time.Now()), len(want.AddingReplicas)
		if p.term == nil {
			p.term = new(term)
		}
	})
	if err != nil {
		m.log.Error("cannot lead a partition", "partition", p.id, "error", err)
		m.stop(p, stateAfter(err))
		return err
	}
	m.opts.OnElected(p.id, want.LeaderEpoch)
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
