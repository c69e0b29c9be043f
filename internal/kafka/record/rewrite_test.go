package record

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kerr"
)

func retained(t *testing.T, b Batch, keep func(Record) bool, options RetainOptions) Batch {
	t.Helper()
	out, err := Retain([]byte("before"), b, keep, options)
	if err != nil || !bytes.HasPrefix(out, []byte("before")) {
		t.Fatalf("got %q, %v", out, err)
	}
	return out[len("before"):]
}

func keepAll(Record) bool  { return true }
func keepNone(Record) bool { return false }

func TestRetainRemovesRecordsAndNothingElse(t *testing.T) {
	data := slices.Concat(segments(t, kafkaLegacy, "*"), segments(t, kafkaCluster, "data", "[aist]*"), segments(t, kafkaCluster, "data", "co*"),
		build(BuilderOptions{}, make([]plain, 3000)...))
	for _, b := range split(t, data) {
		if got := retained(t, b, keepAll, RetainOptions{}); !bytes.Equal(got, b) {
			t.Errorf("an unchanged batch was rewritten: %+v", b.Header())
		}
		if got := retained(t, b, keepNone, RetainOptions{}); len(got) != 0 {
			t.Errorf("an emptied batch was kept: %+v", b.Header())
		}

		got := retained(t, b, func(r Record) bool { return r.Offset%3 == 1 }, RetainOptions{})
		want := slices.DeleteFunc(recordsOf(t, b), func(r plain) bool { return r.Offset%3 != 1 })
		if len(want) == 0 {
			continue
		}
		if diff := cmp.Diff(want, recordsOf(t, got)); diff != "" {
			t.Error(diff)
		}
		free := []string{"Size", "Count", "MaxTimestamp"}
		if b.isLegacy() {
			free = append(free, "BaseOffset", "LastOffset")
		}
		if diff := cmp.Diff(b.Header(), got.Header(), cmpopts.IgnoreFields(Header{}, free...)); diff != "" || b.IsLogAppendTime() != got.IsLogAppendTime() {
			t.Errorf("the header changed:\n%s", diff)
		}
	}
}

func TestAnEmptiedBatchKeepsItsProducerAndOffsets(t *testing.T) {
	b := build(BuilderOptions{Codec: Zstd, BaseOffset: 40, ProducerID: 7, BaseSequence: 5, Transactional: true}, threeRecords()...)
	want := b.Header()
	want.Size, want.Count, want.Codec = HeaderSize, 0, None
	got := retained(t, b, keepNone, RetainOptions{KeepEmpty: true, DeleteHorizon: 99})
	if _, has := got.DeleteHorizon(); got.Header() != want || got.LastSequence() != 7 || len(recordsOf(t, got)) != 0 || has {
		t.Errorf("got %+v, want %+v", got.Header(), want)
	}
	if _, err := retained(t, AppendMarker(nil, 7, 0, Marker{}, 1), keepNone, RetainOptions{KeepEmpty: true}).Marker(); !errors.Is(err, ErrNoMarker) {
		t.Errorf("an emptied control batch gave %v", err)
	}
}

func TestTheDeleteHorizonIsSetOnceAndMovesNoTimestamp(t *testing.T) {
	b := build(BuilderOptions{Codec: Snappy}, threeRecords()...)
	if _, has := retained(t, b, func(r Record) bool { return r.Value != nil }, RetainOptions{DeleteHorizon: 5e12}).DeleteHorizon(); has {
		t.Error("a batch without tombstones got a horizon")
	}
	for _, b := range []Batch{b, AppendMarker(nil, 1, 0, Marker{}, 1000)} {
		once := retained(t, b, keepAll, RetainOptions{DeleteHorizon: 5e12})
		twice := retained(t, once, func(r Record) bool { return r.Offset == b.LastOffset() }, RetainOptions{DeleteHorizon: 6e12})
		if horizon, _ := twice.DeleteHorizon(); horizon != 5e12 || twice.MaxTimestamp() != 1000 || !cmp.Equal(recordsOf(t, b), recordsOf(t, once)) {
			t.Errorf("horizon %d with %+v", horizon, recordsOf(t, once))
		}
	}
}

func TestDownConvertKeepsWhatTheOldFormatsCanSay(t *testing.T) {
	for _, dir := range []string{"shapes-0", "txn-0", "append-time-0", "compacted-0", "codec-gzip-0", "codec-snappy-0", "codec-lz4-0"} {
		data := segments(t, kafkaCluster, "data", dir)
		for magic := range int8(2) {
			var want []plain
			for _, b := range split(t, data) {
				for _, r := range recordsOf(t, b) {
					if r.Headers = nil; magic == 0 {
						r.Timestamp = NoTimestamp
					}
					if !b.IsControl() && r.Offset >= 2 {
						want = append(want, r)
					}
				}
			}
			old, err := DownConvert(nil, slices.Concat(data, data[:40]), magic, 2)
			if diff := cmp.Diff(want, recordsOf(t, old)); err != nil || diff != "" {
				t.Errorf("%s to magic %d: %v\n%s", dir, magic, err, diff)
			}
			if b := Batch(old); b.Magic() != magic || b.IsLogAppendTime() != (magic == 1 && dir == "append-time-0") {
				t.Errorf("%s to magic %d starts with %+v", dir, magic, b.Header())
			}
		}
	}
}

func TestDownConvertStopsAtWhatItCannotConvert(t *testing.T) {
	good, zstd := build(BuilderOptions{}, threeRecords()...), build(BuilderOptions{Codec: Zstd}, threeRecords()...)
	if got := downConverted(t, 1, slices.Concat(good, zstd, good)); len(recordsOf(t, got)) != 3 {
		t.Errorf("got %+v, want the records before the zstd batch", recordsOf(t, got))
	}
	_, err := DownConvert(nil, zstd, 1, 0)
	wantRejected(t, "zstd", err, kerr.UnsupportedCompressionType, "zstd")
	good[len(good)-2] ^= 1
	_, err = DownConvert(nil, good, 1, 0)
	wantRejected(t, "damage", err, kerr.CorruptMessage, "CRC")
}

func TestFirstAtOrAfter(t *testing.T) {
	b := build(BuilderOptions{Codec: Gzip, BaseOffset: 10}, threeRecords()...)
	for _, b := range []Batch{b, downConverted(t, 1, b)} {
		for _, c := range []struct{ ms, from, offset, timestamp int64 }{{0, 0, 10, 2000}, {2001, 0, 11, 3000}, {0, 12, 12, 1000}, {3001, 0, 0, 0}} {
			offset, timestamp, found, err := b.FirstAtOrAfter(c.ms, c.from)
			if offset != c.offset || timestamp != c.timestamp || found != (c.offset > 0) || err != nil {
				t.Errorf("magic %d, %+v: got %d, %d, %t, %v", b.Magic(), c, offset, timestamp, found, err)
			}
		}
	}
}
