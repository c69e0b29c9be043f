// Package epoch owns a log's history of leader epochs: the offset at which
// each began. It does no I/O and takes no locks.
package epoch

import (
	"bytes"
	"errors"
	"slices"
	"sort"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
)

// Cache holds entries whose epochs and offsets both rise. The zero value is
// empty. Methods that change it report whether they did.
type Cache struct {
	entries []logfile.EpochEntry
}

// Parse reads a leader-epoch-checkpoint, and refuses one that was cut short.
func Parse(data []byte) (Cache, error) {
	if !bytes.HasSuffix(data, []byte("\n")) || bytes.Count(data, []byte("\n")) < 2 {
		return Cache{}, errors.New("the file is incomplete")
	}
	entries, err := logfile.ParseEpochCheckpoint(data)
	var h Cache
	for _, e := range entries {
		if e.Epoch < 0 || e.StartOffset < 0 {
			return Cache{}, errors.New("an epoch or an offset is negative")
		}
		h.Assign(e.Epoch, e.StartOffset)
	}
	return h, err
}

// Encode returns the content of a leader-epoch-checkpoint.
func (h *Cache) Encode() []byte { return logfile.AppendEpochCheckpoint(nil, h.entries) }

// Clone returns a copy that later changes leave alone.
func (h *Cache) Clone() Cache { return Cache{slices.Clone(h.entries)} }

// Latest returns the newest epoch, or -1.
func (h *Cache) Latest() (int32, bool) {
	if len(h.entries) == 0 {
		return record.NoLeaderEpoch, false
	}
	return h.entries[len(h.entries)-1].Epoch, true
}

// At returns the epoch in which an offset was, or will be, written.
func (h *Cache) At(offset int64) (int32, bool) {
	n := h.startedBy(offset)
	if n == 0 {
		return record.NoLeaderEpoch, false
	}
	return h.entries[n-1].Epoch, true
}

func (h *Cache) startedBy(offset int64) int {
	return sort.Search(len(h.entries), func(i int) bool { return h.entries[i].StartOffset > offset })
}

// EndOffsetFor returns the newest epoch that is not above the given one, and the offset
// at which it ended. An epoch older than all is said to end where they begin.
func (h *Cache) EndOffsetFor(epoch int32, logEnd int64) (found int32, end int64, ok bool) {
	if epoch == record.NoLeaderEpoch {
		return 0, 0, false
	}
	if latest, _ := h.Latest(); latest == epoch {
		return epoch, logEnd, true
	}
	later := sort.Search(len(h.entries), func(i int) bool { return h.entries[i].Epoch > epoch })
	if later == len(h.entries) {
		return 0, 0, false
	}
	if later > 0 {
		epoch = h.entries[later-1].Epoch
	}
	return epoch, h.entries[later].StartOffset, true
}

// Assign starts an epoch unless it is under way, and drops what contradicts it.
func (h *Cache) Assign(epoch int32, offset int64) bool {
	n := len(h.entries)
	if epoch < 0 || n > 0 && h.entries[n-1].Epoch == epoch && h.entries[n-1].StartOffset <= offset {
		return false
	}
	for n > 0 && (h.entries[n-1].Epoch >= epoch || h.entries[n-1].StartOffset >= offset) {
		n--
	}
	h.entries = append(h.entries[:n], logfile.EpochEntry{Epoch: epoch, StartOffset: offset})
	return true
}

// Observe makes the history agree with a batch of the log. One in an old
// format empties it, so that followers fall back on their high watermark.
func (h *Cache) Observe(batch *record.Header) bool {
	if batch.Magic < 2 {
		return h.TruncateFromEnd(0)
	}
	if epoch, _ := h.At(batch.BaseOffset); epoch == batch.LeaderEpoch || batch.LeaderEpoch < 0 {
		return false
	}
	h.TruncateFromEnd(batch.BaseOffset)
	h.Assign(batch.LeaderEpoch, batch.BaseOffset)
	return true
}

// TruncateFromEnd forgets the epochs that start at or after offset.
func (h *Cache) TruncateFromEnd(offset int64) bool {
	n := h.startedBy(offset - 1)
	changed := n < len(h.entries)
	h.entries = h.entries[:n]
	return changed
}

// TruncateFromStart makes the history start no earlier than offset.
func (h *Cache) TruncateFromStart(offset int64) bool {
	n := h.startedBy(offset)
	if n == 0 || h.entries[0].StartOffset == offset {
		return false
	}
	h.entries = slices.Delete(h.entries, 0, n-1)
	h.entries[0].StartOffset = offset
	return true
}
