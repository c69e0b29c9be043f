package offsets

import (
	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/record"
)

// transaction is one that has written offsets to the partition, and no marker yet.
type transaction struct {
	epoch  int16
	groups map[string]struct{}
}

func (s *Store) addToTransaction(producer coordinator.Producer, groupID string) {
	t := s.transactions[producer.ID]
	if t == nil {
		t = &transaction{groups: map[string]struct{}{}}
		s.transactions[producer.ID] = t
	}
	t.epoch, t.groups[groupID] = producer.Epoch, struct{}{}
}

// InTransaction reports whether the producer has an open transaction in the partition.
func (s *Store) InTransaction(producer coordinator.Producer) bool {
	t := s.transactions[producer.ID]
	return t != nil && t.epoch == producer.Epoch
}

// CompleteTransaction writes a transaction marker, and commits or drops the
// transaction's pending offsets.
func (s *Store) CompleteTransaction(producer coordinator.Producer, marker record.Marker) (coordinator.Position, error) {
	position, err := s.shard.WriteMarker(producer, marker)
	if err == nil {
		s.endTransaction(producer.ID, marker.Commit, position)
	}
	return position, err
}

func (s *Store) endTransaction(producerID int64, commit bool, at coordinator.Position) {
	if t := s.transactions[producerID]; t != nil {
		for id := range t.groups {
			g := s.group(id)
			g.endTransaction(producerID, commit, at)
			s.removeIfEmpty(g)
		}
		delete(s.transactions, producerID)
	}
	for guard := range s.guards {
		guard.markerWritten = guard.markerWritten || guard.producerID == producerID
	}
}

// VerificationGuard detects a marker that is written while a transaction is being
// verified with its coordinator (KIP-890). The verification is then about a
// transaction that has ended, and a write would start a hanging transaction.
type VerificationGuard struct {
	producerID    int64
	markerWritten bool
}

// StartVerification returns a guard, which must be passed to EndVerification.
func (s *Store) StartVerification(producerID int64) *VerificationGuard {
	guard := &VerificationGuard{producerID: producerID}
	s.guards[guard] = struct{}{}
	return guard
}

// EndVerification releases a guard, and reports whether the verification still holds.
func (s *Store) EndVerification(guard *VerificationGuard) bool {
	delete(s.guards, guard)
	return !guard.markerWritten
}
