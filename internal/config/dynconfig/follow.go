package dynconfig

import (
	"context"
	"errors"
	"slices"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Run applies changes to the stored settings until ctx or the session ends. It
// follows the notifications, and also the coming and going of topics' nodes,
// for which nobody writes one.
func (s *Service) Run(ctx context.Context, session znode.Session) {
	step := func(ctx context.Context) error {
		if err := s.catchUp(ctx, session); err != nil {
			return err
		}
		var seen map[string]int64
		if err := s.inTurn(ctx, func() error { seen = s.notifications; return nil }); err != nil {
			return err
		}
		return znode.PurgeNotifications(ctx, session, seen)
	}
	znode.OnChildChange(ctx, session, []string{znode.ConfigChangesPath, znode.TopicConfigsPath}, step, func(err error) {
		s.opts.Logger.Warn("cannot follow changes to settings; trying again", "error", err)
	})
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
	nodes, created, err := znode.ReadNotifications(ctx, session, s.notifications, znode.ConfigChangesPath)
	n := news{created: created}
	for _, node := range nodes {
		if !node.Exists {
			n.incomplete = true
			continue
		}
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

// children treats an absent node as empty.
func children(ctx context.Context, session znode.Session, path string) ([]string, error) {
	names, err := session.Children(ctx, path)
	if errors.Is(err, znode.ErrNoNode) {
		return nil, nil
	}
	return names, err
}
