package logstore

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/flush"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

const (
	// copyBufferBytes is how much a move reads and writes at a time.
	copyBufferBytes = 256 << 10
	// maxFinalCopyBytes is the most that is left to copy while appends wait.
	maxFinalCopyBytes = 4 << 20
	// maxPreferredDirs bounds the partitions for which Move remembers a directory.
	maxPreferredDirs = 100_000
	// stale, as move.truncations, has a copy that lacks something made again.
	mustRecopy = -1
)

// futureLog is the copying of a log to another directory.
type futureLog struct {
	log    *Log
	to     *logDir
	cancel context.CancelFunc
	done   chan struct{}

	size, endOffset atomic.Int64
	// checkpointed puts the log in the checkpoints of both directories.
	checkpointed atomic.Bool

	// The rest belongs to the goroutine that copies.
	name            string
	source, dir     *files.Dir
	sources, copies segment.Chain
	truncations     int
	in, out         []byte
	replacing       bool // appends are waiting, so the throttle does not apply
}

// AlterReplicaLogDir copies a log to another of the Store's directories in the background,
// and then serves it from there. Naming its present directory cancels a move.
// If there is no such log, the error is REPLICA_NOT_AVAILABLE, and Create will
// put it in dir.
func (s *Store) AlterReplicaLogDir(partition TopicPartition, dir string) error {
	if err := validate(partition); err != nil {
		return err
	}
	if err := checkNameLength(partition, logfile.DirFuture); err != nil {
		return err
	}
	to := s.dirAt(dir)
	if to == nil {
		return apierr.New(kerr.LogDirNotFound, "%q is not one of this broker's log directories", dir)
	}
	if err := to.Failure(); err != nil {
		return err
	}
	lock, err := s.lockPartition(partition)
	if err != nil {
		return err
	}
	defer lock.Unlock()
	l, off := s.find(partition)
	if off.cause != nil {
		return off.cause
	}
	if l == nil {
		s.setPreferredDir(partition, to)
		return apierr.New(kerr.ReplicaNotAvailable, "this broker has no replica of %s yet", partition)
	}
	if m := l.future.Load(); m != nil && m.to == to {
		return nil
	}
	l.future.Load().abort()
	if err := l.checkOpen(); err != nil || l.logDir.Load() == to {
		return err
	}
	return s.startFutureLog(l, to)
}

func (s *Store) setPreferredDir(partition TopicPartition, to *logDir) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for other := range s.preferredDirs {
		if len(s.preferredDirs) < maxPreferredDirs {
			break
		}
		delete(s.preferredDirs, other)
	}
	s.preferredDirs[partition] = to
}

// isCheckpointedIn reports whether a directory's checkpoints list the log.
func (l *Log) isCheckpointedIn(d *logDir) bool {
	m := l.future.Load()
	return l.logDir.Load() == d || m != nil && m.to == d && m.checkpointed.Load()
}

// abort ends the move, if there is one, and waits for it.
func (m *futureLog) abort() {
	if m != nil {
		m.cancel()
		<-m.done
	}
}

func (s *Store) startFutureLog(l *Log, to *logDir) error {
	// What the checkpoints say of an earlier stay must not be applied to the copy.
	if err := to.checkpoints.Lower(l.partition, 0); err != nil {
		return err
	}
	m := &futureLog{log: l, to: to, done: make(chan struct{}), name: logfile.DirName(l.partition, logfile.DirFuture)}
	l.writeMu.Lock()
	m.source = l.dir.Dir
	l.writeMu.Unlock()
	m.dir = s.cache.Dir(to.files.Path(m.name))
	if err := s.fs.MkdirAll(m.dir.Path("")); err != nil {
		return to.ReportError(err)
	}
	var ctx context.Context
	ctx, m.cancel = context.WithCancel(s.ctx)
	l.future.Store(m)
	s.spawn(func() { // It cannot refuse while the stripe is held.
		m.run(ctx)
		l.notify() // The move has synced everything.
	})
	return nil
}

func (m *futureLog) run(ctx context.Context) {
	l := m.log
	defer close(m.done)
	defer l.future.Store(nil)
	defer m.cancel()
	var err error
	select {
	case l.store.moveSlots <- struct{}{}:
		err = m.complete(ctx)
		<-l.store.moveSlots
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err == nil {
		l.logger().Info("moved the log", "dir", m.to.path)
		return
	}
	if ctx.Err() == nil {
		l.logger().Error("a move is abandoned, and the log stays where it is", "dir", m.to.path, "cause", err)
	}
	if l.store.ctx.Err() != nil {
		// The empty directory tells the next start, ours or Kafka's, to begin again.
		_ = m.dropCopies(func(int) bool { return true })
		return
	}
	m.dir.Close()
	m.copies.Close()
	if l.DirState() != DirFailed { // Or else the copy may be the best that is left.
		_ = m.to.deletePartitionDir(l.partition, m.name, 0)
	}
}

// complete copies until so little is left that appends can wait for it.
func (m *futureLog) complete(ctx context.Context) error {
	l := m.log
	m.in = make([]byte, copyBufferBytes)
	for {
		seen := l.view()
		err := m.catchUp(ctx, seen)
		if err == nil {
			err = m.sync()
		}
		if now := l.view(); err == nil && now.generation == seen.generation && now.segments.Size()-m.size.Load() <= maxFinalCopyBytes {
			m.replacing = true
			return m.replaceCurrent(ctx)
		}
		if reason := errors.Join(ctx.Err(), l.checkOpen(), m.to.Failure()); reason != nil {
			return reason
		}
		switch {
		case err == nil || l.generation.Load() != seen.generation || l.repairForRetry(seen, err):
		case m.to.state() == DirFull || files.OutOfDescriptors(err):
			await(ctx, nil, healthCheckInterval)
		default:
			return err
		}
	}
}

// catchUp makes the copy equal to a view of the log.
func (m *futureLog) catchUp(ctx context.Context, v view) error {
	// Retention takes segments from the front. After any other change, the rest is copied again.
	gone := slices.Index(m.sources, v.segments[0])
	same := 0
	for gone >= 0 && v.truncations == m.truncations && gone+same < len(m.sources) &&
		same < len(v.segments) && m.sources[gone+same] == v.segments[same] {
		same++
	}
	m.truncations = v.truncations
	if err := m.dropCopies(func(i int) bool { return i < gone || i >= gone+same }); err != nil {
		return err
	}
	for i := max(same-1, 0); i < len(v.segments); i++ {
		if i == len(m.copies) {
			created, err := segment.Create(m.dir, v.segments[i].Base(), logfile.Live)
			if err != nil {
				return m.to.ReportError(err)
			}
			m.sources, m.copies = append(m.sources, v.segments[i]), append(m.copies, created)
			if err := m.copySnapshot(created.Base()); err != nil {
				m.truncations = mustRecopy
				return err
			}
		}
		if err := m.extend(ctx, m.copies[i], v.segments[i], v.offsets.End); err != nil {
			return err
		}
	}
	m.endOffset.Store(v.offsets.End)
	return nil
}

// copySnapshot brings along the producers as they were at a segment's base.
func (m *futureLog) copySnapshot(base int64) error {
	for _, name := range []string{segment.PendingSnapshotName(base), segment.SnapshotName(base)} {
		if data, err := m.source.Read(name); err == nil {
			return m.to.ReportError(m.dir.Replace(segment.SnapshotName(base), data))
		}
	}
	return nil // It can be rebuilt from the log.
}

func (m *futureLog) dropCopies(obsolete func(i int) bool) (err error) {
	var sources, copies segment.Chain
	for i, s := range m.copies {
		if obsolete(i) {
			err = errors.Join(err, m.dir.Remove(segment.SnapshotName(s.Base())), s.Remove())
		} else {
			sources, copies = append(sources, m.sources[i]), append(copies, s)
		}
	}
	m.sources, m.copies = sources, copies
	m.size.Store(copies.Size())
	return m.to.ReportError(err)
}

// extend copies the batches below end that the copy lacks, checking their CRCs.
func (m *futureLog) extend(ctx context.Context, copied, source *segment.Segment, end int64) error {
	c := source.Scan(copied.Size(), m.in)
	defer c.Close()
	m.out = m.out[:0]
	for c.Next() && c.Header.LastOffset < end {
		batch, err := c.Batch()
		if err != nil {
			return err
		}
		if m.out = append(m.out, batch...); len(m.out) >= copyBufferBytes {
			if err := m.write(ctx, copied, source); err != nil {
				return err
			}
		}
	}
	if c.Err() != nil {
		return c.Err()
	}
	if err := m.write(ctx, copied, source); err != nil {
		return err
	}
	modified, err := source.ModTime()
	if err != nil {
		return err
	}
	if err := copied.SetModTime(modified); err != nil {
		return m.to.ReportError(err)
	}
	copied.DropTailCache()
	return m.to.ReportError(copied.SealAndSync())
}

func (m *futureLog) write(ctx context.Context, copied, source *segment.Segment) error {
	batches := m.out
	m.out = m.out[:0]
	if len(batches) == 0 {
		return nil
	}
	if !m.replacing {
		if err := m.log.store.moveThrottle.wait(ctx, len(batches)); err != nil {
			return err
		}
	}
	if err := m.to.reserveSpace(int64(len(batches))); err != nil {
		return err
	}
	from := copied.End().Offset
	if err := copied.Append(batches, indexing(m.log.settings.Load())); err != nil {
		return m.to.ReportError(err)
	}
	to := copied.End().Offset
	m.size.Add(int64(len(batches)))
	m.endOffset.Store(to)
	_, err := source.Aborted(from, to, func(txn logfile.AbortedTxn) {
		if txn.LastOffset < to {
			copied.AddAborted(txn)
		}
	})
	if err != nil {
		m.truncations = mustRecopy
	}
	return err
}

func (m *futureLog) sync() error {
	return m.to.ReportError(errors.Join(m.dir.Sync(), m.to.files.Sync()))
}

// replaceCurrent copies the rest while the log stands still, and swaps the directories.
func (m *futureLog) replaceCurrent(ctx context.Context) error {
	l := m.log
	defer l.unlockAll()
	if err := l.lockToChange(); err != nil {
		return err
	}
	if err := m.catchUp(ctx, l.view()); err != nil {
		return err
	}
	if err := m.copyMetadataFiles(); err != nil {
		return err
	}
	m.checkpointed.Store(true)
	if err := m.to.checkpoints.WriteAll(); err != nil {
		return err
	}
	// Kafka refuses to start with a partition in two directories, so the original goes first.
	from := l.logDir.Load()
	if err := from.renameForDeletion(l.partition, m.source); err != nil {
		return err
	}
	_ = from.ReportError(from.files.Sync()) // If that disk has just failed, the copy is needed all the more.
	err := m.dir.RenameTo(l.partition.String())
	if err == nil {
		err = m.to.files.Sync()
	}
	_ = m.to.ReportError(files.Fatal(err)) // The log is offline with it, and the next start finishes the move.

	old := l.segments
	l.store.countLog(from, -1)
	l.store.countLog(m.to, 1)
	l.logDir.Store(m.to)
	l.dir = flush.NewDir(m.dir, m.to.disk)
	l.dir.LatestSnapshot = l.offsets.End
	l.mu.Lock()
	l.segments = m.copies
	l.generation.Add(1)
	l.flusher.Reset(l.dir, l.offsets.End)
	l.setAckable(l.offsets.End)
	l.mu.Unlock()
	m.source.Close()
	old.Close()
	if err == nil {
		l.store.scheduleDeletion(from, m.source.Path(""), l.Config().FileDeleteDelay)
	}
	return nil
}

// copyMetadataFiles needs the log's locks.
func (m *futureLog) copyMetadataFiles() error {
	l := m.log
	contents := map[string][]byte{
		logfile.LeaderEpochCheckpoint:       l.epochs.Encode(),
		segment.SnapshotName(l.offsets.End): l.producers.Snapshot(),
	}
	if !l.topicID.IsZero() {
		contents[logfile.PartitionMetadataFile] = logfile.AppendPartitionMetadata(nil, l.topicID)
	}
	for name, data := range contents {
		if err := m.dir.Replace(name, data); err != nil {
			return m.to.ReportError(err)
		}
	}
	return m.sync()
}
