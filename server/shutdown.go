package server

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Without ZooKeeper the attempts at a handover take minutes, and a service
// manager would kill the broker before it had flushed its logs.
const (
	zooKeeperPatience      = 5 * time.Second
	zooKeeperProbeInterval = 500 * time.Millisecond
)

// handOver is the controlled part of a shutdown. Whatever comes of it, the
// broker may stop: the controller then elects leaders as after a crash.
func (s *Server) handOver(ctx context.Context) {
	static := s.settings.Broker()
	if !static.ControlledShutdown || static.Embedded() {
		return
	}
	s.replicas.BeginControlledShutdown()

	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	watcher.Go(func() { giveUp(s.awaitZooKeeperLoss(ctx)) })

	for attempt := 1; ; attempt++ {
		stuck, err := s.askToLeave(ctx)
		switch {
		case err == nil && len(stuck) == 0:
			return
		case err == nil:
			err = fmt.Errorf("%d partitions, such as %s, have no other replica in sync", len(stuck), stuck[0])
		case ctx.Err() != nil:
			err = context.Cause(ctx)
		}
		// Waiting helps only if a live replica can still catch up.
		hopeless := len(stuck) > 0 && !slices.ContainsFunc(stuck, s.hasLiveFollower)
		if hopeless || attempt >= static.ControlledShutdownMaxRetries || ctx.Err() != nil {
			s.log.Warn("stopping without handing over every partition", "error", err)
			return
		}
		s.log.Info("cannot hand over every partition yet; trying again", "error", err)
		s.awaitSuccessors(ctx, stuck)
	}
}

// awaitZooKeeperLoss returns why ZooKeeper is of no more use, once it is.
func (s *Server) awaitZooKeeperLoss(ctx context.Context) error {
	ticker := time.NewTicker(zooKeeperProbeInterval)
	defer ticker.Stop()
	for {
		probe, cancel := context.WithTimeout(ctx, zooKeeperPatience)
		_, err := s.member.Session().Children(probe, znode.BrokerIDsPath)
		cancel()
		if err != nil {
			return fmt.Errorf("no leadership can move without ZooKeeper: %w", err)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// askToLeave returns the partitions that this broker must still lead.
func (s *Server) askToLeave(ctx context.Context) ([]topic.Partition, error) {
	static := s.settings.Broker()
	ctx, cancel := context.WithTimeout(ctx, static.ControllerSocketTimeout)
	defer cancel()

	req := kmsg.NewPtrControlledShutdownRequest()
	req.Version, req.BrokerID, req.BrokerEpoch = static.InterBrokerProtocol.RequestVersion(kmsg.ControlledShutdown), s.id, s.member.Epoch()
	answer, err := s.caller.Controller(ctx, req)
	if err != nil {
		return nil, fmt.Errorf("asking the controller: %w", err)
	}
	resp := answer.(*kmsg.ControlledShutdownResponse)
	var stuck []topic.Partition
	for _, p := range resp.PartitionsRemaining {
		stuck = append(stuck, topic.Partition{Topic: p.Topic, Index: p.Partition})
	}
	return stuck, kerr.ErrorForCode(resp.ErrorCode)
}

func (s *Server) hasLiveFollower(id topic.Partition) bool {
	snapshot := s.metadata.Snapshot()
	partition, _ := snapshot.Partition(id)
	return slices.ContainsFunc(partition.Replicas, func(replica int32) bool {
		_, alive := snapshot.Broker(replica)
		return alive && replica != s.id
	})
}

// awaitSuccessors waits out the backoff, unless every stuck partition gains an
// in-sync follower or loses its last live one before then.
func (s *Server) awaitSuccessors(ctx context.Context, stuck []topic.Partition) {
	ctx, cancel := context.WithTimeout(ctx, s.settings.Broker().ControlledShutdownRetryBackoff)
	defer cancel()
	// Either way, the next attempt follows.
	_ = s.metadata.Await(ctx, func(snapshot *metadata.Snapshot) bool {
		return len(stuck) > 0 && !slices.ContainsFunc(stuck, func(id topic.Partition) bool {
			partition, _ := snapshot.Partition(id)
			return len(partition.ISR) < 2 && s.hasLiveFollower(id)
		})
	})
}
