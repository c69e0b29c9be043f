package sim

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/internal/testing/checker"
)

func (mon *monitor) onDiskOp(m *machine, op memfs.Op) {
	removes := op.Kind == memfs.Rename || op.Kind == memfs.Remove
	switch {
	case (removes || op.Kind == memfs.Truncate) && path.Ext(op.Path) == string(logfile.Log):
		mon.onSegmentOp(m, op)
	case (removes || op.Kind == memfs.Mkdir) && slices.Contains(m.dirs, path.Dir(op.Path)):
		mon.onDirectoryOp(m, op)
	}
}

// onSegmentOp notes the committed records of a replica that is about to lose some bytes.
func (mon *monitor) onSegmentOp(m *machine, op memfs.Op) {
	partition, _, err := logfile.ParseDirName(path.Base(path.Dir(op.Path)))
	if err != nil {
		return
	}
	if op.Kind == memfs.Truncate {
		mon.scheduleISRCheck()
	}
	mon.mu.Lock()
	defer mon.mu.Unlock()
	if mon.forgotten[partition.Topic] && op.Kind != memfs.Truncate { // recovery may cut a torn write
		mon.c.Failf("%s does %s %s, whose topic the metadata does not know", m.name, op.Kind, op.Path)
	}
	if id := (replicaID{partition, m.id}); slices.Contains(checker.DataPartitions(), partition) {
		held := mon.c.Committed(m.files(), partition)
		maps.Copy(held, mon.beforeTruncation[id])
		mon.beforeTruncation[id] = held
	}
}

// checkNothingDestroyed checks that each committed record that a replica had when it
// truncated is still in its log, or is set aside.
func (mon *monitor) checkNothingDestroyed() {
	mon.mu.Lock()
	defer mon.mu.Unlock()
	for _, m := range mon.c.machines {
		for _, partition := range checker.DataPartitions() {
			id := replicaID{partition, m.id}
			gone := mon.beforeTruncation[id]
			if len(gone) == 0 || mon.reassignedAway[id] {
				continue
			}
			for r := range mon.c.Committed(m.files(), partition) {
				delete(gone, r)
			}
			if len(gone) > 0 {
				first := slices.MinFunc(slices.Collect(maps.Keys(gone)), checker.Record.Compare)
				mon.c.Failf("%s destroyed %d committed records without setting them aside, first %v", m.name, len(gone), first)
			}
		}
	}
}

// onDirectoryOp fails the test if a replica's directory is removed although its topic is
// not deleted and it is not reassigned.
func (mon *monitor) onDirectoryOp(m *machine, op memfs.Op) {
	partition, state, err := logfile.ParseDirName(path.Base(op.Path))
	if err != nil {
		return
	}
	mon.c.Logf("DISK: %s does %s %s", m.name, op.Kind, op.Path)
	if op.Kind == memfs.Mkdir || state != logfile.DirCurrent || !m.hasOnlyCopy(op.Path) {
		return
	}
	mon.mu.Lock()
	defer mon.mu.Unlock()
	mon.c.Count(removalsChecked, 1)
	_, exists := mon.znodes.Topics[partition.Topic]
	movedAway := mon.reassignedAway[replicaID{partition, m.id}] && !slices.Contains(mon.znodes.States[partition].ISR, m.id)
	if exists && !mon.markedForDeletion[partition.Topic] && !movedAway || mon.forgotten[partition.Topic] {
		mon.c.Failf("%s removes %s, which is neither deleted nor moved away", m.name, op.Path)
	}
}

// hasOnlyCopy reports whether a directory holds records, and is not being replaced by a
// future replica in another log directory.
func (m *machine) hasOnlyCopy(dir string) bool {
	disk := m.snapshotDisk()
	for _, logDir := range m.dirs {
		entries, _ := disk.ReadDir(logDir) // one that is missing holds no copy
		for _, e := range entries {
			if logDir != path.Dir(dir) && strings.HasPrefix(e.Name(), path.Base(dir)) && !strings.HasSuffix(e.Name(), string(logfile.DirDelete)) {
				return false
			}
		}
	}
	files, _ := disk.ReadDir(dir) // nor any record
	for _, f := range files {
		if info, err := f.Info(); err == nil && info.Size() > 0 && path.Ext(f.Name()) == string(logfile.Log) {
			return true
		}
	}
	return false
}

func (mon *monitor) scheduleISRCheck() {
	select {
	case mon.wake <- struct{}{}:
	default:
	}
}

// watchDisks checks the ISRs after each ISR change and each truncation, and twice a second.
// The check for an fsync copies a disk, so it runs less often.
func (mon *monitor) watchDisks() (stop func()) {
	var watching sync.WaitGroup
	ctx, cancel := context.WithCancel(mon.c.t.Context())
	watching.Go(func() {
		for often, seldom := time.Tick(500*time.Millisecond), time.Tick(2100*time.Millisecond); ; {
			check := mon.checkISR
			select {
			case <-ctx.Done():
				return
			case <-seldom:
				check = mon.checkFlushed
			case <-often:
			case <-mon.wake:
			}
			synctest.Wait()
			for _, partition := range checker.DataPartitions() {
				check(partition)
			}
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

// checkISR checks that every ISR member, and so every possible leader, has the last
// committed record, unless it has lost writes since that was sent.
func (mon *monitor) checkISR(partition topic.Partition) {
	last, sent, ok := mon.c.LastRecord(partition, false)
	if !ok {
		return
	}
	var isr []int32
	mon.locked(func() { isr = mon.znodes.States[partition].ISR })
	for _, broker := range isr {
		if m := mon.c.machines[broker]; sent.After(m.lastLoss()) && !m.files().Has(last) {
			mon.c.Failf("the store has the ISR %v, but broker %d lacks %v", isr, broker, last)
		}
	}
	mon.c.Count(isrMembersChecked, len(isr))
}

// checkFlushed checks that the last committed record with acks=all is flushed on a disk,
// unless one has been damaged since it was sent.
func (mon *monitor) checkFlushed(partition topic.Partition) {
	last, sent, ok := mon.c.LastRecord(partition, true)
	if !ok || slices.ContainsFunc(mon.c.machines, func(m *machine) bool { return m.damagedSince(sent) }) {
		return
	}
	if !slices.ContainsFunc(mon.c.machines, func(m *machine) bool { return m.files().Has(last) && m.flushedFiles().Has(last) }) {
		mon.c.Failf("%v is committed with acks=all, and a power cut now would take every copy", last)
	}
	mon.c.Count(flushesChecked, 1)
}
