package itest

import (
	"regexp"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func awaitUnlisted(c *harness.Cluster, topic string) {
	c.AwaitMetadata(topic+" to leave the metadata", func(v harness.Metadata) error { return harness.Same(v.Topics[topic], harness.Topic{}) })
}

func awaitDeleted(c *harness.Cluster, topic string) {
	c.Znodes.AwaitGone("/brokers/topics/"+topic, "/config/topics/"+topic, "/admin/delete_topics/"+topic)
	c.AwaitReplicaDirs(topic, 0)
	awaitUnlisted(c, topic)
}

func TestRecreatedTopicInheritsNothing(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 2})
	leader := c.Brokers[1]
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "1,0", Configs: []string{"max.message.bytes=200"}})
	leader.Write("orders", harness.AcksAll, "old")
	oldID := c.Topic("orders").ID

	harness.Must(t, c.Controller().DeleteTopic("orders"))
	awaitDeleted(c, "orders")
	wantError(t, "a write", produceErr(leader, "orders", 0, harness.AcksLeader, "late"), kerr.UnknownTopicOrPartition)

	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "1,0"})
	if c.Topic("orders").ID == oldID {
		t.Error("the new topic has the old one's id")
	}
	large := numbered(1, 1000)
	leader.Write("orders", harness.AcksAll, large...)
	leader.AwaitValues(harness.Fetch{Topic: "orders"}, large...)
	c.AwaitIdentical("orders")

	c.Znodes.Put("/admin/delete_topics/orders", "")
	awaitDeleted(c, "orders")
}

func TestTopicDeletionWaitsForOfflineBrokerAndSurvivesControllerFailover(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3})
	c.CreateTopic(harness.NewTopic{Name: "deleted", Assignment: "0,1,2"})
	c.Brokers[0].Write("deleted", harness.AcksAll, "a")
	absent := c.Brokers[2]
	absent.Stop()
	c.AwaitBrokers()

	controller := c.Controller()
	harness.Must(t, controller.DeleteTopic("deleted"))
	awaitUnlisted(c, "deleted")
	c.AwaitReplicaDirs("deleted", 0, absent.ID)
	harness.Equal(t, "the pending deletions", c.Znodes.Children("/admin/delete_topics"), []string{"deleted"})
	wantError(t, "creating it again", controller.CreateTopic(harness.NewTopic{Name: "deleted", Assignment: "0"}), kerr.TopicAlreadyExists)
	wantError(t, "growing it", controller.CreatePartitions("deleted", 2, ""), kerr.InvalidTopicException)
	wantErrorMessage(t, "reassigning it", controller.Reassign("deleted", "1,0"), kerr.UnknownTopicOrPartition, "delet")

	controller.Stop()
	c.Controller()
	harness.Equal(t, "the pending deletions", c.Znodes.Children("/admin/delete_topics"), []string{"deleted"})
	controller.Start()
	absent.Start()
	awaitDeleted(c, "deleted")
}

func TestTheStateChangeLogFollowsAReplicaFromCreationToDeletion(t *testing.T) {
	t.Parallel()
	harness.OnlyKlamm(t, "its log has other words")
	c := harness.Start(t, harness.Options{Brokers: 2, Settings: []string{"klamm.log.level=debug"}})
	controller, broker := c.Brokers[0], c.Brokers[1]
	transition := regexp.MustCompile(`state-change.*partition=orders-0 replica=1 from=\w+ to=(\w+)`)
	var want []string
	awaitStates := func(next ...string) {
		t.Helper()
		want = append(want, next...)
		harness.Await(t, "the state-change log", func() error {
			var logged []string
			for _, match := range transition.FindAllStringSubmatch(controller.Output(), -1) {
				logged = append(logged, match[1])
			}
			return harness.Same(slices.Compact(logged), want) // a state may lead to itself
		})
	}

	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "0,1"})
	awaitStates("NewReplica", "OnlineReplica")
	broker.Stop()
	c.AwaitBrokers()
	awaitStates("OfflineReplica")
	broker.Start()
	c.AwaitStates("orders", "0: 0,1")
	awaitStates("OnlineReplica")

	harness.Must(t, controller.DeleteTopic("orders"))
	awaitStates("OfflineReplica", "ReplicaDeletionStarted", "ReplicaDeletionSuccessful", "NonExistentReplica")
}
