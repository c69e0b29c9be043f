package server

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"github.com/klamm-mq/klamm/internal/cluster/controller"
	"github.com/klamm-mq/klamm/internal/cluster/membership"
	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/config/dynconfig"
	"github.com/klamm-mq/klamm/logstore"
)

// start makes every check that can refuse the broker before it touches a log.
func (s *Server) start(ctx context.Context, opts Options) error {
	if err := s.readSettings(opts); err != nil {
		return err
	}
	if s.limits = newLimits(s.settings.Broker()); opts.Dedicated {
		s.limits.confineProcess()
	}
	if err := s.probePorts(ctx); err != nil {
		return err
	}
	if err := s.serveHTTP(ctx); err != nil {
		return err
	}
	if err := s.lockLogDirs(ctx); err != nil {
		return err
	}
	if err := s.join(ctx); err != nil {
		return err
	}
	if err := s.startSecurity(ctx); err != nil {
		return err
	}
	if err := s.loadACLs(ctx); err != nil {
		return err
	}
	s.vitals.stage.Store(loading)
	if err := s.store.Load(ctx, logstore.Identity{ClusterID: s.clusterID, BrokerID: s.id}); err != nil {
		return err
	}
	s.vitals.stage.Store(registering)
	s.assemble()
	if err := s.serve(ctx); err != nil {
		return err
	}
	s.vitals.stage.Store(registered)
	defer s.vitals.stage.Store(started)
	s.background(func(ctx context.Context) {
		s.member.Run(ctx, s.configs.Run, s.followACLs, s.controller.Run, s.countExpiry)
	})
	s.background(s.reportDirFailures)
	s.background(s.sweepMissedDeletions)
	return s.awaitWelcome(ctx)
}

func (s *Server) readSettings(opts Options) error {
	draft, err := config.Read(config.Sources{File: opts.PropertiesFile, Overrides: opts.Settings})
	if err != nil {
		return err
	}
	s.log = slog.New(levelFilter{logHandler(opts, draft.LogAsJSON()), &s.logLevel})
	static, warnings, err := draft.Check()
	if err == nil {
		s.settings = config.NewLive(static)
		s.logLevel.Set(s.settings.Broker().LogLevel)
	}
	for _, warning := range warnings {
		s.log.Warn(string(warning))
	}
	if err != nil {
		return err
	}
	return s.openStateChangeLog()
}

func (s *Server) lockLogDirs(ctx context.Context) (err error) {
	s.store, err = logstore.Open(ctx, logstore.Options{
		Dirs:            s.settings.Broker().LogDirs,
		Logger:          s.log,
		FS:              s.env.FS,
		Settings:        s.settings,
		MaxCleanerBytes: s.limits.cleanerMap,
	})
	if err == nil {
		s.onClose(s.store.Close)
	}
	return err
}

// join learns who this broker is, and the settings that the cluster keeps.
func (s *Server) join(ctx context.Context) error {
	static := s.settings.Broker()
	var stored *membership.Identity
	if identity, ok := s.store.Identity(); ok {
		stored = new(membership.Identity(identity))
	}
	tree, err := s.openMetadataStore(stored)
	if err != nil {
		return err
	}
	s.member, err = membership.Join(ctx, membership.Options{
		Store:               tree,
		Stored:              stored,
		BrokerID:            static.ID,
		GenerateBrokerID:    static.GenerateID,
		MaxReservedBrokerID: static.MaxReservedID,
		SessionTimeout:      static.ZooKeeperSessionTimeout,
		Logger:              s.log,
	})
	if err != nil {
		return err
	}
	s.onClose(s.member.Close)
	s.id, s.clusterID = s.member.BrokerID(), s.member.ClusterID()

	s.configs = dynconfig.New(dynconfig.Options{
		BrokerID: s.id,
		Live:     s.settings,
		Session:  s.member.Session,
		TopicExists: func(name string) bool {
			_, exists := s.metadata.Snapshot().Topic(name)
			return exists
		},
		Logger:      s.log,
		LogLevel:    &s.logLevel,
		Subscribers: append(s.followSecurity(), s.followQuotas()...),
	})
	if err := s.member.WhileAnswering(ctx, s.configs.LoadAll); err != nil {
		return fmt.Errorf("reading the cluster's settings: %w", err)
	}
	return nil
}

func (s *Server) openMetadataStore(stored *membership.Identity) (membership.Store, error) {
	if s.env.Store != nil {
		return s.env.Store, nil
	}
	zooKeeper, err := membership.ZooKeeperOptions(s.settings.Broker(), s.env.Network, javaOptions(), s.log)
	if err != nil {
		return nil, err
	}
	store, err := membership.OpenStore(membership.StoreOptions{LogDirs: s.LogDirs(), Stored: stored, ZooKeeper: zooKeeper})
	if err == nil {
		s.onClose(store.Close)
	}
	return store, err
}

// assemble makes the parts that serve requests.
func (s *Server) assemble() {
	static := s.settings.Broker()
	s.caller = metadata.NewCaller(metadata.CallerOptions{
		Cache:       s.metadata,
		Listener:    static.InterBrokerListener,
		Dial:        s.dialer(static.InterBrokerListener),
		ClientID:    fmt.Sprintf("broker-%d", s.id),
		Timeout:     static.RequestTimeout,
		IdleTimeout: static.ConnectionsMaxIdle,
	})
	s.onStop(s.caller.Close)
	controlPlane := s.dialer(cmp.Or(static.ControlPlaneListener, static.InterBrokerListener))
	s.controller = controller.New(controller.Options{BrokerID: s.id, Settings: s.settings, Dial: controlPlane, Logger: s.log})
	s.startReplicas()
	s.startCoordinators()
	s.settings.OnChange(func() {
		s.store.Reconfigure()
		s.replicas.Reconfigure()
	})
}

// levelFilter lets klamm.log.level, which can change, govern any handler.
type levelFilter struct {
	slog.Handler
	level slog.Leveler
}

func (f levelFilter) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= f.level.Level() && f.Handler.Enabled(ctx, level)
}

func (f levelFilter) WithAttrs(attrs []slog.Attr) slog.Handler {
	return levelFilter{f.Handler.WithAttrs(attrs), f.level}
}

func (f levelFilter) WithGroup(name string) slog.Handler {
	return levelFilter{f.Handler.WithGroup(name), f.level}
}
