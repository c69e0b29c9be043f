package harness

import (
	"errors"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// rewinds reads franz-go's log for the partitions in which it has gone back to an
// earlier leader epoch, as it does once stale brokers have named one six times
// running. It then asks a deposed leader for an offset that only the successor has,
// and OFFSET_OUT_OF_RANGE is the right answer.
type rewinds struct {
	load *Load
	// pastAt is, by partition, the number of records that the consumer has seen
	// once it is with the true leader again: one more than were sent at the rewind.
	pastAt  []atomic.Int64
	excused atomic.Int64
}

func (*rewinds) Level() kgo.LogLevel { return kgo.LogLevelInfo }

func (r *rewinds) Log(_ kgo.LogLevel, message string, keysAndValues ...any) {
	if !strings.HasPrefix(message, "metadata leader epoch went backwards repeatedly") {
		return
	}
	for i := 0; i+1 < len(keysAndValues); i += 2 {
		if partition, ok := keysAndValues[i+1].(int); ok && keysAndValues[i] == "partition" {
			r.pastAt[partition].Store(r.load.sentSoFar() + 1)
		}
	}
}

func (r *rewinds) excuses(failed kgo.FetchError) bool {
	r.load.mu.Lock()
	defer r.load.mu.Unlock()
	if !errors.Is(failed.Err, kerr.OffsetOutOfRange) || r.load.consumed[failed.Partition] >= r.pastAt[failed.Partition].Load() {
		return false
	}
	r.excused.Add(1)
	return true
}
