package server

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
)

// welcomeWait bounds the wait for the controller's first words to this broker.
const welcomeWait = 5 * time.Second

// welcome is the last step of start-up: the controller describes the cluster
// and gives the local replicas their roles. Until then, clients that ask about
// the cluster wait, rather than hear that it is empty or be sent to a leader
// that does not know it yet.
type welcome struct {
	news     chan struct{}
	hasRoles atomic.Bool
	over     chan struct{}
}

// heard notes a request from the controller.
func (w *welcome) heard(gaveRoles bool) {
	if gaveRoles {
		w.hasRoles.Store(true)
	}
	signal(w.news)
}

func (s *Server) awaitWelcome(ctx context.Context) error {
	defer close(s.welcome.over)
	timeout := time.NewTimer(welcomeWait)
	defer timeout.Stop()
	for !s.isWelcome() {
		select {
		case <-s.welcome.news:
		case <-ctx.Done():
			return ctx.Err()
		case <-timeout.C:
			if len(s.metadata.Snapshot().Brokers()) == 0 {
				s.log.Warn("the controller has not reached this broker yet; check that it can connect to advertised.listeners", "advertised", s.advertised)
			}
			return nil
		}
	}
	return nil
}

func (s *Server) isWelcome() bool {
	snapshot := s.metadata.Snapshot()
	hasRoleForUs := func(t *metadata.Topic) bool {
		return slices.ContainsFunc(t.Partitions, func(p *metadata.Partition) bool {
			return p.Leader != metadata.NoBroker && slices.Contains(p.Replicas, s.id)
		})
	}
	return len(snapshot.Brokers()) > 0 && (s.welcome.hasRoles.Load() || !slices.ContainsFunc(snapshot.Topics(), hasRoleForUs))
}

// signal wakes the reader of a channel of capacity 1, if it is not due to wake.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
