package status

import (
	"fmt"
	"slices"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

func (e ReplicaError) partition() topic.Partition {
	return topic.Partition{Topic: e.Topic, Index: e.Partition}
}

func (d *diagnosis) checkUnknownLogs() {
	for _, b := range d.Brokers {
		slices.SortFunc(b.UnknownLogs, func(x, y ReplicaError) int { return x.partition().Compare(y.partition()) })
		for _, log := range b.UnknownLogs {
			c := cause{why: log.Cause + "; the log is left untouched, without retention or compaction", stuck: true}
			c.waitsFor = "the metadata that knows it to be restored; or, if its records are not needed, its directory to be removed while the broker is stopped"
			if d.replica(log.Topic, log.Partition, b.ID) != nil {
				c.waitsFor = "its topic's settings to be stored again (klamm configs --alter), if they are missing; or else for " + c.waitsFor
			}
			state := fmt.Sprintf("on the disk of broker %d, but unknown to the metadata", b.ID)
			d.reportPartition(symptom{Warning, UnknownLog, state, c}, log.partition().String())
		}
	}
}
