// Package offsets holds the consumer offsets in one partition of
// __consumer_offsets: the committed ones, the pending ones of open transactions,
// their records, their expiry and their deletion.
//
// It knows a group only by its id. Whether a member may commit, and which offsets
// are still in use, is for the group's protocol to decide.
//
// An offset belongs to a topic's id, not to its name. It is shown only while the metadata
// has that topic, so it does not matter whether this broker heard of a deletion. But it is
// deleted only on the controller's word, since the metadata may be an old backup.
//
// It takes no locks. Except for Replay, a Store's methods must run in an
// operation of its shard.
package offsets

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// None is the value of an absent number, on the wire and in records.
const None = -1

// Offset is a group's committed offset for one partition. Its timestamps are
// Unix milliseconds.
type Offset struct {
	Value           int64
	LeaderEpoch     int32
	Metadata        string
	CommitTimestamp int64
	// ExpireTimestamp is None, unless the client chose its own retention.
	ExpireTimestamp int64
	// TopicID is the topic that had the name at the commit. It is zero if the coordinator
	// of that time stored none.
	TopicID topic.ID
	// Sender is not stored.
	Sender Sender

	// position orders the records for one partition. The later one wins, as it
	// does in compaction, whichever transaction ends first.
	position coordinator.Position
	// idIsAssumed means that the record lacks TopicID.
	idIsAssumed bool
}

// Sender is where a commit came from.
type Sender struct {
	// Connection is higher for a connection that was opened later.
	Connection uint64
	Owner      Owner
}

// Owner tells a partition's one consumer from the others. Generation is None for a tool
// or a consumer that assigns itself partitions, and ProducerID outside a transaction.
type Owner struct {
	Generation int32
	ProducerID int64
}

// NoOffset is returned for a partition without a committed offset.
var NoOffset = Offset{Value: None, LeaderEpoch: None, ExpireTimestamp: None}

// Entry is one partition of an offset request, and its result.
type Entry struct {
	Partition topic.Partition
	Offset    Offset
	Err       *kerr.Error
}

// Store holds the offsets of every group in one partition of __consumer_offsets.
type Store struct {
	shard *coordinator.Shard
	// groups has only the groups with a committed or pending offset.
	groups map[string]*groupOffsets
	// lastDeletion is the latest tombstone of any group that has no offsets left. A
	// response that a group has none waits for it.
	lastDeletion coordinator.Position

	transactions map[int64]*transaction // the open ones, by producer id
	guards       map[*VerificationGuard]struct{}

	// deletedPartitions has the partitions of deleted topics whose offsets still
	// need tombstones, each with the log end offset at its deletion.
	deletedPartitions map[topic.Partition]coordinator.Position
}

// NewStore returns an empty Store that writes to shard.
func NewStore(shard *coordinator.Shard) *Store {
	return &Store{
		shard:        shard,
		groups:       map[string]*groupOffsets{},
		transactions: map[int64]*transaction{},
		guards:       map[*VerificationGuard]struct{}{},
	}
}

// Groups lists the groups that have a committed or pending offset.
func (s *Store) Groups() []string { return slices.Collect(maps.Keys(s.groups)) }

// HasOffsets reports whether a group has a committed or pending offset.
func (s *Store) HasOffsets(groupID string) bool { return s.groups[groupID] != nil }

// group returns a group's offsets. If it has none, the result is not in s.groups.
func (s *Store) group(id string) *groupOffsets {
	if g := s.groups[id]; g != nil {
		return g
	}
	return &groupOffsets{id: id, lastDeletion: s.lastDeletion}
}

func (s *Store) removeIfEmpty(g *groupOffsets) {
	if len(g.committed) == 0 && len(g.pending) == 0 {
		delete(s.groups, g.id)
		s.lastDeletion = max(s.lastDeletion, g.lastDeletion)
	}
}

// Replay applies an entry of the log for which Owns is true.
func (s *Store) Replay(entry coordinator.Entry) error {
	if entry.Marker != nil {
		s.endTransaction(entry.Producer.ID, entry.Marker.Commit, 0)
		return nil
	}
	groupID, tp, err := DecodeKey(entry.Key)
	if err != nil {
		return err
	}
	g := s.group(groupID)
	if entry.Value == nil {
		g.delete(tp, 0)
		s.removeIfEmpty(g)
		return nil
	}
	o, err := decodeRecord(entry.Record)
	if err != nil {
		return err
	}
	o.position = coordinator.Position(entry.Offset + 1)
	s.groups[groupID] = g
	s.apply(g, entry.Producer, tp, o, 0)
	return nil
}

// Commit writes the offsets of the entries that have no error. If there is a
// producer, they are pending until its transaction ends.
func (s *Store) Commit(groupID string, producer *coordinator.Producer, entries []Entry) (position coordinator.Position, err error) {
	records := make([]coordinator.Record, 0, len(entries))
	for _, e := range entries {
		if e.Err == nil {
			records = append(records, encodeRecord(groupID, e.Partition, e.Offset))
		}
	}
	if producer != nil {
		position, err = s.shard.WriteInTransaction(*producer, records...)
	} else {
		position, err = s.shard.Write(records...)
	}
	if err != nil || len(records) == 0 {
		return 0, err
	}
	g := s.group(groupID)
	s.groups[groupID] = g
	g.trimHistory(s.shard.HighWatermark())
	for _, e := range entries {
		if e.Err == nil {
			e.Offset.position = position
			s.apply(g, producer, e.Partition, e.Offset, position)
		}
	}
	return position, nil
}

// MayBeOvertaken reports whether e would move an offset back that its owner committed on
// a later connection. The client may have given up waiting, and gone on there.
func (s *Store) MayBeOvertaken(groupID string, e *Entry) bool {
	g := s.groups[groupID]
	if g == nil || e.Offset.Sender.Owner == (Owner{None, None}) {
		return false
	}
	last, sender := g.lastWrite(e.Partition), e.Offset.Sender
	return e.Offset.Value < last.Value && sender.Owner == last.Sender.Owner && sender.Connection < last.Sender.Connection
}

// apply applies an offset's record, whether just written or replayed.
func (s *Store) apply(g *groupOffsets, producer *coordinator.Producer, tp topic.Partition, o Offset, at coordinator.Position) {
	if producer == nil {
		g.set(tp, o, at)
		return
	}
	g.setPending(producer.ID, tp, o)
	s.addToTransaction(*producer, g.id)
}

// Fetch returns a group's offsets as of the high watermark, for the requested
// partitions or all. With requireStable, an offset that is about to change gets
// UNSTABLE_OFFSET_COMMIT. The response must wait for the returned Position.
func (s *Store) Fetch(groupID string, requested []Entry, all, requireStable bool) (found []Entry, _ coordinator.Position) {
	g := s.group(groupID)
	unreplicated := g.unreplicated(s.shard.HighWatermark())
	if all {
		for _, tp := range g.partitions(anyPartition) {
			requested = append(requested, Entry{Partition: tp, Offset: NoOffset})
		}
	}
	for _, e := range requested {
		o, exists := g.committed[e.Partition]
		write, changing := unreplicated[e.Partition]
		if changing {
			o, exists = write.previous, write.existed
		}
		exists = exists && (o.TopicID.IsZero() || s.isOfCurrentTopic(e.Partition, o))
		switch {
		case all && !exists:
			continue
		case requireStable && (changing || g.hasPending(e.Partition)):
			e.Err = kerr.UnstableOffsetCommit
		case exists:
			e.Offset = o
		}
		found = append(found, e)
	}
	return found, g.lastDeletion
}
