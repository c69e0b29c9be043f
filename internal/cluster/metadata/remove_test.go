package metadata

import (
	"testing"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

func announceTopic(c *Cache, name string, id byte, partitions int32) {
	t := Topic{Name: name, ID: topic.ID{id}}
	for index := range partitions {
		t.Partitions = append(t.Partitions, &Partition{Index: index})
	}
	c.Apply(Update{Topics: []Topic{t}})
}

func TestATopicMadeAgainAfterAMissedDeletionKeepsNothingOfTheOld(t *testing.T) {
	c := NewCache()
	announceTopic(c, "gone", 1, 1)
	announceTopic(c, "again", 2, 3)
	earlier := c.Snapshot().Topics()
	announceTopic(c, "again", 3, 1)
	c.Remove(earlier)

	left := c.Snapshot().Topics()
	if len(left) != 1 || left[0].Name != "again" || len(left[0].Partitions) != 1 {
		t.Errorf("topics = %+v, want only the new one, with one partition", left)
	}
	if _, found := c.Snapshot().TopicByID([16]byte{1}); found {
		t.Error("a removed topic is still found by its id")
	}
}

func TestRemoveGoesByIDIfThereIsOne(t *testing.T) {
	c := NewCache()
	announceTopic(c, "with-id", 1, 1)
	announceTopic(c, "without", 0, 1)
	earlier := c.Snapshot().Topics()
	announceTopic(c, "with-id", 1, 2)
	announceTopic(c, "without", 0, 2)
	c.Remove(earlier)
	if left := c.Snapshot().Topics(); len(left) != 1 || left[0].Name != "without" {
		t.Errorf("topics = %+v, want only the one that may have been created again", left)
	}
}
