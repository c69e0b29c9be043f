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
	"github.com/klamm-mq/klamm/internal/observe/status"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/server/internal/api"
	"github.com/klamm-mq/klamm/server/internal/web"
)

// start makes every check that can refuse the broker before it touches a log.
func (s *Server) start(ctx context.Context, opts Options) error {
	if err := s.readSettings(opts); err != nil {
		return err
	}
	if s.limits = newLimits(s.settings.Broker()); opts.Dedicated {
		s.limits.applyToProcess()
	}
	if err := s.probePorts(ctx); err != nil {
		return err
	}
	// This comes early, so that the health checks answer during log recovery.
	if err := s.web.Start(ctx, s.settings.Broker(), s.env.Network, s.log); err != nil {
		return err
	}
	s.onStop(s.web.Close)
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
	s.web.Store = s.store
	s.web.SetStage(web.Loading)
	if err := s.store.Load(ctx, logstore.Identity{ClusterID: s.clusterID, BrokerID: s.id}); err != nil {
		return err
	}
	s.web.SetStage(web.Registering)
	s.assemble()
	if err := s.serve(ctx); err != nil {
		return err
	}
	s.web.SetStage(web.Registered)
	defer s.web.SetStage(web.Started)
	s.background(func(ctx context.Context) {
		s.member.Run(ctx, s.configs.Run, s.followACLs, s.controller.Run, s.countSessionExpiry)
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
		MaxCleanerBytes: s.limits.cleanerBytes,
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
		Subscribers: s.newSecurity(),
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
		Dial:        s.security.dialer(static.InterBrokerListener),
		ClientID:    fmt.Sprintf("broker-%d", s.id),
		Timeout:     static.RequestTimeout,
		IdleTimeout: static.ConnectionsMaxIdle,
	})
	s.onStop(s.caller.Close)
	controlPlane := s.security.dialer(cmp.Or(static.ControlPlaneListener, static.InterBrokerListener))
	s.controller = controller.New(controller.Options{BrokerID: s.id, Settings: s.settings, Dial: controlPlane, Logger: s.log})
	s.startReplicas()
	s.startCoordinators()
	s.settings.OnChange(func() {
		s.store.Reconfigure()
		s.replicas.Reconfigure()
	})
	s.api = s.newHandler()
	s.web.Broker = web.Broker{
		ID: s.id, Replicas: s.replicas, ControllerStats: s.controller.Stats, HasInitialMetadata: s.isWelcome,
		Local: s.api.Local, Remote: s.caller.Broker, ZooKeeper: s.zooKeeperMetrics,
	}
}

func (s *Server) newHandler() *api.Handler {
	return api.New(api.Options{
		BrokerID: s.id, ClusterID: s.clusterID, Settings: s.settings, Logger: s.log, Traffic: &s.web.Traffic,
		MaxRequestMemory: s.limits.maxRequestMemory, MaxLoginFrameBytes: s.limits.maxLoginFrameBytes,
		Metadata: s.metadata, Store: s.store, Replicas: s.replicas, Groups: s.groups, Transactions: s.transactions,
		Configs: s.configs, Users: s.users, Quotas: s.quotas, ACLs: s.acls,
		Admin:            admin{s.id, s.metadata, s.controller, s.configs, s.acls, s.quotas, s.users},
		Applier:          applier{s},
		InitialMetadata:  s.welcome.over,
		Security:         s.security.listener,
		SendToController: s.caller.Controller,
		PendingDeletions: func(ctx context.Context) ([]status.Deletion, error) { return pendingDeletions(ctx, s.member.Session()) },
	})
}
