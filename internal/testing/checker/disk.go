package checker

import (
	"cmp"
	"fmt"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/vfs"
)

// Disk is a broker's log directories, or a copy of them. Its methods take a file that
// they cannot read for an empty one. No write may be in progress.
type Disk struct {
	FS   vfs.FS
	Dirs []string
}

// Record is a record at its place in a log.
type Record struct {
	partition topic.Partition
	offset    int64
	entry
}

func (r Record) String() string {
	return fmt.Sprintf("%q at offset %d of %s", r.value, r.offset, r.partition)
}

// Compare orders the records of a partition.
func (r Record) Compare(other Record) int {
	return cmp.Or(cmp.Compare(r.offset, other.offset), strings.Compare(r.value, other.value))
}

// Position is the leader epoch of a batch, and the offset that follows it.
type Position struct {
	epoch int32
	end   int64
}

func positionOf(batch record.Batch) Position {
	return Position{batch.LeaderEpoch(), batch.LastOffset() + 1}
}

// Compare orders copies of a log by their ends. The greater is the better copy.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.epoch, other.epoch), cmp.Compare(p.end, other.end))
}

// End returns the position of the last batch in a replica's segments.
func (d Disk) End(partition topic.Partition) (end Position) {
	for batch := range d.batches(partition, false) {
		end = slices.MaxFunc([]Position{end, positionOf(batch)}, Position.Compare)
	}
	return end
}

// Has reports whether the record is in a replica's segments.
func (d Disk) Has(r Record) bool {
	return slices.ContainsFunc(d.dirsOf(r.partition), func(dir string) bool { return entryOnDisk(d.FS, dir, r.offset) == r.entry })
}

func (d Disk) dirsOf(partition topic.Partition) (paths []string) {
	dirs, _ := replicaDirs(d.FS, d.Dirs)
	for _, dir := range dirs {
		if dir.partition == partition && dir.state != logfile.DirDelete {
			paths = append(paths, dir.path)
		}
	}
	return paths
}

// batches yields the sound batches of a replica's segments, and perhaps those that it has set aside.
func (d Disk) batches(partition topic.Partition, withSetAside bool) iter.Seq[record.Batch] {
	return func(yield func(record.Batch) bool) {
		for _, name := range d.filesOf(partition, withSetAside) {
			content, _ := readFile(d.FS, name)
			for batch := range batchesIn(content) {
				if batch.CheckCRC() != nil {
					break
				}
				if !yield(batch) {
					return
				}
			}
		}
	}
}

func (d Disk) filesOf(partition topic.Partition, withSetAside bool) (names []string) {
	for _, dir := range d.dirsOf(partition) {
		files, _ := d.FS.ReadDir(dir)
		for _, f := range files {
			if _, setAside := logfile.ParseCutFile(f.Name()); path.Ext(f.Name()) == string(logfile.Log) || withSetAside && setAside {
				names = append(names, path.Join(dir, f.Name()))
			}
		}
	}
	return names
}

// records returns the records in a replica's segments, and those that it has set aside.
func (d Disk) records(partition topic.Partition) map[Record]bool {
	records := make(map[Record]bool)
	for batch := range d.batches(partition, true) {
		for r, err := range batch.Records() {
			if err == nil {
				records[Record{partition, r.Offset, logRecordOf(batch, r).entry}] = true
			}
		}
	}
	return records
}

// entryOnDisk returns the zero entry for one that it cannot read.
func entryOnDisk(disk vfs.FS, dir string, offset int64) entry {
	files, _ := disk.ReadDir(dir)
	for _, f := range slices.Backward(files) {
		if path.Ext(f.Name()) != string(logfile.Log) {
			continue
		}
		if name, ok := logfile.ParseSegmentFile(f.Name()); !ok || name.BaseOffset > offset {
			continue
		}
		segment, _ := readFile(disk, path.Join(dir, f.Name()))
		for batch := range batchesIn(segment) {
			if batch.LastOffset() < offset {
				continue
			}
			for r, err := range batch.Records() {
				if err == nil && r.Offset == offset {
					return logRecordOf(batch, r).entry
				}
			}
		}
		break
	}
	return entry{}
}
