package txn

import (
	"iter"
	"slices"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// sortedSet sorts partitions in place, and drops repeats.
func sortedSet(partitions []topic.Partition) []topic.Partition {
	slices.SortFunc(partitions, topic.Partition.Compare)
	return slices.Compact(partitions)
}

func appendPartitions(dst []topic.Partition, name string, indexes []int32) []topic.Partition {
	for _, index := range indexes {
		dst = append(dst, topic.Partition{Topic: name, Index: index})
	}
	return dst
}

// byTopic yields each topic of a sorted list once, with its partitions' indexes.
func byTopic(partitions []topic.Partition) iter.Seq2[string, []int32] {
	return func(yield func(string, []int32) bool) {
		var indexes []int32
		for i, tp := range partitions {
			indexes = append(indexes, tp.Index)
			if i+1 < len(partitions) && partitions[i+1].Topic == tp.Topic {
				continue
			}
			if !yield(tp.Topic, indexes) {
				return
			}
			indexes = nil
		}
	}
}

// partitionErrors holds an error for each partition that failed. Nil means none did.
type partitionErrors = map[topic.Partition]error

func failAll(partitions []topic.Partition, err error) partitionErrors {
	if err == nil {
		return nil
	}
	errs := make(partitionErrors, len(partitions))
	for _, tp := range partitions {
		errs[tp] = err
	}
	return errs
}

func addError(errs partitionErrors, tp topic.Partition, err error) partitionErrors {
	if errs == nil {
		errs = make(partitionErrors)
	}
	errs[tp] = err
	return errs
}
