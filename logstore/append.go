package logstore

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/record/codec"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/flush"
	"github.com/klamm-mq/klamm/logstore/internal/producer"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

var notAppended = AppendInfo{BaseOffset: -1, LastOffset: -1, AppendTime: record.NoTimestamp, Start: -1}

// AppendAsLeader validates what a producer sent, assigns offsets and writes it.
// It changes batches in place and does not keep them. It never waits for their
// fsync: the records may be acknowledged once Offsets().Ackable has passed them.
func (l *Log) AppendAsLeader(batches []byte, options AppendOptions) (AppendInfo, error) {
	settings := l.settings.Load()
	validated, err := record.Validate(batches, validationRules(settings, options.Origin))
	if err != nil {
		return notAppended, err
	}
	defer validated.Release()
	if size := validated.Batch().Size(); size > settings.SegmentBytes {
		return notAppended, apierr.New(kerr.RecordListTooLarge, "a batch of %d bytes cannot fit a segment of %s, whose segment.bytes is %d", size, l.partition, settings.SegmentBytes)
	}

	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if err := l.checkWritable(); err != nil {
		return notAppended, err
	}
	batch := record.Batch(validated.AssignOffsets(l.offsets.End, options.LeaderEpoch))
	h := batch.Header()
	appended := AppendInfo{BaseOffset: h.BaseOffset, LastOffset: h.LastOffset, AppendTime: validated.AppendTime(), Start: l.offsets.Start}
	if options.Origin == FromClient {
		earlier, repeated, err := l.findDuplicate(&h)
		if err != nil {
			return notAppended, err
		}
		if repeated {
			if err := l.checkDuplicate(batch, earlier); err != nil {
				return notAppended, err
			}
			appended.BaseOffset, appended.LastOffset, appended.Duplicate = earlier.BaseOffset(), earlier.LastOffset, true
			if settings.LogAppendTime {
				appended.AppendTime = earlier.Timestamp
			}
			return appended, nil
		}
	}
	if !offsetsAreValid(&h) {
		return notAppended, apierr.New(kerr.InvalidRecord, "%s ends at offset %d, and has no offsets left", l.partition, h.BaseOffset)
	}
	if err := l.checkProducer(&h, batch, options); err != nil {
		return notAppended, err
	}
	if _, err := l.write(batch, settings); err != nil {
		return notAppended, l.reportError(err)
	}
	return appended, nil
}

// offsetsAreValid reports whether a batch's offsets, and the one after them, are free of overflow.
func offsetsAreValid(h *record.Header) bool {
	return h.BaseOffset <= h.LastOffset && h.LastOffset < math.MaxInt64
}

func validationRules(c *config.Topic, origin AppendOrigin) record.Rules {
	rules := record.Rules{
		MaxBatchBytes:      c.MaxMessageBytes,
		FromCoordinator:    origin == FromCoordinator,
		RequireKeys:        c.Compact,
		LogAppendTime:      c.LogAppendTime,
		MaxTimestampBefore: c.TimestampBeforeMax,
		MaxTimestampAfter:  c.TimestampAfterMax,
		Levels:             record.Levels{Gzip: c.GzipLevel, LZ4: c.LZ4Level, Zstd: c.ZstdLevel},
	}
	if c.Compression != "producer" {
		rules.Recompress, rules.Codec = true, codec.ByName(c.Compression)
	}
	return rules
}

// AppendAsFollower appends a leader's batches as they are. It ignores a partial
// batch at the end, and stops at the first batch of an epoch after leaderEpoch,
// which the leader can only have written after a truncation. If the log is empty
// and the first batch straddles its start, the log starts again at that batch.
func (l *Log) AppendAsFollower(batches []byte, leaderEpoch int32) error {
	batches, err := validateLeaderBatches(batches, leaderEpoch)
	if err != nil || len(batches) == 0 {
		return err
	}
	first, _, _ := record.Next(batches)
	base := first.BaseOffset()
	if o := l.Offsets(); o.Start == o.End && base < o.End && first.LastOffset() >= o.End {
		if err := l.TruncateFullyAndStartAt(base); err != nil {
			return err
		}
	}

	settings := l.settings.Load()
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if err := l.checkWritable(); err != nil {
		return err
	}
	if base < l.offsets.End {
		return apierr.New(kerr.InvalidRecord, "the leader sent %s a batch at offset %d, but the log already ends at %d", l.partition, base, l.offsets.End)
	}
	for len(batches) > 0 && err == nil {
		batches, err = l.write(batches, settings)
	}
	return l.reportError(err)
}

// validateLeaderBatches checks a leader's batches, and returns those to append.
func validateLeaderBatches(batches []byte, leaderEpoch int32) ([]byte, error) {
	var next int64
	for rest := batches; ; {
		batch, after, err := record.Next(rest)
		if errors.Is(err, record.ErrTruncated) || err == nil && batch.LeaderEpoch() > leaderEpoch {
			return batches[:len(batches)-len(rest)], nil
		}
		if err == nil {
			err = batch.CheckCRC()
		}
		if err != nil {
			return nil, err
		}
		h := batch.Header()
		if h.BaseOffset < next || !offsetsAreValid(&h) {
			return nil, apierr.New(kerr.CorruptMessage, "the leader sent a batch with offsets %d to %d, but %d or more was expected", h.BaseOffset, h.LastOffset, next)
		}
		if _, err := producer.ParseBatch(&h, batch); err != nil {
			return nil, err
		}
		next, rest = h.LastOffset+1, after
	}
}

// write appends those of the checked batches that belong in one segment, with
// one system call, and returns the rest. It needs writeMu.
func (l *Log) write(batches []byte, settings *config.Topic) (rest []byte, err error) {
	now := time.Now().UnixMilli()
	if err := l.reserveSpace(int64(len(batches))); err != nil {
		return nil, err
	}
	size := l.segments.Active().Fit(batches, settings, now)
	if size == 0 {
		first, _, _ := record.Next(batches)
		base := l.offsets.End
		if !segment.OffsetFits(base, first.LastOffset()) {
			base = first.BaseOffset() // The leader has compacted a huge range away.
		}
		// An empty segment takes any batch: the leader may allow larger ones than we would.
		if base != l.segments.Active().Base() {
			if err := l.roll(base); err != nil {
				return nil, err
			}
		}
		size = max(l.segments.Active().Fit(batches, settings, now), first.Size())
	}
	active := l.segments.Active()
	active.Preallocate(size, settings.SegmentBytes, l.logDir.Load().grantPreallocation)
	if err := active.Append(batches[:size], settings); err != nil {
		return nil, err
	}
	l.publishAppend(active, batches[:size], now)
	return batches[size:], nil
}

// publishAppend brings all that derives from batches up to date, then shows them to readers.
func (l *Log) publishAppend(active *segment.Segment, batches []byte, now int64) {
	epochsChanged := false
	l.mu.Lock()
	for len(batches) > 0 {
		var batch record.Batch
		batch, batches, _ = record.Next(batches)
		h := batch.Header()
		parsed, _ := producer.ParseBatch(&h, batch)
		parsed.Arrival = now
		change := l.producers.Apply(parsed)
		if change.Aborted {
			active.AddAborted(change.Txn)
		}
		l.unstableTxns.Apply(change)
		epochsChanged = l.epochs.Observe(&h) || epochsChanged
		l.offsets.End = h.LastOffset + 1
	}
	l.offsets.Ackable = l.flusher.Appended(l.offsets.End, now)
	l.noteChange()
	l.mu.Unlock()

	if epochsChanged {
		l.flusher.SyncSoon(flush.LeaderEpochs)
	}
	if l.producers.Len() > l.store.maxProducers {
		l.rebuilder().LimitProducers(&l.producers, l.offsets.End)
	}
}

// roll closes the active segment, starts one at base, and has the old one flushed. It needs writeMu.
func (l *Log) roll(base int64) error {
	for _, finish := range []func() error{l.segments.Active().Seal, l.segments.Active().FreePreallocated} {
		if err := finish(); err != nil && !files.OutOfSpace(err) {
			return err
		}
	}
	if err := l.dir.PrepareRoll(l.offsets.End, &l.producers); err != nil {
		return err
	}
	if err := l.addSegment(base); err != nil {
		return err
	}
	l.flusher.Request(flush.ClosedSegments)
	return nil
}

// addSegment starts a new active segment. It needs writeMu.
func (l *Log) addSegment(base int64) error {
	fresh, err := l.dir.CreateSegment(base)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments = append(slices.Clip(l.segments), fresh)
	return nil
}
