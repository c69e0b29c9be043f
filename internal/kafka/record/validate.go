package record

import (
	"errors"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record/codec"
)

// NoTimeLimit turns off one of the limits on timestamps. So does anything
// within a second of it, which a saturated setting may be.
const NoTimeLimit = time.Duration(math.MaxInt64)

// Rules is what a topic demands of a new batch. Zero limits are real limits.
type Rules struct {
	// MaxBatchBytes is max.message.bytes.
	MaxBatchBytes int
	// FromCoordinator allows what only the broker may write: markers, and a
	// producer id without a sequence number.
	FromCoordinator bool
	// RequireKeys is set for a compacted topic.
	RequireKeys bool
	// LogAppendTime replaces the producer's timestamps with the broker's.
	LogAppendTime bool
	// MaxTimestampBefore and MaxTimestampAfter say how far from now the
	// producer's timestamps may lie, if they are kept.
	MaxTimestampBefore, MaxTimestampAfter time.Duration
	// Recompress stores batches with Codec. It is false for
	// compression.type=producer.
	Recompress bool
	Codec      Codec
	Levels     Levels
}

// CheckProduce returns an error unless a Produce request of this version may
// carry data for one partition. Validate does not repeat these checks.
func CheckProduce(version int16, data []byte) error {
	const firstWithMagic2, firstWithZstd = 3, 7
	if version < firstWithMagic2 {
		return nil // old clients send whichever magic they like
	}
	b, rest, err := Next(data)
	switch {
	case errors.Is(err, ErrTruncated):
		return errNoBatch(data)
	case err != nil:
		return err
	case b.Magic() != 2:
		return invalid("Produce v%d carries only magic 2, and the batch has magic %d", version, b.Magic())
	case b.Codec() == Zstd && version < firstWithZstd:
		return apierr.New(kerr.UnsupportedCompressionType, "zstd needs Produce v%d, and the request is v%d", firstWithZstd, version)
	}
	switch _, _, err := Next(rest); {
	case err == nil:
		return invalid("Produce v%d carries one batch for each partition, and there are more", version)
	case !errors.Is(err, ErrTruncated):
		return err
	}
	return nil
}

func errNoBatch(data []byte) error {
	return invalid("the %d bytes for the partition hold no whole batch", len(data))
}

// Validated is a batch that may be appended, and lacks only its offsets.
type Validated struct {
	batch  Batch
	buffer *[]byte // that batch lies in, if it was rewritten
}

// Validate checks what a producer sent for one partition, and turns it into
// exactly one magic 2 batch. That is data itself, corrected in place, unless
// the magic, the codec or the records' offsets have to change. As in Kafka, a
// partial batch at the end is ignored.
//
// The errors are Kafka's: CORRUPT_MESSAGE for the framing or a CRC,
// MESSAGE_TOO_LARGE, INVALID_RECORD, INVALID_TIMESTAMP, and
// UNKNOWN_SERVER_ERROR for what cannot be decompressed. Those caused by
// single records wrap an *InvalidRecords.
func Validate(data []byte, rules Rules) (Validated, error) {
	validated, err := validate(data, &rules)
	if errors.Is(err, errUndecodable) {
		// A client would retry CORRUPT_MESSAGE, and the CRC shows that the batch was sent like this.
		err = apierr.New(kerr.UnknownServerError, "%s", err.Error())
	}
	return validated, err
}

func validate(data []byte, rules *Rules) (Validated, error) {
	first, whole, err := checkBatches(data, rules)
	if err != nil {
		return Validated{}, err
	}
	target := first.Codec()
	if rules.Recompress && !first.IsControl() {
		target = rules.Codec
	}
	var validated Validated
	err = inSlot(first.Codec() != None || target != None, func(slot *codec.Slot) (err error) {
		validated, err = validateRecords(first, whole, target, rules, slot)
		return err
	})
	return validated, err
}

// validateRecords changes nothing unless it succeeds.
func validateRecords(first Batch, whole []byte, target Codec, rules *Rules, slot *codec.Slot) (Validated, error) {
	if !first.isLegacy() {
		if err := checkHeader(first, rules); err != nil {
			return Validated{}, err
		}
		if target == first.Codec() {
			v := newValidator(rules, first)
			if err := v.validateInPlace(first, slot); err != nil {
				return Validated{}, err
			}
			if !v.mustRewrite {
				first.setTimestamps(rules.LogAppendTime, v.maxTimestamp)
				return Validated{batch: first}, nil
			}
		}
	}
	return rewrite(first, whole, target, rules, slot)
}

// checkBatches checks all that needs no look at a record. It returns the first
// batch, and data without its partial tail.
func checkBatches(data []byte, rules *Rules) (first Batch, whole []byte, err error) {
	var mismatch error // reported only if every batch is valid by itself
	rest := data
	for len(rest) > 0 {
		var b Batch
		if b, rest, err = Next(rest); errors.Is(err, ErrTruncated) {
			break
		}
		if err == nil {
			err = checkBatch(b, rules)
		}
		switch {
		case err != nil:
			return nil, nil, err
		case first == nil:
			first = b
		case mismatch != nil:
		case b.Magic() != first.Magic():
			mismatch = invalid("a batch of magic %d follows one of magic %d", b.Magic(), first.Magic())
		case !b.isLegacy() || b.Codec() != None || first.Codec() != None:
			mismatch = invalid("a batch of magic 2, or a compressed message, must be sent alone")
		}
	}
	if first == nil {
		return nil, nil, errNoBatch(data)
	}
	return first, data[:len(data)-len(rest)], mismatch
}

func checkBatch(b Batch, rules *Rules) error {
	if !b.isLegacy() && !rules.FromCoordinator && b.BaseOffset() != 0 {
		return invalid("a producer's batch must have base offset 0, not %d", b.BaseOffset())
	}
	if len(b) > rules.MaxBatchBytes {
		return apierr.New(kerr.MessageTooLarge, "the batch has %d bytes, and max.message.bytes is %d", len(b), rules.MaxBatchBytes)
	}
	if err := b.CheckCRC(); err != nil {
		return err
	}
	if b.Codec() > Zstd {
		return corrupt("%w: it names codec %d, and the last is %d", errUndecodable, b.Codec(), Zstd)
	}
	return nil
}

func checkHeader(b Batch, rules *Rules) error {
	count, span := b.Count(), int64(b.int32At(lastOffsetDeltaAt))+1
	switch {
	case count <= 0:
		return invalid("the batch claims %d records, and needs at least one", count)
	case int64(count) != span:
		return invalid("the batch claims %d records, but covers %d offsets", count, span)
	case rules.FromCoordinator:
	case b.IsControl():
		return invalid("only a broker may write a control batch")
	case b.ProducerID() > NoProducerID && b.BaseSequence() < 0:
		return invalid("the batch of producer %d has the negative sequence number %d", b.ProducerID(), b.BaseSequence())
	}
	return nil
}

// setTimestamps gives a magic 2 batch the present time, or else the largest of
// its producer's. Most batches are right already, and keep their CRC.
func (b Batch) setTimestamps(logAppendTime bool, maxTimestamp int64) {
	attributes := b.attributes() &^ logAppendTimeFlag
	if logAppendTime {
		attributes, maxTimestamp = attributes|logAppendTimeFlag, time.Now().UnixMilli()
	}
	if attributes != b.attributes() || maxTimestamp != b.MaxTimestamp() {
		b[attributesAt+1] = attributes
		be.PutUint64(b[maxTimestampAt:], uint64(maxTimestamp))
		b.setLengthAndCRC()
	}
}

// maxPooledBytes keeps one huge batch from pinning its buffer.
const maxPooledBytes = 4 << 20

var rewriteBuffers = sync.Pool{New: func() any { return new([]byte) }}

// rewrite validates the records of batches while it gathers them into a new one.
func rewrite(first Batch, batches []byte, target Codec, rules *Rules, slot *codec.Slot) (Validated, error) {
	h := first.Header()
	h.BaseOffset, h.LastOffset, h.Codec = 0, 0, target
	validated := Validated{buffer: rewriteBuffers.Get().(*[]byte)}
	e := newEncoder((*validated.buffer)[:0], h, rules.Levels)
	v := newValidator(rules, first)
	err := v.copyRecords(&e, batches, slot)
	if rules.LogAppendTime {
		e.setAppendTime(time.Now().UnixMilli())
	}
	*validated.buffer = e.finish()
	validated.batch = *validated.buffer

	if err == nil && len(validated.batch) > rules.MaxBatchBytes {
		err = apierr.New(kerr.MessageTooLarge, "stored as magic 2 with compression %s, the batch has over %d bytes, which is max.message.bytes",
			target, rules.MaxBatchBytes)
	}
	if err != nil {
		validated.Release()
		return Validated{}, err
	}
	return validated, nil
}

// Batch returns the batch, whose offsets and leader epoch mean nothing before
// AssignOffsets.
func (v Validated) Batch() Batch { return v.batch }

// AssignOffsets sets the base offset and the leader epoch, and returns the bytes to write.
// Under LogAppendTime it also brings the timestamp up to date, so that times
// rise with offsets: read MaxTimestamp and AppendTime afterwards.
func (v Validated) AssignOffsets(baseOffset int64, leaderEpoch int32) []byte {
	v.batch.SetBaseOffset(baseOffset)
	v.batch.SetLeaderEpoch(leaderEpoch)
	if v.batch.IsLogAppendTime() {
		v.batch.setTimestamps(true, 0)
	}
	return v.batch
}

// AppendTime returns the timestamp that the broker set, or NoTimestamp.
func (v Validated) AppendTime() int64 {
	if !v.batch.IsLogAppendTime() {
		return NoTimestamp
	}
	return v.batch.MaxTimestamp()
}

// Release ends the use of the batch. Call it at most once.
func (v Validated) Release() {
	if v.buffer != nil && cap(*v.buffer) <= maxPooledBytes {
		rewriteBuffers.Put(v.buffer)
	}
}
