package server

import (
	"context"
	"fmt"
	"time"

	"github.com/klamm-mq/klamm/internal/cluster/membership"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/logstore"
)

const (
	// generationInterval is how old a backup of a running broker must be to be recognised.
	generationInterval = time.Minute
	// lastGenerationTimeout keeps an unreachable ZooKeeper from delaying a shutdown.
	lastGenerationTimeout = time.Second
)

// loadLogs recovers the logs, and compares them with what the metadata remembers.
func (s *Server) loadLogs(ctx context.Context) error {
	history := logstore.History{Assigned: func(ctx context.Context, wanted func(topic.Partition) bool) (assigned []topic.Partition, err error) {
		err = s.member.WhileAnswering(ctx, func(ctx context.Context) (err error) {
			assigned, err = s.member.Assigned(ctx, wanted)
			return err
		})
		return assigned, err
	}}
	if err := s.member.WhileAnswering(ctx, func(ctx context.Context) (err error) {
		history.Generations, err = s.member.Generations(ctx)
		return err
	}); err != nil {
		return fmt.Errorf("reading the generations of the log directories: %w", err)
	}
	s.store.SetHistory(history)
	if err := s.store.Load(ctx, logstore.Identity{ClusterID: s.clusterID, BrokerID: s.id}); err != nil {
		return err
	}
	// This runs once the replicas have stopped, so a copy that was made earlier is older.
	// An idle broker needs it too: an earlier copy of the metadata still has it in each ISR.
	s.onStop(func() {
		if s.member.Epoch() != membership.NoEpoch {
			ctx, cancel := context.WithTimeout(context.Background(), lastGenerationTimeout)
			defer cancel()
			_ = s.store.AdvanceGeneration(ctx, s.member.PublishGenerations) // The next start advances it.
		}
	})
	return nil
}

// advanceGenerations starts a generation at once, and another whenever one has grown old
// and the logs have changed in it, or the store asks.
func (s *Server) advanceGenerations(ctx context.Context) {
	for due := true; ctx.Err() == nil; due = due || s.store.ChangedInGeneration() {
		wait := generationInterval
		if due {
			if due = s.store.AdvanceGeneration(ctx, s.member.PublishGenerations) != nil; due {
				wait = time.Second // The disk or the session has reported it.
			}
		}
		select {
		case <-s.store.GenerationDue():
			due = true
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}
