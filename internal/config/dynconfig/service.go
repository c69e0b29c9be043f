// Package dynconfig keeps a broker's config.Live in step with the settings
// under /config, and serves the requests that describe and alter them. Package
// config decides what is valid; this one stores it and spreads the word.
//
// Service.turn is the only lock. It is held while reading the store and
// changing Live, so that an older read never overwrites a newer one. Live's
// change callbacks therefore run under it, and must not call the Service.
// No goroutine outlives the call that started it.
package dynconfig

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Options configure a Service.
type Options struct {
	BrokerID int32
	Live     *config.Live
	// Session returns the broker's current session.
	Session func() znode.Session
	// TopicExists answers from the broker's metadata.
	TopicExists func(name string) bool
	// Logger may be nil.
	Logger *slog.Logger
	// LogLevel is the level that clients see and change as the logger "root".
	// If it is nil, they cannot change it.
	LogLevel *slog.LevelVar
	// Subscribers hear of a change after Live does.
	Subscribers []Subscriber
}

// Service is one broker's dynamic settings. It is safe for concurrent use.
type Service struct {
	opts Options

	// turn is a lock that a waiter can give up on. It guards the fields below.
	turn chan struct{}
	// applied has the version in force of each node of settings, by path.
	applied map[string]znode.Stat
	// notifications has the creation time of each one acted on, by path.
	notifications map[string]int64
	// synced is the session in which every node was last read.
	synced znode.Session
}

// New returns a Service that has read nothing yet.
func New(opts Options) *Service {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	return &Service{opts: opts, turn: make(chan struct{}, 1), applied: map[string]znode.Stat{}}
}

// inTurn runs read once no other is running.
func (s *Service) inTurn(ctx context.Context, read func() error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
		return read()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// LoadAll reads every stored setting, and writes nothing. It must succeed
// before logs are loaded, or retention would run on the defaults.
func (s *Service) LoadAll(ctx context.Context, session znode.Session) error {
	own, err := znode.Lookup(ctx, session, znode.BrokerConfigPath(s.opts.BrokerID))
	if err == nil {
		err = s.catchUp(ctx, session)
	}
	if err != nil {
		return fmt.Errorf("reading the settings under %s: %w", znode.ConfigPath, err)
	}
	values, _ := znode.DecodeConfig(own.Data) // catchUp has reported a failure
	if err := s.opts.Live.CheckStoredListeners(values); err != nil {
		return fmt.Errorf("znode %s: %w", own.Path, err)
	}
	return nil
}

// Refresh brings these topics' settings up to date with every write completed
// so far. A topic's replicas are created only after it, because the watch may
// not yet have reported the new topic.
func (s *Service) Refresh(ctx context.Context, topics []string) error {
	paths := make([]string, 0, len(topics))
	for _, name := range topics {
		if topic.ValidateName(name) == nil {
			paths = append(paths, znode.TopicConfigPath(name))
		}
	}
	return s.refresh(ctx, paths)
}

func (s *Service) refresh(ctx context.Context, paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	session := s.opts.Session()
	if err := session.Sync(ctx); err != nil {
		return err
	}
	return s.inTurn(ctx, func() error { return s.load(ctx, session, paths) })
}

// topicOf returns the topic whose settings are at path.
func topicOf(path string) (name string, ok bool) {
	name, ok = strings.CutPrefix(path, znode.TopicConfigsPath+"/")
	return name, ok && topic.ValidateName(name) == nil
}

// concerns reports whether path holds settings that this broker uses.
func (s *Service) concerns(path string) bool {
	_, isTopic := topicOf(path)
	return isTopic || path == znode.DefaultBrokerConfigPath || path == znode.BrokerConfigPath(s.opts.BrokerID) || s.subscribed(path)
}

// load reads the nodes at paths, which all concern us, and applies those that
// have changed. The caller has the turn.
func (s *Service) load(ctx context.Context, session znode.Session, paths []string) error {
	nodes, err := znode.GetAll(ctx, session, paths)
	if err != nil {
		return err
	}
	topics := map[string]config.Stored{}
	for _, node := range nodes {
		if stat, existed := s.applied[node.Path]; existed == node.Exists && stat == node.Stat {
			continue
		}
		delete(s.applied, node.Path)
		if node.Exists {
			s.applied[node.Path] = node.Stat
		}

		values, err := znode.DecodeConfig(node.Data)
		if err != nil {
			s.opts.Logger.Error("cannot read stored settings; keeping those in force", "path", node.Path, "error", err)
		}
		stored := config.Stored{Values: values, Unreadable: err != nil}
		if name, ok := topicOf(node.Path); ok {
			topics[name] = stored
		} else if node.Path == znode.DefaultBrokerConfigPath {
			s.report(node.Path, s.opts.Live.SetBroker(config.ScopeCluster, stored))
		} else if node.Path == znode.BrokerConfigPath(s.opts.BrokerID) {
			s.report(node.Path, s.opts.Live.SetBroker(config.ScopeBroker, stored))
		}
		s.publish(node.Path, values)
	}
	for name, warnings := range s.opts.Live.SetTopics(topics) {
		s.report(znode.TopicConfigPath(name), warnings)
	}
	return nil
}

func (s *Service) report(path string, warnings []config.Warning) {
	for _, warning := range warnings {
		s.opts.Logger.Warn(string(warning), "path", path)
	}
}
