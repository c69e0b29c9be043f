package itest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// referenceDir holds a log directory and the znodes that Apache Kafka 3.9 left,
// and what its own consumer read there.
const referenceDir = "../logstore/testdata/cluster"

type referenceState struct {
	ClusterID  string `json:"cluster_id"`
	Partitions []referencePartition
	Groups     []struct {
		Group   string
		Offsets []struct {
			Topic       string
			Partition   int32
			At          int64 `json:"offset"`
			LeaderEpoch int32 `json:"leader_epoch"`
			Metadata    string
		}
	}
}

type referencePartition struct {
	Topic       string
	Partition   int32
	TopicID     string       `json:"topic_id"`
	Start       int64        `json:"log_start_offset"`
	End         int64        `json:"log_end_offset"`
	LastStable  int64        `json:"last_stable_offset"`
	Uncommitted recordDigest `json:"read_uncommitted"`
	Committed   recordDigest `json:"read_committed"`
}

type recordDigest struct {
	Count  int
	SHA256 string
}

func readReference[T any](t *testing.T, name string) (decoded T) {
	data, err := os.ReadFile(filepath.Join(referenceDir, name))
	harness.Must(t, err)
	harness.Must(t, json.Unmarshal(data, &decoded))
	return decoded
}

// restoreReference starts a broker on a copy of Kafka's directory and znodes.
func restoreReference(t *testing.T) (*harness.Cluster, referenceState) {
	c := harness.New(t, harness.Options{Settings: []string{"offsets.retention.minutes=52560000"}})
	harness.Must(t, os.CopyFS(c.Brokers[0].Dir, os.DirFS(filepath.Join(referenceDir, "data"))))
	type node struct {
		Path, Data string
		Ephemeral  bool
	}
	c.Znodes.Put("", "")
	for _, n := range readReference[[]node](t, "znodes.json") {
		if !n.Ephemeral {
			c.Znodes.Put(n.Path, n.Data)
		}
	}
	c.Start()
	state := readReference[referenceState](t, "expected.json")
	for _, p := range state.Partitions {
		c.AwaitServing(p.Topic)
	}
	return c, state
}

// readPartition returns what a consumer gets from an offset on, and the last answer.
func readPartition(t *testing.T, b *harness.Broker, topic string, index int32, from int64, committed bool) ([]*kgo.Record, kmsg.FetchResponseTopicPartition) {
	t.Helper()
	req := kmsg.NewPtrFetchRequest()
	req.Version = 12 // the last that names topics
	options := kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: kgo.ReadUncommitted()}
	if committed {
		req.IsolationLevel, options.IsolationLevel = 1, kgo.ReadCommitted()
	}
	var records []*kgo.Record
	for {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = index, options.Offset, 1<<20
		req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
		answer := harness.Request[*kmsg.FetchResponse](b, req).Topics[0].Partitions[0]
		harness.Must(t, harness.ErrorFor(answer.ErrorCode, nil))
		decoded, next := kgo.ProcessFetchPartition(options, &answer, kgo.DefaultDecompressor(), nil)
		harness.Must(t, decoded.Err)
		if next == options.Offset {
			return records, answer
		}
		records, options.Offset = append(records, decoded.Records...), next
	}
}

// digestOf follows the hash rule in expected.json.
func digestOf(records []*kgo.Record) recordDigest {
	var data []byte
	for _, r := range records {
		data = kbin.AppendInt64(kbin.AppendInt64(data, r.Offset), r.Timestamp.UnixMilli())
		data = kbin.AppendNullableBytes(kbin.AppendNullableBytes(data, r.Key), r.Value)
		data = kbin.AppendInt32(data, int32(len(r.Headers)))
		for _, header := range r.Headers {
			data = kbin.AppendNullableBytes(kbin.AppendBytes(data, []byte(header.Key)), header.Value)
		}
	}
	sum := sha256.Sum256(data)
	return recordDigest{Count: len(records), SHA256: hex.EncodeToString(sum[:])}
}

func TestKafkasClusterServesTheSameRecordsAndOffsets(t *testing.T) {
	t.Parallel()
	c, want := restoreReference(t)
	broker := c.Brokers[0]
	check := func() {
		t.Helper()
		harness.Equal(t, "the cluster id", *harness.Request[*kmsg.MetadataResponse](broker, kmsg.NewPtrMetadataRequest()).ClusterID, want.ClusterID)
		for _, p := range want.Partitions {
			c.AwaitServing(p.Topic)
			all, answer := readPartition(t, broker, p.Topic, p.Partition, p.Start, false)
			committed, _ := readPartition(t, broker, p.Topic, p.Partition, p.Start, true)
			harness.Equal(t, fmt.Sprint(p.Topic, "-", p.Partition), referencePartition{
				Topic: p.Topic, Partition: p.Partition, TopicID: c.Topic(p.Topic).IDText(),
				Start: answer.LogStartOffset, End: answer.HighWatermark, LastStable: answer.LastStableOffset,
				Uncommitted: digestOf(all), Committed: digestOf(committed),
			}, p)
		}

		admin := kadm.NewClient(c.Client(fastRetries()...))
		var names []string
		for _, group := range want.Groups {
			var offsets []kadm.Offset
			for _, offset := range group.Offsets {
				offsets = append(offsets, kadm.Offset{
					Topic: offset.Topic, Partition: offset.Partition, At: offset.At, LeaderEpoch: offset.LeaderEpoch, Metadata: offset.Metadata,
				})
			}
			awaitOffsets(t, admin, group.Group, offsets...)
			names = append(names, group.Group)
		}
		harness.Await(t, "the list of groups", func() error {
			listed, err := admin.ListGroups(t.Context())
			return cmp.Or(err, harness.Same(listed.Groups(), names))
		})
	}
	check()
	broker.Stop()
	broker.Start()
	check()
}

func TestKafkasGroupsAndTransactionsResume(t *testing.T) {
	t.Parallel()
	c, _ := restoreReference(t)
	broker := c.Brokers[0]
	ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
	defer cancel()
	admin := kadm.NewClient(c.Client(fastRetries()...))

	// Kafka left the group "readers" at offsets 50, 51 and 52, and "tx-one" as producer 1 at epoch 1.
	session, err := kgo.NewGroupTransactSession(fastRetries(
		kgo.SeedBrokers(broker.Addr), kgo.TransactionalID("tx-one"), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ConsumerGroup("readers"), kgo.ConsumeTopics("first"), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
	)...)
	harness.Must(t, err)
	defer session.Close()
	ends, next := c.AwaitServing("first"), []int64{50, 51, 52}
	for harness.Same(next, ends) != nil {
		fetches := session.PollFetches(ctx)
		harness.Must(t, fetches.Err())
		for record := range fetches.RecordsAll() {
			harness.Equal(t, "the next offset", record.Offset, next[record.Partition])
			next[record.Partition]++
		}
	}
	harness.Must(t, session.Begin())
	written, err := session.ProduceSync(ctx, &kgo.Record{Topic: "txn", Value: []byte("carried on")}).First()
	harness.Must(t, err)
	harness.Equal(t, "producer, epoch and offset", []int64{written.ProducerID, int64(written.ProducerEpoch), written.Offset}, []int64{1, 2, 39})
	committed, err := session.End(ctx, kgo.TryCommit)
	harness.Must(t, err)
	harness.Equal(t, "whether it committed", committed, true)
	awaitCommittedOffsets(t, broker, "txn", 39, 39)
	harness.Await(t, "the group's new offsets", func() error {
		offsets, err := admin.FetchOffsets(ctx, "readers")
		first := offsets["first"]
		return cmp.Or(err, harness.Same([]int64{first[0].At, first[1].At, first[2].At}, ends))
	})

	id, _, err := c.Client(fastRetries()...).ProducerID(ctx)
	harness.Must(t, err)
	harness.Equal(t, "the first producer id after Kafka's blocks", id, 2000)
}

func TestKafkasHangingTransactionCanBeFoundAndAborted(t *testing.T) {
	t.Parallel()
	c, _ := restoreReference(t)
	admin := kadm.NewClient(c.Client())
	hanging := kadm.TopicsSet{"txn-hanging": {0: {}}}

	described, err := admin.DescribeProducers(t.Context(), hanging)
	harness.Must(t, err)
	producer := described.SortedProducers()[0]
	harness.Equal(t, "the producer and its first offset", []int64{producer.ProducerID, producer.CurrentTxnStartOffset}, []int64{4, 1})

	_, err = admin.WriteTxnMarkers(t.Context(), kadm.TxnMarkers{ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch, Topics: hanging})
	harness.Must(t, err)
	awaitCommittedOffsets(t, c.Brokers[0], "txn-hanging", 0, 0, 2)
}

// awaitCommittedOffsets waits until a read_committed consumer of partition 0 gets the records at these offsets.
func awaitCommittedOffsets(t *testing.T, b *harness.Broker, topic string, from int64, want ...int64) {
	t.Helper()
	harness.Await(t, "the committed records of "+topic, func() error {
		records, _ := readPartition(t, b, topic, 0, from, true)
		var offsets []int64
		for _, record := range records {
			offsets = append(offsets, record.Offset)
		}
		return harness.Same(offsets, want)
	})
}
