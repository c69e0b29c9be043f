package clients

import (
	"context"
	"maps"
	"slices"
	"testing"

	"github.com/IBM/sarama"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

type saramaDriver struct {
	t     *testing.T
	seeds []string
	admin sarama.ClusterAdmin
}

func openSarama(t *testing.T, bootstrap string) driver {
	admin, err := sarama.NewClusterAdmin([]string{bootstrap}, saramaConfig())
	harness.Must(t, err)
	t.Cleanup(func() { admin.Close() })
	return &saramaDriver{t: t, seeds: []string{bootstrap}, admin: admin}
}

func saramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.V3_9_0_0
	config.Admin.Timeout = harness.Timeout
	config.Metadata.Retry.Max = int(harness.Timeout / config.Metadata.Retry.Backoff)
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	return config
}

func (s *saramaDriver) produce(topic string, partition int32, codec string, values []string) {
	config := saramaConfig()
	harness.Must(s.t, config.Producer.Compression.UnmarshalText([]byte(codec)))
	producer, err := sarama.NewSyncProducer(s.seeds, config)
	harness.Must(s.t, err)
	defer producer.Close()
	s.send(producer, topic, partition, values)
}

func (s *saramaDriver) send(producer sarama.SyncProducer, topic string, partition int32, values []string) {
	var messages []*sarama.ProducerMessage
	for _, value := range values {
		messages = append(messages, &sarama.ProducerMessage{
			Topic: topic, Partition: partition, Key: sarama.StringEncoder(recordKey), Value: sarama.StringEncoder(value),
			Headers: []sarama.RecordHeader{{Key: []byte(headerName), Value: []byte(headerValue)}},
		})
	}
	harness.Must(s.t, producer.SendMessages(messages))
}

func (s *saramaDriver) transact(tx transaction) {
	config := saramaConfig()
	config.Producer.Idempotent, config.Net.MaxOpenRequests = true, 1
	config.Producer.Transaction.ID, config.Producer.Transaction.Timeout = tx.ID, sessionTimeout
	producer, err := sarama.NewSyncProducer(s.seeds, config)
	harness.Must(s.t, err)
	defer producer.Close()

	harness.Must(s.t, producer.BeginTxn())
	s.send(producer, tx.Topic, 0, tx.Values)
	offsets := map[string][]*sarama.PartitionOffsetMetadata{tx.Topic: {{Offset: tx.Offset, LeaderEpoch: -1}}}
	harness.Must(s.t, producer.AddOffsetsToTxn(offsets, tx.Group))
	if tx.Commit {
		harness.Must(s.t, producer.CommitTxn())
	} else {
		harness.Must(s.t, producer.AbortTxn())
	}
}

func (s *saramaDriver) join(group, topic string) member {
	config := saramaConfig()
	config.Consumer.IsolationLevel, config.Consumer.MaxWaitTime = sarama.ReadCommitted, pollInterval
	config.Consumer.Offsets.Initial, config.Consumer.Offsets.AutoCommit.Interval = sarama.OffsetOldest, pollInterval
	config.Consumer.Group.Session.Timeout, config.Consumer.Group.Heartbeat.Interval = sessionTimeout, pollInterval
	config.Consumer.Group.Rebalance.Retry.Backoff = pollInterval
	config.Consumer.Group.Rebalance.Retry.Max = int(harness.Timeout / pollInterval)
	consumer, err := sarama.NewConsumerGroup(s.seeds, group, config)
	harness.Must(s.t, err)
	return startMember(s.t, func(ctx context.Context, got func([]byte)) error {
		for ctx.Err() == nil { // Consume returns at each rebalance
			if err := consumer.Consume(ctx, []string{topic}, saramaHandler(got)); err != nil {
				consumer.Close()
				return err
			}
		}
		return consumer.Close()
	})
}

type saramaHandler func(value []byte)

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (got saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		got(message.Value)
		session.MarkMessage(message, "")
	}
	return nil
}

func (s *saramaDriver) replicaCounts(topic string) (counts []int) {
	topics, err := s.admin.DescribeTopics([]string{topic})
	harness.Must(s.t, err)
	for _, partition := range topics[0].Partitions {
		counts = append(counts, len(partition.Replicas))
	}
	return counts
}

func (s *saramaDriver) createTopic(topic string, partitions, replicas int) {
	detail := &sarama.TopicDetail{NumPartitions: int32(partitions), ReplicationFactor: int16(replicas)}
	harness.Must(s.t, s.admin.CreateTopic(topic, detail, false))
}

func (s *saramaDriver) createPartitions(topic string, partitions int) {
	harness.Must(s.t, s.admin.CreatePartitions(topic, int32(partitions), nil, false))
}

func (s *saramaDriver) deleteTopic(topic string) { harness.Must(s.t, s.admin.DeleteTopic(topic)) }

func (s *saramaDriver) setConfig(topic, key, value string) {
	change := map[string]sarama.IncrementalAlterConfigsEntry{key: {Operation: sarama.IncrementalAlterConfigsOperationSet, Value: &value}}
	harness.Must(s.t, s.admin.IncrementalAlterConfig(sarama.TopicResource, topic, change, false))
}

func (s *saramaDriver) config(topic, key string) string {
	wanted := []*sarama.ConfigResource{{Type: sarama.TopicResource, Name: topic, ConfigNames: []string{key}}}
	results, err := s.admin.DescribeConfigs(wanted, sarama.DescribeConfigsOptions{})
	harness.Must(s.t, err)
	harness.Equal(s.t, "the number of settings", len(results[0].Configs), 1)
	return results[0].Configs[0].Value
}

func (s *saramaDriver) groups() []string {
	groups, err := s.admin.ListConsumerGroups()
	harness.Must(s.t, err)
	return slices.Collect(maps.Keys(groups))
}

func (s *saramaDriver) describeGroup(group string) (string, int) {
	described, err := s.admin.DescribeConsumerGroups([]string{group})
	harness.Must(s.t, err)
	return described[0].State, len(described[0].Members)
}

func (s *saramaDriver) deleteGroup(group string) {
	harness.Must(s.t, s.admin.DeleteConsumerGroup(group))
}
