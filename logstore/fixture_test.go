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
	orders   = TopicPartition{Topic: "orders", Index: 0}
	other    = TopicPartition{Topic: "other", Index: 0}
	ordersID = TopicID{1}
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
	r := &fixture{t: t, disk: disk, paths: paths}
	settings := *defaults.Topic("")
	settings.Retention = -1
	r.settings.Store(&settings)
	r.tuned.Store(defaults.Broker())
	t.Cleanup(func() {
		if r.Store != nil {
			_ = r.Close()
		}
	})
	return r
}

// simulate runs a test on a fake clock, with an open Store on a disk in memory.
func simulate(t *testing.T, configure func(*config.Topic), test func(r *fixture, l *Log)) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, memfs.New()).configure(configure).open()
		test(r, r.log(orders))
	})
}

func smallSegments(c *config.Topic) { c.SegmentBytes, c.IndexIntervalBytes = 400, 100 }

func (r *fixture) configure(change func(*config.Topic)) *fixture {
	settings := *r.settings.Load()
	if change != nil {
		change(&settings)
	}
	r.settings.Store(&settings)
	if r.Store != nil {
		r.Reconfigure()
	}
	return r
}

func (r *fixture) tune(change func(*config.Broker)) *fixture {
	broker := *r.tuned.Load()
	change(&broker)
	r.tuned.Store(&broker)
	return r.configure(nil)
}

func (r *fixture) Broker() *config.Broker     { return r.tuned.Load() }
func (r *fixture) Topic(string) *config.Topic { return r.settings.Load() }

var defaults = configtest.Defaults()

func (r *fixture) openOnly() (*Store, error) {
	return Open(context.Background(), Options{
		Dirs: r.paths, Logger: slog.New(slog.NewTextHandler(&r.logged, nil)),
		FS: r.disk, Settings: r, MaxProducers: r.producerLimit,
	})
}

func (r *fixture) open() *fixture {
	r.t.Helper()
	store, err := r.openOnly()
	r.must(err)
	r.Store = store
	r.must(r.Load(context.Background(), identity))
	return r
}

func (r *fixture) mem() *memfs.FS { return r.disk.(*memfs.FS) }

// restart closes the Store, lets tamper change its files, and opens it again.
func (r *fixture) restart(tamper ...func()) {
	r.t.Helper()
	r.must(r.Close())
	r.reopen(tamper)
}

// crash is restart without a clean shutdown.
func (r *fixture) crash(loss memfs.Loss, tamper ...func()) {
	r.t.Helper()
	synctest.Wait()
	image := r.mem().Crash(loss, 1)
	r.abandon()
	r.disk = image
	r.reopen(tamper)
}

// abandon stops the Store without letting it write or log anything more.
func (r *fixture) abandon() {
	logged := len(r.logged.String())
	r.mem().Halt()
	_ = r.Close()
	r.logged.text.Truncate(logged)
}

func (r *fixture) reopen(tamper []func()) {
	r.t.Helper()
	for _, step := range tamper {
		step()
	}
	r.open()
}

// on returns a fixture with the same settings on another disk.
func (r *fixture) on(disk vfs.FS) *fixture {
	clone := &fixture{t: r.t, disk: disk, paths: r.paths}
	clone.settings.Store(r.settings.Load())
	clone.tuned.Store(r.tuned.Load())
	return clone
}

func (r *fixture) log(partition TopicPartition) *Log {
	r.t.Helper()
	l, err := r.Create(partition, CreateOptions{TopicID: ordersID, IsNew: true})
	r.must(err)
	return l
}

func (r *fixture) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%v\nthe store logged:\n%s", err, r.logged.String())
	}
}

func (r *fixture) wantError(err, want error) {
	r.t.Helper()
	if !errors.Is(err, want) {
		r.t.Fatalf("got error %v, want %v", err, want)
	}
}

// equal compares printed values, so that untyped constants serve for any integer.
func (r *fixture) equal(what string, got, want any) {
	r.t.Helper()
	if g, w := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); g != w {
		r.t.Fatalf("%s:\n got %s\nwant %s\nthe store logged:\n%s", what, g, w, r.logged.String())
	}
}

func (r *fixture) wantLogged(text string) {
	r.t.Helper()
	if !strings.Contains(r.logged.String(), text) {
		r.t.Fatalf("the store did not log %q, but:\n%s", text, r.logged.String())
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
func (r *fixture) commit(l *Log, batches ...[]byte) {
	r.t.Helper()
	for _, batch := range batches {
		_, err := tryAppend(l, batch)
		r.must(err)
	}
	r.must(l.AwaitAckable(context.Background()))
	l.SetHighWatermark(math.MaxInt64)
}

// fill commits n batches of 100 bytes, with one record each.
func (r *fixture) fill(l *Log, n int) {
	r.t.Helper()
	for range n {
		r.commit(l, plain(fmt.Sprintf("%04d=%028d", l.Offsets().End, 0)))
	}
}

// eachBatch reads the log from an offset, as a consumer with a small buffer would.
func (r *fixture) eachBatch(l *Log, from int64, limit Isolation, visit func(record.Batch, []AbortedTxn)) {
	r.t.Helper()
	for {
		slice, err := l.Read(ReadOptions{Offset: from, MaxBytes: 300, AtLeastOne: true, Isolation: limit})
		r.must(err)
		data, err := slice.AppendTo(nil)
		slice.Release()
		r.must(err)
		if len(data) == 0 {
			return
		}
		for len(data) > 0 {
			var batch record.Batch
			batch, data, err = record.Next(data)
			r.must(err)
			r.must(batch.CheckCRC())
			visit(batch, slice.Aborted())
			from = batch.LastOffset() + 1
		}
	}
}

// consume shows visit the records that a consumer gets from the log's start.
func (r *fixture) consume(l *Log, limit Isolation, visit func(record.Record)) {
	r.t.Helper()
	start, endedAt := l.Offsets().Start, make(map[int64]int64)
	r.eachBatch(l, start, limit, func(batch record.Batch, aborted []AbortedTxn) {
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
			r.must(err)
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
func (r *fixture) records(l *Log, limit Isolation) (records []string) {
	r.t.Helper()
	r.consume(l, limit, func(rec record.Record) { records = append(records, describe(rec)) })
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

func (r *fixture) dirOf(file string) *files.Dir {
	return files.NewCache(r.disk, files.DefaultLimit).Dir(path.Dir(file))
}

func (r *fixture) read(file string) []byte {
	r.t.Helper()
	data, err := r.dirOf(file).Read(path.Base(file))
	r.must(err)
	return data
}

func (r *fixture) write(file string, data []byte) {
	r.t.Helper()
	r.must(r.disk.MkdirAll(path.Dir(file)))
	r.must(r.dirOf(file).Write(path.Base(file), data))
}

func (r *fixture) edit(file string, change func([]byte) []byte) func() {
	return func() { r.write(file, change(r.read(file))) }
}

func (r *fixture) remove(files ...string) func() {
	return func() {
		for _, file := range files {
			r.must(r.disk.RemoveAll(file))
		}
	}
}

// names lists the entries of a directory that end in suffix.
func (r *fixture) names(dir, suffix string) (names []string) {
	r.t.Helper()
	entries, err := r.disk.ReadDir(dir)
	r.must(err)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), suffix) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// install copies a directory of testdata to the first log directory.
func (r *fixture) install(source string) *fixture {
	r.t.Helper()
	fixture := os.DirFS(source)
	r.must(fs.WalkDir(fixture, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(fixture, name)
		r.write(path.Join(r.paths[0], name), data)
		return err
	}))
	return r
}

func flip(position int) func([]byte) []byte {
	return func(data []byte) []byte {
		data[position] ^= 0x40
		return data
	}
}
