package record

import (
	"bytes"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func seeds(f *testing.F) []Batch {
	return split(f, slices.Concat(segments(f, kafkaLegacy, "*"), segments(f, kafkaCluster, "data", "[cs][oh][da]*"), AppendMarker(nil, 1, 0, Marker{}, 1)))
}

// FuzzBatch repairs the length and the CRC, so that mutations reach the records.
func FuzzBatch(f *testing.F) {
	for _, b := range seeds(f) {
		if len(b) < 1000 {
			b.SetBaseOffset(0)
			f.Add([]byte(b), uint8(0))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, target uint8) {
		h, headerErr := ParseHeader(data)
		if b, _, err := Next(data); err == nil && (headerErr != nil || h != b.Header()) {
			t.Fatalf("ParseHeader gave %+v, %v, and Next %+v", h, headerErr, b.Header())
		}
		if headerErr != nil {
			return
		}
		b := Batch(bytes.Clone(data))
		b.setLengthAndCRC()
		_, _, _ = b.BaseOffset(), b.Count(), b.LastSequence()
		_, _ = b.Marker()
		if kept, err := Retain(nil, b, func(r Record) bool { return r.Offset%2 == 0 }, RetainOptions{KeepEmpty: true, DeleteHorizon: 1}); err == nil {
			split(t, kept)
		}
		if old, err := DownConvert(nil, b, int8(target%2), 0); err == nil {
			split(t, old)
		}

		rules := defaultRules()
		rules.Recompress, rules.Codec = target%6 > 0, Codec(target%6-1)
		a, err := Validate(bytes.Clone(b), rules)
		if err != nil {
			return
		}
		defer a.Release()
		want, maxTimestamp := recordsOf(t, b), int64(NoTimestamp)
		for i := range want {
			want[i].Offset, maxTimestamp = 100+int64(i), max(maxTimestamp, want[i].Timestamp)
		}
		stored := Batch(a.AssignOffsets(100, 1))
		if diff := cmp.Diff(want, recordsOf(t, stored)); diff != "" || stored.MaxTimestamp() != maxTimestamp || stored.LastOffset() != want[len(want)-1].Offset {
			t.Fatalf("validated as %+v\n%s", stored.Header(), diff)
		}
	})
}

// FuzzCheckFast checks that the careful path agrees on all that checkFast accepts.
func FuzzCheckFast(f *testing.F) {
	for _, b := range seeds(f) {
		if b.Magic() == 2 && b.Codec() == None {
			f.Add([]byte(b[HeaderSize:]), false)
		}
	}
	f.Fuzz(func(t *testing.T, payload []byte, requireKeys bool) {
		b := with(around(None, 1000, payload), baseTimestampAt, int64(500))
		fast := validator{rules: Rules{RequireKeys: requireKeys}, earliest: -5000, latest: 50_000, maxTimestamp: NoTimestamp}
		careful := fast
		rest := fast.checkFast(payload, 500, 1000)

		c := newCursor(b, payload, nil)
		for careful.count < fast.count {
			r, err := c.nextRecord(careful.count)
			if err != nil || r.Offset != int64(careful.count) {
				t.Fatalf("checkFast passed over record %d: offset %d, %v", careful.count, r.Offset, err)
			}
			careful.check(r)
		}
		if careful != fast || len(rest) != len(c.data) {
			t.Fatalf("checkFast gave %+v and left %d bytes, want %+v and %d", fast, len(rest), careful, len(c.data))
		}
	})
}
