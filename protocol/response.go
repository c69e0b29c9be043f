package protocol

import (
	"encoding/binary"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// noTags is an empty set of tagged fields.
const noTags = 0

// AppendResponse appends the whole frame of resp, with its length prefix, at
// the version set in resp. It clears fields of resp that this version cannot
// carry. A broker sends a Fetch response with [AppendFetchResponse] instead.
func AppendResponse(dst []byte, correlationID int32, resp kmsg.Response) []byte {
	start := len(dst)
	dst = appendResponseHeader(dst, correlationID, resp)
	if produce, ok := resp.(*kmsg.ProduceResponse); ok && produce.Version < produceLeaderHintVersion {
		dropLeaderHints(produce)
	}
	dst = resp.AppendTo(dst)
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-prefixSize))
	return dst
}

// appendResponseHeader leaves room for the length prefix.
func appendResponseHeader(dst []byte, correlationID int32, resp kmsg.Response) []byte {
	dst = kbin.AppendInt32(dst, 0)
	dst = kbin.AppendInt32(dst, correlationID)
	if hasHeaderTags(resp) {
		dst = append(dst, noTags)
	}
	return dst
}

// hasHeaderTags is never true of ApiVersions, which a client must be able to
// read before it knows which versions the broker supports.
func hasHeaderTags(resp kmsg.Response) bool {
	return resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16()
}

// CopyResponse returns resp as the sender of req would decode it. The two share no
// memory. It sets the version in resp.
func CopyResponse(req kmsg.Request, resp kmsg.Response) (kmsg.Response, error) {
	resp.SetVersion(req.GetVersion())
	return decodeResponse(req, AppendResponse(nil, 0, resp)[responseHeaderSize:])
}

// decodeResponse decodes what follows the correlation id in the response to req.
func decodeResponse(req kmsg.Request, body []byte) (kmsg.Response, error) {
	resp := req.ResponseKind()
	resp.SetVersion(req.GetVersion())
	if hasHeaderTags(resp) {
		body = afterTags(body)
	}
	if resp.Key() == kmsg.ApiVersions.Int16() && len(body) >= 2 &&
		int16(binary.BigEndian.Uint16(body)) == kerr.UnsupportedVersion.Code {
		resp.SetVersion(0)
	}
	if err := resp.ReadFrom(body); err != nil {
		return nil, fmt.Errorf("malformed response: %w", err)
	}
	return resp, nil
}
