package server

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/security/auth"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/server/internal/transport"
)

// login carries the SASL session of one connection over the wire.
type login struct {
	server  *Server
	conn    *transport.Conn
	session auth.Session
	// bare means that the client's messages come without a request around
	// them, as they do after version 0 of the handshake.
	bare bool
}

// await returns once the client has logged in. It reads no byte beyond that.
func (l *login) await(ctx context.Context, socket io.ReadWriter, maxFrameBytes int) error {
	for l.session.Principal() == "" {
		frame, err := readLoginFrame(socket, maxFrameBytes)
		if err != nil {
			return err
		}
		reply, err := l.step(ctx, nil, frame)
		if len(reply) > 0 {
			_, errWrite := socket.Write(reply)
			err = cmp.Or(err, errWrite)
		}
		if err != nil {
			return err
		}
	}
	l.conn.Principal = l.session.Principal()
	return nil
}

// readLoginFrame takes memory only as bytes arrive.
func readLoginFrame(socket io.Reader, limit int) ([]byte, error) {
	var size uint32
	if err := binary.Read(socket, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if int64(size) > int64(limit) {
		return nil, fmt.Errorf("a frame has %d bytes, and the limit before authentication is %d; does the client use this listener's security.protocol?", size, limit)
	}
	var frame bytes.Buffer
	_, err := io.CopyN(&frame, socket, int64(size))
	return frame.Bytes(), err
}

// handle serves a client that has logged in, and lets it renew its login.
func (l *login) handle(ctx context.Context, conn *transport.Conn, frame []byte) error {
	renewal := l.session.Lifetime() > 0 && apiOf(frame) == kmsg.SASLHandshake
	if !renewal && !l.session.Authenticating() {
		if err := l.session.CheckExpiry(); err != nil {
			return err
		}
		return l.server.handle(ctx, conn, frame)
	}
	out, err := conn.Drain()
	if err != nil {
		return err
	}
	out.Buffer, err = l.step(ctx, out.Begin(), frame)
	return cmp.Or(err, out.Flush())
}

func apiOf(frame []byte) kmsg.Key {
	if len(frame) < 2 {
		return -1
	}
	return kmsg.Key(binary.BigEndian.Uint16(frame))
}

// step appends the reply to one frame of a login. An error ends the
// connection, once any reply has been sent.
func (l *login) step(ctx context.Context, dst, frame []byte) (reply []byte, err error) {
	if l.bare && l.session.Authenticating() {
		var message []byte
		if message, err = l.session.Authenticate(frame); err == nil {
			dst = append(binary.BigEndian.AppendUint32(dst, uint32(len(message))), message...)
		}
	} else {
		dst, err = l.answer(dst, frame)
	}
	if err != nil {
		l.server.delayFailure(ctx)
	}
	return dst, err
}

func (l *login) answer(dst, frame []byte) ([]byte, error) {
	api := apiOf(frame)
	if expected := api == kmsg.SASLHandshake || api == kmsg.ApiVersions && !l.session.Authenticating() || api == kmsg.SASLAuthenticate && l.session.Authenticating(); !expected {
		return dst, fmt.Errorf("listener %s needs a SASL login, and the client sent a request of API %s instead", l.conn.Listener, api.Name())
	}
	header, request, err := protocol.DecodeRequest(frame)
	var resp kmsg.Response
	switch req := request.(type) {
	case *kmsg.ApiVersionsRequest:
		resp = apiVersions(req)
	case *kmsg.SASLHandshakeRequest:
		resp, err = l.handshake(req)
	case *kmsg.SASLAuthenticateRequest:
		resp, err = l.authenticate(req)
	default:
		if api != kmsg.ApiVersions || !errors.Is(err, kerr.UnsupportedVersion) {
			return dst, err
		}
		resp, header.Version, err = apiVersionsTooNew(), 0, nil
	}
	resp.SetVersion(header.Version)
	return protocol.AppendResponse(dst, header.CorrelationID, resp), err
}

func (l *login) handshake(req *kmsg.SASLHandshakeRequest) (resp *kmsg.SASLHandshakeResponse, err error) {
	listener := l.server.securityOf(l.conn.Listener)
	if l.bare = req.Version == 0; l.bare && l.session.Principal() != "" {
		err = apierr.New(kerr.IllegalSaslState, "authenticating again needs version 1 of the SASL handshake")
	} else {
		err = l.session.Handshake(listener, req.Mechanism, l.server.users.Lookup)
	}
	resp = kmsg.NewPtrSASLHandshakeResponse()
	resp.ErrorCode, resp.SupportedMechanisms = apierr.Code(err), listener.Mechanisms()
	return resp, err
}

func (l *login) authenticate(req *kmsg.SASLAuthenticateRequest) (resp *kmsg.SASLAuthenticateResponse, err error) {
	resp = kmsg.NewPtrSASLAuthenticateResponse()
	resp.SASLAuthBytes, err = l.session.Authenticate(req.SASLAuthBytes)
	resp.ErrorCode, resp.ErrorMessage = apierr.Code(err), apierr.Message(err)
	if !l.session.Authenticating() {
		resp.SessionLifetimeMillis = l.session.Lifetime().Milliseconds()
	}
	return resp, err
}

// handshakeOutOfTurn answers a client that has no need to log in.
func handshakeOutOfTurn() *kmsg.SASLHandshakeResponse {
	resp := kmsg.NewPtrSASLHandshakeResponse()
	resp.ErrorCode = kerr.IllegalSaslState.Code
	return resp
}

func authenticateOutOfTurn() *kmsg.SASLAuthenticateResponse {
	resp := kmsg.NewPtrSASLAuthenticateResponse()
	resp.ErrorCode, resp.ErrorMessage = kerr.IllegalSaslState.Code, new("this connection has already authenticated, or its listener does not use SASL")
	return resp
}
