// Package dynconfig serves the requests that describe and alter the settings of
// topics and brokers. Package config decides what is valid, and the source of
// the cluster's metadata stores it. It takes no locks, and no goroutine outlives
// the call that started it.
package dynconfig

import (
	"log/slog"

	"github.com/klamm-mq/klamm/internal/config"
)

// Entity is what a set of settings belongs to: a topic, this broker, or the
// cluster.
type Entity struct {
	Scope config.Scope
	Topic string // for config.ScopeTopic
}

// Options configure a Service.
type Options struct {
	BrokerID int32
	Live     *config.Live
	Store    config.Store[Entity]
	// TopicExists answers from the broker's metadata.
	TopicExists func(name string) bool
	Logger      *slog.Logger
	// LogLevel is the level that clients see and change as the logger "root".
	// If it is nil, they cannot change it.
	LogLevel *slog.LevelVar
}

// Service is safe for concurrent use.
type Service struct{ opts Options }

// New returns a Service.
func New(opts Options) *Service { return &Service{opts} }
