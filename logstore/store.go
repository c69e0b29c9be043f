package logstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io/fs"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/vfs"
	"github.com/klamm-mq/klamm/internal/sys/wake"
	"github.com/klamm-mq/klamm/logstore/internal/checkpoint"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/flush"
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
	// HasSettings reports whether Settings are known to hold those of the topic with this
	// name and id. Otherwise they apply only if they keep as much as those that did before.
	// Nil means that they always do.
	HasSettings func(name string, id topic.ID) bool
	// KRaft accepts directories that were formatted for KRaft, and has Load give each an id.
	KRaft bool
	// MaxCleanerBytes, if positive, caps log.cleaner.dedupe.buffer.size.
	MaxCleanerBytes int64
	// MaxProducers bounds the producers that one log keeps in memory, at 100,000 by
	// default. Beyond it, those that have been idle longest and have no open
	// transaction move to disk.
	MaxProducers int
	// Logger may be nil, for silence.
	Logger *slog.Logger
}

const defaultMaxProducers = 100_000

// Store is the logs of one broker, in one or more directories. Its methods are
// safe for concurrent use, but Load must have returned before Close is called.
type Store struct {
	fs       vfs.FS
	logger   *slog.Logger
	settings config.View
	cache    *files.Cache
	dirs     []*logDir
	identity Identity // of the directories, as Open found them

	kraft            bool
	brokerEpoch      atomic.Int64
	placementChanged wake.Signal

	maxProducers int
	firstStart   bool                                // no directory had a generation when Load began
	hasSettings  func(name string, id topic.ID) bool // may be nil

	losses losses
	// advanceMu guards history after Load. saveMu is held to write the directories'
	// generations, which change under both.
	advanceMu, saveMu sync.Mutex
	history           History

	// partitionLocks serialise the creation, deletion and moving of a partition.
	partitionLocks [64]sync.Mutex
	seed           maphash.Seed

	mu            sync.RWMutex
	logs          map[topic.Partition]*Log
	list          []*Log // the values of logs, or nil until asked for; never changed in place
	offline       map[topic.Partition]offlinePartition
	preferredDirs map[topic.Partition]*logDir // from AlterReplicaLogDir, for logs that do not exist yet
	onDirChange   func(DirEvent)

	reconfigureMu                              sync.Mutex
	loadBegun, loaded                          atomic.Bool
	recoveredBytes, mendedBytes, scrubbedBytes atomic.Int64
	logsFound, logsLoaded                      atomic.Int64

	dirsChanged, spaceNeeded, deletionsChanged, generationDue, damageFound wake.Signal

	background
	sweeps              [jobs]sweep
	outdatedCheckpoints [len(checkpoint.Offsets{})]atomic.Bool

	flushes      *flush.Scheduler
	cleaner      logCleaner
	moveThrottle throttler
	deletions    deletionQueue
	cutFiles     cutFiles
	moveSlots    chan struct{}
	closeOnce    func() error
}

// offlinePartition is a partition that is on disk but cannot be served.
type offlinePartition struct {
	dirs  []*logDir
	cause error
}

// Open creates and locks the directories and reads their meta.properties. It touches
// no data: that is for Load. A directory that cannot be used counts as failed,
// unless none can. The Store outlives ctx.
func Open(ctx context.Context, options Options) (*Store, error) {
	if len(options.Dirs) == 0 {
		return nil, errors.New("no log directory is given")
	}
	s := newStore(ctx, options)
	for _, path := range options.Dirs {
		if err := s.openDir(path); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	if err := s.allFailed(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func newStore(ctx context.Context, options Options) *Store {
	const concurrentMoves = 2
	s := &Store{
		fs:            cmp.Or[vfs.FS](options.FS, vfs.OS{}),
		settings:      options.Settings,
		logger:        cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		maxProducers:  cmp.Or(options.MaxProducers, defaultMaxProducers),
		hasSettings:   options.HasSettings,
		identity:      Identity{BrokerID: logfile.NoBrokerID},
		seed:          maphash.MakeSeed(),
		logs:          make(map[topic.Partition]*Log),
		offline:       make(map[topic.Partition]offlinePartition),
		preferredDirs: make(map[topic.Partition]*logDir),
		moveSlots:     make(chan struct{}, concurrentMoves),
		losses:        losses{changed: wake.NewSignal(), current: make(map[topic.Partition]loss), cleared: make(map[topic.Partition]loss)},

		dirsChanged:      wake.NewSignal(),
		spaceNeeded:      wake.NewSignal(),
		deletionsChanged: wake.NewSignal(),
		generationDue:    wake.NewSignal(),
		damageFound:      wake.NewSignal(),
	}
	s.kraft, s.placementChanged = options.KRaft, wake.NewSignal()
	s.brokerEpoch.Store(-1)
	s.flushes = flush.NewScheduler(s.spawn)
	s.cleaner.store, s.cleaner.maxMapBytes = s, cmp.Or(options.MaxCleanerBytes, config.Unlimited)
	s.cleaner.lastRun.Store(new(time.Now()))
	s.cleaner.throttler.rate = func() float64 { return s.settings.Broker().CleanerMaxBytesPerSecond }
	s.moveThrottle.rate = func() float64 { return float64(s.settings.Broker().AlterLogDirsRate) }
	defaultLimit := files.DefaultLimit()
	s.cache = files.NewCache(s.fs, func() int {
		if limit := s.settings.Broker().LogMaxOpenFiles; limit > 0 {
			return limit
		}
		return defaultLimit
	})
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	s.closeOnce = sync.OnceValue(s.shutDown)
	return s
}

func (s *Store) openDir(path string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	if s.dirAt(path) != nil {
		return fmt.Errorf("log directory %s is listed twice", path)
	}
	d := &logDir{store: s, path: path, files: s.cache.Dir(path)}
	d.disk, d.checkpoints = flush.NewDisk(d.files), checkpoint.New(d.files, d)
	s.dirs = append(s.dirs, d)

	var data []byte
	if err = s.fs.MkdirAll(path); err == nil {
		d.lock, err = s.fs.Lock(filepath.Join(path, logfile.LockFile))
	}
	if errors.Is(err, vfs.ErrLocked) {
		return fmt.Errorf("log directory %s is %w", path, vfs.ErrLocked)
	}
	if err == nil {
		if data, err = d.files.Read(logfile.MetaPropertiesFile); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	if err != nil {
		_ = d.ReportError(files.Fatal(err))
		return nil
	}
	return s.readIdentity(d, data)
}

func (s *Store) readIdentity(d *logDir, data []byte) error {
	file := d.files.Path(logfile.MetaPropertiesFile)
	meta, err := logfile.ParseMetaProperties(data)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	if meta.Version != 0 && !s.kraft {
		return fmt.Errorf("%s has version %d: the directory belongs to a KRaft cluster, whose brokers have process.roles=broker", file, meta.Version)
	}
	d.meta = &meta
	if err := d.checkIdentity(s.identity, "another log directory"); err != nil {
		return err
	}
	if meta.ClusterID != "" {
		s.identity.ClusterID = meta.ClusterID
	}
	if meta.BrokerID != logfile.NoBrokerID {
		s.identity.BrokerID = meta.BrokerID
	}
	return nil
}

func (d *logDir) checkIdentity(id Identity, whose string) error {
	switch {
	case d.meta == nil:
	case d.meta.ClusterID != "" && id.ClusterID != "" && d.meta.ClusterID != id.ClusterID:
		return apierr.New(kerr.InconsistentClusterID, "log directory %s belongs to cluster %s, but %s to cluster %s", d.path, d.meta.ClusterID, whose, id.ClusterID)
	case d.meta.BrokerID != logfile.NoBrokerID && id.BrokerID != logfile.NoBrokerID && d.meta.BrokerID != id.BrokerID:
		return fmt.Errorf("log directory %s has broker id %d, but %s has id %d", d.path, d.meta.BrokerID, whose, id.BrokerID)
	}
	return nil
}

// Identity returns the ids that Open found in meta.properties, and false if the
// directories were new.
func (s *Store) Identity() (Identity, bool) {
	return s.identity, s.identity != Identity{BrokerID: logfile.NoBrokerID}
}

func (s *Store) dirAt(path string) *logDir {
	for _, d := range s.dirs {
		if d.path == filepath.Clean(path) {
			return d
		}
	}
	return nil
}

func (s *Store) liveDirs() []*logDir {
	return slices.DeleteFunc(slices.Clone(s.dirs), func(d *logDir) bool { return d.Failure() != nil })
}

// allFailed returns the failures if no directory is left.
func (s *Store) allFailed() (err error) {
	for _, d := range s.dirs {
		if d.Failure() == nil {
			return nil
		}
		err = errors.Join(err, d.Failure())
	}
	return err
}

// Log returns a partition's log, unless it has none or that is offline.
func (s *Store) Log(partition topic.Partition) (*Log, bool) {
	s.mu.RLock()
	l := s.logs[partition]
	s.mu.RUnlock()
	if l == nil || l.DirState() == DirFailed {
		return nil, false
	}
	return l, true
}

// Logs returns the logs that are online, sorted by partition.
func (s *Store) Logs() []*Log {
	logs := slices.DeleteFunc(slices.Clone(s.allLogs()), func(l *Log) bool { return l.DirState() == DirFailed })
	slices.SortFunc(logs, func(a, b *Log) int { return a.partition.Compare(b.partition) })
	return logs
}

// LogCount returns how many logs the Store has.
func (s *Store) LogCount() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.logs)
}

func (s *Store) allLogs() []*Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.list == nil {
		s.list = slices.Collect(maps.Values(s.logs))
	}
	return s.list
}

// Reconfigure applies the current settings to every log, and to the background work.
func (s *Store) Reconfigure() {
	s.reconfigureMu.Lock()
	defer s.reconfigureMu.Unlock()
	for _, l := range s.allLogs() {
		l.configure(s.settings.Topic(l.partition.Topic))
	}
	s.reschedule()
	if slices.ContainsFunc(s.dirs, func(d *logDir) bool { return d.state() == DirFull }) {
		s.spaceNeeded.Send() // Someone may have shortened a retention to free space.
	}
}

// Close stops the background work, makes every log durable, and marks the
// directories so that the next start can skip recovery. It returns the errors
// that it met, not those of directories that had failed before.
func (s *Store) Close() error { return s.closeOnce() }

func (s *Store) shutDown() (err error) {
	loaded := s.loaded.Swap(false)
	for i := range s.partitionLocks {
		s.partitionLocks[i].Lock()
		s.partitionLocks[i].Unlock() //nolint:staticcheck // It waits for the calls that saw the Store open.
	}
	s.stop()

	live := s.liveDirs()
	var group errgroup.Group
	group.SetLimit(flush.MaxConcurrent)
	for _, l := range s.allLogs() {
		group.Go(func() error { return l.shutDown(loaded) })
	}
	if err = group.Wait(); err == nil && loaded && len(s.losses.cleared) > 0 {
		_ = s.forgetLosses(maps.Clone(s.losses.cleared)) // A loss that stays costs only a comparison.
	}
	for _, d := range live {
		if loaded {
			err = errors.Join(err, d.shutDown())
		}
	}
	for _, d := range s.dirs {
		d.closeEnds()
		d.files.Close()
		if d.lock != nil {
			err = errors.Join(err, d.lock.Close())
		}
	}
	return err
}

func (d *logDir) shutDown() error {
	if err := d.checkpoints.WriteAll(); err != nil {
		return err
	}
	// A clean start would not look at a damaged partition again.
	if d.unclean.Load() || d.checkpoints.HoldsAny() {
		return nil
	}
	err := d.files.Write(logfile.CleanShutdownFile, logfile.AppendCleanShutdown(nil, d.store.brokerEpoch.Load()))
	if err == nil {
		err = d.files.Sync()
	}
	return d.ReportError(err)
}
