package harness

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Acks says whose acknowledgement a write waits for.
type Acks int16

// The two kinds of acknowledgement.
const (
	AcksLeader Acks = 1
	AcksAll    Acks = -1
)

// Positions in a record batch.
const (
	lengthAt  = 8
	lengthEnd = 12
	crcAt     = 17
	crcEnd    = 21
)

// Produce sends the values to this broker as one batch, once, and returns their first offset.
func (b *Broker) Produce(topic string, partition int32, acks Acks, values ...string) (int64, error) {
	b.t.Helper()
	return b.ProduceWithin(Timeout/2, topic, partition, acks, values...)
}

// ProduceWithin is Produce with the time that the broker may wait for replicas.
func (b *Broker) ProduceWithin(timeout time.Duration, topic string, partition int32, acks Acks, values ...string) (int64, error) {
	b.t.Helper()
	wanted := kmsg.ProduceRequestTopic{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batchOf(values)}}}
	req := &kmsg.ProduceRequest{Acks: int16(acks), TimeoutMillis: int32(timeout.Milliseconds()), Topics: []kmsg.ProduceRequestTopic{wanted}}
	result := Request[*kmsg.ProduceResponse](b, req).Topics[0].Partitions[0]
	return result.BaseOffset, ErrorFor(result.ErrorCode, result.ErrorMessage)
}

// Write produces one batch to a topic's partition 0, which this broker leads or
// is about to, and fails the test on any error.
func (b *Broker) Write(topic string, acks Acks, values ...string) {
	b.t.Helper()
	Await(b.t, fmt.Sprintf("%v to lead %s-0", b, topic), func() error {
		_, err := b.EndOffsets(topic, 0)
		return err
	})
	_, err := b.Produce(topic, 0, acks, values...)
	Must(b.t, err)
}

func batchOf(values []string) []byte {
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{
		Magic: 2, FirstTimestamp: now, MaxTimestamp: now, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		LastOffsetDelta: int32(len(values) - 1), NumRecords: int32(len(values)),
	}
	for delta, value := range values {
		record := kmsg.Record{OffsetDelta: int32(delta), Value: []byte(value)}
		record.Length = int32(len(record.AppendTo(nil)) - 1) // less the one byte of a zero length
		batch.Records = record.AppendTo(batch.Records)
	}
	data := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(data[lengthAt:], uint32(len(data)-lengthEnd))
	binary.BigEndian.PutUint32(data[crcAt:], crc32.Checksum(data[crcEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

// A Fetch asks for one partition. Its zero fields make it a consumer's.
type Fetch struct {
	Topic       string
	Partition   int32
	Offset      int64
	MaxBytes    int32
	Rack        string
	Replica     *int32
	LeaderEpoch *int32
}

// Fetched is the response to a Fetch.
type Fetched struct {
	Values           []string
	HighWatermark    int64
	PreferredReplica int32
}

// Fetch sends one fetch that does not wait for data.
func (b *Broker) Fetch(fetch Fetch) (Fetched, error) {
	b.t.Helper()
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.Rack = 12, fetch.Rack // the last version that names topics
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = fetch.Partition, fetch.Offset, 1<<20
	if fetch.MaxBytes > 0 {
		partition.PartitionMaxBytes = fetch.MaxBytes
	}
	if fetch.Replica != nil {
		req.ReplicaID = *fetch.Replica
	}
	if fetch.LeaderEpoch != nil {
		partition.CurrentLeaderEpoch = *fetch.LeaderEpoch
	}
	req.Topics = []kmsg.FetchRequestTopic{{Topic: fetch.Topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}

	result := Request[*kmsg.FetchResponse](b, req).Topics[0].Partitions[0]
	if result.ErrorCode != 0 {
		return Fetched{}, ErrorFor(result.ErrorCode, nil)
	}
	decoded, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: fetch.Offset}, &result, kgo.DefaultDecompressor(), nil)
	fetched := Fetched{HighWatermark: result.HighWatermark, PreferredReplica: result.PreferredReadReplica}
	for _, record := range decoded.Records {
		fetched.Values = append(fetched.Values, string(record.Value))
	}
	return fetched, decoded.Err
}

// AwaitValues waits until a consumer's fetch returns exactly these values.
func (b *Broker) AwaitValues(fetch Fetch, want ...string) {
	b.t.Helper()
	Await(b.t, fmt.Sprintf("the records of %s on %v", fetch.Topic, b), func() error {
		fetched, err := b.Fetch(fetch)
		if err != nil {
			return err
		}
		return Same(fetched.Values, want)
	})
}

// EndOffsets returns the high watermarks of partitions that this broker leads.
func (b *Broker) EndOffsets(topic string, partitions ...int32) (map[int32]int64, error) {
	wanted := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for _, index := range partitions {
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Partition, partition.Timestamp = index, -1
		wanted.Partitions = append(wanted.Partitions, partition)
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = append(req.Topics, wanted)
	resp, err := TryRequest[*kmsg.ListOffsetsResponse](b, req)
	if err != nil {
		return nil, err
	}
	ends := map[int32]int64{}
	for _, result := range resp.Topics[0].Partitions {
		if err := ErrorFor(result.ErrorCode, nil); err != nil {
			return nil, fmt.Errorf("%s-%d on %v: %w", topic, result.Partition, b, err)
		}
		ends[result.Partition] = result.Offset
	}
	return ends, nil
}

// AwaitServing waits until each partition of a topic has a leader that answers
// for it, and returns their high watermarks by index.
func (c *Cluster) AwaitServing(topic string) []int64 {
	c.t.Helper()
	var ends []int64
	Await(c.t, "the leaders of "+topic+" to serve", func() error {
		partitions := c.Topic(topic).Partitions
		led := map[*Broker][]int32{}
		for index, p := range partitions {
			if p.Leader < 0 || !c.Brokers[p.Leader].Up() {
				return fmt.Errorf("partition %d is at %q", index, p)
			}
			led[c.Brokers[p.Leader]] = append(led[c.Brokers[p.Leader]], int32(index))
		}
		ends = make([]int64, len(partitions))
		for leader, indexes := range led {
			offsets, err := leader.EndOffsets(topic, indexes...)
			if err != nil {
				return err
			}
			for index, offset := range offsets {
				ends[index] = offset
			}
		}
		return nil
	})
	return ends
}
