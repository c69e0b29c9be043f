package offsets

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// The record versions that Kafka 3.9 writes in ZooKeeper mode.
const (
	// keyVersion is also the last version of an offset's key. Later ones are
	// the keys of other kinds of record.
	keyVersion   = 1
	valueVersion = 3
	// expiringValueVersion is the only one with an expire timestamp.
	expiringValueVersion = 1
	// maxValueVersion is read, and never written.
	maxValueVersion = 4
)

// topicIDHeader is the header that holds an offset's topic id. Kafka 4 has the id in
// version 4 of the value, but that version has no expire timestamp, and the older brokers
// of a mixed cluster cannot load it.
const topicIDHeader = "topic.id"

func encodeRecord(groupID string, tp topic.Partition, o Offset) coordinator.Record {
	r := coordinator.Record{Key: EncodeKey(groupID, tp), Value: EncodeValue(o)}
	if id := o.TopicID; !id.IsZero() {
		r.Headers = []record.HeaderField{{Key: topicIDHeader, Value: id[:]}}
	}
	return r
}

func decodeRecord(r coordinator.Record) (Offset, error) {
	o, err := DecodeValue(r.Value)
	for _, h := range r.Headers {
		if h.Key == topicIDHeader && len(h.Value) == len(o.TopicID) {
			o.TopicID = topic.ID(h.Value)
		}
	}
	return o, err
}

// Owns reports whether an entry of the log is for a Store: an offset commit, its
// tombstone, or a transaction marker.
func Owns(entry coordinator.Entry) bool {
	return entry.Marker != nil || len(entry.Key) >= 2 && binary.BigEndian.Uint16(entry.Key) <= keyVersion
}

// EncodeKey returns the key of an offset commit record.
func EncodeKey(groupID string, tp topic.Partition) []byte {
	k := kmsg.OffsetCommitKey{Version: keyVersion, Group: groupID, Topic: tp.Topic, Partition: tp.Index}
	return k.AppendTo(make([]byte, 0, 10+len(groupID)+len(tp.Topic)))
}

// DecodeKey reads the key of an offset commit record.
func DecodeKey(data []byte) (groupID string, _ topic.Partition, err error) {
	k := kmsg.NewOffsetCommitKey()
	err = coordinator.Decode(data, "an offset's key", keyVersion, k.ReadFrom)
	return k.Group, topic.Partition{Topic: k.Topic, Index: k.Partition}, err
}

// EncodeValue returns the value of an offset commit record.
func EncodeValue(o Offset) []byte {
	v := kmsg.OffsetCommitValue{Version: valueVersion}
	if o.ExpireTimestamp != None {
		v.Version = expiringValueVersion
	}
	v.Offset, v.LeaderEpoch, v.Metadata = o.Value, o.LeaderEpoch, o.Metadata
	v.CommitTimestamp, v.ExpireTimestamp = o.CommitTimestamp, o.ExpireTimestamp
	return v.AppendTo(make([]byte, 0, 28+len(o.Metadata)))
}

// DecodeValue reads the value of an offset commit record.
func DecodeValue(data []byte) (Offset, error) {
	v := kmsg.NewOffsetCommitValue()
	if err := coordinator.Decode(data, "an offset", maxValueVersion, v.ReadFrom); err != nil {
		return Offset{}, err
	}
	// kmsg leaves zero in the fields that a version lacks.
	o := Offset{Value: v.Offset, LeaderEpoch: None, Metadata: v.Metadata, CommitTimestamp: v.CommitTimestamp, ExpireTimestamp: None, TopicID: v.TopicID}
	if v.Version >= 3 {
		o.LeaderEpoch = v.LeaderEpoch
	}
	if v.Version == expiringValueVersion {
		o.ExpireTimestamp = v.ExpireTimestamp
	}
	return o, nil
}
