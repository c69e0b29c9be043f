package record

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestKafkasSegmentsHoldWhatItsConsumerRead(t *testing.T) {
	var expected struct {
		Partitions []struct {
			Topic     string
			Partition int
			Start     int64                   `json:"log_start_offset"`
			Read      struct{ SHA256 string } `json:"read_uncommitted"`
		}
	}
	text, _ := os.ReadFile(kafkaCluster + "/expected.json")
	if err := json.Unmarshal(text, &expected); err != nil {
		t.Fatal(err)
	}
	sized := func(dst, data []byte) []byte { return append(be.AppendUint32(dst, uint32(lengthOf(data))), data...) }
	for _, p := range expected.Partitions {
		name := fmt.Sprintf("%s-%d", p.Topic, p.Partition)
		var read []byte
		for _, b := range split(t, segments(t, kafkaCluster, "data", name)) {
			for _, r := range recordsOf(t, b) {
				if b.IsControl() || r.Offset < p.Start {
					continue
				}
				read = be.AppendUint64(be.AppendUint64(read, uint64(r.Offset)), uint64(r.Timestamp))
				read = be.AppendUint32(sized(sized(read, r.Key), r.Value), uint32(len(r.Headers)))
				for _, h := range r.Headers {
					read = sized(sized(read, []byte(h.Key)), h.Value)
				}
			}
		}
		if got := fmt.Sprintf("%x", sha256.Sum256(read)); got != p.Read.SHA256 {
			t.Errorf("%s hashes to %s, want %s", name, got, p.Read.SHA256)
		}
	}
}

func TestWeBuildTheBytesThatKafkaStored(t *testing.T) {
	for _, dir := range []string{"shapes-0", "codec-none-0", "idempotent-0", "txn-0"} {
		for _, want := range split(t, segments(t, kafkaCluster, "data", dir)) {
			got := build(BuilderOptions{
				Codec: want.Codec(), ProducerID: want.ProducerID(), ProducerEpoch: want.ProducerEpoch(), BaseSequence: want.BaseSequence(),
				Idempotent: want.ProducerID() == 0, Transactional: want.IsTransactional(),
			}, recordsOf(t, want)...)
			if m, err := want.Marker(); err == nil {
				got = AppendMarker(nil, want.ProducerID(), want.ProducerEpoch(), m, want.MaxTimestamp())
			}
			rules := defaultRules()
			rules.FromCoordinator = want.IsControl()
			a, err := Validate(got, rules)
			if err != nil {
				t.Fatal(err)
			}
			if stamped := a.AssignOffsets(want.BaseOffset(), want.LeaderEpoch()); !bytes.Equal(stamped, want) || &stamped[0] != &got[0] {
				t.Errorf("%s, offset %d: got %x, want %x in place", dir, want.BaseOffset(), stamped, want)
			}
		}
	}
}

func TestJavasCompressedBatchesPassValidationUntouched(t *testing.T) {
	for _, b := range split(t, segments(t, kafkaCluster, "data", "codec-*")) {
		sent := Batch(bytes.Clone(b))
		sent.SetBaseOffset(0)
		a, err := Validate(sent, defaultRules())
		if err != nil || !bytes.Equal(a.AssignOffsets(b.BaseOffset(), b.LeaderEpoch()), b) {
			t.Errorf("the %s batch at offset %d: %v", b.Codec(), b.BaseOffset(), err)
		}
	}
}

func TestOldMessagesBecomeOneBatchAndComeBack(t *testing.T) {
	for _, old := range split(t, segments(t, kafkaLegacy, "magic?-[^a]*")) {
		want := recordsOf(t, old)
		if old.BaseOffset() != want[0].Offset || int(old.Count()) != len(want) || old.LastOffset() != want[len(want)-1].Offset {
			t.Errorf("offsets %d to %d and count %d for %+v", old.BaseOffset(), old.LastOffset(), old.Count(), want)
		}
		a, err := Validate(bytes.Clone(old), defaultRules())
		if err != nil {
			t.Fatal(err)
		}
		stored := Batch(a.AssignOffsets(old.BaseOffset(), 0))
		if diff := cmp.Diff(want, recordsOf(t, stored)); diff != "" || stored.Magic() != 2 || stored.Codec() != old.Codec() {
			t.Errorf("magic %d and %s became magic %d and %s\n%s", old.Magic(), old.Codec(), stored.Magic(), stored.Codec(), diff)
		}

		back := downConverted(t, old.Magic(), stored)
		if diff := cmp.Diff(want, recordsOf(t, back)); diff != "" {
			t.Error(diff)
		}
		// Compressors may differ, but not in the frame's header.
		same := len(old)
		if framing := map[Codec]int{Gzip: 3, Snappy: 16, LZ4: 7}[old.Codec()]; framing > 0 {
			old, back, same = old[smallestBatch(old.Magic()):], back[smallestBatch(old.Magic()):], framing
		}
		if !bytes.Equal(back[:same], old[:same]) {
			t.Errorf("got %x, want %x", back[:same], old[:same])
		}
		a.Release()
	}
}

func TestAHeaderIsReadFromAPrefix(t *testing.T) {
	for _, b := range split(t, append(segments(t, kafkaLegacy, "*"), segments(t, kafkaCluster, "data", "txn-0")...)) {
		if h, err := ParseHeader(b[:min(len(b), HeaderSize)]); err != nil || h != b.Header() || h.Size != b.Size() {
			t.Errorf("got %+v, %v, want %+v", h, err, b.Header())
		}
		for n := range b {
			if _, _, err := Next(b[:n]); err != ErrTruncated { //nolint:errorlint // callers may compare it directly
				t.Fatalf("%d of %d bytes gave %v", n, len(b), err)
			}
		}
		if err := b[:smallestBatch(b.Magic())].CheckCRCWith(bytes.NewReader(b[smallestBatch(b.Magic()):])); err != nil {
			t.Error(err)
		}
	}
}
