package protocol

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// FetchRecords supplies the records of resp.Topics[topic].Partitions[partition]
// to [AppendFetchResponse].
type FetchRecords interface {
	// Len returns the size of the partition's records.
	Len(topic, partition int) int

	// Append is called, in the order of the response, for each partition whose
	// records are not empty. It either appends all of them to dst, or returns
	// dst as it is and remembers len(dst): the caller then sends those records
	// itself at that position of the frame, for instance with sendfile.
	Append(dst []byte, topic, partition int) ([]byte, error)
}

// AppendFetchResponse is [AppendResponse] for a Fetch whose records come from
// records instead of from resp. The length prefix also counts the records that
// were left out of dst. It allocates nothing if dst has room. Records are
// never null, and tagged fields that Kafka 3.9 does not send in ZooKeeper mode
// are left out, except for the UnknownTags of the response and its partitions. On an error, dst is returned at its original length.
func AppendFetchResponse(dst []byte, correlationID int32, resp *kmsg.FetchResponse, records FetchRecords) ([]byte, error) {
	e := fetchEncoder{out: appendResponseHeader(dst, correlationID, resp), version: resp.Version, flexible: resp.IsFlexible()}
	if e.version >= 1 {
		e.int32(resp.ThrottleMillis)
	}
	if e.version >= 7 {
		e.int16(resp.ErrorCode)
		e.int32(resp.SessionID)
	}
	e.length(len(resp.Topics))
	for t := range resp.Topics {
		topic := &resp.Topics[t]
		e.topicHeader(topic)
		for p := range topic.Partitions {
			partition := &topic.Partitions[p]
			e.partitionHeader(partition)
			if err := e.records(records, t, p); err != nil {
				return dst, err
			}
			e.partitionTags(partition)
		}
		e.noTags()
	}
	e.responseTags(resp)

	size := int64(len(e.out)-len(dst)-prefixSize) + e.external
	if size > math.MaxInt32 {
		return dst, fmt.Errorf("a Fetch response of %d bytes does not fit in a frame", size)
	}
	binary.BigEndian.PutUint32(e.out[len(dst):], uint32(size))
	return e.out, nil
}

type fetchEncoder struct {
	out      []byte
	external int64 // the bytes of records that were left out
	version  int16
	flexible bool
}

func (e *fetchEncoder) int16(v int16) { e.out = kbin.AppendInt16(e.out, v) }
func (e *fetchEncoder) int32(v int32) { e.out = kbin.AppendInt32(e.out, v) }
func (e *fetchEncoder) int64(v int64) { e.out = kbin.AppendInt64(e.out, v) }

// length writes the length of an array or of bytes; -1 is null.
func (e *fetchEncoder) length(n int) {
	if e.flexible {
		e.out = kbin.AppendUvarint(e.out, uint32(n+1))
	} else {
		e.int32(int32(n))
	}
}

func (e *fetchEncoder) noTags() {
	if e.flexible {
		e.out = append(e.out, noTags)
	}
}

func (e *fetchEncoder) topicHeader(t *kmsg.FetchResponseTopic) {
	switch {
	case e.version >= 13:
		e.out = append(e.out, t.TopicID[:]...)
	case e.flexible:
		e.out = kbin.AppendCompactString(e.out, t.Topic)
	default:
		e.out = kbin.AppendString(e.out, t.Topic)
	}
	e.length(len(t.Partitions))
}

func (e *fetchEncoder) partitionHeader(p *kmsg.FetchResponseTopicPartition) {
	e.int32(p.Partition)
	e.int16(p.ErrorCode)
	e.int64(p.HighWatermark)
	if e.version < 4 {
		return
	}
	e.int64(p.LastStableOffset)
	if e.version >= 5 {
		e.int64(p.LogStartOffset)
	}
	if p.AbortedTransactions == nil {
		e.length(-1)
	} else {
		e.length(len(p.AbortedTransactions))
	}
	for _, aborted := range p.AbortedTransactions {
		e.int64(aborted.ProducerID)
		e.int64(aborted.FirstOffset)
		e.noTags()
	}
	if e.version >= 11 {
		e.int32(p.PreferredReadReplica)
	}
}

func (e *fetchEncoder) records(records FetchRecords, topic, partition int) error {
	size := records.Len(topic, partition)
	e.length(size)
	if size == 0 {
		return nil
	}
	out, err := records.Append(e.out, topic, partition)
	if err != nil {
		return err
	}
	switch appended := len(out) - len(e.out); appended {
	case 0:
		e.external += int64(size)
	case size:
	default:
		return fmt.Errorf("a partition of a Fetch response announced %d bytes of records and gave %d", size, appended)
	}
	e.out = out
	return nil
}

// The tagged fields of a partition and of the response, with the sizes of
// those that are fixed. Each size counts the struct's own empty tags.
const (
	divergingEpochTag, divergingEpochSize = 0, 4 + 8 + 1
	currentLeaderTag, currentLeaderSize   = 1, 4 + 4 + 1
	endpointsTag                          = 0
)

func (e *fetchEncoder) partitionTags(p *kmsg.FetchResponseTopicPartition) {
	if !e.flexible {
		return
	}
	countAt := len(e.out)
	e.noTags()
	if d := &p.DivergingEpoch; d.Epoch != -1 || d.EndOffset != -1 {
		e.out[countAt]++
		e.out = append(e.out, divergingEpochTag, divergingEpochSize)
		e.int32(d.Epoch)
		e.int64(d.EndOffset)
		e.noTags()
	}
	if l := &p.CurrentLeader; l.LeaderID != -1 || l.LeaderEpoch != -1 {
		e.out[countAt]++
		e.out = append(e.out, currentLeaderTag, currentLeaderSize)
		e.int32(l.LeaderID)
		e.int32(l.LeaderEpoch)
		e.noTags()
	}
	if n := p.UnknownTags.Len(); n > 0 {
		e.out[countAt] += byte(n)
		e.out = p.UnknownTags.AppendEach(e.out)
	}
}

func (e *fetchEncoder) responseTags(resp *kmsg.FetchResponse) {
	if !e.flexible {
		return
	}
	if count := uint32(resp.UnknownTags.Len()); e.version >= fetchEndpointsVersion && len(resp.Brokers) > 0 {
		e.out = kbin.AppendUvarint(e.out, count+1)
		e.endpointsTag(resp.Brokers)
	} else {
		e.out = kbin.AppendUvarint(e.out, count)
	}
	if resp.UnknownTags.Len() > 0 {
		e.out = resp.UnknownTags.AppendEach(e.out)
	}
}

func (e *fetchEncoder) endpointsTag(brokers []kmsg.FetchResponseBroker) {
	e.out = append(e.out, endpointsTag)

	// The field's size comes first, as a varint. Write the field once to measure it.
	start := len(e.out)
	e.endpoints(brokers)
	e.out = kbin.AppendUvarint(e.out[:start], uint32(len(e.out)-start))
	e.endpoints(brokers)
}

func (e *fetchEncoder) endpoints(brokers []kmsg.FetchResponseBroker) {
	e.length(len(brokers))
	for _, b := range brokers {
		e.int32(b.NodeID)
		e.out = kbin.AppendCompactString(e.out, b.Host)
		e.int32(b.Port)
		e.out = kbin.AppendCompactNullableString(e.out, b.Rack)
		e.noTags()
	}
}
