package soak

import (
	"fmt"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/testing/zktest"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// greaterFaults come in families, of which only one touches ZooKeeper's
// processes. No fault loses a disk's cache, so none excuses a lost record.
func greaterFaults() [][]fault {
	return [][]fault{{
		{"kill -9 a broker", kill(anyBroker)},
		{"kill -9 the controller", kill(theController)},
		{"kill -9 every broker", killAll},
		{"restart the brokers in turn", restartInTurn},
	}, {
		{"pause a broker briefly", pause(anyBroker, briefly)},
		{"pause a broker past its session", pause(anyBroker, pastTheSession)},
		{"pause the controller briefly", pause(theController, briefly)},
		{"pause the controller past its session", pause(theController, pastTheSession)},
	}, {
		{"kill -9 ZooKeeper's leader", killZooKeeperLeader},
		{"pause ZooKeeper's leader briefly", pauseZooKeeperLeader(briefly)},
		{"pause ZooKeeper's leader past the session", pauseZooKeeperLeader(pastTheSession)},
		{"take ZooKeeper's quorum away", loseQuorum},
	}, {
		{"cut ZooKeeper's leader off from its peers", isolateZooKeeperLeader},
		{"cut the controller off from ZooKeeper", cutControllerFromZooKeeper},
		{"cut a broker off from all but clients", isolateBroker},
		{"split the brokers in two", splitBrokers},
	}}
}

// lesserFaults leave most of the cluster at work.
func lesserFaults() []fault {
	return []fault{
		{"drop what one broker sends to another", betweenTwoBrokers((*harness.Network).Drop)},
		{"reset one broker's calls to another", betweenTwoBrokers((*harness.Network).Reject)},
		{"delay what a broker sends", delayBroker},
		{"lose ZooKeeper's answers to the controller", loseZooKeeperAnswers},
		{"reset a broker's calls to ZooKeeper", rejectAtZooKeeper},
		{"drop what clients send to a broker", dropClientsRequests},
		{"lose a broker's answers to clients", loseAnswersToClients},
	}
}

// A target chooses a broker, or nil if there is none just now.
type target func(*blow) *machine

func anyBroker(b *blow) *machine { return pick(b.random, b.machines...) }

func theController(b *blow) *machine { return anyBroker(b).controller() }

// onProcess runs harm with a broker's process to itself.
func (b *blow) onProcess(choose target, harm func(*machine)) {
	var m *machine
	if b.await(func() bool { m = choose(b); return m != nil && m.busy.TryLock() }) {
		defer m.busy.Unlock()
		m.revive()
		b.during(m, func() { harm(m) })
	}
}

func kill(choose target) func(*blow) {
	return func(b *blow) {
		b.onProcess(choose, func(m *machine) {
			m.Kill()
			b.hold(anySpan)
			m.boot()
		})
	}
}

func killAll(b *blow) {
	for _, m := range b.machines {
		m.busy.Lock()
		defer m.busy.Unlock()
		m.revive()
	}
	b.during(hosts(b.machines...), func() {
		for _, m := range b.machines {
			m.Kill()
		}
		for _, index := range b.random.Perm(len(b.machines)) {
			time.Sleep(between(b.random, 0, 5*glance))
			b.machines[index].boot()
		}
	})
}

// restartInTurn is a hasty operator, who waits for a broker to answer, but not
// for long, and never for it to be in sync.
func restartInTurn(b *blow) {
	for _, m := range b.machines {
		if b.ctx.Err() != nil {
			return
		}
		b.onProcess(func(*blow) *machine { return m }, func(m *machine) {
			m.stop()
			m.boot()
		})
		began := time.Now()
		b.await(func() bool { return m.controller() != nil || time.Since(began) > session/2 })
	}
}

func pause(choose target, length span) func(*blow) {
	return func(b *blow) {
		b.onProcess(choose, func(m *machine) {
			m.Pause()
			b.hold(length)
			m.Resume()
		})
	}
}

// onZooKeeperLeader gives harm the nodes, the leader first.
func (b *blow) onZooKeeperLeader(harm func(nodes []*zktest.Node)) {
	var leader *zktest.Node
	if b.await(func() bool { leader = b.ensemble.Leader(); return leader != nil }) {
		harm(append([]*zktest.Node{leader}, without(b.ensemble.Nodes, leader)...))
	}
}

func (b *blow) killNodes(length span, nodes ...*zktest.Node) {
	b.during(fmt.Sprint(nodes, " killed"), func() {
		for _, n := range nodes {
			n.Kill()
		}
		b.hold(length)
		for _, n := range nodes {
			if err := n.Launch(); err != nil {
				b.judge.Failf("%v", err)
			}
		}
	})
}

func (b *blow) pauseNodes(length span, nodes ...*zktest.Node) {
	b.during(fmt.Sprint(nodes, " paused"), func() {
		for _, n := range nodes {
			n.Pause()
			defer n.Resume()
		}
		b.hold(length)
	})
}

func killZooKeeperLeader(b *blow) {
	b.onZooKeeperLeader(func(nodes []*zktest.Node) { b.killNodes(briefly, nodes[0]) })
}

func pauseZooKeeperLeader(length span) func(*blow) {
	return func(b *blow) {
		b.onZooKeeperLeader(func(nodes []*zktest.Node) { b.pauseNodes(length, nodes[0]) })
	}
}

// loseQuorum takes out both followers, the leader and a follower, or all three.
func loseQuorum(b *blow) {
	b.onZooKeeperLeader(func(nodes []*zktest.Node) {
		pick(b.random, b.killNodes, b.killNodes, b.pauseNodes)(pastTheSession, pick(b.random, nodes[1:], nodes[:2], nodes)...)
	})
}

// isolateZooKeeperLeader leaves it within the brokers' reach, with stale answers.
func isolateZooKeeperLeader(b *blow) {
	b.onZooKeeperLeader(func(nodes []*zktest.Node) { b.partition(hosts(nodes[0]), hosts(nodes[1:]...), anySpan) })
}

// partition drops both directions.
func (b *blow) partition(one, other harness.Hosts, length span) {
	b.during(fmt.Sprint(one, " and ", other), func() {
		defer b.network.Drop(one, other)()
		defer b.network.Drop(other, one)()
		b.hold(length)
	})
}

// A linkFault is a method of the network.
type linkFault func(n *harness.Network, from, to harness.Hosts) (heal func())

func (b *blow) onLink(harm linkFault, from, to harness.Hosts, length span) {
	b.during(fmt.Sprint(from, " to ", to), func() {
		defer harm(b.network, from, to)()
		b.hold(length)
	})
}

// loseAnswers lets requests through, and ends with a reset in place of their answers.
func loseAnswers(n *harness.Network, from, to harness.Hosts) (heal func()) {
	release := n.Drop(from, to)
	return func() {
		n.Reject(to, from)()
		release()
	}
}

func (b *blow) shuffledBrokers() harness.Hosts { return shuffled(b.random, hosts(b.machines...)) }

func (b *blow) zooKeeper() harness.Hosts { return hosts(b.ensemble.Nodes...) }

func clients() harness.Hosts { return harness.Hosts{harness.Clients} }

func betweenTwoBrokers(harm linkFault) func(*blow) {
	return func(b *blow) {
		brokers := b.shuffledBrokers()
		b.onLink(harm, brokers[:1], brokers[1:2], anySpan)
	}
}

func delayBroker(b *blow) {
	delay := between(b.random, 0, 5*glance)
	slowly := func(n *harness.Network, from, to harness.Hosts) func() { return n.Delay(from, to, delay) }
	brokers := b.shuffledBrokers()
	b.onLink(slowly, brokers[:1], slices.Concat(brokers[1:], b.zooKeeper(), clients()), anySpan)
}

func splitBrokers(b *blow) {
	brokers := b.shuffledBrokers()
	b.partition(brokers[:len(brokers)/2], brokers[len(brokers)/2:], anySpan)
}

// isolateBroker makes a leader that is deposed, does not know it, and still takes writes.
func isolateBroker(b *blow) {
	brokers := b.shuffledBrokers()
	b.partition(brokers[:1], slices.Concat(brokers[1:], b.zooKeeper()), pastTheSession)
}

func (b *blow) onController(harm func(controller harness.Hosts)) {
	var m *machine
	if b.await(func() bool { m = theController(b); return m != nil }) {
		harm(hosts(m))
	}
}

func cutControllerFromZooKeeper(b *blow) {
	b.onController(func(controller harness.Hosts) { b.partition(controller, b.zooKeeper(), pastTheSession) })
}

func loseZooKeeperAnswers(b *blow) {
	b.onController(func(controller harness.Hosts) { b.onLink(loseAnswers, b.zooKeeper(), controller, briefly) })
}

func rejectAtZooKeeper(b *blow) {
	b.onLink((*harness.Network).Reject, hosts(anyBroker(b)), b.zooKeeper(), anySpan)
}

func dropClientsRequests(b *blow) {
	b.onLink((*harness.Network).Drop, clients(), hosts(anyBroker(b)), anySpan)
}

func loseAnswersToClients(b *blow) { b.onLink(loseAnswers, hosts(anyBroker(b)), clients(), briefly) }

func without[T comparable](all []T, one T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(other T) bool { return other == one })
}
