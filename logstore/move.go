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
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

const (
	// copyBufferBytes is how much a move reads and writes at a time.
	copyBufferBytes = 256 << 10
	// lastStretchBytes is the most that is left to copy while appends wait.
	lastStretchBytes = 4 << 20
	// maxWishes bounds the partitions for which Move remembers a directory.
	maxWishes = 100_000
	// stale, as move.truncations, has a copy that lacks something made again.
	stale = -1
)

// move is the copying of a log to another directory.
type move struct {
	log    *Log
	to     *logDir
	cancel context.CancelFunc
	done   chan struct{}

	size, reached atomic.Int64
	// arriving puts the log in the checkpoints of both directories.
	arriving atomic.Bool

	// The rest belongs to the goroutine that copies.
	name            string
	origin, dir     *files.Dir
	sources, copies segment.Chain
	truncations     int
	in, out         []byte
	switching       bool // appends are waiting, so the throttle does not apply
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
	if err := to.failure(); err != nil {
		return err
	}
	stripe, err := s.lockPartition(partition)
	if err != nil {
		return err
	}
	defer stripe.Unlock()
	l, off := s.find(partition)
	if off.cause != nil {
		return off.cause
	}
	if l == nil {
		s.wish(partition, to)
		return apierr.New(kerr.ReplicaNotAvailable, "this broker has no replica of %s yet", partition)
	}
	if m := l.move.Load(); m != nil && m.to == to {
		return nil
	}
	l.cancelMove()
	if err := l.usable(); err != nil || l.home.Load() == to {
		return err
	}
	return l.beginMove(to)
}

func (s *Store) wish(partition TopicPartition, to *logDir) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for other := range s.wishes {
		if len(s.wishes) < maxWishes {
			break
		}
		delete(s.wishes, other)
	}
	s.wishes[partition] = to
}

func (l *Log) belongsTo(d *logDir) bool {
	m := l.move.Load()
	return l.home.Load() == d || m != nil && m.to == d && m.arriving.Load()
}

func (l *Log) cancelMove() {
	if m := l.move.Load(); m != nil {
		m.cancel()
		<-m.done
	}
}

func (l *Log) beginMove(to *logDir) error {
	s := l.store
	// What the checkpoints say of an earlier stay must not be applied to the copy.
	if err := to.lowerCheckpoints(l.partition, 0); err != nil {
		return err
	}
	m := &move{log: l, to: to, done: make(chan struct{}), name: logfile.DirName(l.partition, logfile.DirFuture)}
	l.writeMu.Lock()
	m.origin = l.dir
	l.writeMu.Unlock()
	m.dir = s.cache.Dir(to.files.Path(m.name))
	if err := s.fs.MkdirAll(m.dir.Path("")); err != nil {
		return to.fault(err)
	}
	var ctx context.Context
	ctx, m.cancel = context.WithCancel(s.ctx)
	l.move.Store(m)
	s.spawn(func() { // It cannot refuse while the stripe is held.
		m.run(ctx)
		l.announce() // The move has synced everything.
	})
	return nil
}

func (m *move) run(ctx context.Context) {
	l := m.log
	defer close(m.done)
	defer l.move.Store(nil)
	defer m.cancel()
	var err error
	select {
	case l.store.moveTurns <- struct{}{}:
		err = m.complete(ctx)
		<-l.store.moveTurns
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
	m.dir.Retire()
	for _, s := range m.copies {
		s.Close()
	}
	if l.DirState() != DirFailed { // Or else the copy may be the best that is left.
		_ = m.to.discard(l.partition, m.name, 0)
	}
}

// complete copies until so little is left that appends can wait for it.
func (m *move) complete(ctx context.Context) error {
	l := m.log
	m.in = make([]byte, copyBufferBytes)
	for {
		seen := l.view()
		err := m.catchUp(ctx, seen)
		if err == nil {
			err = m.sync()
		}
		if now := l.view(); err == nil && now.generation == seen.generation && now.segments.Size()-m.size.Load() <= lastStretchBytes {
			m.switching = true
			return m.switchOver(ctx)
		}
		if reason := errors.Join(ctx.Err(), l.usable(), m.to.failure()); reason != nil {
			return reason
		}
		switch {
		case err == nil || l.generation.Load() != seen.generation || l.mend(seen, err):
		case m.to.state() == DirFull || files.OutOfDescriptors(err):
			await(ctx, nil, examineInterval)
		default:
			return err
		}
	}
}

// catchUp makes the copy equal to a view of the log.
func (m *move) catchUp(ctx context.Context, v view) error {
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
				return m.to.fault(err)
			}
			m.sources, m.copies = append(m.sources, v.segments[i]), append(m.copies, created)
			if err := m.copySnapshot(created.Base()); err != nil {
				m.truncations = stale
				return err
			}
		}
		if err := m.extend(ctx, m.copies[i], v.segments[i], v.offsets.End); err != nil {
			return err
		}
	}
	m.reached.Store(v.offsets.End)
	return nil
}

// copySnapshot brings along the producers as they were at a segment's base.
func (m *move) copySnapshot(base int64) error {
	for _, name := range []string{segment.PendingName(base), segment.SnapshotName(base)} {
		if data, err := m.origin.Read(name); err == nil {
			return m.to.fault(m.dir.Install(segment.SnapshotName(base), data))
		}
	}
	return nil // It can be rebuilt from the log.
}

func (m *move) dropCopies(doomed func(i int) bool) (err error) {
	var sources, copies segment.Chain
	for i, s := range m.copies {
		if doomed(i) {
			err = errors.Join(err, m.dir.Remove(segment.SnapshotName(s.Base())), s.Remove())
		} else {
			sources, copies = append(sources, m.sources[i]), append(copies, s)
		}
	}
	m.sources, m.copies = sources, copies
	m.size.Store(copies.Size())
	return m.to.fault(err)
}

// extend copies the batches below end that the copy lacks, checking their CRCs.
func (m *move) extend(ctx context.Context, copied, source *segment.Segment, end int64) error {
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
		return m.to.fault(err)
	}
	copied.Shrink()
	return m.to.fault(copied.Finish())
}

func (m *move) write(ctx context.Context, copied, source *segment.Segment) error {
	batches := m.out
	m.out = m.out[:0]
	if len(batches) == 0 {
		return nil
	}
	if !m.switching {
		if err := m.log.store.moveThrottle.pass(ctx, len(batches)); err != nil {
			return err
		}
	}
	if err := m.to.claim(int64(len(batches))); err != nil {
		return err
	}
	from := copied.End().Offset
	if err := copied.Append(batches, indexing(m.log.settings.Load())); err != nil {
		return m.to.fault(err)
	}
	to := copied.End().Offset
	m.size.Add(int64(len(batches)))
	m.reached.Store(to)
	_, err := source.Aborted(from, to, func(txn logfile.AbortedTxn) {
		if txn.LastOffset < to {
			copied.AddAborted(txn)
		}
	})
	if err != nil {
		m.truncations = stale
	}
	return err
}

func (m *move) sync() error { return m.to.fault(errors.Join(m.dir.Sync(), m.to.files.Sync())) }

// switchOver copies the rest while the log stands still, and swaps the directories.
func (m *move) switchOver(ctx context.Context) error {
	l := m.log
	defer l.unlockAll()
	if err := l.lockToChange(); err != nil {
		return err
	}
	if err := m.catchUp(ctx, l.view()); err != nil {
		return err
	}
	if err := m.copySmallFiles(); err != nil {
		return err
	}
	m.arriving.Store(true)
	if err := m.to.checkpointAll(); err != nil {
		return err
	}
	// Kafka refuses to start with a partition in two directories, so the original goes first.
	from := l.home.Load()
	if err := from.setAside(l.partition, m.origin); err != nil {
		return err
	}
	_ = from.fault(from.files.Sync()) // If that disk has just failed, the copy is needed all the more.
	err := m.dir.Become(l.partition.String())
	if err == nil {
		err = m.to.files.Sync()
	}
	_ = m.to.fault(files.Fatal(err)) // The log is offline with it, and the next start finishes the move.

	old := l.segments
	l.store.countLog(from, -1)
	l.store.countLog(m.to, 1)
	l.home.Store(m.to)
	l.dir, l.unsynced, l.pendingSnapshots, l.lastSnapshot = m.dir, 0, nil, l.offsets.End
	l.mu.Lock()
	l.segments, l.recoveryPoint = m.copies, l.offsets.End
	l.generation.Add(1)
	l.markSynced(l.offsets.End)
	l.mu.Unlock()
	m.origin.Retire()
	for _, s := range old {
		s.Close()
	}
	if err == nil {
		l.store.discard(from, m.origin.Path(""), l.Config().FileDeleteDelay)
	}
	return nil
}

// copySmallFiles needs the log's locks.
func (m *move) copySmallFiles() error {
	l := m.log
	contents := map[string][]byte{
		logfile.LeaderEpochCheckpoint:       l.epochs.Encode(),
		segment.SnapshotName(l.offsets.End): logfile.AppendSnapshot(nil, l.producers.Entries()),
	}
	if !l.topicID.IsZero() {
		contents[logfile.PartitionMetadataFile] = logfile.AppendPartitionMetadata(nil, l.topicID)
	}
	for name, data := range contents {
		if err := m.dir.Install(name, data); err != nil {
			return m.to.fault(err)
		}
	}
	return m.sync()
}
