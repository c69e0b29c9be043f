package server

import (
	"context"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/wake"
	"github.com/klamm-mq/klamm/logstore"
)

const (
	// generationInterval is how old a backup of a running broker must be to be recognised.
	generationInterval = time.Minute
	// A generation visits every log, and a failover asks for one with every role. The pause
	// between two keeps that from taking a whole core.
	generationPausePerLog = 20 * time.Microsecond
	// lastGenerationTimeout keeps an unreachable ZooKeeper from delaying a shutdown.
	lastGenerationTimeout = time.Second
)

// loadLogs recovers the logs, and compares them with what the metadata remembers.
func (s *Server) loadLogs(ctx context.Context) error {
	history, err := s.mode.history(ctx)
	if err != nil {
		return err
	}
	s.store.SetHistory(history)
	if err := s.store.Load(ctx, logstore.Identity{ClusterID: s.clusterID, BrokerID: s.id}); err != nil {
		return err
	}
	// This runs once the replicas have stopped, so a copy that was made earlier is older.
	// An idle broker needs it too: an earlier copy of the metadata still has it in each ISR.
	s.onStop(func() {
		ctx, cancel := context.WithTimeout(context.Background(), lastGenerationTimeout)
		defer cancel()
		_ = s.mode.advanceGeneration(ctx) // The next start advances it.
	})
	return nil
}

// advanceGenerations starts a generation at once, and another whenever one has grown old
// and the logs have changed in it, or the store asks.
func (s *Server) advanceGenerations(ctx context.Context) {
	for due := true; ctx.Err() == nil; due = due || s.store.ChangedInGeneration() {
		wait := generationInterval
		if due {
			if due = s.mode.advanceGeneration(ctx) != nil; due {
				wait = time.Second // The disk or the session has reported it.
			}
			wake.After(ctx, time.Duration(s.store.LogCount())*generationPausePerLog)
		}
		select {
		case <-s.store.GenerationDue():
			due = true
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}
