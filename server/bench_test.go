package server

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/internal/kafka/record"
)

// exchange repeats one request over loopback. It allocates nothing itself, so
// what a benchmark counts is the broker's.
type exchange struct {
	*rawClient
	request, response []byte
}

func (e *exchange) run() {
	_, err := e.Write(e.request)
	if err == nil {
		_, err = io.ReadFull(e.Conn, e.response[:4])
	}
	if err == nil {
		_, err = io.ReadFull(e.Conn, e.response[:binary.BigEndian.Uint32(e.response)])
	}
	if err != nil {
		e.t.Fatal(err)
	}
}

// dataPath returns a Produce and a Fetch of one batch of 100-byte records.
func dataPath(t testing.TB, raw *rawClient, codec record.Codec, records int) (produce, fetch *exchange, batchBytes int64) {
	name := fmt.Sprint("topic-", codec, "-", records)
	raw.createTopic(name, 1)
	batch := batchOf(record.BuilderOptions{Codec: codec}, slices.Repeat([]string{strings.Repeat("x", 100)}, records)...)
	raw.append(name, batch)
	read := fetchRequest(name, 0)
	read.MaxBytes = int32(len(batch))
	equal(t, "bytes fetched", len(raw.fetch(read).RecordBatches), len(batch))

	room := make([]byte, len(batch)+1024)
	return &exchange{raw, frameOf(produceRequest(name, batch), 1), room}, &exchange{raw, frameOf(read, 1), room}, int64(len(batch))
}

var batchSizes = []int{1, 100, 5000}

func BenchmarkProduce(b *testing.B) {
	for _, codec := range []record.Codec{record.None, record.LZ4, record.Zstd} {
		for _, records := range batchSizes {
			b.Run(fmt.Sprintf("%s/records=%d", codec, records), func(b *testing.B) {
				produce, _, size := dataPath(b, connect(b, startBroker(b, testOptions(b))), codec, records)
				measure(b, produce, size)
			})
		}
	}
}

func BenchmarkFetch(b *testing.B) {
	for _, records := range batchSizes {
		b.Run(fmt.Sprint("records=", records), func(b *testing.B) {
			_, fetch, size := dataPath(b, connect(b, startBroker(b, testOptions(b))), record.None, records)
			measure(b, fetch, size)
		})
	}
}

func measure(b *testing.B, e *exchange, bytes int64) {
	b.ReportAllocs()
	b.SetBytes(bytes)
	for b.Loop() {
		e.run()
	}
}

func TestAllocationsDoNotGrowWithTheRecords(t *testing.T) {
	raw := connect(t, startBroker(t, testOptions(t)))
	const records = 2000
	produce, fetch, _ := dataPath(t, raw, record.None, records)
	for name, e := range map[string]*exchange{"Produce": produce, "Fetch": fetch} {
		if allocations := testing.AllocsPerRun(20, e.run); allocations > records/20 {
			t.Errorf("a %s of %d records costs %v allocations", name, records, allocations)
		}
	}
}
