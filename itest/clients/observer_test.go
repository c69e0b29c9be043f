package clients

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// An observer inspects the cluster through franz-go, whichever client is under test.
type observer struct {
	*franz
	brokers []*harness.Broker
}

func newObserver(t *testing.T, cluster *harness.Cluster) *observer {
	return &observer{franz: newFranz(t, cluster.Brokers[0].Addr), brokers: cluster.Brokers}
}

// awaitTopic waits until every broker knows the topic to have that many
// partitions, and their leaders serve them. A deleted topic has none.
func (w *observer) awaitTopic(topic string, count int) {
	w.t.Helper()
	for _, b := range w.brokers {
		harness.Await(w.t, fmt.Sprintf("%d partitions of %s on %v", count, topic, b), func() error {
			metadata, err := b.Metadata()
			if err != nil {
				return err
			}
			known := metadata.Topics[topic].Partitions
			for index, p := range known {
				if p.Leader < 0 {
					return fmt.Errorf("partition %d has no leader", index)
				}
				if _, err := w.brokers[p.Leader].EndOffsets(topic, int32(index)); err != nil {
					return err
				}
			}
			return harness.Same(len(known), count)
		})
	}
}

// stored is a record as the broker serves it.
type stored struct {
	Partition                  int32
	Codec, Key, Value, Headers string
}

func byPartition(a, b stored) int { return cmp.Compare(a.Partition, b.Partition) }

// read returns a topic's first records, by partition and then offset.
func (w *observer) read(topic string, count int) []stored {
	w.t.Helper()
	consumer := w.client(kgo.ConsumeTopics(topic), kgo.FetchMaxWait(pollInterval))
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(w.t.Context(), harness.Timeout)
	defer cancel()
	var records []stored
	for len(records) < count {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			w.t.Fatalf("after %d of %d records: %v", len(records), count, err)
		}
		for r := range fetches.RecordsAll() {
			record := stored{r.Partition, codecs[r.Attrs.CompressionType()], string(r.Key), string(r.Value), ""}
			for _, header := range r.Headers {
				record.Headers += header.Key + "=" + string(header.Value)
			}
			records = append(records, record)
		}
	}
	slices.SortStableFunc(records, byPartition)
	return records
}

func (w *observer) endOffsets(topic string) map[int32]int64 {
	w.t.Helper()
	return w.offsets(w.admin.ListEndOffsets(w.t.Context(), topic))
}

func (w *observer) stableOffsets(topic string) map[int32]int64 {
	w.t.Helper()
	return w.offsets(w.admin.ListCommittedOffsets(w.t.Context(), topic))
}

func (w *observer) offsets(listed kadm.ListedOffsets, err error) map[int32]int64 {
	w.t.Helper()
	harness.Must(w.t, cmp.Or(err, listed.Error()))
	offsets := map[int32]int64{}
	listed.Each(func(o kadm.ListedOffset) { offsets[o.Partition] = o.Offset })
	return offsets
}

// awaitOffsets waits until a group has committed exactly these offsets, with
// no transaction pending on them.
func (w *observer) awaitOffsets(group, topic string, want map[int32]int64) {
	w.t.Helper()
	harness.Await(w.t, "the offsets of "+group, func() error {
		fetched, err := w.admin.FetchOffsets(kadm.RequireStable(w.t.Context()), group)
		if err := cmp.Or(err, fetched.Error()); err != nil {
			return err
		}
		got := map[int32]int64{}
		for partition, offset := range fetched[topic] {
			got[partition] = offset.At
		}
		return harness.Same(got, want)
	})
}

// awaitMembers waits until a group has that many members, each assigned its share of partitions.
func (w *observer) awaitMembers(group string, count, share int) {
	w.t.Helper()
	harness.Await(w.t, fmt.Sprintf("%d members in %s", count, group), func() error {
		described, err := w.admin.DescribeGroups(w.t.Context(), group)
		if err := cmp.Or(err, described.Error()); err != nil {
			return err
		}
		if state := described[group].State; state != "Stable" && state != "Empty" {
			return fmt.Errorf("it is %s", state)
		}
		shares := []int{}
		for _, m := range described[group].Members {
			assigned := 0
			if assignment, ok := m.Assigned.AsConsumer(); ok && len(assignment.Topics) > 0 {
				assigned = len(assignment.Topics[0].Partitions)
			}
			shares = append(shares, assigned)
		}
		return harness.Same(shares, slices.Repeat([]int{share}, count))
	})
}
