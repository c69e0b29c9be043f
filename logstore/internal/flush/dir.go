package flush

import (
	"errors"
	"sync/atomic"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/logstore/internal/files"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// Item is a set of the things in a partition's directory that must be synced,
// beside the segments' content.
type Item uint32

// Kafka does not start from a torn partition.metadata or leader-epoch-checkpoint,
// so each is written under a temporary name, and renamed once it is durable.
const (
	TopicID      Item = 1 << iota // partition.metadata
	LeaderEpochs                  // leader-epoch-checkpoint
	Entries                       // the names in the directory
	ParentEntry                   // the directory's own name
	// FirstSegment is the name of the log's first segment. Any sync of Entries covers it.
	FirstSegment

	metadataFiles = TopicID | LeaderEpochs
	AllItems      = metadataFiles | Entries | ParentEntry
)

// PendingTopicIDFile keeps the topic id through a kill until it is durable.
const PendingTopicIDFile = logfile.PartitionMetadataFile + logfile.TempSuffix

// Dir is a partition's directory, with a record of what in it is not durable.
// Whoever changes an Item marks it afterwards, so that no sync misses the change.
type Dir struct {
	*files.Dir
	disk     *Disk
	unsynced atomic.Uint32 // of Item

	// LatestSnapshot is the offset of the newest durable producer snapshot, or -1.
	// The log's write lock guards it and pendingSnapshots.
	LatestSnapshot   int64
	pendingSnapshots []int64
}

// NewDir returns a directory on disk in which nothing is marked unsynced.
func NewDir(dir *files.Dir, disk *Disk) *Dir { return &Dir{Dir: dir, disk: disk, LatestSnapshot: -1} }

// MarkUnsynced says that items have changed.
func (d *Dir) MarkUnsynced(items Item) { d.unsynced.Or(uint32(items)) }

func (d *Dir) isUnsynced(items Item) bool { return Item(d.unsynced.Load())&items != 0 }

func (d *Dir) take(items Item) Item { return Item(d.unsynced.And(^uint32(items))) & items }

// CreateSegment makes an empty segment, whose names the next sync makes durable.
func (d *Dir) CreateSegment(base int64) (*segment.Segment, error) {
	s, err := segment.Create(d.Dir, base, logfile.Live)
	if err == nil {
		d.MarkUnsynced(Entries)
	}
	return s, err
}

// WriteTopicID writes partition.metadata under its temporary name. The caller marks it.
func (d *Dir) WriteTopicID(id topic.ID) error {
	if err := d.Write(PendingTopicIDFile, logfile.AppendPartitionMetadata(nil, id)); err != nil {
		return errors.Join(err, d.Remove(PendingTopicIDFile))
	}
	return nil
}

// SyncItems makes those of the given items durable that are marked. What it
// cannot sync stays marked. One call runs at a time.
func (d *Dir) SyncItems(which Item, leaderEpochs func() []byte) error {
	due := d.take(which)
	if due&metadataFiles != 0 {
		due |= d.take(Entries) | Entries
	}
	left, err := d.syncItems(due, leaderEpochs)
	d.MarkUnsynced(left)
	return err
}

// syncItems returns the items that are still not durable. The leader epochs
// need disk space, and the lack of it holds up no other item.
func (d *Dir) syncItems(due Item, leaderEpochs func() []byte) (left Item, err error) {
	var epochsErr error
	if due&LeaderEpochs != 0 {
		if epochsErr = d.Replace(logfile.LeaderEpochCheckpoint, leaderEpochs()); files.OutOfResources(epochsErr) {
			left = LeaderEpochs
		} else if epochsErr != nil {
			return due, epochsErr
		}
	}
	if due&TopicID != 0 {
		if err := d.SyncFile(PendingTopicIDFile); err != nil {
			return due, failedSync(err)
		}
		if err := d.Rename(PendingTopicIDFile, logfile.PartitionMetadataFile); err != nil {
			return due, err
		}
	}
	if due&Entries != 0 {
		err = d.Sync()
	}
	if due&ParentEntry != 0 && err == nil {
		err = d.disk.dir.Sync()
	}
	if err != nil {
		return due &^ TopicID, failedSync(err)
	}
	if due&Entries != 0 {
		d.take(FirstSegment)
	}
	return left, epochsErr
}

// failedSync makes the error fatal unless the sync never began; see files.Handle.Sync.
func failedSync(err error) error {
	if files.OutOfDescriptors(err) {
		return err
	}
	return files.Fatal(err)
}
