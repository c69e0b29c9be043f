package protocol

import (
	"encoding/binary"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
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
//   - Fetch has the sender's id in both ReplicaID and ReplicaState.ID.
//   - JoinGroup v0 has its session timeout as its rebalance timeout.
//
// For a version that we do not serve, the error matches
// [kerr.UnsupportedVersion] and the header is still valid. After any other
// error the connection should be closed.
func DecodeRequest(frame []byte) (RequestHeader, kmsg.Request, error) {
	return DecodeRequestIf(frame, func(RequestHeader, int) error { return nil })
}

// DecodeRequestIf is DecodeRequest for a caller who budgets memory. Before the
// body is decoded, admit learns how many elements its arrays have, each of which
// takes up to 200 bytes. It may wait, and its error ends the decoding.
func DecodeRequestIf(frame []byte, admit func(h RequestHeader, elements int) error) (RequestHeader, kmsg.Request, error) {
	in := kbin.Reader{Src: frame}
	h := RequestHeader{Key: kmsg.Key(in.Int16()), Version: in.Int16(), CorrelationID: in.Int32()}
	if h.hasClientID() {
		h.ClientID = string(in.Span(max(0, int(in.Int16()))))
	}
	api, served := lookUp(h.Key)
	switch {
	case !in.Ok():
		return h, nil, fmt.Errorf("a frame of %d bytes ends inside its request header", len(frame))
	case !served:
		return h, nil, fmt.Errorf("API key %d (%s) is not served", h.Key, h.Key.Name())
	case h.Version < 0 || h.Version > api.maxVersion:
		return h, nil, apierr.New(kerr.UnsupportedVersion, "%s v%d is not served: the versions are 0 to %d",
			h.Key.Name(), h.Version, api.maxVersion)
	case len(frame) > api.limits.bytes:
		return h, nil, fmt.Errorf("%s request has %d bytes, and the limit is %d", h.Key.Name(), len(frame), api.limits.bytes)
	}
	req := h.Key.Request()
	req.SetVersion(h.Version)
	body := in.Src
	if req.IsFlexible() {
		body = afterTags(body)
	}
	_, elements, err := api.scan(body, h.Version, req.IsFlexible())
	if err == nil {
		if err := admit(h, elements); err != nil {
			return h, nil, fmt.Errorf("%s request of %d elements: %w", h.Key.Name(), elements, err)
		}
		err = req.ReadFrom(body)
	}
	if err != nil {
		return h, nil, fmt.Errorf("malformed %s v%d request: %w", h.Key.Name(), h.Version, err)
	}
	repairDecoded(req, body)
	return h, req, nil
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

// appendRequest appends a whole frame. kmsg's own formatter mishandles
// ControlledShutdown v0 and a destination that is not empty.
func appendRequest(dst []byte, correlationID int32, clientID string, req kmsg.Request) []byte {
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
