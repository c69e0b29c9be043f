package itest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestPlainKlammServesWithNoSetUp(t *testing.T) {
	t.Parallel()
	harness.OnlyKlamm(t, "it needs a file and ZooKeeper")
	const addr = "127.0.0.1:9092"
	cmd := exec.Command(harness.Binary(t))
	cmd.Dir = t.TempDir()
	klamm := harness.Spawn(t, "klamm", cmd)

	// Nothing is sent to the port until this broker says that it has it.
	harness.Await(t, "the greeting", func() error {
		if !klamm.Exited() && !harness.HasLine(klamm.Output(), "kcat", addr) {
			return fmt.Errorf("nothing to try next in %q", klamm.Output())
		}
		return nil
	})
	if klamm.Exited() {
		wantOneLine(t, klamm.Output(), klamm.ExitCode(), addr, "in use")
		t.Logf("another program has %s, so only the refusal was checked", addr)
		return
	}
	if !harness.HasLine(klamm.Output(), "klamm-data") {
		t.Error("the greeting does not say where the data is")
	}

	harness.Output(t, "hello\n", harness.Kcat(t, addr, "-P", "-t", "greetings"))
	harness.Equal(t, "what kcat read", harness.Output(t, "", harness.Kcat(t, addr, "-C", "-t", "greetings", "-e", "-q")), "hello\n")
	_, err := os.Stat(filepath.Join(cmd.Dir, "klamm-data", "greetings-0", "00000000000000000000.log"))
	harness.Must(t, err)

	klamm.Terminate()
	harness.Equal(t, "whether SIGTERM ended it", klamm.Wait(harness.Timeout), true)
	harness.Equal(t, "its exit status", klamm.ExitCode(), 0)
}

func TestStockClientsReadBackWhatTheyWroteToAnAutoCreatedTopic(t *testing.T) {
	t.Parallel()
	// Each client writes the values to partition 1 of "fresh", and returns what it reads there.
	for name, roundTrip := range map[string]func(*testing.T, *harness.Cluster, []string) string{
		"kcat": func(t *testing.T, c *harness.Cluster, values []string) string {
			addr := c.Brokers[0].Addr
			harness.Output(t, lines(values), harness.Kcat(t, addr, "-P", "-t", "fresh", "-p", "1"))
			return harness.Output(t, "", harness.Kcat(t, addr, "-C", "-t", "fresh", "-p", "1", "-e", "-q"))
		},
		"kafka-python": func(t *testing.T, c *harness.Cluster, values []string) string {
			return harness.Output(t, lines(values), harness.Python(t, "kafka", "testdata/round_trip.py", c.Brokers[0].Addr, "fresh", "1"))
		},
		"franz-go": franzRoundTrip,
	} {
		t.Run(name, func(t *testing.T) {
			c := harness.Start(t, harness.Options{Embedded: true, Settings: []string{"num.partitions=3"}})
			values := numbered(50, 20)
			harness.Equal(t, "the values", roundTrip(t, c, values), lines(values))
			harness.Equal(t, "the end offsets", c.AwaitServing("fresh"), []int64{0, 50, 0})
		})
	}
}

func franzRoundTrip(t *testing.T, c *harness.Cluster, values []string) string {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
	defer cancel()
	producer := c.Client(kgo.AllowAutoTopicCreation(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for _, value := range values {
		record := &kgo.Record{Topic: "fresh", Partition: 1, Value: []byte(value)}
		harness.Must(t, producer.ProduceSync(ctx, record).FirstErr())
	}

	consumer := c.Client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"fresh": {1: kgo.NewOffset().AtStart()}}))
	var read []string
	for len(read) < len(values) {
		fetches := consumer.PollFetches(ctx)
		harness.Must(t, fetches.Err())
		for record := range fetches.RecordsAll() {
			harness.Equal(t, "whether the producer was idempotent", record.ProducerID >= 0, true)
			read = append(read, string(record.Value))
		}
	}
	return lines(read)
}

func TestEmbeddedBrokerKeepsEveryAcknowledgedRecordThroughKillsAndStops(t *testing.T) {
	t.Parallel()
	harness.OnlyKlamm(t, "it has no embedded store")
	c := harness.Start(t, harness.Options{Embedded: true})
	broker := c.Brokers[0]
	c.CreateTopic(harness.NewTopic{Name: "orders", Partitions: 3, Replicas: 1, Configs: []string{"segment.bytes=2000"}})
	id := c.Topic("orders").ID
	load := c.StartLoad("orders")

	for _, end := range []func(){broker.Kill, broker.Stop, broker.Kill} {
		end()
		broker.Start()
		load.AwaitProgress()
	}
	load.Verify()
	harness.Equal(t, "the topic's id", c.Topic("orders").ID, id)
	broker.AwaitConfig(harness.OfTopic("orders"), "segment.bytes", "2000")
}
