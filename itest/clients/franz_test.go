package clients

import (
	"cmp"
	"context"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

type franz struct {
	t         *testing.T
	bootstrap string
	admin     *kadm.Client
}

func openFranz(t *testing.T, bootstrap string) driver { return newFranz(t, bootstrap) }

func newFranz(t *testing.T, bootstrap string) *franz {
	f := &franz{t: t, bootstrap: bootstrap}
	f.admin = kadm.NewClient(f.client())
	f.admin.SetTimeoutMillis(int32(harness.Timeout.Milliseconds()))
	t.Cleanup(f.admin.Close)
	return f
}

func (f *franz) client(options ...kgo.Opt) *kgo.Client {
	f.t.Helper()
	client, err := kgo.NewClient(append(options,
		kgo.SeedBrokers(f.bootstrap),
		kgo.MetadataMinAge(pollInterval),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.RecordDeliveryTimeout(harness.Timeout),
	)...)
	harness.Must(f.t, err)
	return client
}

var franzCodecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

func (f *franz) produce(topic string, partition int32, codec string, values []string) {
	producer := f.client(kgo.ProducerBatchCompression(franzCodecs[codec]))
	defer producer.Close()
	f.send(producer, topic, partition, values)
}

func (f *franz) send(producer *kgo.Client, topic string, partition int32, values []string) {
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{
			Topic: topic, Partition: partition, Key: []byte(recordKey), Value: []byte(value),
			Headers: []kgo.RecordHeader{{Key: headerName, Value: []byte(headerValue)}},
		})
	}
	harness.Must(f.t, producer.ProduceSync(f.t.Context(), records...).FirstErr())
}

func (f *franz) transact(tx transaction) {
	producer := f.client(kgo.TransactionalID(tx.ID), kgo.TransactionTimeout(sessionTimeout))
	defer producer.Close()
	harness.Must(f.t, producer.BeginTransaction())
	f.send(producer, tx.Topic, 0, tx.Values)
	if tx.Group != "" {
		f.sendOffset(producer, tx)
	}
	harness.Must(f.t, producer.EndTransaction(f.t.Context(), kgo.TransactionEndTry(tx.Commit)))
}

// sendOffset uses plain requests: kgo itself commits only what a member has consumed.
func (f *franz) sendOffset(producer *kgo.Client, tx transaction) {
	id, epoch, err := producer.ProducerID(f.t.Context())
	harness.Must(f.t, err)

	add := kmsg.NewPtrAddOffsetsToTxnRequest()
	add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = tx.ID, id, epoch, tx.Group
	added, err := add.RequestWith(f.t.Context(), producer)
	harness.Must(f.t, err)
	harness.Must(f.t, kerr.ErrorForCode(added.ErrorCode))

	partition := kmsg.NewTxnOffsetCommitRequestTopicPartition()
	partition.Offset = tx.Offset
	topic := kmsg.NewTxnOffsetCommitRequestTopic()
	topic.Topic, topic.Partitions = tx.Topic, append(topic.Partitions, partition)
	commit := kmsg.NewPtrTxnOffsetCommitRequest()
	commit.TransactionalID, commit.ProducerID, commit.ProducerEpoch, commit.Group = tx.ID, id, epoch, tx.Group
	commit.Topics = append(commit.Topics, topic)
	committed, err := commit.RequestWith(f.t.Context(), producer)
	harness.Must(f.t, err)
	harness.Must(f.t, kerr.ErrorForCode(committed.Topics[0].Partitions[0].ErrorCode))
}

// join rebalances cooperatively, which is franz-go's default.
func (f *franz) join(group, topic string) member {
	consumer := f.client(
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.SessionTimeout(sessionTimeout), kgo.HeartbeatInterval(pollInterval), kgo.FetchMaxWait(pollInterval),
		kgo.AutoCommitInterval(pollInterval), kgo.GreedyAutoCommit(),
	)
	return startMember(f.t, func(ctx context.Context, got func([]byte)) error {
		defer consumer.Close()
		for {
			fetches := consumer.PollFetches(ctx)
			select {
			case <-ctx.Done():
				return nil
			default:
			}
			if err := fetches.Err(); err != nil {
				return err
			}
			fetches.EachRecord(func(r *kgo.Record) { got(r.Value) })
		}
	})
}

func (f *franz) replicaCounts(topic string) (counts []int) {
	topics, err := f.admin.ListTopics(f.t.Context(), topic)
	harness.Must(f.t, cmp.Or(err, topics.Error()))
	for _, partition := range topics[topic].Partitions {
		counts = append(counts, len(partition.Replicas))
	}
	return counts
}

func (f *franz) createTopic(topic string, partitions, replicas int) {
	_, err := f.admin.CreateTopic(f.t.Context(), int32(partitions), int16(replicas), nil, topic)
	harness.Must(f.t, err)
}

func (f *franz) createPartitions(topic string, partitions int) {
	results, err := f.admin.UpdatePartitions(f.t.Context(), partitions, topic)
	harness.Must(f.t, cmp.Or(err, results.Error()))
}

func (f *franz) deleteTopic(topic string) {
	_, err := f.admin.DeleteTopic(f.t.Context(), topic)
	harness.Must(f.t, err)
}

func (f *franz) setConfig(topic, key, value string) {
	results, err := f.admin.AlterTopicConfigs(f.t.Context(), []kadm.AlterConfig{{Name: key, Value: &value}}, topic)
	harness.Must(f.t, err)
	harness.Must(f.t, results[0].Err)
}

func (f *franz) config(topic, key string) string {
	results, err := f.admin.DescribeTopicConfigs(f.t.Context(), topic)
	harness.Must(f.t, err)
	harness.Must(f.t, results[0].Err)
	for _, config := range results[0].Configs {
		if config.Key == key {
			return config.MaybeValue()
		}
	}
	return ""
}

func (f *franz) groups() []string {
	listed, err := f.admin.ListGroups(f.t.Context())
	harness.Must(f.t, err)
	return listed.Groups()
}

func (f *franz) describeGroup(group string) (string, int) {
	described, err := f.admin.DescribeGroups(f.t.Context(), group)
	harness.Must(f.t, cmp.Or(err, described.Error()))
	return described[group].State, len(described[group].Members)
}

func (f *franz) deleteGroup(group string) {
	result, err := f.admin.DeleteGroup(f.t.Context(), group)
	harness.Must(f.t, cmp.Or(err, result.Err))
}
