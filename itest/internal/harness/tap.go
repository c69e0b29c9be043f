package harness

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/testing/testenv"
)

// tapLimit bounds the requests that a Tap keeps.
const tapLimit = 100_000

// A Tap is a proxy at a broker's advertised address. It keeps the requests that
// other brokers and bootstrapped clients send there.
type Tap struct {
	broker *Broker

	mu       sync.Mutex
	requests []kmsg.Request
}

// Tap puts a Tap in front of the broker, from its next start.
func (b *Broker) Tap() *Tap {
	b.t.Helper()
	tap, addr := &Tap{broker: b}, testenv.FreeAddr(b.t)
	NewNetwork().serve(b.t, route{addr, b.Addr, b.String(), func(conn io.Reader) (string, io.Reader, error) {
		return Clients, &tapReader{tap: tap, conn: conn}, nil
	}})
	b.Set("advertised.listeners=PLAINTEXT://" + addr)
	return tap
}

// A tapReader shows each request to a Tap before it passes it on.
type tapReader struct {
	tap    *Tap
	conn   io.Reader
	unread bytes.Buffer
}

func (r *tapReader) Read(buf []byte) (int, error) {
	if r.unread.Len() == 0 {
		frame, err := readFrame(r.conn)
		if err != nil {
			return 0, err
		}
		r.tap.record(frame)
		r.unread.Write(appendFrame(nil, frame))
	}
	return r.unread.Read(buf)
}

func (tap *Tap) record(frame []byte) {
	req := decodeRequest(frame)
	tap.mu.Lock()
	defer tap.mu.Unlock()
	if req != nil && len(tap.requests) < tapLimit {
		tap.requests = append(tap.requests, req)
	}
}

// Requests returns the requests kept so far, oldest first.
func (tap *Tap) Requests() []kmsg.Request {
	tap.mu.Lock()
	defer tap.mu.Unlock()
	return slices.Clone(tap.requests)
}

// Reset drops the requests kept so far.
func (tap *Tap) Reset() {
	tap.mu.Lock()
	defer tap.mu.Unlock()
	tap.requests = nil
}

// AwaitRequest waits for the first request of a type that matches, and returns it.
func AwaitRequest[Request kmsg.Request](tap *Tap, what string, matches func(Request) bool) (found Request) {
	tap.broker.t.Helper()
	Await(tap.broker.t, what, func() error {
		for _, kept := range tap.Requests() {
			if req, ok := kept.(Request); ok && matches(req) {
				found = req
				return nil
			}
		}
		return errors.New("no such request reached " + tap.broker.String())
	})
	return found
}
