package server

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// missedDeletions finds the topics that were deleted while the controller could
// not reach this broker. The controller announces a deletion only while it is
// under way, so such a topic would be listed here until a restart.
type missedDeletions struct {
	// link is the pair of epochs under which the controller last wrote. Within
	// one, nothing is missed. It changes only under replica.Manager.Obey.
	link controllerLink
	// suspects is the view from before the link changed.
	suspects atomic.Pointer[metadata.Snapshot]
	due      chan struct{}
}

type controllerLink struct {
	controllerEpoch int32
	brokerEpoch     int64
}

func (d *missedDeletions) note(link controllerLink, before *metadata.Snapshot) {
	if link != d.link {
		d.link = link
		d.suspects.Store(before)
		signal(d.due)
	}
}

func (s *Server) sweepMissedDeletions(ctx context.Context) {
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.missed.due:
		case <-retry:
		}
		if retry = nil; s.forgetDeleted(ctx, s.missed.suspects.Load().Topics()) != nil {
			retry = time.After(time.Second)
		}
	}
}

func (s *Server) forgetDeleted(ctx context.Context, suspects []*metadata.Topic) error {
	if len(suspects) == 0 {
		return nil
	}
	session := s.member.Session()
	if err := session.Sync(ctx); err != nil {
		return err
	}
	existing, err := session.Children(ctx, znode.TopicsPath)
	if err != nil {
		return err
	}
	s.metadata.Forget(slices.DeleteFunc(slices.Clone(suspects), func(t *metadata.Topic) bool {
		_, exists := slices.BinarySearch(existing, t.Name)
		return exists
	}))
	return nil
}
