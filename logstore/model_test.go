package logstore

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/logstore/internal/checkpoint"
	"github.com/klamm-mq/klamm/logstore/internal/flush"
)

// model is a log as a list of every batch that was appended and not truncated.
type model struct {
	batches    []record.Batch
	start, end int64
}

func (m model) upTo(end int64) model {
	m.batches = slices.DeleteFunc(slices.Clone(m.batches), func(b record.Batch) bool { return b.LastOffset() >= end })
	m.end = end
	return m
}

type modelTxn struct {
	producer, first, marker int64
	aborted                 bool
}

func (m model) transactions() (txns []modelTxn) {
	open := make(map[int64]int)
	for _, b := range m.batches {
		i, isOpen := open[b.ProducerID()]
		switch {
		case b.IsControl() && isOpen:
			marker, _ := b.Marker()
			txns[i].marker, txns[i].aborted = b.LastOffset(), !marker.Commit
			delete(open, b.ProducerID())
		case b.IsTransactional() && !b.IsControl() && !isOpen:
			open[b.ProducerID()] = len(txns)
			txns = append(txns, modelTxn{producer: b.ProducerID(), first: b.BaseOffset(), marker: math.MaxInt64})
		}
	}
	return txns
}

func (m model) lastStable() int64 {
	for _, txn := range m.transactions() {
		if txn.marker == math.MaxInt64 {
			return max(txn.first, m.start)
		}
	}
	return m.end
}

// lastBatches returns each producer's last batch of data.
func (m model) lastBatches() map[int64]record.Batch {
	last := make(map[int64]record.Batch)
	for _, b := range m.batches {
		if b.ProducerID() >= 0 && !b.IsControl() {
			last[b.ProducerID()] = b
		}
	}
	return last
}

// committed visits the records that a read_committed consumer gets.
func (m model) committed(visit func(record.Record)) {
	txns, limit := m.transactions(), m.lastStable()
	for _, b := range m.batches {
		if b.IsControl() || b.LastOffset() >= limit || slices.ContainsFunc(txns, func(txn modelTxn) bool {
			return txn.aborted && txn.producer == b.ProducerID() && txn.first <= b.BaseOffset() && b.BaseOffset() < txn.marker
		}) {
			continue
		}
		for rec, err := range b.Records() {
			if err == nil && rec.Offset >= m.start {
				visit(rec)
			}
		}
	}
}

// driver does random things to a log and to its model.
type driver struct {
	*fixture
	model
	l     *Log
	draw  func(n int) int
	epoch int32
	// floor is the offset below which a real follower would never truncate.
	floor int64
}

func newDriver(t tester, draw func(n int) int, compact bool) *driver {
	pick := func(values ...int) int { return values[draw(len(values))] }
	r := newFixture(t, memfs.New(), "/a", "/b").configure(func(c *config.Topic) {
		c.SegmentBytes, c.SegmentIndexBytes = pick(250, 600, 2000, 1<<20), pick(1<<20, 1<<20, 48)
		c.IndexIntervalBytes, c.FlushMessages = pick(0, 150, 4096), int64(pick(math.MaxInt64, math.MaxInt64, 1, 4))
		c.Compact, c.MinCleanableDirtyRatio, c.DeleteRetention = compact, 0, time.Duration(pick(0, 1))*time.Hour
		c.FileDeleteDelay = 0
	}).tune(func(broker *config.Broker) {
		broker.LogMaxOpenFiles, broker.CleanerDedupeBufferBytes = pick(1, 4, 0), int64(pick(100, 1<<20))
		broker.CleanerBackoff, broker.LogInitialTaskDelay, broker.LogRetentionCheckInterval = config.Forever, config.Forever, config.Forever
		broker.CleanerIOBufferBytes = 16 << 10
	}).open()
	return &driver{fixture: r, l: r.log(orders), draw: draw}
}

func (a *driver) newBatch() record.Batch {
	options := record.BuilderOptions{ProducerID: int64(a.draw(4))}
	if a.draw(8) == 0 {
		options.Codec = record.Snappy
	}
	if options.Transactional = options.ProducerID >= 2; options.Transactional && a.draw(3) == 0 {
		return marker(options.ProducerID, a.draw(2) == 0)
	}
	if last, ok := a.lastBatches()[options.ProducerID]; ok {
		options.BaseSequence = last.LastSequence() + 1
	}
	builder := record.NewBuilder(options)
	for range 1 + a.draw(3) {
		var value []byte
		if a.draw(6) > 0 {
			value = fmt.Appendf(nil, "%0*d", a.draw(30), a.draw(1000))
		}
		builder.Add(time.Now().UnixMilli()+a.end+int64(a.draw(20)), fmt.Appendf(nil, "k%d", a.draw(6)), value)
	}
	return builder.Finish()
}

func (a *driver) record(batch record.Batch) {
	a.batches, a.end = append(slices.Clip(a.batches), batch), batch.LastOffset()+1
}

func (a *driver) produce() { a.append(a.newBatch()) }

func (a *driver) endTransactions() {
	a.append(marker(2, false))
	a.append(marker(3, true))
}

func (a *driver) append(batch record.Batch) {
	options := AppendOptions{LeaderEpoch: a.epoch}
	if batch.IsControl() {
		options.Origin = FromCoordinator
	}
	appended, err := a.l.AppendAsLeader(batch, options)
	a.must(err)
	a.equal("appended", appended, AppendInfo{BaseOffset: a.end, LastOffset: batch.LastOffset(), AppendTime: -1, Start: a.start})
	a.record(batch)
}

func (a *driver) replicate() {
	var data []byte
	for range 1 + a.draw(4) {
		batch := a.newBatch()
		batch.SetBaseOffset(a.end)
		batch.SetLeaderEpoch(a.epoch)
		data = append(data, batch...)
		a.record(batch)
	}
	a.must(a.l.AppendAsFollower(append(data, data[:a.draw(60)]...), a.epoch))
}

func (a *driver) between(low, high int64) int64 { return low + int64(a.draw(int(high-low)+1)) }

func (a *driver) truncate() {
	offset := a.between(max(a.floor, a.start, a.end-12), a.end)
	a.must(a.l.TruncateTo(offset))
	for _, b := range a.batches {
		if b.BaseOffset() < offset && offset <= b.LastOffset() {
			offset = b.BaseOffset()
		}
	}
	a.model = a.upTo(offset)
	a.start = min(a.start, offset)
	a.epoch++
}

func (a *driver) restartAt() {
	offset := a.between(max(a.start-3, 0), a.end+10)
	a.must(a.l.TruncateFullyAndStartAt(offset))
	a.model, a.floor = model{start: offset, end: offset}, 0
}

func (a *driver) deleteRecords() {
	a.l.SetHighWatermark(a.end)
	a.start = a.between(a.start, min(a.start+8, a.end))
	a.must(a.l.AdvanceLogStartOffset(a.start))
	a.must(a.l.CheckpointLogStartOffset())
	a.must(applyRetention(a.l))
}

func (a *driver) retain() {
	limit := int64(a.draw(1500))
	a.l.SetHighWatermark(a.end)
	before := a.l.Size()
	a.configure(func(c *config.Topic) { c.RetentionBytes = limit })
	a.must(applyRetention(a.l))
	a.configure(func(c *config.Topic) { c.RetentionBytes = -1 })
	if start := a.l.Offsets().Start; start > a.start && a.l.Size() < min(before, limit) {
		a.t.Fatalf("retention to %d bytes left %d of %d", limit, a.l.Size(), before)
	}
	a.start = max(a.start, bases(a.l)[0])
}

func (a *driver) clean() {
	a.l.SetHighWatermark(a.end)
	if a.cleaner.run(); a.settings.Load().Compact {
		a.floor = a.end
	}
	a.equal("uncleanable", a.l.uncleanable.Load(), false)
}

func (a *driver) reopened() {
	a.l = a.log(orders)
	a.equal("end after a restart", a.l.Offsets().End, a.end)
	a.start = a.l.Offsets().Start
}

// do does one thing, and waits for the flushes that it caused.
func (a *driver) do(name string) {
	map[string]func(){
		"produce": a.produce, "replicate": a.replicate, "truncate": a.truncate, "restart-at": a.restartAt,
		"delete-records": a.deleteRecords, "retain": a.retain, "compact": a.clean, "end-transactions": a.endTransactions,
		"flush":      func() { a.must(a.l.flusher.Flush(flush.Everything)); a.checkpoint(checkpoint.RecoveryPoint) },
		"checkpoint": func() { a.l.SetHighWatermark(a.end); a.must(a.l.logDir.Load().checkpoints.WriteAll()) },
		"wait":       func() { advance(3 * time.Second) },
		"lead":       func() { a.epoch++; _, err := a.l.AssignEpochStartOffset(a.epoch); a.must(err) },
		"move":       func() { a.must(a.AlterReplicaLogDir(orders, a.paths[1-slices.Index(a.paths, a.l.logDir.Load().path)])) },
		"restart":    func() { a.restart(); a.reopened() },
		"kill":       func() { a.crash(memfs.LoseNothing); a.reopened() },
		"close":      func() { a.must(a.Close()) },
	}[name]()
	synctest.Wait()
}

// choose names a random thing to do, which may be one of the extras.
func (a *driver) choose(extras string) string {
	choices := strings.Fields(strings.Repeat("produce produce replicate ", 5) + extras +
		" truncate truncate delete-records retain flush checkpoint checkpoint wait lead move end-transactions compact compact")
	if a.draw(100) == 1 {
		return "restart-at"
	}
	return choices[a.draw(len(choices))]
}

// verify compares everything that a log tells with a model.
func (r *fixture) verify(l *Log, m model, draw func(n int) int) {
	r.t.Helper()
	l.SetHighWatermark(math.MaxInt64)
	r.equal("offsets", l.Offsets(), Offsets{m.start, m.lastStable(), m.end, m.end, m.end})
	if o := l.flusher.Offsets(); !slices.IsSorted([]int64{o.RecoveryPoint, o.Synced, o.Ackable}) || o.Ackable != m.end || o.End != m.end {
		r.t.Fatalf("the flusher has %+v, and the log ends at %d", o, m.end)
	}
	r.verifyProducers(l, m)
	for _, b := range m.batches {
		if b.BaseOffset() >= m.start {
			epoch, _ := l.EpochAt(b.BaseOffset())
			if epoch != b.LeaderEpoch() && !r.settings.Load().Compact {
				r.t.Fatalf("offset %d is in epoch %d, want %d\n%s", b.BaseOffset(), epoch, b.LeaderEpoch(), r.logged.String())
			}
		}
	}
	if r.settings.Load().Compact {
		r.verifyCompacted(l, m)
		return
	}
	var want []string
	m.committed(func(rec record.Record) { want = append(want, describe(rec)) })
	r.equal("committed records", r.records(l, ToLastStable), want)
	r.verifyRead(l, m, draw)
	r.verifyTimes(l, m, draw)
}

func (r *fixture) verifyProducers(l *Log, m model) {
	got, want := make(map[int64]int32), make(map[int64]int32)
	for _, state := range l.Producers() {
		if state.LastSequence >= 0 {
			got[state.ProducerID] = state.LastSequence
		}
	}
	for id, batch := range m.lastBatches() {
		want[id] = batch.LastSequence()
	}
	r.equal("last sequences", got, want)
}

// verifyCompacted checks that nothing was invented, and that replaying the log
// gives every key its last committed value.
func (r *fixture) verifyCompacted(l *Log, m model) {
	written, got, want := make(map[string]bool), make(map[string]string), make(map[string]string)
	apply := func(table map[string]string, rec record.Record) {
		if table[string(rec.Key)] = describe(rec); rec.Value == nil {
			delete(table, string(rec.Key))
		}
	}
	m.committed(func(rec record.Record) {
		written[describe(rec)] = true
		apply(want, rec)
	})
	r.consume(l, ToLastStable, func(rec record.Record) {
		if !written[describe(rec)] {
			r.t.Fatalf("read %s, which is not among %v", describe(rec), slices.Sorted(maps.Keys(written)))
		}
		apply(got, rec)
	})
	r.equal("values", got, want)
}

func (r *fixture) verifyRead(l *Log, m model, draw func(n int) int) {
	highWatermark := m.start + int64(draw(int(m.end-m.start)+1))
	l.SetHighWatermark(highWatermark)
	options := ReadOptions{Offset: m.start - 1 + int64(draw(int(m.end-m.start)+3)), MaxBytes: draw(700), AtLeastOne: draw(2) == 0, Isolation: ToHighWatermark}
	slice, err := l.Read(options)
	defer slice.Release()
	if options.Offset < m.start || options.Offset > m.end {
		r.wantError(err, kerr.OffsetOutOfRange)
		return
	}
	r.must(err)
	segmentEnd := m.end
	for _, base := range slices.Backward(bases(l)) {
		if base > options.Offset {
			segmentEnd = base
		}
	}
	var want []byte
	for _, b := range m.batches {
		if b.LastOffset() < options.Offset {
			continue
		}
		if b.LastOffset() >= min(highWatermark, segmentEnd) || len(want)+len(b) > options.MaxBytes && (len(want) > 0 || !options.AtLeastOne) {
			if b.LastOffset() < highWatermark {
				r.equal("more", slice.More(), true)
			}
			break
		}
		want = append(want, b...)
	}
	got, err := slice.AppendTo(nil)
	r.must(err)
	if !bytes.Equal(got, want) {
		r.t.Fatalf("%+v below %d gave %d bytes, want %d", options, highWatermark, len(got), len(want))
	}
}

func (r *fixture) verifyTimes(l *Log, m model, draw func(n int) int) {
	var all []TimestampAndOffset
	for _, b := range m.batches {
		for rec, err := range b.Records() {
			if err == nil && rec.Offset >= m.start {
				all = append(all, TimestampAndOffset{Offset: rec.Offset, Timestamp: rec.Timestamp, LeaderEpoch: b.LeaderEpoch()})
			}
		}
	}
	none := TimestampAndOffset{Offset: -1, Timestamp: -1, LeaderEpoch: -1}
	target, first, newest := int64(0), none, none
	if len(all) > 0 {
		target = all[draw(len(all))].Timestamp + int64(draw(3))
	}
	for _, timed := range all {
		if timed.Timestamp >= target && first == none {
			first = timed
		}
		if timed.Timestamp > newest.Timestamp {
			newest = timed
		}
	}
	got, _, err := l.OffsetForTimestamp(target)
	r.must(err)
	r.equal("offset for a time", got, first)
	got, _, err = l.OffsetOfMaxTimestamp()
	r.must(err)
	r.equal("offset of the largest time", got, newest)
}

func TestLogAgreesWithModel(t *testing.T) {
	for _, compact := range []bool{false, true} {
		t.Run(fmt.Sprint("compact=", compact), rapid.MakeCheck(func(t *rapid.T) {
			rapid.SyncTest(t, func(t *rapid.T) {
				draw := func(n int) int { return rapid.IntRange(0, 1<<16).Draw(t, "") * 7919 % 65537 % n }
				a := newDriver(t, draw, compact)
				for range 40 {
					name := a.choose("restart kill")
					a.do(name)
					t.Log(name, a.l.Offsets(), bases(a.l))
					a.verify(a.l, a.model, draw)
				}
				a.must(a.Close())
				a.equal("open files", a.mem().OpenFiles(), 0)
			})
		}))
	}
}
