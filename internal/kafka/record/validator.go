package record

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record/codec"
)

// maxListedRecords bounds a response: a small batch can hold millions of invalid records.
const maxListedRecords = 1000

// InvalidRecords names the records for which a batch was rejected.
type InvalidRecords struct {
	Records []InvalidRecord // in order, and only the first thousand
	Total   int
}

// InvalidRecord says what is wrong with one record.
type InvalidRecord struct {
	Index   int32 // within the batch
	Message string
}

func (e *InvalidRecords) Error() string {
	first := fmt.Sprintf("record %d is rejected: %s", e.Records[0].Index, e.Records[0].Message)
	if e.Total == 1 {
		return first
	}
	return fmt.Sprintf("%s (and %d more)", first, e.Total-1)
}

// validator applies a topic's rules to each record of a new batch.
type validator struct {
	rules            Rules
	earliest, latest int64 // the timestamps allowed
	claimsAppendTime bool  // the producer set the LogAppendTime flag, which only a broker may

	count        int32
	maxTimestamp int64
	mustRewrite  bool // the records are acceptable, but not as they are stored
	invalid      *InvalidRecords
	badTimestamp bool
}

func newValidator(rules *Rules, first Batch) validator {
	v := validator{
		rules: *rules, earliest: math.MinInt64, latest: math.MaxInt64,
		claimsAppendTime: first.IsLogAppendTime(), maxTimestamp: NoTimestamp,
	}
	const unlimited = NoTimeLimit - time.Second
	if !rules.LogAppendTime && rules.MaxTimestampBefore < unlimited {
		v.earliest = time.Now().UnixMilli() - rules.MaxTimestampBefore.Milliseconds()
	}
	if !rules.LogAppendTime && rules.MaxTimestampAfter < unlimited {
		v.latest = time.Now().UnixMilli() + rules.MaxTimestampAfter.Milliseconds()
	}
	return v
}

// validateInPlace validates a magic 2 batch that is to be stored as it is.
func (v *validator) validateInPlace(b Batch, slot *codec.Slot) error {
	c := newCursor(b, b[HeaderSize:], slot)
	defer c.close()
	// Clearing the flag would expose timestamps that have not been validated.
	v.mustRewrite = v.claimsAppendTime
	for count := b.Count(); v.count < count; {
		if !v.claimsAppendTime {
			if c.data = v.checkFast(c.data, b.int64At(baseTimestampAt), count); v.count == count {
				break
			}
		}
		r, err := c.nextRecord(v.count)
		if err != nil {
			return err
		}
		if delta := r.Offset - b.BaseOffset(); delta != int64(v.count) {
			// Kafka rejects this if compressed, and otherwise stores it as it
			// is. We would rather not show consumers an offset twice.
			if b.Codec() != None {
				return invalid("record %d has the offset delta %d", v.count, delta)
			}
			v.mustRewrite = true
		}
		v.check(r)
	}
	if err := c.checkEnd(); err != nil {
		return err
	}
	return v.result()
}

// copyRecords validates the records of whole batches, and adds them to e at
// consecutive offsets until the outcome is certain to be a rejection.
func (v *validator) copyRecords(e *encoder, batches []byte, slot *codec.Slot) error {
	for len(batches) > 0 {
		b, rest, err := Next(batches)
		if err != nil {
			return err
		}
		batches, v.claimsAppendTime = rest, b.IsLogAppendTime()

		var innerErr error
		err = b.each(slot, func(r Record) bool {
			if b.isWrapper() {
				innerErr = checkInner(b, r.message)
			}
			r.Offset = int64(v.count)
			if v.check(r); v.invalid == nil && e.out.Len() <= v.rules.MaxBatchBytes {
				e.add(r)
			}
			return innerErr == nil
		})
		if err := cmp.Or(innerErr, err); err != nil {
			return err
		}
	}
	return v.result()
}

func checkInner(wrapper, inner Batch) error {
	if inner.Magic() != wrapper.Magic() {
		return invalid("a compressed message of magic %d holds one of magic %d", wrapper.Magic(), inner.Magic())
	}
	return inner.CheckCRC()
}

// check validates the next record.
func (v *validator) check(r Record) {
	keepsTimestamp := !v.rules.LogAppendTime && r.Timestamp != NoTimestamp
	switch {
	case v.rules.RequireKeys && r.Key == nil:
		v.reject(func() string { return "a compacted topic needs a key on every record" })
	case keepsTimestamp && r.Timestamp < v.earliest:
		v.rejectTimestamp(r.Timestamp, "before", v.earliest)
	case keepsTimestamp && r.Timestamp > v.latest:
		v.rejectTimestamp(r.Timestamp, "after", v.latest)
	case !keepsTimestamp && v.claimsAppendTime:
		v.badTimestamp = true
		v.reject(func() string { return "only a broker may set the timestamp type to LogAppendTime" })
	}
	v.maxTimestamp = max(v.maxTimestamp, r.Timestamp)
	v.count++
}

func (v *validator) rejectTimestamp(timestamp int64, side string, limit int64) {
	v.badTimestamp = true
	v.reject(func() string {
		return fmt.Sprintf("timestamp %d is out of range: message.timestamp.%s.max.ms allows none %s %d", timestamp, side, side, limit)
	})
}

func (v *validator) reject(message func() string) {
	if v.invalid == nil {
		v.invalid = new(InvalidRecords)
	}
	if v.invalid.Total++; v.invalid.Total <= maxListedRecords {
		v.invalid.Records = append(v.invalid.Records, InvalidRecord{Index: v.count, Message: message()})
	}
}

func (v *validator) result() error {
	switch {
	case v.invalid == nil:
		return nil
	case v.badTimestamp:
		return apierr.New(kerr.InvalidTimestamp, "%w", v.invalid)
	}
	return apierr.New(kerr.InvalidRecord, "%w", v.invalid)
}
