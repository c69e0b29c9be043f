package offsets

import (
	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// TopicID returns the id of a partition's topic. It is zero if the cluster has no such
// partition, or no ids.
func TopicID(cluster *metadata.Snapshot, tp topic.Partition) topic.ID {
	if t, ok := cluster.Topic(tp.Topic); ok {
		if _, ok := t.Partition(tp.Index); ok {
			return t.ID
		}
	}
	return topic.ID{}
}

// isOfCurrentTopic reports whether o has an id, and tp exists in that topic. Where the
// controller has stopped sending ids, any will do.
func (s *Store) isOfCurrentTopic(tp topic.Partition, o Offset) bool {
	if o.TopicID.IsZero() {
		return false
	}
	cluster := s.shard.Metadata()
	_, exists := cluster.Partition(tp)
	id := TopicID(cluster, tp)
	return exists && (id == o.TopicID || id.IsZero())
}

// AssumeTopicIDs ties each offset that was stored without a topic id to the topic for
// which it is served at present, so that it does not apply to a later one.
func (s *Store) AssumeTopicIDs() {
	cluster := s.shard.Metadata()
	for _, g := range s.groups {
		for tp, o := range g.committed {
			if _, deleted := s.deletedPartitions[tp]; deleted || !o.TopicID.IsZero() {
				continue
			}
			if o.TopicID = TopicID(cluster, tp); !o.TopicID.IsZero() {
				o.idIsAssumed = true
				g.committed[tp] = o
			}
		}
	}
}

// StoreTopicIDs writes the offsets whose topic id is assumed again, with that id.
func (s *Store) StoreTopicIDs() error {
	for _, g := range s.groups {
		var entries []Entry
		for tp, o := range g.committed {
			// A new record would win over a pending offset, and over a deletion.
			if _, deleted := s.deletedPartitions[tp]; o.idIsAssumed && !deleted && !g.hasPending(tp) {
				entries = append(entries, Entry{Partition: tp, Offset: o})
			}
		}
		encode := func(e Entry) coordinator.Record { return encodeRecord(g.id, e.Partition, e.Offset) }
		if err := coordinator.WriteBatches(s.shard, entries, batchBytes, encode, func(e Entry, at coordinator.Position) {
			e.Offset.position, e.Offset.idIsAssumed = at, false
			g.committed[e.Partition] = e.Offset // Readers need not wait, as the value is the same.
		}); err != nil {
			return err
		}
	}
	return nil
}
