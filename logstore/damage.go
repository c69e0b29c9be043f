package logstore

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/wake"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// Damage is a range of offsets whose bytes in a log are not those that were written.
// A read of it fails until it is mended, or skips it once it is Lost.
type Damage struct {
	Partition topic.Partition
	// First and Next bound the offsets. They are equal if the bytes stand for no record that is still wanted.
	First, Next int64
	Path, Cause string
	// Lost means that no replica has a sound copy.
	Lost bool

	log     *Log
	segment *segment.Segment
	hole    segment.Hole
}

// errAwaitsMending holds up the work that would drop damaged records of which a copy may exist.
var errAwaitsMending = errors.New("the log is damaged, and waits for a sound copy")

// DamageFound is sent whenever Damage may have more to list.
func (s *Store) DamageFound() wake.Signal { return s.damageFound }

// Damage lists what has been found and not yet mended, by partition and offset.
func (s *Store) Damage() (list []Damage) {
	if !s.loaded.Load() {
		return nil
	}
	for l := range s.openLogs {
		list = append(list, l.damage()...)
	}
	slices.SortStableFunc(list, func(a, b Damage) int { return a.Partition.Compare(b.Partition) })
	return list
}

func (l *Log) damage() (list []Damage) {
	if !l.hadDamage.Load() {
		return nil
	}
	v := l.view()
	for _, s := range v.segments {
		for _, h := range s.Holes() {
			list = append(list, Damage{
				Partition: l.partition, First: min(max(h.From.Offset, v.offsets.Start), h.To.Offset), Next: h.To.Offset,
				Path:  l.logDir.Load().files.Path(l.partition.String() + "/" + logfile.SegmentName(s.Base(), logfile.Log)),
				Cause: fmt.Sprintf("at byte %d, %s", h.From.Position, h.Cause), Lost: h.Lost, log: l, segment: s, hole: h,
			})
		}
	}
	return list
}

// Remains reports whether the log still has this damage.
func (d Damage) Remains() bool {
	return slices.Contains(d.log.view().segments, d.segment) && slices.Contains(d.segment.Holes(), d.hole)
}

func (l *Log) awaitsMending() bool {
	return slices.ContainsFunc(l.damage(), func(d Damage) bool { return !d.Lost })
}

// holesChanged restarts the reads, the cleaning and the move that are under way.
// It needs layoutMu and writeMu.
func (l *Log) holesChanged() {
	l.hadDamage.Store(true)
	l.mu.Lock()
	l.truncations++
	l.generation.Add(1)
	l.mu.Unlock()
	l.noteChange()
	l.store.damageFound.Send()
}

// inspectLater is reindex for a caller that holds writeMu, and so cannot take layoutMu.
func (l *Log) inspectLater(damage *segment.Damage) {
	seen := l.generation.Load()
	l.store.spawn(func() {
		l.lockAll()
		defer l.unlockAll()
		if l.generation.Load() == seen && l.checkOpen() == nil {
			l.reindex(damage)
		}
	})
}

// errEndMissing is what checkEnd finds.
type errEndMissing struct {
	segment *segment.Segment
	hole    segment.Hole
}

func (e errEndMissing) Error() string { return e.hole.Cause }

// checkEnd fails if a segment ends before the next begins, where compaction cannot be the reason.
func (l *Log) checkEnd(segments segment.Chain, s *segment.Segment) error {
	later := segments.From(s.Base())
	if len(later) < 2 || later[0] != s || l.Config().Compact || s.Base() < l.CompactedTo() || later[1].Base() <= l.Offsets().Start {
		return nil
	}
	h, missing, err := s.MissingEnd(later[1].Base())
	if missing {
		return errEndMissing{s, h}
	}
	return err
}

// noteMissingEnd makes a hole of it, unless the log has changed since it was seen.
func (l *Log) noteMissingEnd(seen view, e errEndMissing) {
	l.lockAll()
	defer l.unlockAll()
	if l.generation.Load() != seen.generation || l.checkOpen() != nil {
		return
	}
	e.segment.PassHole(e.hole)
	l.holesChanged()
	l.logger().Error("a segment has lost its end: those records are not served until they are mended",
		"file", l.dir.Path(logfile.SegmentName(e.segment.Base(), logfile.Log)), "from_offset", e.hole.From.Offset, "to_offset", e.hole.To.Offset-1)
}

// errDamaged is what a read of a hole gets. Clients retry KAFKA_STORAGE_ERROR.
func (l *Log) errDamaged(h segment.Hole, options ReadOptions) error {
	code := kerr.KafkaStorageError
	if options.ForCopy {
		code = kerr.CorruptMessage
	}
	return apierr.New(code, "offsets %d to %d of %s are damaged on this broker: %s", h.From.Offset, h.To.Offset-1, l.partition, h.Cause)
}

// epochsNow returns the leader epochs for use without a lock.
func (l *Log) epochsNow() segment.EpochAt {
	l.mu.Lock()
	defer l.mu.Unlock()
	return new(l.epochs.Clone()).At
}

// repairTxnIndexes rebuilds those that fail an audit, once each. It needs layoutMu and writeMu.
func (l *Log) repairTxnIndexes() {
	for again := l.checkOpen() == nil; again; {
		again = l.reindex(l.segments.Audit(l.offsets.End))
	}
}

// startScrubbing checks every log from time to time, so that damage is found while a sound copy exists.
func (s *Store) startScrubbing() {
	pace := &throttler{rate: func() float64 { return float64(s.settings.Broker().LogScrubBytesPerSecond) }}
	first := true
	s.every(func() time.Duration {
		broker := s.settings.Broker()
		if first {
			return min(broker.LogInitialTaskDelay, broker.LogScrubInterval)
		}
		return broker.LogScrubInterval
	}, func() {
		first = false
		// A broker that restarts more often than a pass takes must not always miss the same logs.
		logs, unknown := s.allLogs(), s.UnknownLogs()
		for _, i := range rand.Perm(len(logs)) {
			// A log that is no replica is left untouched, and has no other to be mended from.
			if l := logs[i]; l.assigned.Load() || unknown[l.partition] == nil {
				l.scrub(pace)
			}
		}
	})
}

func (l *Log) scrub(pace *throttler) {
	const minCharge = 64 << 10 // A small segment costs a seek too.
	ctx, audit := l.store.ctx, new(segment.TxnAudit)
	for _, s := range l.view().segments {
		v := l.view()
		if l.store.settings.Broker().LogScrubBytesPerSecond == 0 || ctx.Err() != nil || l.checkOpen() != nil {
			return
		}
		// What else this meets, the scrub meets too.
		_ = l.search(func(v view) error { return l.checkEnd(v.segments, s) })
		if s.Size() == 0 {
			continue
		}
		err := s.Scrub(v.offsets.End, l.epochsNow(), audit, func(bytes int) error {
			l.store.scrubbedBytes.Add(int64(bytes))
			return pace.wait(ctx, max(bytes, minCharge))
		})
		if err == nil || ctx.Err() != nil || errors.Is(err, files.ErrClosed) {
			continue
		}
		l.lockAll()
		explained := l.checkOpen() != nil || l.truncations != v.truncations || !slices.Contains(l.segments, s) || l.reindex(err)
		l.unlockAll()
		if !explained {
			l.logger().Warn("cannot scrub a segment", "segment", s.Base(), "cause", l.reportReadError(err))
		}
	}
}
