package bench

import (
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

const (
	groupMembers, groupTopics, groupTopicSize = 1000, 10, 1000
	// joinsPerRound makes the CPU of all joins many of the kernel's ticks.
	joinsPerRound = 4
	// settleTimeout is also the session timeout, so that no member expires while all join at once.
	settleTimeout = 5 * time.Minute
	// heartbeatInterval is the default of group.consumer.heartbeat.interval.ms.
	heartbeatInterval = 5 * time.Second
)

// largeGroup has members of the consumer protocol, each on a connection of its own.
type largeGroup struct {
	*connPool
	topics  []string
	members []groupMember
}

type groupMember struct {
	id    string
	epoch int32
	owned []kmsg.ConsumerGroupHeartbeatRequestTopic
}

// joinLargeGroup has one member leave and another join, again and again. First the members
// send their heartbeats all at once, so that the time is the broker's. Then they spread
// them over the heartbeat interval, as clients do, and only the CPU time can differ.
func joinLargeGroup(b *testing.B, c *harness.Cluster, record recorder) {
	g := &largeGroup{members: make([]groupMember, groupMembers)}
	for i := range groupTopics {
		g.topics = append(g.topics, fmt.Sprint("wide", i))
		createLed(b, c.Brokers[0], g.topics[i], groupTopicSize)
	}
	g.connPool = dialMany(b, c.Brokers[0].Addr, groupMembers)
	g.settle(g.members)

	last, conn := &g.members[groupMembers-1], g.conns[groupMembers-1]
	leave := func() {
		last.epoch = -1
		harness.Must(b, last.heartbeat(conn, g.topics))
		*last = groupMember{}
		g.settle(g.members[:groupMembers-1])
	}
	warmUp(c, func() {
		leave()
		g.settle(g.members)
	})
	awaitIdle(b, c) // The new partitions' files are still being written.
	measured, finish := processesOf(c).meter(b, "A member joins, until all 1,000 have their partitions", record)
	for range *rounds * joinsPerRound {
		leave()
		measured(func() {
			record("Its first heartbeat, which assigns 10,000 partitions", milliseconds, 1000*timed(func() {
				harness.Must(b, last.heartbeat(conn, g.topics))
			}))
			g.settle(g.members)
		})
	}
	finish()

	cpuOf := func(run func()) float64 {
		before := processesOf(c).cpuSeconds(b)
		run()
		return processesOf(c).cpuSeconds(b) - before
	}
	for range *rounds {
		leave()
		joining := cpuOf(func() {
			harness.Must(b, last.heartbeat(conn, g.topics))
			g.spreadHeartbeats()
		})
		g.checkOwners()
		stable := cpuOf(g.spreadHeartbeats)
		record("The same, with the heartbeats spread over 5 s", cpuPerRound, joining)
		record("Those heartbeats when nobody joins", cpuPerRound, stable)
		record("What the join adds to them", cpuPerRound, joining-stable)
	}
}

// spreadHeartbeats has each member send one heartbeat. The newest is last, and finds its partitions free.
func (g *largeGroup) spreadHeartbeats() {
	g.each(func(i int, conn net.Conn) error {
		time.Sleep(time.Duration(i) * heartbeatInterval / groupMembers)
		return g.members[i].heartbeat(conn, g.topics)
	})
}

// settle sends heartbeats until the members have one epoch, and all partitions. Those that
// have the latest epoch and their share of the partitions send no more.
func (g *largeGroup) settle(members []groupMember) {
	pool, share := &connPool{g.b, g.conns[:len(members)]}, groupTopics*groupTopicSize/len(members)
	for latest, deadline := int32(-1), time.Now().Add(settleTimeout); ; {
		behind := func(m groupMember) bool { return m.epoch != latest || m.count() < share }
		everyone := !slices.ContainsFunc(members, behind) // the spare partitions are missing
		pool.each(func(i int, conn net.Conn) error {
			if !everyone && !behind(members[i]) {
				return nil
			}
			if err := conn.SetDeadline(deadline); err != nil {
				return err
			}
			return members[i].heartbeat(conn, g.topics)
		})
		owned := 0
		for _, m := range members {
			latest, owned = max(latest, m.epoch), owned+m.count()
		}
		if owned == groupTopics*groupTopicSize && !slices.ContainsFunc(members, behind) {
			return
		}
	}
}

func (g *largeGroup) checkOwners() {
	owned := make(map[topic.IDPartition]bool)
	for _, m := range g.members {
		for _, t := range m.owned {
			for _, index := range t.Partitions {
				owned[topic.IDPartition{Topic: t.TopicID, Index: index}] = true
			}
		}
	}
	harness.Equal(g.b, "the partitions that have an owner", len(owned), groupTopics*groupTopicSize)
}

func (m groupMember) count() (partitions int) {
	for _, t := range m.owned {
		partitions += len(t.Partitions)
	}
	return partitions
}

// heartbeat joins if need be, and confirms a new assignment at once, as clients do.
func (m *groupMember) heartbeat(conn net.Conn, topics []string) error {
	for confirm := false; ; confirm = true {
		req := kmsg.NewPtrConsumerGroupHeartbeatRequest()
		if m.epoch == 0 {
			m.id, m.owned = topic.NewID().String(), []kmsg.ConsumerGroupHeartbeatRequestTopic{}
			req.SubscribedTopicNames, req.RebalanceTimeoutMillis = topics, 300_000
		}
		if req.Version, req.Group, req.MemberID, req.MemberEpoch = 1, "large", m.id, m.epoch; confirm || m.epoch == 0 {
			req.Topics = m.owned
		}
		resp, err := exchange(conn, req, func(r *kmsg.ConsumerGroupHeartbeatResponse) int16 { return r.ErrorCode })
		if err != nil {
			return err
		}
		if m.epoch = resp.MemberEpoch; resp.Assignment == nil {
			return nil
		}
		m.owned = m.owned[:0]
		for _, t := range resp.Assignment.Topics {
			m.owned = append(m.owned, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: t.Partitions})
		}
		if req.MemberEpoch == 0 {
			return nil
		}
	}
}
