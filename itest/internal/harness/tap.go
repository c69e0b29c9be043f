package harness

import (
	"context"
	"errors"
	"io"
	"net"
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
	listener, err := net.Listen("tcp", testenv.FreeAddr(b.t))
	Must(b.t, err)
	b.Set("advertised.listeners=PLAINTEXT://" + listener.Addr().String())

	tap, ctx := &Tap{broker: b}, b.t.Context()
	var relays sync.WaitGroup
	relays.Go(func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			relays.Go(func() { tap.relay(ctx, caller) })
		}
	})
	b.t.Cleanup(func() {
		listener.Close()
		relays.Wait()
	})
	return tap
}

func (tap *Tap) relay(ctx context.Context, caller net.Conn) {
	defer caller.Close()
	broker, err := net.DialTimeout("tcp", tap.broker.Addr, Timeout)
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { caller.Close() })()

	var responses sync.WaitGroup
	defer responses.Wait()
	defer broker.Close()
	responses.Go(func() {
		_, _ = io.Copy(caller, broker) // either side's hanging up ends the relay
		caller.Close()
	})
	for forwarded := io.TeeReader(caller, broker); ; {
		frame, err := readFrame(forwarded)
		if err != nil {
			return
		}
		tap.record(frame)
	}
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
