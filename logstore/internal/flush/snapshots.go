package flush

import (
	"errors"
	"slices"

	"github.com/klamm-mq/klamm/logstore/internal/producer"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// A producer snapshot is pending, under a temporary name, until all before its
// offset is durable. Recovery therefore knows that a gap before a pending
// snapshot is lost data, and not the log cleaner's work.

// PrepareRoll precedes the creation of a segment at the log's end. It needs the write lock.
func (d *Dir) PrepareRoll(end int64, producers *producer.State) error {
	// If only the second segment survived, nothing would show that the first was lost.
	if d.isUnsynced(FirstSegment) {
		if err := d.Sync(); err != nil {
			return failedSync(err)
		}
		d.take(FirstSegment)
	}
	return d.writePendingSnapshot(end, producers)
}

func (d *Dir) writePendingSnapshot(offset int64, producers *producer.State) error {
	if slices.Contains(d.pendingSnapshots, offset) {
		return nil
	}
	name := segment.PendingSnapshotName(offset)
	if err := d.Write(name, producers.Snapshot()); err != nil {
		return errors.Join(err, d.Remove(name))
	}
	d.pendingSnapshots = append(d.pendingSnapshots, offset)
	return nil
}

// renamePendingSnapshot gives a synced snapshot its final name. Snapshots stay
// at the segments' base offsets, and at one later offset at most.
func (d *Dir) renamePendingSnapshot(offset int64, segments segment.Chain) error {
	if err := d.Rename(segment.PendingSnapshotName(offset), segment.SnapshotName(offset)); err != nil {
		return err
	}
	d.pendingSnapshots = slices.DeleteFunc(d.pendingSnapshots, func(pending int64) bool { return pending == offset })
	d.MarkUnsynced(Entries)
	previous := d.LatestSnapshot
	d.LatestSnapshot = offset
	if previous < 0 || previous == offset || segments[segments.Index(previous)].Base() == previous {
		return nil
	}
	return d.Remove(segment.SnapshotName(previous))
}

// SaveSnapshot writes and syncs a snapshot under its final name, for a log
// whose batches are all durable. The pending name would make a gap before offset
// look like lost data.
func (d *Dir) SaveSnapshot(offset int64, producers *producer.State) error {
	name := segment.SnapshotName(offset)
	if err := d.Write(name, producers.Snapshot()); err != nil {
		return err
	}
	return errors.Join(d.SyncFile(name), d.Sync())
}

// RemoveSnapshots removes the snapshots, also pending ones, at the offsets that
// match. It needs the layout and write locks.
func (d *Dir) RemoveSnapshots(match func(offset int64) bool) error {
	snapshots, err := segment.Snapshots(d.Dir)
	if err != nil {
		return err
	}
	if match(d.LatestSnapshot) {
		d.LatestSnapshot = -1
	}
	for _, offset := range snapshots {
		if match(offset) {
			err = errors.Join(err, d.Remove(segment.SnapshotName(offset)))
		}
	}
	d.pendingSnapshots = slices.DeleteFunc(d.pendingSnapshots, func(offset int64) bool {
		if !match(offset) {
			return false
		}
		failure := d.Remove(segment.PendingSnapshotName(offset))
		err = errors.Join(err, failure)
		return failure == nil
	})
	return err
}
