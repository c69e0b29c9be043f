package logstore

import (
	"context"
	"fmt"
	"os"
	"path"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/logstore/internal/flush"
)

const (
	cleanMarker       = "/a/" + logfile.CleanShutdownFile
	recoveryPointFile = "/a/" + logfile.RecoveryPointCheckpoint
)

func shorten(by int) func([]byte) []byte {
	return func(data []byte) []byte { return data[:len(data)-by] }
}

func zeros(data []byte) []byte { return make([]byte, len(data)) }

func blank(from, to int) func([]byte) []byte {
	return func(data []byte) []byte {
		clear(data[from:to])
		return data
	}
}

func TestTornTailIsCutAndReported(t *testing.T) {
	tests := map[string]struct {
		tear   func([]byte) []byte
		end    int64
		logged string
	}{
		"in a batch":  {shorten(10), 10, "position=200 end_offset=10 removed_bytes=90"},
		"in a header": {shorten(95), 10, "position=200 end_offset=10 removed_bytes=5"},
		"zero-filled": {func(data []byte) []byte { return append(data, make([]byte, 5000)...) }, 11, "position=300 end_offset=11 removed_bytes=5000"},
		"wrong CRC":   {flip(190), 9, "position=100 end_offset=9 removed_bytes=200"},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			simulate(t, smallSegments, func(r *fixture, l *Log) {
				r.fill(l, 11)
				r.crash(memfs.LoseNothing, r.edit(fileOf(8, logfile.Log), test.tear))
				r.wantLogged(test.logged)
				l = r.log(orders)
				r.fill(l, 1)
				r.equal("records", len(r.records(l, ToAckable)), test.end+1)
			})
		})
	}
}

func TestTornTailBelowTheRecoveryPointIsCutReportedAndKept(t *testing.T) {
	tests := map[string]struct {
		tear func([]byte) []byte
		end  int
	}{
		"in a batch":       {shorten(10), 10},
		"two batches back": {shorten(195), 9},
		"zeros in a batch": {blank(280, 300), 10},
		"zeros over two":   {blank(180, 300), 9},
		"wrong CRC":        {flip(290), 10},
		"junk after it":    {func(data []byte) []byte { return append(data, "junk"...) }, 11},
	}
	for name, test := range tests {
		for stop, lost := range map[string][]string{"clean stop": nil, "crash": {cleanMarker}} {
			t.Run(name+" after a "+stop, func(t *testing.T) {
				simulate(t, smallSegments, func(r *fixture, l *Log) {
					r.fill(l, 11)
					file := fileOf(8, logfile.Log)
					torn := test.tear(r.read(file))
					r.restart(r.edit(file, test.tear), r.remove(lost...))
					r.wantLogged(fmt.Sprintf("end_offset=%d removed_bytes=%d", test.end, len(torn)-(test.end-8)*100))
					if test.end < 11 {
						r.wantLogged("level=ERROR msg=\"the log's tail is torn")
						kept := fmt.Sprint(file, ".cut-", time.Now().UnixMilli())
						r.equal("what stayed and what was kept", append(r.read(file), r.read(kept)...), torn)
					}
					r.crash(memfs.LoseAll)
					r.fill(r.log(orders), 2)
					r.crash(memfs.LoseNothing)
					r.equal("records", len(r.records(r.log(orders), ToAckable)), test.end+2)
				})
			})
		}
	}
}

func TestPartitionCopiedInByHandIsTrusted(t *testing.T) {
	simulate(t, smallSegments, func(r *fixture, l *Log) {
		r.fill(l, 11)
		r.restart(r.edit(fileOf(0, logfile.Log), flip(190)), func() { r.write(recoveryPointFile, []byte("0\n0\n")) })
		r.equal("segments", bases(r.log(orders)), []int64{0, 4, 8})
	})
}

func TestDamagedLengthIsNotAllocated(t *testing.T) {
	const claimed = 64 << 20
	r := diskFixture(t).open()
	r.fill(r.log(orders), 2)
	file := path.Join(r.paths[0], orders.String(), logfile.SegmentName(0, logfile.Log))
	r.must(r.Close())
	r.write(file, append(r.read(file), at(2, 0, plain("k=v"))...))
	r.edit(file, func(data []byte) []byte { data[208] = claimed >> 24; return data })()
	r.must(os.Truncate(file, 2*claimed))

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	r.open()
	runtime.ReadMemStats(&after)
	r.equal("end, and whether the length was believed", []any{r.log(orders).Offsets().End, after.TotalAlloc-before.TotalAlloc > claimed}, []any{2, false})
}

func TestDamageBelowTheRecoveryPointTakesOnlyItsPartitionOffline(t *testing.T) {
	tests := map[string]struct {
		base   int64
		damage func([]byte) []byte
		lost   []string
		end    int64
	}{
		"after a clean stop":      {8, blank(100, 200), []string{fileOf(8, logfile.Index)}, 9},
		"after a crash":           {8, blank(100, 200), []string{cleanMarker, fileOf(8, logfile.Index)}, 9},
		"in a length":             {8, flip(109), []string{fileOf(8, logfile.Index)}, 9},
		"before a torn tail":      {8, func(data []byte) []byte { return flip(90)(data)[:290] }, nil, 8},
		"at a closed one's end":   {4, shorten(10), []string{fileOf(4, logfile.Index)}, 7},
		"in a closed segment":     {4, flip(190), []string{fileOf(4, logfile.Index)}, 5},
		"with no recovery points": {4, flip(190), []string{cleanMarker, recoveryPointFile}, 5},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			simulate(t, smallSegments, func(r *fixture, l *Log) {
				r.fill(l, 11)
				r.fill(r.log(other), 1)
				file := fileOf(test.base, logfile.Log)
				r.restart(r.edit(file, test.damage), r.remove(test.lost...))
				damaged := r.read(file)
				for range 2 {
					_, err := r.Create(orders, CreateOptions{TopicID: ordersID})
					r.wantError(err, kerr.KafkaStorageError)
					r.wantLogged(path.Base(file) + " is damaged at byte")
					r.equal("offline, and online", []any{len(r.Offline()), len(r.Logs())}, []any{1, 1})
					r.fill(r.log(other), 1)
					advance(2 * time.Minute)
					r.restart()
					r.equal("the damaged file", r.read(file), damaged)
				}

				r.restart(func() { r.write(recoveryPointFile, []byte("0\n1\norders 0 0\n")) })
				r.equal("once the operator accepts the loss", len(r.records(r.log(orders), ToAckable)), test.end)
			})
		})
	}
}

func TestOfflinePartitionCanBeDeletedAndCopiedAgain(t *testing.T) {
	simulate(t, nil, func(r *fixture, l *Log) {
		r.fill(l, 3)
		r.restart(r.edit(fileOf(0, logfile.Log), blank(100, 200)))
		r.equal("offline", len(r.Offline()), 1)
		r.must(r.Delete(orders))
		r.fill(r.log(orders), 1)
		r.restart()
		r.equal("end", r.log(orders).Offsets().End, 1)
	})
}

func TestLostRecordsAreReported(t *testing.T) {
	simulate(t, nil, func(r *fixture, l *Log) {
		r.fill(l, 3)
		r.restart(r.edit(fileOf(0, logfile.Log), shorten(100)))
		r.wantLogged("records that had reached the disk are gone")
		r.equal("checkpoint", string(r.read(recoveryPointFile)), "0\n1\norders 0 2\n")
	})
}

func TestDamagedClosedSegmentFailsOnlyItsOwnReads(t *testing.T) {
	simulate(t, smallSegments, func(r *fixture, l *Log) {
		r.fill(l, 11)
		r.restart(r.edit(fileOf(4, logfile.Log), zeros))
		l = r.log(orders)
		_, err := l.Read(ReadOptions{Offset: 5, MaxBytes: 1000})
		r.wantError(err, kerr.CorruptMessage)
		r.wantLogged("a segment is damaged")
		slice, err := l.Read(ReadOptions{Offset: 8, MaxBytes: 1000})
		r.must(err)
		r.equal("the next segment", slice.Len(), 300)
		slice.Release()

		r.configure(func(c *config.Topic) { c.Retention = time.Second })
		advance(time.Minute)
		r.equal("retention gets past it", l.Offsets().Start, 11)
	})
}

func TestPowerCutWhileIndexesAreRebuiltKeepsAbortedRecordsHidden(t *testing.T) {
	simulate(t, func(c *config.Topic) { c.SegmentBytes = 300 }, func(r *fixture, l *Log) {
		r.commit(l, transactional(1, 0, "k=aborted"), marker(1, false))
		r.fill(l, 6)
		want := r.records(l, ToLastStable)
		var images []*memfs.FS
		var rebuilding atomic.Bool
		r.restart(r.remove("/a/orders-0/"+logfile.SegmentName(0, logfile.TimeIndex)), func() {
			disk := r.mem()
			r.must(disk.SyncDir("/a/orders-0"))
			rebuilding.Store(true)
			disk.Intercept(func(op memfs.Op) error {
				if op.Kind.Mutates() && strings.HasPrefix(op.Path, "/a/orders-0") && rebuilding.Load() {
					for seed := range uint64(12) {
						images = append(images, disk.Crash(memfs.LoseRandom, seed))
					}
				}
				return nil
			})
		})
		synctest.Wait()
		rebuilding.Store(false)
		r.equal("there are power cuts", len(images) > 0, true)
		for _, image := range images {
			r.abandon()
			r.disk = image
			r.reopen(nil)
			r.equal("committed records", r.records(r.log(orders), ToLastStable), want)
		}
	})
}

func TestDerivedFilesAreRebuilt(t *testing.T) {
	damages := map[string]func([]byte) []byte{
		"missing": nil, "zeroed": zeros, "cut": shorten(1),
		"garbled": func(data []byte) []byte { return []byte(strings.Repeat("\x01\x7f", len(data))[:len(data)]) },
	}
	groups := map[string][]string{
		"offset indexes":      {".index"},
		"time indexes":        {".timeindex"},
		"transaction indexes": {".txnindex"},
		"snapshots":           {".snapshot"},
		"small files":         {"-checkpoint", ".metadata"},
	}
	for how, damage := range damages {
		for what, suffixes := range groups {
			if how == "missing" && (what == "transaction indexes" || what == "snapshots") {
				suffixes = []string{suffixes[0], ".index"} // Alone, their absence means that there is nothing to tell.
			}
			t.Run(how+" "+what, func(t *testing.T) {
				simulate(t, func(c *config.Topic) { c.SegmentBytes, c.IndexIntervalBytes = 900, 100 }, func(r *fixture, l *Log) {
					turn := 0
					a := &driver{fixture: r, l: l, draw: func(n int) int { turn++; return turn * turn / 7 % n }}
					for i := range int32(60) {
						a.epoch = i / 20
						a.produce()
					}
					r.restart(func() { r.corruptFiles(suffixes, damage) })
					for range 30 {
						r.verify(r.log(orders), a.model, a.draw)
					}
					r.wantLogged("level=WARN")
				})
			})
		}
	}
}

func (r *fixture) corruptFiles(suffixes []string, damage func([]byte) []byte) {
	corrupted := 0
	for _, suffix := range suffixes {
		for _, dir := range []string{"/a", ordersDir} {
			for _, name := range r.names(dir, suffix) {
				if file := path.Join(dir, name); damage == nil {
					r.remove(file)()
				} else if len(r.read(file)) > 0 {
					r.edit(file, damage)()
				}
				corrupted++
			}
		}
	}
	r.equal("some file was spoiled", corrupted > 0, true)
}

// opened returns the segments of which an action opens any file but a snapshot.
func (r *fixture) opened(action func()) (segments map[int64]bool) {
	var mu sync.Mutex
	segments = make(map[int64]bool)
	r.mem().Intercept(func(op memfs.Op) error {
		file, ok := logfile.ParseSegmentFile(path.Base(op.Path))
		if ok && file.Kind != logfile.Snapshot && (op.Kind == memfs.Open || op.Kind == memfs.Create) {
			mu.Lock()
			defer mu.Unlock()
			segments[file.BaseOffset] = true
		}
		return nil
	})
	defer r.mem().Intercept(nil)
	action()
	advance(0)
	return segments
}

func TestCleanStartReadsNoClosedSegmentAndLittleOfTheActive(t *testing.T) {
	simulate(t, func(c *config.Topic) { c.SegmentBytes = 100_000 }, func(r *fixture, l *Log) {
		r.fill(l, 2900)
		r.must(r.Close())
		reads := r.mem().Count(memfs.Read)
		r.equal("segments opened", r.opened(func() { r.open() }), map[int64]bool{2000: true})
		if reads = r.mem().Count(memfs.Read) - reads; reads > 16 {
			t.Errorf("the start made %d reads", reads)
		}
		r.equal("offsets", r.log(orders).Offsets(), Offsets{0, 2900, 2900, 2900, 2900})
	})
}

func TestRecoveryChecksOnlyWhatLiesAboveTheRecoveryPoint(t *testing.T) {
	simulate(t, func(c *config.Topic) { c.SegmentBytes = 2000 }, func(r *fixture, l *Log) {
		r.fill(l, 30)
		r.restart()
		r.fill(r.log(orders), 3)
		r.crash(memfs.LoseNothing)
		r.equal("bytes checked", r.recoveredBytes.Load(), 300)
		advance(flush.Delay)
		r.crash(memfs.LoseAll)
		r.equal("the second time", []any{r.recoveredBytes.Load(), r.log(orders).Offsets().End}, []any{0, 33})
	})
}

func TestRecoveryShowsAndKeepsItsProgress(t *testing.T) {
	simulate(t, smallSegments, func(r *fixture, l *Log) {
		r.fill(l, 20)
		r.must(r.Close())
		r.remove(cleanMarker)()
		r.write(recoveryPointFile, []byte("0\n0\n"))

		_, resume := stall(r.mem(), memfs.Read, fileOf(12, logfile.Log))
		store, err := r.openOnly()
		r.must(err)
		ctx, cancel := context.WithCancel(context.Background())
		loaded := make(chan error)
		go func() { loaded <- store.Load(ctx, identity) }()
		advance(progressInterval)
		r.wantLogged(`msg="loading logs" done=0 of=1 checked_bytes=1200`)
		killed := r.mem().Crash(memfs.LoseAll, 0)
		cancel()
		resume()
		r.wantError(<-loaded, context.Canceled)
		r.must(store.Close())

		r.disk = killed
		r.equal("segments checked again", r.opened(func() { r.open() }), map[int64]bool{12: true, 16: true})
		r.equal("records", len(r.records(r.log(orders), ToAckable)), 20)
	})
}

func TestLogsAreRecoveredInParallel(t *testing.T) {
	simulate(t, nil, func(r *fixture, _ *Log) {
		const logs = 40
		for i := range int32(logs) {
			r.fill(r.log(TopicPartition{Topic: "many", Index: i}), 1)
		}
		r.tune(func(broker *config.Broker) { broker.RecoveryThreadsPerDir = logs + 1 })
		began := time.Now()
		r.crash(memfs.LoseNothing, func() {
			r.mem().Intercept(func(op memfs.Op) error {
				if op.Kind == memfs.ReadDir && strings.Contains(op.Path, "many") {
					time.Sleep(100 * time.Millisecond)
				}
				return nil
			})
		})
		r.equal(fmt.Sprint("time for ", logs, " slow logs"), time.Since(began), 100*time.Millisecond)
	})
}
