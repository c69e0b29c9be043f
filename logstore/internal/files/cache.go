// Package files owns the log store's descriptors. A file is opened when it is
// first used and closed when the cache is full, so that the number of
// partitions is not bounded by the number of descriptors.
//
// Lock order: Handle.mu, then Dir.mu or Cache.mu. Using a file that is already
// open takes only its own Handle.mu.
package files

import (
	"container/list"
	"errors"
	"sync"
	"syscall"

	"github.com/klamm-mq/klamm/internal/sys/vfs"
)

// ErrClosed reports a file or directory that its log has closed.
var ErrClosed = errors.New("the file is no longer part of a log")

// Cache bounds the open files that no one has pinned.
type Cache struct {
	fs    vfs.FS
	limit func() int

	mu   sync.Mutex
	open list.List // of *Handle, in the order of eviction
}

// NewCache returns a cache of limit() descriptors.
func NewCache(fsys vfs.FS, limit func() int) *Cache {
	return &Cache{fs: fsys, limit: limit}
}

// DefaultLimit leaves half of the process's descriptors for connections.
func DefaultLimit() int {
	const minLimit, maxLimit = 16, 1 << 17
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return minLimit
	}
	return int(min(max(limit.Cur/2, minLimit), maxLimit))
}

// Len returns the number of open files.
func (c *Cache) Len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.open.Len()
}

func (c *Cache) add(h *Handle) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h.element = c.open.PushBack(h)
}

func (c *Cache) remove(h *Handle) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open.Remove(h.element)
}

// evictDownTo closes idle files until at most keep are open. A file that was used
// since the last pass gets a second chance.
func (c *Cache) evictDownTo(keep int) {
	var evicted []vfs.File
	c.mu.Lock()
	for steps := 2 * c.open.Len(); steps > 0 && c.open.Len() > keep; steps-- {
		element := c.open.Front()
		if file := element.Value.(*Handle).evict(); file != nil {
			evicted = append(evicted, file)
			c.open.Remove(element)
		} else {
			c.open.MoveToBack(element)
		}
	}
	c.mu.Unlock()
	for _, file := range evicted {
		_ = file.Close() // A failed write-back surfaces in the next Sync.
	}
}

// OutOfDescriptors reports whether err says that no file descriptor is free.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// OutOfSpace reports whether err says that the disk is full.
func OutOfSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// OutOfResources reports whether err is temporary: a lack of disk space or of descriptors.
func OutOfResources(err error) bool { return OutOfSpace(err) || OutOfDescriptors(err) }
