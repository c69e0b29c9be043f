package group

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// row is one partition of a request, on its way to the response.
type row struct {
	partition topic.Partition
	offset    offset
	refusal   *kerr.Error
}

// rows is the form that every version of the offset APIs is brought to.
type rows []row

// distinct keeps one row for each partition: the last, in the place of the first.
func (all rows) distinct() rows {
	places := make(map[topic.Partition]int, len(all))
	kept := all[:0]
	for _, r := range all {
		if place, seen := places[r.partition]; seen {
			kept[place] = r
		} else {
			places[r.partition] = len(kept)
			kept = append(kept, r)
		}
	}
	return kept
}

// accepted yields the rows that have not been refused.
func (all rows) accepted(yield func(*row) bool) {
	for i := range all {
		if all[i].refusal == nil && !yield(&all[i]) {
			return
		}
	}
}

func (all rows) anyAccepted() bool {
	for range all.accepted {
		return true
	}
	return false
}

// conclude gives every row that is still accepted the outcome of the request.
func (all rows) conclude(refusal *kerr.Error) {
	for r := range all.accepted {
		r.refusal = refusal
	}
}

// byTopic splits the rows by topic, in order of first mention.
func (all rows) byTopic() (topics []rows) {
	places := map[string]int{}
	for _, r := range all {
		place, seen := places[r.partition.Topic]
		if !seen {
			place, topics = len(topics), append(topics, nil)
			places[r.partition.Topic] = place
		}
		topics[place] = append(topics[place], r)
	}
	return topics
}

// refusalOf returns the code that err carries, or nil for nil.
func refusalOf(err error) *kerr.Error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		return refusal
	}
	return kerr.UnknownServerError
}

// errorOf keeps a nil refusal from becoming an error that is not nil.
func errorOf(refusal *kerr.Error) error {
	if refusal == nil {
		return nil
	}
	return refusal
}

func codeOf(refusal *kerr.Error) int16 {
	if refusal == nil {
		return 0
	}
	return refusal.Code
}
