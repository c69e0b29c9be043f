package logstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/loginfo"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/wake"
	"github.com/klamm-mq/klamm/logstore/internal/checkpoint"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/logends"
	"github.com/klamm-mq/klamm/logstore/internal/recovery"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// progressInterval is how often a long recovery reports and saves its progress.
const progressInterval = 2 * time.Second

// dirScan is what a directory held when Load began.
type dirScan struct {
	dir            *logDir
	partitions     []topic.Partition
	futures        map[topic.Partition]string // directory names
	deleted        []topic.Partition          // that have a directory waiting to be removed
	clean          bool
	brokerEpoch    int64                     // of the clean shutdown
	recoveryPoints map[topic.Partition]int64 // nil if they have been lost
	evidence
}

// Load refuses directories that belong to another broker or cluster. It writes
// meta.properties in the others, recovers their logs and starts the background
// work. A damaged log stays offline while the others serve. If ctx ends first,
// recovery's progress is kept. After an error the Store can only be closed.
func (s *Store) Load(ctx context.Context, identity Identity) error {
	for _, d := range s.dirs {
		if err := d.checkIdentity(identity, "this broker"); err != nil {
			return err
		}
	}
	if !s.loadBegun.CompareAndSwap(false, true) || s.ctx.Err() != nil {
		return errors.New("a log store can be loaded only once, before it is closed")
	}
	var scans []*dirScan
	for _, d := range s.liveDirs() {
		scan, err := d.scan(identity)
		if err != nil {
			_ = d.ReportError(files.Fatal(err))
			continue
		}
		scans = append(scans, scan)
	}
	s.firstStart = !slices.ContainsFunc(scans, func(scan *dirScan) bool { return !scan.isNew })
	s.keepBrokerEpoch(scans)
	moves := s.reconcile(scans)
	s.spawn(func() { s.flushes.RunIdle(s.ctx, func() { s.checkpoint(checkpoint.RecoveryPoint) }) })
	if err := s.loadAll(ctx, scans); err != nil {
		return err
	}
	if err := s.findMissingLogs(ctx, scans); err != nil {
		return fmt.Errorf("finding the replicas that are assigned to this broker: %w", err)
	}
	s.saveEvidence(scans)
	for _, d := range s.liveDirs() {
		d.checkpoints.LogsLoaded()
		d.checkHealth()
		// A full disk must not prevent a start. It takes no appends until checkHealth has lowered the checkpoints.
		if err := d.lowerAllCheckpoints(); files.OutOfDescriptors(err) {
			return err
		}
		_ = d.checkpoints.WriteAll()
	}
	if err := s.allFailed(); err != nil {
		return err
	}
	s.loaded.Store(true)
	s.Reconfigure()
	s.startBackground()
	s.spawn(s.saveLosses)
	for partition, to := range moves {
		if err := s.AlterReplicaLogDir(partition, to.path); err != nil {
			s.logger.Warn("an interrupted move is abandoned", "partition", partition.String(), "dir", to.path, "cause", err)
		}
	}
	return nil
}

// scan lists the directory's partitions, and removes its clean shutdown file.
func (d *logDir) scan(identity Identity) (*dirScan, error) {
	if err := d.writeMetaProperties(identity); err != nil {
		return nil, err
	}
	points, err := d.checkpoints.Load(d.store.logger)
	if err != nil {
		return nil, err
	}
	entries, err := d.files.List()
	if err != nil {
		return nil, err
	}
	scan := &dirScan{dir: d, futures: make(map[topic.Partition]string), recoveryPoints: points}
	for _, entry := range entries {
		scan.clean = scan.clean || entry.Name() == logfile.CleanShutdownFile
		if d.isDirectory(entry) {
			scan.add(entry.Name())
		}
	}
	if scan.evidence, err = d.readEvidence(scan.clean); err != nil || !scan.clean {
		return scan, err
	}
	marker, _ := d.files.Read(logfile.CleanShutdownFile) // Without it there is no epoch.
	scan.brokerEpoch = logfile.ParseCleanShutdown(marker)
	if err := d.files.Remove(logfile.CleanShutdownFile); err != nil {
		return nil, err
	}
	return scan, d.files.Sync()
}

func (d *logDir) isDirectory(entry fs.DirEntry) bool {
	if entry.Type()&fs.ModeSymlink == 0 {
		return entry.IsDir()
	}
	info, err := d.files.Stat(entry.Name())
	return err == nil && info.IsDir()
}

func (d *logDir) writeMetaProperties(identity Identity) error {
	var meta logfile.MetaProperties
	if d.meta != nil {
		meta = *d.meta
	}
	if d.store.kraft && meta.DirID().IsZero() {
		meta = meta.WithDirID(topic.NewID())
	} else if d.meta != nil && meta.ClusterID == identity.ClusterID && meta.BrokerID == identity.BrokerID {
		return nil
	}
	meta.ClusterID, meta.BrokerID = identity.ClusterID, identity.BrokerID
	// The directory may be as new as the file, and so may its ancestors. They come first,
	// since a later start takes the file as proof that they are durable.
	for path := d.path; d.meta == nil && path != filepath.Dir(path); path = filepath.Dir(path) {
		_ = d.store.fs.SyncDir(filepath.Dir(path)) // If we may not read it, we did not create it.
	}
	d.meta = &meta
	return d.files.ReplaceAndSync(logfile.MetaPropertiesFile, meta.Append(nil))
}

// add sorts a subdirectory by its name.
func (scan *dirScan) add(name string) {
	d := scan.dir
	partition, state, err := logfile.ParseDirName(name)
	if err == nil && state == logfile.DirCurrent && name != partition.String() {
		err = fmt.Errorf("it should be named %s", partition)
	}
	switch {
	case name == "lost+found" || name == logfile.MetadataLogDir || name == "remote-log-index-cache":
	case state == logfile.DirStray:
		d.noteStray(name)
	case err != nil:
		d.store.logger.Warn("ignoring a directory that is not a partition's", "dir", d.files.Path(name), "cause", err)
	case state == logfile.DirDelete:
		scan.deleted = append(scan.deleted, partition)
		d.store.scheduleDeletion(d, d.files.Path(name), 0)
	case state == logfile.DirFuture:
		if older, ok := scan.futures[partition]; ok {
			_ = d.deletePartitionDir(partition, older, 0)
		}
		scan.futures[partition] = name
	default:
		scan.partitions = append(scan.partitions, partition)
	}
}

// reconcile deals with future logs, and with partitions that are in two
// directories. It returns the moves to begin again.
func (s *Store) reconcile(scans []*dirScan) map[topic.Partition]*logDir {
	dirsOf := make(map[topic.Partition][]*logDir)
	for _, scan := range scans {
		for _, partition := range scan.partitions {
			dirsOf[partition] = append(dirsOf[partition], scan.dir)
		}
	}
	moves := make(map[topic.Partition]*logDir)
	for _, scan := range scans {
		d := scan.dir
		// A creation that fails in one directory is tried in the next, and may leave empty files behind.
		scan.partitions = slices.DeleteFunc(scan.partitions, func(p topic.Partition) bool {
			if len(dirsOf[p]) < 2 || !d.neverHeldRecords(p) || d.deletePartitionDir(p, p.String(), 0) != nil {
				return false
			}
			s.logger.Info("removing an empty second copy of a partition", "partition", p.String(), "dir", d.path)
			dirsOf[p] = slices.DeleteFunc(dirsOf[p], func(other *logDir) bool { return other == d })
			return true
		})
		for partition, name := range scan.futures {
			switch {
			case len(dirsOf[partition]) > 0:
				moves[partition] = d
				_ = d.deletePartitionDir(partition, name, 0)
			case len(scans) < len(s.dirs):
				// The original may be on the failed disk, and the copy may be all that is left.
			case d.ReportError(d.files.Rename(name, partition.String())) == nil:
				s.logger.Info("finishing an interrupted move", "partition", partition.String(), "dir", d.path)
				scan.partitions, scan.clean = append(scan.partitions, partition), false
				dirsOf[partition] = []*logDir{d}
			}
		}
	}
	for partition, dirs := range dirsOf {
		if len(dirs) > 1 {
			dirsOf[partition] = s.keepBestCopy(partition, dirs)
		}
	}
	for _, scan := range scans {
		d := scan.dir
		scan.partitions = slices.DeleteFunc(scan.partitions, func(p topic.Partition) bool { return !slices.Contains(dirsOf[p], d) })
		for _, partition := range scan.partitions {
			d.checkpoints.Hold(partition)
			if dirs := dirsOf[partition]; len(dirs) > 1 && dirs[0] == d {
				s.takeOffline(partition, dirs, fmt.Errorf("it is in both %s and %s, and the older copy cannot be renamed", dirs[0].path, dirs[1].path))
			}
		}
		scan.partitions = slices.DeleteFunc(scan.partitions, func(p topic.Partition) bool { return len(dirsOf[p]) > 1 })
	}
	return moves
}

// neverHeldRecords errs on the side of keeping a partition's directory.
func (d *logDir) neverHeldRecords(partition topic.Partition) bool {
	entries, err := d.store.fs.ReadDir(d.files.Path(partition.String()))
	for _, entry := range entries {
		switch strings.TrimSuffix(entry.Name(), logfile.TempSuffix) {
		case logfile.LeaderEpochCheckpoint, logfile.PartitionMetadataFile:
			continue
		}
		file, ofSegment := logfile.ParseSegmentFile(entry.Name())
		if info, err := entry.Info(); err != nil || !ofSegment || file.BaseOffset > 0 || info.Size() > 0 {
			return false
		}
	}
	return err == nil
}

func (s *Store) takeOffline(partition topic.Partition, dirs []*logDir, cause error) {
	s.logger.Error("a partition is offline, and its batches are left as they are", "partition", partition.String(), "dir", dirs[0].path, "cause", cause)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offline[partition] = offlinePartition{dirs, apierr.New(kerr.KafkaStorageError, "partition %s is offline: %s", partition, cause.Error())}
}

func (s *Store) loadAll(ctx context.Context, scans []*dirScan) error {
	var workers sync.WaitGroup
	total, began := 0, time.Now()
	for _, scan := range scans {
		total += len(scan.partitions)
		s.logsFound.Store(int64(total))
		if !scan.clean && len(scan.partitions) > 0 {
			s.logger.Info("recovering a log directory after an unclean shutdown", "dir", scan.dir.path, "partitions", len(scan.partitions))
		}
		workers.Go(func() { scan.load(ctx) })
	}
	loading, finished := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		workers.Wait()
		finished()
	}()
	for wake.After(loading, progressInterval) {
		s.logger.Info("loading logs", "done", s.logsLoaded.Load(), "of", total, "checked_bytes", s.recoveredBytes.Load())
		s.checkpoint(checkpoint.RecoveryPoint)
	}
	if err := ctx.Err(); err != nil {
		s.checkpoint(checkpoint.RecoveryPoint)
		return err
	}
	if checked := s.recoveredBytes.Load(); checked > 0 {
		s.logger.Info("recovered the logs", "partitions", total, "checked_bytes", checked, "took", time.Since(began).Round(time.Millisecond))
	}
	return ctx.Err()
}

// load keeps its goroutines, since growing a new stack for each log would take 10% longer.
func (scan *dirScan) load(ctx context.Context) {
	s, queue := scan.dir.store, make(chan topic.Partition, len(scan.partitions))
	for _, partition := range scan.partitions {
		queue <- partition
	}
	close(queue)
	var workers sync.WaitGroup
	for range min(max(s.settings.Broker().RecoveryThreadsPerDir, runtime.GOMAXPROCS(0)), len(queue)) {
		workers.Go(func() {
			for partition := range queue {
				if ctx.Err() == nil && scan.dir.Failure() == nil {
					scan.loadLog(ctx, partition)
					s.logsLoaded.Add(1)
				}
			}
		})
	}
	workers.Wait()
}

func (scan *dirScan) loadLog(ctx context.Context, partition topic.Partition) {
	d := scan.dir
	// A clean shutdown lists every log, so one that it left out was copied in by hand.
	_, listed := scan.recoveryPoints[partition]
	ends := scan.ends[logends.KeyOf(partition)]
	last := recovery.LastRun{
		Checkpoints: d.checkpoints.Hold(partition), CleanShutdown: scan.clean, Synced: ends.Synced,
		RecoveryPointLost: scan.recoveryPoints == nil || scan.clean && !listed,
	}
	highWatermark := &last.Checkpoints[checkpoint.HighWatermark]
	*highWatermark = max(*highWatermark, ends.HighWatermark)
	l, err := d.openLog(ctx, partition, last, func(l *Log, found recovery.Log) { scan.checkLog(l, last.Checkpoints, found.LatestEpoch) })
	switch {
	case err == nil:
		if history, saved := scan.cleanup[partition.Topic]; saved {
			l.loadCleanupHistory(history, scan.all.Loss&loginfo.StaleMetadata != 0)
		}
		if replicas, saved := scan.replicas[partition.String()]; saved {
			l.replicas.Store(&replicas)
		}
		d.logCount.Add(1)
		d.store.register(l)
		d.checkpoints.Release(partition)
	case ctx.Err() == nil:
		if cause := d.reportLoadError(partition, err); d.Failure() == nil {
			d.store.takeOffline(partition, []*logDir{d}, cause)
			scan.checkOffline(partition, last.Checkpoints)
		}
	}
}

// reportLoadError keeps what is wrong with one log from failing its directory.
func (d *logDir) reportLoadError(partition topic.Partition, err error) error {
	_, coded := errors.AsType[*kerr.Error](err)
	if coded || segment.AsDamage(err) != nil || errors.Is(err, fs.ErrPermission) {
		return apierr.New(kerr.KafkaStorageError, "%s: %s", d.files.Path(partition.String()), err.Error())
	}
	return d.ReportError(err)
}
