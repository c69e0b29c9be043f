package server

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/network/memnet"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
)

// memCluster starts the brokers of one cluster, all in memory.
type memCluster struct {
	t     *testing.T
	tree  *memstore.Store
	net   *memnet.Net
	disks [2]*memfs.FS
}

func withMemCluster(t *testing.T, test func(*memCluster)) {
	synctest.Test(t, func(t *testing.T) {
		test(&memCluster{t: t, tree: memstore.New(), net: memnet.New(), disks: [2]*memfs.FS{memfs.New(), memfs.New()}})
	})
}

func (e *memCluster) start(ctx context.Context, id int) (*Server, error) {
	host := fmt.Sprint("broker", id)
	env := Environment{FS: e.disks[id], Network: e.net.Host(host), Store: e.tree}
	return env.Start(ctx, testOptions(e.t, "zookeeper.connect=in-memory", "log.dirs=/data", fmt.Sprint("broker.id=", id), "listeners=PLAINTEXT://"+host+":9092"))
}

func (e *memCluster) mustStart(id int) *Server {
	s, err := e.start(e.t.Context(), id)
	must(e.t, err)
	e.t.Cleanup(func() { must(e.t, s.Close()) })
	return s
}

func TestControlledShutdownDoesNotWaitOutAZooKeeperOutage(t *testing.T) {
	withMemCluster(t, func(e *memCluster) {
		controller, other := e.mustStart(0), e.mustStart(1)
		defer e.tree.Outage()()
		for _, s := range []*Server{other, controller} {
			began := time.Now()
			must(e.t, s.Shutdown(e.t.Context()))
			// Docker kills a container 10 seconds after asking it to stop.
			if took := time.Since(began); took >= 10*time.Second {
				e.t.Errorf("broker %d took %v to stop", s.id, took)
			}
			_, err := e.disks[s.id].Stat("/data/.kafka_cleanshutdown")
			must(e.t, err)
		}
	})
}

func TestAStartThatIsInterruptedAtAnyDiskOperationLeavesNothingBehind(t *testing.T) {
	for step, interrupted := int64(0), true; interrupted; step++ {
		withMemCluster(t, func(e *memCluster) {
			ctx, cancel := context.WithCancel(e.t.Context())
			defer cancel()
			var operations atomic.Int64
			e.disks[0].Intercept(func(memfs.Op) error {
				if operations.Add(1) > step {
					cancel()
				}
				return nil
			})
			s, err := e.start(ctx, 0)
			if interrupted = ctx.Err() != nil; err == nil {
				must(e.t, s.Close())
			} else if !errors.Is(err, context.Canceled) {
				e.t.Fatalf("at operation %d: %v", step, err)
			}
			equal(e.t, "sessions", len(e.tree.Sessions()), 0)
			equal(e.t, "open files", e.disks[0].OpenFiles(), 0)
			e.mustStart(0)
		})
	}
}
