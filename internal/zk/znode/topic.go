package znode

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// TopicsPath has a child for each topic.
const TopicsPath = "/brokers/topics"

// TopicPath is the node that holds a Topic.
func TopicPath(name string) string { return TopicsPath + "/" + name }

// Assignment is one partition's replicas, the preferred leader first. During a
// reassignment, Replicas includes both Adding and Removing.
type Assignment struct {
	Replicas, Adding, Removing []int32
}

// IsBeingReassigned reports whether a reassignment is under way.
func (a Assignment) IsBeingReassigned() bool { return len(a.Adding)+len(a.Removing) > 0 }

// Equal reports whether both name the same brokers in the same order.
func (a Assignment) Equal(b Assignment) bool {
	return slices.Equal(a.Replicas, b.Replicas) && slices.Equal(a.Adding, b.Adding) && slices.Equal(a.Removing, b.Removing)
}

// ValidateReplicas rejects a replica list that is empty, or has a negative or repeated id.
func ValidateReplicas(brokers []int32) error {
	if len(brokers) == 0 {
		return errors.New("the list of replicas is empty")
	}
	sorted := slices.Clone(brokers)
	slices.Sort(sorted)
	if sorted[0] < 0 {
		return fmt.Errorf("%d is not a broker id", sorted[0])
	}
	for i, id := range sorted[1:] {
		if id == sorted[i] {
			return fmt.Errorf("broker %d is listed twice", id)
		}
	}
	return nil
}

// Topic is the data at TopicPath.
type Topic struct {
	// ID is zero in a node written before Kafka 2.8, or by hand.
	ID topic.ID
	// Partitions is indexed by partition number.
	Partitions []Assignment
}

// Encode returns version 3, byte for byte as Kafka writes it.
func (t Topic) Encode() []byte {
	data := t.appendLists([]byte(`{"partitions":`), func(a Assignment) []int32 { return a.Replicas })
	if !t.ID.IsZero() {
		data = fmt.Appendf(data, `,"topic_id":"%s"`, t.ID)
	}
	data = t.appendLists(append(data, `,"adding_replicas":`...), func(a Assignment) []int32 { return a.Adding })
	data = t.appendLists(append(data, `,"removing_replicas":`...), func(a Assignment) []int32 { return a.Removing })
	return append(data, `,"version":3}`...)
}

// appendLists appends a JSON object of the lists that are not empty. Kafka writes the
// keys in the order of a hash table: by bucket, then by hash. Using the same order
// lets Klamm's znodes be compared with Kafka's as text.
func (t Topic) appendLists(data []byte, list func(Assignment) []int32) []byte {
	type entry struct {
		key     string
		hash    int32
		brokers []int32
	}
	var entries []entry
	for index, assignment := range t.Partitions {
		if brokers := list(assignment); len(brokers) > 0 {
			key, hash := strconv.Itoa(index), uint32(0)
			for _, digit := range []byte(key) {
				hash = 31*hash + uint32(digit)
			}
			entries = append(entries, entry{key, int32(hash ^ hash>>16), brokers})
		}
	}
	buckets := int32(16)
	for len(entries) >= int(buckets)*3/4 {
		buckets *= 2
	}
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.hash&(buckets-1), b.hash&(buckets-1)), cmp.Compare(a.hash, b.hash))
	})
	data = append(data, '{')
	for i, e := range entries {
		if i > 0 {
			data = append(data, ',')
		}
		data = appendBrokers(append(strconv.AppendQuote(data, e.key), ':'), e.brokers)
	}
	return append(data, '}')
}

func appendBrokers(data []byte, brokers []int32) []byte {
	data = append(data, '[')
	for i, id := range brokers {
		if i > 0 {
			data = append(data, ',')
		}
		data = strconv.AppendInt(data, int64(id), 10)
	}
	return append(data, ']')
}

// DecodeTopic reads versions 1 to 3, and refuses what no client could use:
// no partitions, a gap in their numbers, or a bad list of replicas.
func DecodeTopic(data []byte) (Topic, error) {
	var stored struct {
		ID         *string           `json:"topic_id"`
		Partitions map[int32][]int32 `json:"partitions"`
		Adding     map[int32][]int32 `json:"adding_replicas"`
		Removing   map[int32][]int32 `json:"removing_replicas"`
	}
	err := json.Unmarshal(data, &stored)
	if err != nil {
		return Topic{}, fmt.Errorf("not a topic's assignment: %w", err)
	}
	if len(stored.Partitions) == 0 {
		return Topic{}, errors.New(`not a topic's assignment: it has no "partitions"`)
	}
	t := Topic{Partitions: make([]Assignment, len(stored.Partitions))}
	if stored.ID != nil {
		if t.ID, err = topic.ParseID(*stored.ID); err != nil {
			return Topic{}, fmt.Errorf("topic_id: %w", err)
		}
	}
	for index := range int32(len(t.Partitions)) {
		a := Assignment{Replicas: stored.Partitions[index], Adding: stored.Adding[index], Removing: stored.Removing[index]}
		if a.Replicas == nil {
			return Topic{}, fmt.Errorf("partition %d is missing; partitions are numbered from 0 without gaps", index)
		}
		if err := a.validate(); err != nil {
			return Topic{}, fmt.Errorf("partition %d: %w", index, err)
		}
		t.Partitions[index] = a
	}
	return t, nil
}

func (a Assignment) validate() error {
	for _, id := range slices.Concat(a.Adding, a.Removing) {
		if !slices.Contains(a.Replicas, id) {
			return fmt.Errorf("broker %d is being added or removed, but is not among the replicas", id)
		}
	}
	if len(a.Replicas) > 0 && max(len(a.Adding), len(a.Removing)) >= len(a.Replicas) {
		return errors.New("all of its replicas are being added, or all removed")
	}
	return ValidateReplicas(a.Replicas)
}
