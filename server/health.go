package server

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/internal/observe/metrics"
	"github.com/klamm-mq/klamm/internal/observe/status"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// scrapePatience bounds each of a scrape's questions to ZooKeeper and to other
// brokers. Together they fit well into Prometheus's default of ten seconds.
const scrapePatience = 2 * time.Second

// stage is how far start-up has come. It tells the HTTP listener, which runs
// meanwhile, which of the Server's fields are set.
type stage = int32

const (
	joining stage = iota
	loading       // the store is open
	registering
	registered // every part exists
	started
)

// vitals are what the health checks and the metrics need beyond the parts.
type vitals struct {
	stage    atomic.Int32
	stopping atomic.Bool
	expiries atomic.Int64
}

func (s *Server) health() status.Health {
	switch stage := s.vitals.stage.Load(); {
	case s.vitals.stopping.Load():
		return status.Health{Phase: status.Stopping, Detail: "stopping"}
	case stage == joining:
		return status.Health{Phase: status.Joining, Detail: "joining the cluster"}
	case stage == loading:
		stats := s.store.Stats()
		return status.Health{
			Phase:    status.Loading,
			Detail:   fmt.Sprintf("loading logs: %d of %d", stats.LogsLoaded, stats.LogsFound),
			Recovery: &status.Recovery{LogsLoaded: stats.LogsLoaded, Logs: stats.LogsFound, CheckedBytes: stats.RecoveredBytes},
		}
	case stage == registering:
		return status.Health{Phase: status.Registering, Detail: "registering; after a crash, that waits for the old session to expire"}
	case stage == started:
		if _, listed := s.metadata.Snapshot().Broker(s.id); listed && s.isWelcome() {
			return status.Health{Ready: true, Phase: status.Serving, Detail: "serving"}
		}
	}
	return status.Health{Phase: status.Waiting, Detail: "waiting to hear from the controller"}
}

// countExpiry runs once in each ZooKeeper session.
func (s *Server) countExpiry(ctx context.Context, session znode.Session) {
	<-ctx.Done()
	select {
	case <-session.Done():
		s.vitals.expiries.Add(1)
	default:
	}
}

func (s *Server) readMetrics(ctx context.Context) metrics.Snapshot {
	reading, stage := metrics.Snapshot{Ready: s.health().Ready}, s.vitals.stage.Load()
	if stage >= loading {
		reading.Storage = s.store.Stats()
	}
	if stage < registered || s.vitals.stopping.Load() {
		return reading
	}
	reading.Running = &metrics.Running{
		Brokers:     len(s.metadata.Snapshot().Brokers()),
		Controller:  s.controller.Stats(),
		Replicas:    s.replicas.Stats(),
		Dirs:        s.store.Dirs(),
		DamagedLogs: len(s.store.Offline()),
	}
	// A broker always describes the cluster to itself.
	reading.Running.Groups, _ = status.GatherGroups(ctx, status.Source{Send: s.askBroker, Timeout: scrapePatience}, s.id)
	if !s.Embedded() {
		ctx, cancel := context.WithTimeout(ctx, scrapePatience)
		defer cancel()
		began := time.Now()
		_, err := s.member.Session().Children(ctx, znode.BrokerIDsPath)
		reading.Running.ZooKeeper = &metrics.ZooKeeper{Connected: err == nil, ReadTime: time.Since(began), Expiries: s.vitals.expiries.Load()}
	}
	return reading
}
