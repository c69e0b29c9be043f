package dynconfig

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/znode"
)

const (
	// notificationLife is how long Kafka, too, leaves a notification for slow
	// brokers to see.
	notificationLife = 15 * time.Minute
	purgesPerMulti   = 100
	retryDelay       = time.Second
)

// Run applies changes to the stored settings until ctx or the session ends. It
// follows the notifications, and also the coming and going of topics' nodes,
// for which nobody writes one.
func (s *Service) Run(ctx context.Context, session znode.Session) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	changed := make(chan struct{}, 1)
	notify := func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	unwatched := []string{znode.ConfigChangesPath, znode.TopicConfigsPath}
	step := func() error {
		for ; len(unwatched) > 0; unwatched = unwatched[1:] {
			if err := session.Watch(ctx, unwatched[0], znode.WatchChildren, notify); err != nil {
				return err
			}
		}
		if err := s.catchUp(ctx, session); err != nil {
			return err
		}
		return s.purge(ctx, session)
	}

	for {
		var retry <-chan time.Time
		if err := step(); ctx.Err() != nil || errors.Is(err, znode.ErrSessionEnded) {
			return
		} else if err != nil {
			s.opts.Logger.Warn("cannot follow changes to settings; trying again", "error", err)
			retry = time.After(retryDelay)
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
			return
		case <-session.Done():
			return
		}
	}
}

// catchUp reads what has changed since its last success. In a new session that
// is everything, since notifications may have been purged meanwhile.
func (s *Service) catchUp(ctx context.Context, session znode.Session) error {
	return s.inTurn(ctx, func() error {
		everything := s.synced != session
		if everything {
			if err := session.Sync(ctx); err != nil {
				return err
			}
		}
		// Notifications come first: a change made after them brings another.
		news, err := s.readNotifications(ctx, session)
		if err != nil {
			return err
		}
		everything = everything || news.incomplete
		paths, err := s.topicsToRead(ctx, session, everything)
		if err != nil {
			return err
		}
		paths = append(paths, news.paths...)
		if everything {
			subscribed, err := s.subscribedPaths(ctx, session)
			if err != nil {
				return err
			}
			paths = append(paths, subscribed...)
			paths = append(paths, znode.DefaultBrokerConfigPath, znode.BrokerConfigPath(s.opts.BrokerID))
		}
		slices.Sort(paths)
		if err := s.load(ctx, session, slices.Compact(paths)); err != nil {
			return err
		}
		s.synced, s.notifications = session, news.created
		return nil
	})
}

// news is what the notifications say.
type news struct {
	// paths are the nodes that new notifications name, and that concern us.
	paths []string
	// incomplete means that a new notification could not be read.
	incomplete bool
	// created has the creation time of every notification, by path.
	created map[string]int64
}

func (s *Service) readNotifications(ctx context.Context, session znode.Session) (news, error) {
	names, err := children(ctx, session, znode.ConfigChangesPath)
	if err != nil {
		return news{}, err
	}
	n := news{created: make(map[string]int64, len(names))}
	var unseen []string
	for _, name := range names {
		path := znode.ConfigChangesPath + "/" + name
		if created, ok := s.notifications[path]; ok {
			n.created[path] = created
		} else {
			unseen = append(unseen, path)
		}
	}
	nodes, err := znode.GetAll(ctx, session, unseen)
	for _, node := range nodes {
		if !node.Exists {
			n.incomplete = true
			continue
		}
		n.created[node.Path] = node.Stat.CreatedMillis
		if path, err := znode.DecodeConfigChange(node.Data); err != nil {
			s.opts.Logger.Warn("cannot read a change notification; reading all settings again", "path", node.Path, "error", err)
			n.incomplete = true
		} else if s.concerns(path) {
			n.paths = append(n.paths, path)
		}
	}
	return n, err
}

// topicsToRead returns the paths of the topics' nodes that have come or gone,
// or with all set, also of those that have stayed.
func (s *Service) topicsToRead(ctx context.Context, session znode.Session, all bool) ([]string, error) {
	names, err := children(ctx, session, znode.TopicConfigsPath)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, name := range names {
		path := znode.TopicConfigPath(name)
		if _, known := s.applied[path]; (all || !known) && s.concerns(path) {
			paths = append(paths, path)
		}
	}
	for path := range s.applied {
		if name, ok := topicOf(path); ok {
			if _, present := slices.BinarySearch(names, name); !present {
				paths = append(paths, path)
			}
		}
	}
	return paths, nil
}

// purge deletes old notifications. Every broker does so, and one that loses
// the race is woken again by the winner's write.
func (s *Service) purge(ctx context.Context, session znode.Session) error {
	var deletes []znode.Op
	cutoff := time.Now().Add(-notificationLife).UnixMilli()
	err := s.inTurn(ctx, func() error {
		for path, created := range s.notifications {
			if created < cutoff {
				deletes = append(deletes, znode.Delete(path, znode.AnyVersion))
			}
		}
		return nil
	})
	for batch := range slices.Chunk(deletes, purgesPerMulti) {
		if _, err := session.Multi(ctx, batch...); err != nil && !znode.Overtaken(err) {
			return err
		}
	}
	return err
}

// children treats an absent node as empty.
func children(ctx context.Context, session znode.Session, path string) ([]string, error) {
	names, err := session.Children(ctx, path)
	if errors.Is(err, znode.ErrNoNode) {
		return nil, nil
	}
	return names, err
}
