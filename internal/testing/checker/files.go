package checker

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"math"
	"os"
	"path"
	"slices"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/vfs"
)

func batchesIn(data []byte) iter.Seq[record.Batch] {
	return func(yield func(record.Batch) bool) {
		for batch, rest, err := record.Next(data); err == nil && yield(batch); {
			batch, rest, err = record.Next(rest)
		}
	}
}

func readFile(disk vfs.FS, name string) ([]byte, error) {
	file, err := disk.OpenFile(name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.NewSectionReader(file, 0, math.MaxInt64))
}

// replicaDir is a directory of a partition, in any state.
type replicaDir struct {
	path      string
	partition topic.Partition
	state     logfile.DirState
}

func replicaDirs(disk vfs.FS, logDirs []string) (found []replicaDir, err error) {
	for _, logDir := range logDirs {
		entries, err := disk.ReadDir(logDir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, e := range entries {
			if !e.IsDir() {
				continue
			}
			partition, state, err := logfile.ParseDirName(e.Name())
			if err != nil {
				return nil, err
			}
			found = append(found, replicaDir{path.Join(logDir, e.Name()), partition, state})
		}
	}
	return found, nil
}

// CheckFiles returns an error for the first of a broker's files that does not parse. No
// write may be in progress.
func (ck *Checker) CheckFiles(broker int32) error {
	disk, paths := ck.opts.Disks(broker)
	dirs, err := replicaDirs(disk, paths)
	if err != nil {
		return err
	}
	paths = slices.Clone(paths)
	for _, dir := range dirs {
		if dir.state == logfile.DirCurrent {
			paths = append(paths, dir.path)
		}
	}
	for _, dir := range paths {
		files, err := disk.ReadDir(dir)
		if err != nil {
			return err
		}
		var end int64
		for _, f := range files {
			if f.IsDir() || f.Name() == logfile.LockFile {
				continue
			}
			content, err := readFile(disk, path.Join(dir, f.Name()))
			if err == nil {
				err = checkFile(f.Name(), content, &end)
			}
			if err != nil {
				return fmt.Errorf("%s/%s of broker %d: %w", dir, f.Name(), broker, err)
			}
		}
	}
	return nil
}

// checkFile is called with a directory's files in name order. end is the end offset of
// the segments checked so far.
func checkFile(name string, content []byte, end *int64) (err error) {
	switch name {
	case logfile.MetaPropertiesFile:
		_, err = logfile.ParseMetaProperties(content)
	case logfile.RecoveryPointCheckpoint, logfile.HighWatermarkCheckpoint, logfile.LogStartCheckpoint, logfile.CleanerCheckpoint:
		_, err = logfile.ParseOffsetCheckpoint(content)
	case logfile.PartitionMetadataFile:
		_, err = logfile.ParsePartitionMetadata(content)
	case logfile.LeaderEpochCheckpoint:
		_, err = logfile.ParseEpochCheckpoint(content)
	}
	file, ofSegment := logfile.ParseSegmentFile(name)
	if !ofSegment || file.Stage != logfile.Live {
		return err
	}
	switch file.Kind {
	case logfile.Log:
		*end = max(*end, file.BaseOffset)
		err = checkSegment(content, end)
	case logfile.Snapshot:
		_, err = logfile.ParseSnapshot(content)
	case logfile.TxnIndex:
		for at := 0; at < len(content) && err == nil; at += logfile.TxnIndexEntrySize {
			_, err = logfile.ParseAbortedTxn(content[at:])
		}
	case logfile.Index, logfile.TimeIndex:
		if size := map[logfile.Kind]int{logfile.Index: logfile.IndexEntrySize, logfile.TimeIndex: logfile.TimeIndexEntrySize}[file.Kind]; len(content)%size != 0 {
			err = errors.New("it ends within an entry")
		}
	}
	return err
}

func checkSegment(content []byte, end *int64) error {
	for len(content) > 0 {
		batch, rest, err := record.Next(content)
		if err == nil {
			err = batch.CheckCRC()
		}
		if err != nil {
			return err
		}
		if batch.BaseOffset() < *end {
			return fmt.Errorf("a batch starts at %d, want %d or more", batch.BaseOffset(), *end)
		}
		content, *end = rest, batch.LastOffset()+1
	}
	return nil
}

func (ck *Checker) checkDisks() error {
	metadata, err := ck.admin.metadata(ck.admin.anyBroker(), scratchTopic)
	if err != nil {
		return err
	}
	live := partitionsOf(metadata)
	for _, b := range ck.opts.Brokers {
		dirs, err := replicaDirs(ck.opts.Disks(b.ID))
		if err != nil {
			return err
		}
		for _, dir := range dirs {
			// A replica that was moved away may stay, as in Kafka, but the scratch topic is never moved.
			if dir.state == logfile.DirFuture || dir.state == logfile.DirCurrent && dir.partition.Topic == scratchTopic && !slices.Contains(live[dir.partition].Replicas, b.ID) {
				return fmt.Errorf("broker %d still has %s", b.ID, dir.path)
			}
		}
		if err := ck.CheckFiles(b.ID); err != nil {
			return err
		}
	}
	return nil
}
