package memfs

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/vfs"
)

// file implements vfs.File.
type file struct {
	fs                 *FS
	node               *node
	name               string
	readable, writable bool
	holdsLock, closed  bool
}

// OpenFile implements vfs.FS.
func (f *FS) OpenFile(name string, flag int) (vfs.File, error) {
	kind := Open
	if flag&(os.O_CREATE|os.O_TRUNC) != 0 {
		kind = Create
	}
	var opened vfs.File
	err := f.do(kind, name, func() error {
		n, err := f.findOrCreate(name, flag)
		if err == nil {
			opened = f.open(n, name, flag)
		}
		return err
	})
	return opened, err
}

// Lock implements vfs.FS.
func (f *FS) Lock(name string) (io.Closer, error) {
	var lock io.Closer
	err := f.do(Lock, name, func() error {
		n, err := f.findOrCreate(name, os.O_RDWR|os.O_CREATE)
		if err != nil {
			return err
		}
		if n.locked {
			return vfs.ErrLocked
		}
		opened := f.open(n, name, os.O_RDWR)
		n.locked, opened.holdsLock, lock = true, true, opened
		return nil
	})
	return lock, err
}

func (f *FS) findOrCreate(name string, flag int) (*node, error) {
	at, err := f.slotOf(name)
	if err != nil {
		return nil, err
	}
	n := at.node()
	switch {
	case flag&os.O_APPEND != 0:
		return nil, syscall.EINVAL
	case n == nil && flag&os.O_CREATE == 0:
		return nil, syscall.ENOENT
	case n == nil:
		n = &node{modified: time.Now()}
		f.edit(entryChange{{at, n}})
	case flag&os.O_CREATE != 0 && flag&os.O_EXCL != 0:
		return nil, syscall.EEXIST
	case n.isDir():
		return nil, syscall.EISDIR
	case flag&os.O_TRUNC != 0:
		f.change(n, dataChange{})
	}
	return n, nil
}

func (f *FS) open(n *node, name string, flag int) *file {
	n.opens++
	f.openFiles++
	return &file{fs: f, node: n, name: name, readable: flag&os.O_WRONLY == 0, writable: flag&(os.O_WRONLY|os.O_RDWR) != 0}
}

func (f *FS) change(n *node, change dataChange) {
	f.used -= n.data.allocated()
	n.data.apply(change)
	f.used += n.data.allocated()
	n.unsynced = append(n.unsynced, change)
	n.modified = time.Now()
}

func (h *file) do(kind Kind, allowed bool, offset int64, operation func() error) error {
	return h.fs.do(kind, h.name, func() error {
		switch {
		case h.closed:
			return fs.ErrClosed
		case !allowed:
			return syscall.EBADF
		case offset < 0:
			return syscall.EINVAL
		}
		return operation()
	})
}

func (h *file) ReadAt(p []byte, offset int64) (n int, err error) {
	err = h.do(Read, h.readable, offset, func() error {
		n = h.node.data.readAt(p, offset)
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (h *file) WriteAt(p []byte, offset int64) (n int, err error) {
	err = h.do(Write, h.writable, offset, func() error {
		if n = h.node.data.fits(len(p), offset, h.fs.capacity-h.fs.used); n > 0 {
			h.fs.change(h.node, dataChange{offset: offset, data: bytes.Clone(p[:n])})
		}
		if n < len(p) {
			return syscall.ENOSPC
		}
		return nil
	})
	return n, err
}

func (h *file) Truncate(size int64) error {
	return h.do(Truncate, h.writable, size, func() error {
		h.fs.change(h.node, dataChange{offset: size})
		return nil
	})
}

func (h *file) Sync() error {
	return h.do(Sync, true, 0, func() error {
		if n := h.node; len(n.unsynced) > 0 {
			n.syncedData.copyFrom(n.data)
			n.unsynced = nil
		}
		return nil
	})
}

func (h *file) Stat() (info fs.FileInfo, err error) {
	err = h.do(Stat, true, 0, func() error {
		info = h.node.info(path.Base(h.name))
		return nil
	})
	return info, err
}

func (h *file) Close() error {
	h.fs.mu.Lock()
	defer h.fs.mu.Unlock()
	if h.closed {
		return &fs.PathError{Op: "close", Path: h.name, Err: fs.ErrClosed}
	}
	h.closed = true
	if h.holdsLock {
		h.node.locked = false
	}
	h.node.opens--
	h.fs.openFiles--
	h.fs.release(h.node)
	return nil
}
