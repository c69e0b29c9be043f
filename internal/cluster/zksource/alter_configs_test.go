package zksource

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

func TestChangesAreStoredAsKafkaStoresThem(t *testing.T) {
	inCluster(t, func(c *cluster) {
		one, two := c.newBroker(1), c.newBroker(2).follow()
		c.must(one.edit(topicT, "min.insync.replicas=2"))
		c.must(one.replace(brokerOne, "log.cleaner.backoff.ms=20000"))
		c.must(one.replace(allBrokers, "log.retention.ms=-1"))

		expect(c, "topic", c.read("/config/topics/t"), `{"version":1,"config":{"min.insync.replicas":"2"}}`)
		expect(c, "broker", c.read("/config/brokers/1"), `{"version":1,"config":{"log.cleaner.backoff.ms":"20000"}}`)
		expect(c, "cluster", c.read("/config/brokers/<default>"), `{"version":1,"config":{"log.retention.ms":"-1"}}`)
		expect(c, "notifications", c.notifications(), []string{
			`{"version":2,"entity_path":"topics/t"}`,
			`{"version":2,"entity_path":"brokers/1"}`,
			`{"version":2,"entity_path":"brokers/<default>"}`,
		})

		synctest.Wait()
		for b, backoff := range map[*broker]time.Duration{one: 20 * time.Second, two: 15 * time.Second} {
			expect(c, "min ISR", b.live.Topic("t").MinInSyncReplicas, 2)
			expect(c, "retention", b.live.Topic("t").Retention, -time.Millisecond)
			expect(c, "backoff", b.live.Broker().CleanerBackoff, backoff)
		}
	})
}

func TestEdits(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newBroker(1)
		for _, step := range [][2]string{
			{"cleanup.policy+=compact", `"cleanup.policy":"delete,compact"`},
			{"cleanup.policy+=compact, delete", `"cleanup.policy":"delete,compact"`},
			{"segment.ms=5", `"cleanup.policy":"delete,compact","segment.ms":"5"`},
			{"cleanup.policy-=delete", `"cleanup.policy":"compact","segment.ms":"5"`},
			{"cleanup.policy", `"segment.ms":"5"`},
			{"never.set", `"segment.ms":"5"`},
		} {
			c.must(b.edit(topicT, step[0]))
			expect(c, step[0], c.read("/config/topics/t"), `{"version":1,"config":{`+step[1]+`}}`)
		}
		c.must(b.replace(topicT))
		expect(c, "replaced", c.read("/config/topics/t"), `{"version":1,"config":{}}`)
	})
}

func TestRefusedChangesWriteNothing(t *testing.T) {
	withOp := func(op kmsg.IncrementalAlterConfigOp) *kmsg.IncrementalAlterConfigsRequest {
		req := incremental(topicT, "segment.ms")
		req.Resources[0].Configs[0].Op = op
		return req
	}
	twice := incremental(topicT, "segment.ms=5")
	twice.Resources = append(twice.Resources, twice.Resources[0])
	dryRun := incremental(topicT, "segment.ms=5")
	dryRun.ValidateOnly = true
	var huge []string
	for i := range 40 {
		huge = append(huge, fmt.Sprint("x", i, "=", strings.Repeat("x", 30000)))
	}

	inCluster(t, func(c *cluster) {
		b := c.newBroker(1)
		for name, tc := range map[string]struct {
			req  *kmsg.IncrementalAlterConfigsRequest
			want error
		}{
			"validate only":        {dryRun, nil},
			"bad topic value":      {incremental(topicT, "segment.ms=5", "retention.ms=1d"), kerr.InvalidConfig},
			"unknown name":         {incremental(topicT, "no.such=1"), kerr.InvalidConfig},
			"append to a number":   {incremental(topicT, "segment.ms+=1"), kerr.InvalidConfig},
			"append to unknown":    {incremental(brokerOne, "no.such+=1"), kerr.InvalidConfig},
			"overlong list":        {incremental(topicT, "cleanup.policy+="+strings.Repeat("compact,", 4095)+"compact"), kerr.InvalidConfig},
			"name twice":           {incremental(topicT, "segment.ms=1", "segment.ms"), kerr.InvalidRequest},
			"resource twice":       {twice, kerr.InvalidRequest},
			"null value":           {withOp(kmsg.IncrementalAlterConfigOpSet), kerr.InvalidRequest},
			"unknown operation":    {withOp(9), kerr.InvalidRequest},
			"empty topic name":     {incremental(resource{topicT.kind, ""}), kerr.InvalidRequest},
			"unknown topic":        {incremental(resource{topicT.kind, "missing"}), kerr.UnknownTopicOrPartition},
			"topic just deleted":   {incremental(resource{topicT.kind, "gone"}), kerr.UnknownTopicOrPartition},
			"path as a topic":      {incremental(resource{topicT.kind, "../brokers/1"}), kerr.UnknownTopicOrPartition},
			"another broker":       {incremental(resource{brokerOne.kind, "2"}), kerr.InvalidRequest},
			"not a broker id":      {incremental(resource{brokerOne.kind, "one"}), kerr.InvalidRequest},
			"client metrics":       {incremental(resource{kmsg.ConfigResourceTypeClientMetrics, "m"}), kerr.InvalidRequest},
			"bad broker value":     {incremental(brokerOne, "log.segment.bytes=1"), kerr.InvalidRequest},
			"read-only setting":    {incremental(allBrokers, "log.retention.hours=1"), kerr.InvalidRequest},
			"too large for a node": {incremental(brokerOne, huge...), kerr.InvalidRequest},
		} {
			if err := b.send(tc.req); !errors.Is(err, tc.want) {
				c.Errorf("%s: got %v, want %v", name, err, tc.want)
			}
		}
		expect(c, "notifications", c.notifications(), nil)
		expect(c, "stored", c.read("/config/topics/t"), `{"version":1,"config":{}}`)
	})
}

func TestSettingWithoutEffectIsStoredWithOneWarning(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newBroker(1).follow()
		c.must(b.edit(brokerOne, "num.io.threads=9", "no.such=hunter2"))
		synctest.Wait()
		expect(c, "mentions", []int{b.log.count("no effect in Klamm: num.io.threads"), b.log.count("ignoring no.such"), b.log.count("hunter2")}, []int{1, 1, 0})
	})
}

func TestConcurrentEditsAllSurvive(t *testing.T) {
	inCluster(t, func(c *cluster) {
		// The delay makes every writer read before any has written.
		c.store.Intercept(func(int64, []znode.Op) memstore.Fault { return memstore.Fault{Delay: time.Millisecond} })
		brokers := []*broker{c.newBroker(1).follow(), c.newBroker(2).follow()}
		const writers = 10
		var done sync.WaitGroup
		for i := range writers {
			done.Go(func() {
				if err := brokers[i%2].edit(topicT, fmt.Sprintf("leader.replication.throttled.replicas+=%d:1", i)); err != nil {
					c.Error(err)
				}
			})
		}
		done.Wait()
		synctest.Wait()
		for i := range int32(writers) {
			for _, b := range brokers {
				expect(c, fmt.Sprint("partition ", i), b.live.Topic("t").LeaderThrottled.Contains(i, 1), true)
			}
		}
	})
}

func TestWriteOfUnknownOutcomeIsRepeated(t *testing.T) {
	for _, fault := range []memstore.Fault{{LoseResponse: true}, {Err: znode.ErrUnknownOutcome}} {
		inCluster(t, func(c *cluster) {
			b := c.newBroker(1)
			c.store.Intercept(func(int64, []znode.Op) memstore.Fault {
				c.store.Intercept(nil)
				return fault
			})
			c.must(b.edit(allBrokers, "log.cleanup.policy+=compact"))
			expect(c, "stored", c.read(znode.DefaultBrokerConfigPath), `{"version":1,"config":{"log.cleanup.policy":"delete,compact"}}`)
		})
	}
}

func TestTopicDeletedDuringAChangeLeavesNoNode(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newBroker(1)
		c.write(znode.Delete(znode.TopicConfigPath("t"), znode.AnyVersion))
		c.store.Intercept(func(int64, []znode.Op) memstore.Fault {
			c.store.Intercept(nil)
			_, err := c.admin.Multi(c.Context(), znode.Delete(znode.TopicPath("t"), znode.AnyVersion))
			return memstore.Fault{Err: err}
		})
		expect(c, "error", errors.Is(b.edit(topicT, "segment.ms=5"), kerr.UnknownTopicOrPartition), true)
		expect(c, "stored", c.read("/config/topics/t"), "")
	})
}

func TestWithoutTheStoreChangesTimeOutAndDescriptionsWork(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newBroker(1)
		c.must(b.edit(topicT, "segment.ms=5"))
		defer c.store.Outage()()
		expect(c, "timed out", errors.Is(b.edit(topicT, "segment.ms=6"), kerr.RequestTimedOut), true)
		expect(c, "described", *b.describe(topicT, "segment.ms").Configs[0].Value, "5")
	})
}

func TestLogLevel(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newBroker(1)
		for edit, want := range map[string]error{
			"kafka.server=INFO": kerr.InvalidConfig, "root=LOUD": kerr.InvalidConfig, "root": kerr.InvalidRequest, "root+=INFO": kerr.InvalidRequest,
		} {
			expect(c, edit, errors.Is(b.edit(loggers, edit), want), true)
		}
		expect(c, "the older request", errors.Is(b.replace(loggers, "root=DEBUG"), kerr.InvalidRequest), true)
		expect(c, "before", *b.describe(loggers).Configs[0].Value, "INFO")
		c.must(b.edit(loggers, "root=DEBUG"))
		expect(c, "after", *b.describe(loggers).Configs[0].Value, "DEBUG")
		expect(c, "level", b.logLevel.Level(), slog.LevelDebug)
	})
}
