package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

func stored(settings ...string) Stored { return Stored{Values: values(settings...)} }

func setTopic(l *Live, name string, s Stored) []Warning {
	return l.SetTopics(map[string]Stored{name: s})[name]
}

func TestSourcePrecedence(t *testing.T) {
	l := NewLive(mustLoad(t, "log.retention.hours=2", "log.retention.minutes=1"))
	changes := 0
	l.OnChange(func() { changes++ })
	setTopic(l, "t", stored("segment.bytes=100"))
	expect(t, "file", l.Topic("t").Retention, time.Minute)
	l.SetBroker(ScopeCluster, stored("log.retention.ms=4"))
	expect(t, "cluster", l.Topic("t").Retention, 4*time.Millisecond)
	l.SetBroker(ScopeBroker, stored("log.retention.ms=3"))
	expect(t, "broker", l.Topic("t").Retention, 3*time.Millisecond)
	setTopic(l, "t", stored("retention.ms=2"))
	expect(t, "topic", l.Topic("t").Retention, 2*time.Millisecond)
	expect(t, "another topic", l.Topic("u").Retention, 3*time.Millisecond)

	expect(t, "synonyms", show(l.DescribeTopic(l.TopicValues("t")), "retention.ms"),
		"2 DYNAMIC_TOPIC_CONFIG:retention.ms=2 DYNAMIC_BROKER_CONFIG:log.retention.ms=3 DYNAMIC_DEFAULT_BROKER_CONFIG:log.retention.ms=4 "+
			"STATIC_BROKER_CONFIG:log.retention.minutes=1 STATIC_BROKER_CONFIG:log.retention.hours=2 DEFAULT_CONFIG:log.retention.hours=168")

	setTopic(l, "t", stored("retention.ms=2"))
	l.SetBroker(ScopeBroker, stored("log.retention.ms=3"))
	expect(t, "changes", changes, 4)

	setTopic(l, "t", Stored{})
	l.SetBroker(ScopeBroker, Stored{})
	expect(t, "after removal", l.Topic("t").Retention, 4*time.Millisecond)
}

// show prints an entry's value and synonyms.
func show(entries []Entry, name string) string {
	text := func(value *string) string {
		if value == nil {
			return "null"
		}
		return *value
	}
	i := slices.IndexFunc(entries, func(e Entry) bool { return e.Name == name })
	if i < 0 {
		return "absent"
	}
	shown := text(entries[i].Value)
	for _, s := range entries[i].Synonyms {
		shown += fmt.Sprintf(" %s:%s=%s", s.Source, s.Name, text(s.Value))
	}
	return shown
}

func TestDescribeBroker(t *testing.T) {
	l := NewLive(mustLoad(t, "ssl.key.password=a", "mine=b", "listener.name.x.ssl.key.password=c", "num.partitions=+02"))
	l.SetBroker(ScopeBroker, stored("leader.replication.throttled.rate=5"))
	for name, want := range map[string]string{
		"ssl.key.password":                    "null STATIC_BROKER_CONFIG:ssl.key.password=null",
		"mine":                                "null STATIC_BROKER_CONFIG:mine=null",
		"listener.name.x.ssl.key.password":    "null STATIC_BROKER_CONFIG:listener.name.x.ssl.key.password=null STATIC_BROKER_CONFIG:ssl.key.password=null",
		"num.partitions":                      "2 STATIC_BROKER_CONFIG:num.partitions=+02 DEFAULT_CONFIG:num.partitions=1",
		"log.retention.ms":                    "null",
		"log.dir":                             "./klamm-data DEFAULT_CONFIG:log.dir=./klamm-data",
		"leader.replication.throttled.rate":   "5 DYNAMIC_BROKER_CONFIG:leader.replication.throttled.rate=5",
		"follower.replication.throttled.rate": "absent",
	} {
		expect(t, name, show(l.DescribeBroker(), name), want)
	}
}

func TestTypedTopicValues(t *testing.T) {
	l := NewLive(mustLoad(t, "log.retention.hours=-3", "log.roll.hours=2147483647", "log.message.timestamp.after.max.ms=5"))
	topic, err := l.ResolveTopic(values(
		"cleanup.policy= compact , delete", "message.timestamp.difference.max.ms=9",
		"leader.replication.throttled.replicas=0:1, 2:3", "follower.replication.throttled.replicas=*",
	))
	if err != nil {
		t.Fatal(err)
	}
	expect(t, "policy", topic.Compact && topic.Delete, true)
	expect(t, "durations", []time.Duration{topic.Retention, topic.SegmentAge, topic.FlushInterval}, []time.Duration{-time.Millisecond, Forever, Forever})
	expect(t, "timestamp limits", []time.Duration{topic.TimestampBeforeMax, topic.TimestampAfterMax}, []time.Duration{9 * time.Millisecond, 5 * time.Millisecond})
	expect(t, "throttled", []bool{
		topic.LeaderThrottled.Contains(2, 3), topic.LeaderThrottled.Contains(3, 2),
		topic.FollowerThrottled.Contains(7, 7), l.Topic("t").LeaderThrottled.Contains(0, 0),
	}, []bool{true, false, true, false})
}

func TestInvalidTopicSettings(t *testing.T) {
	l := NewLive(mustLoad(t, "inter.broker.protocol.version=2.8", "log.cleaner.max.compaction.lag.ms=10"))
	for setting, want := range map[string]string{
		"retention.ms=1d":                         `retention.ms="1d": must be a whole number of at least -1`,
		"retension.ms=1":                          "did you mean retention.ms?",
		"log.retention.ms=1":                      "a topic's is retention.ms",
		"min.compaction.lag.ms=11":                "must not exceed max.compaction.lag.ms (10)",
		"leader.replication.throttled.replicas=1": "partition:broker",
		"remote.storage.enable=true":              "tiered storage",
		"message.format.version=0.9.0":            "0.11.0 or later",
	} {
		if _, err := l.ResolveTopic(values(setting)); !errors.Is(err, kerr.InvalidConfig) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", setting, err, want)
		}
	}
}

func TestInvalidBrokerChanges(t *testing.T) {
	l := NewLive(mustLoad(t))
	for setting, want := range map[string]string{
		"log.retention.hours=1":          "cannot be changed while the broker runs",
		"log.retention.ms=soon":          "must be a whole number",
		"log.retention.ms=0":             "must be at least 1",
		"num.replica.fetchers=3":         "must be from 1 to 2",
		"max.connections.per.ip=0":       "lets nobody connect",
		"listeners=PLAINTEXT://:1":       "only from the broker's file",
		"ssl.keystore.location=/k":       "only for one listener",
		"advertised.listeners=":          "only from the broker's file",
		"principal.builder.class=":       "must name a class",
		"metric.reporters=x.Mine":        "neither load nor check",
		"max.connection.creation.rate=0": "at least 1",
		"log.local.retention.ms=-1":      "must not exceed log.retention.ms (604800000)",
		"principal.builder.class=x":      "Java plug-ins",
	} {
		err := l.CheckChange(ScopeBroker, nil, values(setting))
		if !errors.Is(err, kerr.InvalidRequest) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", setting, err, want)
		}
	}
	err := l.CheckChange(ScopeBroker, nil, values("listener.name.a.ssl.key.password=hunter2"))
	if !errors.Is(err, kerr.InvalidConfig) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("a password: got %v", err)
	}
	if err := l.CheckChange(ScopeCluster, nil, values("ssl.protocol=TLSv1.2")); err == nil {
		t.Error("a per-broker setting was accepted for the cluster")
	}
}

func TestBadStoredValueBlocksNoOtherChange(t *testing.T) {
	l := NewLive(mustLoad(t))
	for scope, settings := range map[Scope][]string{
		ScopeTopic:  {"typo=1", "segment.bytes=x", "retention.ms=1"},
		ScopeBroker: {"listener.name.a.ssl.key.password=sealed", "log.segment.bytes=x", "log.retention.ms=1"},
	} {
		if err := l.CheckChange(scope, values(settings[:2]...), values(settings...)); err != nil {
			t.Error(err)
		}
	}
}

func TestBadStoredValueLeavesOtherSettingsInForce(t *testing.T) {
	l := NewLive(mustLoad(t))
	setTopic(l, "t", stored("min.insync.replicas=2"))
	warnings := setTopic(l, "t", stored("min.insync.replicas=two", "retention.ms=5", "preallocate=true"))
	expect(t, "warnings", warnings, []Warning{
		`ignoring min.insync.replicas="two": must be a whole number from 1 to 2147483647`,
		"settings that have no effect in Klamm: preallocate",
	})
	expect(t, "the earlier value", l.Topic("t").MinInSyncReplicas, 2)
	expect(t, "its neighbour", l.Topic("t").Retention, 5*time.Millisecond)

	warnings = l.SetBroker(ScopeCluster, stored("log.cleaner.threads=500", "num.partitions=9", "max.connections=5"))
	expect(t, "warnings", len(warnings), 2)
	b := l.Broker()
	expect(t, "broker", []int{b.CleanerThreads, int(b.NumPartitions), b.MaxConnections}, []int{1, 1, 5})
	expect(t, "described", show(l.DescribeBroker(), "log.cleaner.threads"), "1 DEFAULT_CONFIG:log.cleaner.threads=1")
}

func TestCleanupIsPausedWhileItsSettingsAreUnknown(t *testing.T) {
	l := NewLive(mustLoad(t, "log.retention.bytes=1"))
	paused := func(name string) bool {
		topic := l.Topic(name)
		return topic.Retention < 0 && topic.RetentionBytes < 0 && topic.MinCompactionLag == Forever
	}
	setTopic(l, "unreadable", Stored{Unreadable: true})
	setTopic(l, "invalid", stored("cleanup.policy=compcat"))
	setTopic(l, "own", stored("retention.ms=1"))
	expect(t, "paused", []bool{paused("unreadable"), paused("invalid"), paused("own"), paused("plain")}, []bool{true, true, false, false})

	l.SetBroker(ScopeCluster, stored("log.retention.ms=forever"))
	expect(t, "paused", []bool{paused("own"), paused("plain")}, []bool{false, true})

	l.SetBroker(ScopeCluster, Stored{})
	setTopic(l, "unreadable", Stored{})
	expect(t, "paused", []bool{paused("unreadable"), paused("plain")}, []bool{false, false})
}

func TestReadingAllocatesNothing(t *testing.T) {
	l := NewLive(mustLoad(t))
	name := strings.Repeat("t", 40)
	setTopic(l, name, stored("segment.bytes=100"))
	var sum int64
	allocations := testing.AllocsPerRun(100, func() {
		sum += int64(l.Topic(name).SegmentBytes+l.Topic(name[1:]).SegmentBytes) + int64(l.Broker().ID)
	})
	expect(t, "allocations", allocations, 0)
}

func BenchmarkSetTopics(b *testing.B) {
	static := mustLoad(b)
	topics := map[string]Stored{}
	for i := range 1000 {
		topics[fmt.Sprint("topic-", i)] = stored("retention.ms=1000", "cleanup.policy=compact")
	}
	b.ReportAllocs()
	for b.Loop() {
		NewLive(static).SetTopics(topics)
	}
}
