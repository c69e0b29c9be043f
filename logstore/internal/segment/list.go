package segment

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/logstore/internal/files"
)

// Missing is the size of a file that does not exist.
const Missing = -1

// Files describes one segment's files.
type Files struct {
	Base                                            int64
	LogSize, IndexSize, TimeIndexSize, TxnIndexSize int64
	// ModTime is the log file's, in Unix milliseconds.
	ModTime int64
}

// Indexed reports whether the indexes look whole, judging by their sizes.
func (f Files) Indexed() bool {
	return f.IndexSize != Missing && f.IndexSize%logfile.IndexEntrySize == 0 &&
		f.TimeIndexSize != Missing && f.TimeIndexSize%logfile.TimeIndexEntrySize == 0 &&
		(f.TxnIndexSize == Missing || f.TxnIndexSize%logfile.TxnIndexEntrySize == 0)
}

// Listing is the content of a partition's directory, in the order of offsets.
type Listing struct {
	Segments []Files
	// Snapshots are the offsets of producer snapshots. Pending ones still have
	// their temporary name.
	Snapshots, PendingSnapshots []int64
	// Others are the names of the remaining files.
	Others []string
}

type entry struct {
	logfile.SegmentFile
	name string
}

// SnapshotName returns the name of a producer snapshot.
func SnapshotName(offset int64) string { return logfile.SegmentName(offset, logfile.Snapshot) }

// PendingSnapshotName returns the name that a snapshot has until all before it is durable.
func PendingSnapshotName(offset int64) string { return SnapshotName(offset) + logfile.TempSuffix }

// Snapshots returns the offsets of the producer snapshots in dir.
func Snapshots(dir *files.Dir) ([]int64, error) {
	_, listing, err := readDir(dir)
	return listing.Snapshots, err
}

func readDir(dir *files.Dir) (entries []entry, listing Listing, err error) {
	all, err := dir.List()
	for _, e := range all {
		name, temporary := strings.CutSuffix(e.Name(), logfile.TempSuffix)
		file, ok := logfile.ParseSegmentFile(name)
		switch snapshot := file.Kind == logfile.Snapshot && file.Stage == logfile.Live; {
		case e.IsDir():
		case !ok:
			listing.Others = append(listing.Others, e.Name())
		case snapshot && temporary:
			listing.PendingSnapshots = append(listing.PendingSnapshots, file.BaseOffset)
		case snapshot:
			listing.Snapshots = append(listing.Snapshots, file.BaseOffset)
		case !temporary:
			entries = append(entries, entry{file, name})
		}
	}
	return entries, listing, err
}

// List finishes or undoes an interrupted swap or deletion, Kafka's or
// ours, and then says what dir holds. It reads no live segment.
func List(dir *files.Dir) (Listing, error) {
	entries, listing, err := readDir(dir)
	if err == nil && slices.ContainsFunc(entries, func(e entry) bool { return e.Stage != logfile.Live }) {
		if err = completeSwaps(dir, entries); err == nil {
			entries, listing, err = readDir(dir)
		}
	}
	if err != nil {
		return Listing{}, err
	}
	found := make(map[int64]*Files)
	for _, e := range entries {
		if e.name != e.String() {
			return Listing{}, &Damage{File: e.name, Cause: "the file should be named " + e.String()}
		}
		if e.Kind == logfile.Log {
			found[e.BaseOffset] = &Files{Base: e.BaseOffset, IndexSize: Missing, TimeIndexSize: Missing, TxnIndexSize: Missing}
		}
	}
	for _, e := range entries {
		if err := addFileSize(dir, e, found[e.BaseOffset]); err != nil {
			return Listing{}, err
		}
	}
	for _, base := range slices.Sorted(maps.Keys(found)) {
		listing.Segments = append(listing.Segments, *found[base])
	}
	return listing, nil
}

func addFileSize(dir *files.Dir, e entry, into *Files) error {
	if into == nil {
		return dir.Remove(e.name) // An orphaned index, without a log file.
	}
	info, err := dir.Stat(e.name)
	if err != nil {
		return err
	}
	switch e.Kind {
	case logfile.Index:
		into.IndexSize = info.Size()
	case logfile.TimeIndex:
		into.TimeIndexSize = info.Size()
	case logfile.TxnIndex:
		into.TxnIndexSize = info.Size()
	default:
		into.LogSize, into.ModTime = info.Size(), info.ModTime().UnixMilli()
		if into.LogSize > MaxSize {
			return &Damage{File: e.name, Position: MaxSize, Cause: fmt.Sprintf("no segment can have %d bytes", into.LogSize)}
		}
	}
	return nil
}

// completeSwaps follows Kafka's rule: a .swap segment is complete, and replaces
// the segments in its range, unless a .cleaned file remains at or below its offset.
func completeSwaps(dir *files.Dir, entries []entry) error {
	unfinished := int64(math.MaxInt64)
	for _, e := range entries {
		if e.Stage == logfile.Cleaned {
			unfinished = min(unfinished, e.BaseOffset)
		}
	}
	var swaps, incomplete, obsolete []entry
	for _, e := range entries {
		switch {
		case e.Stage == logfile.Swap && e.BaseOffset < unfinished:
			swaps = append(swaps, e)
		case e.Stage == logfile.Swap:
			incomplete = append(incomplete, e)
		case e.Stage != logfile.Live:
			obsolete = append(obsolete, e)
		}
	}
	replaced, err := replacedBy(dir, swaps, entries)
	if err != nil {
		return err
	}
	// Each step removes the evidence for the one before, which must be durable by then.
	for _, step := range [][]entry{append(incomplete, replaced...), obsolete} {
		if err := removeAll(dir, step); err != nil {
			return err
		}
	}
	// As in ChangeSuffixes, the log files are renamed first.
	slices.SortStableFunc(swaps, func(a, b entry) int { return cmp.Compare(len(a.Kind), len(b.Kind)) })
	for _, e := range swaps {
		if err := dir.Rename(e.name, logfile.SegmentName(e.BaseOffset, e.Kind)); err != nil {
			return err
		}
	}
	if len(swaps) == 0 {
		return nil
	}
	return dir.Sync()
}

func removeAll(dir *files.Dir, entries []entry) error {
	if len(entries) == 0 {
		return nil
	}
	for _, e := range entries {
		if err := dir.Remove(e.name); err != nil {
			return err
		}
	}
	return dir.Sync()
}

// replacedBy returns the live files within the range of the swap segments.
func replacedBy(dir *files.Dir, swaps, entries []entry) ([]entry, error) {
	from, below := int64(math.MaxInt64), int64(0)
	for _, e := range swaps {
		if e.Kind != logfile.Log {
			continue
		}
		next, err := swapEnd(dir, e)
		if err != nil {
			return nil, err
		}
		from, below = min(from, e.BaseOffset), max(below, next, e.BaseOffset+1)
	}
	return slices.DeleteFunc(slices.Clone(entries), func(e entry) bool {
		return e.Stage != logfile.Live || e.BaseOffset < from || e.BaseOffset >= below
	}), nil
}

func swapEnd(dir *files.Dir, e entry) (int64, error) {
	info, err := dir.Stat(e.name)
	if err != nil {
		return 0, err
	}
	s := newSegment(dir, e.BaseOffset, logfile.Swap)
	defer s.Close()
	s.end.Position = info.Size()
	t, err := s.readTail(math.MaxInt64)
	return t.end.Offset, err
}
