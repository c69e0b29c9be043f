package recovery

import (
	"errors"
	"io/fs"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/logstore/internal/checkpoint"
	"github.com/klamm-mq/klamm/logstore/internal/epoch"
	"github.com/klamm-mq/klamm/logstore/internal/flush"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

func (r *loader) readEpochs() error {
	data, err := r.Dir.Read(logfile.LeaderEpochCheckpoint)
	if errors.Is(err, fs.ErrNotExist) {
		r.Dir.MarkUnsynced(flush.Entries)
		err = r.Dir.Write(logfile.LeaderEpochCheckpoint, nil)
	}
	if err != nil {
		return err
	}
	var damage error
	r.Epochs, damage = epoch.Parse(data)
	r.epochsLost, r.epochsBlank = damage != nil, len(data) == 0
	return nil
}

func (r *loader) markEpochs(changed bool) {
	if changed {
		r.Dir.MarkUnsynced(flush.LeaderEpochs)
	}
}

// observeEpoch corrects the leader epoch cache by a replayed batch. The cache
// rightly has nothing below the log start offset.
func (r *loader) observeEpoch(h *record.Header) {
	if h.BaseOffset >= r.Checkpoints[checkpoint.LogStart] && h.Magic >= 2 {
		r.markEpochs(r.Epochs.Observe(h))
	}
}

// checkEpochs rebuilds the leader epoch cache from the headers of all batches below
// end, if its file was lost, or stops short of the last batch that was not replayed.
func (r *loader) checkEpochs(end int64) error {
	latest, _ := r.Epochs.Latest()
	hasRecords := end > max(r.Checkpoints[checkpoint.LogStart], r.Segments[0].Base())
	lost := r.epochsLost || hasRecords && latest < r.lastEpoch
	r.epochsLost, r.lastEpoch = false, record.NoLeaderEpoch
	if !lost || end == r.Segments[0].Base() {
		r.markEpochs(lost && !r.epochsBlank)
		return nil
	}
	r.Logger.Warn("leader-epoch-checkpoint is missing or damaged, and is being rebuilt from the log")
	r.markEpochs(true)
	return r.withReindexing(func() error {
		r.Epochs = epoch.Cache{}
		return r.Segments.Walk(0, end, nil, func(c *segment.Cursor) error {
			r.Epochs.Observe(&c.Header)
			return r.ctx.Err()
		})
	})
}
