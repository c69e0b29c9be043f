package bench

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// membership is what a member of a group must say in every request.
type membership struct {
	group, id  string
	generation int32
}

// joinAndSync joins a group and waits for its assignment.
func (m *membership) joinAndSync(conn net.Conn) error {
	for {
		join := kmsg.NewPtrJoinGroupRequest()
		join.Group, join.MemberID, join.ProtocolType, join.SessionTimeoutMillis, join.RebalanceTimeoutMillis = m.group, m.id, "bench", 60_000, 60_000
		join.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "any"}}
		joined, err := exchange(conn, join, func(r *kmsg.JoinGroupResponse) int16 { return r.ErrorCode })
		if errors.Is(err, kerr.MemberIDRequired) {
			m.id = joined.MemberID
			continue
		} else if err != nil {
			return err
		}
		m.generation = joined.Generation

		sync := kmsg.NewPtrSyncGroupRequest()
		sync.Group, sync.MemberID, sync.Generation, sync.ProtocolType, sync.Protocol = m.group, m.id, m.generation, joined.ProtocolType, joined.Protocol
		for _, member := range joined.Members {
			sync.GroupAssignment = append(sync.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: member.MemberID, MemberAssignment: []byte("all")})
		}
		_, err = exchange(conn, sync, func(r *kmsg.SyncGroupResponse) int16 { return r.ErrorCode })
		return err
	}
}

func (m *membership) commit(conn net.Conn, topic string, offset int64) error {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Version, req.Group, req.MemberID, req.Generation = 8, m.group, m.id, m.generation
	req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: topic}}
	for index := range int32(partitions) {
		p := kmsg.NewOffsetCommitRequestTopicPartition()
		p.Partition, p.Offset = index, offset
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
	}
	_, err := exchange(conn, req, func(r *kmsg.OffsetCommitResponse) (code int16) {
		for _, p := range r.Topics[0].Partitions {
			code = cmp.Or(code, p.ErrorCode)
		}
		return code
	})
	return err
}

func (m *membership) heartbeat(conn net.Conn) error {
	req := kmsg.NewPtrHeartbeatRequest()
	req.Group, req.MemberID, req.Generation = m.group, m.id, m.generation
	_, err := exchange(conn, req, func(r *kmsg.HeartbeatResponse) int16 { return r.ErrorCode })
	return err
}

// growGroups gives each group one member, on a connection of its own.
func growGroups(b *testing.B, groups int, record recorder) {
	c, topic, idleMB := startSingleBroker(b)
	broker, members := c.Brokers[0], make([]membership, groups)
	harness.Await(b, "a coordinator", func() error {
		req := kmsg.NewPtrFindCoordinatorRequest()
		req.CoordinatorKeys = []string{"first"}
		return kerr.ErrorForCode(harness.Request[*kmsg.FindCoordinatorResponse](broker, req).Coordinators[0].ErrorCode)
	})
	awaitIdle(b, c)

	clients := dialMany(b, broker.Addr, groups)
	record("Join, until all are stable", seconds, timed(func() {
		clients.each(func(i int, conn net.Conn) error {
			members[i].group = fmt.Sprint("group", i)
			return members[i].joinAndSync(conn)
		})
	}))
	measured, finish := processesOf(c).meter(b, fmt.Sprint("Commit and heartbeat ", requestsEach, " times in each"), record)
	for range *rounds {
		measured(func() {
			clients.each(func(i int, conn net.Conn) (err error) {
				for offset := int64(0); offset < requestsEach && err == nil; offset++ {
					err = errors.Join(members[i].commit(conn, topic, offset), members[i].heartbeat(conn))
				}
				return err
			})
		})
	}
	finish()
	record("Memory that they add", megabytes, processesOf(c).residentMB(b)-idleMB)

	broker.Stop()
	record("Restart, until every member is known", seconds, timed(func() {
		launch(b, broker)
		broker.AwaitReady()
		dialMany(b, broker.Addr, groups).each(func(i int, conn net.Conn) error {
			for ; ; time.Sleep(10 * time.Millisecond) { // until the connection's deadline
				if err := members[i].heartbeat(conn); !errors.Is(err, kerr.CoordinatorLoadInProgress) && !errors.Is(err, kerr.NotCoordinator) {
					return err
				}
			}
		})
	}))
}
