package record

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record/codec"
)

// DownConvert appends batches to dst in magic 0 or 1, for a consumer that reads
// nothing newer. Batches that are old enough are copied. The others lose their
// markers and headers, and their records before fromOffset: a consumer that is
// sent only those takes the next message for too large.
//
// A partial batch at the end is dropped. The result can be larger than batches,
// or empty. At a batch that cannot be converted the result ends, and only if it
// is empty is there an error: UNSUPPORTED_COMPRESSION_TYPE for zstd.
func DownConvert(dst, batches []byte, toMagic int8, fromOffset int64) ([]byte, error) {
	if toMagic != 0 && toMagic != 1 {
		return dst, apierr.New(kerr.UnsupportedForMessageFormat, "batches can be converted to magic 0 or 1, not %d", toMagic)
	}
	start := len(dst)
	for {
		b, rest, err := Next(batches)
		if err == nil {
			dst, err = downConvert(dst, b, toMagic, fromOffset)
		}
		switch {
		case err == nil:
			batches = rest
		case errors.Is(err, ErrTruncated) || len(dst) > start:
			return dst, nil
		default:
			return dst, err
		}
	}
}

func downConvert(dst []byte, b Batch, toMagic int8, fromOffset int64) ([]byte, error) {
	switch {
	case b.IsControl():
		return dst, nil
	case b.Codec() >= Zstd:
		return dst, apierr.New(kerr.UnsupportedCompressionType, "the batch that ends at offset %d is compressed with %s, which magic %d lacks",
			b.LastOffset(), b.Codec(), toMagic)
	case b.Magic() <= toMagic:
		return append(dst, b...), nil
	}
	// New CRCs would hide damage from the consumer.
	if err := b.CheckCRC(); err != nil {
		return dst, err
	}
	out := dst
	err := inSlot(b.Codec() != None, func(slot *codec.Slot) (err error) {
		e := newLegacyEncoder(dst, toMagic, b)
		err = b.each(slot, func(r Record) bool {
			if r.Offset >= fromOffset {
				e.add(r)
			}
			return true
		})
		out, err = resultOr(dst, e.finish(), err)
		return err
	})
	return out, err
}
