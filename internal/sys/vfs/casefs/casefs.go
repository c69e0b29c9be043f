// Package casefs gives tests a disk that ignores letter case and preserves it, as
// macOS's does. It takes no locks.
package casefs

import (
	"io/fs"
	"path"
	"strings"

	"github.com/klamm-mq/klamm/internal/sys/vfs"
)

// New returns disk, with the names of dir's entries matched in any case.
func New(disk vfs.FS, dir string) vfs.FS { return foldingFS{disk, dir} }

type foldingFS struct {
	vfs.FS
	dir string
}

// resolve spells a path as the entry that it matches is spelt.
func (f foldingFS) resolve(name string) string {
	below, ok := strings.CutPrefix(name, f.dir+"/")
	if !ok {
		return name
	}
	first, rest, _ := strings.Cut(below, "/")
	entries, _ := f.FS.ReadDir(f.dir) // the operation itself will fail too
	for _, entry := range entries {
		if strings.EqualFold(entry.Name(), first) {
			return path.Join(f.dir, entry.Name(), rest)
		}
	}
	return name
}

func (f foldingFS) OpenFile(name string, flag int) (vfs.File, error) {
	return f.FS.OpenFile(f.resolve(name), flag)
}

func (f foldingFS) MkdirAll(name string) error                 { return f.FS.MkdirAll(f.resolve(name)) }
func (f foldingFS) ReadDir(name string) ([]fs.DirEntry, error) { return f.FS.ReadDir(f.resolve(name)) }
func (f foldingFS) Stat(name string) (fs.FileInfo, error)      { return f.FS.Stat(f.resolve(name)) }
func (f foldingFS) Rename(from, to string) error               { return f.FS.Rename(f.resolve(from), f.resolve(to)) }
func (f foldingFS) Remove(name string) error                   { return f.FS.Remove(f.resolve(name)) }
func (f foldingFS) RemoveAll(name string) error                { return f.FS.RemoveAll(f.resolve(name)) }
func (f foldingFS) SyncDir(name string) error                  { return f.FS.SyncDir(f.resolve(name)) }
