package logstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/vfs"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
)

func diskFixture(t testing.TB) *fixture { return newFixture(t, vfs.OS{}, t.TempDir()) }

// socket is one end of a pair that accepts bytes only through its descriptor.
type socket struct{ *os.File }

func (socket) Write([]byte) (int, error) { return 0, errors.New("the bytes were copied") }

func socketPair(fx *fixture) (socket, *os.File) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	fx.must(err)
	fx.must(unix.SetNonblock(fds[0], true))
	near, far := os.NewFile(uintptr(fds[0]), "near"), os.NewFile(uintptr(fds[1]), "far")
	fx.t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return socket{near}, far
}

func TestSliceIsSentWithoutCopyingAndAShortSendFails(t *testing.T) {
	fx := diskFixture(t).open()
	l := fx.log(orders)
	for i := range 20 {
		fx.commit(l, plain(fmt.Sprintf("k=%0100000d", i)))
	}
	slice, err := l.Read(ReadOptions{Offset: 3, MaxBytes: math.MaxInt})
	fx.must(err)
	defer slice.Release()
	want, err := slice.AppendTo(nil)
	fx.must(err)

	near, far := socketPair(fx)
	var sender errgroup.Group
	sender.Go(func() error {
		defer near.Close()
		_, err := slice.WriteTo(near)
		return err
	})
	got, err := io.ReadAll(far)
	fx.must(errors.Join(err, sender.Wait()))
	var copied bytes.Buffer
	_, err = slice.WriteTo(&copied)
	fx.must(err)
	fx.equal("sent, and copied", []bool{bytes.Equal(got, want), bytes.Equal(copied.Bytes(), want)}, []bool{true, true})

	fx.must(l.TruncateTo(3))
	near, _ = socketPair(fx)
	for _, w := range []io.Writer{near, io.Discard} {
		_, err = slice.WriteTo(w)
		fx.wantError(err, io.ErrUnexpectedEOF)
	}
	_, err = slice.AppendTo(nil)
	fx.wantError(err, kerr.NotLeaderForPartition)
	fx.equal("state", l.DirState(), DirOnline)
}

func TestSecondStoreInOneProcessIsLockedOut(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux, for locks that belong to a descriptor")
	}
	fx := diskFixture(t).open()
	_, err := fx.openOnly()
	fx.wantError(err, vfs.ErrLocked)
	fx.restart()
}

// wide returns a batch of many small records.
func wide(records int) []byte {
	builder := record.NewBuilder(record.BuilderOptions{})
	for range records {
		builder.Add(time.Now().UnixMilli(), []byte("key"), make([]byte, 100))
	}
	return builder.Finish()
}

func appendAndRead(fx *fixture, l *Log, batch []byte) {
	record.Batch(batch).SetBaseOffset(0)
	appended, err := l.AppendAsLeader(batch, AppendOptions{})
	fx.must(err)
	l.SetHighWatermark(appended.LastOffset + 1)
	slice, err := l.Read(ReadOptions{Offset: appended.BaseOffset, MaxBytes: 1 << 20, Isolation: ToLastStable})
	fx.must(err)
	slice.Release()
}

func TestAppendAndReadAllocateNothing(t *testing.T) {
	fx := diskFixture(t).open()
	l, batch := fx.log(orders), wide(50)
	fx.equal("allocations", testing.AllocsPerRun(200, func() { appendAndRead(fx, l, batch) }), 0)
}

// TestConcurrentUse is for the race detector. Each record names its key in
// its value, so that a reader can tell that it got what was written.
func TestConcurrentUse(t *testing.T) {
	fx := newFixture(t, memfs.New(), "/a", "/b").configure(func(c *config.Topic) {
		c.SegmentBytes, c.IndexIntervalBytes, c.FlushMessages, c.FileDeleteDelay = 2000, 200, 20, 0
		c.Compact, c.MinCleanableDirtyRatio, c.RetentionBytes = true, 0, 6000
	}).tune(func(broker *config.Broker) {
		broker.LogMaxOpenFiles, broker.CleanerIOBufferBytes = 4, 16<<10
		broker.CleanerBackoff, broker.LogRetentionCheckInterval, broker.HighWatermarkCheckpointInterval = 0, 0, 0
	}).open()
	l := fx.log(orders)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var readers errgroup.Group
	for range 2 {
		readers.Go(func() error { return readUntil(ctx, l) })
	}
	var writers sync.WaitGroup
	var failures [2]error
	var commitMu sync.Mutex // Or one writer could commit what the other has chosen to truncate.
	for w := range failures {
		writers.Go(func() {
			for i := 0; i < 700 && failures[w] == nil; i++ {
				_, err := tryAppend(l, plain(fmt.Sprintf("%d=%[1]d", i%150)))
				commitMu.Lock()
				l.SetHighWatermark(l.Offsets().End - 5)
				if i%100 == 0 {
					err = errors.Join(err, fx.AlterReplicaLogDir(orders, fx.paths[i/100%2]), l.TruncateTo(max(l.Offsets().End-2, 0)))
				}
				commitMu.Unlock()
				failures[w] = err
				runtime.Gosched()
			}
		})
	}
	writers.Wait()
	stop()
	fx.must(errors.Join(failures[0], failures[1], readers.Wait()))
	end := l.Offsets().End
	fx.restart()
	fx.equal("end, and complaints", []any{fx.log(orders).Offsets().End, bytes.Contains([]byte(fx.logged.String()), []byte("level=ERROR"))}, []any{end, false})
}

func TestMoveOutlastsATruncationThatIsUnderWay(t *testing.T) {
	fx := newFixture(t, memfs.New(), "/a", "/b").open()
	l := fx.log(orders)
	fx.fill(l, 3)
	copying, removing := make(chan struct{}), make(chan struct{})
	beginCopying, beginRemoving := sync.OnceFunc(func() { close(copying) }), sync.OnceFunc(func() { close(removing) })
	fx.mem().Intercept(func(op memfs.Op) error {
		if op.Kind == memfs.Create && strings.Contains(op.Path, "-future/") {
			beginCopying()
			<-removing
		} else if op.Kind == memfs.Remove && op.Path == fileOf(0, logfile.Log) {
			beginRemoving()
			time.Sleep(50 * time.Millisecond) // Time for the move to find its source closed.
		}
		return nil
	})
	fx.must(fx.AlterReplicaLogDir(orders, "/b"))
	m := l.future.Load()
	<-copying
	fx.must(l.TruncateFullyAndStartAt(7))
	<-m.done
	fx.equal("directory and end", []any{l.logDir.Load().path, l.Offsets().End}, []any{"/b", 7})
}

func TestReaderFinishesAlthoughTheSegmentsKeepChanging(t *testing.T) {
	simulate(t, nil, func(fx *fixture, l *Log) {
		fx.must(l.search(func(view) error {
			if l.layoutMu.TryLock() {
				l.generation.Add(1)
				l.layoutMu.Unlock()
			}
			return nil
		}))
	})
}

func readUntil(ctx context.Context, l *Log) error {
	for offset := int64(0); ctx.Err() == nil; runtime.Gosched() {
		slice, err := l.Read(ReadOptions{Offset: offset, MaxBytes: 500, AtLeastOne: true, Isolation: ToHighWatermark})
		data, copyErr := slice.AppendTo(nil)
		slice.Release()
		if _, _, timeErr := l.OffsetOfMaxTimestamp(); timeErr != nil {
			return timeErr
		}
		if errors.Is(err, kerr.OffsetOutOfRange) || errors.Is(copyErr, kerr.NotLeaderForPartition) || err == nil && len(data) == 0 {
			offset = slice.Offsets().Start
			continue
		}
		batch, _, nextErr := record.Next(data)
		if err := errors.Join(err, copyErr, nextErr); err != nil {
			return err
		}
		for rec, err := range batch.Records() {
			if err != nil || !bytes.Equal(rec.Key, rec.Value) {
				return errors.Join(err, fmt.Errorf("read %s at offset %d", describe(rec), offset))
			}
		}
		offset = batch.LastOffset() + 1
	}
	return nil
}

func BenchmarkAppend(b *testing.B) {
	for _, records := range []int{1, 150} {
		b.Run(fmt.Sprint("records=", records), func(b *testing.B) {
			fx := diskFixture(b).open()
			l, batch := fx.log(orders), wide(records)
			b.SetBytes(int64(len(batch)))
			b.ReportAllocs()
			for b.Loop() {
				record.Batch(batch).SetBaseOffset(0)
				if _, err := l.AppendAsLeader(batch, AppendOptions{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkAppendWithGroupCommit(b *testing.B) {
	fx := diskFixture(b).configure(func(c *config.Topic) { c.FlushMessages = 1 }).open()
	l := fx.log(orders)
	b.SetParallelism(8)
	b.RunParallel(func(pb *testing.PB) {
		for batch := wide(1); pb.Next(); {
			record.Batch(batch).SetBaseOffset(0)
			_, err := l.AppendAsLeader(batch, AppendOptions{})
			if err = errors.Join(err, l.AwaitAckable(b.Context())); err != nil {
				b.Error(err)
			}
		}
	})
}

func BenchmarkRead(b *testing.B) {
	fx := diskFixture(b).open()
	l, batch := fx.log(orders), wide(150)
	for range 4000 {
		appendAndRead(fx, l, batch)
	}
	end := l.Offsets().End
	for name, next := range map[string]func(int64) int64{
		"tail": func(int64) int64 { return end - 1 },
		"old":  func(offset int64) int64 { return (offset + 7919) % (end / 2) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for offset := next(0); b.Loop(); offset = next(offset) {
				slice, err := l.Read(ReadOptions{Offset: offset, MaxBytes: 1 << 20, Isolation: ToLastStable})
				if err != nil || slice.Len() == 0 {
					b.Fatal(slice.Len(), err)
				}
				slice.Release()
			}
		})
	}
}

func BenchmarkCreateAndLead(b *testing.B) {
	fx := diskFixture(b).open()
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	before, index := heap(), int32(0)
	for ; b.Loop(); index++ {
		_, err := fx.log(topic.Partition{Topic: "many", Index: index}).AssignEpochStartOffset(0)
		fx.must(err)
	}
	b.ReportMetric((heap()-before)/float64(index), "heap-B/log")
}

// BenchmarkCleanStart makes the closed segments sparse files of the given size.
func BenchmarkCleanStart(b *testing.B) {
	for _, gigabytes := range []int64{1, 100} {
		b.Run(fmt.Sprint(gigabytes, "GB"), func(b *testing.B) {
			fx := diskFixture(b).configure(func(c *config.Topic) { c.SegmentBytes = 100 }).open()
			fx.fill(fx.log(orders), 101)
			fx.must(fx.Close())
			segments, err := filepath.Glob(filepath.Join(fx.paths[0], "orders-0", "*.log"))
			fx.must(err)
			for _, file := range segments[:100] {
				fx.must(os.Truncate(file, gigabytes<<30/100))
			}
			for b.Loop() {
				fx.open()
				b.StopTimer()
				fx.must(fx.Close())
				b.StartTimer()
			}
		})
	}
}
