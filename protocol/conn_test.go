package protocol

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// dialPipe connects to a broker in memory that writes whatever answer returns.
func dialPipe(t *testing.T, options DialOptions, answer func(RequestHeader, kmsg.Request) []byte) *Conn {
	t.Helper()
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		for {
			var size int32
			if binary.Read(far, binary.BigEndian, &size) != nil {
				return
			}
			frame := make([]byte, size)
			if _, err := io.ReadFull(far, frame); err != nil {
				return
			}
			h, req, _ := DecodeRequest(frame)
			if out := answer(h, req); out != nil {
				if _, err := far.Write(out); err != nil {
					return
				}
			}
		}
	}()
	options.Dial = func(context.Context, string) (net.Conn, error) { return near, nil }
	conn, err := Dial(t.Context(), "broker:9092", options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

// answerFetch returns MaxBytes of records, each byte being the correlation id.
func answerFetch(h RequestHeader, req kmsg.Request) []byte {
	fetch, ok := req.(*kmsg.FetchRequest)
	if !ok {
		return nil
	}
	records := strings.Repeat(string([]byte{byte(h.CorrelationID)}), int(fetch.MaxBytes))
	return AppendResponse(nil, h.CorrelationID, fetchResponse(h.Version, 1, []byte(records)))
}

func fetchRecords(t *testing.T, conn *Conn, size int32) []byte {
	t.Helper()
	resp, err := conn.Request(t.Context(), &kmsg.FetchRequest{Version: 17, MaxBytes: size})
	if err != nil {
		t.Fatal(err)
	}
	records := resp.(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches
	if len(records) != int(size) {
		t.Fatalf("got %d bytes of records; want %d", len(records), size)
	}
	return records
}

func TestConnReusesItsBufferAndDropsALargeOne(t *testing.T) {
	conn := dialPipe(t, DialOptions{}, answerFetch)
	if first, second := fetchRecords(t, conn, 1<<20), fetchRecords(t, conn, 1<<20); &first[0] != &second[0] || second[1<<20-1] != 1 {
		t.Error("the second response is not where the first was")
	}
	for range maxSmallExchanges + 1 {
		fetchRecords(t, conn, 0)
	}
	if cap(conn.buffer) != minBufferSize {
		t.Errorf("an idle connection holds %d bytes", cap(conn.buffer))
	}
}

func TestCopiedResponsesOutliveTheNextRequest(t *testing.T) {
	conn := dialPipe(t, DialOptions{CopyResponses: true}, answerFetch)
	if first, second := fetchRecords(t, conn, 10), fetchRecords(t, conn, 10); first[0] != 0 || second[0] != 1 {
		t.Errorf("got %v and %v", first, second)
	}
}

func TestProduceWithoutAcksAwaitsNothing(t *testing.T) {
	conn := dialPipe(t, DialOptions{}, answerFetch)
	if _, err := conn.Request(t.Context(), &kmsg.ProduceRequest{Version: 11}); err != nil {
		t.Fatal(err)
	}
	fetchRecords(t, conn, 1)
}

func TestRefusedApiVersionsIsReadAsV0(t *testing.T) {
	conn := dialPipe(t, DialOptions{}, func(h RequestHeader, _ kmsg.Request) []byte {
		return AppendResponse(nil, h.CorrelationID, &kmsg.ApiVersionsResponse{ErrorCode: kerr.UnsupportedVersion.Code, ApiKeys: make([]kmsg.ApiVersionsResponseApiKey, 3)})
	})
	resp, err := conn.Request(t.Context(), &kmsg.ApiVersionsRequest{Version: 5})
	if err != nil || len(resp.(*kmsg.ApiVersionsResponse).ApiKeys) != 3 {
		t.Errorf("got %+v, %v", resp, err)
	}
}

func TestBadResponsesCloseTheConn(t *testing.T) {
	for answer, cause := range map[string]string{
		"HTTP/1.1 400 Bad Request\r\n":         "correlation id",
		"\x7f\xff\xff\xff\x00\x00\x00\x00":     "the limit is 1000",
		"\xff\xff\xff\xff\x00\x00\x00\x00":     "claims -1 bytes",
		"\x00\x00\x00\x04\x00\x00\x00\x00more": "claims 4 bytes",
		"\x00\x00\x00\x05\x00\x00\x00\x00\x00": "malformed response",
	} {
		conn := dialPipe(t, DialOptions{MaxResponseBytes: 1000}, func(RequestHeader, kmsg.Request) []byte { return []byte(answer) })
		if _, err := conn.Request(t.Context(), kmsg.NewPtrMetadataRequest()); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v; want an error saying %q", answer, err, cause)
		}
		if _, err := conn.Request(t.Context(), kmsg.NewPtrMetadataRequest()); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("%q: the next request got %v", answer, err)
		}
	}
}

func TestRequestEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := dialPipe(t, DialOptions{}, func(RequestHeader, kmsg.Request) []byte { return nil })
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := conn.Request(ctx, kmsg.NewPtrMetadataRequest()); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}
