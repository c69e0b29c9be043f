package record

import "errors"

// Marker is a transaction marker, which commits or aborts. It is the one record
// of a control batch: its key is an int16 version and an int16 type, and its value
// an int16 version and the coordinator's epoch.
type Marker struct {
	Commit           bool
	CoordinatorEpoch int32
}

// The types of control record that end a transaction.
const (
	abortType  = 0
	commitType = 1
)

// ErrNoMarker means that a valid batch ends no transaction: it holds data, or
// another type of control record, or compaction has removed its marker.
var ErrNoMarker = errors.New("the batch holds no transaction marker")

// AppendMarker appends a control batch at offset 0, with no leader epoch.
func AppendMarker(dst []byte, producerID int64, producerEpoch int16, m Marker, timestamp int64) []byte {
	var key [4]byte
	var value [6]byte
	if m.Commit {
		be.PutUint16(key[2:], commitType)
	}
	be.PutUint32(value[2:], uint32(m.CoordinatorEpoch))

	e := newEncoder(dst, Header{
		LeaderEpoch: NoLeaderEpoch, ProducerID: producerID, ProducerEpoch: producerEpoch, BaseSequence: NoSequence,
		IsTransactional: true, IsControl: true,
	}, Levels{})
	e.add(Record{Timestamp: timestamp, Key: key[:], Value: value[:]})
	return e.finish()
}

// Marker returns the marker of a control batch, or ErrNoMarker.
func (b Batch) Marker() (Marker, error) {
	if !b.IsControl() {
		return Marker{}, ErrNoMarker
	}
	m, markerErr := Marker{}, ErrNoMarker
	if err := b.each(nil, func(r Record) bool {
		m, markerErr = r.Marker()
		return false
	}); err != nil {
		return Marker{}, err
	}
	return m, markerErr
}

// ControlType returns the type of a record of a control batch.
func (r Record) ControlType() (int16, error) {
	if len(r.Key) < 4 || int16(be.Uint16(r.Key)) < 0 {
		return 0, invalid("the key %.8x of a control record is not a version and a type", r.Key)
	}
	return int16(be.Uint16(r.Key[2:])), nil
}

// Marker reads a record of a control batch, or returns ErrNoMarker. A later
// version may only add fields.
func (r Record) Marker() (Marker, error) {
	controlType, err := r.ControlType()
	switch {
	case err != nil:
		return Marker{}, err
	case controlType != abortType && controlType != commitType:
		return Marker{}, ErrNoMarker
	case len(r.Value) < 6 || int16(be.Uint16(r.Value)) < 0:
		return Marker{}, invalid("the value %.8x of a transaction marker is not a version and an epoch", r.Value)
	}
	return Marker{Commit: controlType == commitType, CoordinatorEpoch: int32(be.Uint32(r.Value[2:]))}, nil
}
