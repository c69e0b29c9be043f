package memstore

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/zk/storetest"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

func TestContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) znode.Store { return New() })
}

func TestFaults(t *testing.T) {
	for name, c := range map[string]struct {
		fault   Fault
		want    error
		applied bool
	}{
		"lost request":       {Fault{Err: znode.ErrUnknownOutcome}, znode.ErrUnknownOutcome, false},
		"lost answer":        {Fault{LoseResponse: true}, znode.ErrUnknownOutcome, true},
		"delay":              {Fault{Delay: time.Second}, nil, true},
		"delay past the end": {Fault{Delay: time.Hour}, context.DeadlineExceeded, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store, start := New(), time.Now()
				s := storetest.Connect(t, store)
				store.Intercept(func(int64, []znode.Op) Fault { return c.fault })
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				_, err := s.Multi(ctx, znode.Create("/a", nil))
				applied := storetest.Read(t, s, "/a").Exists
				if !errors.Is(err, c.want) || applied != c.applied || time.Since(start) != min(c.fault.Delay, time.Minute) {
					t.Errorf("got %v after %v, applied %t", err, time.Since(start), applied)
				}
			})
		})
	}
}

func TestDisconnectedSessionWaitsAndIsNotifiedOnReconnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := New()
		cut, other := storetest.Connect(t, store), storetest.Connect(t, store)
		changed := storetest.Watch(t, cut, "/a", znode.WatchData)
		heal := store.Disconnect(cut.ID())
		storetest.Write(t, other, znode.Create("/a", nil))
		synced := make(chan error, 1)
		go func() { synced <- cut.Sync(t.Context()) }()
		synctest.Wait()
		if len(changed) > 0 || len(synced) > 0 {
			t.Fatal("a disconnected session was served")
		}
		heal()
		storetest.Must(t, <-synced)
		storetest.Await(t, changed, "the missed change")
	})
}

func TestExpiryEndsCallsThatWaitOutAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := New()
		s, other := storetest.Connect(t, store), storetest.Connect(t, store)
		defer store.Outage()()
		time.AfterFunc(time.Second, func() { store.Expire(s.ID()) })
		if err := s.Sync(t.Context()); !errors.Is(err, znode.ErrSessionEnded) {
			t.Errorf("Sync = %v", err)
		}
		if live := store.Sessions(); !slices.Equal(live, []int64{other.ID()}) {
			t.Errorf("live sessions %v", live)
		}
	})
}

func TestEnsurePathRetriesAfterLostResponsesAndConflicts(t *testing.T) {
	store := New()
	s, other := storetest.Connect(t, store), storetest.Connect(t, store)
	conflicted := false
	store.Intercept(func(session int64, _ []znode.Op) Fault {
		if session == other.ID() {
			return Fault{}
		}
		if !conflicted {
			conflicted = true
			storetest.Write(t, other, znode.Create("/a", nil))
			return Fault{}
		}
		return Fault{LoseResponse: true}
	})
	storetest.Must(t, znode.EnsurePath(t.Context(), s, "/a/b"))
	if !storetest.Read(t, s, "/a/b").Exists {
		t.Error("/a/b is missing")
	}
}
