package itest

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestConfigChangesTakeEffectOnEveryBrokerWithoutARestart(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3, Settings: []string{"message.max.bytes=9000"}})
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "0 1 2"}) // each broker leads the partition of its id
	orders := harness.OfTopic("orders")
	// The limit shows itself in writes, and not only in DescribeConfigs.
	awaitLimits := func(limits ...int) {
		t.Helper()
		for id, limit := range limits {
			broker := c.Brokers[id]
			write := func(size int) error {
				return produceErr(broker, "orders", broker.ID, harness.AcksAll, numbered(1, size)...)
			}
			harness.Await(t, "a larger write to fail on "+broker.String(), func() error { return harness.Is(write(limit), kerr.MessageTooLarge) })
			harness.Await(t, "a smaller write to pass on "+broker.String(), func() error { return write(limit - 200) })
		}
	}
	awaitLimits(9000, 9000, 9000)

	harness.Must(t, c.Brokers[1].AlterConfigs(harness.AllBrokers, "message.max.bytes=7000"))
	awaitLimits(7000, 7000, 7000)

	harness.Must(t, c.Brokers[2].AlterConfigs(harness.OfBroker(c.Brokers[2]), "message.max.bytes=5000"))
	awaitLimits(7000, 7000, 5000)

	harness.Must(t, c.Brokers[1].AlterConfigs(orders, "max.message.bytes=3000"))
	awaitLimits(3000, 3000, 3000)
	harness.Equal(t, "the description", c.Brokers[2].Configs(orders)["max.message.bytes"], harness.Config{
		Value:  "3000",
		Source: kmsg.ConfigSourceDynamicTopicConfig,
		Synonyms: []string{
			"max.message.bytes=3000", "message.max.bytes=5000", "message.max.bytes=7000", "message.max.bytes=9000", "message.max.bytes=1048588",
		},
	})
	for path, want := range map[string]string{
		"/config/topics/orders":     `{"version":1,"config":{"max.message.bytes":"3000"}}`,
		"/config/brokers/2":         `{"version":1,"config":{"message.max.bytes":"5000"}}`,
		"/config/brokers/<default>": `{"version":1,"config":{"message.max.bytes":"7000"}}`,
	} {
		stored, _ := c.Znodes.Get(path)
		harness.Equal(t, path, stored, want)
	}

	// The older API replaces the whole set, and a broker that was down catches up.
	c.Brokers[2].Stop()
	harness.Must(t, c.Brokers[0].ReplaceConfigs(orders, "retention.ms=86400000"))
	c.Brokers[2].Start()
	awaitLimits(7000, 7000, 5000)

	// Kafka's older tools write the znodes themselves.
	c.Znodes.Put("/config/topics/orders", `{"version":1,"config":{"max.message.bytes":"1000"}}`)
	c.Znodes.Append("/config/changes/config_change_", `{"version":2,"entity_path":"topics/orders"}`)
	awaitLimits(1000, 1000, 1000)

	harness.Must(t, c.Brokers[0].AlterConfigs(orders, "max.message.bytes"))
	harness.Must(t, c.Brokers[0].AlterConfigs(harness.AllBrokers, "message.max.bytes"))
	awaitLimits(9000, 9000, 5000)
}

func TestReplicationSettingsHaveKafkasDefaults(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 1})
	configs := c.Brokers[0].Configs(harness.OfBroker(c.Brokers[0]))
	for key, want := range map[string]string{
		"replica.lag.time.max.ms":    "30000",
		"replica.fetch.wait.max.ms":  "500",
		"replica.fetch.max.bytes":    "1048576",
		"min.insync.replicas":        "1",
		"default.replication.factor": "1",
		"log.segment.bytes":          "1073741824",
	} {
		harness.Equal(t, key, configs[key].Value, want)
	}
}
