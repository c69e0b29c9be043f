package logstore

import (
	"log/slog"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/sys/vfs"
)

// Options configures a Store.
type Options struct {
	// Dirs is log.dirs.
	Dirs []string
	// FS holds the directories. Nil means the operating system's.
	FS vfs.FS
	// Settings may change while the Store runs. Reconfigure then applies them.
	// A Store that is only opened, and never loaded, needs none.
	Settings config.View
	// MaxCleanerBytes, if positive, caps log.cleaner.dedupe.buffer.size.
	MaxCleanerBytes int64
	// MaxProducers bounds the producers that one log remembers, at 100,000 by
	// default. Beyond it, those that have been idle longest and have no open
	// transaction expire early.
	MaxProducers int
	// Logger may be nil, for silence.
	Logger *slog.Logger
}

const defaultMaxProducers = 100_000
