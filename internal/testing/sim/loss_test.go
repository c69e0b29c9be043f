package sim

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/internal/testing/checker"
)

// This file has the faults after which a broker returns with less than it had.

// noteLoss says that the machine has just lost writes.
func (m *machine) noteLoss() {
	m.c.lossy.Store(true)
	m.c.NoteLoss()
	m.c.monitor.locked(func() {
		maps.DeleteFunc(m.c.monitor.beforeTruncation, func(id replicaID, _ map[checker.Record]bool) bool { return id.broker == m.id })
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lostAt = time.Now()
}

func (m *machine) lastLoss() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lostAt
}

func (m *machine) damagedSince(at time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.destroyed) > 0 && !at.After(m.damagedAt)
}

// flushedFiles returns what is sure to survive a power cut.
func (m *machine) flushedFiles() checker.Disk {
	return checker.Disk{FS: m.snapshotDisk().Crash(memfs.LoseAll, 0), Dirs: m.dirs}
}

func (in injection) cutPower() { in.cutPowerOf([]*machine{in.m}) }

func (in injection) cutPowerOfSeveral() { in.cutPowerOf([]*machine{in.m, in.peer}) }

func (in injection) cutPowerEverywhere() {
	in.c.recordFault(clusterPowerCuts, "the power fails everywhere")
	in.cutPowerOf(in.c.machines)
}

// cutPowerOf strikes at one instant, whatever other faults are doing to the machines.
func (in injection) cutPowerOf(machines []*machine) {
	for _, m := range machines {
		loss := pick(in.random, memfs.PowerCuts()...)
		in.c.recordFault(powerCuts, m.name+" loses power ("+loss.String()+")")
		m.current().crash(loss)
	}
	var all sync.WaitGroup
	for _, m := range machines {
		each := in.on(m)
		all.Go(func() {
			defer m.acquire()()
			if m.current().ctx.Err() != nil { // the other fault may have started it
				each.restart()
			}
		})
	}
	all.Wait()
}

// damage is a way in which the disk of a broker that is down loses flushed records.
type damage struct {
	what    string
	partial bool
	apply   func(m *machine, disk *memfs.FS, random *rand.Rand) error
}

func (d damage) kind() string { return "returns with " + d.what }

var (
	emptyDisk   = damage{"an empty disk", false, func(m *machine, disk *memfs.FS, _ *rand.Rand) error { return removeAll(disk, m.dirs...) }}
	emptyLogDir = damage{"an empty log directory", false, func(m *machine, disk *memfs.FS, random *rand.Rand) error {
		return removeAll(disk, pick(random, m.dirs...))
	}}
	missingPartition = damage{"a partition missing", true, removePartitions}
	cutTail          = damage{"a log's tail cut", true, cutTails}
	oldCopy          = damage{"an old copy of its disk", false, restoreBackup}
)

func damages() []damage { return []damage{emptyDisk, emptyLogDir, missingPartition, cutTail, oldCopy} }

// damage changes the disk of a broker that is down. The machine stays up.
func (m *machine) damage(d damage, random *rand.Rand) {
	m.c.recordFault(d.kind(), m.name+" "+d.kind())
	m.c.monitor.onDiskTrouble(m)
	m.noteLoss()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.destroyed, m.damagedAt = append(m.destroyed, checker.Disk{FS: m.disk.Crash(memfs.LoseNothing, 0), Dirs: m.dirs}), time.Now()
	m.disk.SetCapacity(1 << 40)
	if err := d.apply(m, m.disk.Inspect(), random); err != nil {
		m.c.Failf("%s cannot be given %s: %v", m.name, d.what, err)
	}
}

func removeAll(disk *memfs.FS, names ...string) error {
	for _, name := range names {
		if _, err := disk.Stat(name); err != nil {
			continue // it was never made
		}
		if err := disk.RemoveAll(name); err != nil {
			return err
		}
		if err := disk.SyncDir(path.Dir(name)); err != nil {
			return err
		}
	}
	return nil
}

// somePartitionDirs returns the directories of the first data partition, and half the others.
func somePartitionDirs(m *machine, disk *memfs.FS, random *rand.Rand) (dirs []string) {
	for _, logDir := range m.dirs {
		entries, _ := disk.ReadDir(logDir) // one that is missing has none
		for _, e := range entries {
			partition, state, err := logfile.ParseDirName(e.Name())
			if err == nil && e.IsDir() && state == logfile.DirCurrent && (partition == checker.DataPartitions()[0] || random.IntN(2) == 0) {
				dirs = append(dirs, path.Join(logDir, e.Name()))
			}
		}
	}
	return dirs
}

func removePartitions(m *machine, disk *memfs.FS, random *rand.Rand) error {
	return removeAll(disk, somePartitionDirs(m, disk, random)...)
}

// cutTails shortens the last segment that has records, at any byte.
func cutTails(m *machine, disk *memfs.FS, random *rand.Rand) error {
	for _, dir := range somePartitionDirs(m, disk, random) {
		files, _ := disk.ReadDir(dir) // it was just listed
		if err := cutTailIn(disk, dir, files, random); err != nil {
			return err
		}
	}
	return nil
}

// cutTailIn also removes the empty segments that follow, which would leave a gap.
func cutTailIn(disk *memfs.FS, dir string, files []fs.DirEntry, random *rand.Rand) error {
	var empty []string
	for _, f := range slices.Backward(files) {
		switch info, _ := f.Info(); { // memfs has it at hand
		case path.Ext(f.Name()) != string(logfile.Log):
		case info.Size() == 0:
			empty = append(empty, path.Join(dir, f.Name()))
		default:
			return errors.Join(removeAll(disk, empty...), copyFile(disk, disk, path.Join(dir, f.Name()), random.Int64N(info.Size())))
		}
	}
	return nil
}

// copyFile copies the start of a file to the same name, and flushes it.
func copyFile(to, from *memfs.FS, name string, limit int64) error {
	source, err := from.OpenFile(name, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer source.Close()
	content, err := io.ReadAll(io.NewSectionReader(source, 0, limit))
	if err != nil {
		return err
	}
	target, err := to.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	defer target.Close()
	if _, err := target.WriteAt(content, 0); err != nil {
		return err
	}
	return target.Sync()
}

// backup is a copy of a machine's disk, made during or after a process.
type backup struct {
	disk *memfs.FS
	of   *process
}

func (m *machine) backUp() {
	m.c.Logf("DISK: %s is backed up", m.name)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.backup = backup{m.disk.Crash(memfs.LoseNothing, 0), m.process}
}

func restoreBackup(m *machine, disk *memfs.FS, _ *rand.Rand) error {
	if err := removeAll(disk, m.dirs...); err != nil {
		return err
	}
	err := copyDir(disk, m.backup.disk, "/")
	m.disk = disk.Copy()
	return err
}

// copyDir leaves out the topic that is deleted and created again. A directory with its
// former id would keep the partition offline until the operator moves it away.
func copyDir(to, from *memfs.FS, dir string) error {
	entries, err := from.ReadDir(dir)
	if err == nil {
		err = to.MkdirAll(dir)
	}
	for i := 0; i < len(entries) && err == nil; i++ {
		switch name := path.Join(dir, entries[i].Name()); {
		case !entries[i].IsDir():
			err = copyFile(to, from, name, math.MaxInt64)
		case !strings.HasPrefix(entries[i].Name(), "scratch-"):
			err = copyDir(to, from, name)
		}
	}
	if err != nil {
		return err
	}
	return to.SyncDir(dir)
}

// end kills or stops a process, or cuts its power.
func (in injection) end(p *process) {
	switch loss := pick(in.random, memfs.PowerCuts()...); in.random.IntN(3) {
	case 0:
		in.c.recordFault(kills, p.m.name+" is killed")
		p.crash(memfs.LoseNothing)
	case 1:
		in.c.recordFault(cleanStops, p.m.name+" is stopped")
		p.stop()
	default:
		in.c.recordFault(powerCuts, fmt.Sprintf("%s loses power (%v)", p.m.name, loss))
		p.crash(loss)
	}
}

// damageAtRandom picks a damage that the broker can tell from a power cut. To show that only
// a part is gone, or that a backup is of the latest generation, it needs what it had written
// without an fsync. So its power must not fail before it has started again.
func (in injection) damageAtRandom(m *machine) {
	if !in.c.damagesDisks {
		return
	}
	m.mu.Lock()
	choices, ran := []damage{emptyDisk, emptyLogDir}, m.process.published.Load()
	stayedUp, ofThisRun := ran && !m.process.lostPower, m.backup.of == m.process
	if stayedUp {
		choices = append(choices, missingPartition, cutTail, cutTail)
	}
	if m.backup.disk != nil && (stayedUp || ran && !ofThisRun) {
		choices = append(choices, oldCopy, oldCopy)
	}
	d := pick(in.random, choices...)
	m.keepPower = m.keepPower || d.partial || d.what == oldCopy.what && ofThisRun
	m.mu.Unlock()
	m.damage(d, in.random)
}

func (in injection) damageDisk() {
	in.exclusively(func(p *process) {
		if in.random.IntN(3) == 0 {
			in.m.backUp()
			time.Sleep(within(in.random, sessionTimeout))
		}
		in.end(p)
		in.damageAtRandom(in.m)
		in.restart()
	})
}

// restartCluster takes every broker down, and often damages the last one's disk.
func (in injection) restartCluster() {
	if in.c.restarting.Swap(true) {
		return
	}
	defer in.c.restarting.Store(false)
	in.whileAllAreDown(func(last *machine) {
		if in.random.IntN(3) > 0 {
			in.damageAtRandom(last)
		}
	})
}

// whileAllAreDown ends the brokers one by one, so that the ISRs may shrink to the last.
// They start again in any order.
func (in injection) whileAllAreDown(meanwhile func(last *machine)) {
	for _, m := range in.c.machines {
		defer m.acquire()()
	}
	in.c.recordFault(clusterRestarts, "every broker goes down")
	var last *machine
	gap := pick(in.random, 0, time.Second, 2*sessionTimeout)
	for _, i := range in.random.Perm(len(in.c.machines)) {
		time.Sleep(within(in.random, gap))
		last = in.c.machines[i]
		in.end(last.current())
	}
	meanwhile(last)
	var all sync.WaitGroup
	for _, m := range in.c.machines {
		all.Go(in.on(m).restart)
	}
	all.Wait()
}
