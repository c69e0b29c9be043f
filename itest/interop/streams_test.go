//go:build interop

package interop

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/testing/testenv"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// The word count among Kafka's examples emits each new count of each word.
const (
	wordCount       = "org.apache.kafka.streams.examples.wordcount.WordCountDemo"
	wordCountInput  = "streams-plaintext-input"
	wordCountOutput = "streams-wordcount-output"
)

func TestAStreamsApplicationCountsExactlyOnceThroughCrashes(t *testing.T) {
	c := klammOnly(t, "min.insync.replicas=2")
	c.CreateTopic(harness.NewTopic{Name: wordCountInput, Assignment: "0,1,2 1,2,0"})
	c.CreateTopic(harness.NewTopic{Name: wordCountOutput, Assignment: "1,2,0"})
	producer := c.Client(retrying()...)
	words, lines := strings.Fields("all streams lead to kafka"), 0
	feed := func() {
		for range 50 {
			line := &kgo.Record{Topic: wordCountInput, Partition: int32(lines % 2), Value: []byte(strings.Join(words, " "))}
			harness.Must(t, producer.ProduceSync(t.Context(), line).FirstErr())
			lines++
		}
	}
	counter := c.followCounts()

	application := c.startWordCount()
	feed()
	counter.await(words, lines)

	c.step("kill -9 of the controller, which coordinates")
	c.makeLeader(c.Brokers[0], offsetsTopic)
	c.makeLeader(c.Brokers[0], transactionsTopic)
	feed()
	c.crash(c.Brokers[0])
	feed()
	c.rejoin(c.Brokers[0])
	counter.await(words, lines)

	c.step("kill -9 of the application, which must restore its state from the changelog")
	feed()
	application.Kill()
	feed()
	c.startWordCount()
	counter.await(words, lines)

	c.step("controlled shutdown of a leader")
	c.stop(c.Brokers[1])
	feed()
	counter.await(words, lines)
	harness.Equal(t, "the number of counts", len(c.readCommitted(wordCountOutput)), lines*len(words))
	c.checkLogs()
}

// startWordCount starts an instance with no local state. It takes the place of
// the one before it in the group, whose open transaction must time out.
func (c *cluster) startWordCount() *testenv.Process {
	c.t.Helper()
	settings := []string{
		"bootstrap.servers=" + c.Brokers[2].Addr, "state.dir=" + c.t.TempDir(), "processing.guarantee=exactly_once_v2",
		"replication.factor=3", "group.instance.id=counter", "repartition.purge.interval.ms=1000",
	}
	return harness.Spawn(c.t, "the word count", harness.KafkaCommand(c.t, wordCount, c.file(strings.Join(settings, "\n"))))
}

type countFollower struct {
	t        *testing.T
	consumer *kgo.Client
	counts   map[string]int
}

func (c *cluster) followCounts() *countFollower {
	return &countFollower{c.t, c.Client(retrying(kgo.ConsumeTopics(wordCountOutput))...), map[string]int{}}
}

// await reads until every word has the wanted count. Each must rise by one.
func (f *countFollower) await(words []string, want int) {
	f.t.Helper()
	harness.Await(f.t, "the counts", func() error {
		fetches := f.consumer.PollFetches(nil) //nolint:staticcheck // A nil context asks not to wait.
		harness.Must(f.t, errorIn(fetches))
		for r := range fetches.RecordsAll() {
			f.counts[string(r.Key)]++
			harness.Equal(f.t, "the next count of "+string(r.Key), int(binary.BigEndian.Uint64(r.Value)), f.counts[string(r.Key)])
		}
		for _, word := range words {
			if f.counts[word] != want {
				return fmt.Errorf("they are %v, want %d of each", f.counts, want)
			}
		}
		return nil
	})
}
