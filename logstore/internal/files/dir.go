package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/sys/vfs"
)

// Dir is a directory through which all of its files are reached. Once it is
// closed no name in it can be touched, so a late caller cannot harm a new
// directory that has taken its path.
type Dir struct {
	cache *Cache

	mu     sync.RWMutex
	path   string
	closed bool
}

// Dir returns the directory at path, which it does not create.
func (c *Cache) Dir(path string) *Dir { return &Dir{cache: c, path: path} }

// Path returns the path of a file in the directory, or with "" its own.
func (d *Dir) Path(name string) string {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return filepath.Join(d.path, name)
}

// Close makes all further use of names fail with ErrClosed.
func (d *Dir) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
}

// RenameTo renames the directory itself.
func (d *Dir) RenameTo(name string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	path := filepath.Join(filepath.Dir(d.path), name)
	if err := d.cache.fs.Rename(d.path, path); err != nil {
		return err
	}
	d.path = path
	return nil
}

// withPath runs an operation on a name, and once more if it found no free descriptor.
func (d *Dir) withPath(name string, operation func(fsys vfs.FS, path string) error) error {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.closed {
		return ErrClosed
	}
	path := d.path
	if name != "" {
		path += string(filepath.Separator) + name // Both are clean, and Join is slow.
	}
	err := operation(d.cache.fs, path)
	if OutOfDescriptors(err) {
		d.cache.evictDownTo(d.cache.Len() / 2)
		err = operation(d.cache.fs, path)
	}
	return err
}

func (d *Dir) open(name string, flag int) (file vfs.File, err error) {
	err = d.withPath(name, func(fsys vfs.FS, path string) error {
		file, err = fsys.OpenFile(path, flag)
		return err
	})
	return file, err
}

func (d *Dir) withFile(name string, flag int, operation func(vfs.File) error) error {
	file, err := d.open(name, flag)
	if err != nil {
		return err
	}
	return errors.Join(operation(file), file.Close())
}

// List returns the directory's entries, sorted by name.
func (d *Dir) List() (entries []fs.DirEntry, err error) {
	err = d.withPath("", func(fsys vfs.FS, path string) error {
		entries, err = fsys.ReadDir(path)
		return err
	})
	return entries, err
}

// Stat describes a file, following a symbolic link.
func (d *Dir) Stat(name string) (info fs.FileInfo, err error) {
	err = d.withPath(name, func(fsys vfs.FS, path string) error {
		info, err = fsys.Stat(path)
		return err
	})
	return info, err
}

// SetModTime sets a file's modification time.
func (d *Dir) SetModTime(name string, unixMilli int64) error {
	return d.withPath(name, func(fsys vfs.FS, path string) error { return fsys.SetModTime(path, unixMilli) })
}

// Rename renames a file within the directory.
func (d *Dir) Rename(from, to string) error {
	return d.withPath(from, func(fsys vfs.FS, path string) error {
		return fsys.Rename(path, filepath.Join(filepath.Dir(path), to))
	})
}

// Remove removes a file if it exists.
func (d *Dir) Remove(name string) error {
	if err := d.withPath(name, vfs.FS.Remove); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Sync makes the directory's entries survive a power cut.
func (d *Dir) Sync() error { return d.withPath("", vfs.FS.SyncDir) }

// SyncFile makes a file's content survive a power cut.
func (d *Dir) SyncFile(name string) error { return d.withFile(name, os.O_RDWR, vfs.File.Sync) }

// CheckWritable fails unless an existing file could be written.
func (d *Dir) CheckWritable(name string) error {
	return d.withFile(name, os.O_RDWR, func(vfs.File) error { return nil })
}

// View calls read with a file that is open for reading, and its size.
func (d *Dir) View(name string, read func(file vfs.File, size int64) error) error {
	return d.withFile(name, os.O_RDONLY, func(file vfs.File) error {
		info, err := file.Stat()
		if err != nil {
			return err
		}
		return read(file, info.Size())
	})
}

// Read returns all of a small file.
func (d *Dir) Read(name string) (data []byte, err error) {
	err = d.View(name, func(file vfs.File, size int64) error {
		data = make([]byte, size)
		return readFull(file, data, 0)
	})
	return data, err
}

// Write creates or overwrites a file in place, and does not sync it.
func (d *Dir) Write(name string, data []byte) error {
	return d.withFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, func(file vfs.File) error {
		if len(data) == 0 {
			return nil
		}
		_, err := file.WriteAt(data, 0)
		return err
	})
}

// ReplaceAndSync is Replace, and the new content survives once it has returned.
func (d *Dir) ReplaceAndSync(name string, data []byte) error {
	if err := d.Replace(name, data); err != nil {
		return err
	}
	return d.Sync()
}

// Replace gives a file new content in one step. Until the directory is synced,
// a power cut leaves the old content or the new.
func (d *Dir) Replace(name string, data []byte) error {
	temporary := name + logfile.TempSuffix
	err := d.Write(temporary, data)
	if err == nil {
		err = d.SyncFile(temporary)
	}
	if err == nil {
		err = d.Rename(temporary, name)
	}
	if err != nil {
		return errors.Join(err, d.Remove(temporary))
	}
	return nil
}
