package producerid

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/zksource"
	"github.com/klamm-mq/klamm/internal/config/configtest"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

type (
	request  = kmsg.AllocateProducerIDsRequest
	response = kmsg.AllocateProducerIDsResponse
)

// controller answers after a second.
type controller func(*request) response

func (c controller) Controller(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	select {
	case <-time.After(time.Second):
		return new(c(req.(*request))), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func start(t *testing.T, options Options, settings ...string) *Allocator {
	options.Settings, options.Logger = configtest.New(t, settings...), slog.New(slog.DiscardHandler)
	if options.BrokerEpoch == nil {
		options.BrokerEpoch = func() int64 { return 1 }
	}
	if options.Skip == nil {
		options.Skip = func(context.Context) error { return nil }
	}
	a := New(options)
	t.Cleanup(a.Close)
	return a
}

func TestOnlyTheFirstIDWaitsForTheController(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var blocks atomic.Int64
		a := start(t, Options{Caller: controller(func(*request) response {
			return response{ProducerIDStart: 5000 * (blocks.Add(1) - 1), ProducerIDLen: 1000}
		})})
		time.Sleep(time.Minute)
		if blocks.Load() != 0 {
			t.Fatal("a block was claimed before any id was needed")
		}
		for i := range int64(2500) {
			began := time.Now()
			id, err := a.Next(t.Context())
			if want := i/1000*5000 + i%1000; err != nil || id != want || (time.Since(began) > 0) != (i == 0) {
				t.Fatalf("got %d, %v after %v; want %d", id, err, time.Since(began), want)
			}
			time.Sleep(20 * time.Millisecond)
		}
		if blocks.Load() != 3 {
			t.Errorf("%d blocks were claimed for 2500 ids", blocks.Load())
		}
	})
}

func TestClientsRetryUntilTheBrokerEpochIsCurrent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var epoch atomic.Int64
		a := start(t, Options{BrokerID: 3, BrokerEpoch: epoch.Load, Caller: controller(func(req *request) response {
			if req.BrokerID != 3 || req.BrokerEpoch != 77 {
				return response{ErrorCode: kerr.StaleBrokerEpoch.Code}
			}
			return response{ProducerIDStart: 2000, ProducerIDLen: 1000}
		})})
		if _, err := a.Next(t.Context()); !errors.Is(err, kerr.CoordinatorLoadInProgress) {
			t.Fatalf("with a stale epoch: %v", err)
		}
		epoch.Store(77)
		if id, err := a.Next(t.Context()); id != 2000 || err != nil {
			t.Fatalf("got %d, %v", id, err)
		}
	})
}

func TestUnsoundBlocksAreNotUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		offers := [][2]int64{{-5, 10}, {10, 2}, {11, 5}, {20, 0}, {math.MaxInt64 - 1, 5}, {30, 1000}}
		a := start(t, Options{Caller: controller(func(*request) response {
			offer := offers[0]
			offers = offers[1:]
			return response{ProducerIDStart: offer[0], ProducerIDLen: int32(offer[1])}
		})})
		for _, want := range []int64{10, 11, 30} {
			if id, err := a.Next(t.Context()); id != want || err != nil {
				t.Fatalf("got %d, %v; want %d", id, err, want)
			}
		}
	})
}

func TestCloseEndsAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := start(t, Options{Caller: controller(func(*request) response { return response{} })})
		time.AfterFunc(time.Millisecond, a.Close)
		began := time.Now()
		if _, err := a.Next(t.Context()); err == nil || time.Since(began) != time.Millisecond {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestBrokersOfAnOldProtocolShareTheZnode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		defer store.Close()
		var writes atomic.Int32
		store.Intercept(func(int64, []znode.Op) memstore.Fault {
			return memstore.Fault{Delay: time.Millisecond, LoseResponse: writes.Add(1)%3 == 0}
		})
		session, err := store.Connect(t.Context())
		if err != nil {
			t.Fatal(err)
		}

		const brokers, each = 3, 2500
		ids := make([]int64, brokers*each)
		var clients sync.WaitGroup
		for broker := range int32(brokers) {
			source := zksource.New(zksource.Options{Member: member{id: broker, session: session}})
			a := start(t, Options{BrokerID: broker, Claim: source.ClaimProducerIDs}, "inter.broker.protocol.version=2.8")
			for share := range slices.Chunk(ids[broker*each:][:each], each/5) {
				clients.Go(func() {
					for i := range share {
						id, err := a.Next(t.Context())
						if share[i] = id; err != nil {
							t.Error(err)
						}
					}
				})
			}
		}
		clients.Wait()

		slices.Sort(ids)
		data, _, _ := session.Get(t.Context(), znode.ProducerIDBlockPath)
		next, err := znode.NextProducerIDBlock(data, 0)
		if unique := len(slices.Compact(slices.Clone(ids))); err != nil || unique != len(ids) || ids[len(ids)-1] >= next.First {
			t.Errorf("%d distinct ids of %d, the highest %d; the znode holds %s (%v)", unique, len(ids), ids[len(ids)-1], data, err)
		}
	})
}

type member struct {
	zksource.Member
	id      int32
	session znode.Session
}

func (m member) BrokerID() int32        { return m.id }
func (m member) Session() znode.Session { return m.session }

func TestEachBrokerEpochSkipsBeforeItsFirstBlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var epoch, next, skips atomic.Int64
		a := start(t, Options{
			BrokerEpoch: epoch.Load,
			Skip: func(context.Context) error {
				if skips.Add(1) == 1 {
					return errors.New("no answer")
				}
				next.Add(1000)
				return nil
			},
			Caller: controller(func(*request) response { return response{ProducerIDStart: next.Add(1) - 1, ProducerIDLen: 1} }),
		})
		for i, want := range []int64{1000, 1001, 1002, 2003} {
			if id, err := a.Next(t.Context()); id != want || err != nil {
				t.Fatalf("got %d, %v; want %d", id, err, want)
			}
			synctest.Wait() // The next block is being fetched.
			epoch.Store(int64(min(i, 1)))
		}
	})
}
