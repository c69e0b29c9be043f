//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// The main classes behind Kafka's scripts.
const (
	topicsTool          = "org.apache.kafka.tools.TopicCommand"
	consoleProducer     = "kafka.tools.ConsoleProducer"
	consoleConsumer     = "org.apache.kafka.tools.consumer.ConsoleConsumer"
	groupsTool          = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
	configsTool         = "kafka.admin.ConfigCommand"
	reassignTool        = "org.apache.kafka.tools.reassign.ReassignPartitionsCommand"
	electionTool        = "org.apache.kafka.tools.LeaderElectionCommand"
	logDirsTool         = "org.apache.kafka.tools.LogDirsCommand"
	deleteRecordsTool   = "org.apache.kafka.tools.DeleteRecordsCommand"
	offsetsTool         = "org.apache.kafka.tools.GetOffsetShell"
	transactionsTool    = "org.apache.kafka.tools.TransactionsCommand"
	producerPerformance = "org.apache.kafka.tools.ProducerPerformance"
	consumerPerformance = "org.apache.kafka.tools.ConsumerPerformance"
)

// klammOnly starts three Klamm brokers, for a test that runs one JVM at a time.
func klammOnly(t *testing.T, settings ...string) *cluster {
	t.Helper()
	needJVMs(t, 1)
	c := newCluster(t, []harness.Kind{harness.Klamm, harness.Klamm, harness.Klamm}, settings...)
	c.Start()
	return c
}

// A report is what a tool printed.
type report struct {
	t    *testing.T
	text string
}

// tool runs one of Kafka's tools against the cluster. It must succeed.
func (c *cluster) tool(class, args string) report {
	c.t.Helper()
	return c.run("", class, append([]string{"--bootstrap-server", c.Brokers[1].Addr}, strings.Fields(args)...)...)
}

var toolFailure = regexp.MustCompile(`\] ERROR |Exception|(?m)^Error`)

func (c *cluster) run(stdin, class string, args ...string) report {
	c.t.Helper()
	text := harness.Output(c.t, stdin, harness.KafkaCommand(c.t, class, args...))
	if toolFailure.MatchString(text) { // Many of them exit with 0 whatever happens.
		c.t.Fatalf("%s %s:\n%s", class, args, text)
	}
	return report{c.t, text}
}

// shows checks that each pattern matches within a line, in which any run of
// spaces and tabs counts as one space.
func (r report) shows(patterns ...string) {
	r.t.Helper()
	text := regexp.MustCompile(`[ \t]+`).ReplaceAllString(r.text, " ")
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			r.t.Fatalf("nothing matches %q in:\n%s", pattern, r.text)
		}
	}
}

func (c *cluster) file(content string) string {
	c.t.Helper()
	path := filepath.Join(c.t.TempDir(), "input")
	harness.Must(c.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestKafkasToolsManageTopicsAndConfigs(t *testing.T) {
	c := klammOnly(t)
	c.tool(topicsTool, "--create --topic first --partitions 2 --replication-factor 3 --config retention.ms=700000000").shows("^Created topic first")
	c.tool(topicsTool, "--alter --topic first --partitions 3")
	c.AwaitReplicaDirs("first", 2, 0, 1, 2)
	c.tool(topicsTool, "--describe").shows(
		"^Topic: first TopicId: "+c.Topic("first").IDText()+" PartitionCount: 3 ReplicationFactor: 3 Configs: .*retention.ms=700000000",
		"Partition: 0 Leader: 0 Replicas: 0,1,2 Isr: 0,1,2")

	c.tool(configsTool, "--alter --topic first --add-config cleanup.policy=[compact,delete] --delete-config retention.ms").shows("^Completed")
	c.tool(configsTool, "--alter --broker-defaults --add-config message.max.bytes=500000").shows("^Completed")
	c.tool(configsTool, "--alter --broker 2 --add-config num.replica.fetchers=2").shows("^Completed")
	c.Brokers[1].AwaitConfig(harness.OfTopic("first"), "max.message.bytes", "500000")
	c.tool(configsTool, "--describe --topic first --all").shows(
		"^ cleanup.policy=compact,delete sensitive=false synonyms={DYNAMIC_TOPIC_CONFIG:cleanup.policy=compact,delete, DEFAULT_CONFIG:log.cleanup.policy=delete}",
		"^ max.message.bytes=500000 .*DYNAMIC_DEFAULT_BROKER_CONFIG:message.max.bytes=500000",
		"^ retention.ms=604800000 ")
	c.tool(configsTool, "--describe --entity-type brokers").shows("^ num.replica.fetchers=2 ", "^ message.max.bytes=500000 ")

	c.tool(topicsTool, "--delete --topic first")
	c.awaitDeleted("first", 3)
	c.checkLogs()
}

func TestKafkasToolsProduceConsumeAndManageGroups(t *testing.T) {
	c := klammOnly(t)
	// The producer has the topic created.
	c.run("one\ntwo\nthree\n", consoleProducer, "--bootstrap-server", c.Brokers[2].Addr, "--topic", "lines", "--compression-codec", "gzip")
	c.tool(consoleConsumer, "--topic lines --group viewers --from-beginning --max-messages 2").shows("^one\ntwo\n")
	c.tool(groupsTool, "--list --state").shows("^viewers Empty")
	c.tool(groupsTool, "--describe --group viewers").shows("^viewers lines 0 2 3 1 ")
	c.tool(groupsTool, "--reset-offsets --group viewers --topic lines --to-offset 1 --execute").shows("viewers lines 0 1")
	c.tool(consoleConsumer, "--topic lines --group viewers --max-messages 2").shows("^two\nthree\n")
	c.tool(groupsTool, "--delete --group viewers").shows("was successful")

	trim := c.file(`{"version":1,"partitions":[{"topic":"lines","partition":0,"offset":2}]}`)
	c.tool(deleteRecordsTool, "--offset-json-file "+trim).shows("partition: lines-0 low_watermark: 2")
	c.tool(offsetsTool, "--topic lines --time earliest").shows("^lines:0:2$")
	c.checkLogs()
}

func TestKafkasToolsMoveReplicasAndLeaders(t *testing.T) {
	needJVMs(t, 1)
	c := newCluster(t, []harness.Kind{harness.Klamm, harness.Klamm, harness.Klamm})
	spare := t.TempDir()
	c.Brokers[0].Set("log.dirs=" + c.Brokers[0].Dir + "," + spare)
	c.Start()
	c.CreateTopic(harness.NewTopic{Name: "three", Assignment: "0,1 2,1"})
	load := c.StartLoad("three")

	topics := c.file(`{"version":1,"topics":[{"topic":"three"}]}`)
	c.tool(reassignTool, "--generate --broker-list 0,1 --topics-to-move-json-file "+topics).shows("^Proposed partition reassignment")
	plan := c.file(fmt.Sprintf(`{"version":1,"partitions":[{"topic":"three","partition":0,"replicas":[2,0],"log_dirs":["any",%q]},
		{"topic":"three","partition":1,"replicas":[0,1,2],"log_dirs":[%q,"any","any"]}]}`, spare, c.Brokers[0].Dir))
	c.tool(reassignTool, "--execute --throttle 5000000 --reassignment-json-file "+plan).shows("^Successfully started partition reassignments")
	c.AwaitReplicas("three", "2,0", "0,1,2")
	harness.Await(t, "the replica to change its directory", func() error {
		_, err := os.Stat(filepath.Join(spare, "three-0"))
		return err
	})
	c.tool(reassignTool, "--verify --reassignment-json-file "+plan).shows(
		"partition three-0 is completed", "partition three-1 is completed", "replica three-0-0 completed successfully", "^Clearing broker-level throttles")
	c.tool(logDirsTool, "--describe --broker-list 0 --topic-list three").shows(
		`"partitions":\[{"partition":"three-0","size":[1-9]\d*,"offsetLag":0,"isFuture":false}\]`, regexp.QuoteMeta(spare))

	c.tool(electionTool, "--election-type preferred --all-topic-partitions").shows("^Successfully completed leader election .*three-1")
	c.AwaitMetadata("the preferred leaders", func(v harness.Metadata) error { return harness.Same(v.Topics["three"].Partitions[1].Leader, 0) })
	load.Verify()
	c.checkLogs()
}

func TestKafkasToolsInspectAndAbortTransactions(t *testing.T) {
	c := klammOnly(t)
	c.CreateTopic(harness.NewTopic{Name: "payments", Assignment: "2,0,1"})
	c.begin("settled", "payments").end(kgo.TryCommit, "settled too")
	c.wantValues("payments", "settled", "settled too")
	c.begin("stuck", "payments")

	c.tool(transactionsTool, "list").shows(`^settled \d \d+ CompleteCommit`, `^stuck \d \d+ Ongoing`)
	c.tool(transactionsTool, "describe --transactional-id stuck").shows(`^\d stuck \d+ 0 Ongoing 900000 \d+ \d+ payments-0`)
	c.tool(transactionsTool, "describe-producers --topic payments --partition 0").shows(`^\d+ 0 0 1 \d+ None`, `^\d+ 0 -1 0 \d+ 3`)
	c.tool(transactionsTool, "find-hanging --broker-id 2 --max-transaction-timeout 0").shows(`^Topic Partition .*\n\z`)
	c.tool(transactionsTool, "abort --topic payments --partition 0 --start-offset 3")
	c.Brokers[2].Write("payments", harness.AcksAll, "after")
	c.wantValues("payments", "settled", "settled too", "after")
	c.checkLogs()
}

func TestKafkasPerformanceToolsMoveEveryRecord(t *testing.T) {
	c := klammOnly(t)
	c.CreateTopic(harness.NewTopic{Name: "bulk", Assignment: trafficAssignment, Configs: []string{"segment.bytes=1000000"}})
	const each = 10_000
	runs := []string{
		"compression.type=none", "compression.type=snappy", "compression.type=lz4",
		"compression.type=zstd --transactional-id bulk --transaction-duration-ms 200",
	}
	for _, run := range runs {
		args := fmt.Sprintf("--topic bulk --num-records %d --record-size 200 --throughput -1 --producer-props bootstrap.servers=%s %s", each, c.Brokers[0].Addr, run)
		c.run("", producerPerformance, strings.Fields(args)...).shows(fmt.Sprintf("^%d records sent.*99.9th", each))
	}
	total := each * len(runs)
	c.tool(consumerPerformance, fmt.Sprintf("--topic bulk --messages %d --timeout 60000", total)).shows(fmt.Sprintf(", %d, ", total))
	c.AwaitIdentical("bulk")
	c.checkLogs()
}
