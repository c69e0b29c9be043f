package logstore

import (
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/logstore/internal/epoch"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

func (r *loader) changeEpochs(changed bool) {
	if changed {
		r.unsynced |= partEpochs
		r.owe(choreFiles)
	}
}

// observeEpoch corrects the history by a replayed batch. The file has rightly
// forgotten what lies below the log's start.
func (r *loader) observeEpoch(h *record.Header) {
	if h.BaseOffset >= r.marks[startOffsets] && h.Magic >= 2 {
		r.changeEpochs(r.epochs.Observe(h))
	}
}

// checkEpochs rebuilds the history from the headers of all batches below end,
// if its file was lost, or stops short of the last batch that was not replayed.
func (r *loader) checkEpochs(end int64) error {
	latest, _ := r.epochs.Latest()
	hasRecords := end > max(r.marks[startOffsets], r.segments[0].Base())
	lost := r.epochsLost || hasRecords && latest < r.lastEpoch
	r.epochsLost, r.lastEpoch = false, record.NoLeaderEpoch
	if !lost || end == r.segments[0].Base() {
		r.changeEpochs(lost && !r.epochsBlank)
		return nil
	}
	r.logger().Warn("leader-epoch-checkpoint is missing or damaged, and is being rebuilt from the log")
	r.changeEpochs(true)
	return r.repairing(func() error {
		r.epochs = epoch.Cache{}
		return r.segments.Walk(0, end, nil, func(c *segment.Cursor) error {
			r.epochs.Observe(&c.Header)
			return r.ctx.Err()
		})
	})
}
