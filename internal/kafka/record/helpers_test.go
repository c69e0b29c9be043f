package record

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

// Both were written by Apache Kafka 3.9.
const (
	kafkaCluster = "../../../logstore/testdata/cluster"
	kafkaLegacy  = "../../cli/dumplog/testdata/dump/legacy"
)

var allCodecs = []Codec{None, Gzip, Snappy, LZ4, Zstd}

// plain is a Record that outlives its step.
type plain struct {
	Offset, Timestamp int64
	Key, Value        []byte
	Headers           []HeaderField
}

// Equal spares cmp a walk by reflection over every byte.
func (p plain) Equal(q plain) bool { return reflect.DeepEqual(p, q) }

func split(t testing.TB, data []byte) (batches []Batch) {
	t.Helper()
	for len(data) > 0 {
		b, rest, err := Next(data)
		if err == nil {
			err = b.CheckCRC()
		}
		if err != nil {
			t.Fatal(err)
		}
		batches, data = append(batches, b), rest
	}
	return batches
}

func recordsOf(t testing.TB, data []byte) (records []plain) {
	t.Helper()
	for _, b := range split(t, data) {
		for r, err := range b.Records() {
			if err == nil && r.Message() != nil {
				err = r.Message().CheckCRC()
			}
			if err != nil {
				t.Fatal(err)
			}
			p := plain{Offset: r.Offset, Timestamp: r.Timestamp, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value)}
			for key, value := range r.Headers() {
				p.Headers = append(p.Headers, HeaderField{string(key), bytes.Clone(value)})
			}
			records = append(records, p)
		}
	}
	return records
}

// segments returns the .log files of the directories that match, end to end.
func segments(t testing.TB, dirs ...string) (data []byte) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(filepath.Join(dirs...), "*.log"))
	if len(paths) == 0 {
		t.Fatalf("no segment in %s", dirs)
	}
	for _, path := range paths {
		segment, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		data = append(data, segment...)
	}
	return data
}

func build(options BuilderOptions, records ...plain) Batch {
	b := NewBuilder(options)
	for _, r := range records {
		b.Add(r.Timestamp, r.Key, r.Value, r.Headers...)
	}
	return b.Finish()
}

func threeRecords() []plain {
	return []plain{
		{Offset: 0, Timestamp: 2000, Key: []byte("a"), Value: []byte("one")},
		{Offset: 1, Timestamp: 3000, Key: []byte("b")},
		{Offset: 2, Timestamp: 1000, Key: []byte{}, Value: bytes.Repeat([]byte("three"), 40)},
	}
}

// with returns a copy of b with a field overwritten, and a valid CRC.
func with[T int8 | int16 | int32 | int64](b Batch, at int, value T) Batch {
	b = bytes.Clone(b)
	_, _ = binary.Encode(b[at:], be, value)
	b.setLengthAndCRC()
	return b
}

// around returns a batch with a valid CRC around any payload.
func around(c Codec, count int32, payload []byte) Batch {
	e := newEncoder(nil, Header{Codec: c, LastOffset: int64(count) - 1, ProducerID: NoProducerID}, Levels{})
	e.out.Append(payload)
	e.header.Count = count
	return e.finish()
}

// rawRecord is a record of varints alone.
func rawRecord(numbers ...int64) []byte {
	body := []byte{0}
	for _, n := range numbers {
		body = binary.AppendVarint(body, n)
	}
	return append(binary.AppendVarint(nil, int64(len(body))), body...)
}

func downConverted(t testing.TB, magic int8, batches []byte) []byte {
	t.Helper()
	old, err := DownConvert(nil, batches, magic, 0)
	if err != nil {
		t.Fatal(err)
	}
	return old
}

// defaultRules returns the rules of a topic with Kafka's default settings.
func defaultRules() Rules {
	return Rules{MaxBatchBytes: 1<<20 + framingSize, MaxTimestampBefore: NoTimeLimit, MaxTimestampAfter: NoTimeLimit}
}
