package memfs

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/vfs"
)

const maxNameBytes = 255

// slot is a name in a directory. The root's slot has no name.
type slot struct {
	dir  *node
	name string
}

func (s slot) node() *node {
	if s.name == "" {
		return s.dir
	}
	return s.dir.entries[s.name]
}

// entry puts node in a slot, or empties the slot if node is nil.
type entry struct {
	slot
	node *node
}

func (e entry) applyTo(entries map[string]*node) {
	if e.node == nil {
		delete(entries, e.name)
	} else {
		entries[e.name] = e.node
	}
}

// entryChange survives a crash whole or not at all. A rename has two entries.
type entryChange []entry

func (f *FS) edit(change entryChange) {
	for _, e := range change {
		e.applyTo(e.dir.entries)
		e.dir.modified = time.Now()
	}
	f.journal = append(f.journal, change)
}

// splitJournal returns the chosen changes, with every earlier one to the same
// slots, and the rest.
func (f *FS) splitJournal(choose func(i int) bool) (chosen, rest []entryChange) {
	needed := make(map[slot]bool)
	for i, change := range slices.Backward(f.journal) {
		if !choose(i) && !slices.ContainsFunc(change, func(e entry) bool { return needed[e.slot] }) {
			rest = append(rest, change)
			continue
		}
		chosen = append(chosen, change)
		for _, e := range change {
			needed[e.slot] = true
		}
	}
	slices.Reverse(chosen)
	slices.Reverse(rest)
	return chosen, rest
}

func clean(name string) string {
	if !path.IsAbs(name) {
		name = "/" + name
	}
	return path.Clean(name)
}

// slotOf finds the slot for name in a directory that must exist.
func (f *FS) slotOf(name string) (slot, error) {
	at := slot{dir: f.root}
	for element := range strings.SplitSeq(clean(name)[1:], "/") {
		switch dir := at.node(); {
		case dir == nil:
			return slot{}, syscall.ENOENT
		case !dir.isDir():
			return slot{}, syscall.ENOTDIR
		case len(element) > maxNameBytes:
			return slot{}, syscall.ENAMETOOLONG
		default:
			at = slot{dir: dir, name: element}
		}
	}
	return at, nil
}

// doOn is do for a node that must exist.
func (f *FS) doOn(kind Kind, name string, operation func(slot, *node) error) error {
	return f.do(kind, name, func() error {
		at, err := f.slotOf(name)
		if err != nil {
			return err
		}
		if at.node() == nil {
			return syscall.ENOENT
		}
		return operation(at, at.node())
	})
}

// MkdirAll implements vfs.FS.
func (f *FS) MkdirAll(name string) error {
	return f.do(Mkdir, name, func() error { return f.mkdirAll(clean(name)) })
}

func (f *FS) mkdirAll(name string) error {
	if name == "/" {
		return nil
	}
	if err := f.mkdirAll(path.Dir(name)); err != nil {
		return err
	}
	at, err := f.slotOf(name)
	switch {
	case err != nil:
		return err
	case at.node() == nil:
		f.edit(entryChange{{at, newDirectory()}})
	case !at.node().isDir():
		return syscall.ENOTDIR
	}
	return nil
}

// ReadDir implements vfs.FS.
func (f *FS) ReadDir(name string) (entries []fs.DirEntry, err error) {
	err = f.doOn(ReadDir, name, func(_ slot, dir *node) error {
		if !dir.isDir() {
			return syscall.ENOTDIR
		}
		for _, name := range sortedNames(dir.entries) {
			entries = append(entries, fs.FileInfoToDirEntry(dir.entries[name].info(name)))
		}
		return nil
	})
	return entries, err
}

func sortedNames(entries map[string]*node) []string { return slices.Sorted(maps.Keys(entries)) }

// Stat implements vfs.FS.
func (f *FS) Stat(name string) (info fs.FileInfo, err error) {
	err = f.doOn(Stat, name, func(_ slot, n *node) error {
		info = n.info(path.Base(name))
		return nil
	})
	return info, err
}

// Rename implements vfs.FS. Like os.Rename, it never replaces a directory.
func (f *FS) Rename(from, to string) error {
	return f.do(Rename, from, func() error {
		source, sourceErr := f.slotOf(from)
		target, targetErr := f.slotOf(to)
		if err := cmp.Or(sourceErr, targetErr); err != nil {
			return err
		}
		moved, replaced := source.node(), target.node()
		switch {
		case moved == nil:
			return syscall.ENOENT
		case replaced != nil && replaced.isDir():
			return syscall.EEXIST
		case replaced == moved:
			return nil
		case moved == f.root || strings.HasPrefix(clean(to), clean(from)+"/"):
			return syscall.EINVAL
		case replaced != nil && moved.isDir():
			return syscall.ENOTDIR
		case replaced != nil:
			replaced.unlinked = true
			f.release(replaced)
		}
		f.edit(entryChange{{source, nil}, {target, moved}})
		return nil
	})
}

// Remove implements vfs.FS.
func (f *FS) Remove(name string) error {
	return f.doOn(Remove, name, func(at slot, n *node) error {
		if len(n.entries) > 0 {
			return syscall.ENOTEMPTY
		}
		return f.removeAll(at)
	})
}

// RemoveAll implements vfs.FS. It is one operation, but a crash can undo any part of it.
func (f *FS) RemoveAll(name string) error {
	return f.do(Remove, name, func() error {
		at, err := f.slotOf(name)
		if err == nil && at.node() != nil {
			return f.removeAll(at)
		}
		if errors.Is(err, syscall.ENOENT) {
			return nil
		}
		return err
	})
}

func (f *FS) removeAll(at slot) error {
	n := at.node()
	if n == f.root {
		return syscall.EBUSY
	}
	for _, name := range sortedNames(n.entries) {
		if err := f.removeAll(slot{dir: n, name: name}); err != nil {
			return err
		}
	}
	n.unlinked = true
	f.release(n)
	f.edit(entryChange{{at, nil}})
	return nil
}

// SetModTime implements vfs.FS. Times survive every crash.
func (f *FS) SetModTime(name string, unixMilli int64) error {
	return f.doOn(SetModTime, name, func(_ slot, n *node) error {
		n.modified = time.UnixMilli(unixMilli)
		return nil
	})
}

// SyncDir implements vfs.FS. The directory's own name is its parent's to sync.
func (f *FS) SyncDir(name string) error {
	return f.doOn(SyncDir, name, func(_ slot, dir *node) error {
		var synced []entryChange
		synced, f.journal = f.splitJournal(func(i int) bool {
			return slices.ContainsFunc(f.journal[i], func(e entry) bool { return e.dir == dir })
		})
		for _, e := range slices.Concat(synced...) {
			e.applyTo(e.dir.syncedEntries)
		}
		return nil
	})
}

// Space implements vfs.FS.
func (f *FS) Space(name string) (space vfs.Space, err error) {
	err = f.doOn(Space, name, func(slot, *node) error {
		space = vfs.Space{Total: f.capacity, Free: max(0, f.capacity-f.used)}
		return nil
	})
	return space, err
}
