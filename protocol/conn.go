package protocol

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/sys/network"
)

const (
	defaultMaxResponseBytes = 1 << 30
	responseHeaderSize      = prefixSize + 4 // the length and the correlation id

	minBufferSize = 4 << 10

	// A large buffer is dropped after this many exchanges in a row have used
	// less than a quarter of it.
	largeBufferSize   = 64 << 10
	maxSmallExchanges = 32
)

// DialOptions are the settings of a [Conn]. The zero value is usable.
type DialOptions struct {
	// Dial opens the connection. The default is plain TCP.
	Dial func(ctx context.Context, address string) (net.Conn, error)

	// ClientID is sent with every request.
	ClientID string

	// MaxResponseBytes bounds a response's frame. The default is 1 GiB.
	MaxResponseBytes int

	// CopyResponses gives each response memory of its own, so that it stays
	// valid after the next request.
	CopyResponses bool
}

// Conn is a connection to a broker that carries one request at a time, exactly
// as it is given: it negotiates no versions and retries nothing. Close may be
// called at any time; Request must not be called concurrently.
type Conn struct {
	conn           net.Conn
	address        string
	options        DialOptions
	interrupt      func()
	correlationID  int32
	buffer         []byte // holds a request, and then its response
	smallExchanges int
}

// Dial connects to the broker at address, which has the form host:port.
// ctx bounds only the connecting.
func Dial(ctx context.Context, address string, options DialOptions) (*Conn, error) {
	if len(options.ClientID) > math.MaxInt16 {
		return nil, fmt.Errorf("the client id has %d bytes, and the limit is %d", len(options.ClientID), math.MaxInt16)
	}
	options.MaxResponseBytes = cmp.Or(options.MaxResponseBytes, defaultMaxResponseBytes)
	if options.Dial == nil {
		options.Dial = network.TCP{}.Dial
	}
	conn, err := options.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	return &Conn{conn: conn, address: address, options: options, interrupt: func() { conn.Close() }}, nil
}

// Close closes the connection, and so ends a Request that is in progress.
func (c *Conn) Close() error { return c.conn.Close() }

// Request sends req at the version set in it, and waits for the response until
// ctx ends. Any error closes the Conn. Unless CopyResponses is set, the byte
// fields of the response are valid only until the next Request.
//
// A Fetch may give its replica id in either ReplicaID or ReplicaState, whatever its
// version. A Produce with acks=0 returns an empty response once it is sent.
func (c *Conn) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	var resp kmsg.Response
	err := ctx.Err()
	if err == nil {
		stop := context.AfterFunc(ctx, c.interrupt)
		resp, err = c.exchange(req)
		if !stop() {
			err = ctx.Err()
		}
	}
	if err != nil {
		c.conn.Close()
		return nil, fmt.Errorf("%s v%d to %s: %w", kmsg.NameForKey(req.Key()), req.GetVersion(), c.address, err)
	}
	return resp, nil
}

func (c *Conn) exchange(req kmsg.Request) (kmsg.Response, error) {
	if c.buffer == nil || c.smallExchanges >= maxSmallExchanges {
		c.buffer, c.smallExchanges = make([]byte, minBufferSize), 0
	}
	c.buffer = AppendRequest(c.buffer[:0], c.correlationID, c.options.ClientID, req)
	sent := len(c.buffer)
	if _, err := c.conn.Write(c.buffer); err != nil {
		return nil, err
	}
	correlationID := c.correlationID
	c.correlationID++
	if produce, ok := req.(*kmsg.ProduceRequest); ok && produce.Acks == 0 {
		return req.ResponseKind(), nil
	}

	body, err := c.readResponse(correlationID)
	if err != nil {
		return nil, err
	}
	if size := cap(c.buffer); size > largeBufferSize && max(sent, len(body)) < size/4 {
		c.smallExchanges++
	} else {
		c.smallExchanges = 0
	}
	if c.options.CopyResponses {
		body = append([]byte(nil), body...)
	}
	return decodeResponse(req, body)
}

// readResponse returns what follows the correlation id. Only one response can be
// in flight, so the first read takes all there is, which is usually the whole frame.
func (c *Conn) readResponse(correlationID int32) ([]byte, error) {
	buffer := c.buffer[:cap(c.buffer)]
	have, err := io.ReadAtLeast(c.conn, buffer, responseHeaderSize)
	if err != nil {
		return nil, err
	}
	size := int(int32(binary.BigEndian.Uint32(buffer)))
	end := prefixSize + size
	switch got := int32(binary.BigEndian.Uint32(buffer[prefixSize:])); {
	case got != correlationID:
		return nil, fmt.Errorf("the response has correlation id %d instead of %d; is this a broker's listener, with the same security protocol?", got, correlationID)
	case size > c.options.MaxResponseBytes:
		return nil, fmt.Errorf("the response has %d bytes, and the limit is %d", size, c.options.MaxResponseBytes)
	case end < have:
		return nil, fmt.Errorf("the response claims %d bytes, but %d arrived", size, have-prefixSize)
	}
	if end > len(buffer) {
		// With spare capacity, responses that grow slightly do not each allocate.
		c.buffer = make([]byte, end, end+end/8)
		copy(c.buffer, buffer[:have])
		buffer = c.buffer
	}
	if _, err := io.ReadFull(c.conn, buffer[have:end]); err != nil {
		return nil, err
	}
	return buffer[responseHeaderSize:end], nil
}
