package record

import "github.com/klamm-mq/klamm/internal/kafka/record/codec"

// RetainOptions says what the log cleaner wants of a magic 2 batch beyond its
// records. The older formats can do neither.
type RetainOptions struct {
	// KeepEmpty keeps the header of a batch that loses every record, to
	// preserve its producer's sequence number or its last offset.
	KeepEmpty bool
	// DeleteHorizon, unless 0, goes on a batch that has none yet and keeps a
	// tombstone or a marker. For a marker, pass it only once no data of its
	// transaction is left.
	DeleteHorizon int64
}

// Retain appends b to dst without the records that keep rejects. It asks once
// for each record, in order. The magic, the offsets, the timestamps, the
// producer and the codec stay, and a batch that needs no change is copied.
// The caller has checked the CRC: a rewritten batch gets a fresh one. With an
// error, dst is returned as it was.
func Retain(dst []byte, b Batch, keep func(Record) bool, options RetainOptions) ([]byte, error) {
	var small [32]uint64
	selected, err := selectRecords(b, keep, small[:0])
	if err != nil {
		return dst, err
	}
	horizon, hasHorizon := b.DeleteHorizon()
	setsHorizon := !hasHorizon && !b.isLegacy() && options.DeleteHorizon != 0 && (selected.keepsTombstone || b.IsControl())
	if setsHorizon {
		horizon, hasHorizon = options.DeleteHorizon, true
	}

	switch {
	case selected.kept == 0 && options.KeepEmpty && !b.isLegacy():
		return appendEmptied(dst, b), nil
	case selected.kept == 0:
		return dst, nil
	case selected.kept == selected.seen && !setsHorizon && !selected.mixesMagic:
		return append(dst, b...), nil
	case b.isLegacy():
		e := newLegacyEncoder(dst, b.Magic(), b)
		err = selected.forEachKept(b, e.add)
		return resultOr(dst, e.finish(), err)
	}
	e := newEncoder(dst, b.Header(), codec.Levels{})
	if hasHorizon {
		e.setDeleteHorizon(horizon)
	}
	if b.IsLogAppendTime() {
		e.setAppendTime(b.MaxTimestamp())
	}
	err = selected.forEachKept(b, e.add)
	return resultOr(dst, e.finish(), err)
}

// selection remembers which records to keep, since how to write the first depends
// on the last.
type selection struct {
	bits           []uint64
	seen, kept     int
	keepsTombstone bool
	mixesMagic     bool // Kafka 0.10's cleaner could write such a wrapper
}

func selectRecords(b Batch, keep func(Record) bool, bits []uint64) (selection, error) {
	var sel selection
	err := b.each(nil, func(r Record) bool {
		if sel.seen%64 == 0 {
			bits = append(bits, 0)
		}
		if keep(r) {
			bits[sel.seen/64] |= 1 << (sel.seen % 64)
			sel.kept++
			sel.keepsTombstone = sel.keepsTombstone || r.Value == nil
			sel.mixesMagic = sel.mixesMagic || r.message != nil && r.message.Magic() != b.Magic()
		}
		sel.seen++
		return true
	})
	sel.bits = bits
	return sel, err
}

func (sel *selection) forEachKept(b Batch, add func(Record)) error {
	index := 0
	return b.each(nil, func(r Record) bool {
		if sel.bits[index/64]&(1<<(index%64)) != 0 {
			add(r)
		}
		index++
		return true
	})
}

func appendEmptied(dst []byte, b Batch) []byte {
	dst = append(dst, b[:HeaderSize]...)
	empty := Batch(dst[len(dst)-HeaderSize:])
	empty[attributesAt+1] &= logAppendTimeFlag | transactionalFlag | controlFlag
	noTimestamp := int64(NoTimestamp)
	be.PutUint64(empty[baseTimestampAt:], uint64(noTimestamp))
	be.PutUint32(empty[countAt:], 0)
	empty.setLengthAndCRC()
	return dst
}

func resultOr(before, after []byte, err error) ([]byte, error) {
	if err != nil {
		return before, err
	}
	return after, nil
}
