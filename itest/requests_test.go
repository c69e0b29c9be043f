package itest

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// wantErrorMessage checks an error code, and that Klamm's error message names the cause.
func wantErrorMessage(t *testing.T, what string, err error, code *kerr.Error, cause string) {
	t.Helper()
	if mismatch := harness.Is(err, code); mismatch != nil {
		t.Errorf("%s: %v", what, mismatch)
		return
	}
	respErr, _ := errors.AsType[*harness.ResponseError](err)
	if !harness.WithKafka() && !strings.Contains(respErr.Message, cause) {
		t.Errorf("%s: the message %q does not mention %q", what, respErr.Message, cause)
	}
}

func TestBadRequestsGetKafkasCodeAndTheirCauseAndChangeNothing(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3})
	c.CreateTopic(harness.NewTopic{Name: "my.orders", Assignment: "0,1 1,0"})
	c.Brokers[2].Stop() // only live brokers count
	c.AwaitBrokers()
	controller, other := c.Brokers[0], c.Brokers[1]
	stored := func() map[string]string { return c.Znodes.Dump("/brokers/topics", "/config", "/admin") }
	before := stored()

	named := func(name string) error {
		return controller.CreateTopic(harness.NewTopic{Name: name, Partitions: 1, Replicas: 1})
	}
	sized := func(partitions int32, replicas int16, configs ...string) error {
		return controller.CreateTopic(harness.NewTopic{Name: "nope", Partitions: partitions, Replicas: replicas, Configs: configs})
	}
	assigned := func(assignment harness.Assignment) error {
		return controller.CreateTopic(harness.NewTopic{Name: "nope", Assignment: assignment})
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
		{"a broker twice", assigned("1,1"), kerr.InvalidReplicaAssignment, "1"},
		{"partitions of unequal size", assigned("0,1 1"), kerr.InvalidReplicaAssignment, "replica"},
		{"an empty name", named(""), kerr.InvalidTopicException, "empty"},
		{"the name ..", named(".."), kerr.InvalidTopicException, ".."},
		{"a slash in a name", named("a/b"), kerr.InvalidTopicException, "/"},
		{"too long a name", named(strings.Repeat("n", 250)), kerr.InvalidTopicException, "249"},
		{"a colliding name", named("my_orders"), kerr.InvalidTopicException, "my.orders"},
		{"a name that is taken", named("my.orders"), kerr.TopicAlreadyExists, "my.orders"},
		{"fewer partitions", controller.CreatePartitions("my.orders", 1, ""), kerr.InvalidPartitions, "2"},
		{"growing onto an unknown broker", controller.CreatePartitions("my.orders", 3, "0,9"), kerr.InvalidReplicaAssignment, "9"},
		{"growing an unknown topic", controller.CreatePartitions("missing", 3, ""), kerr.UnknownTopicOrPartition, "missing"},
		{"moving to a broker twice", controller.Reassign("my.orders", "1,1"), kerr.InvalidReplicaAssignment, "1"},
		{"moving to an unknown broker", controller.Reassign("my.orders", "0,9"), kerr.InvalidReplicaAssignment, "9"},
		{"moving an unknown topic", controller.Reassign("missing", "0"), kerr.UnknownTopicOrPartition, "missing"},
		{"deleting an unknown topic", controller.DeleteTopic("missing"), kerr.UnknownTopicOrPartition, "missing"},
		{"altering an unknown topic", other.AlterConfigs(harness.OfTopic("missing"), "retention.ms=1"), kerr.UnknownTopicOrPartition, "missing"},
		{"altering to a bad value", other.AlterConfigs(harness.OfTopic("my.orders"), "retention.ms=soon"), kerr.InvalidConfig, "retention.ms"},
		{"altering a read-only setting", other.AlterConfigs(harness.OfBroker(other), "broker.id=5"), kerr.InvalidRequest, "broker.id"},
		{"deleting at another broker", other.DeleteTopic("my.orders"), kerr.NotController, ""},
	} {
		wantErrorMessage(t, bad.what, bad.err, bad.code, bad.cause)
	}

	harness.Equal(t, "the znodes", stored(), before)
	c.AwaitStates("my.orders", "0: 0,1", "1: 1,0")
	c.AwaitMetadata("one topic", func(v harness.Metadata) error { return harness.Same(len(v.Topics), 1) })
}

func TestBrokersRejectStaleControllerEpochAndStaleBrokerEpoch(t *testing.T) {
	t.Parallel()
	c, taps := startTapped(t, harness.Options{Brokers: 2})
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "1,0"})
	broker := c.Brokers[1]
	leaderAndISR := harness.AwaitRequest(taps[1], "LeaderAndIsr", func(req *kmsg.LeaderAndISRRequest) bool { return len(req.TopicStates) == 1 })
	updateMetadata := harness.AwaitRequest(taps[1], "UpdateMetadata", func(req *kmsg.UpdateMetadataRequest) bool { return len(req.TopicStates) == 1 })
	replay := func(want *kerr.Error) {
		t.Helper()
		harness.Await(t, "LeaderAndIsr to be refused", func() error {
			return harness.Is(harness.ErrorFor(harness.Request[*kmsg.LeaderAndISRResponse](broker, leaderAndISR).ErrorCode, nil), want)
		})
		wantError(t, "UpdateMetadata", harness.ErrorFor(harness.Request[*kmsg.UpdateMetadataResponse](broker, updateMetadata).ErrorCode, nil), want)
	}

	c.Znodes.Delete("/controller")
	replay(kerr.StaleControllerEpoch)

	broker.Stop()
	broker.Start()
	c.AwaitStates("orders", "0: 0,1")
	leaderAndISR.ControllerEpoch, updateMetadata.ControllerEpoch = 99, 99
	replay(kerr.StaleBrokerEpoch)
	harness.Must(t, c.CheckStates("orders", "0: 0,1"))
}
