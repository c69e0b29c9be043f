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
	rewound []atomic.Bool // by partition
	excused atomic.Int64
}

func (*rewinds) Level() kgo.LogLevel { return kgo.LogLevelInfo }

func (r *rewinds) Log(_ kgo.LogLevel, message string, keysAndValues ...any) {
	if !strings.HasPrefix(message, "metadata leader epoch went backwards repeatedly") {
		return
	}
	for i := 0; i+1 < len(keysAndValues); i += 2 {
		if partition, ok := keysAndValues[i+1].(int); ok && keysAndValues[i] == "partition" {
			r.rewound[partition].Store(true)
		}
	}
}

func (r *rewinds) excuses(failed kgo.FetchError) bool {
	if !errors.Is(failed.Err, kerr.OffsetOutOfRange) || !r.rewound[failed.Partition].Load() {
		return false
	}
	r.excused.Add(1)
	return true
}
