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

// maxListedRecords bounds a response: a small batch can hold millions of faults.
const maxListedRecords = 1000

// InvalidRecords names the records for which a batch was refused.
type InvalidRecords struct {
	Records []InvalidRecord // in order, and only the first thousand
	Total   int
}

// InvalidRecord is one record's fault.
type InvalidRecord struct {
	Index   int32 // within the batch
	Message string
}

func (e *InvalidRecords) Error() string {
	first := fmt.Sprintf("record %d is refused: %s", e.Records[0].Index, e.Records[0].Message)
	if e.Total == 1 {
		return first
	}
	return fmt.Sprintf("%s (and %d more)", first, e.Total-1)
}

// validator applies a topic's rules to each record of a new batch.
type validator struct {
	rules            Rules
	earliest, latest int64 // the timestamps allowed
	claimsAppendTime bool  // the producer set a flag that is the broker's

	count        int32
	maxTimestamp int64
	mustRewrite  bool // the records are acceptable, but not as they are stored
	invalid      *InvalidRecords
	badTimestamp bool
}

func newValidator(rules *Rules, first Batch) validator {
	j := validator{
		rules: *rules, earliest: math.MinInt64, latest: math.MaxInt64,
		claimsAppendTime: first.IsLogAppendTime(), maxTimestamp: NoTimestamp,
	}
	const unlimited = NoTimeLimit - time.Second
	if !rules.LogAppendTime && rules.MaxTimestampBefore < unlimited {
		j.earliest = time.Now().UnixMilli() - rules.MaxTimestampBefore.Milliseconds()
	}
	if !rules.LogAppendTime && rules.MaxTimestampAfter < unlimited {
		j.latest = time.Now().UnixMilli() + rules.MaxTimestampAfter.Milliseconds()
	}
	return j
}

// validateInPlace judges a magic 2 batch that is to be stored as it is.
func (j *validator) validateInPlace(b Batch, slot *codec.Slot) error {
	c := newCursor(b, b[HeaderSize:], slot)
	defer c.close()
	// Clearing the flag would bare timestamps that nobody has judged.
	j.mustRewrite = j.claimsAppendTime
	for count := b.Count(); j.count < count; {
		if !j.claimsAppendTime {
			if c.data = j.checkFast(c.data, b.int64At(baseTimestampAt), count); j.count == count {
				break
			}
		}
		r, err := c.nextRecord(j.count)
		if err != nil {
			return err
		}
		if delta := r.Offset - b.BaseOffset(); delta != int64(j.count) {
			// Kafka refuses this if compressed, and otherwise stores it as it
			// is. We would rather not show consumers an offset twice.
			if b.Codec() != None {
				return invalid("record %d has the offset delta %d", j.count, delta)
			}
			j.mustRewrite = true
		}
		j.check(r)
	}
	if err := c.checkEnd(); err != nil {
		return err
	}
	return j.result()
}

// copyRecords judges the records of whole batches, and adds them to e at
// consecutive offsets until the outcome is certain to be a refusal.
func (j *validator) copyRecords(e *encoder, batches []byte, slot *codec.Slot) error {
	for len(batches) > 0 {
		b, rest, err := Next(batches)
		if err != nil {
			return err
		}
		batches, j.claimsAppendTime = rest, b.IsLogAppendTime()

		var innerErr error
		err = b.each(slot, func(r Record) bool {
			if b.isWrapper() {
				innerErr = checkInner(b, r.message)
			}
			r.Offset = int64(j.count)
			if j.check(r); j.invalid == nil && e.out.Len() <= j.rules.MaxBatchBytes {
				e.add(r)
			}
			return innerErr == nil
		})
		if err := cmp.Or(innerErr, err); err != nil {
			return err
		}
	}
	return j.result()
}

func checkInner(wrapper, inner Batch) error {
	if inner.Magic() != wrapper.Magic() {
		return invalid("a compressed message of magic %d holds one of magic %d", wrapper.Magic(), inner.Magic())
	}
	return inner.CheckCRC()
}

// check judges the next record.
func (j *validator) check(r Record) {
	keepsTimestamp := !j.rules.LogAppendTime && r.Timestamp != NoTimestamp
	switch {
	case j.rules.RequireKeys && r.Key == nil:
		j.reject(func() string { return "a compacted topic needs a key on every record" })
	case keepsTimestamp && r.Timestamp < j.earliest:
		j.rejectTimestamp(r.Timestamp, "before", j.earliest)
	case keepsTimestamp && r.Timestamp > j.latest:
		j.rejectTimestamp(r.Timestamp, "after", j.latest)
	case !keepsTimestamp && j.claimsAppendTime:
		j.badTimestamp = true
		j.reject(func() string { return "only a broker may set the timestamp type to LogAppendTime" })
	}
	j.maxTimestamp = max(j.maxTimestamp, r.Timestamp)
	j.count++
}

func (j *validator) rejectTimestamp(timestamp int64, side string, limit int64) {
	j.badTimestamp = true
	j.reject(func() string {
		return fmt.Sprintf("timestamp %d is out of range: message.timestamp.%s.max.ms allows none %s %d", timestamp, side, side, limit)
	})
}

func (j *validator) reject(message func() string) {
	if j.invalid == nil {
		j.invalid = new(InvalidRecords)
	}
	if j.invalid.Total++; j.invalid.Total <= maxListedRecords {
		j.invalid.Records = append(j.invalid.Records, InvalidRecord{Index: j.count, Message: message()})
	}
}

func (j *validator) result() error {
	switch {
	case j.invalid == nil:
		return nil
	case j.badTimestamp:
		return apierr.New(kerr.InvalidTimestamp, "%w", j.invalid)
	}
	return apierr.New(kerr.InvalidRecord, "%w", j.invalid)
}
