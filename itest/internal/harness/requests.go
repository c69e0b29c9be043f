package harness

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

const maxFrame = 64 << 20

var kafkaVersions = kversion.V3_9_0()

// Request sends one request to one broker, with none of a client's routing or
// retries, and returns its response. A request whose version is 0 goes at Kafka
// 3.9's highest.
func Request[Response kmsg.Response](b *Broker, req kmsg.Request) Response {
	b.t.Helper()
	resp, err := TryRequest[Response](b, req)
	Must(b.t, err)
	return resp
}

// TryRequest is Request for callers that expect that it may fail.
func TryRequest[Response kmsg.Response](b *Broker, req kmsg.Request) (Response, error) {
	var none Response
	conn, err := Dial(b.Addr)
	if err != nil {
		return none, err
	}
	defer conn.Close()
	resp, err := Exchange(conn, req)
	if err != nil {
		return none, fmt.Errorf("%s to %v: %w", kmsg.NameForKey(req.Key()), b, err)
	}
	return resp.(Response), nil
}

// Dial opens a connection on which nothing can block for longer than Timeout.
func Dial(addr string) (net.Conn, error) {
	conn, err := net.DialTimeout("tcp", addr, Timeout)
	if err != nil {
		return nil, err
	}
	return conn, conn.SetDeadline(time.Now().Add(Timeout))
}

// Frame returns req as it goes over the wire, length included.
func Frame(req kmsg.Request) []byte {
	if req.GetVersion() == 0 {
		highest, _ := kafkaVersions.LookupMaxKeyVersion(req.Key())
		req.SetVersion(highest)
	}
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("itest")).AppendRequest(nil, req, 1)
}

// Exchange sends req on conn and reads its response.
func Exchange(conn net.Conn, req kmsg.Request) (kmsg.Response, error) {
	if _, err := conn.Write(Frame(req)); err != nil {
		return nil, err
	}
	frame, err := readFrame(conn)
	if err != nil {
		return nil, err
	}
	return decodeResponse(req, frame)
}

// decodeRequest returns nil for a frame that is no valid request.
func decodeRequest(frame []byte) kmsg.Request {
	reader := kbin.Reader{Src: frame}
	req := kmsg.RequestForKey(reader.Int16())
	if req == nil {
		return nil
	}
	req.SetVersion(reader.Int16())
	reader.Int32()          // correlation id
	reader.NullableString() // client id
	if req.IsFlexible() {
		kmsg.SkipTags(&reader)
	}
	if req.ReadFrom(reader.Src) != nil {
		return nil
	}
	return req
}

func decodeResponse(req kmsg.Request, frame []byte) (kmsg.Response, error) {
	resp := req.ResponseKind()
	reader := kbin.Reader{Src: frame}
	reader.Int32() // correlation id
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&reader)
	}
	return resp, resp.ReadFrom(reader.Src)
}

func readFrame(r io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size > maxFrame {
		return nil, fmt.Errorf("a frame of %d bytes", size)
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(r, frame)
	return frame, err
}

// A ResponseError is an error code in a response, with the message beside it.
// It matches its kerr error under errors.Is.
type ResponseError struct {
	Code    *kerr.Error
	Message string
}

func (r *ResponseError) Error() string { return fmt.Sprintf("%s %q", r.Code.Message, r.Message) }
func (r *ResponseError) Unwrap() error { return r.Code }

// ErrorFor returns a *ResponseError, or nil for code 0. The message may be nil.
func ErrorFor(code int16, message *string) error {
	if code == 0 {
		return nil
	}
	return &ResponseError{Code: kerr.TypedErrorForCode(code), Message: orEmpty(message)}
}

// Is returns nil if err is the wanted error, and otherwise says what came instead.
func Is(err error, want *kerr.Error) error {
	switch {
	case errors.Is(err, want):
		return nil
	case err == nil:
		return fmt.Errorf("got success, want %s", want.Message)
	default:
		return fmt.Errorf("got %w, want %s", err, want.Message)
	}
}
