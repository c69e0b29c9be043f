package group

import (
	"bytes"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/coordinator"
)

// The versions of a group metadata record that Kafka 3.9 writes in ZooKeeper mode.
const (
	// keyVersion also tells the record from an offset commit, which has 0 or 1.
	keyVersion   = 2
	valueVersion = 3
	// maxValueVersion is read, and never written.
	maxValueVersion = 4
)

func encodeKey(groupID string) []byte {
	k := kmsg.GroupMetadataKey{Version: keyVersion, Group: groupID}
	return k.AppendTo(nil)
}

func groupRecord(g *group) coordinator.Record {
	v := kmsg.NewGroupMetadataValue()
	v.Version, v.ProtocolType, v.Generation = valueVersion, g.protocolType, g.generation
	if !g.stateTimestamp.IsZero() {
		v.CurrentStateTimestamp = g.stateTimestamp.UnixMilli()
	}
	if len(g.members) > 0 {
		v.Protocol, v.Leader = new(g.protocol), nullable(g.leaderID())
	}
	for _, m := range g.sortedMembers() {
		stored := kmsg.NewGroupMetadataValueMember()
		stored.MemberID, stored.InstanceID = m.id, m.instanceID
		stored.ClientID, stored.ClientHost = m.client.ID, m.client.Host
		stored.SessionTimeoutMillis = int32(m.sessionTimeout.Milliseconds())
		stored.RebalanceTimeoutMillis = int32(m.rebalanceTimeout.Milliseconds())
		stored.Subscription, stored.Assignment = m.metadata(g.protocol), m.assignment
		v.Members = append(v.Members, stored)
	}
	return coordinator.Record{Key: encodeKey(g.id), Value: v.AppendTo(nil)}
}

func decodeKey(data []byte) (groupID string, err error) {
	k := kmsg.NewGroupMetadataKey()
	err = coordinator.Decode(data, "a group's key", keyVersion, k.ReadFrom)
	return k.Group, err
}

// decodeGroup reads a group metadata record. It keeps no reference to data.
func decodeGroup(id string, settings *config.Broker, data []byte) (*group, error) {
	v := kmsg.NewGroupMetadataValue()
	if err := coordinator.Decode(data, "a group", maxValueVersion, v.ReadFrom); err != nil {
		return nil, err
	}
	g := newGroup(id, settings, time.Time{})
	g.protocolType, g.protocol, g.generation = v.ProtocolType, orEmpty(v.Protocol), v.Generation
	if v.CurrentStateTimestamp != -1 {
		g.stateTimestamp = time.UnixMilli(v.CurrentStateTimestamp)
	}
	for _, stored := range v.Members {
		if g.members[stored.MemberID] != nil || stored.InstanceID != nil && g.staticMembers[*stored.InstanceID] != nil {
			return nil, errors.New("a group lists one member twice")
		}
		if v.Version == 0 {
			stored.RebalanceTimeoutMillis = stored.SessionTimeoutMillis
		}
		g.state = stable
		g.addMember(&member{
			identity:   identity{stored.MemberID, stored.InstanceID},
			client:     Client{ID: stored.ClientID, Host: stored.ClientHost},
			assignment: bytes.Clone(stored.Assignment),
			joinParams: joinParams{
				protocols:        []protocol{{g.protocol, bytes.Clone(stored.Subscription)}},
				sessionTimeout:   millis(stored.SessionTimeoutMillis),
				rebalanceTimeout: millis(stored.RebalanceTimeoutMillis),
			},
		})
	}
	g.leader = g.members[orEmpty(v.Leader)]
	return g, nil
}

func millis(count int32) time.Duration { return time.Duration(count) * time.Millisecond }
