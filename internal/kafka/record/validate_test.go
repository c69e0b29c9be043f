package record

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record/codec"
)

func wantRejected(t *testing.T, name string, err error, code *kerr.Error, cause string) {
	t.Helper()
	if apierr.Code(err) != code.Code || !strings.Contains(err.Error(), cause) {
		t.Errorf("%s: got code %d (%v), want %s and %q", name, apierr.Code(err), err, code.Message, cause)
	}
}

func TestValidateRejectsABadBatch(t *testing.T) {
	good := build(BuilderOptions{}, threeRecords()...)
	flipped := bytes.Clone(good)
	flipped[len(flipped)-2] ^= 1
	impossibleLength := bytes.Clone(good)
	be.PutUint32(impossibleLength[lengthAt:], 13)
	wrapper := Batch(downConverted(t, 1, build(BuilderOptions{Codec: Gzip}, threeRecords()...)))
	wrap := func(magic int8, inner []byte) []byte {
		e := newLegacyEncoder(nil, magic, wrapper)
		e.out.Append(inner)
		e.count = 1
		return e.finish()
	}
	badInner := downConverted(t, 1, good)
	badInner[len(badInner)-1] ^= 1

	for name, c := range map[string]struct {
		data  []byte
		code  *kerr.Error
		cause string
	}{
		"nothing":               {nil, kerr.InvalidRecord, "no whole batch"},
		"half a batch":          {good[:70], kerr.InvalidRecord, "no whole batch"},
		"a flipped bit":         {flipped, kerr.CorruptMessage, "CRC"},
		"an impossible length":  {impossibleLength, kerr.CorruptMessage, "length 13"},
		"magic 3":               {with(good, magicAt, int8(3)), kerr.CorruptMessage, "magic 3"},
		"a base offset":         {with(good, offsetAt, int64(5)), kerr.InvalidRecord, "base offset 0"},
		"two batches":           {slices.Concat(good, good), kerr.InvalidRecord, "alone"},
		"two magics":            {slices.Concat(downConverted(t, 0, good), good), kerr.InvalidRecord, "follows one of magic 0"},
		"no records":            {build(BuilderOptions{}), kerr.InvalidRecord, "at least one"},
		"a wrong span":          {with(good, lastOffsetDeltaAt, int32(7)), kerr.InvalidRecord, "covers 8 offsets"},
		"a marker":              {AppendMarker(nil, 1, 0, Marker{}, 1), kerr.InvalidRecord, "control"},
		"no sequence":           {with(good, producerIDAt, int64(0)), kerr.InvalidRecord, "sequence"},
		"codec 5":               {with(good, attributesAt, int16(5)), kerr.UnknownServerError, "names codec 5"},
		"codec 7 in magic 1":    {with(wrapper, legacyAttributesAt, int8(7)), kerr.UnknownServerError, "names codec 7"},
		"a false codec":         {with(good, attributesAt, int16(LZ4)), kerr.UnknownServerError, "not an LZ4 frame"},
		"too many bytes":        {build(BuilderOptions{}, plain{Value: make([]byte, 1<<20)}), kerr.MessageTooLarge, "1048588"},
		"two wrappers":          {slices.Concat(wrapper, wrapper), kerr.InvalidRecord, "alone"},
		"zstd in magic 1":       {with(wrapper, legacyAttributesAt, int8(Zstd)), kerr.InvalidRecord, "needs magic 2"},
		"an empty wrapper":      {wrap(1, nil), kerr.InvalidRecord, "no messages"},
		"a nested wrapper":      {wrap(1, wrapper), kerr.InvalidRecord, "only plain"},
		"another magic inside":  {wrap(1, downConverted(t, 0, good)), kerr.InvalidRecord, "holds one of magic 0"},
		"a flipped bit inside":  {wrap(1, badInner), kerr.CorruptMessage, "CRC"},
		"a low wrapper offset":  {with(wrapper, offsetAt, int64(1)), kerr.InvalidRecord, "relative offset 2"},
		"a key beyond its size": {with(wrapper, legacyKeyAt(1), int32(math.MaxInt32)), kerr.CorruptMessage, "overruns"},
	} {
		_, err := Validate(c.data, defaultRules())
		wantRejected(t, name, err, c.code, c.cause)
	}
}

func TestValidateRejectsMalformedRecordsUnderEveryCodec(t *testing.T) {
	valid := rawRecord(0, 0, -1, -1, 0)
	for name, c := range map[string]struct {
		count   int32
		payload []byte
		cause   string
	}{
		"too few":           {2, valid, "holds 1"},
		"two billion":       {math.MaxInt32, valid, "holds 1"},
		"too many":          {1, slices.Concat(valid, valid), "more bytes follow"},
		"a billion headers": {1, rawRecord(0, 0, -1, -1, 1e9), "number of headers"},
		"negative headers":  {1, rawRecord(0, 0, -1, -1, -1), "number of headers"},
		"a null header key": {1, rawRecord(0, 0, -1, -1, 1, -1, -1), "null key"},
		"a long value":      {1, rawRecord(0, 0, -1, 1e9, 0), "overrun"},
		"slack":             {1, rawRecord(0, 0, -1, -1, 0, 0), "do not fill"},
		"a huge length":     {1, []byte{0xfe, 0xff, 0xff, 0xff, 0x0f, 0}, "claims 2147483647 bytes"},
		"an endless length": {1, bytes.Repeat([]byte{0x80}, 9), "no valid length"},
	} {
		for _, compression := range allCodecs {
			_, err := Validate(around(compression, c.count, c.payload), defaultRules())
			wantRejected(t, name+", "+compression.String(), err, kerr.InvalidRecord, c.cause)
		}
	}
}

func TestValidateNamesInvalidRecords(t *testing.T) {
	for _, compression := range allCodecs {
		// A bubble each, so that a pooled codec must survive its bubble.
		synctest.Test(t, func(t *testing.T) {
			now, key := time.Now().UnixMilli(), []byte("k")
			rules := defaultRules()
			rules.RequireKeys, rules.MaxTimestampBefore, rules.MaxTimestampAfter = true, time.Second, 0
			records := []plain{
				{Timestamp: now, Key: key}, {Timestamp: now}, {Timestamp: now - 1000, Key: key}, {Timestamp: NoTimestamp, Key: key},
				{Timestamp: now - 1001, Key: key}, {Timestamp: now + 1, Key: key},
			}
			for n, want := range map[int]struct {
				code    *kerr.Error
				indexes []int32
			}{4: {kerr.InvalidRecord, []int32{1}}, 6: {kerr.InvalidTimestamp, []int32{1, 4, 5}}} {
				for _, rules.Recompress = range []bool{false, true} {
					rules.Codec = Zstd
					_, err := Validate(build(BuilderOptions{Codec: compression}, records[:n]...), rules)
					wantRejected(t, compression.String(), err, want.code, "record 1 is rejected: a compacted topic")
					var indexes []int32
					faults, _ := errors.AsType[*InvalidRecords](err)
					for _, r := range faults.Records {
						indexes = append(indexes, r.Index)
					}
					if !slices.Equal(indexes, want.indexes) {
						t.Errorf("%s: blamed %v, want %v", compression, indexes, want.indexes)
					}
				}
			}
		})
	}
}

func TestTheListOfInvalidRecordsIsBounded(t *testing.T) {
	rules := defaultRules()
	rules.RequireKeys = true
	_, err := Validate(build(BuilderOptions{}, make([]plain, 5000)...), rules)
	if faults, _ := errors.AsType[*InvalidRecords](err); faults.Total != 5000 || len(faults.Records) != maxListedRecords {
		t.Errorf("listed %d of %d", len(faults.Records), faults.Total)
	}
}

func TestValidateCorrectsWhatClientsGetWrong(t *testing.T) {
	for _, compression := range allCodecs {
		good := build(BuilderOptions{Codec: compression}, threeRecords()...)
		good.SetLeaderEpoch(7)
		for name, sent := range map[string][]byte{
			"sarama's header": with(with(good, maxTimestampAt, int64(-1)), leaderEpochAt, int32(0)),
			"a partial tail":  slices.Concat(good, good[:30]),
		} {
			if a, err := Validate(sent, defaultRules()); err != nil || !bytes.Equal(a.AssignOffsets(0, 7), good) {
				t.Errorf("%s, %s: %v", name, compression, err)
			}
		}
	}
}

func TestNoOffsetIsStoredTwice(t *testing.T) {
	twice := bytes.Repeat(rawRecord(0, 0, -1, -1, 0), 2)
	a, err := Validate(around(None, 2, twice), defaultRules())
	if err != nil {
		t.Fatal(err)
	}
	if got := recordsOf(t, a.AssignOffsets(10, 0)); got[0].Offset != 10 || got[1].Offset != 11 {
		t.Errorf("records with one offset became %+v", got)
	}
	_, err = Validate(around(LZ4, 2, twice), defaultRules())
	wantRejected(t, "compressed", err, kerr.InvalidRecord, "record 1 has the offset delta 0")
}

func TestRecompressionKeepsRecordsAndProducer(t *testing.T) {
	want := threeRecords()
	want[1].Headers = []HeaderField{{"h", []byte("v")}, {"", nil}}
	for _, from := range allCodecs {
		for _, to := range allCodecs {
			options := BuilderOptions{Codec: from, ProducerEpoch: 2, BaseSequence: math.MaxInt32, Transactional: true}
			rules := defaultRules()
			rules.Recompress, rules.Codec = true, to
			a, err := Validate(build(options, want...), rules)
			if err != nil {
				t.Fatal(err)
			}
			options.Codec = to
			if b := a.Batch(); !bytes.Equal(b, build(options, want...)) || !cmp.Equal(want, recordsOf(t, b)) || b.LastSequence() != 1 {
				t.Errorf("%s to %s gave %+v", from, to, b.Header())
			}
			a.Release()
		}
	}
}

func TestTheSizeLimitAlsoBindsTheStoredBatch(t *testing.T) {
	rules := defaultRules()
	rules.MaxBatchBytes = 10_000
	sent := build(BuilderOptions{Codec: Zstd}, slices.Repeat([]plain{{Value: make([]byte, 1000)}}, 100)...)
	if _, err := Validate(sent, rules); err != nil {
		t.Fatal(err)
	}
	rules.Recompress = true
	_, err := Validate(sent, rules)
	wantRejected(t, "stored uncompressed", err, kerr.MessageTooLarge, "compression none")
}

func TestAMarkerIsNeverCompressed(t *testing.T) {
	rules := defaultRules()
	rules.FromCoordinator, rules.Recompress, rules.Codec = true, true, Gzip
	want := Marker{Commit: true, CoordinatorEpoch: 9}
	a, err := Validate(AppendMarker(nil, 0, 0, want, 1), rules)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := a.Batch().Marker(); got != want || err != nil || a.Batch().Codec() != None {
		t.Errorf("got %+v, %v in %s", got, err, a.Batch().Codec())
	}
}

func TestLogAppendTimeIsSetWithTheOffsets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rules := defaultRules()
		rules.LogAppendTime, rules.MaxTimestampBefore = true, 0
		v2 := build(BuilderOptions{Codec: LZ4}, threeRecords()...)
		for _, sent := range [][]byte{downConverted(t, 0, v2), downConverted(t, 1, v2), v2} {
			a, err := Validate(sent, rules)
			if err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Second)
			for _, r := range recordsOf(t, a.AssignOffsets(0, 0)) {
				if now := time.Now().UnixMilli(); r.Timestamp != now || a.AppendTime() != now {
					t.Errorf("timestamp %d and append time %d at %d", r.Timestamp, a.AppendTime(), now)
				}
			}
		}
		_, err := Validate(v2, rules)
		wantRejected(t, "the broker's flag", err, kerr.InvalidTimestamp, "only a broker")
	})
}

func TestCheckProduce(t *testing.T) {
	good, zstd := build(BuilderOptions{}, threeRecords()...), build(BuilderOptions{Codec: Zstd}, threeRecords()...)
	for _, c := range []struct {
		version int16
		data    []byte
		want    int16
	}{
		{2, downConverted(t, 0, good), 0},
		{2, good, 0},
		{3, slices.Concat(good, good[:20]), 0},
		{7, zstd, 0},
		{6, zstd, kerr.UnsupportedCompressionType.Code},
		{3, nil, kerr.InvalidRecord.Code},
		{3, downConverted(t, 1, good), kerr.InvalidRecord.Code},
		{9, slices.Concat(good, good), kerr.InvalidRecord.Code},
		{9, slices.Concat(good, make([]byte, 20)), kerr.CorruptMessage.Code},
	} {
		if err := CheckProduce(c.version, c.data); apierr.Code(err) != c.want {
			t.Errorf("v%d with %d bytes: got %v, want code %d", c.version, len(c.data), err, c.want)
		}
	}
}

func TestRecordsLargerThanABlockAreStreamed(t *testing.T) {
	var want []plain
	for i, size := range []int{70_000, 3, 1_200_000, 0, 65_536, 200} {
		want = append(want, plain{Offset: int64(i), Value: bytes.Repeat([]byte{byte(i)}, size)})
	}
	for _, compression := range allCodecs[1:] {
		a, err := Validate(build(BuilderOptions{Codec: compression}, want...), defaultRules())
		if err != nil {
			t.Fatal(err)
		}
		if !slices.EqualFunc(want, recordsOf(t, a.Batch()), func(a, b plain) bool { return bytes.Equal(a.Value, b.Value) }) {
			t.Errorf("%s changed the records", compression)
		}
	}
}

func TestAWindowBeyondZstdsOwnLimitIsTooLarge(t *testing.T) {
	frame := []byte{0x28, 0xb5, 0x2f, 0xfd, 0, 19 << 3, 9, 0, 0, 0} // 512 MiB for one byte
	_, err := Validate(with(around(None, 1, frame), attributesAt, int16(Zstd)), defaultRules())
	wantRejected(t, "zstd", err, kerr.MessageTooLarge, "window of 536870912 bytes")
	if !errors.Is(err, codec.ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}
