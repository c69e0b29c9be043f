package logstore

import (
	"errors"
	"io/fs"
	"iter"
	"maps"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
)

// checkpointKind is one of the four files in which a directory keeps an offset
// for each of its partitions.
type checkpointKind int

const (
	recoveryPoints checkpointKind = iota
	highWatermarks
	startOffsets
	cleanedOffsets
	checkpointKinds
)

var checkpointFiles = [checkpointKinds]string{
	recoveryPoints: logfile.RecoveryPointCheckpoint,
	highWatermarks: logfile.HighWatermarkCheckpoint,
	startOffsets:   logfile.LogStartCheckpoint,
	cleanedOffsets: logfile.CleanerCheckpoint,
}

// unsure is an entry that no log has. It marks a file whose content is not known.
var unsure = TopicPartition{}

// marks are one partition's entries in the checkpoints.
type marks [checkpointKinds]int64

func (l *Log) mark(kind checkpointKind) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := marks{recoveryPoints: l.recoveryPoint, highWatermarks: l.offsets.HighWatermark, startOffsets: l.offsets.Start, cleanedOffsets: l.firstDirty}
	if l.expectedCut != nil {
		// The cut may never come, and a recovery must not replay what compaction may have touched.
		all[recoveryPoints] = min(l.recoveryPoint, max(*l.expectedCut, l.offsets.HighWatermark, l.firstDirty))
	}
	return min(all[kind], l.ceiling)
}

// readCheckpoints does without a file that is missing or damaged.
func (d *logDir) readCheckpoints() error {
	for kind, name := range checkpointFiles {
		data, err := d.files.Read(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if d.written[kind], err = logfile.ParseOffsetCheckpoint(data); err != nil {
			d.written[kind] = nil
			d.store.logger.Warn("a checkpoint is damaged, and will be rebuilt", "file", d.files.Path(name), "cause", err)
		}
	}
	return nil
}

// entries needs checkpointMu.
func (d *logDir) entries(kind checkpointKind) iter.Seq2[TopicPartition, int64] {
	// As in Kafka's files, zero goes without saying in two of the four.
	logged := func(offset int64) bool { return offset > 0 || kind == recoveryPoints || kind == highWatermarks }
	return func(yield func(TopicPartition, int64) bool) {
		for partition, m := range d.absent {
			if logged(m[kind]) && !yield(partition, m[kind]) {
				return
			}
		}
		for _, l := range d.store.allLogs() {
			if _, loading := d.absent[l.partition]; loading || !l.isCheckpointedIn(d) {
				continue
			}
			if offset := l.mark(kind); logged(offset) && !yield(l.partition, offset) {
				return
			}
		}
	}
}

// checkpoint brings the files of the given kinds up to date.
func (d *logDir) checkpoint(kinds ...checkpointKind) (err error) {
	d.checkpointMu.Lock()
	defer d.checkpointMu.Unlock()
	for _, kind := range kinds {
		if err == nil && !d.upToDate(kind) {
			err = d.writeCheckpoint(kind)
		}
	}
	return err
}

func (d *logDir) checkpointAll() error {
	return d.checkpoint(recoveryPoints, startOffsets, highWatermarks, cleanedOffsets)
}

func (d *logDir) upToDate(kind checkpointKind) bool {
	written, count := d.written[kind], 0
	for partition, offset := range d.entries(kind) {
		if was, ok := written[partition]; !ok || was != offset {
			return false
		}
		count++
	}
	return written != nil && count == len(written)
}

// hasStartOf reports whether the file of start offsets surely has a log's present one.
func (d *logDir) hasStartOf(l *Log) bool {
	d.checkpointMu.Lock()
	defer d.checkpointMu.Unlock()
	written := d.written[startOffsets]
	_, doubtful := written[unsure]
	return !doubtful && written != nil && written[l.partition] == l.mark(startOffsets)
}

func (d *logDir) writeCheckpoint(kind checkpointKind) error {
	if err := d.failure(); err != nil || kind == recoveryPoints && d.withholdPoints {
		return err
	}
	entries := maps.Collect(d.entries(kind))
	if err := d.files.ReplaceAndSync(checkpointFiles[kind], logfile.AppendOffsetCheckpoint(nil, entries)); err != nil {
		// The file may have been replaced all the same, so the higher of the two must be assumed.
		for partition, offset := range d.written[kind] {
			entries[partition] = max(entries[partition], offset)
		}
		entries[unsure] = 0
		d.written[kind] = entries
		return d.reportError(err)
	}
	d.written[kind] = entries
	return nil
}

// lowerCheckpoints rewrites the files that put a partition above offset.
func (d *logDir) lowerCheckpoints(partition TopicPartition, offset int64) error {
	d.checkpointMu.Lock()
	defer d.checkpointMu.Unlock()
	for kind := range checkpointKinds {
		if d.written[kind][partition] > offset {
			if err := d.writeCheckpoint(kind); err != nil {
				return err
			}
		}
	}
	return nil
}

// lowerAllCheckpoints sees to the logs that a crash left shorter than their
// checkpoints say. One rewrite of a file serves for them all.
func (d *logDir) lowerAllCheckpoints() (err error) {
	for _, l := range d.store.allLogs() {
		if err == nil && l.isCheckpointedIn(d) {
			err = d.lowerCheckpoints(l.partition, l.Offsets().End)
		}
	}
	return err
}

// setAbsent keeps a partition's checkpoints while it has no Log, or with nil
// stops doing so.
func (d *logDir) setAbsent(partition TopicPartition, m *marks) {
	d.checkpointMu.Lock()
	defer d.checkpointMu.Unlock()
	if m == nil {
		delete(d.absent, partition)
	} else {
		d.absent[partition] = *m
	}
}

// noteProgress raises the recovery point of a partition that is being loaded.
func (d *logDir) noteProgress(partition TopicPartition, point int64) {
	d.checkpointMu.Lock()
	defer d.checkpointMu.Unlock()
	if m, ok := d.absent[partition]; ok {
		m[recoveryPoints] = point
		d.absent[partition] = m
	}
}
