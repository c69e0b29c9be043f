package logstore

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/config/configtest"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/vfs"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/logstore/internal/files"
)

func TestMain(m *testing.M) {
	// The command line, parsed later, may choose another seed.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "20"), flag.Set("rapid.nofailfile", "true"), flag.Set("rapid.shrinktime", "2s")); err != nil {
		panic(err)
	}
	m.Run()
}

var (
	orders   = topic.Partition{Topic: "orders", Index: 0}
	other    = topic.Partition{Topic: "other", Index: 0}
	ordersID = topic.ID{1}
	identity = Identity{ClusterID: "r_t-L4dvTQqQ55qVTghKyw", BrokerID: 0}
)

const ordersDir = "/a/orders-0"

// tester is what *testing.T, *testing.B and *rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// fixture is a Store on a disk that a test controls.
type fixture struct {
	t tester
	*Store
	disk     vfs.FS
	paths    []string
	settings atomic.Pointer[config.Topic]
	tuned    atomic.Pointer[config.Broker]
	logged   logBuffer
	// producerLimit takes effect when the Store is opened.
	producerLimit int
	// history plays the cluster's metadata.
	history History
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *logBuffer) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *logBuffer) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// newFixture returns a fixture whose Store is not open yet. Records are kept for ever.
func newFixture(t tester, disk vfs.FS, paths ...string) *fixture {
	if len(paths) == 0 {
		paths = []string{"/a"}
	}
	fx := &fixture{t: t, disk: disk, paths: paths}
	settings := *defaults.Topic("")
	settings.Retention = -1
	fx.settings.Store(&settings)
	fx.tuned.Store(defaults.Broker())
	t.Cleanup(func() {
		if fx.Store != nil {
			_ = fx.Close()
		}
	})
	return fx
}

// simulate runs a test on a fake clock, with an open Store on a disk in memory.
func simulate(t *testing.T, configure func(*config.Topic), test func(fx *fixture, l *Log)) {
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture(t, memfs.New()).configure(configure).open()
		test(fx, fx.log(orders))
	})
}

func smallSegments(c *config.Topic) { c.SegmentBytes, c.IndexIntervalBytes = 400, 100 }

func (fx *fixture) configure(change func(*config.Topic)) *fixture {
	settings := *fx.settings.Load()
	if change != nil {
		change(&settings)
	}
	fx.settings.Store(&settings)
	if fx.Store != nil {
		fx.Reconfigure()
	}
	return fx
}

func (fx *fixture) tune(change func(*config.Broker)) *fixture {
	broker := *fx.tuned.Load()
	change(&broker)
	fx.tuned.Store(&broker)
	return fx.configure(nil)
}

func (fx *fixture) Broker() *config.Broker     { return fx.tuned.Load() }
func (fx *fixture) Topic(string) *config.Topic { return fx.settings.Load() }

var defaults = configtest.Defaults()

func (fx *fixture) openOnly() (*Store, error) {
	return Open(context.Background(), Options{
		Dirs: fx.paths, Logger: slog.New(slog.NewTextHandler(&fx.logged, nil)),
		FS: fx.disk, Settings: fx, MaxProducers: fx.producerLimit,
	})
}

func (fx *fixture) open() *fixture {
	fx.t.Helper()
	store, err := fx.openOnly()
	fx.must(err)
	fx.Store = store
	fx.SetHistory(fx.history)
	fx.must(fx.Load(context.Background(), identity))
	return fx
}

func (fx *fixture) mem() *memfs.FS { return fx.disk.(*memfs.FS) }

// restart closes the Store, lets tamper change its files, and opens it again.
func (fx *fixture) restart(tamper ...func()) {
	fx.t.Helper()
	fx.must(fx.Close())
	fx.reopen(tamper)
}

// crash is restart without a clean shutdown.
func (fx *fixture) crash(loss memfs.Loss, tamper ...func()) {
	fx.t.Helper()
	synctest.Wait()
	image := fx.mem().Crash(loss, 1)
	fx.abandon()
	fx.disk = image
	fx.reopen(tamper)
}

// abandon stops the Store without letting it write or log anything more.
func (fx *fixture) abandon() {
	logged := len(fx.logged.String())
	fx.mem().Halt()
	_ = fx.Close()
	fx.logged.text.Truncate(logged)
}

func (fx *fixture) reopen(tamper []func()) {
	fx.t.Helper()
	for _, step := range tamper {
		step()
	}
	fx.open()
}

// on returns a fixture with the same settings on another disk.
func (fx *fixture) on(disk vfs.FS) *fixture {
	clone := &fixture{t: fx.t, disk: disk, paths: fx.paths}
	clone.settings.Store(fx.settings.Load())
	clone.tuned.Store(fx.tuned.Load())
	return clone
}

func (fx *fixture) log(partition topic.Partition) *Log {
	fx.t.Helper()
	l, err := fx.Create(partition, CreateOptions{TopicID: ordersID, IsNew: true})
	fx.must(err)
	return l
}

func (fx *fixture) must(err error) {
	fx.t.Helper()
	if err != nil {
		fx.t.Fatalf("%v\nthe store logged:\n%s", err, fx.logged.String())
	}
}

func (fx *fixture) wantError(err, want error) {
	fx.t.Helper()
	if !errors.Is(err, want) {
		fx.t.Fatalf("got error %v, want %v", err, want)
	}
}

// equal compares printed values, so that untyped constants serve for any integer.
func (fx *fixture) equal(what string, got, want any) {
	fx.t.Helper()
	if g, w := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); g != w {
		fx.t.Fatalf("%s:\n got %s\nwant %s\nthe store logged:\n%s", what, g, w, fx.logged.String())
	}
}

func (fx *fixture) wantLogged(text string) {
	fx.t.Helper()
	if !strings.Contains(fx.logged.String(), text) {
		fx.t.Fatalf("the store did not log %q, but:\n%s", text, fx.logged.String())
	}
}

// advance lets fake time pass, and the background work finish.
func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// batchOf takes records as "key=value", where "key" alone is a tombstone.
func batchOf(options record.BuilderOptions, timestamp int64, records ...string) []byte {
	builder := record.NewBuilder(options)
	for _, text := range records {
		if key, value, ok := strings.Cut(text, "="); ok {
			builder.Add(timestamp, []byte(key), []byte(value))
		} else {
			builder.Add(timestamp, []byte(key), nil)
		}
	}
	return builder.Finish()
}

func plain(records ...string) []byte {
	return batchOf(record.BuilderOptions{}, time.Now().UnixMilli(), records...)
}

func idempotent(id int64, epoch int16, sequence int32, records ...string) []byte {
	return batchOf(record.BuilderOptions{ProducerID: id, ProducerEpoch: epoch, BaseSequence: sequence}, time.Now().UnixMilli(), records...)
}

func transactional(id int64, sequence int32, records ...string) []byte {
	return batchOf(record.BuilderOptions{ProducerID: id, BaseSequence: sequence, Transactional: true}, time.Now().UnixMilli(), records...)
}

func marker(id int64, commit bool) []byte {
	return record.AppendMarker(nil, id, 0, record.Marker{Commit: commit}, time.Now().UnixMilli())
}

func tryAppend(l *Log, batch []byte) (AppendInfo, error) {
	options := AppendOptions{}
	if record.Batch(batch).IsControl() {
		options.Origin = FromCoordinator
	}
	options.LeaderEpoch, _ = l.LatestEpoch()
	options.LeaderEpoch = max(options.LeaderEpoch, 0)
	return l.AppendAsLeader(batch, options)
}

// commit appends batches and moves the high watermark past them.
func (fx *fixture) commit(l *Log, batches ...[]byte) {
	fx.t.Helper()
	for _, batch := range batches {
		_, err := tryAppend(l, batch)
		fx.must(err)
	}
	fx.must(l.AwaitAckable(context.Background()))
	l.SetHighWatermark(math.MaxInt64)
}

// fill commits n batches of 100 bytes, with one record each.
func (fx *fixture) fill(l *Log, n int) {
	fx.t.Helper()
	for range n {
		fx.commit(l, plain(fmt.Sprintf("%04d=%028d", l.Offsets().End, 0)))
	}
}

// eachBatch reads the log from an offset, as a consumer with a small buffer would.
func (fx *fixture) eachBatch(l *Log, from int64, limit Isolation, visit func(record.Batch, []AbortedTxn)) {
	fx.t.Helper()
	for {
		slice, err := l.Read(ReadOptions{Offset: from, MaxBytes: 300, AtLeastOne: true, Isolation: limit})
		fx.must(err)
		data, err := slice.AppendTo(nil)
		slice.Release()
		fx.must(err)
		if len(data) == 0 {
			return
		}
		for len(data) > 0 {
			var batch record.Batch
			batch, data, err = record.Next(data)
			fx.must(err)
			fx.must(batch.CheckCRC())
			visit(batch, slice.Aborted())
			from = batch.LastOffset() + 1
		}
	}
}

// consume shows visit the records that a consumer gets from the log's start.
func (fx *fixture) consume(l *Log, limit Isolation, visit func(record.Record)) {
	fx.t.Helper()
	start, endedAt := l.Offsets().Start, make(map[int64]int64)
	fx.eachBatch(l, start, limit, func(batch record.Batch, aborted []AbortedTxn) {
		id := batch.ProducerID()
		if batch.IsControl() {
			endedAt[id] = batch.LastOffset()
			return
		}
		if batch.IsTransactional() && slices.ContainsFunc(aborted, func(txn AbortedTxn) bool {
			return txn.ProducerID == id && txn.FirstOffset >= endedAt[id] && txn.FirstOffset <= batch.LastOffset()
		}) {
			return
		}
		for rec, err := range batch.Records() {
			fx.must(err)
			if rec.Offset >= start {
				visit(rec)
			}
		}
	})
}

func describe(rec record.Record) string {
	if rec.Value == nil {
		return fmt.Sprintf("%d:%s", rec.Offset, rec.Key)
	}
	return fmt.Sprintf("%d:%s=%s", rec.Offset, rec.Key, rec.Value)
}

// records returns what a consumer gets, as "offset:key=value".
func (fx *fixture) records(l *Log, limit Isolation) (records []string) {
	fx.t.Helper()
	fx.consume(l, limit, func(rec record.Record) { records = append(records, describe(rec)) })
	return records
}

func bases(l *Log) (offsets []int64) {
	for _, s := range l.view().segments {
		offsets = append(offsets, s.Base())
	}
	return offsets
}

func fileOf(base int64, kind logfile.Kind) string {
	return path.Join(ordersDir, logfile.SegmentName(base, kind))
}

func (fx *fixture) dirOf(file string) *files.Dir {
	return files.NewCache(fx.disk, files.DefaultLimit).Dir(path.Dir(file))
}

func (fx *fixture) read(file string) []byte {
	fx.t.Helper()
	data, err := fx.dirOf(file).Read(path.Base(file))
	fx.must(err)
	return data
}

func (fx *fixture) write(file string, data []byte) {
	fx.t.Helper()
	fx.must(fx.disk.MkdirAll(path.Dir(file)))
	fx.must(fx.dirOf(file).Write(path.Base(file), data))
}

func (fx *fixture) edit(file string, change func([]byte) []byte) func() {
	return func() { fx.write(file, change(fx.read(file))) }
}

func (fx *fixture) remove(files ...string) func() {
	return func() {
		for _, file := range files {
			fx.must(fx.disk.RemoveAll(file))
		}
	}
}

// names lists the entries of a directory that end in suffix.
func (fx *fixture) names(dir, suffix string) (names []string) {
	fx.t.Helper()
	entries, err := fx.disk.ReadDir(dir)
	fx.must(err)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), suffix) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// install copies a directory of testdata to the first log directory.
func (fx *fixture) install(source string) *fixture {
	fx.t.Helper()
	fixture := os.DirFS(source)
	fx.must(fs.WalkDir(fixture, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(fixture, name)
		fx.write(path.Join(fx.paths[0], name), data)
		return err
	}))
	return fx
}

func flip(position int) func([]byte) []byte {
	return func(data []byte) []byte {
		data[position] ^= 0x40
		return data
	}
}
