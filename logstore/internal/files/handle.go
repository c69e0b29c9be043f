package files

import (
	"container/list"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"github.com/klamm-mq/klamm/internal/sys/vfs"
)

// Handle is a file that is open only while it is being used. It must not be
// copied after Init.
type Handle struct {
	dir *Dir

	mu      sync.Mutex
	name    string
	file    vfs.File // nil while closed
	element *list.Element
	fd      int32 // -1 unless the file is the operating system's
	pins    int32
	create  bool
	used    bool
	closed  bool
}

// Init names the file. With create, it is made on first use if it is absent.
func (h *Handle) Init(dir *Dir, name string, create bool) {
	h.dir, h.name, h.create = dir, name, create
}

// Name returns the file's name in its directory.
func (h *Handle) Name() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.name
}

// Pin opens the file if need be, and keeps it open until Unpin, even if it is
// closed and removed meanwhile.
func (h *Handle) Pin() (vfs.File, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil, ErrClosed
	}
	if h.file == nil {
		if err := h.open(); err != nil {
			return nil, err
		}
	}
	h.pins++
	h.used = true
	return h.file, nil
}

func (h *Handle) open() error {
	flag := os.O_RDWR
	if h.create {
		flag |= os.O_CREATE
	}
	cache := h.dir.cache
	cache.evictDownTo(cache.limit() - 1)
	file, err := h.dir.open(h.name, flag)
	if err != nil {
		return err
	}
	h.file, h.fd = file, descriptor(file)
	cache.add(h)
	return nil
}

func descriptor(file vfs.File) int32 {
	fd := int32(-1)
	if conn, ok := file.(syscall.Conn); ok {
		if raw, err := conn.SyscallConn(); err == nil {
			_ = raw.Control(func(d uintptr) { fd = int32(d) }) // Without it we copy instead of sending.
		}
	}
	return fd
}

// Unpin undoes one Pin.
func (h *Handle) Unpin() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pins--
	h.closeIfDone()
}

// Close refuses all further pins. The descriptor is closed when the last one ends.
func (h *Handle) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	h.closeIfDone()
}

func (h *Handle) closeIfDone() {
	if h.closed && h.pins == 0 && h.file != nil {
		h.dir.cache.remove(h)
		_ = h.file.Close() // Whatever had to last has been synced.
		h.file = nil
	}
}

// evict hands the file to the cache for closing, unless it is pinned or was recently used.
func (h *Handle) evict() vfs.File {
	if !h.mu.TryLock() { // The cache's lock is held, which is the wrong order for waiting.
		return nil
	}
	defer h.mu.Unlock()
	if h.pins > 0 || h.used {
		h.used = false
		return nil
	}
	file := h.file
	h.file = nil
	return file
}

// Rename renames the file without disturbing its users. If the file has not
// been created yet, it changes the name that it will get.
func (h *Handle) Rename(name string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.dir.Rename(h.name, name); err != nil && (!h.create || !errors.Is(err, os.ErrNotExist)) {
		return err
	}
	h.name = name
	return nil
}

// withPin runs an operation on the open file.
func (h *Handle) withPin(operation func(vfs.File) error) error {
	file, err := h.Pin()
	if err != nil {
		return err
	}
	defer h.Unpin()
	return operation(file)
}

// withDescriptor is withPin for an optimisation that only the operating system's files have.
func (h *Handle) withDescriptor(operation func(fd int) error) error {
	return h.withPin(func(vfs.File) error {
		if h.fd < 0 {
			return nil
		}
		return operation(int(h.fd))
	})
}

// ReadAt fills p, or fails.
func (h *Handle) ReadAt(p []byte, position int64) error {
	return h.withPin(func(file vfs.File) error { return readFull(file, p, position) })
}

func readFull(file vfs.File, p []byte, position int64) error {
	if n, err := file.ReadAt(p, position); n < len(p) {
		return err
	}
	return nil
}

// Append writes p at the end of a file of the given size. If that fails, the
// file is as it was, or else the error does not say that the disk is full.
func (h *Handle) Append(p []byte, size int64) error {
	file, err := h.Pin()
	if err != nil {
		return err
	}
	defer h.Unpin()
	if _, err = file.WriteAt(p, size); err == nil {
		return nil
	}
	if undoErr := file.Truncate(size); undoErr != nil {
		return Fatal(fmt.Errorf("%w, and the partial write cannot be removed: %w", err, undoErr))
	}
	return err
}

// Allocate gives a range of the file its blocks ahead of time, without changing
// its size, where that makes writes cheaper.
func (h *Handle) Allocate(position, length int64) {
	_ = h.withDescriptor(func(fd int) error { return allocate(fd, position, length) }) // Writes work without it.
}

// ReadAheadTo brings a file into the page cache up to target, in order, unless target
// is there already. A read that jumps ahead of a stream breaks the kernel's
// read-ahead, which then goes page by page.
func (h *Handle) ReadAheadTo(from, target int64) {
	// A short jump lands in what was read ahead. A long one is rare for its bytes, and would be a long wait.
	const shortest, longest = 64 << 10, 2 << 20
	if target-from >= shortest && target-from <= longest {
		_ = h.withDescriptor(func(fd int) error { return readAheadTo(fd, from, target) }) // The read will meet any error.
	}
}

// Trim frees what Allocate left unused. No write may be under way.
func (h *Handle) Trim() error { return h.withDescriptor(trim) }

// Truncate sets the file's size.
func (h *Handle) Truncate(size int64) error {
	return h.withPin(func(file vfs.File) error { return file.Truncate(size) })
}

// Sync makes the file's content survive a power cut. Its failure is Fatal: the
// kernel may have dropped the pages, so that a second try would succeed falsely.
func (h *Handle) Sync() error {
	return h.withPin(func(file vfs.File) error { return Fatal(file.Sync()) })
}

// Fatal hides the cause of err from errors.Is, so that it counts as a failure
// of the disk even if it began as a temporary lack of space or descriptors.
func Fatal(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(err.Error())
}
