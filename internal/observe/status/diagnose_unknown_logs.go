package status

import (
	"fmt"
	"slices"

	"github.com/klamm-mq/klamm/internal/kafka/loginfo"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

func (e ReplicaError) partition() topic.Partition {
	return topic.Partition{Topic: e.Topic, Index: e.Partition}
}

func (d *diagnosis) checkUnknownLogs() {
	for _, b := range d.Brokers {
		slices.SortFunc(b.UnknownLogs, func(x, y ReplicaError) int { return x.partition().Compare(y.partition()) })
		for _, log := range b.UnknownLogs {
			d.reportPartition(unknownLogSymptom(b.ID, log), log.partition().String())
		}
	}
}

func unknownLogSymptom(broker int32, log ReplicaError) symptom {
	s := symptom{Warning, UnknownLog, fmt.Sprintf("on the disk of broker %d, but unknown to the metadata", broker), cause{
		why:      log.Cause + "; the log is left untouched, without retention or compaction",
		waitsFor: "the metadata that knows it to be restored; or, if its records are not needed, its directory to be removed while the broker is stopped",
		stuck:    true,
	}}
	switch log.Cause {
	case loginfo.ErrNoSettings.Error():
		s.waitsFor = "its topic's settings to be stored again: klamm configs --alter --topic NAME --add-config retention.ms=MS"
	case loginfo.ErrOldSettings.Error():
		s.waitsFor = "each setting that the backup lowered to get the value that you mean: klamm configs --alter --topic NAME --add-config retention.ms=MS. " +
			"Any value but the backup's ends the wait. The others are retention.bytes, cleanup.policy, min.compaction.lag.ms and delete.retention.ms"
	case loginfo.ErrNameTaken.Error():
		s.severity = Critical
		s.waitsFor = fmt.Sprintf("the metadata that knows it to be restored; or else for you to stop broker %d, move the directory of each of these partitions "+
			"out of its log.dirs, and start it again. The new topic then starts empty", broker)
		if topic.IsInternal(log.Topic) {
			s.why += ". Consumer groups or transactions that need it cannot work"
			s.waitsFor += fmt.Sprintf(": mv LOG_DIR/%s-* ELSEWHERE/", log.Topic)
		}
	}
	return s
}
