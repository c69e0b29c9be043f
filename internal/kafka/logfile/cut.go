package logfile

import (
	"fmt"
	"regexp"
	"strconv"
)

// CutFile is the name of a file of batches that were taken out of a log and set aside
// in its directory. Kafka ignores such a file. The name begins with a word because Kafka,
// when it finishes a swap, deletes any file that is named after an offset in its range.
type CutFile struct {
	// First is the first offset that left the log.
	First int64
	// Committed is how many offsets from First on are known to have been committed.
	Committed int64
	// Time is when it was set aside, in Unix milliseconds.
	Time int64
	// Copying means that the replica gave them up to copy them again. It has them back once
	// its log holds their last offset in no later leader epoch than Epoch.
	Copying bool
	Epoch   int32
}

// Last returns the last offset that is known to have been committed.
func (f CutFile) Last() int64 { return f.First + f.Committed - 1 }

// String returns a name such as "from-92-committed-to-149.log.cut-1767225600000".
func (f CutFile) String() string {
	switch {
	case f.Committed == 0:
		return fmt.Sprintf("from-%d.log.cut-%d", f.First, f.Time)
	case f.Copying:
		return fmt.Sprintf("from-%d-committed-to-%d-epoch-%d.log.cut-%d", f.First, f.Last(), f.Epoch, f.Time)
	}
	return fmt.Sprintf("from-%d-committed-to-%d.log.cut-%d", f.First, f.Last(), f.Time)
}

var cutFileName = regexp.MustCompile(`^(?:from-)?(\d+)(?:-committed-to-(\d+)(?:-epoch-(-?\d+))?)?\.log\.cut-(\d+)$`)

// ParseCutFile reads what String returns. It also reads the names of earlier releases,
// such as "00000000000000000092.log.cut-1767225600000".
func ParseCutFile(name string) (f CutFile, ok bool) {
	parts := cutFileName.FindStringSubmatch(name)
	if parts == nil {
		return f, false
	}
	first, firstErr := strconv.ParseInt(parts[1], 10, 64)
	time, timeErr := strconv.ParseInt(parts[4], 10, 64)
	if last, err := strconv.ParseInt(parts[2], 10, 64); err == nil {
		f.Committed = max(last-first+1, 0)
	}
	if epoch, err := strconv.ParseInt(parts[3], 10, 32); err == nil {
		f.Copying, f.Epoch = true, int32(epoch)
	}
	f.First, f.Time = first, time
	return f, firstErr == nil && timeErr == nil
}
