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
	fx := newFixture(t, memfs.New(), "/a", "/b").configure(func(c *config.Topic) {
		c.SegmentBytes, c.SegmentIndexBytes = pick(250, 600, 2000, 1<<20), pick(1<<20, 1<<20, 48)
		c.IndexIntervalBytes, c.FlushMessages = pick(0, 150, 4096), int64(pick(math.MaxInt64, math.MaxInt64, 1, 4))
		c.Compact, c.MinCleanableDirtyRatio, c.DeleteRetention = compact, 0, time.Duration(pick(0, 1))*time.Hour
		c.FileDeleteDelay = 0
	}).tune(func(broker *config.Broker) {
		broker.LogMaxOpenFiles, broker.CleanerDedupeBufferBytes = pick(1, 4, 0), int64(pick(100, 1<<20))
		broker.CleanerBackoff, broker.LogInitialTaskDelay, broker.LogRetentionCheckInterval = config.Forever, config.Forever, config.Forever
		broker.CleanerIOBufferBytes = 16 << 10
	}).open()
	return &driver{fixture: fx, l: fx.log(orders), draw: draw}
}

func (d *driver) newBatch() record.Batch {
	options := record.BuilderOptions{ProducerID: int64(d.draw(4))}
	if d.draw(8) == 0 {
		options.Codec = record.Snappy
	}
	if options.Transactional = options.ProducerID >= 2; options.Transactional && d.draw(3) == 0 {
		return marker(options.ProducerID, d.draw(2) == 0)
	}
	if last, ok := d.lastBatches()[options.ProducerID]; ok {
		options.BaseSequence = last.LastSequence() + 1
	}
	builder := record.NewBuilder(options)
	for range 1 + d.draw(3) {
		var value []byte
		if d.draw(6) > 0 {
			value = fmt.Appendf(nil, "%0*d", d.draw(30), d.draw(1000))
		}
		builder.Add(time.Now().UnixMilli()+d.end+int64(d.draw(20)), fmt.Appendf(nil, "k%d", d.draw(6)), value)
	}
	return builder.Finish()
}

func (d *driver) record(batch record.Batch) {
	d.batches, d.end = append(slices.Clip(d.batches), batch), batch.LastOffset()+1
}

func (d *driver) produce() { d.append(d.newBatch()) }

func (d *driver) endTransactions() {
	d.append(marker(2, false))
	d.append(marker(3, true))
}

func (d *driver) append(batch record.Batch) {
	options := AppendOptions{LeaderEpoch: d.epoch}
	if batch.IsControl() {
		options.Origin = FromCoordinator
	}
	appended, err := d.l.AppendAsLeader(batch, options)
	d.must(err)
	d.equal("appended", appended, AppendInfo{BaseOffset: d.end, LastOffset: batch.LastOffset(), AppendTime: -1, Start: d.start})
	d.record(batch)
}

func (d *driver) replicate() {
	var data []byte
	for range 1 + d.draw(4) {
		batch := d.newBatch()
		batch.SetBaseOffset(d.end)
		batch.SetLeaderEpoch(d.epoch)
		data = append(data, batch...)
		d.record(batch)
	}
	d.must(d.l.AppendAsFollower(append(data, data[:d.draw(60)]...), d.epoch))
}

func (d *driver) between(low, high int64) int64 { return low + int64(d.draw(int(high-low)+1)) }

func (d *driver) truncate() {
	offset := d.between(max(d.floor, d.start, d.end-12), d.end)
	d.must(d.l.TruncateTo(offset))
	for _, b := range d.batches {
		if b.BaseOffset() < offset && offset <= b.LastOffset() {
			offset = b.BaseOffset()
		}
	}
	d.model = d.upTo(offset)
	d.start = min(d.start, offset)
	d.epoch++
}

func (d *driver) restartAt() {
	offset := d.between(max(d.start-3, 0), d.end+10)
	d.must(d.l.TruncateFullyAndStartAt(offset))
	d.model, d.floor = model{start: offset, end: offset}, 0
}

func (d *driver) deleteRecords() {
	d.l.SetHighWatermark(d.end)
	d.start = d.between(d.start, min(d.start+8, d.end))
	d.must(d.l.AdvanceLogStartOffset(d.start))
	d.must(d.l.CheckpointLogStartOffset())
	d.must(applyRetention(d.l))
}

func (d *driver) retain() {
	limit := int64(d.draw(1500))
	d.l.SetHighWatermark(d.end)
	before := d.l.Size()
	d.configure(func(c *config.Topic) { c.RetentionBytes = limit })
	d.must(applyRetention(d.l))
	d.configure(func(c *config.Topic) { c.RetentionBytes = -1 })
	if start := d.l.Offsets().Start; start > d.start && d.l.Size() < min(before, limit) {
		d.t.Fatalf("retention to %d bytes left %d of %d", limit, d.l.Size(), before)
	}
	d.start = max(d.start, bases(d.l)[0])
}

func (d *driver) clean() {
	d.l.SetHighWatermark(d.end)
	if d.cleaner.run(); d.settings.Load().Compact {
		d.floor = d.end
	}
	d.equal("uncleanable", d.l.uncleanable.Load(), false)
}

func (d *driver) reopened() {
	d.l = d.log(orders)
	d.equal("end after a restart", d.l.Offsets().End, d.end)
	d.start = d.l.Offsets().Start
}

// do does one thing, and waits for the flushes that it caused.
func (d *driver) do(name string) {
	map[string]func(){
		"produce": d.produce, "replicate": d.replicate, "truncate": d.truncate, "restart-at": d.restartAt,
		"delete-records": d.deleteRecords, "retain": d.retain, "compact": d.clean, "end-transactions": d.endTransactions,
		"flush":      func() { d.must(d.l.flusher.Flush(flush.Everything)); d.checkpoint(checkpoint.RecoveryPoint) },
		"checkpoint": func() { d.l.SetHighWatermark(d.end); d.must(d.l.logDir.Load().checkpoints.WriteAll()) },
		"wait":       func() { advance(3 * time.Second) },
		"lead":       func() { d.epoch++; _, err := d.l.AssignEpochStartOffset(d.epoch); d.must(err) },
		"move":       func() { d.must(d.AlterReplicaLogDir(orders, d.paths[1-slices.Index(d.paths, d.l.logDir.Load().path)])) },
		"restart":    func() { d.restart(); d.reopened() },
		"kill":       func() { d.crash(memfs.LoseNothing); d.reopened() },
		"close":      func() { d.must(d.Close()) },
	}[name]()
	synctest.Wait()
}

// choose names a random thing to do, which may be one of the extras.
func (d *driver) choose(extras string) string {
	choices := strings.Fields(strings.Repeat("produce produce replicate ", 5) + extras +
		" truncate truncate delete-records retain flush checkpoint checkpoint wait lead move end-transactions compact compact")
	if d.draw(100) == 1 {
		return "restart-at"
	}
	return choices[d.draw(len(choices))]
}

// verify compares everything that a log tells with a model.
func (fx *fixture) verify(l *Log, m model, draw func(n int) int) {
	fx.t.Helper()
	l.SetHighWatermark(math.MaxInt64)
	fx.equal("offsets", l.Offsets(), Offsets{m.start, m.lastStable(), m.end, m.end, m.end})
	if o := l.flusher.Offsets(); !slices.IsSorted([]int64{o.RecoveryPoint, o.Synced, o.Ackable}) || o.Ackable != m.end || o.End != m.end {
		fx.t.Fatalf("the flusher has %+v, and the log ends at %d", o, m.end)
	}
	fx.verifyProducers(l, m)
	for _, b := range m.batches {
		if b.BaseOffset() >= m.start {
			epoch, _ := l.EpochAt(b.BaseOffset())
			if epoch != b.LeaderEpoch() && !fx.settings.Load().Compact {
				fx.t.Fatalf("offset %d is in epoch %d, want %d\n%s", b.BaseOffset(), epoch, b.LeaderEpoch(), fx.logged.String())
			}
		}
	}
	if fx.settings.Load().Compact {
		fx.verifyCompacted(l, m)
		return
	}
	var want []string
	m.committed(func(rec record.Record) { want = append(want, describe(rec)) })
	fx.equal("committed records", fx.records(l, ToLastStable), want)
	fx.verifyRead(l, m, draw)
	fx.verifyTimes(l, m, draw)
}

func (fx *fixture) verifyProducers(l *Log, m model) {
	got, want := make(map[int64]int32), make(map[int64]int32)
	for _, state := range l.Producers() {
		if state.LastSequence >= 0 {
			got[state.ProducerID] = state.LastSequence
		}
	}
	for id, batch := range m.lastBatches() {
		want[id] = batch.LastSequence()
	}
	fx.equal("last sequences", got, want)
}

// verifyCompacted checks that nothing was invented, and that replaying the log
// gives every key its last committed value.
func (fx *fixture) verifyCompacted(l *Log, m model) {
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
	fx.consume(l, ToLastStable, func(rec record.Record) {
		if !written[describe(rec)] {
			fx.t.Fatalf("read %s, which is not among %v", describe(rec), slices.Sorted(maps.Keys(written)))
		}
		apply(got, rec)
	})
	fx.equal("values", got, want)
}

func (fx *fixture) verifyRead(l *Log, m model, draw func(n int) int) {
	highWatermark := m.start + int64(draw(int(m.end-m.start)+1))
	l.SetHighWatermark(highWatermark)
	options := ReadOptions{Offset: m.start - 1 + int64(draw(int(m.end-m.start)+3)), MaxBytes: draw(700), AtLeastOne: draw(2) == 0, Isolation: ToHighWatermark}
	slice, err := l.Read(options)
	defer slice.Release()
	if options.Offset < m.start || options.Offset > m.end {
		fx.wantError(err, kerr.OffsetOutOfRange)
		return
	}
	fx.must(err)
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
				fx.equal("more", slice.More(), true)
			}
			break
		}
		want = append(want, b...)
	}
	got, err := slice.AppendTo(nil)
	fx.must(err)
	if !bytes.Equal(got, want) {
		fx.t.Fatalf("%+v below %d gave %d bytes, want %d", options, highWatermark, len(got), len(want))
	}
}

func (fx *fixture) verifyTimes(l *Log, m model, draw func(n int) int) {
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
	fx.must(err)
	fx.equal("offset for a time", got, first)
	got, _, err = l.OffsetOfMaxTimestamp()
	fx.must(err)
	fx.equal("offset of the largest time", got, newest)
}

func TestLogAgreesWithModel(t *testing.T) {
	for _, compact := range []bool{false, true} {
		t.Run(fmt.Sprint("compact=", compact), rapid.MakeCheck(func(t *rapid.T) {
			rapid.SyncTest(t, func(t *rapid.T) {
				draw := func(n int) int { return rapid.IntRange(0, 1<<16).Draw(t, "") * 7919 % 65537 % n }
				d := newDriver(t, draw, compact)
				for range 40 {
					name := d.choose("restart kill")
					d.do(name)
					t.Log(name, d.l.Offsets(), bases(d.l))
					d.verify(d.l, d.model, draw)
				}
				d.must(d.Close())
				d.equal("open files", d.mem().OpenFiles(), 0)
			})
		}))
	}
}
