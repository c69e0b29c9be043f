package group

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// The versions that Kafka 3.9 writes in ZooKeeper mode. A key's version also
// tells its kind: 0 and 1 name an offset, and 2 a group.
const (
	offsetKeyVersion = 1
	groupKeyVersion  = 2
	valueVersion     = 3
	// expiringValueVersion alone has room for a client's own retention.
	expiringValueVersion = 1
	// newestValueVersion is read, and never written.
	newestValueVersion = 4
)

// key is the subject of a record.
type key struct {
	group     string
	isOffset  bool
	partition topic.Partition
}

func offsetKey(groupID string, tp topic.Partition) []byte {
	k := kmsg.NewOffsetCommitKey()
	k.Version, k.Group, k.Topic, k.Partition = offsetKeyVersion, groupID, tp.Topic, tp.Index
	return k.AppendTo(make([]byte, 0, 10+len(groupID)+len(tp.Topic)))
}

func groupKey(groupID string) []byte {
	k := kmsg.NewGroupMetadataKey()
	k.Version, k.Group = groupKeyVersion, groupID
	return k.AppendTo(nil)
}

func offsetRecord(groupID string, tp topic.Partition, o offset) coordinator.Record {
	v := kmsg.NewOffsetCommitValue()
	v.Version = valueVersion
	if o.expiresAt != none {
		v.Version = expiringValueVersion
	}
	v.Offset, v.LeaderEpoch, v.Metadata = o.value, o.leaderEpoch, o.metadata
	v.CommitTimestamp, v.ExpireTimestamp = o.committedAt, o.expiresAt
	return coordinator.Record{Key: offsetKey(groupID, tp), Value: v.AppendTo(make([]byte, 0, 28+len(o.metadata)))}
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
	return coordinator.Record{Key: groupKey(g.id), Value: v.AppendTo(nil)}
}

// versionOf reads the number that every key and value begins with.
func versionOf(data []byte, what string, newest uint16) (uint16, error) {
	if len(data) < 2 {
		return 0, fmt.Errorf("%s of %d bytes has no version", what, len(data))
	}
	version := binary.BigEndian.Uint16(data)
	if version > newest {
		return 0, fmt.Errorf("%s has version %d, and the newest known is %d", what, version, newest)
	}
	return version, nil
}

func parseKey(data []byte) (key, error) {
	version, err := versionOf(data, "a key", groupKeyVersion)
	if err != nil {
		return key{}, err
	}
	if version == groupKeyVersion {
		k := kmsg.NewGroupMetadataKey()
		if err := k.ReadFrom(data); err != nil {
			return key{}, fmt.Errorf("reading a group's key: %w", err)
		}
		return key{group: k.Group}, nil
	}
	k := kmsg.NewOffsetCommitKey()
	if err := k.ReadFrom(data); err != nil {
		return key{}, fmt.Errorf("reading an offset's key: %w", err)
	}
	return key{group: k.Group, isOffset: true, partition: topic.Partition{Topic: k.Topic, Index: k.Partition}}, nil
}

func parseOffset(data []byte) (offset, error) {
	if _, err := versionOf(data, "an offset", newestValueVersion); err != nil {
		return offset{}, err
	}
	v := kmsg.NewOffsetCommitValue()
	if err := v.ReadFrom(data); err != nil {
		return offset{}, fmt.Errorf("reading an offset: %w", err)
	}
	// kmsg leaves zero in the fields that a version lacks.
	o := offset{value: v.Offset, leaderEpoch: none, metadata: v.Metadata, committedAt: v.CommitTimestamp, expiresAt: none}
	if v.Version >= 3 {
		o.leaderEpoch = v.LeaderEpoch
	}
	if v.Version == expiringValueVersion {
		o.expiresAt = v.ExpireTimestamp
	}
	return o, nil
}

// parseGroup returns a group with no offsets. It keeps nothing of data.
func parseGroup(id string, rules limits, data []byte) (*group, error) {
	if _, err := versionOf(data, "a group", newestValueVersion); err != nil {
		return nil, err
	}
	v := kmsg.NewGroupMetadataValue()
	if err := v.ReadFrom(data); err != nil {
		return nil, fmt.Errorf("reading a group: %w", err)
	}
	g := newGroup(id, rules, time.Time{})
	g.protocolType, g.protocol, g.generation = v.ProtocolType, orEmpty(v.Protocol), v.Generation
	if v.CurrentStateTimestamp != none {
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
