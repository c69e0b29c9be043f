package logstore

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/logstore/internal/flush"
)

var powerCutSeeds = flag.Int("powercut.seeds", 0, "the number of random histories to try beside the fixed ones")

// crashImage is a disk as a crash before one operation would have left it.
type crashImage struct {
	disk *memfs.FS
	op   memfs.Op
	loss memfs.Loss
}

// crashImages returns a crash at every operation of an action that changes the disk,
// and one after the last.
func crashImages(disk *memfs.FS, random *rand.Rand, action func()) (all []crashImage) {
	var mu sync.Mutex
	losses := append(memfs.PowerCuts(), memfs.LoseNothing)
	crash := func(op memfs.Op) {
		mu.Lock()
		defer mu.Unlock()
		loss := losses[random.IntN(len(losses))]
		all = append(all, crashImage{disk.Crash(loss, random.Uint64()), op, loss})
	}
	disk.Intercept(func(op memfs.Op) error {
		if op.Kind.Mutates() {
			crash(op)
		}
		return nil
	})
	action()
	disk.Intercept(nil)
	crash(memfs.Op{Kind: "end"})
	return all
}

// annotated says which crash a failure comes from.
type annotated struct {
	tester
	prefix string
}

func (b annotated) Fatalf(format string, args ...any) {
	b.Helper()
	b.tester.Fatalf("%s: %s", b.prefix, fmt.Sprintf(format, args...))
}

// expectation is what may be found after a crash during one step.
type expectation struct {
	before, after model
	durable       int64
	restarted     bool
}

// verifyRecovery opens a crash image, which must hold a whole prefix of the log with all that
// was durable. With again, the power also fails throughout that recovery.
func (fx *fixture) verifyRecovery(w crashImage, o expectation, random *rand.Rand, again bool) {
	clone := fx.on(w.disk)
	clone.t = annotated{fx.t, fmt.Sprintf("%v before %s %s", w.loss, w.op.Kind, w.op.Path)}
	clone.kafkaCanReadMetadataFiles()
	defer clone.abandon()
	if again {
		for _, later := range crashImages(w.disk, random, func() { clone.open() }) {
			clone.verifyRecovery(later, o, random, false)
		}
	} else {
		clone.open()
	}
	l := clone.log(orders)
	offsets := l.Offsets()
	want := o.after
	if o.before.end > o.after.end || o.restarted {
		want = o.before
	}
	if empty := bases(l)[0] == offsets.End; empty && (o.restarted || len(l.Producers()) == 0 && offsets.End >= o.durable) {
		want = model{} // All that it held had been deleted.
	} else if offsets.End < o.durable && !o.restarted || offsets.End > want.end || offsets.Start > max(o.before.start, o.after.start) {
		clone.t.Fatalf("recovered %+v, but it held %d to %d, and %d was durable\n%s", offsets, want.start, want.end, o.durable, clone.logged.String())
	}
	want = want.upTo(offsets.End)
	want.start = offsets.Start
	// A prefix of a compacted log lacks the values that its lost part replaced.
	if !o.restarted || !fx.settings.Load().Compact {
		clone.verify(l, want, random.IntN)
	}
	clone.commit(l, plain("k=v"))
}

func TestPowerCutAtEveryFileOperation(t *testing.T) {
	const grow = " produce replicate replicate replicate replicate "
	scripts := map[bool]string{
		false: "lead" + grow + "flush checkpoint truncate" + grow + "delete-records move" + grow + "truncate retain retain restart-at produce close",
		true:  grow + "end-transactions" + grow + "compact" + grow + "truncate end-transactions wait compact close",
	}
	for compact, script := range scripts {
		t.Run(fmt.Sprint("compact=", compact), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newDriver(t, rand.New(rand.NewPCG(1, 1)).IntN, compact)
				d.configure(func(c *config.Topic) { c.SegmentBytes, c.IndexIntervalBytes, c.SegmentIndexBytes = 500, 100, 1000 })
				d.cutPowerThroughout(t, 0, strings.Fields(script))
				d.wantLogged(map[bool]string{false: "retention deletes", true: "compacted the log"}[compact])
				d.wantLogged("truncating the log")
			})
		})
	}
	for seed := range uint64(*powerCutSeeds) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newDriver(t, rand.New(rand.NewPCG(seed, 1)).IntN, seed%2 == 1)
				var script []string
				for range 35 {
					script = append(script, d.choose(""))
				}
				d.cutPowerThroughout(t, seed, append(script, "close"))
			})
		})
	}
}

func (d *driver) cutPowerThroughout(t *testing.T, seed uint64, script []string) {
	random := rand.New(rand.NewPCG(seed, 2))
	for _, name := range script {
		o := expectation{before: d.model, durable: d.l.flusher.Offsets().Synced}
		all := crashImages(d.mem(), random, func() { d.do(name) })
		t.Log(name, d.l.Offsets(), bases(d.l), len(all))
		o.after, o.durable, o.restarted = d.model, min(o.durable, d.end), name == "restart-at"
		for _, w := range all {
			if w.loss == memfs.LoseNothing {
				killed := o
				killed.durable = min(o.before.end, o.after.end)
				d.verifyRecovery(w, killed, random, false)
			} else {
				d.verifyRecovery(w, o, random, random.IntN(80) == 0)
			}
		}
	}
}

func TestPowerCutWhileAPartitionIsDeletedAndCreatedAgain(t *testing.T) {
	simulate(t, smallSegments, func(fx *fixture, l *Log) {
		fx.fill(l, 10)
		fx.must(l.AdvanceLogStartOffset(7))
		fx.restart()
		old, newID := fx.records(fx.log(orders), ToAckable), topic.ID{2}
		all := crashImages(fx.mem(), rand.New(rand.NewPCG(1, 1)), func() {
			fx.must(fx.Delete(orders))
			l, err := fx.Create(orders, CreateOptions{TopicID: newID, IsNew: true})
			fx.must(err)
			fx.commit(l, plain("new=1"))
			fx.must(l.flusher.Flush(flush.Everything))
			advance(2 * l.Config().FileDeleteDelay)
		})
		for i, w := range all {
			clone := fx.on(w.disk).open()
			clone.equal("offline", len(clone.Offline()), 0)
			var got []string
			l, exists := clone.Log(orders)
			if exists {
				got = clone.records(l, ToAckable)
			}
			switch {
			case exists && l.TopicID() == ordersID:
				clone.equal("the old log", got[len(got)-len(old):], old)
			case len(got) > 0 || i == len(all)-1:
				clone.equal("the new log", got, []string{"0:new=1"})
			}
			advance(0)
			clone.equal("left-overs", clone.names("/a", "-delete"), []string{})
			clone.must(clone.Close())
		}
	})
}
