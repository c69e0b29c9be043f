package record

import (
	"encoding/binary"
	"errors"
	"iter"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record/codec"
)

// Record is one record of a batch. Its bytes alias the batch or a pooled
// buffer, and are valid only during the step of the iteration that gave it.
//
// In magic 2 it is stored as follows, where every number is a zigzag varint
// and a length of -1 means null:
//
//	length, attributes (an unused byte), timestamp delta, offset delta,
//	key length, key, value length, value,
//	header count, and for each: key length, key, value length, value
type Record struct {
	Offset    int64
	Timestamp int64  // NoTimestamp in magic 0
	Key       []byte // nil if null
	Value     []byte // nil for a tombstone

	headers []byte // as stored, from the count on; nil before magic 2
	message Batch  // nil in magic 2
}

// Headers yields the key and value of each of the record's headers.
func (r Record) Headers() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		f := fields{rest: r.headers}
		for range f.varint() {
			if !yield(f.bytes(), f.bytes()) {
				return
			}
		}
	}
}

// Message returns the message that holds a record of magic 0 or 1, which has a
// CRC of its own, or nil in magic 2.
func (r Record) Message() Batch { return r.message }

// Records yields the batch's records, or ends with INVALID_RECORD or
// CORRUPT_MESSAGE. It does not check CRCs. It decompresses one record at a
// time, and ends with MESSAGE_TOO_LARGE at one beyond codec.MaxRecordBytes. It
// holds no lock, so the caller may take its time.
func (b Batch) Records() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if err := b.each(nil, func(r Record) bool { return yield(r, nil) }); err != nil {
			yield(Record{}, err)
		}
	}
}

// FirstAtOrAfter finds the first record whose offset is at least fromOffset
// and whose timestamp is at least ms. Unlike Records it shares the bound on
// decompression, so any number of clients may cause it at once.
func (b Batch) FirstAtOrAfter(ms, fromOffset int64) (offset, timestamp int64, found bool, err error) {
	err = inSlot(b.Codec() != None, func(slot *codec.Slot) error {
		return b.each(slot, func(r Record) bool {
			if r.Offset >= fromOffset && r.Timestamp >= ms {
				offset, timestamp, found = r.Offset, r.Timestamp, true
			}
			return !found
		})
	})
	return offset, timestamp, found, err
}

// each visits the records until visit returns false.
func (b Batch) each(slot *codec.Slot, visit func(Record) bool) error {
	if b.isLegacy() {
		return b.eachLegacy(slot, visit)
	}
	count := b.Count()
	if count < 0 {
		return invalid("the batch claims %d records", count)
	}
	if count == 0 {
		return nil
	}
	c := newCursor(b, b[HeaderSize:], slot)
	defer c.close()
	for index := range count {
		r, err := c.nextRecord(index)
		if err != nil || !visit(r) {
			return err
		}
	}
	return c.checkEnd()
}

// cursor walks the bytes of a batch's records, decompressing as it goes.
type cursor struct {
	batch  Batch
	data   []byte        // decompressed and unread
	source *codec.Reader // nil if data is all there is
}

func newCursor(b Batch, payload []byte, slot *codec.Slot) cursor {
	if b.Codec() == None {
		return cursor{batch: b, data: payload}
	}
	return cursor{batch: b, source: codec.NewReader(payload, b.codecOptions(), slot)}
}

func (b Batch) codecOptions() codec.Options {
	return codec.Options{Codec: b.Codec(), Magic0: b.Magic() == 0}
}

func (c *cursor) close() {
	if c.source != nil {
		c.source.Close()
	}
}

// fill makes data hold n bytes, or all that are left.
func (c *cursor) fill(n int) error {
	if c.source == nil || len(c.data) >= n {
		return nil
	}
	var err error
	if c.data, err = c.source.More(c.data, n); err == nil {
		return nil
	}
	if errors.Is(err, codec.ErrTooLarge) {
		return apierr.New(kerr.MessageTooLarge, "the %s batch is %w", c.batch.Codec(), err)
	}
	return corrupt("%w as %s: %v", errUndecodable, c.batch.Codec(), err)
}

var errUndecodable = errors.New("the batch cannot be decompressed")

func (c *cursor) nextRecord(index int32) (Record, error) {
	if err := c.fill(binary.MaxVarintLen32); err != nil {
		return Record{}, err
	}
	if len(c.data) == 0 {
		return Record{}, invalid("the batch claims %d records, but holds %d", c.batch.Count(), index)
	}
	f := fields{rest: c.data}
	length := int(f.varint())
	if f.overrun || length < 0 {
		return Record{}, invalid("record %d has no valid length", index)
	}
	c.data = f.rest
	if err := c.fill(length); err != nil {
		return Record{}, err
	}
	if length > len(c.data) {
		return Record{}, invalid("record %d claims %d bytes, but only %d are left", index, length, len(c.data))
	}
	r, problem := parseRecord(c.batch, c.data[:length])
	if problem != "" {
		return Record{}, invalid("record %d is malformed: %s", index, problem)
	}
	c.data = c.data[length:]
	return r, nil
}

func (c *cursor) checkEnd() error {
	if err := c.fill(1); err != nil {
		return err
	}
	if len(c.data) > 0 {
		return invalid("the batch claims %d records, but more bytes follow them", c.batch.Count())
	}
	return nil
}

// parseRecord reads what follows a record's length, or says what is wrong.
func parseRecord(b Batch, body []byte) (r Record, problem string) {
	if len(body) == 0 {
		return r, "it is empty"
	}
	f := fields{rest: body[1:]}
	r.Timestamp = b.int64At(baseTimestampAt) + f.varlong()
	if b.IsLogAppendTime() {
		r.Timestamp = b.int64At(maxTimestampAt)
	}
	r.Offset = b.int64At(offsetAt) + int64(f.varint())
	r.Key, r.Value = f.bytes(), f.bytes()
	r.headers = f.rest

	count := f.varint()
	if count < 0 || int(count) > len(f.rest) {
		return r, "it cannot hold the number of headers that it claims"
	}
	for range count {
		if key, _ := f.bytes(), f.bytes(); key == nil && !f.overrun {
			return r, "a header has a null key"
		}
	}
	switch {
	case f.overrun:
		return r, "its fields overrun its length"
	case len(f.rest) > 0:
		return r, "its fields do not fill its length"
	}
	return r, ""
}

// fields reads varints and the bytes that they measure. Once it has overrun
// its data, it returns zeros.
type fields struct {
	rest    []byte
	overrun bool
}

// uvarint drops the bits that overflow, as Java does.
func (f *fields) uvarint(maxBytes int) uint64 {
	var value uint64
	for i, b := range f.rest[:min(maxBytes, len(f.rest))] {
		value |= uint64(b&0x7f) << (7 * i & 63)
		if b < 0x80 {
			f.rest = f.rest[i+1:]
			return value
		}
	}
	*f = fields{overrun: true}
	return 0
}

func (f *fields) varint() int32 {
	zigzag := uint32(f.uvarint(binary.MaxVarintLen32))
	return int32(zigzag>>1) ^ -int32(zigzag&1)
}

func (f *fields) varlong() int64 {
	zigzag := f.uvarint(binary.MaxVarintLen64)
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

func (f *fields) bytes() []byte { return f.take(f.varint()) }

// take returns nil for any negative length.
func (f *fields) take(length int32) []byte {
	if length < 0 {
		return nil
	}
	if int(length) > len(f.rest) {
		*f = fields{overrun: true}
		return nil
	}
	taken := f.rest[:length:length]
	f.rest = f.rest[length:]
	return taken
}

// inSlot runs work under the bounds on what clients may have decompressed, or
// with a nil slot if no codec is needed. It may run work a second time.
func inSlot(needed bool, work func(*codec.Slot) error) error {
	if !needed {
		return work(nil)
	}
	err := codec.Run(work)
	if errors.Is(err, codec.ErrBusy) {
		return apierr.New(kerr.RequestTimedOut, "%w", err)
	}
	return err
}
