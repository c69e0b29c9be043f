package group

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/coordinator/offsets"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// entries is the partitions of an offset request, in one form for every API and version.
type entries []offsets.Entry

// distinct keeps one entry for each partition: the last, at the index of the first.
func (all entries) distinct() entries {
	indexes := make(map[topic.Partition]int, len(all))
	kept := all[:0]
	for _, e := range all {
		if i, seen := indexes[e.Partition]; seen {
			kept[i] = e
		} else {
			indexes[e.Partition] = len(kept)
			kept = append(kept, e)
		}
	}
	return kept
}

// accepted yields the entries that have no error.
func (all entries) accepted(yield func(*offsets.Entry) bool) {
	for i := range all {
		if all[i].Err == nil && !yield(&all[i]) {
			return
		}
	}
}

func (all entries) anyAccepted() bool {
	for range all.accepted {
		return true
	}
	return false
}

// sum tells a repeated commit from its sender's other commits.
func (all entries) sum() (sum int64) {
	for _, e := range all {
		sum += e.Offset.Value
	}
	return sum
}

// setError sets the error of every entry that has none.
func (all entries) setError(apiErr *kerr.Error) {
	for e := range all.accepted {
		e.Err = apiErr
	}
}

// byTopic groups the entries by topic, in order of first appearance.
func (all entries) byTopic() (topics []entries) {
	indexes := map[string]int{}
	for _, e := range all {
		i, seen := indexes[e.Partition.Topic]
		if !seen {
			i, topics = len(topics), append(topics, nil)
			indexes[e.Partition.Topic] = i
		}
		topics[i] = append(topics[i], e)
	}
	return topics
}

// toAPIError returns the code that err carries, or nil for nil.
func toAPIError(err error) *kerr.Error {
	if err == nil {
		return nil
	}
	if apiErr, ok := errors.AsType[*kerr.Error](err); ok {
		return apiErr
	}
	return kerr.UnknownServerError
}

func codeOf(apiErr *kerr.Error) int16 {
	if apiErr == nil {
		return 0
	}
	return apiErr.Code
}
