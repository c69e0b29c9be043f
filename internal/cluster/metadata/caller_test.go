package metadata

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// fakeCluster answers AllocateProducerIds in memory: broker 1 denies being the
// controller, broker 2 answers, and broker 3 never does.
type fakeCluster struct {
	cache  *Cache
	caller *Caller
	dials  atomic.Int32
	latest atomic.Pointer[net.Conn]
}

func withCluster(t *testing.T, controller int32, test func(*testing.T, *fakeCluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &fakeCluster{cache: NewCache()}
		c.cache.Apply(update(controller, []int32{1, 2, 3}))
		c.caller = NewCaller(CallerOptions{Cache: c.cache, Listener: "INNER", Dial: c.dial, Timeout: time.Minute, IdleTimeout: time.Hour})
		defer c.caller.Close()
		test(t, c)
	})
}

func (c *fakeCluster) dial(_ context.Context, address string) (net.Conn, error) {
	c.dials.Add(1)
	near, far := net.Pipe()
	c.latest.Store(&far)
	go func() {
		for size := int32(0); binary.Read(far, binary.BigEndian, &size) == nil; {
			frame := make([]byte, size)
			_, _ = io.ReadFull(far, frame)
			h, _, _ := protocol.DecodeRequest(frame)
			resp := &kmsg.AllocateProducerIDsResponse{ProducerIDLen: 1000}
			if address == "broker-1:9092" {
				resp.ErrorCode = kerr.NotController.Code
			}
			if address != "broker-3:9092" {
				_, _ = far.Write(protocol.AppendResponse(nil, h.CorrelationID, resp))
			}
		}
	}()
	return near, nil
}

func (c *fakeCluster) call(t *testing.T, id int32) error {
	_, err := c.caller.Broker(t.Context(), id, kmsg.NewPtrAllocateProducerIDsRequest())
	return err
}

func TestCallerKeepsAConnectionAndReplacesADeadOne(t *testing.T) {
	withCluster(t, 2, func(t *testing.T, c *fakeCluster) {
		if err := errors.Join(c.call(t, 2), c.call(t, 2)); err != nil || c.dials.Load() != 1 {
			t.Errorf("two calls: %v, with %d dials", err, c.dials.Load())
		}
		(*c.latest.Load()).Close()
		if err := c.call(t, 2); err != nil || c.dials.Load() != 2 {
			t.Errorf("after the broker hung up: %v, with %d dials", err, c.dials.Load())
		}
		if err := c.call(t, 9); !errors.Is(err, kerr.BrokerNotAvailable) {
			t.Errorf("an unknown broker: %v", err)
		}
	})
}

func TestAConnectionIsKeptOnlyWhileItIsUsed(t *testing.T) {
	withCluster(t, 2, func(t *testing.T, c *fakeCluster) {
		for range 3 {
			if err := c.call(t, 2); err != nil || c.dials.Load() != 1 {
				t.Fatalf("%v, with %d dials", err, c.dials.Load())
			}
			time.Sleep(time.Hour - time.Second)
		}
		time.Sleep(2 * time.Second)
		if err := (*c.latest.Load()).SetDeadline(time.Time{}); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("the idle connection is still open: %v", err)
		}
	})
}

func TestCallToASilentBrokerEnds(t *testing.T) {
	for name, tc := range map[string]struct {
		event func(*fakeCluster)
		want  error
		after time.Duration
	}{
		"on the timeout":         {func(*fakeCluster) {}, context.DeadlineExceeded, time.Minute},
		"when the broker leaves": {func(c *fakeCluster) { c.cache.Apply(update(2, []int32{2})) }, kerr.BrokerNotAvailable, time.Second},
		"on Close":               {func(c *fakeCluster) { c.caller.Close() }, ErrClosed, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, 2, func(t *testing.T, c *fakeCluster) {
				time.AfterFunc(time.Second, func() { tc.event(c) })
				start := time.Now()
				if err := c.call(t, 3); !errors.Is(err, tc.want) || time.Since(start) != tc.after {
					t.Errorf("got %v after %v", err, time.Since(start))
				}
			})
		})
	}
}

func TestConnectionsToOneBrokerAreBoundedAndDelayNoOther(t *testing.T) {
	withCluster(t, 2, func(t *testing.T, c *fakeCluster) {
		var calls sync.WaitGroup
		defer calls.Wait()
		for range 3 * connectionsPerBroker {
			calls.Go(func() { _ = c.call(t, 3) })
		}
		synctest.Wait()
		if dials := c.dials.Load(); dials != connectionsPerBroker {
			t.Errorf("%d connections", dials)
		}
		start := time.Now()
		if err := c.call(t, 2); err != nil || time.Since(start) != 0 {
			t.Errorf("another broker answered %v after %v", err, time.Since(start))
		}
	})
}

func TestControllerCallFollowsTheController(t *testing.T) {
	withCluster(t, NoBroker, func(t *testing.T, c *fakeCluster) {
		go func() {
			for _, controller := range []int32{1, 3, 2} {
				time.Sleep(5 * time.Second)
				c.cache.Apply(update(controller, []int32{1, 2, 3}))
			}
		}()
		start := time.Now()
		resp, err := c.caller.Controller(t.Context(), kmsg.NewPtrAllocateProducerIDsRequest())
		if err != nil || resp.(*kmsg.AllocateProducerIDsResponse).ErrorCode != 0 || time.Since(start) != 15*time.Second {
			t.Errorf("got %+v, %v after %v", resp, err, time.Since(start))
		}
	})
}

func TestControllerCallNamesWhyItGaveUp(t *testing.T) {
	withCluster(t, 1, func(t *testing.T, c *fakeCluster) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		_, err := c.caller.Controller(ctx, kmsg.NewPtrAllocateProducerIDsRequest())
		if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, kerr.NotController) {
			t.Errorf("got %v", err)
		}
	})
}

func TestACallToThisBrokerDialsNothing(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *fakeCluster) {
		c.caller.options.BrokerID = 3
		c.caller.options.Local = func(_ context.Context, req kmsg.Request) (kmsg.Response, error) { return req.ResponseKind(), nil }
		_, err := c.caller.Controller(t.Context(), kmsg.NewPtrAllocateProducerIDsRequest())
		if err = errors.Join(err, c.call(t, 3)); err != nil || c.dials.Load() != 0 {
			t.Errorf("got %v after %d dials", err, c.dials.Load())
		}
	})
}
