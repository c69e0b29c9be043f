package protocol

import (
	"encoding/binary"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// prefixSize is the size of the length that precedes every frame.
const prefixSize = 4

// RequestHeader is what precedes the body of a request.
type RequestHeader struct {
	Key           kmsg.Key
	Version       int16
	CorrelationID int32
	ClientID      string // empty if the client sent none
}

func (h RequestHeader) hasClientID() bool {
	return h.Key != kmsg.ControlledShutdown || h.Version != 0
}

// DecodeRequest decodes a frame, given without its length prefix. The request's
// byte fields alias the frame; its strings and the header do not.
//
// Fields that the request's version lacks hold what Kafka would assume:
//   - Metadata allows topic creation before v4, and nil Topics means all of
//     them in every version.
//   - Fetch has the replica id in both ReplicaID and ReplicaState.ID.
//   - JoinGroup v0 has its session timeout as its rebalance timeout.
//
// It allocates whatever the frame asks for, so the sender must be trusted.
func DecodeRequest(frame []byte) (RequestHeader, kmsg.Request, error) {
	return DecodeRequestIf(frame, func(RequestHeader, bool, []byte) error { return nil })
}

// DecodeRequestIf is DecodeRequest with a check of the body before it is decoded.
// An error from check is returned as it is, with a valid header.
func DecodeRequestIf(frame []byte, check func(h RequestHeader, flexible bool, body []byte) error) (RequestHeader, kmsg.Request, error) {
	in := kbin.Reader{Src: frame}
	h := RequestHeader{Key: kmsg.Key(in.Int16()), Version: in.Int16(), CorrelationID: in.Int32()}
	if h.hasClientID() {
		h.ClientID = string(in.Span(max(0, int(in.Int16()))))
	}
	req := h.Key.Request()
	switch {
	case !in.Ok():
		return h, nil, fmt.Errorf("a frame of %d bytes ends inside its request header", len(frame))
	case req == nil:
		return h, nil, fmt.Errorf("API key %d is unknown", h.Key)
	}
	req.SetVersion(h.Version)
	body := in.Src
	if req.IsFlexible() {
		body = afterTags(body)
	}
	if err := check(h, req.IsFlexible(), body); err != nil {
		return h, nil, err
	}
	if err := req.ReadFrom(body); err != nil {
		return h, nil, fmt.Errorf("malformed %s v%d request: %w", h.Key.Name(), h.Version, err)
	}
	fixDecodedRequest(req, body)
	return h, req, nil
}

// CopyRequest returns req as a broker would decode it. The two share no memory.
func CopyRequest(req kmsg.Request) (kmsg.Request, error) {
	_, decoded, err := DecodeRequest(AppendRequest(nil, 0, "", req)[prefixSize:])
	return decoded, err
}

// afterTags skips the tagged fields of a header, of which none is defined.
// It returns nil if they are cut short.
func afterTags(b []byte) []byte {
	in := kbin.Reader{Src: b}
	for n := in.Uvarint(); n > 0 && in.Ok(); n-- {
		in.Uvarint()
		in.Span(int(in.Uvarint()))
	}
	if !in.Ok() {
		return nil
	}
	return in.Src
}

// AppendRequest appends a whole frame. kmsg's own formatter mishandles
// ControlledShutdown v0 and a destination that is not empty.
func AppendRequest(dst []byte, correlationID int32, clientID string, req kmsg.Request) []byte {
	h := RequestHeader{Key: kmsg.Key(req.Key()), Version: req.GetVersion()}
	start := len(dst)
	dst = kbin.AppendInt32(dst, 0)
	dst = kbin.AppendInt16(dst, h.Key.Int16())
	dst = kbin.AppendInt16(dst, h.Version)
	dst = kbin.AppendInt32(dst, correlationID)
	if h.hasClientID() {
		dst = kbin.AppendString(dst, clientID)
	}
	if req.IsFlexible() {
		dst = append(dst, noTags)
	}
	dst = appendRequestBody(dst, req)
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-prefixSize))
	return dst
}
