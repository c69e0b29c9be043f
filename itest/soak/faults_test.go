package soak

import (
	"fmt"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/testing/zktest"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// majorFaults come in families, of which only one touches ZooKeeper's processes. No
// fault loses the page cache, so no acknowledged record may be lost.
func majorFaults() [][]fault {
	return [][]fault{{
		{"kill -9 a broker", kill(anyBroker)},
		{"kill -9 the controller", kill(theController)},
		{"kill -9 every broker", killAll},
		{"restart the brokers in turn", rollingRestart},
	}, {
		{"pause a broker briefly", pause(anyBroker, briefly)},
		{"pause a broker past its session", pause(anyBroker, pastSessionTimeout)},
		{"pause the controller briefly", pause(theController, briefly)},
		{"pause the controller past its session", pause(theController, pastSessionTimeout)},
	}, {
		{"kill -9 ZooKeeper's leader", killZooKeeperLeader},
		{"pause ZooKeeper's leader briefly", pauseZooKeeperLeader(briefly)},
		{"pause ZooKeeper's leader past the session", pauseZooKeeperLeader(pastSessionTimeout)},
		{"take ZooKeeper's quorum away", loseQuorum},
	}, {
		{"cut ZooKeeper's leader off from its peers", isolateZooKeeperLeader},
		{"cut the controller off from ZooKeeper", cutControllerFromZooKeeper},
		{"cut a broker off from all but clients", isolateBroker},
		{"split the brokers in two", splitBrokers},
	}}
}

// minorFaults leave most of the cluster working.
func minorFaults() []fault {
	return []fault{
		{"drop what one broker sends to another", betweenTwoBrokers((*harness.Network).Drop)},
		{"reset one broker's calls to another", betweenTwoBrokers((*harness.Network).Reject)},
		{"delay what a broker sends", delayBroker},
		{"lose ZooKeeper's responses to the controller", loseZooKeeperResponses},
		{"reset a broker's calls to ZooKeeper", rejectAtZooKeeper},
		{"drop what clients send to a broker", dropClientRequests},
		{"lose a broker's responses to clients", loseClientResponses},
	}
}

// A target chooses a broker, or nil if there is none just now.
type target func(*injection) *machine

func anyBroker(in *injection) *machine { return pick(in.random, in.machines...) }

func theController(in *injection) *machine { return anyBroker(in).controller() }

// onProcess calls apply with sole use of a broker's process.
func (in *injection) onProcess(choose target, apply func(*machine)) {
	var m *machine
	if in.await(func() bool { m = choose(in); return m != nil && m.busy.TryLock() }) {
		defer m.busy.Unlock()
		m.restartIfExited()
		in.during(m, func() { apply(m) })
	}
}

func kill(choose target) func(*injection) {
	return func(in *injection) {
		in.onProcess(choose, func(m *machine) {
			m.Kill()
			in.hold(anyDuration)
			m.start()
		})
	}
}

func killAll(in *injection) {
	for _, m := range in.machines {
		m.busy.Lock()
		defer m.busy.Unlock()
		m.restartIfExited()
	}
	in.during(hosts(in.machines...), func() {
		for _, m := range in.machines {
			m.Kill()
		}
		for _, index := range in.random.Perm(len(in.machines)) {
			time.Sleep(between(in.random, 0, 5*pollInterval))
			in.machines[index].start()
		}
	})
}

// rollingRestart waits only briefly for each broker to respond, and never for it to
// rejoin the ISRs.
func rollingRestart(in *injection) {
	for _, m := range in.machines {
		if in.ctx.Err() != nil {
			return
		}
		in.onProcess(func(*injection) *machine { return m }, func(m *machine) {
			m.stop()
			m.start()
		})
		start := time.Now()
		in.await(func() bool { return m.controller() != nil || time.Since(start) > sessionTimeout/2 })
	}
}

func pause(choose target, length faultDuration) func(*injection) {
	return func(in *injection) {
		in.onProcess(choose, func(m *machine) {
			m.Pause()
			in.hold(length)
			m.Resume()
		})
	}
}

// onZooKeeperLeader calls apply with ZooKeeper's nodes, the leader first.
func (in *injection) onZooKeeperLeader(apply func(nodes []*zktest.Node)) {
	var leader *zktest.Node
	if in.await(func() bool { leader = in.ensemble.Leader(); return leader != nil }) {
		apply(append([]*zktest.Node{leader}, without(in.ensemble.Nodes, leader)...))
	}
}

func (in *injection) killNodes(length faultDuration, nodes ...*zktest.Node) {
	in.during(fmt.Sprint(nodes, " killed"), func() {
		for _, n := range nodes {
			n.Kill()
		}
		in.hold(length)
		for _, n := range nodes {
			if err := n.Launch(); err != nil {
				in.checker.Failf("%v", err)
			}
		}
	})
}

func (in *injection) pauseNodes(length faultDuration, nodes ...*zktest.Node) {
	in.during(fmt.Sprint(nodes, " paused"), func() {
		for _, n := range nodes {
			n.Pause()
			defer n.Resume()
		}
		in.hold(length)
	})
}

func killZooKeeperLeader(in *injection) {
	in.onZooKeeperLeader(func(nodes []*zktest.Node) { in.killNodes(briefly, nodes[0]) })
}

func pauseZooKeeperLeader(length faultDuration) func(*injection) {
	return func(in *injection) {
		in.onZooKeeperLeader(func(nodes []*zktest.Node) { in.pauseNodes(length, nodes[0]) })
	}
}

// loseQuorum takes out both followers, the leader and a follower, or all three.
func loseQuorum(in *injection) {
	in.onZooKeeperLeader(func(nodes []*zktest.Node) {
		pick(in.random, in.killNodes, in.killNodes, in.pauseNodes)(pastSessionTimeout, pick(in.random, nodes[1:], nodes[:2], nodes)...)
	})
}

// isolateZooKeeperLeader cuts it off from its peers only, so that it serves stale data
// to brokers.
func isolateZooKeeperLeader(in *injection) {
	in.onZooKeeperLeader(func(nodes []*zktest.Node) { in.partition(hosts(nodes[0]), hosts(nodes[1:]...), anyDuration) })
}

// partition drops both directions.
func (in *injection) partition(one, other harness.Hosts, length faultDuration) {
	in.during(fmt.Sprint(one, " and ", other), func() {
		defer in.network.Drop(one, other)()
		defer in.network.Drop(other, one)()
		in.hold(length)
	})
}

// A linkFault is a method of the network.
type linkFault func(n *harness.Network, from, to harness.Hosts) (heal func())

func (in *injection) onLink(apply linkFault, from, to harness.Hosts, length faultDuration) {
	in.during(fmt.Sprint(from, " to ", to), func() {
		defer apply(in.network, from, to)()
		in.hold(length)
	})
}

// loseResponses lets requests through, holds back their responses, and finally resets
// the connections.
func loseResponses(n *harness.Network, from, to harness.Hosts) (heal func()) {
	release := n.Drop(from, to)
	return func() {
		n.Reject(to, from)()
		release()
	}
}

func (in *injection) shuffledBrokers() harness.Hosts {
	return shuffled(in.random, hosts(in.machines...))
}

func (in *injection) zooKeeper() harness.Hosts { return hosts(in.ensemble.Nodes...) }

func clients() harness.Hosts { return harness.Hosts{harness.Clients} }

func betweenTwoBrokers(apply linkFault) func(*injection) {
	return func(in *injection) {
		brokers := in.shuffledBrokers()
		in.onLink(apply, brokers[:1], brokers[1:2], anyDuration)
	}
}

func delayBroker(in *injection) {
	delay := between(in.random, 0, 5*pollInterval)
	slowly := func(n *harness.Network, from, to harness.Hosts) func() { return n.Delay(from, to, delay) }
	brokers := in.shuffledBrokers()
	in.onLink(slowly, brokers[:1], slices.Concat(brokers[1:], in.zooKeeper(), clients()), anyDuration)
}

func splitBrokers(in *injection) {
	brokers := in.shuffledBrokers()
	in.partition(brokers[:len(brokers)/2], brokers[len(brokers)/2:], anyDuration)
}

// isolateBroker makes a leader that is deposed, does not know it, and still takes writes.
func isolateBroker(in *injection) {
	brokers := in.shuffledBrokers()
	in.partition(brokers[:1], slices.Concat(brokers[1:], in.zooKeeper()), pastSessionTimeout)
}

func (in *injection) onController(apply func(controller harness.Hosts)) {
	var m *machine
	if in.await(func() bool { m = theController(in); return m != nil }) {
		apply(hosts(m))
	}
}

func cutControllerFromZooKeeper(in *injection) {
	in.onController(func(controller harness.Hosts) { in.partition(controller, in.zooKeeper(), pastSessionTimeout) })
}

func loseZooKeeperResponses(in *injection) {
	in.onController(func(controller harness.Hosts) { in.onLink(loseResponses, in.zooKeeper(), controller, briefly) })
}

func rejectAtZooKeeper(in *injection) {
	in.onLink((*harness.Network).Reject, hosts(anyBroker(in)), in.zooKeeper(), anyDuration)
}

func dropClientRequests(in *injection) {
	in.onLink((*harness.Network).Drop, clients(), hosts(anyBroker(in)), anyDuration)
}

func loseClientResponses(in *injection) {
	in.onLink(loseResponses, hosts(anyBroker(in)), clients(), briefly)
}

func without[T comparable](all []T, one T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(other T) bool { return other == one })
}
