package protocol

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

// splicedRecords serves a response's own records, and leaves those above a size
// out of the frame, as a server does for sendfile.
type splicedRecords struct {
	resp      *kmsg.FetchResponse
	maxInline int
	positions []int
	left      [][]byte
}

func (s *splicedRecords) Len(t, p int) int { return len(s.resp.Topics[t].Partitions[p].RecordBatches) }

func (s *splicedRecords) Append(dst []byte, t, p int) ([]byte, error) {
	records := s.resp.Topics[t].Partitions[p].RecordBatches
	if len(records) <= s.maxInline {
		return append(dst, records...), nil
	}
	s.positions, s.left = append(s.positions, len(dst)), append(s.left, records)
	return dst, nil
}

func (s *splicedRecords) whole(frame []byte) []byte {
	for i, at := range slices.Backward(s.positions) {
		frame = slices.Insert(frame, at, s.left[i]...)
	}
	return frame
}

func encodeInPlace(t *testing.T, resp *kmsg.FetchResponse) []byte {
	t.Helper()
	frame, err := AppendFetchResponse(nil, 9, resp, &splicedRecords{resp: resp, maxInline: math.MaxInt})
	if err != nil {
		t.Fatal(err)
	}
	return frame
}

func fetchResponses(version int16) *rapid.Generator[*kmsg.FetchResponse] {
	small := rapid.Int32Range(-1, 1)
	partitions := rapid.Custom(func(t *rapid.T) kmsg.FetchResponseTopicPartition {
		p := kmsg.NewFetchResponseTopicPartition()
		p.Partition, p.ErrorCode = rapid.Int32().Draw(t, "index"), rapid.Int16().Draw(t, "error")
		offsets := rapid.SliceOfN(rapid.Int64(), 3, 3).Draw(t, "offsets")
		p.HighWatermark, p.LastStableOffset, p.LogStartOffset = offsets[0], offsets[1], offsets[2]
		p.PreferredReadReplica = small.Draw(t, "replica")
		p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = small.Draw(t, "epoch"), int64(small.Draw(t, "end"))
		p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = small.Draw(t, "leader"), small.Draw(t, "leader epoch")
		if n := small.Draw(t, "aborted"); n >= 0 {
			p.AbortedTransactions = slices.Repeat([]kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 5, FirstOffset: 9}}, int(2*n))
		}
		p.RecordBatches = bytes.Repeat([]byte("r"), rapid.SampledFrom([]int{0, 1, 126, 127, 300}).Draw(t, "size"))
		return p
	})
	topics := rapid.Custom(func(t *rapid.T) kmsg.FetchResponseTopic {
		return kmsg.FetchResponseTopic{
			Topic: rapid.String().Draw(t, "name"), TopicID: [16]byte{1, 15: 2},
			Partitions: rapid.SliceOfN(partitions, 0, 3).Draw(t, "partitions"),
		}
	})
	return rapid.Custom(func(t *rapid.T) *kmsg.FetchResponse {
		resp := &kmsg.FetchResponse{Version: version, ThrottleMillis: 3, ErrorCode: 4, SessionID: 5, Topics: rapid.SliceOfN(topics, 0, 3).Draw(t, "topics")}
		if version >= fetchEndpointsVersion {
			brokers := []kmsg.FetchResponseBroker{{NodeID: 1, Host: "a", Port: 9092}, {NodeID: 2, Host: string(make([]byte, 200)), Rack: new("r")}}
			resp.Brokers = brokers[:rapid.IntRange(0, 2).Draw(t, "brokers")]
		}
		if rapid.Bool().Draw(t, "has a tag of Klamm's") {
			resp.UnknownTags.Set(10000, rapid.SliceOf(rapid.Byte()).Draw(t, "tag"))
		}
		return resp
	})
}

func TestFetchEncoderAgreesWithKmsgAtEveryVersion(t *testing.T) {
	for version := range latestFetch + 1 {
		responses := fetchResponses(version)
		for seed := range 40 {
			resp := responses.Example(seed)
			want := resp.AppendTo(appendResponseHeader(nil, 9, resp))
			size := len(want) - prefixSize
			want[2], want[3] = byte(size>>8), byte(size)

			if got := encodeInPlace(t, resp); !bytes.Equal(got, want) {
				t.Fatalf("v%d, seed %d, records in place:\n got %x\nwant %x", version, seed, got, want)
			}
			records := &splicedRecords{resp: resp, maxInline: 126}
			got, err := AppendFetchResponse([]byte("x"), 9, resp, records)
			if got = records.whole(got)[1:]; err != nil || !bytes.Equal(got, want) {
				t.Fatalf("v%d, seed %d, records spliced: %v\n got %x\nwant %x", version, seed, err, got, want)
			}
		}
	}
}

func fetchResponse(version int16, partitions int, records []byte) *kmsg.FetchResponse {
	p := kmsg.NewFetchResponseTopicPartition()
	p.RecordBatches = records
	return &kmsg.FetchResponse{Version: version, Topics: []kmsg.FetchResponseTopic{{
		Topic: "orders", Partitions: slices.Repeat([]kmsg.FetchResponseTopicPartition{p}, partitions),
	}}}
}

func TestFetchRecordsAreNeverNullAndEndpointsNeverEarly(t *testing.T) {
	for version := range latestFetch + 1 {
		resp := fetchResponse(version, 1, nil)
		resp.Brokers = make([]kmsg.FetchResponseBroker, 1)
		decoded, err := decodeResponse(&kmsg.FetchRequest{Version: version}, encodeInPlace(t, resp)[responseHeaderSize:])
		if err != nil {
			t.Fatal(err)
		}
		got := decoded.(*kmsg.FetchResponse)
		if got.Topics[0].Partitions[0].RecordBatches == nil || (len(got.Brokers) > 0) != (version >= 16) {
			t.Errorf("v%d came out as %+v", version, got)
		}
	}
}

type faultyRecords struct {
	size     int
	appended string
	err      error
}

func (f faultyRecords) Len(_, _ int) int { return f.size }

func (f faultyRecords) Append(dst []byte, _, _ int) ([]byte, error) {
	return append(dst, f.appended...), f.err
}

func TestFetchEncoderWritesNoFrameWithAWrongLength(t *testing.T) {
	for name, records := range map[string]faultyRecords{
		"a failed read":         {size: 5, err: errors.New("disk")},
		"a short read":          {size: 5, appended: "abc"},
		"too large for a frame": {size: math.MaxInt32 - 1},
	} {
		if out, err := AppendFetchResponse([]byte("x"), 1, fetchResponse(12, 1, nil), records); err == nil || string(out) != "x" {
			t.Errorf("%s: got %q, %v; want an error and the buffer as it was", name, out, err)
		}
	}
}

func TestFetchEncoderAllocatesNothing(t *testing.T) {
	resp := fetchResponse(17, 100, []byte("records"))
	records, buffer := &splicedRecords{resp: resp, maxInline: 100}, make([]byte, 0, 16<<10)
	if n := testing.AllocsPerRun(10, func() { _, _ = AppendFetchResponse(buffer, 1, resp, records) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkAppendFetchResponse(b *testing.B) {
	resp := fetchResponse(17, 100, make([]byte, 100))
	records, buffer := &splicedRecords{resp: resp, maxInline: 100}, make([]byte, 0, 32<<10)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := AppendFetchResponse(buffer, 1, resp, records); err != nil {
			b.Fatal(err)
		}
	}
}
