package clients

import (
	"context"
	"errors"
	"testing"

	"github.com/segmentio/kafka-go"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// kafkaGo drives both of the library's protocol stacks: Writer and Client use
// the newer one, and Reader the older.
type kafkaGo struct {
	t         *testing.T
	bootstrap string
	admin     *kafka.Client
}

func openKafkaGo(t *testing.T, bootstrap string) driver {
	// The transport answers questions about topics from a cache of this age.
	transport := &kafka.Transport{MetadataTTL: pollInterval}
	t.Cleanup(transport.CloseIdleConnections)
	admin := &kafka.Client{Addr: kafka.TCP(bootstrap), Transport: transport, Timeout: harness.Timeout}
	return &kafkaGo{t: t, bootstrap: bootstrap, admin: admin}
}

func (k *kafkaGo) produce(topic string, partition int32, codec string, values []string) {
	writer := &kafka.Writer{
		Addr: k.admin.Addr, Transport: k.admin.Transport, Topic: topic, RequiredAcks: kafka.RequireAll, BatchSize: len(values),
		Balancer: kafka.BalancerFunc(func(kafka.Message, ...int) int { return int(partition) }),
	}
	defer writer.Close()
	harness.Must(k.t, writer.Compression.UnmarshalText([]byte(codec)))
	var messages []kafka.Message
	for _, value := range values {
		messages = append(messages, kafka.Message{
			Key: []byte(recordKey), Value: []byte(value), Headers: []kafka.Header{{Key: headerName, Value: []byte(headerValue)}},
		})
	}
	harness.Must(k.t, writer.WriteMessages(k.t.Context(), messages...))
}

func (k *kafkaGo) join(group, topic string) member {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: []string{k.bootstrap}, GroupID: group, Topic: topic,
		SessionTimeout: sessionTimeout, HeartbeatInterval: pollInterval, CommitInterval: pollInterval, MaxWait: 10 * pollInterval, JoinGroupBackoff: pollInterval,
	})
	return startMember(k.t, func(ctx context.Context, got func([]byte)) error {
		for {
			message, err := reader.ReadMessage(ctx)
			if errors.Is(err, context.Canceled) {
				return reader.Close()
			}
			if err != nil {
				return errors.Join(err, reader.Close())
			}
			got(message.Value)
		}
	})
}

func (k *kafkaGo) replicaCounts(topic string) (counts []int) {
	conn, err := kafka.DialContext(k.t.Context(), "tcp", k.bootstrap)
	harness.Must(k.t, err)
	defer conn.Close()
	partitions, err := conn.ReadPartitions(topic)
	harness.Must(k.t, err)
	for _, partition := range partitions {
		counts = append(counts, len(partition.Replicas))
	}
	return counts
}

func (k *kafkaGo) createTopic(topic string, partitions, replicas int) {
	resp, err := k.admin.CreateTopics(k.t.Context(), &kafka.CreateTopicsRequest{
		Topics: []kafka.TopicConfig{{Topic: topic, NumPartitions: partitions, ReplicationFactor: replicas}},
	})
	harness.Must(k.t, err)
	harness.Must(k.t, resp.Errors[topic])
}

func (k *kafkaGo) createPartitions(topic string, partitions int) {
	resp, err := k.admin.CreatePartitions(k.t.Context(), &kafka.CreatePartitionsRequest{
		Topics: []kafka.TopicPartitionsConfig{{Name: topic, Count: int32(partitions)}},
	})
	harness.Must(k.t, err)
	harness.Must(k.t, resp.Errors[topic])
}

func (k *kafkaGo) deleteTopic(topic string) {
	resp, err := k.admin.DeleteTopics(k.t.Context(), &kafka.DeleteTopicsRequest{Topics: []string{topic}})
	harness.Must(k.t, err)
	harness.Must(k.t, resp.Errors[topic])
}

func (k *kafkaGo) setConfig(topic, key, value string) {
	resp, err := k.admin.AlterConfigs(k.t.Context(), &kafka.AlterConfigsRequest{Resources: []kafka.AlterConfigRequestResource{{
		ResourceType: kafka.ResourceTypeTopic, ResourceName: topic, Configs: []kafka.AlterConfigRequestConfig{{Name: key, Value: value}},
	}}})
	harness.Must(k.t, err)
	for _, err := range resp.Errors {
		harness.Must(k.t, err)
	}
}

func (k *kafkaGo) config(topic, key string) string {
	resp, err := k.admin.DescribeConfigs(k.t.Context(), &kafka.DescribeConfigsRequest{Resources: []kafka.DescribeConfigRequestResource{{
		ResourceType: kafka.ResourceTypeTopic, ResourceName: topic, ConfigNames: []string{key},
	}}})
	harness.Must(k.t, err)
	harness.Must(k.t, resp.Resources[0].Error)
	harness.Equal(k.t, "the number of settings", len(resp.Resources[0].ConfigEntries), 1)
	return resp.Resources[0].ConfigEntries[0].ConfigValue
}

func (k *kafkaGo) groups() (names []string) {
	resp, err := k.admin.ListGroups(k.t.Context(), &kafka.ListGroupsRequest{})
	harness.Must(k.t, err)
	harness.Must(k.t, resp.Error)
	for _, group := range resp.Groups {
		names = append(names, group.GroupID)
	}
	return names
}

func (k *kafkaGo) describeGroup(group string) (string, int) {
	resp, err := k.admin.DescribeGroups(k.t.Context(), &kafka.DescribeGroupsRequest{GroupIDs: []string{group}})
	harness.Must(k.t, err)
	harness.Must(k.t, resp.Groups[0].Error)
	return resp.Groups[0].GroupState, len(resp.Groups[0].Members)
}

func (k *kafkaGo) deleteGroup(group string) {
	resp, err := k.admin.DeleteGroups(k.t.Context(), &kafka.DeleteGroupsRequest{GroupIDs: []string{group}})
	harness.Must(k.t, err)
	harness.Must(k.t, resp.Errors[group])
}
