package logstore

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/logstore/internal/flush"
)

// runOutAt has every change to the disk from the n-th on fail for lack of space,
// as even a removal can where blocks are copied on write.
func (r *fixture) runOutAt(n int64) (reached func() bool) {
	var changes atomic.Int64
	r.mem().Intercept(func(op memfs.Op) error {
		if op.Kind.Mutates() && op.Kind != memfs.Sync && op.Kind != memfs.SyncDir && changes.Add(1) > n {
			return syscall.ENOSPC
		}
		return nil
	})
	return func() bool { return changes.Load() > n }
}

func TestFullDiskOnlyDelaysATruncationOrCleaning(t *testing.T) {
	// Each change returns the model that holds once it is done. It may be repeated.
	changes := map[string]func(a *driver, m model) (model, error){
		"truncate": func(a *driver, m model) (model, error) {
			end := m.batches[3].BaseOffset()
			return m.upTo(end), a.l.TruncateTo(end)
		},
		"truncate in a gap": func(a *driver, m model) (model, error) { return m.upTo(m.end - 20), a.l.TruncateTo(m.end - 20) },
		"restart": func(a *driver, _ model) (model, error) {
			return model{start: 500, end: 500}, a.l.TruncateFullyAndStartAt(500)
		},
		"compact": func(a *driver, m model) (model, error) { a.clean(); return m, nil },
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			for n, reached := int64(0), true; reached; n++ {
				synctest.Test(t, func(t *testing.T) { reached = runOutInMidChange(t, n, name, change) })
			}
		})
	}
}

func runOutInMidChange(t *testing.T, n int64, name string, change func(*driver, model) (model, error)) bool {
	random := rand.New(rand.NewPCG(1, 1))
	a := newDriver(annotated{t, fmt.Sprint("no space from change ", n)}, random.IntN, name == "compact" || name == "truncate in a gap")
	a.configure(func(c *config.Topic) { c.SegmentBytes, c.IndexIntervalBytes, c.SegmentIndexBytes = 500, 100, 1000 })
	for step := range strings.FieldsSeq("lead replicate replicate replicate replicate end-transactions") {
		a.do(step)
	}
	a.record(at(a.end+50, a.epoch, plain("k0=last")))
	a.must(a.l.AppendAsFollower(a.batches[len(a.batches)-1], a.epoch))
	a.do("flush")
	a.configure(func(c *config.Topic) { c.SegmentBytes = 2000 })

	before, reached := a.model, a.runOutAt(n)
	after, err := change(a, before)
	if err != nil && !errors.Is(err, ErrResourceExhausted) {
		a.must(err)
	}
	advance(3 * flush.Delay)
	a.equal("the directory's failure", a.Dirs()[0].Err, nil)
	offsets := a.l.Offsets()
	visible := before.upTo(offsets.End)
	if offsets.End == after.end {
		visible = after
	}
	a.verify(a.l, visible, random.IntN)

	o := expectation{before: before, after: after, durable: min(before.end, after.end), restarted: name == "restart"}
	if name == "truncate in a gap" {
		o.durable = after.batches[len(after.batches)-1].LastOffset() + 1
	}
	for _, loss := range []memfs.Loss{memfs.LoseRandom, memfs.LoseNothing} {
		a.verifyRecovery(crashImage{disk: a.mem().Crash(loss, uint64(n)), loss: loss}, o, random, false)
	}

	ranOut := reached()
	a.mem().Intercept(nil)
	advance(2 * healthCheckInterval)
	a.equal("what is unfinished once there is room", len(a.l.pendingSteps), 0)
	if a.l.Offsets().End == before.end {
		_, err = change(a, before) // It may have been refused before it began.
		a.must(err)
	}
	a.model = after
	a.do("produce")
	a.verify(a.l, a.model, random.IntN)
	a.do("restart")
	a.verify(a.l, a.model, random.IntN)
	a.equal("repairs", regexp.MustCompile("damaged|rebuil|cutting").MatchString(a.logged.String()), false)
	a.must(a.Close())
	a.equal("open files", a.mem().OpenFiles(), 0)
	return ranOut
}

func TestUnfinishedTruncationTakesNoWritesAndHoldsUpNothingElse(t *testing.T) {
	for _, then := range []string{"restart", "delete"} {
		simulate(t, smallSegments, func(r *fixture, l *Log) {
			r.fill(l, 10)
			advance(flush.Delay)
			r.mem().Intercept(func(op memfs.Op) error {
				if op.Kind == memfs.Truncate {
					return syscall.ENOSPC
				}
				return nil
			})
			for range 2 {
				r.wantError(l.TruncateTo(2), ErrResourceExhausted)
			}
			l.logDir.Load().checkHealth()
			_, err := tryAppend(l, plain("k=v"))
			r.wantError(err, ErrResourceExhausted)
			_, err = l.AssignEpochStartOffset(9)
			r.wantError(err, ErrResourceExhausted)
			r.fill(r.log(other), 1)

			if then == "delete" {
				r.must(r.Delete(orders))
				r.must(r.Close())
				return
			}
			r.wantError(r.Close(), ErrResourceExhausted)
			r.mem().Intercept(nil)
			l = r.open().log(orders)
			r.must(l.TruncateTo(2))
			r.equal("records", len(r.records(l, ToAckable)), 2)
		})
	}
}
