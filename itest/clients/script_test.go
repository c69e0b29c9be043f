package clients

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"testing"

	"github.com/klamm-mq/klamm/internal/testing/testenv"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// A script drives a library of another language through a program in testdata.
// Its arguments are the bootstrap address, the name of a function, and that
// function's arguments as a JSON array. It prints its answers one to a line.
type script struct {
	t       *testing.T
	command []string
}

func openConfluent(t *testing.T, bootstrap string) driver {
	return &script{t, harness.Python(t, "confluent_kafka", "-B", "testdata/with_confluent_kafka.py", bootstrap).Args}
}

func openKafkaPython(t *testing.T, bootstrap string) driver {
	return &script{t, harness.Python(t, "kafka, snappy, lz4, zstandard", "-B", "testdata/with_kafka_python.py", bootstrap).Args}
}

func openKafkaJS(t *testing.T, bootstrap string) driver {
	_, err := exec.LookPath("node")
	testenv.Need(t, err)
	if _, err := os.Stat("testdata/node_modules/kafkajs"); err != nil {
		testenv.Need(t, fmt.Errorf("KafkaJS is not installed (make test-deps): %w", err))
	}
	return &script{t, []string{"node", "testdata/with_kafkajs.js", bootstrap}}
}

func (s *script) cmd(function string, args ...any) *exec.Cmd {
	encoded, err := json.Marshal(append([]any{}, args...))
	harness.Must(s.t, err)
	return exec.Command(s.command[0], slices.Concat(s.command[1:], []string{function, string(encoded)})...)
}

func (s *script) call(function string, args ...any) []string {
	s.t.Helper()
	return resultsIn(harness.Output(s.t, "", s.cmd(function, args...)))
}

func (s *script) number(result string) int {
	n, err := strconv.Atoi(result)
	harness.Must(s.t, err)
	return n
}

func (s *script) produce(topic string, partition int32, codec string, values []string) {
	s.call("produce", topic, partition, codec, values)
}

func (s *script) transact(tx transaction) {
	s.call("transact", tx.ID, tx.Topic, tx.Values, tx.Group, tx.Offset, tx.Commit)
}

func (s *script) join(group, topic string) member {
	return spawnMember(s.t, s.cmd("consume", group, topic, sessionTimeout.Milliseconds(), pollInterval.Milliseconds()))
}

func (s *script) replicaCounts(topic string) (counts []int) {
	for _, result := range s.call("replica_counts", topic) {
		counts = append(counts, s.number(result))
	}
	return counts
}

func (s *script) createTopic(topic string, partitions, replicas int) {
	s.call("create_topic", topic, partitions, replicas)
}

func (s *script) createPartitions(topic string, partitions int) {
	s.call("grow_topic", topic, partitions)
}
func (s *script) deleteTopic(topic string)           { s.call("delete_topic", topic) }
func (s *script) setConfig(topic, key, value string) { s.call("set_config", topic, key, value) }
func (s *script) config(topic, key string) string    { return s.call("config", topic, key)[0] }
func (s *script) groups() []string                   { return s.call("groups") }
func (s *script) deleteGroup(group string)           { s.call("delete_group", group) }

func (s *script) describeGroup(group string) (string, int) {
	results := s.call("describe_group", group)
	return results[0], s.number(results[1])
}
