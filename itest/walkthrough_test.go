package itest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// operator runs klamm through links with the names of Kafka's scripts, as a
// runbook does.
type operator struct {
	t       *testing.T
	cluster *harness.Cluster
	dir     string
}

func (o operator) command(script, flags string) *exec.Cmd {
	link := filepath.Join(o.dir, script)
	if err := os.Symlink(harness.Binary(o.t), link); !os.IsExist(err) {
		harness.Must(o.t, err)
	}
	cmd := exec.Command(link, strings.Fields(flags)...)
	cmd.Dir = o.dir
	return cmd
}

// tool is command for a script that talks to broker 0.
func (o operator) tool(script, flags string) *exec.Cmd {
	return o.command(script, "--bootstrap-server "+o.cluster.Brokers[0].Addr+" "+flags)
}

func (o operator) topics(flags string) string {
	o.t.Helper()
	return harness.Output(o.t, "", o.tool("kafka-topics.sh", flags))
}

var partitionLine = regexp.MustCompile(`\tPartition: \d+\tLeader: (\w+)\tReplicas: ([\d,]+)\tIsr: ([\d,]+)\t`)

// awaitPartitions waits until --describe shows each partition as wanted. In the
// template, $1 is the leader, $2 the replicas and $3 the ISR.
func (o operator) awaitPartitions(topic, template string, want ...string) {
	o.t.Helper()
	harness.Await(o.t, "the description of "+topic, func() error {
		var got []string
		for _, line := range partitionLine.FindAllString(o.topics("--describe --topic "+topic), -1) {
			got = append(got, partitionLine.ReplaceAllString(line, template))
		}
		return harness.Same(got, want)
	})
}

// TestTheWalkthroughWithKlammsCommandsAlone follows docs/tutorial.md.
func TestTheWalkthroughWithKlammsCommandsAlone(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Brokers: 4, Settings: []string{"log.segment.bytes=1073741824"}})
	o := operator{t, c, t.TempDir()}
	for _, broker := range c.Brokers[:3] {
		broker.Start()
	}
	c.AwaitBrokers()

	o.readsTheZnodes()
	c.Brokers[2].Start()
	c.Brokers[3].Start()
	c.AwaitBrokers()
	o.followsFailovers()
	o.placesReplicas()
	o.reassignsPartitions()
	o.writesReadsAndDumps()
}

func (o operator) readsTheZnodes() {
	t, tree := o.t, o.cluster.Znodes
	const state = "/brokers/topics/first/partitions/0/state"
	harness.Equal(t, "creating", o.topics("--create --topic first --replica-assignment 0:1:2,1:2:0,2:0:1"), "Created topic first.\n")
	harness.Equal(t, "the brokers", tree.Children("/brokers/ids"), []string{"0", "1", "2"})
	controller, _ := tree.Get("/controller")
	if !harness.WithKafka() && !regexp.MustCompile(`^\{"version":1,"brokerid":0,"timestamp":"\d{13}"\}$`).MatchString(controller) {
		t.Errorf("/controller holds %s", controller)
	}
	data, _ := tree.Get(state)
	harness.Equal(t, "the state", data, `{"controller_epoch":1,"leader":0,"version":1,"leader_epoch":0,"isr":[0,1,2]}`)

	o.cluster.Brokers[2].Stop()
	o.awaitPartitions("first", "$3", "0,1", "1,0", "0,1")
	harness.Equal(t, "the brokers", tree.Children("/brokers/ids"), []string{"0", "1"})
	data, _ = tree.Get("/controller")
	harness.Equal(t, "the controller", data, controller)
	data, _ = tree.Get(state)
	harness.Equal(t, "the state", data, `{"controller_epoch":1,"leader":0,"version":1,"leader_epoch":1,"isr":[0,1]}`)
	o.topics("--delete --topic first")
}

func (o operator) followsFailovers() {
	o.topics("--create --topic test --replica-assignment 3:0:2:1,1:2:3:0,0:3:1:2,2:1:0:3")
	heading, _, _ := strings.Cut(o.topics("--describe --topic test"), "\n")
	harness.Equal(o.t, "the heading", heading,
		"Topic: test\tTopicId: "+o.cluster.Topic("test").IDText()+"\tPartitionCount: 4\tReplicationFactor: 4\tConfigs: segment.bytes=1073741824")

	b := o.cluster.Brokers
	for _, step := range []struct {
		act  func()
		want []string
	}{
		{func() {}, []string{"3: 3,0,2,1", "1: 1,2,3,0", "0: 0,3,1,2", "2: 2,1,0,3"}},
		{b[3].Stop, []string{"0: 0,2,1", "1: 1,2,0", "0: 0,1,2", "2: 2,1,0"}},
		{b[2].Stop, []string{"0: 0,1", "1: 1,0", "0: 0,1", "1: 1,0"}},
		{b[3].Start, []string{"0: 0,1,3", "1: 1,0,3", "0: 0,1,3", "1: 1,0,3"}},
		{b[2].Start, []string{"0: 0,1,3,2", "1: 1,0,3,2", "0: 0,1,3,2", "1: 1,0,3,2"}},
		{b[1].Stop, []string{"0: 0,3,2", "2: 0,3,2", "0: 0,3,2", "2: 0,3,2"}},
		{b[1].Start, []string{"0: 0,3,2,1", "2: 0,3,2,1", "0: 0,3,2,1", "2: 0,3,2,1"}},
	} {
		step.act()
		o.awaitPartitions("test", "$1: $3", step.want...)
	}
	harness.Equal(o.t, "the election", harness.Output(o.t, "", o.tool("kafka-leader-election.sh", "--election-type preferred --all-topic-partitions")),
		"Successfully completed leader election (PREFERRED) for partitions test-0, test-1\n")
	o.awaitPartitions("test", "$1 of $2", "3 of 3,0,2,1", "1 of 1,2,3,0", "0 of 0,3,1,2", "2 of 2,1,0,3")
	o.topics("--delete --topic test")
	o.cluster.Znodes.AwaitGone("/brokers/topics/first", "/brokers/topics/test")
}

func (o operator) placesReplicas() {
	o.topics("--create --topic second --partitions 16 --replication-factor 3")
	if !harness.WithKafka() { // which starts at a random broker
		o.awaitPartitions("second", "$2", strings.Fields(`
			0,1,2  1,2,3  2,3,0  3,0,1
			0,2,3  1,3,0  2,0,1  3,1,2
			0,3,1  1,0,2  2,1,3  3,2,0
			0,1,2  1,2,3  2,3,0  3,0,1`)...)
	}
	output, status := harness.Run(o.t, o.tool("kafka-topics.sh", "--create --topic five --partitions 4 --replication-factor 5"))
	if status != 1 || !harness.HasLine(output, "cannot create topic five", "5", "4", "start more brokers") {
		o.t.Errorf("five replicas on four brokers: status %d, %s", status, output)
	}
}

func (o operator) reassignsPartitions() {
	o.topics("--create --topic three --partitions 4 --replication-factor 2")
	for _, assignment := range [][]string{{"0,1", "0,1", "1,0", "1,0"}, {"0,1,2", "0,1,3", "1,0,2", "1,0,3"}, {"0", "3", "2", "1"}} {
		var entries []string
		for i, replicas := range assignment {
			entries = append(entries, fmt.Sprintf(`{"topic":"three","partition":%d,"replicas":[%s]}`, i, replicas))
		}
		plan := "{\"version\":1,\"partitions\":[\n" + strings.Join(entries, ",\n") + "]}\n"
		harness.Must(o.t, os.WriteFile(filepath.Join(o.dir, "plan.json"), []byte(plan), 0o600))
		reassign := func(action string) string {
			return harness.Output(o.t, "", o.tool("kafka-reassign-partitions.sh", "--reassignment-json-file plan.json "+action))
		}
		harness.Equal(o.t, "the start", harness.HasLine(reassign("--execute"), "Successfully started partition reassignments for three-0,three-1,three-2,three-3"), true)
		harness.Await(o.t, "the end of the moves", func() error { return harness.Same(strings.Count(reassign("--verify"), " is completed.\n"), 4) })
		o.awaitPartitions("three", "$2", assignment...)
	}
}

func (o operator) writesReadsAndDumps() {
	t := o.t
	o.topics("--create --topic first --replica-assignment 0:1 --config segment.bytes=7000 --config index.interval.bytes=100")
	// A batch of one such line takes 76 bytes, so a segment holds 92.
	values := numbered(100, 8)
	harness.Output(t, lines(values), o.tool("kafka-console-producer.sh", "--topic first --sync"))
	harness.Equal(t, "what was read", harness.Output(t, "", o.tool("kafka-console-consumer.sh", "--topic first --from-beginning --max-messages 100")),
		lines(values)+"Processed a total of 100 messages\n")

	dir := o.cluster.Brokers[0].PartitionDir("first", 0)
	for _, name := range []string{"leader-epoch-checkpoint", "partition.metadata", "*092.log", "*092.index", "*092.timeindex", "*092.snapshot"} {
		harness.Await(t, name+" in "+dir, func() error {
			found, _ := filepath.Glob(filepath.Join(dir, name))
			return harness.Same(len(found), 1)
		})
	}
	dump := func(file string) string {
		return harness.Output(t, "", o.command("kafka-run-class.sh", "kafka.tools.DumpLogSegments --files "+file))
	}
	index := filepath.Join(dir, "00000000000000000000.index")
	if got, want := dump(index), "Dumping "+index+"\noffset: 2 position: 152\noffset: 4 position: 304\n"; !strings.HasPrefix(got, want) {
		t.Errorf("the dump of the index is\n%s\nand should start\n%s", got, want)
	}
	harness.Equal(t, "the last record", harness.HasLine(dump(filepath.Join(dir, "00000000000000000092.log")), "baseOffset: 99 ", "isvalid: true"), true)

	harness.Must(t, os.CopyFS(o.dir, os.DirFS("../internal/cli/dumplog/testdata/documented-segment")))
	want, err := os.ReadFile(filepath.Join(o.dir, "expected.txt"))
	harness.Must(t, err)
	harness.Equal(t, "the documented dump", dump("00000000000000000000.log"), string(want))
}
