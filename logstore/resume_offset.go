package logstore

// A follower can go on from the end of its own log only if compaction has left it all
// that it needs: the tombstones and markers that apply to its records, and the true
// start of each leader epoch. A log's resume offset is the lowest end for which that holds.

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/loginfo"
)

const resumeFile = logfile.ResumeOffsetFile

const resumeFormat = "version: 0\nresume_offset: %d\ncleaned_to: %d\n"

// UnknownResumeOffset is the resume offset of a log that is being copied from a leader that gives none.
const UnknownResumeOffset = math.MaxInt64

// resumeState is the content of a resumeFile. Changing it takes layoutMu and mu.
type resumeState struct {
	offset int64
	// cleanedTo is CompactedTo when offset was last brought up to date, or -1 without
	// a file. Kafka and earlier releases move the first dirty offset beyond it.
	cleanedTo int64
}

// laggingFollower is a follower's latest fetch from below the high watermark.
type laggingFollower struct {
	offset    int64
	at, until time.Time
}

// readResumeOffset takes the names in the log's directory that belong to no segment.
// The log can do without the file, at worst by being copied in full.
func (l *Log) readResumeOffset(names []string) {
	l.resume = resumeState{cleanedTo: -1}
	if !slices.Contains(names, resumeFile) {
		return
	}
	var stored resumeState
	data, err := l.dir.Read(resumeFile)
	if err == nil {
		_, err = fmt.Sscanf(string(data), resumeFormat, &stored.offset, &stored.cleanedTo)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return // Recovery has removed it.
	} else if err != nil {
		l.logger().Warn("a file cannot be read, and will be rebuilt", "file", l.dir.Path(resumeFile), "cause", err)
		return
	}
	l.resume = stored
}

func (s resumeState) encode() []byte { return fmt.Appendf(nil, resumeFormat, s.offset, s.cleanedTo) }

// saveResumeState needs layoutMu.
func (l *Log) saveResumeState(state resumeState) error {
	if state == l.resume {
		return nil
	}
	if err := l.dir.ReplaceAndSync(resumeFile, state.encode()); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.resume = state
	return nil
}

// ResumeOffset returns the log's resume offset, and whether a follower may rely on it.
// While a compacted log is being copied, it is that of the leader, and above End.
func (l *Log) ResumeOffset() (offset int64, known bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.resume.offset, l.firstDirty <= l.resume.cleanedTo && l.resume.offset != UnknownResumeOffset
}

// CompactedTo returns the offset below which records may have replaced earlier ones.
func (l *Log) CompactedTo() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(l.firstDirty, l.resume.cleanedTo)
}

// ArrivalOf returns when the segment that holds an offset was last appended to.
func (l *Log) ArrivalOf(offset int64) time.Time {
	return time.UnixMilli(l.view().segments.From(offset).ArrivedBy())
}

// SetResumeOffset durably replaces the resume offset old, and may raise CompactedTo,
// before a follower appends batches from which compaction has removed records.
func (l *Log) SetResumeOffset(old, offset, compactedTo int64) error {
	defer l.unlockAll()
	if err := l.lockToChange(); err != nil {
		return err
	}
	if l.resume.offset > old { // The cleaner has raised it meanwhile.
		offset = max(offset, l.resume.offset)
	}
	return l.reportError(l.updateResumeOffset(offset, compactedTo))
}

// updateResumeOffset comes before anyone can see what it accounts for. It needs layoutMu.
func (l *Log) updateResumeOffset(offset, compactedTo int64) error {
	if firstDirty := l.view().firstDirty; firstDirty > l.resume.cleanedTo {
		offset = max(offset, firstDirty) // Another cleaner may have removed anything there.
	}
	return l.saveResumeState(resumeState{offset, max(compactedTo, l.CompactedTo())})
}

// lowerResumeOffset returns the last step of a truncation that has yet to begin. An empty log
// keeps the offsets that it has taken from its leader. It needs layoutMu and writeMu.
func (l *Log) lowerResumeOffset(end int64) step {
	state := l.resume
	if l.offsets.Start < l.offsets.End {
		state = resumeState{min(state.offset, end), min(state.cleanedTo, end)}
	}
	return func() error { return l.saveResumeState(state) }
}

// StartAfresh empties a replica that is to be copied again from start. The leader may lack
// committed records, or be lost during the copy. So they are set aside as such until the log
// has them back. An election may count on those below formerEnd, so the replica has a loss
// until ClearLoss.
func (l *Log) StartAfresh(start, formerEnd int64) error {
	info := l.Info()
	l.store.losses.add(l.partition, loss{Loss: loginfo.Flushed, FormerEnd: formerEnd, LatestEpoch: info.LatestEpoch})
	if err := l.store.saveGenerations(func(*generation) {}); err != nil {
		return err
	}
	defer l.unlockAll()
	if err := l.lockToChange(); err != nil {
		return err
	}
	t := newTruncation(l, start)
	t.saver.Copying, t.saver.Epoch = true, info.LastEpoch
	return t.run(min(start, l.offsets.Start), t.removeAll)
}

// NoteCatchingUp records a fetch by a follower that is outside the ISR. Until it has reached
// the high watermark, no tombstone or marker that it lacks expires, or a slow one would have
// to start afresh for ever. That lasts for timeout, or twice the pause between its fetches.
func (l *Log) NoteCatchingUp(follower int32, offset int64, timeout time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset >= l.offsets.HighWatermark {
		delete(l.lagging, follower)
		return
	}
	now := time.Now()
	if previous, ok := l.lagging[follower]; ok {
		timeout = max(timeout, 2*now.Sub(previous.at))
	} else if l.lagging == nil {
		l.lagging = make(map[int32]laggingFollower)
	}
	l.lagging[follower] = laggingFollower{offset, now, now.Add(timeout)}
}

// expiryLimit returns the offset below which tombstones and markers may expire.
func (l *Log) expiryLimit() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	limit := int64(math.MaxInt64)
	for _, follower := range l.lagging {
		if time.Now().Before(follower.until) {
			limit = min(limit, follower.offset)
		}
	}
	return limit
}
