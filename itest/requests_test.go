package itest

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// wantCause checks a refusal's code, and that Klamm's message names the cause.
func wantCause(t *testing.T, what string, err error, code *kerr.Error, cause string) {
	t.Helper()
	if mismatch := harness.Is(err, code); mismatch != nil {
		t.Errorf("%s: %v", what, mismatch)
		return
	}
	refusal, _ := errors.AsType[*harness.Refusal](err)
	if !harness.WithKafka() && !strings.Contains(refusal.Message, cause) {
		t.Errorf("%s: the message %q does not mention %q", what, refusal.Message, cause)
	}
}

func TestBadRequestsGetKafkasCodeAndTheirCauseAndChangeNothing(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3})
	c.CreateTopic(harness.NewTopic{Name: "my.orders", Layout: "0,1 1,0"})
	c.Brokers[2].Stop() // only live brokers count
	c.AwaitMembers()
	controller, other := c.Brokers[0], c.Brokers[1]
	stored := func() map[string]string { return c.Tree.Dump("/brokers/topics", "/config", "/admin") }
	before := stored()

	named := func(name string) error {
		return controller.CreateTopic(harness.NewTopic{Name: name, Partitions: 1, Replicas: 1})
	}
	sized := func(partitions int32, replicas int16, configs ...string) error {
		return controller.CreateTopic(harness.NewTopic{Name: "nope", Partitions: partitions, Replicas: replicas, Configs: configs})
	}
	laidOut := func(layout harness.Layout) error {
		return controller.CreateTopic(harness.NewTopic{Name: "nope", Layout: layout})
	}
	for _, bad := range []struct {
		what  string
		err   error
		code  *kerr.Error
		cause string
	}{
		{"more replicas than live brokers", sized(1, 3), kerr.InvalidReplicationFactor, "3"},
		{"no replicas", sized(1, 0), kerr.InvalidReplicationFactor, "0"},
		{"no partitions", sized(0, 1), kerr.InvalidPartitions, "0"},
		{"an unknown config", sized(1, 1, "retention.sm=1"), kerr.InvalidConfig, "retention.sm"},
		{"a bad config value", sized(1, 1, "cleanup.policy=shred"), kerr.InvalidConfig, "shred"},
		{"a broker twice", laidOut("1,1"), kerr.InvalidReplicaAssignment, "1"},
		{"partitions of unequal size", laidOut("0,1 1"), kerr.InvalidReplicaAssignment, "replica"},
		{"an empty name", named(""), kerr.InvalidTopicException, "empty"},
		{"the name ..", named(".."), kerr.InvalidTopicException, ".."},
		{"a slash in a name", named("a/b"), kerr.InvalidTopicException, "/"},
		{"too long a name", named(strings.Repeat("n", 250)), kerr.InvalidTopicException, "249"},
		{"a colliding name", named("my_orders"), kerr.InvalidTopicException, "my.orders"},
		{"a name that is taken", named("my.orders"), kerr.TopicAlreadyExists, "my.orders"},
		{"fewer partitions", controller.GrowTopic("my.orders", 1, ""), kerr.InvalidPartitions, "2"},
		{"growing onto an unknown broker", controller.GrowTopic("my.orders", 3, "0,9"), kerr.InvalidReplicaAssignment, "9"},
		{"growing an unknown topic", controller.GrowTopic("missing", 3, ""), kerr.UnknownTopicOrPartition, "missing"},
		{"moving to a broker twice", controller.Reassign("my.orders", "1,1"), kerr.InvalidReplicaAssignment, "1"},
		{"moving to an unknown broker", controller.Reassign("my.orders", "0,9"), kerr.InvalidReplicaAssignment, "9"},
		{"moving an unknown topic", controller.Reassign("missing", "0"), kerr.UnknownTopicOrPartition, "missing"},
		{"deleting an unknown topic", controller.DeleteTopic("missing"), kerr.UnknownTopicOrPartition, "missing"},
		{"altering an unknown topic", other.AlterConfigs(harness.OfTopic("missing"), "retention.ms=1"), kerr.UnknownTopicOrPartition, "missing"},
		{"altering to a bad value", other.AlterConfigs(harness.OfTopic("my.orders"), "retention.ms=soon"), kerr.InvalidConfig, "retention.ms"},
		{"altering a read-only setting", other.AlterConfigs(harness.OfBroker(other), "broker.id=5"), kerr.InvalidRequest, "broker.id"},
		{"deleting at another broker", other.DeleteTopic("my.orders"), kerr.NotController, ""},
	} {
		wantCause(t, bad.what, bad.err, bad.code, bad.cause)
	}

	harness.Equal(t, "the znodes", stored(), before)
	c.AwaitStates("my.orders", "0: 0,1", "1: 1,0")
	c.AwaitViews("one topic", func(v harness.View) error { return harness.Same(len(v.Topics), 1) })
}

func TestBrokersRefuseOrdersFromAFormerControllerOrForAFormerLife(t *testing.T) {
	t.Parallel()
	c, taps := startTapped(t, harness.Options{Brokers: 2})
	c.CreateTopic(harness.NewTopic{Name: "orders", Layout: "1,0"})
	broker := c.Brokers[1]
	roles := harness.AwaitRequest(taps[1], "LeaderAndIsr", func(req *kmsg.LeaderAndISRRequest) bool { return len(req.TopicStates) == 1 })
	view := harness.AwaitRequest(taps[1], "UpdateMetadata", func(req *kmsg.UpdateMetadataRequest) bool { return len(req.TopicStates) == 1 })
	replay := func(want *kerr.Error) {
		t.Helper()
		harness.Await(t, "LeaderAndIsr to be refused", func() error {
			return harness.Is(harness.Refused(harness.Ask[*kmsg.LeaderAndISRResponse](broker, roles).ErrorCode, nil), want)
		})
		wantRefusal(t, "UpdateMetadata", harness.Refused(harness.Ask[*kmsg.UpdateMetadataResponse](broker, view).ErrorCode, nil), want)
	}

	taps[1].Forget()
	c.Tree.Delete("/controller")
	harness.AwaitRequest(taps[1], "the next controller", func(req *kmsg.LeaderAndISRRequest) bool { return req.ControllerEpoch == 2 })
	replay(kerr.StaleControllerEpoch)

	broker.Stop()
	broker.Start()
	c.AwaitStates("orders", "0: 0,1")
	roles.ControllerEpoch, view.ControllerEpoch = 99, 99
	replay(kerr.StaleBrokerEpoch)
	harness.Must(t, c.CheckStates("orders", "0: 0,1"))
}
