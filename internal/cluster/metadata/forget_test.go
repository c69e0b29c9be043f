package metadata

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func announceTopic(c *Cache, name string, id byte, partitions int32) {
	state := kmsg.UpdateMetadataRequestTopicState{Topic: name, TopicID: [16]byte{id}}
	for index := range partitions {
		state.PartitionStates = append(state.PartitionStates, kmsg.UpdateMetadataRequestTopicPartition{Partition: index})
	}
	c.Apply(&kmsg.UpdateMetadataRequest{Version: 8, TopicStates: []kmsg.UpdateMetadataRequestTopicState{state}})
}

func TestATopicMadeAgainAfterAMissedDeletionKeepsNothingOfTheOld(t *testing.T) {
	c := NewCache()
	announceTopic(c, "gone", 1, 1)
	announceTopic(c, "again", 2, 3)
	suspects := c.Snapshot().Topics()
	announceTopic(c, "again", 3, 1)
	c.Forget(suspects)

	left := c.Snapshot().Topics()
	if len(left) != 1 || left[0].Name != "again" || len(left[0].Partitions) != 1 {
		t.Errorf("topics = %+v, want only the new one, with one partition", left)
	}
	if _, found := c.Snapshot().TopicByID([16]byte{1}); found {
		t.Error("a forgotten topic is still found by its id")
	}
}
