package zksource

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// asKafkaConfigs prints a description as kafka-configs.sh does.
func asKafkaConfigs(result kmsg.DescribeConfigsResponseResource) string {
	text := func(value *string) string {
		if value == nil {
			return "null"
		}
		return *value
	}
	var out strings.Builder
	for _, c := range result.Configs {
		var synonyms []string
		for _, s := range c.ConfigSynonyms {
			synonyms = append(synonyms, fmt.Sprintf("%s:%s=%s", s.Source, s.Name, text(s.Value)))
		}
		fmt.Fprintf(&out, "  %s=%s sensitive=%t synonyms={%s}\n", c.Name, text(c.Value), c.IsSensitive, strings.Join(synonyms, ", "))
	}
	return out.String()
}

func TestTopicIsDescribedAsKafkaDescribesIt(t *testing.T) {
	want, err := os.ReadFile("testdata/describe-topic.txt")
	if err != nil {
		t.Fatal(err)
	}
	inCluster(t, func(c *cluster) {
		c.write(
			znode.Create("/config/brokers/0", c.encode("message.max.bytes=2000000")),
			znode.Create(znode.DefaultBrokerConfigPath, c.encode("log.retention.ms=-1")),
		)
		b := c.newBroker(0)
		// The broker follows no changes, so the description must fetch this one.
		c.createTopic("first", "retention.ms=-1", "segment.bytes=2048", "index.interval.bytes=256")
		got := asKafkaConfigs(b.describe(resource{kmsg.ConfigResourceTypeTopic, "first"}))
		expect(c, "description", "All configs for topic first are:\n"+got, string(want))
		expect(c, "cluster", asKafkaConfigs(b.describe(allBrokers)),
			"  log.retention.ms=-1 sensitive=false synonyms={DYNAMIC_DEFAULT_BROKER_CONFIG:log.retention.ms=-1}\n")
	})
}

func TestEveryVersionHidesSecrets(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.write(
			znode.Create("/config/brokers/1", c.encode("listener.name.a.ssl.key.password=hunter2", "max.connections=5")),
			znode.Create(znode.DefaultBrokerConfigPath, c.encode("my.token=hunter2", "metric.reporters="+strings.Repeat("x", 70000))),
		)
		b := c.newBroker(1)
		for version := range int16(5) {
			req := describeRequest(brokerOne)
			req.Version, req.IncludeDocumentation = version, true
			req.Resources = append(req.Resources, describeRequest(allBrokers).Resources...)
			wire := b.DescribeConfigs(c.Context(), req).AppendTo(nil)
			expect(c, "secrets", strings.Count(string(wire), "hunter2")+b.log.count("hunter2"), 0)

			resp := kmsg.NewPtrDescribeConfigsResponse()
			resp.Version = version
			c.must(resp.ReadFrom(wire))
			configs := resp.Resources[0].Configs
			entry := configs[slices.IndexFunc(configs, func(e kmsg.DescribeConfigsResponseResourceConfig) bool { return e.Name == "max.connections" })]
			expect(c, "value", *entry.Value, "5")
			expect(c, "has a source", entry.Source == kmsg.ConfigSourceDynamicBrokerConfig, version >= 1)
			expect(c, "has a type and documentation", entry.ConfigType == kmsg.ConfigTypeInt && entry.Documentation != nil, version >= 3)
		}
	})
}

func TestDescribeErrors(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newBroker(1)
		for r, want := range map[resource]*kerr.Error{
			{topicT.kind, "missing"}: kerr.UnknownTopicOrPartition,
			{topicT.kind, "a/b"}:     kerr.InvalidTopicException,
			{brokerOne.kind, "2"}:    kerr.InvalidRequest,
			{loggers.kind, ""}:       kerr.InvalidRequest,
			{99, "x"}:                kerr.InvalidRequest,
		} {
			result := b.describe(r)
			expect(c, fmt.Sprint(r), []int{int(result.ErrorCode), len(result.Configs)}, []int{int(want.Code), 0})
		}

		const maxRepeats = 100
		req := describeRequest(topicT, "segment.ms", "no.such")
		req.Resources = slices.Repeat(req.Resources, maxRepeats+2)
		results := b.DescribeConfigs(c.Context(), req).Resources
		expect(c, "the last repeat", len(results[maxRepeats].Configs), 1)
		expect(c, "one too many", results[maxRepeats+1].ErrorCode, kerr.InvalidRequest.Code)
	})
}
